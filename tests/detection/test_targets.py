"""Tests of YOLOv3's target assignment and loss."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_area, box_iou, generalized_box_iou

from batchscope.detection.batches import Batch
from batchscope.detection.yolo.grid import Grid
from batchscope.detection.yolo.iou import giou_loss, overlap_margins
from batchscope.detection.yolo.loss import YoloLoss
from batchscope.detection.yolo.targets import build_targets

WIDTH, HEIGHT, STRIDES = 96, 64, (8, 16, 32)
ANCHORS = [(4, 5), (6, 12), (13, 9), (12, 24), (25, 18), (24, 47), (46, 36), (62, 79), (149, 130)]
GRID = Grid(WIDTH, HEIGHT, STRIDES, torch.tensor(ANCHORS))


def centres_and_sides(boxes):
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def along(side):
    """A strategy for coordinates that are often exactly on an edge of the image or of a cell."""
    return st.sampled_from([0, 32, side]) | st.integers(0, 4 * side).map(lambda quarter: quarter / 4)


def corners(x, y, width, height):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


CENTRED = st.tuples(along(WIDTH), along(HEIGHT), st.integers(1, 90), st.integers(1, 90))


def batch_of(boxes, weights=None):
    weights = torch.tensor([weights or [1.0] * len(boxes)])
    labels, crowd = torch.ones_like(weights).long(), torch.zeros_like(weights).bool()
    return Batch(None, torch.tensor([boxes]).float(), labels, weights, crowd, None)


def perfect(batch):
    """Returns the raw prediction that the targets ask for, and the targets."""
    targets = build_targets(batch.boxes, batch.weights, GRID)
    raw, given = torch.full((1, len(GRID), 7), -30.0), targets.weights > 0
    sure = torch.tensor([30.0, -30.0, 30.0]).expand(int(given.sum()), 3)
    raw[0, targets.slots[given]] = torch.cat(
        [targets.offsets[given].logit(1e-6), targets.log_sides[given], sure], 1
    )
    return raw, targets


@given(CENTRED)
def test_a_box_goes_to_its_best_anchor_in_the_cell_that_holds_its_centre(box):
    x, y, width, height = box
    shared = [min(width, w) * min(height, h) for w, h in ANCHORS]
    fits = [area / (width * height + w * h - area) for area, (w, h) in zip(shared, ANCHORS, strict=True)]
    best = fits.index(max(fits))
    stride = STRIDES[best // 3]
    column, row = min(int(x // stride), WIDTH // stride - 1), min(int(y // stride), HEIGHT // stride - 1)
    earlier = sum(WIDTH * HEIGHT // finer**2 for finer in STRIDES[: best // 3])
    _, targets = perfect(batch_of([corners(*box)]))
    assert targets.slots[0, 0, best] == (earlier + row * (WIDTH // stride) + column) * 3 + best % 3
    assert targets.weights[0, 0].tolist() == [anchor == best or fit > 0.5 for anchor, fit in enumerate(fits)]


@given(st.lists(CENTRED, min_size=1, max_size=12))
def test_each_slot_has_one_box_and_predicting_the_targets_gives_the_boxes_and_no_loss(centred):
    batch = batch_of([corners(*box) for box in centred])
    raw, targets = perfect(batch)
    _, boxes, anchors = (targets.weights > 0).nonzero(as_tuple=True)
    slots = targets.slots[0, boxes, anchors]
    assert 0 < len(slots) == len(slots.unique())
    torch.testing.assert_close(GRID.boxes(raw)[0, slots], batch.boxes[0, boxes], atol=1e-3, rtol=0)
    assert all(abs(term.item()) < 0.01 * len(slots) for term in YoloLoss().terms(raw, batch, GRID).values())


@pytest.mark.parametrize(("centre", "cell"), [((-0.5, -0.5), 0), ((WIDTH + 3, HEIGHT + 3), 12 * 8 - 1)])
def test_a_centre_beyond_an_edge_does_not_wrap_around(centre, cell):
    assert perfect(batch_of([corners(*centre, 4, 5)]))[1].slots[0, 0, 0] == cell * 3


@pytest.mark.parametrize(
    ("channel", "terms"), [(0, {"xy", "iou", "obj"}), (3, {"wh", "iou", "obj"}), (5, {"cls"})]
)
def test_each_error_shows_in_its_own_terms(channel, terms):
    batch = batch_of([corners(44, 28, 25, 18)])
    raw, targets = perfect(batch)
    raw[0, targets.slots[targets.weights > 0], channel] = -1.0
    assert {name for name, term in YoloLoss().terms(raw, batch, GRID).items() if term > 0.01} == terms


@pytest.mark.parametrize(
    ("weight", "ignore_above", "penalised"), [(1.0, 0.5, False), (0.0, 0.5, False), (1.0, 0.9, True)]
)
def test_a_near_miss_in_another_slot_is_ignored_above_the_threshold(weight, ignore_above, penalised):
    batch = batch_of([corners(47, 28, 25, 18)], [weight])
    raw, targets = perfect(batch)
    next_cell = targets.slots[0, 0, 4] + 3
    raw[0, next_cell, :5] = torch.tensor([-1.5, 1.0, 0.0, 0.0, 5.0])
    assert 0.5 < box_iou(GRID.boxes(raw)[0, next_cell, None], batch.boxes[0]) < 0.9
    assert (YoloLoss(ignore_above).terms(raw, batch, GRID)["obj"] > 1) == penalised


def test_boxes_with_no_area_and_wild_predictions_give_finite_gradients():
    raw = (torch.randn(1, len(GRID), 7, generator=torch.Generator().manual_seed(0)) * 100).requires_grad_()
    batch = batch_of([(0, 40, 0, 60), (0, 0, 0, 0), (9, 9, 3, 3), (1, 1, 20, 20)])
    (total := sum(YoloLoss().terms(raw, batch, GRID).values())).backward()
    assert math.isfinite(total.item())
    assert raw.grad.isfinite().all()


@given(st.lists(CENTRED, min_size=2, max_size=6))
def test_overlaps_agree_with_torchvision(centred):
    boxes = torch.tensor([corners(*box) for box in centred])
    areas, no_crowd = box_area(boxes), torch.zeros(len(boxes), 1, dtype=torch.bool)
    each = centres_and_sides(
        boxes.expand(len(boxes), -1, -1)
    )  # an image for each box, with all as predictions
    is_near = overlap_margins(each, boxes[:, None], areas[:, None], no_crowd, 0.3137) > 0
    assert torch.equal(is_near, box_iou(boxes, boxes) > 0.3137)
    misfits = giou_loss(each, centres_and_sides(boxes[:, None]), areas[:, None])
    torch.testing.assert_close(1 - misfits, generalized_box_iou(boxes, boxes))
