"""Compares batchscope on a GPU with a bare loop whose batches are on the GPU already, within eight minutes.

python benchmarks/gpu.py

It needs only torch, torchvision, NumPy and Pillow, takes batchscope from this tree, and makes its own data.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1] / "interactive"))
sys.path.insert(1, str(Path(__file__).parents[1] / "widgets"))

import torch
from speed.lines import HEAD, ResultRow, figure

from batchscope.gpu_check import jobs, speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--tiny", action="store_true", help="a smoke test, whose figures mean nothing")
    options = parser.parse_args()
    is_cuda = torch.device(options.device).type == "cuda"
    if is_cuda and not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU. To try the program without one: --device cpu --tiny")

    name = torch.cuda.get_device_name(options.device) if is_cuda else options.device
    print(f"{name}; torch {torch.__version__}.\n\n{HEAD}", flush=True)
    seconds = 0 if options.tiny else 100
    for job in jobs.jobs(options.tiny):
        speeds = speed.measure(job, options.device, options.precision, options.workers, seconds)
        print(*rows(f"{job.name}, batch {job.batch_size}, {speeds.precision}", speeds), sep="\n", flush=True)


def rows(name: str, speeds: speed.Speeds) -> list[ResultRow]:
    ours, bare = figure(speeds.ours, "samples/s"), figure(speeds.bare, "samples/s")
    note = f"{speed.BARE_LOOP} The host waited for data for {speeds.waiting:.0%} of the time at most."
    counted, waits = speeds.waits is not None, speeds.waits or Counter()
    places = " ".join(f"{place}: {count}." for place, count in waits.most_common(3))
    return [
        ResultRow(name, ours, f"Bare loop {bare}", speeds.ratios, least=speed.TARGET, note=note),
        ResultRow(
            f"{name}: synchronising calls in a step",
            results=[waits.total() / 10] if counted else (),
            unit="calls",
            most=0,
            note=places if counted else "Only CUDA counts them.",
        ),
    ]


if __name__ == "__main__":
    main()
