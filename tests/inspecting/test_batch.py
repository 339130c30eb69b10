"""The batch view: each sample's loss, its picture and its row in the batch."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torchvision import transforms as T

import batchscope as bs
from batchscope.values.boxes import find_boxes
from batchscope.values.field_types import FieldTypes
from batchscope.values.rows import rows_of
from photos import photo_task, write_photos
from scenes import small_task
from toys import assert_identical, plain_task, points, squared_error, trained


def test_recorded_losses_belong_to_their_samples_in_each_part():
    task = plain_task(lambda model, batch: model(batch[0])[:, 0] * 0 + batch[1])
    run = trained(bs.Run(task, epochs=1, batch_size=8, updates=bs.Updates(micro_batch=3)))
    batch = run.batch(1, part=2)
    assert batch.losses.tolist() == [points()[sample.index][1] for sample in batch.samples]
    assert (len(batch.samples), batch.losses_are_recorded) == (2, True)
    assert "as recorded" in str(batch)


def test_a_loss_for_the_whole_batch_is_split_with_the_current_weights():
    run = trained(bs.Run(plain_task(lambda *given: squared_error(*given).max()), epochs=1, batch_size=8))
    batch = run.batch(0)
    assert batch.losses == pytest.approx(squared_error(run.task.model, batch.data).tolist(), rel=1e-4)
    assert "current weights" in str(batch)


def test_hardest_finds_a_wrong_label():
    task = plain_task(lambda *given: squared_error(*given).mean(), val=points(7, seed=1))
    task.train.tensors[1][17] += 30
    task.val.tensors[1][3] += 30
    run = trained(bs.Run(task, epochs=3, batch_size=8))
    assert run.hardest(3).samples[0].index == 17
    assert len(run.hardest(None).samples) == 22
    assert str(run.hardest(split="val")).splitlines()[2].endswith("sample 3")


def test_a_collate_that_sorts_keeps_each_loss_with_its_source():
    data = [torch.full((length, 1), float(length)) for length in (2, 7, 3, 9, 5, 4)]

    def collate(samples):
        samples.sort(key=len, reverse=True)
        return pack_sequence(samples)

    def loss(model, batch):
        return model(batch)[1][0, :, 0] * 0 + batch.data[:6, 0]

    run = trained(bs.Run(bs.Task(nn.GRU(1, 1), data, loss, collate=collate), steps=1, batch_size=6))
    batch = run.batch(0)
    assert (
        [len(data[sample.index]) for sample in batch.samples] == batch.losses.tolist() == [9, 7, 5, 4, 3, 2]
    )
    assert run.history["input_size"].values.tolist() == [9]
    assert [len(batch.depict(row).pictures) for row in (0, 5)] == [1, 0]  # a line, unless it is too short


@pytest.mark.parametrize("norm", [((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.1,) * 3, (2.0,) * 3)])
def test_normalisation_is_undone(norm):
    task = photo_task(write_photos(side=320, count=2))
    task.train.transform.transforms.append(T.Normalize(*norm))
    batch = bs.Run(task, steps=1, batch_size=2).batch(0)
    shown = batch.depict(0)
    assert np.array_equal(shown.pictures[0], Image.open(batch.samples[0].source))
    assert shown.text[0].endswith(f"({batch.samples[0].source.split('/')[-2]})")


def test_detection_samples_show_their_boxes_and_name_what_was_mixed_in():
    task = small_task(augment=[bs.detection.transforms.Mosaic(p=1)])
    batch = bs.Run(task, steps=1, batch_size=4).batch(0)
    assert [len(drawn) for drawn in batch.drawn] == [3] * 4
    shown, real = batch.depict(1), batch.data.labels[1] >= 0
    assert shown.text == ()
    for left, top, _, bottom in (batch.data.boxes[1][real] * 5).tolist():
        assert (
            min(shown.pictures[0].getpixel((min(left + 0.5, 319), (top + bottom) / 2))) > 0
        )  # no scene has such


def figure_of(sample):
    figure = Figure(figsize=(1, 1))
    figure.subplots().plot(sample[0])
    return figure


@pytest.mark.parametrize(
    ("show", "pictures", "text"),
    [(figure_of, 1, ""), (lambda sample: "<b>", 0, "<b>"), (lambda sample: 1 / 0, 0, "ZeroDivisionError")],
)
def test_a_task_may_draw_its_own_samples(show, pictures, text):
    shown = bs.Run(plain_task(show=show), steps=1, batch_size=4).batch(0).depict(0)
    assert len(shown.pictures) == pictures
    assert text in "".join(shown.text)


@dataclass
class Pair:
    image: object
    more: dict


def test_nested_records_of_any_kind_are_shown():
    data = [Pair(Image.new("P", (9, 9)), {"wave": np.linspace(0, 1, 50), "words": ["a", "b"]})] * 3
    task = bs.Task(nn.Linear(1, 1), data, lambda model, batch: model.weight.sum(), collate=list)
    run = trained(bs.Run(task, steps=1, batch_size=3))
    shown = run.batch(0).depict(2)
    assert (len(shown.pictures), [chip.text for chip in shown.chips]) == (2, ["a", "b"])
    assert "PIL P" in str(run.reader(0))


@pytest.mark.parametrize("count", [1, 2, 3, 6])
def test_the_usual_collates_are_undone(count):
    images, lengths = torch.rand(count, 3, 8, 8), range(7, 7 + count)
    boxes, texts = [torch.rand(n % 3, 5) for n in lengths], [torch.arange(n) for n in lengths]
    samples = list(zip(images, boxes, strict=True))
    table = torch.cat([F.pad(own, (1, 0), value=row) for row, own in enumerate(boxes)])
    for batch in ((images, table), (images, boxes), tuple(zip(*samples, strict=True)), samples):
        assert_identical(rows_of(batch, samples), samples)
    time_first = rows_of({"ids": pad_sequence(texts)}, texts)
    assert_identical([row["ids"][:n] for row, n in zip(time_first, lengths, strict=True)], texts)


@pytest.mark.parametrize(
    "written",
    [
        [[10, 20, 30, 60], [70, 5, 90, 25]],
        [[10, 20, 20, 40], [70, 5, 20, 20]],
        [[0.1, 0.25, 0.3, 0.75], [0.7, 0.0625, 0.9, 0.3125]],
        [[1, 0.2, 0.5, 0.2, 0.5], [0, 0.8, 0.1875, 0.2, 0.25]],
        [[10, 20, 30, 60, 1], [70, 5, 90, 25, 0], [0, 0, 0, 0, 0]],
    ],
)
def test_boxes_are_found_however_they_are_written(written):
    for sample in (
        (torch.zeros(3, 80, 100), torch.tensor(written)),
        {"a": Image.new("L", (100, 80)), "b": written},
    ):
        assert find_boxes([sample], FieldTypes())[0].corners == pytest.approx(
            np.array([[10, 20, 30, 60], [70, 5, 90, 25]])
        )
