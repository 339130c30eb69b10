"""`seq2seq`: its search, its scores, and models from scratch and pretrained."""

import itertools
import random
import sys

import pytest
import sacrebleu
import torch

import batchscope as bs
from batchscope.sequence.symbols import END
from batchscope.sequence.translation.metrics import text_scores
from batchscope.sequence.translation.network import EncoderDecoder
from batchscope.sequence.translation.search import beam_search
from chat_models import orders, saved_t5
from texts import tsv, written
from toys import trained


def spelt(count, seed=0):
    """Returns words with their letters as phones, of which one has two characters."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcé", k=rng.randint(2, 5))) for _ in range(count)]
    return [(word, " ".join(word).replace("c", "tʃ")) for word in words]


def test_a_model_from_scratch_learns_to_transcribe_and_generates_from_its_folder():
    train, val = (
        bs.sequence.load(tsv(f"{seed}.tsv", spelt(count, seed))) for seed, count in enumerate((400, 30))
    )
    task = bs.sequence.seq2seq(train, val, hidden=64, layers=1, dropout=0)
    run = trained(bs.Run(task, epochs=14, batch_size=32, evaluation=bs.Evaluation(every="7 epochs")))
    scores, (words, phones) = run.evaluate(which="best"), zip(*spelt(30, 1), strict=True)
    outputs = bs.load_model(run.folder).generate(words)
    assert scores["exact_match"] == sum(map(str.__eq__, outputs, phones)) / 30 > 0.8
    assert bs.load_model(run.folder).generate(["cab", "cabe\u0301"], beams=3) == ["tʃ a b", "tʃ a b é"]
    assert "✓" in run.exhibits[0].text
    assert not any(chip.note for shown in map(run.batch(3).depict, range(32)) for chip in shown.chips)
    assert all(heading in str(run.batch(3).depict(0)) for heading in ("[source]", "[target]", "[output"))
    assert [*run.faults, *run.findings, *bs.check(task).faults] == []


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_likeliest_output_and_one_beam_is_greedy(seed):
    torch.manual_seed(seed)
    model, sources = EncoderDecoder(6, 6, 8, 2, 0).requires_grad_(False), torch.tensor([[3, 4, 5], [5, 2, 0]])
    model.head.weight *= 8
    model.head.bias[END] -= 4

    def logs(source, tokens):
        return model(source[None], torch.tensor([[END, *tokens]]))[0, :, END:].log_softmax(1)

    def found(beams):
        return [
            row[: row.index(END)]
            for row in beam_search(model, sources, beams, torch.tensor([3, 3]), 3).tolist()
        ]

    outputs = [list(each) for length in range(4) for each in itertools.product((3, 4, 5), repeat=length)]
    for source, widest, greedy in zip(sources, found(40), found(1), strict=True):
        scores = [
            logs(source, each)[range(len(each) + 1), [token - END for token in (*each, END)]].sum()
            for each in outputs
        ]
        assert widest == outputs[torch.stack(scores).argmax()]
        assert (logs(source, greedy).argmax(1) + END).tolist()[:3] == [*greedy, END][:3]


def test_the_scores_are_the_usual_ones(monkeypatch):
    outputs, references = (
        ["the cat sat on a mat", "it is  raining"],
        ["the cat sat on the mat", "it is raining"],
    )
    assert text_scores(outputs, references) == pytest.approx(
        {
            "exact_match": 1 / 2,
            "wer": 1 / 9,
            "cer": 3 / 35,
            "bleu": sacrebleu.corpus_bleu(outputs, [references]).score,
            "chrf": sacrebleu.corpus_chrf(outputs, [references]).score,
        }
    )
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    assert list(text_scores(outputs, references)) == ["exact_match", "wer", "cer"]


def test_without_sacrebleu_the_command_is_given(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    bs.sequence.seq2seq(spelt(8), spelt(8), hidden=8)
    assert "pip install sacrebleu" in "".join(capsys.readouterr())


def test_a_target_stays_as_it_is_written_and_one_that_is_unknown_counts_as_wrong():
    data = bs.sequence.load(written("sums.csv", "source,target\n1.5+1.5,3.0\n1+1,2\n"))
    task = bs.sequence.seq2seq(data, [("1+1", "two")], hidden=8)
    assert (task.train[0], task.train.source(0)[-10:]) == (
        {"source": "1.5+1.5", "target": "3.0"},
        "sums.csv:2",
    )
    assert bs.Run(task, steps=1, batch_size=2).evaluate()["cer"] >= 1


def test_what_is_cut_from_either_side_shows():
    task = bs.sequence.seq2seq([("abcdefg", "tuvwxyz")], hidden=8, max_length=4)
    shown = str(bs.Run(task, steps=1, batch_size=1).batch(0).depict(0))
    assert ("abcd [cut: efg]" in shown, "«tuvw» [cut: xyz" in shown) == (True, True), shown


@pytest.mark.parametrize("lora", [None, 4])
def test_a_pretrained_model_is_fine_tuned_and_loaded_from_its_folder(lora):
    task = bs.sequence.seq2seq(
        orders(4) * 2, orders(4), model=saved_t5(), lora=lora, prefix="reply: ", beams=2
    )
    run = trained(
        bs.Run(task, steps=20 if lora else 250, batch_size=8, lr=0.01, evaluation=bs.Evaluation(every=250))
    )
    questions, answers = zip(*orders(4), strict=True)
    outputs = bs.load_model(run.folder).generate(questions)
    assert outputs == [str(run.ask(each)) for each in questions]
    assert lora or (outputs, run.history["exact_match"].values[-1]) == (list(answers), 1)
    assert "[source] reply: a" in str(run.batch(0).depict(0))
    assert run.findings == []
