"""A watched loop that is run again carries on, and ends as if it had never stopped."""

import random
import shutil
import signal
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import batchscope as bs
from toys import assert_identical, copy_of, run_python, start_python
from watching.example_loops import LOOPS, Killed, Probe, mnist, nanogpt
from watching.test_loop import Pictures, Stream, epoch, network

VARIANTS = {
    **LOOPS,
    "accumulating": partial(mnist, accumulate=3),
    "own generator": lambda probe, **options: mnist(probe, {"generator": torch.Generator()}, **options),
    "nanogpt, not accumulating": partial(nanogpt, accumulate=1),
}


def interrupt():
    signal.raise_signal(signal.SIGINT)


def assert_as_unbroken(resumed, unbroken):
    assert_identical(copy_of(resumed[1]), copy_of(unbroken[1]))
    assert_identical(*(vars(run.history["loss"]) for run, _ in (resumed, unbroken)))
    assert resumed[0].progress.epoch == unbroken[0].progress.epoch


@pytest.mark.parametrize("stop", [None, interrupt], ids=["raising", "interrupted"])
@pytest.mark.parametrize("name", VARIANTS)
def test_stopped_at_random_places_it_ends_with_the_weights_of_an_unbroken_run(name, stop):
    loop, rng = partial(VARIANTS[name], findings=False), random.Random(name)
    unbroken, steps = loop(whole := Probe()), set()
    for _ in range(6):
        with suppress(Killed, KeyboardInterrupt):
            probe = Probe(rng.randint(1, whole.places // 3), stop)
            loop(probe, folder="run", resume=True, checkpoints=bs.Checkpoints(every=2))
        steps.update(int(file.stem[5:]) for file in Path("run/checkpoints").glob("*.pt"))
    assert len(steps) > 2
    assert_as_unbroken(loop(Probe(), folder="run", resume=True), unbroken)
    assert_as_unbroken(loop(again := Probe(), folder="run", resume=True), unbroken)
    assert again.losses == []


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}])
def test_a_loader_with_workers_resumes_within_a_later_epoch(options):
    unbroken = mnist(Probe(), options)
    with pytest.raises(Killed):
        mnist(Probe(35), options, folder="run", resume=True)
    assert_as_unbroken(mnist(probe := Probe(), options, folder="run", resume=True), unbroken)
    assert len(probe.losses) == 13


def test_killed_outright_each_kind_of_loop_goes_on_from_its_last_checkpoint():
    code = """
import os, signal, sys, threading
from watching.example_loops import *
def kill():
    for thread in threading.enumerate()[1:]:
        thread.join(5)
    os.kill(os.getpid(), signal.SIGKILL)
for name, loop in LOOPS.items():
    if not os.fork():
        loop(Probe(29, kill), folder=name, resume=True, checkpoints=bs.Checkpoints(every=4))
    assert os.wait()[1] == signal.SIGKILL
"""
    process = start_python("import torch._dynamo" + code)
    assert (process.communicate(timeout=200)[1].count("Traceback"), process.returncode) == (0, 0)
    for name, loop in LOOPS.items():
        assert bs.open_run(name).state == "crashed"
        assert_as_unbroken(loop(probe := Probe(), folder=name, resume=True), loop(whole := Probe()))
        assert 0 < len(probe.losses) <= len(whole.losses) - 4


def test_sigterm_saves_a_loop_unless_it_has_a_handler_of_its_own():
    code = """
import os, signal
from watching.example_loops import *
for place in (16, 18):
    if not os.fork():
        mnist(Probe(place, lambda: signal.raise_signal(signal.SIGTERM)), folder=str(place), resume=True)
    assert os.wait()[1] == signal.SIGTERM
signal.signal(signal.SIGTERM, lambda *_: print("heard"))
print(mnist(Probe(18, lambda: signal.raise_signal(signal.SIGTERM)), folder="own", resume=True)[0].state)
"""
    assert run_python("import torch._dynamo" + code).split() == ["heard", "finished"]
    unbroken = mnist(whole := Probe())
    for folder, step in (("16", 5), ("18", 6)):
        assert bs.open_run(folder).state == "paused"
        assert_as_unbroken(mnist(probe := Probe(), folder=folder, resume=True), unbroken)
        assert probe.losses == whole.losses[step:]


@pytest.mark.parametrize(
    ("place", "stop", "step"), [(16, None, 5), (17, None, 5), (18, interrupt, 6), (25, None, 8)]
)
def test_an_error_before_the_update_or_an_interrupt_loses_no_step(place, stop, step, capsys):
    with pytest.raises((Killed, KeyboardInterrupt)):
        mnist(Probe(place, stop), folder="run", resume=True)
    run, model = mnist(probe := Probe(), folder="run", resume=True)
    assert (len(probe.losses), run.history["val_loss"].steps.tolist()) == (24 - step, [7, 15, 23])
    assert f"Resumed at step {step}.\n" in capsys.readouterr().err
    assert_identical(bs.open_run("run").weights(), copy_of(model))
    assert run.batch(step + 1).is_original


def test_a_loop_that_fetches_ahead_loses_no_step_to_an_error_in_its_forward_pass():
    def fail(*_):
        raise Killed

    def fail_in_the_next_pass():
        handles.append(nn.modules.module.register_module_forward_hook(fail))

    handles = []
    with pytest.raises(Killed):
        nanogpt(Probe(21, fail_in_the_next_pass), folder="run", resume=True)
    handles[0].remove()
    assert_as_unbroken(nanogpt(probe := Probe(), folder="run", resume=True), nanogpt(Probe()))
    assert len(probe.losses) == 10


def train(loader, stop_at=None, epochs=2, model=None, **options):
    model = model or network()
    optimizer = torch.optim.Adam(model.parameters())

    def log(loss):
        run.log(loss=loss)
        if run.step == stop_at:
            interrupt()

    with suppress(KeyboardInterrupt), bs.watch(model, loader(), **options) as run:
        for _ in run.epochs(epochs):
            for batch in run.batches():
                epoch(model, optimizer, [batch], log)
                if run.step % 4 == 3:
                    break
    return run, model


class Tape:
    """Gives its batches one after another, as llm.c's loader does."""

    def __init__(self):
        self.batches, self.position = list(DataLoader(Pictures(), 3)), 0

    def next_batch(self):
        self.position += 1
        return self.batches[self.position - 1]


class SavedTape(Tape):
    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def with_own_generator():
    rng, batches = np.random.default_rng(0), Tape().batches
    return lambda: batches[rng.integers(10)]


SOURCES = {
    "a stream": lambda: DataLoader(Stream(Pictures()), 6),
    "a list": lambda: Tape().batches,
    "an iterator": lambda: iter(Tape().batches),
    "a function with a position": lambda: Tape().next_batch,
    "a function with a generator": with_own_generator,
}


@pytest.mark.parametrize("stop_at", [1, 3, 5])
@pytest.mark.parametrize("name", SOURCES)
def test_any_source_is_taken_to_where_it_was(name, stop_at):
    assert train(SOURCES[name], stop_at, folder="run", resume=True)[0].step == stop_at + 1
    assert_as_unbroken(train(SOURCES[name], folder="run", resume=True), train(SOURCES[name]))


def test_a_source_whose_state_is_in_the_checkpoint_is_not_read_from_its_start():
    def resumable(folder, stop_at=None):
        tape = SavedTape()
        return train(lambda: tape.next_batch, stop_at, folder=folder, resume=True, checkpoint={"tape": tape})

    resumable("run", 5)
    assert_as_unbroken(resumable("run"), resumable("unbroken"))


def test_the_terminals_bar_begins_with_the_loops_length(capsys):
    mnist(whole := Probe())
    assert f"/{len(whole.losses)} [" in capsys.readouterr().err.split("\r")[1]


def test_a_finished_loop_can_be_given_more_epochs():
    def loader():
        return DataLoader(Pictures(noisy=True), 8, shuffle=True)

    train(loader, epochs=1, folder="run", resume=True)
    assert_as_unbroken(train(loader, epochs=3, folder="run", resume=True), train(loader, epochs=3))


def test_other_batches_after_a_resume_get_a_warning():
    train(SOURCES["a list"], 1, folder="run", resume=True)
    with pytest.warns(bs.BatchscopeWarning, match="batch of step 1 is not the one that it was"):
        train(lambda: Tape().batches[::-1], folder="run", resume=True)


def test_a_loop_that_counts_its_epochs_from_zero_again_is_told_so():
    def loop():
        with bs.watch(model := network(), DataLoader(Pictures(), 8), "run", resume=True) as run:
            for _ in range(2):
                epoch(model, torch.optim.SGD(model.parameters()), run.batches(), run.log)

    loop()
    with pytest.warns(bs.BatchscopeWarning, match=r"for epoch in run\.epochs\(count\)"):
        loop()


@pytest.mark.parametrize("start", [lambda run, _: run.step, lambda _, batches: batches.start])
def test_a_loop_on_a_function_takes_its_steps_once_however_often_it_is_run(start):
    def loop(folder, steps):
        model, tape = network(), Tape()
        optimizer = torch.optim.Adam(model.parameters())
        with bs.watch(model, lambda: random.choice(tape.batches), folder, resume=True) as run:
            batches = run.batches()
            for step, batch in enumerate(batches, start(run, batches)):
                if step >= steps:
                    break
                epoch(model, optimizer, [batch], run.log)
        return run, model

    torch.manual_seed(0)
    assert [loop("run", steps)[0].step for steps in (4, 4, 4)] == [4] * 3
    resumed = loop("run", 7)
    torch.manual_seed(0)
    assert_as_unbroken(resumed, loop("unbroken", 7))


def test_the_natural_mistakes_in_a_resumable_loop_are_pointed_out(capsys):
    def loop(folder, lr=0.1, scheduled=False, after=lambda losses: None, epochs=1):
        optimizer = torch.optim.SGD((model := network()).parameters(), lr=lr)
        if scheduled:
            torch.optim.lr_scheduler.StepLR(optimizer, 1)
        with bs.watch(model, DataLoader(Pictures(), 8), folder, resume=True) as run:
            for _ in run.epochs(epochs):
                epoch(model, optimizer, run.batches(), run.log, seen := [])
                after(seen)

    with pytest.warns(bs.BatchscopeWarning, match="scheduler that is not in `checkpoint`"):
        loop("scheduled", scheduled=True)
    loop("done")
    with pytest.warns(bs.BatchscopeWarning, match=r"lr=0\.01, but .* 0\.1\. .*run\.set") as warned:
        loop("done", lr=0.01, epochs=2)
    assert len(warned) == 1

    class Unreadable(Pictures):
        def __getitem__(self, index):
            raise OSError("truncated")

    with pytest.raises(bs.TrainingError, match=r"(?s)raised at.*another DataLoader"):
        loop("run", after=lambda _: list(DataLoader(Unreadable())))
    with pytest.raises(bs.TrainingError, match=r"(?s)ZeroDivisionError.*keep its running sums"):
        loop("run", after=lambda seen: 1 / len(seen))
    loop("run")
    loop("run")
    assert "epochs are done" in capsys.readouterr().err


def test_a_script_skips_at_the_top_of_the_resumed_block():
    class Spoilt(Pictures):
        def __getitem__(self, index):
            return 1 / 0 if index == 11 else super().__getitem__(index)

    def loop(first):
        optimizer = torch.optim.SGD((model := network()).parameters())
        with bs.watch(model, DataLoader(Spoilt(), 4), "run", resume=True) as run:
            first(run)
            epoch(model, optimizer, run.batches(), run.log)
        return run

    with pytest.raises(bs.TrainingError, match='on_fault="skip"'):
        loop(lambda _: None)
    run = loop(lambda run: run.skip())
    assert (run.state, [each.index for each in run.skipped]) == ("finished", [11])


def test_the_dicts_values_come_back_in_place_and_nothing_is_unpickled():
    def values():
        kept = {"losses": [], "recent": deque(maxlen=2), "counts": np.zeros((2, 3), np.uint16), "name": ""}
        return kept | {
            "rng": np.random.default_rng(0),
            "ema": nn.Linear(1, 1),
            "scale": nn.Parameter(torch.ones(())),
        }

    with bs.watch(network(), [torch.zeros(1)], "run", checkpoint=(first := values())) as run:
        for _ in run.batches():
            first["losses"].append(np.float32(2))
            first["recent"].extend([1, 2, 3])
            first["counts"] += 1
            first["scale"].data.fill_(first["rng"].random())
            first.update(name="a", added=(1, {"b": None}))
    torch.load(max(Path("run/checkpoints").glob("*.pt")), weights_only=True)
    losses, scale = (second := values())["losses"], second["scale"]
    with bs.watch(network(), [torch.zeros(1)], "run", resume=True, checkpoint=second):
        assert (losses, second["name"], second["added"]) == ([2], "a", (1, {"b": None}))
        assert (second["recent"], second["recent"].maxlen, scale) == (deque([2, 3]), 2, first["scale"])
        assert (second["counts"].dtype, second["counts"].tolist()) == (np.uint16, [[1] * 3] * 2)
        assert second["rng"].random() == first["rng"].random()
        assert_identical(copy_of(second["ema"]), copy_of(first["ema"]))


def test_what_cannot_be_resumed_is_refused_by_name():
    loader = DataLoader(Pictures(), 8)
    with pytest.raises(TypeError, match=r"checkpoint\['path'\] can't be saved.*Path"):
        bs.watch(network(), loader, checkpoint={"path": [Path()]})
    with pytest.raises(ValueError, match="needs the `folder`"):
        bs.watch(network(), loader, resume=True)
    train(lambda: loader, folder="plain")
    with pytest.raises(bs.RunFolderError, match="no readable checkpoint"):
        bs.watch(network(), loader, "plain", resume=True)
    train(lambda: loader, folder="run", checkpoint={"ema": network()})
    with pytest.raises(bs.RunFolderError, match=r"(?s)batch_size is 8.*0\.weight is.*lacks 'ema'"):
        bs.watch(nn.Sequential(nn.Linear(2, 8)), DataLoader(Pictures(), 4), "run", resume=True)


def test_weights_that_no_checkpoint_would_have_get_a_warning():
    model, other = nn.Linear(1, 1), nn.Linear(1, 1)
    optimizer = torch.optim.SGD([*model.parameters(), *other.parameters()])

    def loop():
        with bs.watch(model, torch.ones(2, 1, 1), checkpoint={}) as run:
            for x in run.batches():
                other(model(x)).sum().backward()
                optimizer.step()

    with pytest.warns(bs.BatchscopeWarning, match="neither in the model nor in `checkpoint`"):
        loop()


def test_a_frozen_folder_with_checkpoints_resumes():
    shutil.copytree(Path(__file__).parents[1] / "store/formats/2-watched-with-checkpoints", "run")
    from store.sample_runs import watch_with_checkpoints

    assert (bs.open_run("run").state, bs.open_run("run").step) == ("paused", 4)
    resumed, unbroken = watch_with_checkpoints("run"), watch_with_checkpoints("unbroken")
    assert resumed.history["loss"].values == pytest.approx(unbroken.history["loss"].values, rel=1e-3)
