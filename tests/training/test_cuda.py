import pytest
import torch

import batchscope as bs
from scenes import small_task
from toys import copy_of, noisy_run, noisy_task, squared_error, trained

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_yolo_learns_and_its_run_goes_on_on_the_cpu(precision):
    options = {"batch_size": 4, "folder": "run", "resume": True}
    run = trained(bs.Run(small_task(), steps=150, precision=precision, workers=2, **options))
    assert run.history["AP50"].values[-1] > 0.5
    with pytest.warns(bs.BatchscopeWarning, match="has a GPU"):
        assert trained(bs.Run(small_task(), steps=152, device="cpu", **options)).step == 152


def test_a_bad_step_that_is_noticed_late_is_not_applied():
    parts = iter(range(1000))
    task = noisy_task(
        lambda model, batch: squared_error(model, batch) * (torch.nan if next(parts) == 11 else 1)
    )
    options = {"tuned": True, "precision": "fp32", "evaluation": bs.Evaluation(every=100)}
    run, sound = noisy_run(task, **options), noisy_run(**options)
    with pytest.raises(bs.TrainingError, match="the loss is nan"):
        run.train()
    sound.train(6)
    assert run.step == 6
    torch.testing.assert_close(copy_of(task.model), copy_of(sound.task.model))
