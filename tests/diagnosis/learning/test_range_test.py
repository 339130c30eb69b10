import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from toys import assert_identical, noisy_run, outcome, seeded, trained


def task(scale=1.0, is_learnable=True):
    inputs = seeded(lambda: torch.randn(2000, 10))
    labels = inputs[:, :4].argmax(1) if is_learnable else torch.zeros(2000, dtype=torch.long)
    model = seeded(lambda: nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 4)))

    def loss(model, batch):
        return scale * F.cross_entropy(model(batch[0]) * is_learnable, batch[1])

    return bs.Task(model, TensorDataset(inputs, labels), loss)


@pytest.mark.parametrize(
    ("optimizer", "scale"), [(torch.optim.Adam, 1), (torch.optim.SGD, 1), (torch.optim.SGD, 300)]
)
def test_the_suggestion_trains_better_than_a_much_lower_or_higher_rate(optimizer, scale):
    def run(lr):
        return bs.Run(
            task(scale), steps=60, batch_size=32, lr=lr, optimizer=optimizer, findings=False, preflight=False
        )

    def final_loss(lr):
        return trained(run(lr)).history["loss"].values[-20:].mean() / scale

    suggestion = run(0.001).find_lr().suggestion
    assert final_loss(suggestion) < min(0.7, final_loss(suggestion / 10), final_loss(suggestion * 30))


def test_the_run_is_left_as_it_was():
    run = noisy_run(folder="tested")
    run.train(5)
    state, test = torch.get_rng_state(), run.find_lr(low=1e-4, high=1e3, steps=30)
    assert torch.equal(torch.get_rng_state(), state)
    assert_identical(outcome(trained(run).folder), outcome(trained(noisy_run()).folder))
    assert 10 < len(test.losses) < 30  # it has stopped where the loss diverged
    np.testing.assert_allclose(test.lrs, np.geomspace(1e-4, 1e3, 30)[: len(test.losses)])
    assert test.plot().axes[0].get_xscale() == "log"


def test_a_loss_that_does_not_fall_gets_no_suggestion():
    test = bs.Run(task(is_learnable=False), steps=1, batch_size=32).find_lr()
    assert (test.suggestion, "did not clearly fall" in str(test)) == (None, True)
    run = bs.Run(task(), steps=100, batch_size=32)
    assert run.find_lr(low=1e-12, high=1e-8).suggestion is None
    with pytest.raises(ValueError, match="below `high`"):
        run.find_lr(low=1, high=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_trained_models_few_hard_batches_are_neither_a_fall_nor_a_divergence(seed):
    run = bs.Run(task(), steps=600, batch_size=4, lr=0.01, seed=seed, findings=False, preflight=False)
    test = trained(run).find_lr()
    assert test.lrs[-1] > 0.01
    assert test.suggestion is None or test.suggestion > 1e-5


def test_a_watched_loop_has_one_after_its_first_updates():
    made = task()
    optimizer = torch.optim.Adam(made.model.parameters(), lr=1e-6)
    with bs.watch(made.model, DataLoader(made.train, 32)) as run:
        with pytest.raises(ValueError, match="after two updates"):
            run.find_lr()
        for batch in run.batches():
            optimizer.zero_grad()
            made.loss(made.model, batch).backward()
            optimizer.step()
    assert 1e-3 < run.find_lr().suggestion < 0.3
