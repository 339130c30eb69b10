"""A watched loop goes past its bad samples, and takes a new learning rate."""

from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import batchscope as bs
from toys import assert_identical, copy_of
from watching.example_loops import Probe, dcgan
from watching.test_loop import Pictures, Stream, network


class Flawed(Pictures):
    """One file can't be read, and one image is NaN."""

    def __init__(self, unreadable=(5,), nan=(21,)):
        super().__init__()
        self.unreadable = unreadable
        self.images[list(nan)] = torch.nan

    def __getitem__(self, index):
        if index in self.unreadable:
            raise OSError("truncated")
        return super().__getitem__(index)


def train(loader, runs=None, accumulate=1, log_every=1, model=None, stop_at=None, **options):
    model = model or network()
    device = "cuda" if options.pop("on_gpu", False) else "cpu"
    optimizer = torch.optim.Adam(model.to(device).parameters(), fused=device == "cuda")
    with bs.watch(model, loader, **options) as run:
        if runs is not None:
            runs.append(run)
        for _ in run.epochs(2):
            for x, y in run.batches():
                if run.step == stop_at:
                    raise KeyboardInterrupt
                (loss := F.cross_entropy(model(x.to(device).flatten(1)), y.to(device))).backward()
                if (run.step + 1) % accumulate == 0:
                    optimizer.step()
                    optimizer.zero_grad()
                if (run.step + 1) % log_every == 0:
                    run.log(loss=loss)
    assert all(value.isfinite().all() for value in model.state_dict().values())
    return run


def sources(samples):
    return [sample.source for sample in samples]


@pytest.mark.parametrize("workers", [0, 1])
def test_after_each_skip_the_loop_goes_on_from_the_same_step(workers):
    runs, loader = [], DataLoader(Flawed(), 4, num_workers=workers)
    for step, source in [(1, "images/5.png"), (5, "images/21.png")]:
        with pytest.raises(bs.TrainingError, match=rf"(?s)run\.skip\(\).*from step {step}") as raised:
            train(loader, runs, folder="run", resume=True)
        assert (raised.value.fault.step, sources(raised.value.fault.samples)) == (step, [source])
        runs[-1].skip()
        assert runs[-1].state == "paused"
    run = train(loader, folder="run", resume=True)
    assert (run.state, len(run.history["loss"])) == ("finished", 16)
    assert sources(bs.open_run("run").skipped) == ["images/5.png", "images/21.png"]
    assert [sample.index for sample in run.batch(9).samples] == [4, 6, 7]
    assert all(run.batch(step).is_original for step in range(16))


@pytest.mark.parametrize(
    ("loader", "loop"),
    [
        ({}, {}),
        ({"num_workers": 1}, {}),
        ({"shuffle": True}, {"accumulate": 3}),
        ({}, {"accumulate": 4, "log_every": 4}),
    ],
)
@pytest.mark.parametrize("nan", [1, 21])
def test_on_fault_skip_goes_past_an_unreadable_file_and_a_nan_and_names_both(loader, loop, nan):
    run = train(DataLoader(Flawed(nan=[nan]), 5, **loader), on_fault="skip", **loop)
    told = {fault.kind: (sources(fault.samples), fault.severity) for fault in run.faults}
    assert told == {"reader": (["images/5.png"], "warning"), "not_finite": ([f"images/{nan}.png"], "warning")}
    assert (run.state, run.step, len(run.faults), len(run.skipped)) == ("finished", 12, 2, 2)
    assert run.batch(11).is_original


@pytest.mark.devices("cuda")
def test_it_skips_and_resumes_on_a_gpu():
    loader, options = DataLoader(Flawed(), 5), {"on_gpu": True, "on_fault": "skip"}
    with suppress(KeyboardInterrupt):
        train(loader, stop_at=7, folder="run", resume=True, **options)
    run = train(loader, folder="run", resume=True, **options)
    assert sources(run.skipped) == ["images/5.png", "images/21.png"]
    torch.testing.assert_close(run.weights(), train(loader, **options).weights())


def test_a_batch_with_no_sample_left_is_no_step():
    run = train(DataLoader(Flawed(), 1), model=nn.Linear(16, 3), on_fault="skip")
    assert (run.step, len(run.history["loss"]), len(run.skipped)) == (29 + 28, 28 + 28, 2)
    assert sources(run.batch(5).samples) == ["images/6.png"]


def test_skipping_has_a_limit():
    with pytest.raises(bs.TrainingError, match="2 are skipped, and most_skipped is 2") as raised:
        train(DataLoader(Flawed((1, 6, 11), ()), 5), on_fault="skip", most_skipped=2)
    assert sources(raised.value.fault.samples) == ["images/11.png"]


def test_a_gan_goes_past_a_nan():
    run, model = dcgan(Probe(), Flawed(()), on_fault="skip")
    assert (sources(run.skipped), len(run.history["loss/Discriminator"])) == (["images/21.png"], 15)
    assert all(value.isfinite().all() for value in model.state_dict().values())


def test_a_streams_bad_row_goes_with_its_batch_in_every_epoch():
    runs, loader = [], DataLoader(Stream(Flawed(())), 5)
    with pytest.raises(bs.TrainingError, match="row 1 of the batch of step 4"):
        train(loader, runs, folder="run", resume=True)
    runs[0].skip()
    assert train(loader, folder="run", resume=True).step == 10
    assert train(loader, on_fault="skip").step == 11


def test_a_function_that_raises_is_called_again():
    data, model = Flawed(range(6), ()), nn.Linear(16, 3)
    with bs.watch(model, lambda: data[int(torch.randint(30, ()))][0].view(1, 16), on_fault="skip") as run:
        for x in run.batches():
            run.log(loss=model(x).mean())
            if run.step == 19:
                break
    assert run.faults
    assert all("truncated" in fault.headline for fault in run.faults)


def test_without_checkpoints_there_is_nothing_to_skip_for():
    with pytest.raises(bs.TrainingError, match="leave it out of the dataset"):
        train(DataLoader(Flawed(), 4), runs := [])
    with pytest.raises(ValueError, match="resume=True"):
        runs[0].skip()


def test_lightning_goes_past_both():
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            return F.cross_entropy(self.net(batch[0].flatten(1)), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    watcher = bs.callbacks.Lightning(on_fault="skip")
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=2, callbacks=[watcher], accelerator="cpu", **options).fit(
        Module(), DataLoader(Flawed(), 5)
    )
    assert sources(watcher.run.skipped) == ["images/5.png", "images/21.png"]
    assert all(value.isfinite().all() for value in watcher.run.weights().values())


def scheduled(factor_from, stop_at=None, **options):
    """Halves its learning rate in each step. From step 2 on, the loop itself or `run.set` triples it."""
    model = network().eval()
    optimizer = torch.optim.SGD(
        [{"params": model[0].parameters()}, {"params": model[3].parameters(), "lr": 2}], 1
    )
    state = {"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)}
    with (
        suppress(KeyboardInterrupt),
        bs.watch(model, DataLoader(Pictures(), 5), checkpoint=state, **options) as run,
    ):
        for x, y in run.batches():
            if run.step == stop_at:
                raise KeyboardInterrupt
            if run.step == 2 and factor_from == "run.set":
                run.set(lr=0.75)
                assert run.progress.lr == 0.75
            for group in optimizer.param_groups if (run.step, factor_from) == (2, "the loop") else ():
                group["lr"] *= 3
            optimizer.zero_grad()
            F.cross_entropy(model(x.flatten(1)), y).backward()
            optimizer.step()
            state["scheduler"].step()
    return run, model


def test_a_new_learning_rate_scales_the_loops_own_schedule_also_after_a_resume():
    scheduled("run.set", 4, folder="run", resume=True)
    run, model = scheduled("run.set", folder="run", resume=True)
    assert run.history["lr"].values.tolist() == [1, 0.5, 0.75, 0.375, 0.1875, 0.09375]
    assert_identical(copy_of(model), copy_of(scheduled("the loop")[1]))
