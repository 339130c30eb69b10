"""`run.label_issues()`: what it ranks first, and what a decision does."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from batchscope.detection.label_issues import rank_boxes
from batchscope.detection.predictions import make_detections
from batchscope.utils.messages import BatchscopeWarning
from scenes import small_task
from texts import SMALL, names, rows, tsv
from toys import points, seeded, squared_error, trained

WRONG = [3, 17, 40, 77]


def clusters(classes=4, count=120, wrong=WRONG):
    labels = torch.arange(count) % classes
    inputs = 4 * torch.eye(8)[labels] + 0.4 * torch.randn(
        count, 8, generator=torch.Generator().manual_seed(0)
    )
    labels[wrong] = (labels[wrong] + 1) % classes
    return TensorDataset(inputs, labels)


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def run_on(data, loss=cross_entropy, outputs=4, epochs=6, run_options=None, **options):
    task = bs.Task(seeded(lambda: nn.Linear(8, outputs)), data, loss, **options)
    return bs.Run(task, epochs=epochs, batch_size=16, lr=0.05, findings=False, **run_options or {})


def top(issues, count=4):
    return sorted(sample.index for sample in issues.samples[:count])


def by_length(samples):
    return torch.utils.data.default_collate(sorted(samples, key=lambda sample: float(sample[0][7])))


@pytest.mark.devices
@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "loss": lambda model, batch: F.cross_entropy(
                model(batch[0]), batch[1], reduction="none", label_smoothing=0.1
            )
        },
        {"collate": by_length},
        {"run_options": {"updates": bs.Updates(micro_batch=5)}},
    ],
    ids=["a mean", "smoothed", "a collate that sorts", "micro-batches"],
)
def test_wrong_labels_come_first_with_the_right_ones_suggested(options):
    issues = trained(run_on(clusters(), **options)).label_issues()
    assert (top(issues), issues.estimate, len(issues.samples)) == (WRONG, 4, 120)
    assert issues.suggested[:4] == [sample.index % 4 for sample in issues.samples[:4]]
    assert issues.given[:4] == [(sample.index + 1) % 4 for sample in issues.samples[:4]]
    assert (np.diff(issues.scores) <= 0).all()
    assert len(issues.history(0)[1]) == 6


def test_clean_labels_give_an_estimate_of_none():
    assert trained(run_on(clusters(wrong=[]))).label_issues().estimate == 0


def test_a_binary_and_a_multi_label_loss_are_read_too():
    def binary(model, batch):
        return F.binary_cross_entropy_with_logits(model(batch[0])[:, 0], batch[1].float())

    assert top(trained(run_on(clusters(2), binary, 1)).label_issues()) == WRONG
    inputs, labels = clusters(wrong=[]).tensors
    targets = F.one_hot(labels).float()
    targets[[8, 9], 2] = 1
    run = run_on(
        TensorDataset(inputs, targets),
        lambda model, batch: F.binary_cross_entropy_with_logits(model(batch[0]), batch[1]),
        epochs=12,
        field_types={1: "labels"},
    )
    issues = trained(run).label_issues()
    assert (top(issues, 2), issues.given[:2], issues.suggested[:2]) == ([8, 9], ["2"] * 2, ["not 2"] * 2)


def test_a_regression_is_ranked_by_its_mean_loss():
    data = points(64)
    data.tensors[1][[5, 50]] += 20
    issues = trained(
        bs.Run(bs.Task(nn.Linear(4, 1), data, squared_error), epochs=5, batch_size=8, lr=0.1)
    ).label_issues()
    assert (top(issues, 2), issues.estimate, "mean loss" in repr(issues)) == ([5, 50], None, True)


def test_a_watched_loop_is_ranked_and_its_decisions_are_saved_but_not_applied():
    model = seeded(lambda: nn.Linear(8, 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    with bs.watch(model, DataLoader(clusters(), 16, shuffle=True), "own") as run:
        for batch in (batch for _ in range(6) for batch in run.batches()):
            optimizer.zero_grad()
            (loss := cross_entropy(model, batch)).backward()
            optimizer.step()
            run.log(loss=loss)
    issues = run.label_issues()
    with pytest.warns(BatchscopeWarning, match="your own to change"):
        issues.relabel(3)
    saved = bs.open_run("own", run.task).label_issues()
    assert top(issues) == top(saved) == WRONG
    assert [(each.sample.index, each.label, each.is_applied) for each in saved.decisions] == [(3, 3, False)]
    with pytest.raises(bs.RunFolderError, match="read-only"):
        saved.keep(3)


@pytest.mark.parametrize("workers", [0, 1])
def test_decisions_apply_to_later_steps_survive_a_resume_and_change_no_data(workers):
    def build():
        options = {"folder": "run", "resume": True, "workers": workers}
        return run_on(data, epochs=8, run_options=options, field_types={1: "labels"})

    data = clusters()
    (run := build()).train(48)
    issues = run.label_issues()
    issues.relabel([3, 17])
    issues.skip([40, 77])
    issues.keep(77)
    issues.relabel(17, 0)
    resumed = trained(build())

    def labels_at(steps):
        batches = [resumed.batch(step) for step in steps]
        assert all(batch.is_original for batch in batches)
        return {
            sample.index: int(label)
            for batch in batches
            for sample, label in zip(batch.samples, batch.data[1], strict=True)
        }

    before, after = labels_at(range(40, 48)), labels_at(range(56, 64))
    assert ([before[each] for each in WRONG], [after.get(each) for each in WRONG]) == (
        [0, 2, 1, 2],
        [3, 0, None, 2],
    )
    assert (
        torch.equal(data.tensors[1], clusters().tensors[1]),
        [each.index for each in resumed.skipped],
    ) == (True, [40])
    resumed.rewind(0)
    resumed.train(8)
    assert labels_at(range(8)) == after


def test_a_new_label_is_not_applied_without_its_field_or_through_a_transform():
    mapped = {"field_types": {1: "labels"}, "transforms": [lambda sample: (sample[0], (sample[1] + 1) % 4)]}
    for options, told in (({}, "field_types"), (mapped, "not what the loss gets")):
        issues = trained(run_on(clusters(), **options)).label_issues()
        with pytest.warns(BatchscopeWarning, match=told):
            issues.relabel(3)
        assert [each.is_applied for each in issues.decisions] == [False]


def test_a_classifiers_suspects_export_with_their_decisions():
    pairs = [(text, "=sum" if label == "food" else label) for text, label in rows(150)]
    pairs[4] = pairs[4][0], "=sum"
    task = bs.sequence.classifier(bs.sequence.load(tsv("a.tsv", pairs)), **SMALL)
    run = bs.Run(task, epochs=12, batch_size=16, lr=0.02)
    run.train(100)
    issues = run.label_issues()
    issues.relabel(issues.samples[0])
    issues.to_csv("issues.csv")
    with open("issues.csv", encoding="utf-8-sig") as file:  # noqa: PTH123
        first = next(csv.DictReader(file))
    assert (first["source"][-7:], first["given"], first["new_label"]) == ("a.tsv:5", "'=sum", "sport")
    assert issues.to_pandas().loc[0, ["index", "given", "decision"]].tolist() == [4, "=sum", "relabel"]
    assert trained(run).label_issues().scores[0] < 0.5 < issues.scores[0]
    with pytest.raises(ValueError, match="not among the model's"):
        issues.relabel(4, "music")


@pytest.mark.parametrize("crf", [True, False])
def test_a_tagger_names_the_token(crf):
    examples = list(names(120))
    last = len(examples[7].tags) - 1
    examples[7] = replace(examples[7], tags=[*examples[7].tags[:-1], "B-PER"])
    run = bs.Run(bs.sequence.tagger(examples, crf=crf, **SMALL), epochs=11, batch_size=8, lr=0.02)
    run.train(150)
    issues = run.label_issues()
    assert (top(issues, 1), issues.positions[0], issues.given[0], issues.suggested[0]) == (
        [7],
        last,
        "B-PER",
        "B-LOC",
    )
    issues.relabel(7)
    batch = next(each for each in map(run.batch, range(150, 165)) if issues.samples[0] in each.samples)
    assert batch.data.written[batch.samples.index(issues.samples[0])].tags[-1] == "B-LOC"


def test_each_kind_of_wrong_box_is_named():
    boxes, labels = np.array([[0, 0, 20, 20], [40, 40, 60, 60]], np.float32), np.array([0, 1])
    samples = [
        bs.detection.Sample(np.zeros((99, 99, 3), np.uint8), boxes.copy(), labels.copy()) for _ in range(30)
    ]
    samples[1] = samples[1].keep([0])
    samples[2] = replace(samples[2], boxes=[*boxes, [70, 0, 90, 20]], labels=[0, 1, 1])
    samples[3].boxes[1] += 9
    samples[4].labels[0] = 1
    found = [make_detections(boxes, labels, np.array([0.7, 0.4], np.float32), ["a", "b"])] * 30
    suspects = rank_boxes(samples, range(30), found, ["a", "b"])
    assert suspects.kinds[1:5] == ["missing box", "spurious box", "misplaced box", "wrong class"]
    assert (suspects.positions[1:5].tolist(), suspects.suggested[[1, 4]].tolist()) == ([-1, 2, 1, 0], [1, 0])
    assert (suspects.scores[1:5].min() > 0.7, suspects.scores[5:].max()) == (True, 0)


def test_a_detectors_run_is_reviewed_by_its_predictions():
    run = trained(bs.Run(small_task(), epochs=2, batch_size=4))
    issues = run.label_issues()
    issues.skip(issues.samples[0])
    assert (len(issues.samples), run.skipped) == (len(run.task.train), [issues.samples[0]])
    assert issues.depict(0).pictures


def test_the_record_does_not_grow_with_the_classes_and_too_little_of_it_is_said():
    sizes = []
    for classes in (4, 4000):
        run = trained(run_on(clusters(), outputs=classes, epochs=1))
        sizes.append((run.folder / "journal/rank-0/details.jsonl").stat().st_size)
    assert sizes[0] == sizes[1]
    with pytest.warns(BatchscopeWarning, match="less than twice"):
        run.label_issues()
    with pytest.raises(ValueError, match="not trained yet"):
        run_on(clusters()).label_issues()
