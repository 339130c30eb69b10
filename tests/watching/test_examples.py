"""Well-known kinds of loop get their own curves and batches."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import batchscope as bs
from toys import assert_identical, copy_of
from watching.example_loops import LOOPS, TEXT, Probe, dcgan, nanogpt, word_language_model


@pytest.mark.parametrize("name", LOOPS)
def test_each_step_has_its_loss_and_its_batch(name):
    run, _ = LOOPS[name](probe := Probe())
    assert run.history["loss"].values.tolist() == probe.losses
    for step, trained in enumerate(probe.batches):
        batch = run.batch(step)
        assert_identical(list(batch.data), list(trained))
        assert batch.is_original
        if name != "dcgan":
            assert batch.losses_are_recorded
            assert batch.losses.mean() == pytest.approx(probe.losses[step])
    assert run.shapes(2).error is None
    assert run.findings == []


def test_a_function_is_called_again_for_a_step_that_has_left_the_cache(monkeypatch):
    monkeypatch.setattr("batchscope.watching.batch_cache._MOST_BATCHES", 3)
    run, _ = nanogpt(probe := Probe())
    before = torch.get_rng_state()
    assert_identical(list(run.batch(1).data), probe.batches[1])
    assert (run.batch(1).is_original, run._caveats) == (True, [])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("keeps", ["a position", "an iterator"])
def test_a_function_with_a_state_is_not_moved_on_by_looking_back(keeps, monkeypatch):
    monkeypatch.setattr("batchscope.watching.batch_cache._MOST_BATCHES", 3)
    position, numbers = 0, iter(range(1, 99))

    def from_a_position():
        nonlocal position
        position += 1
        return torch.full((2, 1), float(position))

    source = from_a_position if keeps == "a position" else lambda: torch.full((2, 1), float(next(numbers)))
    with bs.watch(model := nn.Linear(1, 1), source) as run:
        for x in run.batches():
            run.log(loss=model(x).mean())
            if run.step == 7:
                break
    with pytest.raises(IndexError, match="Step 1 is gone, since the function can't repeat"):
        run.batch(1)
    assert source()[0].item() == 9


def test_a_function_that_is_no_source_is_refused():
    with pytest.raises(TypeError, match=r"lambda: get_batch.*'split'"):
        bs.watch(nn.Linear(1, 1), lambda split: split)
    with (
        pytest.raises(bs.TrainingError, match="`yield` them"),
        bs.watch(nn.Linear(1, 1), lambda: iter([1])) as run,
    ):
        next(run.batches())


@pytest.mark.parametrize(("bptt", "columns"), [(7, 4), (4, 4), (3, 5)])
def test_a_language_models_time_first_batch_comes_apart_by_column(bptt, columns):
    run, _ = word_language_model(Probe(), bptt, columns, tokenizer=list("abcdefghijk"))
    batch = run.batch(1)
    assert len(batch.samples) == columns
    for column in range(columns):
        ids, targets = batch._rows.versions(column)[0]
        text = TEXT[40 * column + bptt :]
        assert (ids.tolist(), targets.tolist()) == (text[:bptt].tolist(), text[1 : bptt + 1].tolist())


class Tagger(nn.Module):
    def __init__(self, transposes):
        super().__init__()
        self.rnn, self.transposes = nn.GRU(2, 3), transposes

    def forward(self, x):
        return self.rnn(x.transpose(0, 1))[0].transpose(0, 1) if self.transposes else self.rnn(x)[0]


@pytest.mark.parametrize(
    ("shapes", "transposes", "options", "samples"),
    [
        ([(6, 4, 2), (6, 4, 3)], False, {}, 4),
        ([(6, 4, 2), (6, 4, 3)], True, {}, 6),
        ([(6, 4, 2), (4,)], False, {}, 4),
        ([(6, 4, 2), (6,)], False, {}, 6),  # the model is wrong, which the checks are to find
        ([(6, 4, 2), (5, 4)], False, {}, 4),
        ([(6, 4, 2), (6, 4, 3)], True, {"batch_first": False}, 4),
    ],
)
def test_the_samples_axis_is_found_from_shapes_or_from_the_model(shapes, transposes, options, samples):
    batches = [[torch.rand(shape) for shape in shapes] for _ in range(3)]
    with bs.watch(model := Tagger(transposes), batches, **options) as run:
        for x, _ in run.batches():
            (loss := F.mse_loss(output := model(x), torch.zeros_like(output))).backward()
            run.log(loss=loss)
    for step in range(3):
        assert len(run.batch(step).samples) == samples
        assert_identical(list(run.batch(step).data), batches[step])


@pytest.mark.parametrize("every", [1, 3])
def test_each_of_a_gans_optimizers_has_its_loss_shapes_and_layer_statistics(every):
    run, model = dcgan(probe := Probe(), every=every, layers_every=1)
    history, weights = run.history, copy_of(model)
    assert history["loss/Generator"].values.tolist() == probe.generator_losses
    assert history["loss/Discriminator"].values.tolist() == probe.losses[every - 1 :]
    assert (history["lr/Generator"].values[-1], history["lr/Discriminator"].values[-1]) == (0.01, 0.02)
    assert (history["grad_norm/Generator"].values > 0).all()

    trace = run.shapes(3).with_values()  # of a short batch
    calls = [
        (row.kind, row.outputs[0].shape) for row in trace.rows if row.kind in ("Generator", "Discriminator")
    ]
    judged = ("Discriminator", (6, 1, 1, 1))
    assert (trace.error, calls) == (None, [judged, ("Generator", (6, 1, 4, 4)), judged, judged])
    assert_identical(copy_of(model), weights)

    layers = {(layer.name, layer.call): layer for layer in run.layers()}
    assert all(np.isfinite(layers["1.0", call].std[5]) for call in range(3))
    assert layers["0.0", 0].update_ratio[5] > 0 < layers["1.0", 0].update_ratio[5]


def test_two_optimizers_with_one_loss_are_no_rivals():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    optimizers = [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in model]
    with bs.watch(model, torch.rand(3, 4, 2)) as run:
        for x in run.batches():
            model(x).mean().backward()
            for optimizer in optimizers:
                optimizer.step()
    assert [name for name in run.history if "/" in name] == []
