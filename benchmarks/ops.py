"""Counts the ops and the waits in a step of each built-in task, on the tests' simulated CUDA device.

python benchmarks/ops.py

A GPU that is not kept busy by large kernels is limited by these two. Views are not counted, and an op on a
list of tensors counts once.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1] / "tests"))

import torch

import batchscope as bs
from built_in_tasks import TASKS
from simulated_gpu import simulate
from simulated_gpu.counting import counts_in_steps

_STEPS = 10


def main() -> None:
    print("| Task | Ops in a step | Waits in a step |\n|---|---|---|")
    for name, make in TASKS.items():
        with simulate("cuda") as gpu, tempfile.TemporaryDirectory() as folder:
            options = {"workers": 0, "layers_every": 0, "findings": False, "folder": folder}
            options["checkpoints"] = bs.Checkpoints(every=100)
            run = bs.Run(make(), steps=100, batch_size=4, evaluation=bs.Evaluation(every=100), **options)
            ops, waits = counts_in_steps(gpu, run, _STEPS)
        print(f"| {name} | {ops.total() / _STEPS:.0f} | {waits.total() / _STEPS:g} |", flush=True)
    with simulate("cuda") as gpu, tempfile.TemporaryDirectory() as folder:
        task = TASKS["yolo"]()
        batch = bs.Run(task, steps=1, batch_size=4, folder=folder).batch(0).data
        raw, grid = task.model(batch.images).detach().requires_grad_(), task.model.grid(batch.images)
        ones = [raw.new_ones(len(raw))] * 5  # for each term
        for _ in range(2):  # the first fills the caches
            gpu.ops.clear()
            torch.autograd.grad(list(task.loss.terms(raw, batch, grid).values()), raw, ones)
    print(f"\nYOLOv3's loss and targets, forward and backward: {gpu.ops.total()} ops.")


if __name__ == "__main__":
    main()
