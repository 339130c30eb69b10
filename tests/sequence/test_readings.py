"""Pairs, numbers and several labels, the tables that libraries open, splits, class weights and ONNX."""

import json
import random
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import datasets
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import batchscope as bs
from batchscope.utils.messages import BatchscopeWarning
from built_in_tasks import with_features
from texts import SMALL, TOPICS, rows, topics, tsv, written
from toys import trained

load, dataset, DatasetError = bs.sequence.load, bs.sequence.dataset, bs.sequence.DatasetError
WORDS = " ".join(TOPICS.values()).split()


def jsonl(*records):
    return written("a.jsonl", "\n".join(map(json.dumps, records)))


def fitted(data, epochs=15, **options):
    task = bs.sequence.classifier(data, data, dropout=0, **SMALL | options)
    return trained(
        bs.Run(
            task, epochs=epochs, batch_size=16, lr=0.02, evaluation=bs.Evaluation(every=f"{epochs} epochs")
        )
    )


@pytest.mark.parametrize(
    "source",
    [
        lambda: dataset([("who is it", "Ann did")] * 2, ["yes", "no"]),
        lambda: load(written("a.csv", "id,question,sentence,label\n1,who is it,Ann did,yes\n")),
        lambda: load(written("a.csv", "text_a,text_b,label\nwho is it,Ann did,yes\n")),
        lambda: load(written("a.tsv", "yes\twho is it\tAnn did\n"), text=(1, 2), label=0),
        lambda: load(jsonl({"premise": "who is it", "hypothesis": "Ann did", "label": "yes"})),
        lambda: load(pd.DataFrame({"q": ["who is it"], "a": ["Ann did"], "label": ["yes"]}), text=("q", "a")),
    ],
)
def test_two_texts_are_a_pair(source):
    assert source()[0] == bs.sequence.Example("who is it", "yes", second="Ann did")


@pytest.mark.parametrize(
    ("texts", "labels", "kept", "argument", "other"),
    [
        ([("cat", "dog")], ["x"], {"text": ["cat", "dog"]}, {"pairs": True}, {"second": "dog"}),
        (["很好"], [["pos"]], {"tags": ["pos"]}, {"label_type": "class"}, {"label": "pos"}),
        (["a", "b"], [3.5, 4], {"label": "3.5"}, {"label_type": "number"}, {"label": 3.5}),
    ],
)
def test_what_a_program_may_have_meant_is_kept_with_a_warning(texts, labels, kept, argument, other):
    with pytest.warns(BatchscopeWarning, match=f"{next(iter(argument))}="):
        assert vars(dataset(texts, labels)[0]).items() >= kept.items()
    assert vars(dataset(texts, labels, **argument)[0]).items() >= other.items()


def test_lists_of_labels_are_classes_unless_they_fit_the_tokens():
    assert load(jsonl({"text": "very good", "label": ["pos"]}))[0].label == "pos"
    several = load(
        jsonl({"text": "good food fast", "label": ["taste", "speed"]}, {"text": "ok", "label": []})
    )
    assert [each.labels for each in several] == [["taste", "speed"], []]
    assert load(written("a.txt", "__label__a __label__b some text\n"))[0].labels == ["a", "b"]
    assert load(written("a.csv", 'text,label\nx,"a, b"\n'), label_type="multi_label")[0].labels == ["a", "b"]
    with pytest.raises(DatasetError, match="3 tokens but 2 tags"):
        dataset(["Ann Lee left"], [["B-PER", "I-PER"]])


def test_a_spreadsheets_error_is_no_class():
    with pytest.warns(BatchscopeWarning, match=r"no label.*a\.csv:3"):
        assert load(written("a.csv", "text,label\na,pos\nb,#N/A\nc,NA\n")).classes == ["NA", "pos"]


TABLE = pd.DataFrame({"Text": ["NA", "two\nlines", "雨"], "label": ["neg", "pos", "neg"]})


def saved(name, write):
    write(name)
    return name


@pytest.mark.parametrize(
    "source",
    [
        lambda: TABLE,
        lambda: TABLE.convert_dtypes().set_axis([7, 3, 9]),
        lambda: saved("a.parquet", TABLE.to_parquet),
        lambda: saved("a.xlsx", lambda name: TABLE.to_excel(name, startrow=2, startcol=1)),
        lambda: written("a.json", TABLE.to_json(orient="records", indent=2)),
        lambda: datasets.Dataset.from_pandas(TABLE).class_encode_column("label").with_format("torch"),
    ],
)
def test_a_table_reads_alike_from_any_library(source):
    assert [(each.text, each.label) for each in load(source())] == list(TABLE.itertuples(False, None))


def test_a_task_takes_a_dataframe_itself_and_names_a_missing_column():
    run = bs.Run(bs.sequence.classifier(TABLE, TABLE, **SMALL), steps=1, batch_size=2)
    assert run.evaluate(TABLE) == run.evaluate()
    with pytest.raises(DatasetError, match="no column for the label"):
        bs.sequence.classifier(TABLE[["Text"]])


@given(st.sampled_from(["a.parquet", "a.xlsx", "a.json"]), st.data())
def test_a_cut_or_mangled_file_gives_a_dataset_or_a_dataset_error(name, data):
    {"a.parquet": TABLE.to_parquet, "a.xlsx": TABLE.to_excel}.get(
        name, lambda file: TABLE.to_json(file, orient="records")
    )(name)
    content = Path(name).read_bytes()
    start = data.draw(st.integers(0, len(content)))
    Path(name).write_bytes(
        content[:start]
        + data.draw(st.binary(max_size=2))
        + content[start + data.draw(st.sampled_from([1, 2, 10**6])) :]
    )
    with warnings.catch_warnings(), suppress(DatasetError):
        warnings.simplefilter("ignore")
        assert len(load(name)) > 0


def test_a_split_is_stratified_keeps_a_text_on_one_side_and_follows_its_file():
    pairs = [
        (f"text {number // 2}".upper() if number % 2 else f"text {number // 2}", "ab"[number >= 160])
        for number in range(200)
    ]
    train, val = load(tsv("a.tsv", [*pairs, ("alone", "c")])).split(0.25)
    assert (Counter(each.label for each in val), train.classes) == ({"a": 40, "b": 10}, ["a", "b", "c"])
    assert {each.text.lower() for each in train}.isdisjoint(each.text.lower() for each in val)
    assert list(load("a.tsv").split(0.25)[1]) == list(val) != list(load("a.tsv").split(0.25, seed=1)[1])
    tsv("a.tsv", [*pairs, ("alone", "fixed")])
    train.reread()
    assert (len(train), train[150].label, train.source(150)[-9:]) == (151, "fixed", "a.tsv:201")


def test_a_classifier_of_pairs_learns_whether_they_match():
    rng = random.Random(0)
    pairs = [
        (f"the {(word := rng.choice(WORDS))}", f"a {word if number % 2 else rng.choice(WORDS)} too")
        for number in range(120)
    ]
    run = fitted(dataset(pairs, [first.split()[1] == second.split()[1] for first, second in pairs]))
    assert [
        each.label
        for each in bs.load_model(run.folder).predict([("the moon", "a moon too"), ("the tea", "a goal too")])
    ] == [True, False]
    assert "model: True" in str(run.ask("the tea | a tea too"))


def test_a_regression_predicts_in_the_labels_units():
    texts, labels = zip(*rows(90), strict=True)
    numbers = [1000 + 100 * list(TOPICS).index(label) + place / 7 for place, label in enumerate(labels)]
    run = fitted(dataset(texts, numbers), epochs=25)
    errors = np.array(bs.load_model(run.folder).predict(texts)) - numbers
    assert run.evaluate()["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.02)
    assert (abs(errors).max() < 30, run.evaluate()["pearson"] > 0.95) == (True, True)
    assert "model: 1" in str(run.batch(0).depict(0))


def test_a_text_gets_several_labels():
    rng = random.Random(0)
    labels = [rng.sample(list(TOPICS), rng.randrange(3)) for _ in range(120)]
    texts = [" ".join(["it is", *(rng.choice(TOPICS[each].split()) for each in own)]) for own in labels]
    run = fitted(dataset(texts, labels))
    assert [
        sorted(each.labels) for each in bs.load_model(run.folder).predict(["it is tea goal", "it is"])
    ] == [["food", "sport"], []]
    assert run.evaluate()["micro_f1"] > 0.95


def test_class_weights_scale_each_samples_loss():
    data = dataset(["a", "b", "c", "d"], ["x", "x", "x", "y"])

    def losses(weights):
        task = bs.sequence.classifier(data, class_weights=weights, **SMALL)
        return task.model.eval().loss(
            task.collate([task.transforms[1](task.transforms[0](each)) for each in data])
        )

    torch.testing.assert_close(losses("balanced") / losses(None), torch.tensor([2 / 3] * 3 + [2]))
    torch.testing.assert_close(losses({"y": 5}) / losses(None), torch.tensor([1.0, 1, 1, 5]))
    with pytest.raises(ValueError, match="has 'z'"):
        losses({"z": 1})


@pytest.mark.parametrize("encoder", ["cnn", "lstm", "gru", "transformer"])
def test_an_exported_classifier_gives_the_same_scores_at_any_size(encoder):
    data, features = (with_features(), [[3, 99]] * 2) if encoder == "lstm" else (topics(), None)
    model = bs.load_model(
        fitted(data, 1, encoder=encoder, pooling="last" if encoder == "gru" else "max").folder
    )
    model.export("model.onnx")
    texts = ["tea", "the team is a very very very good team in the 雨"]
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(None, model.encode(texts, features))
    expected = [[each.scores[name] for name in model.classes] for each in model.predict(texts, features)]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    with pytest.raises(ValueError, match="writes ONNX"):
        model.export("model.torchscript")


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_run_that_began_on_the_first_reading_resumes_on_it():
    lines = [
        f"{text},{text} too,{'#N/A' if place == 5 else place / 8}" for place, (text, _) in enumerate(rows(30))
    ]
    written("a.csv", "\n".join(["text_a,text_b,label", *lines]))

    def build(folder, is_first=False):
        task = bs.sequence.classifier(load("a.csv"), load("a.csv"), **SMALL)
        if is_first:
            task._build_as(lambda: {"model": "classifier"})
        return bs.Run(task, steps=6, batch_size=8, folder=folder, resume=True)

    build("parted", is_first=True).train(2)
    build("parted").train(2)
    resumed, whole = trained(build("parted")), trained(build("whole", is_first=True))
    torch.testing.assert_close(resumed.weights("last"), whole.weights("last"), rtol=0, atol=0)
    assert (resumed.task.train[5].label, resumed.task.train[5].second) == ("#N/A", None)
    assert (len(build("new").task.train), build("new").task.design.label_type) == (29, "number")


def test_a_run_resumes_after_a_label_is_fixed_with_its_class_weights():
    def build(pairs):
        task = bs.sequence.classifier(load(tsv("a.tsv", pairs)), class_weights="balanced", **SMALL)
        return bs.Run(task, steps=4, batch_size=8, folder="run", resume=True)

    build(rows()).train(2)
    with pytest.warns(BatchscopeWarning, match="other data"):
        run = build([(rows()[0][0], "sport"), *rows()[1:]])
    assert run.task.model.class_weights.tolist() == [1, 1, 1]
