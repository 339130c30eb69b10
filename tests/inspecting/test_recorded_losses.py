"""Tests that each sample's loss is recorded at its step, though the user's loss is one scalar."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from batchscope.task.sample_losses import read_sample_losses
from toys import seeded, trained

B, T, C = 6, 4, 5
generator = torch.Generator().manual_seed(0)
WEIGHTS = torch.rand(C, generator=generator) + 0.5
LABELS = torch.randint(C, (B,), generator=generator)
SOFT = torch.rand(B, C, generator=generator).softmax(1)
TOKENS = torch.randint(C, (B, T), generator=generator).masked_fill(
    torch.arange(T) >= torch.tensor([4, 1, 2, 3, 4, 2])[:, None], -100
)
MASK = TOKENS != -100


def unreduced(function, target, **options):
    """A loss of the first position's outputs, and what `reduction="none"` gives for each sample."""
    return (
        lambda out: function(out[:, 0], target, **options),
        lambda out: function(out[:, 0], target, **options, reduction="none").reshape(B, -1).mean(1),
    )


def by_token(out, **options):
    return F.cross_entropy(out.transpose(1, 2), TOKENS, reduction="none", **options)


def token_means(out, **options):
    return by_token(out, **options).sum(1) / MASK.sum(1)


def flat(out, **options):
    return F.cross_entropy(out.view(-1, C), TOKENS.view(-1), **options)


def ctc(out, **options):
    return F.ctc_loss(
        out.log_softmax(2).transpose(0, 1), torch.ones(B, 1).long(), [T] * B, [1] * B, **options
    )


def errors(out):
    return (out[:, 0] - SOFT).square()


def class_losses(out):
    return F.cross_entropy(out[:, 0], LABELS, reduction="none")


FORMS = {
    "cross entropy": unreduced(F.cross_entropy, LABELS),
    "class weights": unreduced(F.cross_entropy, LABELS, weight=WEIGHTS),
    "label smoothing": unreduced(F.cross_entropy, LABELS, label_smoothing=0.2),
    "soft targets": unreduced(F.cross_entropy, SOFT),
    "nll": unreduced(F.nll_loss, LABELS),
    "mse": unreduced(F.mse_loss, SOFT),
    "l1": unreduced(F.l1_loss, SOFT),
    "smooth l1": unreduced(F.smooth_l1_loss, SOFT, beta=0.5),
    "huber": unreduced(F.huber_loss, SOFT, delta=0.3),
    "bce": unreduced(lambda out, *more, **named: F.binary_cross_entropy(out.sigmoid(), *more, **named), SOFT),
    "bce with logits": unreduced(F.binary_cross_entropy_with_logits, SOFT, pos_weight=WEIGHTS),
    "soft margin": unreduced(F.soft_margin_loss, SOFT),
    "multi margin": unreduced(F.multi_margin_loss, LABELS),
    "multilabel soft margin": unreduced(F.multilabel_soft_margin_loss, SOFT),
    "triplet": unreduced(
        lambda out, other, **named: F.triplet_margin_loss(out, other, -other, **named), SOFT
    ),
    "kl": (
        lambda out: F.kl_div(out[:, 0].log_softmax(1), SOFT, reduction="batchmean"),
        lambda out: F.kl_div(out[:, 0].log_softmax(1), SOFT, reduction="none").sum(1),
    ),
    "ctc": (lambda out: ctc(out, zero_infinity=True), lambda out: ctc(out, reduction="none")),
    "a sum": (lambda out: F.mse_loss(out[:, 0], SOFT, reduction="sum"), lambda out: errors(out).sum(1)),
    "a sum over the batch's size": (lambda out: errors(out).sum() / B, lambda out: errors(out).sum(1)),
    "by hand": (lambda out: errors(out).mean(), lambda out: errors(out).mean(1)),
    "nll by hand": (lambda out: -out[:, 0].log_softmax(1)[range(B), LABELS].mean(), class_losses),
    "two terms": (
        lambda out: 2 * F.cross_entropy(out[:, 0], LABELS) + F.mse_loss(out[:, 0], SOFT) / 4,
        lambda out: 2 * class_losses(out) + errors(out).mean(1) / 4,
    ),
    "flat tokens": (flat, token_means),
    "smoothed tokens": (
        lambda out: flat(out, label_smoothing=0.1),
        lambda out: token_means(out, label_smoothing=0.1),
    ),
    "classes second": (lambda out: F.cross_entropy(out.transpose(1, 2), TOKENS), token_means),
    "time first": (
        lambda out: F.cross_entropy(out.transpose(0, 1).reshape(-1, C), TOKENS.T.reshape(-1)),
        token_means,
    ),
    "selected tokens": (lambda out: F.cross_entropy(out[MASK], TOKENS[MASK]), token_means),
    "masked tokens": (lambda out: (by_token(out) * MASK).sum() / MASK.sum(), token_means),
    "tokens of several batches": (lambda out: flat(out, reduction="sum") / torch.tensor(99), token_means),
}


@pytest.fixture
def layer():
    return seeded(lambda: nn.Linear(B, C))


@pytest.fixture
def outputs(layer):
    return layer(torch.randn(B, T, B, generator=torch.Generator().manual_seed(1)))


@pytest.mark.parametrize("form", FORMS)
def test_a_scalar_loss_is_split_as_without_its_reduction(form, outputs):
    loss, expected = FORMS[form]
    torch.testing.assert_close(read_sample_losses(loss(outputs), B), expected(outputs).detach())


def test_a_regulariser_is_shared_though_a_weight_has_the_batchs_size(layer, outputs):
    penalty = 0.1 * layer.weight.T.square().sum() + 0.1 * layer.weight.square().sum()
    found = read_sample_losses(F.cross_entropy(outputs[:, 0], LABELS) + penalty, B)
    torch.testing.assert_close(found, (class_losses(outputs) + penalty).detach())


@pytest.mark.parametrize(
    "loss",
    [
        lambda out: out.max(),
        lambda out: out.max() * 9 + F.cross_entropy(out[:, 0], LABELS),  # mostly what can't be split
        lambda out: out.square().masked_fill(out > 0, 50).mean(),  # the graph doesn't keep the 50
        lambda out: F.cross_entropy(torch.cat(out.unbind(1)), TOKENS.T.flatten()),
    ],
)
def test_what_cant_be_split_is_not_guessed(loss, outputs):
    found = read_sample_losses(loss(outputs), B)
    assert found is None or found.isnan().all()


@pytest.mark.skipif(
    not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"), reason="this torch hides a tensor's hooks"
)
def test_reading_doesnt_run_a_checkpointed_model_again(layer):
    calls = []

    def loss(inputs):
        calls.append(1)
        return F.cross_entropy(layer(inputs), LABELS)

    assert read_sample_losses(checkpoint(loss, torch.ones(B, B), use_reentrant=False), B) is None
    assert calls == [1]


def one_hot_inputs(targets):
    """Samples that a model can learn by heart. Sample 5 is the odd one."""
    return TensorDataset(torch.eye(len(targets)), targets)


def tiny_gpt2():
    transformers = pytest.importorskip("transformers")
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=32, n_layer=1, n_head=2, **dropouts)
    return transformers.GPT2LMHeadModel(config)


def planted(kind):
    """Returns a model, data in which sample 5 is unlike the others, and a scalar loss."""
    is_odd = torch.arange(16) == 5
    if kind == "hugging face":
        ids = torch.cat([torch.arange(16)[:, None], torch.where(is_odd, 31, 30)[:, None].expand(16, 5)], 1)
        return tiny_gpt2(), TensorDataset(ids), lambda model, batch: model(batch[0], labels=batch[0]).loss
    targets, criterion = {
        "cross entropy": (is_odd.long(), F.cross_entropy),
        "mse": (torch.where(is_odd, -1.0, 1.0)[:, None].repeat(1, 2), nn.MSELoss()),
        "bce": (is_odd.float()[:, None].repeat(1, 2), nn.BCEWithLogitsLoss()),
    }[kind]
    return (
        nn.Linear(16, 2),
        one_hot_inputs(targets),
        lambda model, batch: criterion(model(batch[0]), batch[1]),
    )


def noting_each_sample(loss, noted):
    """Wraps a loss so that it notes, by the sample's index, the loss that each has alone."""

    def noting(model, batch):
        with torch.no_grad():
            rows = [[column[row : row + 1] for column in batch] for row in range(len(batch[0]))]
            first = batch[0][:, 0] if batch[0].dtype == torch.long else batch[0].argmax(1)
            noted.append(
                {int(index): float(loss(model, row)) for index, row in zip(first, rows, strict=True)}
            )
        return loss(model, batch)

    return noting


def watched(model, data, loss, epochs, scale=1, lr=0.02):
    optimizer = torch.optim.Adam(model.parameters(), lr)
    with bs.watch(model, DataLoader(data, 8, shuffle=True), findings=False) as run:
        for _ in range(epochs):
            for batch in run.batches():
                value = loss(model, batch)
                (value * scale).backward()
                optimizer.step()
                optimizer.zero_grad()
                run.log(loss=value)
    return run


@pytest.mark.parametrize("driver", ["Run", "watch"])
@pytest.mark.parametrize("kind", ["cross entropy", "mse", "bce", "hugging face"])
def test_an_early_step_shows_the_losses_that_its_samples_had_then(kind, driver):
    torch.manual_seed(0)
    model, data, loss = planted(kind)
    loss, epochs = noting_each_sample(loss, noted := []), 40
    if driver == "Run":
        options = {"preflight": False, "findings": False, "workers": 0}
        run = trained(bs.Run(bs.Task(model, data, loss), epochs=epochs, batch_size=8, lr=0.02, **options))
    else:
        run = watched(model, data, loss, epochs)
    step = next(step for step in (14, 15) if 5 in noted[step])
    batch = run.batch(step)
    assert batch.losses_are_recorded
    assert batch.about_losses == "Losses are as recorded at this step."
    assert batch.samples[batch.losses.argmax()].index == 5
    np.testing.assert_allclose(batch.losses, [noted[step][each.index] for each in batch.samples], rtol=1e-4)
    assert run.hardest(1).losses[0] < 0.98 * batch.losses.max()  # the weights have moved on


@pytest.mark.parametrize("scale", [1 / 4, torch.tensor(65536.0)])
def test_a_loops_scaling_for_accumulation_or_fp16_is_undone(scale):
    run = watched(*planted("cross entropy"), epochs=2, scale=scale)
    assert run.batch(3).losses.mean() == pytest.approx(run.history.at("loss", 3))


def test_micro_batches_and_a_dict_with_a_scalar_term_are_split_too():
    model, data, loss = planted("cross entropy")
    task = bs.Task(model, data, lambda model, batch: {"fit": loss(model, batch), "none": batch[0][:, 0] * 0})
    run = trained(bs.Run(task, epochs=9, batch_size=16, lr=0.1, updates=bs.Updates(micro_batch=6)))
    parts = [run.batch(4, part) for part in range(3)]
    losses = np.concatenate([part.losses for part in parts])
    assert all(part.losses_are_recorded for part in parts)
    assert [sample for part in parts for sample in part.samples][losses.argmax()].index == 5


def test_a_loop_that_fetches_ahead_gives_each_batch_its_own_losses():
    model, data, loss = planted("mse")
    with bs.watch(model, DataLoader(data, 6)) as run:
        batches = iter(run.batches())
        following = next(batches)
        while (batch := following) is not None:
            value, following = loss(model, batch), next(batches, None)
            value.backward()
            run.log(loss=value)
    for step in range(3):
        assert run.batch(step).losses_are_recorded
        assert run.batch(step).losses.mean() == pytest.approx(run.history.at("loss", step))


def test_where_the_loss_sorts_its_batch_the_losses_are_computed_again_and_it_says_so():
    model, data, loss = planted("mse")

    def sorting(model, batch):
        order = batch[0].argmax(1).argsort()
        return loss(model, [column[order] for column in batch])

    run = trained(bs.Run(bs.Task(model, data, sorting), epochs=9, batch_size=16, lr=0.05))
    batch = run.batch(7)
    assert not batch.losses_are_recorded
    assert "computed again, with the current weights. The loss doesn't keep the batch's order" in str(batch)
    assert batch.samples[batch.losses.argmax()].index == 5


def test_a_loss_that_cant_be_split_is_computed_again_and_it_says_so():
    model, data, _ = planted("mse")
    task = bs.Task(model, data, lambda model, batch: (model(batch[0]) - batch[1]).max())
    batch = trained(bs.Run(task, steps=2, batch_size=8)).batch(0)
    assert "computed again, with the current weights. This step's loss could not be split" in str(batch)


def test_watching_leaves_backward_as_it_was():
    before = torch.autograd._engine_run_backward
    watched(*planted("mse"), epochs=1)
    assert torch.autograd._engine_run_backward is before
