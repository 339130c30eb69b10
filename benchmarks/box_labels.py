"""`run.label_issues()` on BCCD, of whose boxes 5% are removed, moved or given another class.

python benchmarks/box_labels.py path/to/BCCD

It prints how many of the top 20 suspects are planted faults, and draws the others into `others.jpg`.
"""

import argparse
import tempfile

import numpy as np

import batchscope as bs
from batchscope.detection.metrics.matching import overlaps_of
from batchscope.detection.samples import truth_of
from batchscope.values.drawing import side_by_side

SHARE, TOP = 0.05, 20


def planted(data, seed: int) -> tuple[list, list[dict]]:
    """Returns the samples, and for each the kinds of its faults with their boxes' places or corners."""
    rng, samples, faults = np.random.default_rng(seed), [], []
    for sample in data:
        kinds = np.where(rng.random(len(sample.boxes)) < SHARE, rng.integers(3, size=len(sample.boxes)), -1)
        is_kept, removed = kinds != 0, sample.boxes[kinds == 0]
        for box in np.flatnonzero(kinds == 1):  # by half its size or more
            angle, sides = rng.uniform(0, 2 * np.pi), sample.boxes[box, 2:] - sample.boxes[box, :2]
            shift = rng.uniform(0.5, 1) * sides * [np.cos(angle), np.sin(angle)]
            sample.boxes[box] += np.tile(
                shift.clip(-sample.boxes[box, :2], sample.size - sample.boxes[box, 2:]), 2
            )
        classes = len(data.classes)
        sample.labels[kinds == 2] = (
            sample.labels[kinds == 2] + rng.integers(1, classes, (kinds == 2).sum())
        ) % classes
        samples.append(sample.keep(is_kept))
        faults.append({"changed": np.flatnonzero(kinds[is_kept] > 0).tolist(), "removed": removed})
    return samples, faults


def is_planted(issues, row: int, fault: dict) -> bool:
    """Tells whether the box that is named is a planted fault, and not just in an image that has one."""
    if issues.positions[row] is not None:
        return issues.positions[row] in fault["changed"]
    image, suspect = issues._found.depict.args[1][issues.samples[row].index]
    gone = bs.detection.Sample(np.zeros((1, 1, 3)), fault["removed"], [0] * len(fault["removed"]))
    return bool((overlaps_of(truth_of(gone), image.found)[suspect.prediction] > 0.5).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=10)
    parser.add_argument("--folder", help="keep the run in this folder, and resume it if it is there already")
    options = parser.parse_args()
    data = bs.detection.load(options.data, "train")
    samples, faults = planted(data, options.seed)
    task = bs.detection.yolov3(samples, backbone="tiny", width=0.5, size=256, classes=data.classes)
    with tempfile.TemporaryDirectory() as folder:
        run = bs.Run(task, epochs=30, batch_size=8, lr=0.003, folder=options.folder or folder, resume=True)
        run.train()
        issues = run.label_issues()
    others = [row for row in range(TOP) if not is_planted(issues, row, faults[issues.samples[row].index])]
    print(f"{issues}\n{TOP - len(others)} of the top {TOP} are planted faults. The others are rows {others}.")
    print(
        f"{sum(bool(each['changed'] or len(each['removed'])) for each in faults)} images have a planted "
        f"fault."
    )
    if others:
        side_by_side([issues.depict(row).pictures[0] for row in others]).save("others.jpg")


if __name__ == "__main__":
    main()
