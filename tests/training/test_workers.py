"""When `workers="auto"` starts workers, and what a run says when its steps wait for data."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import batchscope as bs
from batchscope_widgets.status import status_of
from toys import plain_task, points

SCRIPT = """
import multiprocessing, os, time, torch, batchscope as bs
from toys import plain_task
def slow(sample):
    time.sleep(0.01)
    return *sample, os.getpid()
def main():
    multiprocessing.set_start_method("spawn", force=True)
    task, readers = plain_task(transforms=[slow]), set()
    loss = task.loss
    task.loss = lambda model, batch: (readers.update(batch[2].tolist()), loss(model, batch))[1]
    bs.Run(task, steps=7, batch_size=4, preflight=False).train()
    print("workers:", readers != {os.getpid()})
"""


@pytest.mark.parametrize("is_guarded", [True, False])
def test_without_fork_workers_start_under_a_main_guard_and_otherwise_it_says_what_to_do(is_guarded):
    Path("train.py").write_text(
        SCRIPT + ('if __name__ == "__main__":\n    main()' if is_guarded else "main()")
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "train.py"], env=environment, capture_output=True, text=True)
    assert done.stdout == f"workers: {is_guarded}\n", done.stderr
    assert ('Put the training under `if __name__ == "__main__":`' in done.stderr) != is_guarded


def slow(sample):
    time.sleep(0.003)
    return sample


@pytest.mark.parametrize(("cores", "advice"), [(4, "run.set(workers=3)"), (1, "run.reader().profile()")])
def test_a_run_whose_steps_wait_for_data_names_the_setting(cores, advice, monkeypatch):
    monkeypatch.setattr("batchscope.session.progress.usable_cores", lambda: cores)
    run = bs.Run(plain_task(transforms=[slow]), steps=100, batch_size=8, workers=0, findings=False)
    run.train(25)
    assert advice in status_of(run)["news"]
    run.set(workers=1)
    run.train(1)
    assert run._training.loader.workers == 1
    with pytest.raises(ValueError, match="`workers` must be"):
        run.set(workers=-1)


@pytest.mark.parametrize("waits", [True, False])
def test_a_watched_loop_that_waits_for_data_names_num_workers(waits, monkeypatch):
    monkeypatch.setattr("batchscope.session.progress.usable_cores", lambda: 4)
    model, loader = (
        plain_task().model,
        DataLoader(points(60), 2, collate_fn=lambda rows: slow(rows) if waits else rows),
    )
    with bs.watch(model, loader, findings=False) as run:
        for batch in run.batches():
            if not waits:
                time.sleep(0.02)
            run.log(loss=len(batch))
        assert ("num_workers=" in status_of(run)["news"]) == waits
