"""A watched step is shown with the batch, the loss and the modes that it trained with."""

import statistics
from itertools import chain

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from inspecting.test_awkward_models import WIDTH, Codebook
from toys import assert_identical, copy_of, seeded
from watching.test_loop import Pictures, network

COUNT = 12


def loss_of(model, batch):
    return model(batch[0]).square().mean()


def fetching_before_backward(batches, model, update):
    """The order of nanoGPT's train.py."""
    batch = next(batches)
    for _ in range(COUNT - 1):
        loss = loss_of(model, batch)
        batch = next(batches)
        update(loss)


def prefetching(depth):
    def loop(batches, model, update):
        queue = [next(batches) for _ in range(depth)]
        while queue:
            queue += filter(None, [next(batches, None)])
            update(loss_of(model, queue.pop(0)))

    return loop


def fetching_after_the_update(batches, model, update):
    batch = next(batches)
    while batch:
        update(loss_of(model, batch))
        batch = next(batches, None)


LOOPS = {
    "before backward": (fetching_before_backward, COUNT - 1),
    "one ahead": (prefetching(1), COUNT),
    "three ahead": (prefetching(3), COUNT),
    "after the update": (fetching_after_the_update, COUNT),
}


def logging_at_first(batches, run):
    """Logs a score once the first batch is fetched, as nanoGPT evaluates before its first step."""
    first = next(batches)
    run.log(val_loss=1.0)
    return chain([first], batches)


def watched(loop, values, as_loader, **options):
    model, data = nn.Linear(1, 1, bias=False), TensorDataset(values.repeat_interleave(2)[:, None])
    nn.init.ones_(model.weight)
    optimizer, loader = torch.optim.SGD(model.parameters(), lr=0), DataLoader(data, 2)

    def update(loss):
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        run.log(loss=loss.item())

    with bs.watch(model, loader if as_loader else iter(loader), **options) as run:
        loop(logging_at_first(iter(run.batches()), run), model, update)
    return run


@pytest.mark.parametrize("options", [{}, {"loss": loss_of}], ids=["captured", "given"])
@pytest.mark.parametrize("as_loader", [True, False])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loss_is_paired_with_the_batch_that_it_was_computed_from(name, as_loader, options):
    loop, steps = LOOPS[name]
    run = watched(loop, torch.arange(1.0, COUNT + 1), as_loader, **options)
    assert run.history["loss"].steps.tolist() == list(range(steps))
    assert run.history["loss"].values.tolist() == [value**2 for value in range(1, steps + 1)]
    for step in range(steps):
        batch = run.batch(step)
        assert (batch.data[0].tolist(), batch.losses.tolist()) == ([[step + 1]] * 2, [(step + 1) ** 2] * 2)


@pytest.mark.parametrize("name", LOOPS)
def test_a_nan_is_blamed_on_its_own_batch_and_not_on_one_that_was_fetched_since(name):
    values = torch.ones(COUNT)
    values[5] = torch.nan
    with pytest.raises(bs.TrainingError) as raised:
        watched(LOOPS[name][0], values, as_loader=True)
    fault = raised.value.fault
    assert (fault.step, [sample.index for sample in fault.samples]) == (5, [10, 11])


def train(model, loss_of, before_step=lambda number: None, watch=True, log_every=1, **options):
    loader, optimizer = DataLoader(Pictures(), 3), torch.optim.SGD(model.parameters(), lr=0.1)

    def loop(batches, log):
        losses = []
        for number, batch in enumerate(batches):
            before_step(number)
            (loss := loss_of(model, batch)).backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            if number % log_every == 0:
                log(loss=statistics.mean(losses))
                losses.clear()

    if not watch:
        return loop(loader, dict)
    with bs.watch(model, loader, **options) as run:
        loop(run.batches(), run.log)
    return run


def over_a_python_number(model, batch):
    images, labels = batch
    return (
        F.cross_entropy(model(images.flatten(1)), labels, reduction="sum")
        / images.max(1)[0][0].sum().item() ** 4
    )


@pytest.mark.parametrize("log_every", [1, 4])
def test_a_captured_loss_that_differs_from_the_logged_one_is_said_to_be_wrong(log_every):
    model = network().eval()
    with pytest.warns(
        bs.BatchscopeWarning, match=r"(?s)captured from this loop is wrong.*loss=lambda"
    ) as warned:
        run = train(model, over_a_python_number, log_every=log_every)
    assert len(warned) == 1
    assert "as recorded" in str(run.batch(4))  # which needs no replay of the loss
    assert "is wrong" in str(run.hardest())
    assert "is wrong" not in str(train(model, over_a_python_number, loss=over_a_python_number).hardest())


def plain(model, batch):
    return F.cross_entropy(model(batch[0].flatten(1)), batch[1])


def with_a_codebook():
    return seeded(lambda: nn.Sequential(nn.Linear(16, WIDTH), Codebook(False), nn.Linear(WIDTH, 3)))


@pytest.mark.parametrize(("build", "log_every"), [(network, 1), (network, 2), (with_a_codebook, 1)])
def test_checking_a_sound_loss_gives_no_warning_and_leaves_the_weights_alone(build, log_every):
    train(watched := build(), plain, log_every=log_every)
    train(alone := build(), plain, watch=False)
    assert_identical(copy_of(watched), copy_of(alone))


def test_a_loop_that_neither_trains_nor_logs_a_loss_has_a_step_for_each_batch():
    with bs.watch(network(), DataLoader(Pictures(), 6)) as run:
        for number, _ in enumerate(run.batches()):
            run.log(number=number)
    assert run.history["number"].steps.tolist() == run.history["number"].values.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"loss": plain}], ids=["captured", "given"])
def test_a_step_is_replayed_in_the_modes_in_which_it_ran(options):
    model, modes = network(), []
    switches = {3: model.eval, 4: model[2].train, 5: model.train}
    run = train(model, plain, lambda number: switches.get(number, dict)(), **options)
    model[3].register_forward_hook(lambda *_: modes.append((model[1].training, model[2].training)))
    for step in (2, 3, 4, 5):
        run.shapes(step)
    assert modes == [(True, True), (False, False), (False, True), (True, True)]
    assert all(layer.training for layer in model.modules())
