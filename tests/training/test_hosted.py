import os
import signal
import threading
import warnings

import pytest
import torch

import batchscope as bs
from batchscope.optim.cuda_settings import CudaSettings
from batchscope.task.device import Hardware
from batchscope.utils import hosts
from toys import assert_identical, noisy_run, outcome, plain_task, squared_error, start_python, trained

TERMINATED = """
import os, signal, time
from toys import noisy_task

def loss(model, batch):
    if model.training == {in_training} and run.step == 6 and not os.path.exists("sent"):
        open("sent", "w").close()
        os.killpg(0, signal.SIGTERM)
        while not run._driver.was_terminated:  # in the background, the main thread may hear of it late
            time.sleep(0.01)
        time.sleep(0 if model.training else 600)
    return squared_error(model, batch)

run = noisy_run(noisy_task(loss), folder="run", workers={workers}, checkpoints=bs.Checkpoints(every=100))
run.train(wait={wait})
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("wait", "in_training", "workers", "step"), [(True, True, 1, 7), (False, True, 0, 7), (True, False, 0, 6)]
)
def test_sigterm_saves_and_the_same_cell_carries_on(wait, in_training, workers, step):
    process = start_python(
        TERMINATED.format(wait=wait, in_training=in_training, workers=workers), start_new_session=True
    )
    _, errors = process.communicate(timeout=200)
    saved = bs.open_run("run")
    assert (process.returncode, saved.state, saved.step) == (-signal.SIGTERM, "paused", step), errors
    assert noisy_run(folder="run", resume=True).step == step
    trained(noisy_run(folder="run", resume=True))
    assert_identical(outcome("run"), outcome(trained(noisy_run()).folder))


def test_the_handler_of_sigterm_is_put_back():
    before = signal.getsignal(signal.SIGTERM)
    trained(noisy_run())
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_budget_stops_before_it_is_spent(monkeypatch, capsys):
    class Clock:
        now = 0
        monotonic = classmethod(lambda clock: clock.now)

    def loss(model, batch):
        Clock.now += 60
        return squared_error(model, batch)

    monkeypatch.setattr("batchscope.training.budget.time", Clock)
    monkeypatch.setattr("batchscope.session.session._POLL_SECONDS", 0)
    options = {"preflight": False, "findings": False}  # whose passes would move the clock too
    run = trained(bs.Run(plain_task(loss), steps=200, batch_size=8, budget_minutes=100, **options))
    assert (run.state, run.step) == ("paused", 99)
    assert "Step 99 is saved" in capsys.readouterr().err
    assert trained(run).step == 99
    run.set(budget_minutes=500)
    assert trained(run).state == "finished"


@pytest.mark.parametrize(("free", "workers"), [(2**30, 4), (8 * 160 * 2, 2), (100, 0)])
def test_workers_fit_into_shared_memory(monkeypatch, free, workers):
    monkeypatch.setattr("batchscope.training.step_loader.StepLoader._workers_needed", lambda *_: 4)
    monkeypatch.setattr("batchscope.training.step_loader.shared_memory", lambda: (50, 50 + free))
    counts = []

    def loss(model, batch):
        counts.append(len(torch.multiprocessing.active_children()))
        return squared_error(model, batch)

    trained(bs.Run(plain_task(loss), steps=6, batch_size=8, preflight=False))
    assert counts[-1] - counts[0] == workers


@pytest.mark.parametrize(
    ("variable", "file_system", "said"),
    [
        ("COLAB_RELEASE_TAG", "overlay", ["Colab"]),
        ("COLAB_RELEASE_TAG", "fuse.drive", []),
        ("KAGGLE_KERNEL_RUN_TYPE", "ext4", ["Kaggle"]),
        ("JUPYTERHUB_USER", "overlay", ["JupyterHub"]),
        ("JUPYTERHUB_USER", "ext4", []),
        ("NO_HOST", "overlay", []),
    ],
)
def test_a_folder_that_will_vanish_gets_one_warning(monkeypatch, variable, file_system, said):
    monkeypatch.setitem(os.environ, variable, "1")
    monkeypatch.setattr(hosts, "_file_system", lambda _: file_system)
    hosts._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        noisy_run(), noisy_run()
    assert [str(each.message).split()[7] for each in caught] == said


def test_training_goes_on_while_a_checkpoint_is_written(monkeypatch):
    save, gone_on, weights = torch.save, threading.Event(), {}

    def slow_save(state, file):
        assert state["step"] != 3 or gone_on.wait(60)
        save(state, file)

    def loss(model, batch):
        weights[run.step] = model[0].weight.clone()
        if run.step == 5:
            gone_on.set()
        return squared_error(model, batch)

    monkeypatch.setattr(torch, "save", slow_save)
    run = bs.Run(plain_task(loss), steps=7, batch_size=8, checkpoints=bs.Checkpoints(every=3, keep=None))
    run.train()
    assert torch.equal(
        torch.load(run.folder / "checkpoints/step-00000003.pt")["model"]["0.weight"], weights[3]
    )


def test_cudnn_tunes_itself_only_while_sizes_are_few():
    tuning, cudnn = CudaSettings(), torch.backends.cudnn
    with tuning.applied(Hardware(torch.device("cuda"), "fp32", tuned=True)):
        tuning.note_shapes([(8, 50)])
        assert (cudnn.benchmark, torch.get_float32_matmul_precision()) == (False, "high")
        for side in [*range(320, 609, 32)] * 9:
            tuning.note_shapes([(8, 3, side, side)])
        assert cudnn.benchmark
        for side in range(40):
            tuning.note_shapes([(8, 3, side, side)])
        assert not cudnn.benchmark
    assert torch.get_float32_matmul_precision() == "highest"
