"""Sequences as text: what is trained, padded, packed and cut, and each token's loss."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import batchscope as bs
import chat_models
from batchscope_widgets.payloads import samples_page
from chat_models import llama, own_loss, padded, with_masked_prompts


def run_of(model, samples, loss=own_loss, size=4, **options):
    task = bs.Task(model, samples, loss, sampler=range(len(samples)), **options)
    run = bs.Run(task, steps=2, batch_size=size, lr=0, findings=False, preflight=False)
    run.train(1)
    return run


def marked(shown, mark):
    return "".join(chip.text for chip in shown.chips if chip.mark == mark)


def losses_of(shown):
    return [chip.loss for chip in shown.chips if chip.loss is not None]


@pytest.mark.devices
def test_a_chat_shows_what_is_masked_trained_and_padded_with_each_tokens_loss():
    pieces, model = chat_models.tokenizer(), llama()
    samples = with_masked_prompts(pieces)
    row = min(range(4), key=lambda each: len(samples[each]["input_ids"]))
    ids, labels = (torch.tensor(samples[row][name]) for name in ("input_ids", "labels"))
    logits = model(ids[None]).logits[0, :-1][labels[1:] >= 0].detach()
    shown = run_of(model, samples, collate=padded, tokenizer=pieces).batch(0).depict(row)
    question, answer = chat_models.orders()[row]
    assert marked(shown, "masked") == f"<s><|turn|>user\n{question}</s>\n<|turn|>assistant\n"
    assert marked(shown, "trained") == f"{answer}</s>\n"
    assert marked(shown, "padded").startswith("pad ×")
    assert [chip.text for chip in shown.chips if chip.is_special] == [
        "<s>",
        "<|turn|>",
        "</s>",
        "<|turn|>",
        "</s>",
    ]
    expected = F.cross_entropy(logits, labels[labels >= 0], reduction="none")
    assert losses_of(shown) == pytest.approx(expected.tolist(), rel=1e-3)
    first = next(chip for chip in shown.chips if chip.guesses)
    assert first.guesses[0][0] == pieces.decode(logits[0].argmax())


def masked_by_hand(model, batch):
    each = F.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:], reduction="none")
    return (each * (batch[:, 1:] != 3)).sum() / (batch[:, 1:] != 3).sum()


@pytest.mark.parametrize(
    ("loss", "trained"),
    [
        (lambda model, ids: F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()), "bcdab"),
        (lambda model, ids: F.cross_entropy(model(ids)[:, :-1].transpose(1, 2), ids[:, 1:]), "bcdab"),
        (
            lambda model, ids: F.nll_loss(
                model(ids.T[:-1]).log_softmax(2).flatten(0, 1), ids.T[1:].flatten()
            ),
            "bcdab",
        ),
        (lambda model, ids: F.cross_entropy(model(ids[:, :-1]).mT, ids[:, 1:], ignore_index=1), "cda"),
        (masked_by_hand, "bcab"),
    ],
)
@pytest.mark.parametrize("tokenizer", [list("abcd "), lambda ids: "".join("abcd "[each] for each in ids)])
def test_the_trained_tokens_are_read_from_a_users_own_loss(loss, trained, tokenizer):
    model = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 5))
    samples = [(torch.arange(6) + start) % 4 for start in range(4)]
    batch = run_of(model, samples, loss, tokenizer=tokenizer).batch(0)
    assert marked(batch.depict(0), "trained") == trained
    before = torch.tensor([("abcd".index(letter) - 1) % 4 for letter in trained])
    expected = F.cross_entropy(model(before), (before + 1) % 4, reduction="none")
    assert losses_of(batch.depict(0)) == pytest.approx(expected.tolist(), rel=1e-4)


def test_packed_samples_and_what_truncation_has_cut_are_marked():
    pieces = chat_models.tokenizer()

    def truncate(sample):
        return {name: torch.tensor(values[:-3]) for name, values in sample.items()}

    run = run_of(
        llama(), with_masked_prompts(pieces), transforms=[truncate], collate=padded, tokenizer=pieces
    )
    assert marked(run.batch(0).depict(0), "cut") == " way</s>\n"
    assert marked(run.reader(0).forward().depict()[1], "cut") == " way</s>\n"
    first, second = (each["input_ids"] for each in with_masked_prompts(pieces, 2))
    ids, positions = torch.tensor(first + second), torch.tensor([*range(len(first)), *range(len(second))])
    packed = [{"input_ids": ids, "labels": ids, "position_ids": positions}]
    chips = run_of(llama(), packed, tokenizer=pieces).batch(0).depict(0).chips
    assert (chips[len(first)].text, chips[len(first) + 1].text) == ("next packed sample", "<s>")


def test_a_character_of_several_tokens_shows_whole_and_an_unknown_id_as_a_number():
    pieces = chat_models.tokenizer()
    ids = torch.tensor([*pieces.encode("咖啡 ☕"), 450])
    shown = run_of(llama(500), [{"input_ids": ids, "labels": ids}], tokenizer=pieces).batch(0).depict(0)
    assert marked(shown, "trained") == "咖啡 ☕<450>"


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


def test_a_page_of_long_sequences_never_holds_their_logits():
    ids = torch.randint(50_000, (2, 2048))
    samples = [{"input_ids": row, "labels": row} for row in ids]
    task = bs.Task(
        llama(50_000, hidden_size=8),
        samples,
        own_loss,
        tokenizer=lambda ids: "".join(f" {each}" for each in ids),
    )
    batch = bs.Run(task, steps=1, batch_size=2, preflight=False).batch(0)
    with Largest() as largest:
        page = samples_page(batch, 0, by_loss=False, with_losses=True)
    assert [sum(bool(token[3]) for token in card["tokens"]) for card in page["cards"]] == [2047, 2047]
    assert largest.size < 4 * 2048 * 50_000 / 4


def test_an_encoder_and_decoder_shows_source_target_and_output():
    name = chat_models.saved_t5()
    pieces, model = (
        chat_models.tokenizer(None, around="$A </s>"),
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name),
    )
    samples = [
        {"input_ids": pieces.encode(source), "labels": pieces.encode(target)}
        for source, target in chat_models.orders(4)
    ]
    text = str(run_of(model, samples, collate=padded, tokenizer=pieces).batch(0).depict(1))
    source, target = chat_models.orders(4)[1]
    assert f"[source] {source}</s>" in text
    assert f"[target] «{target}</s>»" in text
    assert "[output" in text


@pytest.mark.parametrize("tokenizer", [None, "_abcdefghi"])
def test_under_ctc_the_transcript_shows_though_the_batch_has_joined_them(tokenizer):
    def collate(samples):
        sounds, texts = zip(*samples, strict=True)
        lengths = [torch.tensor([len(each) for each in part]) for part in (sounds, texts)]
        return nn.utils.rnn.pad_sequence(sounds), torch.cat(texts), *lengths

    def loss(model, batch):
        return F.ctc_loss(model(batch[0]).log_softmax(-1), *batch[1:])

    samples = [(torch.randn(30 + row, 20), torch.arange(1, 4 + row)) for row in range(4)]
    run = run_of(nn.Linear(20, 10), samples, loss, collate=collate, tokenizer=tokenizer and list(tokenizer))
    text = " ".join(str(run.batch(0).depict(1)).split())
    assert all(part in text for part in (("[target] a b c d", "[output]") if tokenizer else ["1 2 3 4"])), (
        text
    )


@pytest.mark.parametrize("option", ["tokenizer", "show"])
def test_a_watched_loop_takes_a_tokenizer_or_show(option):
    pieces, model = chat_models.tokenizer(), llama()
    loader, optimizer = (
        DataLoader(with_masked_prompts(pieces, 8), 4, collate_fn=padded),
        torch.optim.SGD(model.parameters()),
    )
    given = pieces if option == "tokenizer" else lambda sample: pieces.decode(sample["input_ids"])
    with bs.watch(model, loader, **{option: given}) as run:
        for batch in run.batches():
            loss = own_loss(model, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log(loss=loss)
    shown = run.batch(1).depict(0)
    assert chat_models.orders()[4][1] in str(shown)
    assert bool(losses_of(shown)) == (option == "tokenizer")


def test_a_name_is_no_tokenizer():
    with pytest.raises(TypeError, match=r"AutoTokenizer\.from_pretrained"):
        bs.Task(llama(), [1], own_loss, tokenizer="gpt2")
