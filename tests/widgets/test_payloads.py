"""Tests what the inspectors, the galleries and the charts are given to show."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

import batchscope as bs
from batchscope.detection.metrics.report import _MistakeGallery
from batchscope.detection.predictions import Predictions, _PredictionGallery, make_detections
from batchscope.session.marks import marks_of
from batchscope.store.history import History
from batchscope_widgets import payloads
from batchscope_widgets.compared_curves import RunAxes, compared_curves
from batchscope_widgets.curves import colour_of, curves_of
from batchscope_widgets.gallery_backend import GalleryBackend
from batchscope_widgets.inspector_backend import InspectorBackend, RunBackend
from batchscope_widgets.plain.panels import PlainComparisonPanel, PlainInspectorPanel
from batchscope_widgets.status import exhibits_of, fault_payload
from photos import photo_task, write_photos
from scenes import CLASSES, voc_object, write, write_pair, write_voc
from toys import noisy_run, plain_task, points, squared_error, trained
from widgets.plain_widgets import all_named, html_of, named


class Annotated(list):
    classes = ("cat", "dog")


def test_the_reader_draws_corner_and_size_boxes_and_takes_an_id_for_no_class():
    # Either notation would put the first sample's box inside its image. The other samples tell which it is.
    boxes = [[10, 10, 20, 20], [40, 30, 15, 12], [30, 35, 10, 10], [45, 5, 12, 30]]
    image = Image.new("RGB", (64, 64))
    data = Annotated({"image": image, "boxes": np.array([box], float), "image_id": 1} for box in boxes)
    _, shown = bs.reader(data, 0).depict()
    drawn = np.argwhere(np.asarray(shown.pictures[0].convert("L"))) * 64 / shown.pictures[0].width
    assert drawn.max(axis=0) == pytest.approx([30, 30], abs=1)
    assert "image_id: 1" in shown.text


def test_samples_keep_their_class_folder_and_fields_get_names():
    run = bs.Run(photo_task(write_photos()), steps=1, batch_size=1)
    (card,) = payloads.samples_page(run.batch(0), 0, by_loss=True, with_losses=True)["cards"]
    assert card["name"] == "/".join(Path(card["sample"]["source"]).parts[-2:])
    stage = payloads.stage(run.reader(0))
    assert stage["samples"][0][1] == card["name"]
    reader = run.reader(0)
    assert reader.forward().changes[0].startswith("image: shape 24×24×3 → 3×24×24")
    assert reader.forward().changes == [f"new label: {int(card['name'][0] == 'b')}"]
    assert [each["name"] for each in stage["stages"]].count("read") == 1


def test_token_ids_are_written_in_full():
    data = [torch.arange(50_200, 50_257)] * 2
    task = bs.Task(nn.Embedding(50_257, 1), data, lambda model, batch: model(batch).mean())
    run = bs.Run(task, steps=1, batch_size=2)
    for shown in (run.batch(0), run.reader(0), run.shapes(0).with_values()):
        assert "e+04" not in str(shown)
    assert "50256" in str(run.batch(0)).replace(",", "")


def test_a_watched_loops_rows_have_the_loops_own_lines():
    task = plain_task()
    with bs.watch(task.model, DataLoader(task.train, 8)) as run:
        for inputs, targets in run.batches():
            (loss := F.mse_loss(task.model(inputs)[:, 0], targets)).backward()
            run.log(loss=loss)
    lines = {
        row["line"].partition(":")[0] for row in payloads.tree(run.shapes(1))["rows"] if not row["depth"]
    }
    assert lines == {Path(__file__).name}


def in_place(model, batch):
    hidden = model[:2](batch[0])
    hidden += 1
    return model[2](hidden).mean()


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (lambda model, batch: (model(batch[0]) - 99).log().mean(), "log"),
        (lambda model, batch: (model(batch[0]) * 0).sqrt().mean(), "sqrt"),
        (lambda model, batch: model(batch[0][:, :3]).mean(), "linear"),
        (in_place, "add_"),
    ],
)
def test_open_in_shapes_marks_the_row_at_fault(loss, name):
    with pytest.raises(bs.TrainingError):
        (run := bs.Run(plain_task(loss), steps=2, batch_size=8)).train()
    (details,) = (details for _, tab, details in fault_payload(run.fault)["links"] if tab == "shapes")
    tree = RunBackend(None, run, print).answer("shapes", {"part": 0, **details})["result"]
    assert tree["rows"][tree["marked"]]["name"] == name


def test_a_comparison_of_shapes_lasts_until_it_is_closed():
    run = trained(noisy_run(updates=bs.Updates()))
    backend = InspectorBackend(None, run._replay, trace := run.shapes(0).compare(run.shapes(3)))
    for question, details in (("tree", {"values": True}), ("shapes", {"step": 1, "part": 0})):
        tree = backend.answer(question, details)["result"]
        assert (tree["against"]["step"], tree["rows"][0]["change"]) == (3, "changed")
    assert not any(row["change"] for row in backend.answer("tree", {"against": None})["result"]["rows"])

    panel = PlainInspectorPanel(trace)
    named(panel, "Later").click()
    assert (named(panel, "Compare with step").value, "was " in html_of(panel).text_content()) == ("3", True)
    named(panel, "Close the comparison").click()
    assert not all_named(panel, "Close the comparison")


def test_the_ask_box_and_the_matrix_say_which_weights_they_use():
    train = bs.sequence.dataset(["good film", "bad film"] * 8, ["pos", "neg"] * 8)
    val = bs.sequence.dataset(["good film", "bad film"], ["neg", "pos"])  # so the model only gets worse
    run = trained(bs.Run(bs.sequence.classifier(train, val, hidden=8), epochs=5, batch_size=8, lr=0.02))
    best, backend = run._best_step, RunBackend(None, run, print)
    last, at_best = (
        backend.answer("answer", {"text": "good", "which": each})["result"] for each in ("last", "best")
    )
    assert best < run.step
    assert last["text"] != at_best["text"]
    assert (last["note"], f"after {best} steps" in at_best["note"]) == (
        "With the last weights, after 10 steps.",
        True,
    )
    assert f"the best checkpoint's, after {best} steps" in exhibits_of(run)[0]["note"]
    run.rewind(0)
    assert exhibits_of(run) == []


def test_a_plot_names_the_classes_of_a_large_matrix():
    data = bs.sequence.dataset([f"text {n}" for n in range(60)], [f"class {n}" for n in range(60)])
    matrix = (
        trained(bs.Run(bs.sequence.classifier(data, data, hidden=4), steps=1, batch_size=8)).plot().axes[-1]
    )
    assert matrix.get_title(loc="left").endswith("the 40 most confused of 60 classes")
    assert [label.get_text()[:5] for label in matrix.get_yticklabels()] == ["class"] * 40


def test_a_gallerys_counts_follow_its_filters_and_its_slider():
    scenes = bs.detection.load(write_voc("data", val=range(6)))
    found = [make_detections(each.boxes, each.labels, np.array([0.9, 0.4]), CLASSES) for each in scenes]
    reds = [each.labels[1] == 2 for each in scenes]

    def about(gallery, confidence, **choices):
        choices = {name: each[0] for name, each in gallery.filters.items()} | choices
        details = {"choices": choices, "confidence": confidence}
        return GalleryBackend(None, gallery).answer("gallery", details)["result"]["about"]

    predictions = _PredictionGallery(Predictions(found, CLASSES))
    assert [about(predictions, each) for each in (0, 0.5)] == ["12 boxes in 6 images", "6 boxes in 6 images"]
    mistakes = _MistakeGallery(bs.detection.judge(found, scenes))
    assert about(mistakes, 0.5) == "6 misses in 6 images"
    assert about(mistakes, 0.5, Class="red").startswith(f"{sum(reds)} miss")
    assert about(mistakes, 0.5, Show="false alarms") == "no mistakes in 0 images"
    examples = (each for cell in mistakes.summary(0.5)["confusion"]["cells"] for each in cell["examples"])
    assert {each["text"] for each in examples} == {"confidence 90%", "no prediction overlaps it"}


def test_a_folder_with_a_bad_file_is_checked_and_each_class_has_one_count():
    write_voc("data", train=range(3), val=range(3, 6))
    boxes = [voc_object("Red", box) for box in ((1, 1, 30, 30), (5, 5, 5, 5))]  # the second is left out
    write_pair("data/Annotations/scene_0.xml", "data/JPEGImages/scene_0.png", *boxes)
    write("data/Annotations/scene_1.xml", "<annotation><obj")
    with pytest.raises(bs.detection.DatasetError, match=r"(?s)scene_1.xml.*bs.check\('data'\)"):
        bs.detection.load("data")
    report = bs.check("data")
    notes = {fault.kind: " ".join(fault.notes) for fault in report.faults}
    assert "scene_1.xml is not well-formed" in notes["refused"]
    table = {
        name: sum(map(int, counts))
        for name, *counts in map(str.split, report.figures[0].text[0].partition("\nAt ")[0].splitlines()[1:])
    }
    assert f"'red' ({table['red']}) and 'Red' ({table['Red']})" in notes["spelling"]


def test_many_scores_are_grouped_by_size_and_no_colour_repeats():
    history, values = (
        History(),
        {"loss": 1, "eval_loss": 1, "ppl": 300, **{f"f1_{n}": 0.5 for n in range(10)}},
    )
    for name in values:
        history.declare(name, "loss" if name == "loss" else "score")
    history.append(0, values)
    charts = {curve.name: curve.chart for curve in curves_of(history)}
    assert (charts["eval_loss"], charts["ppl"]) == ("loss", "scores/Scores up to 1,000")
    assert charts["f1_0"] == charts["f1_9"] == "scores/Scores up to 1"
    assert len(set(map(colour_of, range(200)))) == 200


def test_marks_have_faults_findings_changes_and_the_best_checkpoint():
    task = plain_task(val=points(5))
    task.train.tensors[0].mul_(1000)[3] = float("nan")
    run = bs.Run(task, steps=40, batch_size=8, preflight=False)
    with pytest.raises(bs.TrainingError):
        run.train()
    stopped_at = run.step
    run.skip()
    run.set(lr=0.002)
    marks = marks_of(bs.open_run(trained(run).folder))
    assert {mark.kind for mark in marks} == {"fault", "finding", "change", "best"}
    assert [mark.step for mark in marks if mark.kind in ("fault", "change")] == [stopped_at] * 3
    run.rewind(0)
    assert {mark.step for mark in marks_of(run)} <= {0}


def test_runs_are_compared_by_step_epoch_and_time():
    run = trained(bs.Run(plain_task(val=points(5)), epochs=2, batch_size=8, folder="run"))
    with bs.watch(model := plain_task().model, DataLoader(points(), 11), "loop") as loop:
        for _ in range(3):
            for batch in loop.batches():
                loop.log(loss=squared_error(model, batch).mean())
    assert RunAxes(loop).positions(np.arange(6), "epoch").tolist() == [0.5, 1, 1.5, 2, 2.5, 3]
    loss, scores, *_ = (each["points"] for each in compared_curves({"run": run, "loop": loop}))
    assert (scores["step"], scores["epoch"]) == ([2, 5], [1, 2])
    seconds = sum(run.history[name].values.sum() for name in ("step_seconds", "eval_seconds"))
    assert loss["time"][-1] == pytest.approx(seconds, abs=1e-4)

    panel = PlainComparisonPanel(bs.compare(run, loop))
    run.set(epochs=3)
    run.train()
    named(panel, "By").value = "epoch"
    assert "finished at 9" in html_of(panel).text_content()
