"""Runs the GPU benchmark, the count of tensor reads and the COCO recipe at sizes that suit a CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import batchscope as bs
from batchscope.detection.yolo.backbones import Timm
from batchscope.gpu_check.jobs import Darknet53
from scenes import CLASSES, scene, write

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
ABSENT = (
    "IPython anywidget cv2 ipywidgets lxml matplotlib msgspec platformdirs pycocotools safetensors timm yaml"
)
WITHOUT = """
import runpy, sys
absent, sys.argv = sys.argv[1].split(), sys.argv[2:]
sys.modules.update(dict.fromkeys(absent))
sys.path[0] = sys.argv[0].removesuffix("gpu.py")
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)


def output_of(*arguments):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_gpu_benchmark_runs_with_few_libraries():
    table = output_of("-c", WITHOUT, ABSENT, BENCHMARKS / "gpu.py", "--device=cpu", "--tiny", "--workers=1")
    rows = [line.split(" | ") for line in table.splitlines()[4:]]
    assert [row[0].split(",")[0] for row in rows] == ["| YOLOv3"] * 2 + ["| BiLSTM"] * 2
    assert all(float(row[3].split()[0]) > 0 for row in rows[::2])
    assert [row[5] for row in rows[1::2]] == ["not measured"] * 2


def test_its_backbone_has_the_layers_of_the_built_in_one():
    with torch.device("meta"):
        images, pair = torch.empty(2, 3, 64, 64), (Darknet53(1), Timm("darknet53", 64, download=False))
    ours, theirs = ([each.shape for each in (*net.parameters(), *net(images))] for net in pair)
    assert ours == theirs


def test_a_target_holds_or_misses_only_with_its_whole_interval():
    from speed.lines import ResultRow, interval

    def cells(**line):
        return str(ResultRow("a", **line)).split(" | ")[3:6]

    rounds = [1.2] * 7 + [9, 1.1]
    assert cells(results=rounds, most=1.25) == ["1.20 × (1.20 to 1.20)", "≤ 1.25 ×", "yes"]
    assert cells(results=rounds, least=1.5)[1:] == ["≥ 1.5 ×", "**no**"]
    assert cells(results=[1.2, 9, 1.1], most=1.25)[::2] == ["1.20 × (1.10 to 9.00)", "too close to tell"]
    # The ranks that tables of the sign test give.
    assert [interval(range(1, count + 1)) for count in (6, 9, 15, 100)] == [(1, 6), (2, 8), (4, 12), (40, 61)]


@pytest.mark.parametrize("driver", ["bs.Run", "bs.watch"])
def test_findings_and_layer_statistics_read_no_tensor_in_an_ordinary_step(driver):
    from speed.monitors import steps_that_read

    reading, expected = steps_that_read(driver, 100)
    assert reading
    assert reading <= expected
    assert len(expected) < 15


def test_the_coco_recipe_trains_under_torchrun():
    for split, seeds in {"train2017": range(8), "val2017": range(8, 10)}.items():
        images, boxes = [], []
        for seed in seeds:
            write(f"coco/{split}/{seed}.jpg", (sample := scene(seed)).image)
            images.append({"id": seed, "file_name": f"{seed}.jpg", "width": 96, "height": 64})
            for (left, top, right, bottom), label in zip(
                sample.boxes.tolist(), sample.labels.tolist(), strict=True
            ):
                box = {"bbox": [left, top, right - left, bottom - top], "category_id": label + 1}
                boxes.append({"id": len(boxes) + 1, "image_id": seed, **box})
        names = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
        content = {"images": images, "annotations": boxes, "categories": names}
        write(f"coco/annotations/instances_{split}.json", json.dumps(content))
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    small = "--backbone=tiny", "--steps=3", "--batch-size=4", "--sizes", "64", "96"
    assert output_of(*torchrun, BENCHMARKS / "coco.py", "coco", *small).count("after 3 steps: AP") == 1
    run = bs.open_run("runs/coco")
    assert (run.state, run.history["iou"].values.tolist()) == ("finished", [0, 0, 0])
    np.testing.assert_allclose(run.history["lr"].values, [1e-3, 1e-3, 1e-5])
