import math

import numpy as np
import pytest

from batchscope.detection.samples import Detections
from batchscope.detection.scores import Truth, coco_scores

A, B, FAR = (0, 0, 100, 100), (200, 0, 300, 100), (500, 500, 600, 600)


def scores(actual, predicted, ignored=()):
    """One image and one class; predictions surest first."""
    boxes, found = (np.array(some, np.float32).reshape(-1, 4) for some in (actual, predicted))
    truth = Truth(boxes, np.zeros(len(boxes), int), np.array([box in ignored for box in actual], bool))
    return coco_scores(
        [truth], [Detections(found, np.zeros(len(found), int), np.linspace(1, 0.5, len(found)), ())]
    )


def test_perfect_predictions_score_1_and_nothing_is_printed(capsys):
    assert scores([A, B], [A, B]) == pytest.approx({"AP": 1, "AP50": 1, "AP75": 1})
    assert capsys.readouterr().out == ""


def test_a_loose_box_counts_up_to_its_iou():
    assert scores([A], [(0, 0, 100, 72)]) == pytest.approx({"AP": 0.5, "AP50": 1, "AP75": 0})


def test_a_sure_false_alarm_halves_the_precision():
    assert scores([A], [FAR, A])["AP"] == pytest.approx(0.5)


@pytest.mark.parametrize("predicted", [[A], [B, A]])
def test_a_difficult_box_need_not_be_found_and_may_be(predicted):
    assert scores([A, B], predicted, ignored=[B])["AP"] == pytest.approx(1)


def test_no_predictions_score_0_and_no_boxes_give_no_score():
    assert scores([A], [])["AP"] == 0
    assert math.isnan(scores([], [A])["AP"])
