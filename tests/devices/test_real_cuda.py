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
    run, healthy = noisy_run(task, **options), noisy_run(**options)
    with pytest.raises(bs.TrainingError, match="the loss is nan"):
        run.train()
    healthy.train(6)
    assert run.step == 6
    torch.testing.assert_close(copy_of(task.model), copy_of(healthy.task.model))


@pytest.mark.parametrize("processes", [1, 2])
def test_an_assert_in_another_process_names_its_sample_and_spares_this_ones_gpu(processes):
    if torch.cuda.device_count() < processes:
        pytest.skip("needs a GPU for each process")
    data = torch.utils.data.TensorDataset(torch.arange(24) % 5 + 9 * (torch.arange(24) == 13))
    task = bs.Task(torch.nn.Embedding(5, 2), data, lambda model, batch: model(batch[0]).square().mean())
    run = bs.Run(task, epochs=2, batch_size=4, processes=processes, preflight=False, on_fault="skip")
    assert [sample.index for sample in trained(run).skipped] == [13]
    assert torch.ones(2, device="cuda").sum() == 2
