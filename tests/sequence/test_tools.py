"""Text tasks with the general tools: faults, `bs.check`, the inspectors and resuming."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

import batchscope as bs
from batchscope.sequence import Example, classifier, dataset, load, tagger
from faulty_code import blamed, fault_of, finishes
from texts import SMALL, names, rows, topics, tsv
from toys import assert_identical, every_step, outcome, trained


def with_a_line_of_punctuation():
    pairs = rows(40)
    pairs[17] = "?!", "food"
    return load(tsv("queries.tsv", pairs))


def words(text):
    return re.findall(r"\w+", text)


def tokenise(example):
    return words(example.text), len(example.label) % 4


def look_up(sample):
    return torch.tensor([1 + ord(word[0]) % 30 for word in sample[0]], dtype=torch.long), sample[1]


def collate(samples):
    ids, labels = zip(*samples, strict=True)
    return pad_sequence(ids, batch_first=True), torch.tensor(list(map(len, ids))), torch.tensor(labels)


class LastStep(nn.Module):
    """A user's own LSTM, which classifies a text by its last step, with or without packing."""

    def __init__(self, packs):
        super().__init__()
        self.packs, self.embed, self.lstm = packs, nn.Embedding(31, 4), nn.LSTM(4, 4, batch_first=True)

    def forward(self, ids, lengths):
        if self.packs:
            return self.lstm(pack_padded_sequence(self.embed(ids), lengths, True, False))[1][0][0]
        return self.lstm(self.embed(ids))[0][range(len(ids)), lengths - 1]


def own_task(packs):
    loss = lambda model, batch: F.cross_entropy(model(*batch[:2]), batch[2])  # noqa: E731
    data = with_a_line_of_punctuation()
    return bs.Task(LastStep(packs), data, loss, transforms=[tokenise, look_up], collate=collate)


def test_an_emptied_line_in_a_users_packed_lstm_is_named_with_its_stage():
    run = bs.Run(own_task(packs=True), epochs=2, batch_size=8)
    fault = fault_of(run)
    assert fault.samples[0].source.endswith("queries.tsv:18")
    assert (blamed(fault), "tokenise made [0] empty" in fault.headline) == ([17], True)
    tsv("queries.tsv", rows(40))
    assert finishes(run)


@pytest.mark.parametrize("build", [lambda: own_task(packs=False), lambda: own_task(packs=True)])
def test_check_finds_an_emptied_line_even_if_the_model_silently_reads_padding(build):
    (fault,) = (fault for fault in bs.check(build()).faults if fault.kind == "empty")
    assert (blamed(fault), fault.headline) == ([17], "a sequence is empty after tokenise")


def test_an_emptied_line_is_named_and_stops_no_built_in_model():
    with pytest.warns(bs.BatchscopeWarning, match=r"leaves nothing of 1 text: .*queries.tsv:18"):
        task = classifier(
            with_a_line_of_punctuation(), encoder="lstm", pooling="last", tokenizer=words, **SMALL
        )
    assert [(blamed(fault), fault.stage) for fault in bs.check(task).faults] == [([17], "Tokenise")]
    run = trained(bs.Run(task, epochs=2, batch_size=1))
    assert run.faults == []
    with pytest.raises(ValueError, match="tokenizer="):
        bs.load_model(run.folder).predict("rice")


def test_an_empty_sentence_stops_no_tagger():
    with pytest.warns(bs.BatchscopeWarning, match="sample 1"):
        data = dataset([["Ann"], []], [["B-PER"], []])
    assert trained(bs.Run(tagger(data, data, **SMALL), epochs=2, batch_size=1)).faults == []


def test_check_reports_what_is_wrong_with_texts_and_labels():
    train = [("tea " * 9, "food"), ("soup", "Food"), ("goal", "sport"), ("Goal", "food"), ("ball", "sport ")]
    val = [("ball", "sport"), ("quite new words", "news")]
    report = bs.check(classifier(load(tsv("a.tsv", train)), load(tsv("b.tsv", val)), max_length=8, **SMALL))
    found = [(fault.kind, [each.source[-7:] for each in fault.samples]) for fault in report.faults]
    assert sorted(found) == [
        ("conflict", ["a.tsv:3", "a.tsv:4"]),
        ("cut", ["a.tsv:1"]),
        ("shared", ["b.tsv:1"]),
        ("spelling", ["a.tsv:2"]),
        ("spelling", ["a.tsv:5"]),
        ("unknown", []),
        ("unseen", ["b.tsv:2"]),
    ]
    assert "75.0% of the tokens in val are unknown." in report.notes


def test_check_reports_invalid_tags_and_passes_valid_ones():
    (fault,) = bs.check(dataset(["Ann Lee", "in Rome"], [["B-PER", "I-PER"], ["O", "I-LOC"]])).faults
    assert fault.notes == ("sample 1: token 2 ('Rome') is I-LOC, after O",)
    assert bs.check(tagger(names(), **SMALL)).faults == bs.check(classifier(topics(), **SMALL)).faults == []


@pytest.mark.parametrize(("build", "data"), [(classifier, topics), (tagger, names)])
def test_a_run_resumes_and_replays_exactly(build, data):
    def run(folder, workers=0):
        task = build(data(), data(9, seed=1), **SMALL)
        return bs.Run(task, epochs=2, batch_size=7, folder=folder, resume=True, workers=workers)

    run("parts", workers=1).train(5)
    resumed = trained(run("parts"))
    assert_identical(outcome("parts"), outcome(trained(run("whole")).folder))
    assert all(batch.is_original for batch in every_step(resumed))


def test_a_changed_vocabulary_is_refused_until_the_saved_one_is_asked_for():
    def run(pairs, **options):
        task = classifier(load(tsv("a.tsv", pairs)), **SMALL, **options)
        return bs.Run(task, epochs=2, batch_size=8, folder="run", resume=True)

    run(rows()).train(3)
    edited = [("brand new words", "food"), *rows()[1:]]
    with pytest.raises(bs.RunFolderError, match="vocabulary") as caught:
        run(edited)
    assert len(str(caught.value)) < 1200
    with pytest.warns(bs.BatchscopeWarning, match="resumed with other data"):
        assert finishes(run(edited, vocabulary="run"))


def test_batches_hold_texts_of_about_one_length():
    data = dataset(["word " * (1 + n % 40) for n in range(320)], [0, 1] * 160)
    run = bs.Run(classifier(data, **SMALL), epochs=1, batch_size=16)
    lengths = [run.batch(step).data.lengths for step in range(20)]
    assert np.mean([each.float().mean() / each.max() for each in lengths]) > 0.75
    assert len({sample.index for step in range(20) for sample in run.batch(step).samples}) == 320


def test_chips_mark_unknown_cut_and_padded_tokens_and_the_reader_steps_to_them():
    task = classifier(
        dataset(["rice rice soup rice", "rice"], ["a", "b"]), max_length=3, min_count=2, **SMALL
    )
    run = bs.Run(task, steps=1, batch_size=2)
    batch = run.batch(0)
    marks = {
        sample.index: [chip.mark for chip in batch.depict(row).chips]
        for row, sample in enumerate(batch.samples)
    }
    assert marks == {0: ["", "", "unknown", "cut"], 1: ["", "padded"]}
    assert [stage.name for stage in run.reader(0).stages] == ["read", "Tokenise", "Encode", "collate"]
    assert run.shapes(0)["head"].outputs[0].shape == (2, 2)


def test_the_model_answers_and_the_folder_keeps_the_confusion_matrix():
    run = trained(bs.Run(classifier(topics(90), topics(12, seed=1), dropout=0.1), epochs=3, batch_size=8))
    assert str(run.ask("very 雪")).splitlines()[-1].startswith("model: 天气 ")
    (exhibit,) = bs.open_run(run.folder).exhibits
    assert sum(cell["count"] for cell in exhibit.table["cells"]) == 12
    assert {name: scores["support"] for name, scores in exhibit.table["scores"].items()} == dict.fromkeys(
        run.task.design.classes, 4
    )


def test_the_vocabulary_is_the_training_splits_alone():
    task = classifier(dataset(["你好 world"], ["a"]), dataset(["再见"], ["a"]), **SMALL)
    tokenise, encode = task.val_transforms
    ids = encode(tokenise(Example("好见World"))).inputs["ids"]
    assert (ids == task.design.words.unknown).tolist() == [False, True, False]


def test_a_tagger_that_was_trained_on_chinese_words_is_given_words():
    sentences = [["明天", "北京", "会", "下雨", "吗"], ["播放", "周杰伦", "的", "歌"]] * 8
    tags = [["B-time", "B-place", "O", "O", "O"], ["O", "B-artist", "O", "O"]] * 8
    data = bs.sequence.dataset(sentences, tags)
    run = trained(bs.Run(bs.sequence.tagger(data, data, hidden=16), epochs=15, batch_size=8, lr=0.02))
    assert [chip.text for chip in run.ask("明天北京会下雨吗").chips] == sentences[0]
    model = bs.load_model(run.folder)
    assert model.predict(["播放周杰伦的歌"]) == model.predict([sentences[1]])
    assert len(run.history["val_loss"]) == 15
