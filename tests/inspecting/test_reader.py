"""The reader debugger: a sample's stages, moving through them, pdb and the profile."""

import io
import os
import pdb
import random
import signal
import time

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms as T
from torchvision.transforms import v2

import batchscope as bs
from photos import photo_task, write_photos
from scenes import scene, small_task
from toys import assert_identical, plain_task, points, trained

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def titles(reader):
    return [stage.title for stage in reader.stages]


@pytest.mark.parametrize("library", [T, v2])
def test_a_datasets_own_compose_opens_into_its_parts(library):
    task = photo_task(write_photos())
    parts = [library.RandomCrop(16), library.RandomApply([library.ColorJitter(0.5)], p=1), T.ToTensor()]
    task.train.transform = library.Compose(list(parts))
    run = trained(bs.Run(task, steps=2, batch_size=4))
    reader = run.reader(1, sample=2)
    inside = ["Compose › RandomCrop", "Compose › RandomApply › ColorJitter", "Compose › ToTensor"]
    assert titles(reader) == ["read", *inside, "end of read", "collate"]
    assert reader.forward().changes[0].startswith("image: shape 24×24×3 → 16×16×3")
    assert [shown.pictures[0].size for shown in reader.depict()] == [(320, 320)] * 2
    assert_identical(reader.go(stage="ToTensor").stage.after, run.batch(1).data[0][2])
    assert reader.sample == run.batch(1).samples[2]
    assert [type(part) for part in task.train.transform.transforms] == [type(part) for part in parts]


def test_an_albumentations_compose_is_traced_and_lost_boxes_are_reported():
    A = pytest.importorskip("albumentations")  # noqa: N806

    class Scenes:
        transform = A.Compose(
            [A.OneOf([A.HorizontalFlip(p=1)], p=1), A.Crop(0, 0, 40, 64)],
            bbox_params=A.BboxParams("pascal_voc", label_fields=["labels"]),
        )

        def __len__(self):
            return 3

        def __getitem__(self, index):
            sample = scene(index)
            return self.transform(image=sample.image, bboxes=sample.boxes, labels=sample.labels)

    reader = bs.reader(Scenes(), 1)
    assert {"OneOf › HorizontalFlip", "Crop"} <= set(titles(reader))
    assert "lost 1 box: 2 → 1" in str(reader)
    assert np.array_equal(reader.stages[-1].after["image"], Scenes()[1]["image"])


def test_mosaic_and_mixup_name_their_sources_and_yolo_ends_with_its_targets():
    stages = bs.detection.transforms
    run = bs.Run(small_task(augment=[stages.Mosaic(p=1), stages.MixUp(p=1)]), steps=1, batch_size=2)
    reader = run.reader(0, 1)
    assert titles(reader) == ["read", "Mosaic", "MixUp", "Letterbox", "collate", "targets"]
    drawn = [reader.go(stage=name).drawn for name in ("Mosaic", "MixUp")]
    assert [len(sources) for sources in drawn] == [3, 4]
    assert (*drawn[0], *drawn[1]) == run.batch(0).drawn[1]


def test_the_targets_are_the_cells_that_hold_the_boxes_centres():
    task = small_task(anchors=[(2, 2), (3, 3), (4, 4), (16, 24), (90, 90), (99, 99)])
    reader = bs.reader(task, 0).go(stage="targets")
    for line, box in zip(reader.changes, reader.stage.before.boxes[0], strict=True):
        column, row = ((box[:2] + box[2:]) / 2 // 32).int().tolist()
        assert line.endswith(f"cell ({column}, {row}) at stride 32, anchor 0 (16×24)")
    assert reader.depict()[1].pictures


def noise(sample):
    drawn = random.random()
    return sample[0] + drawn, sample[1]


def test_drawing_again_gives_another_sample_and_seed_0_the_trained_one():
    reader = bs.Run(plain_task(transforms=[noise]), steps=1, batch_size=4).reader(0).go(stage="noise")
    first = reader.stage.after[0]
    assert not torch.equal(reader.redraw().stage.after[0], first)
    assert_identical(reader.redraw(0).stage.after[0], first)


def test_until_stops_at_the_condition_or_at_an_error(capsys):
    def fragile(sample):
        assert sample[1] != points()[20][1]
        return sample[0] * 100, sample[1]

    reader = bs.reader(plain_task(transforms=[fragile]))
    wanted = next(index for index in range(22) if points()[index][0].max() > 1.5)
    assert (reader.until(lambda sample: sample[0].max() > 150).sample.index, reader.stage.name) == (
        wanted,
        "fragile",
    )
    assert (reader.until().sample.index, reader.changes[0][:21]) == (20, "raised AssertionError")
    reader = bs.reader(points())
    assert (reader.until(lambda sample: False), reader.sample.index) == (None, 0)
    assert "in 22 samples" in capsys.readouterr().err
    with pytest.raises(AttributeError, match="boxes"):
        reader.until(lambda sample: sample.boxes)


def test_pdb_starts_in_the_stage_with_the_workers_input_and_random_state():
    run = trained(bs.Run(plain_task(transforms=[noise, noise]), steps=2, batch_size=4, workers=1))
    output = io.StringIO()
    commands = io.StringIO("next\nnext\np (sample[0] + drawn).tolist()\ncontinue\n")
    run.reader(1, 3).go(stage=2).debug(pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False))
    assert "noise()" in output.getvalue().splitlines()[1]
    assert str(run.batch(1).data[0][3].tolist()) in output.getvalue()


def test_the_profile_names_the_slow_stage(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def taking(seconds):
        return lambda sample: clock.__setitem__(0, clock[0] + seconds) or sample

    class Slow(nn.Module):
        forward = staticmethod(taking(3))

    task = plain_task(transforms=[taking(1), T.Compose([Slow()])], loss=lambda m, b: taking(4)(m(b[0]).sum()))
    profile = trained(bs.Run(task, steps=2, batch_size=4, workers=0)).reader(0).profile(8)
    assert profile.seconds == {"read": 0, "<lambda>": 1, "Compose › Slow": 3, "collate": 0}
    assert profile.verdict.endswith("waits 80% of the time: Compose › Slow starves it.")


def test_after_continue_ctrl_c_does_not_open_pdb_again():
    handler = signal.getsignal(signal.SIGINT)
    debugger = pdb.Pdb(stdin=io.StringIO("continue\n"), stdout=(output := io.StringIO()), readrc=False)
    bs.reader(plain_task(transforms=[noise])).go(stage=1).debug(debugger)
    assert "(Pdb)" in output.getvalue()
    assert signal.getsignal(signal.SIGINT) is handler
