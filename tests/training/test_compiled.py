from dataclasses import dataclass

import pytest
import torch

import batchscope as bs
from scenes import small_task
from texts import SMALL, names
from toys import assert_identical, plain_task, squared_error, trained


@dataclass
class Scaled:
    """As a dataclass, it can't be hashed."""

    factor: float

    def __call__(self, model, batch):
        return self.factor * squared_error(model, batch)


TASKS = {
    "a function": plain_task,
    "an object": lambda: plain_task(Scaled(2)),
    "yolo": small_task,
    "tagger": lambda: bs.sequence.tagger(names(), **SMALL),
}


@pytest.fixture
def graphs(monkeypatch):
    """Those that torch has captured. They run as they are, since a C++ compiler takes minutes."""
    captured, compile_ = [], torch.compile

    def backend(graph, _inputs, **_):
        captured.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=backend))
    return captured


@pytest.mark.parametrize("name", TASKS)
def test_a_compiled_run_trains_alike(name, graphs):
    compiled, plain = (
        trained(bs.Run(TASKS[name](), steps=2, batch_size=4, compile=wanted)) for wanted in (True, False)
    )
    assert graphs
    assert_identical(compiled.weights(), plain.weights())


def test_a_compiled_run_can_be_looked_into(graphs):
    run = trained(bs.Run(plain_task(), steps=5, batch_size=8, compile=True))
    graphs.clear()
    assert run.shapes(1)["2"].outputs[0].shape == (8, 1)
    assert not graphs


def test_a_compiled_run_takes_up_a_new_loss(graphs):
    run = bs.Run(plain_task(), steps=4, batch_size=8, compile=True)
    run.train(2)
    run.task.loss = Scaled(0)
    run.train()
    assert (run.history["loss"].values == 0).tolist() == [False, False, True, True]
    assert len(graphs) == 2
