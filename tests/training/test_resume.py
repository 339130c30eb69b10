"""A run that was stopped, in whatever way, ends as one that was not."""

import os
import signal
from pathlib import Path

import pytest
import torch

import batchscope as bs
from toys import (
    assert_identical,
    noisy_run,
    noisy_task,
    outcome,
    plain_task,
    points,
    run_python,
    squared_error,
    start_python,
    trained,
)


@pytest.fixture
def unbroken():
    return outcome(trained(noisy_run()).folder)


def test_stopping_at_any_step_and_resuming_in_a_new_process_with_any_workers(unbroken):
    for stop in range(1, 12):
        noisy_run(folder=f"stop-{stop}", workers=stop % 2).train(stop)
    run_python(
        "for stop in range(1, 12): noisy_run(folder=f'stop-{stop}', resume=True, workers=stop % 3).train()"
    )
    assert len(set(unbroken["history"]["lr"]["values"])) > 2  # so the plateau's state was at stake
    for stop in range(1, 12):
        assert_identical(outcome(f"stop-{stop}"), unbroken)


KILLED_AT_EVERY_WRITE = """
import itertools, os, signal, sys
noisy_run().train(1)  # imports what training needs, once for all children

def train_until_killed(moment):
    moments = itertools.count()
    def on_call(frame, event, function):
        writes = event == "c_call" and function.__name__ in ("write", "fsync", "replace", "unlink", "mkdir")
        if writes and "/store/" in frame.f_code.co_filename + frame.f_back.f_code.co_filename:
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(on_call)
    run = noisy_run(folder=f"killed-{moment}", checkpoints=bs.Checkpoints(every=5))
    run.train()
    os._exit(0)

for moment in itertools.count():
    if not (child := os.fork()):
        train_until_killed(moment)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kill_9_before_each_write_to_the_folder(unbroken):
    run_python(KILLED_AT_EVERY_WRITE)
    folders = list(Path().glob("killed-*"))
    assert len(folders) > 40
    states = [bs.open_run(folder).state for folder in folders if (folder / "run.json").exists()]
    assert (states.count("finished"), set(states)) == (1, {"ready", "crashed", "finished"})
    for folder in folders:
        noisy_run(folder=folder, resume=True).train()
        assert_identical(outcome(folder), unbroken)
        assert bs.open_run(folder).state == "finished"


WAITS_AT_STEP_7 = """
def loss(model, batch):
    if run.step == 7 and model.training and not waited:
        print("at 7", flush=True)
        waited.append(input())
    return squared_error(model, batch)
waited = []
run = noisy_run(noisy_task(loss), folder="run", workers=2)
run.train()
print("went on")
"""


def test_a_live_process_holds_its_folder_and_a_dead_one_does_not(unbroken):
    process = start_python(WAITS_AT_STEP_7)
    assert process.stdout.readline() == "at 7\n"
    assert bs.open_run("run").state == "running"
    with pytest.raises(bs.RunFolderError, match=rf"Another process is training in .*\(pid {process.pid}\)"):
        noisy_run(folder="run", resume=True)
    process.kill()  # its workers live on for a while
    process.wait()
    assert bs.open_run("run").state == "crashed"
    assert_identical(outcome(trained(noisy_run(folder="run", resume=True)).folder), unbroken)


def test_ctrl_c_pauses_at_the_end_of_the_step(unbroken):
    process = start_python(WAITS_AT_STEP_7, start_new_session=True)
    assert process.stdout.readline() == "at 7\n"
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does, so to the workers too
    out, err = process.communicate("\n")
    assert "went on" not in out
    assert "Paused at step 8, and saved" in err
    assert (bs.open_run("run").state, bs.open_run("run").step) == ("paused", 8)
    assert_identical(outcome(trained(noisy_run(folder="run", resume=True)).folder), unbroken)


def test_a_second_interrupt_abandons_a_stuck_step(unbroken):
    def loss(model, batch):
        losses = squared_error(model, batch)
        while run.step == 5 and stuck:
            signal.raise_signal(signal.SIGINT)
        return losses

    run, stuck = noisy_run(noisy_task(loss)), True
    with pytest.raises(KeyboardInterrupt, match="Paused at step 5"):
        run.train()
    stuck = False
    assert_identical(outcome(trained(run).folder), unbroken)


def test_a_script_that_ends_while_training_in_the_background_leaves_a_checkpoint():
    run_python(
        "from waiting import wait_until\nrun = noisy_run(epochs=10**6, folder='run')\n"
        "run.train(wait=False)\nwait_until(lambda: run.step > 3)"
    )
    saved = bs.open_run("run")
    assert saved.state == "paused"
    assert noisy_run(epochs=10**6, folder="run", resume=True).step == saved.step > 3


def test_a_changed_rate_and_length_survive_running_the_same_cell_again():
    def changed(folder):
        run = noisy_run(folder=folder)
        run.train(4)
        run.set(lr=0.004, epochs=4)
        return run

    changed("restarted")
    assert_identical(
        outcome(trained(noisy_run(folder="restarted", resume=True)).folder),
        outcome(trained(changed("unbroken")).folder),
    )


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(unbroken):
    noisy_run(folder="run", checkpoints=bs.Checkpoints(every=2)).train(7)
    newest = Path("run/checkpoints/step-00000007.pt")
    newest.write_bytes(newest.read_bytes()[:2000])
    with pytest.warns(bs.BatchscopeWarning, match=r"step-00000007\.pt can't be read"):
        run = noisy_run(folder="run", resume=True)
    assert run.step == 6
    assert_identical(outcome(trained(run).folder), unbroken)


def test_resuming_from_another_folder_leaves_that_one_alone(unbroken):
    noisy_run(folder="source").train(5)
    before = {file: file.read_bytes() for file in Path("source").rglob("*") if file.is_file()}
    assert_identical(outcome(trained(noisy_run(folder="copy", resume="source")).folder), unbroken)
    assert before == {file: file.read_bytes() for file in Path("source").rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 8}, "batch_size is 6 in the folder, but 8 here"),
        ({"seed": 1}, "seed is 0 in the folder, but 1 here"),
        ({"lr": 0.1}, r"(?s)lr is 0.05 in the folder, but 0.1 here.*run.set\(lr="),
        ({"optimizer": torch.optim.RMSprop}, "optimizer is 'Adam' in the folder, but 'RMSprop' here"),
        ({"optimizer": lambda p: torch.optim.Adam(p, weight_decay=0.1)}, "weight_decay is 0 in the folder"),
        ({"schedule": bs.schedules.Cosine()}, "schedule is .Plateau.* but .Cosine"),
        ({"updates": bs.Updates()}, "ema is 0.9 in the folder, but None here"),
        ({"task": plain_task(val=points())}, r"the model lacks the checkpoint's 1\.weight"),
    ],
)
def test_a_resume_with_other_settings_says_which(change, message):
    noisy_run(folder="run").train(2)
    with pytest.raises(bs.RunFolderError, match=message):
        noisy_run(folder="run", resume=True, **change)


def test_resume_starts_afresh_where_there_is_no_run_and_says_so(capsys):
    assert noisy_run(folder="run", resume=True).state == "ready"
    assert "starts afresh" in capsys.readouterr().err


def test_a_folder_that_holds_a_run_is_refused_without_resume():
    noisy_run(folder="run").train(1)
    with pytest.raises(bs.RunFolderError, match=r"already holds a run\. Give resume=True"):
        noisy_run(folder="run")


def test_a_run_refuses_to_train_once_another_process_has_moved_its_folder_on():
    run = noisy_run(folder="run")
    run.train(2)
    run_python("noisy_run(folder='run', resume=True).train(2)")
    with pytest.raises(bs.RunFolderError, match="changed by another process"):
        run.train()
