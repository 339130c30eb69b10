import random
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler, get_worker_info

import batchscope as bs
from toys import assert_identical, copy_of
from waiting import wait_until


class Pictures(Dataset):
    def __init__(self, flaw=None, noisy=False, at=13):
        generator = torch.Generator().manual_seed(1)
        self.images, self.labels = torch.rand(30, 1, 4, 4, generator=generator), [n % 3 for n in range(30)]
        self.flaw, self.noisy, self.at = flaw, noisy, at

    def __len__(self):
        return 30

    def source(self, index):
        return f"images/{index}.png"

    def __getitem__(self, index):
        image, label, flaw = self.images[index], self.labels[index], self.flaw if index == self.at else None
        if self.noisy:
            image = image + random.random() + np.random.rand() + torch.rand(())
        if flaw == "file":
            raise OSError("truncated")
        image = {"nan": image * torch.nan, "size": image[:, :3]}.get(flaw, image)
        return image, 7 if flaw == "label" else label


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))


def epoch(model, optimizer, batches, log=lambda **_: None, seen=None):
    model.train()
    for x, y in batches:
        x, y = x.to("cpu"), y.to("cpu")
        if seen is not None:
            seen.append(x.clone())
        loss = nn.CrossEntropyLoss()(model(x.view(x.size(0), -1)), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        log(loss=loss.item())


def watched(loader, model=None, epochs=2, seen=None, **options):
    model = model or network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with bs.watch(model, loader, **options) as run:
        for _ in range(epochs):
            epoch(model, optimizer, run.batches(), run.log, seen)
            model.eval()
    return run


def fault_of(*args, **options):
    with pytest.raises(bs.TrainingError) as raised:
        watched(*args, **options)
    return raised.value.fault


LOADERS = {
    "shuffled": lambda: {"shuffle": True},
    "own generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(5)},
    "sampler": lambda: {"sampler": WeightedRandomSampler(range(1, 31), 20), "drop_last": True},
    "workers": lambda: {"shuffle": True, "num_workers": 2},
    "persistent": lambda: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
}


@pytest.mark.parametrize("kind", LOADERS)
def test_it_ends_with_the_weights_of_an_unwatched_loop(kind):
    plain, loader = network(), DataLoader(Pictures(), 8, **LOADERS[kind]())
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.1)
    for _ in range(2):
        epoch(plain, optimizer, loader)
    generator = torch.get_rng_state()
    run = watched(loader := DataLoader(Pictures(), 8, **LOADERS[kind]()))
    assert_identical(run.weights(), copy_of(plain))
    assert torch.equal(torch.get_rng_state(), generator)
    assert (run.state, run.step, len(run.history["loss"])) == ("finished", 2 * len(loader), 2 * len(loader))
    assert type(iter(loader)).__module__ == "torch.utils.data.dataloader"


@pytest.mark.parametrize("workers", [0, 2])
def test_any_step_is_rebuilt_with_its_random_transforms(workers):
    def collate(samples):
        images, labels = torch.utils.data.default_collate(samples)
        return images + torch.rand(()), labels

    loader = DataLoader(Pictures(noisy=True), 8, shuffle=True, num_workers=workers, collate_fn=collate)
    run = watched(loader, seen=(seen := []), folder="run")
    weights, saved = run.weights(), bs.open_run("run", run.task)
    for step, images in enumerate(seen):
        assert torch.equal(run.batch(step).data[0], images)
        assert saved.batch(step).is_original
    assert np.isfinite(run.batch(3).losses).all()  # a short batch, though the loop's `view` saw a full one
    assert run.shapes(3)["3"].outputs[0].shape == (6, 3)
    assert [stage.name for stage in run.reader(5).stages] == ["read", "collate"]
    assert len(run.hardest(3).samples) == 3
    assert_identical(run.weights(), weights)
    assert (saved.state, saved.step, saved.progress.epoch) == ("finished", 8, 2)


def test_the_transforms_follow_the_users_seed():
    def first_batch(seed):
        model = network()
        torch.manual_seed(seed)
        return watched(DataLoader(Pictures(noisy=True), 8), model, epochs=1).batch(0).data[0]

    assert torch.equal(first_batch(1), first_batch(1))
    assert not torch.equal(first_batch(1), first_batch(2))


@pytest.mark.parametrize("at", [2, 21])
@pytest.mark.parametrize(
    ("flaw", "workers", "said"),
    [
        ("file", 0, "can't be read: OSError: truncated"),
        ("file", 1, "can't be read: OSError: truncated"),
        ("size", 0, "collate fails on"),
        ("label", 0, "has label 7"),
        ("nan", 0, "not finite"),
    ],
)
def test_the_bad_sample_is_named(flaw, workers, said, at):
    model = network()
    fault = fault_of(DataLoader(Pictures(flaw, at=at), 8, num_workers=workers), model, folder="run")
    assert ([sample.source for sample in fault.samples], fault.step) == ([f"images/{at}.png"], at // 8)
    assert said in fault.headline
    assert all(value.isfinite().all() for value in model.state_dict().values())
    saved = bs.open_run("run", bs.Task(model, Pictures(flaw, at=at), lambda *_: 0.0))
    assert (saved.fault, saved.step) == (fault, at // 8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the stage that fails
        assert fault.samples[0] in saved.batch().samples


def test_after_an_update_by_hand_the_sample_that_is_not_finite_is_suspected():
    def train():
        with bs.watch(model := network(), DataLoader(Pictures("nan"), 8)) as run:
            for x, y in run.batches():
                (loss := F.cross_entropy(model(x.flatten(1)), y)).backward()
                for weight in model.parameters():
                    weight.data -= weight.grad / 10
                run.log(loss=loss)

    with pytest.raises(bs.TrainingError, match="weights are no longer finite") as raised:
        train()
    assert [sample.index for sample in raised.value.fault.suspects] == [13]


def test_an_error_of_the_loops_own_blames_no_sample():
    model, loader = network(), DataLoader(Pictures(), 8)

    def log(loss):
        if run.step == 2:
            raise KeyError("mine")

    with pytest.raises(bs.TrainingError) as raised, bs.watch(model, loader) as run:
        epoch(model, torch.optim.SGD(model.parameters(), lr=0.1), run.batches(), log)
    fault = raised.value.fault
    assert (fault.kind, fault.samples, len(fault.suspects)) == ("loop", (), 8)
    assert isinstance(raised.value.__cause__, KeyError)


def test_lists_of_any_length_and_a_scaled_loss_are_learnt():
    class Detector(nn.Linear):
        def forward(self, images, targets):
            labels = torch.stack([target["label"] for target in targets])
            return {"class": F.cross_entropy(super().forward(torch.stack(images).flatten(1)), labels)}

    def collate(samples):
        return tuple(zip(*[(x, {"label": torch.tensor(y)}) for x, y in samples], strict=True))

    model = Detector(16, 3)
    with bs.watch(model, DataLoader(Pictures(), 8, collate_fn=collate)) as run:
        for images, targets in run.batches():
            targets = [{name: value.to("cpu") for name, value in each.items()} for each in targets]
            loss = sum(model([image.to("cpu") for image in images], targets).values())
            (loss / 4).backward()
            run.log(loss=loss.item())
    for step in (1, 3):
        assert run.batch(step).losses.mean() == pytest.approx(run.history["loss"].values[step])


def test_a_loop_that_leaves_torch_is_told_to_give_its_loss():
    def train(**options):
        model = network()
        with bs.watch(model, DataLoader(Pictures("label"), 8), **options) as run:
            for x, y in run.batches():
                F.cross_entropy(model(torch.tensor(x.numpy()).flatten(1)), y).backward()

    with pytest.raises(bs.TrainingError, match="loss=lambda") as raised:
        train()
    assert not raised.value.fault.samples
    with pytest.raises(bs.TrainingError, match=r"13\.png has label 7"):
        train(loss=lambda model, batch: F.cross_entropy(model(batch[0].flatten(1)), batch[1]))


def test_log_takes_scalars_and_tensors_in_and_between_steps():
    with bs.watch(network(), DataLoader(Pictures(), 10), epochs=3) as run:
        for _, y in run.batches():
            run.log({"a/b": np.float32(2)}, loss=y.float(), flag=True, hits=y == 0, some=[1, 2])
        run.log(accuracy=torch.tensor(0.5), loss=3)
        assert run.progress.step_text == "step 3 of 9"
        with pytest.raises(TypeError, match="name is a str"):
            run.log(name="first")
    firsts = {name: run.history[name].values[0] for name in ("a/b", "loss", "flag", "hits", "some")}
    assert firsts == pytest.approx({"a/b": 2, "loss": 0.9, "flag": 1, "hits": 0.4, "some": 1.5})
    assert (run.history["accuracy"].steps.tolist(), run.history["epoch_loss"].values.tolist()) == ([2], [3])
    assert run.batch(0).losses.tolist() == [0, 1, 2] * 3 + [0]
    run.report("report.html")


def test_a_break_and_a_caught_error_leave_later_steps_in_order():
    seen = {}
    with bs.watch(network(), DataLoader(Pictures("file", noisy=True), 4, num_workers=1)) as run:
        for x, _ in run.batches():
            seen[run.step] = x
            break
        batches = run.batches()
        for _ in range(6):
            try:
                x, _ = next(batches)
                seen[run.step] = x
            except OSError:
                continue
    assert run.step == 6
    assert torch.equal(run.batch(5).data[0], seen[5])


class Opened(Pictures):
    def __getitem__(self, index):
        return self.handle + index


def open_handle(_):
    get_worker_info().dataset.handle = 100


def test_workers_see_the_users_own_dataset():
    with bs.watch(network(), DataLoader(Opened(), 30, num_workers=1, worker_init_fn=open_handle)) as run:
        assert next(run.batches())[:2].tolist() == [100, 101]


def test_pause_and_step_hold_the_loop():
    model, steps = network(), []

    def drive():
        wait_until(lambda: run.state == "paused")
        run.resume(2)
        wait_until(lambda: (run.step, run.state) == (2, "paused"))
        steps.append(bs.open_run(run.folder).step)
        run.resume()

    with bs.watch(model, DataLoader(Pictures(), 8)) as run:
        run.pause()
        threading.Thread(target=drive).start()
        epoch(model, torch.optim.SGD(model.parameters(), lr=0.1), run.batches(), run.log)
    assert (steps, run.step, run.history["lr"].values.tolist()) == ([2], 4, [0.1] * 4)


class Stream(IterableDataset):
    def __init__(self, pictures):
        self.pictures = pictures

    def __iter__(self):
        return (self.pictures[index] for index in range(30))


def test_an_iterable_dataset_looks_back_as_far_as_it_says(monkeypatch):
    monkeypatch.setattr("batchscope.watching.batch_cache._MOST_BATCHES", 3)
    run = watched(DataLoader(Stream(Pictures(noisy=True)), 8), seen=(seen := []))
    assert (run.step, run.batch(5).samples[1].source) == (8, "row 1 of the batch of step 5")
    assert torch.equal(run.batch(5).data[0], seen[5])
    assert run.shapes(7).error is None
    with pytest.raises(IndexError, match="look back 3 steps, to step 5"):
        run.batch(4)
    fault = fault_of(DataLoader(Stream(Pictures("label", at=27)), 4))
    assert [sample.source for sample in fault.samples] == ["row 3 of the batch of step 6"]
    with pytest.raises(TypeError, match=r"bs\.watch"):
        bs.Task(network(), Stream(Pictures()), lambda *_: 0.0)


def test_a_carried_hidden_state_is_said_to_be_out_of_reach(capsys):
    model, hidden = nn.GRU(2, 3), None
    with bs.watch(model, [torch.rand(5, 4, 2) for _ in range(4)]) as run:
        for text in run.batches():
            output, hidden = model(text, hidden)
            run.log(loss=output.square().mean())
            hidden = hidden.detach()
    assert (len(run.history["loss"]), run.shapes(3).error) == (4, None)
    assert "such as a hidden state" in capsys.readouterr().err


def test_what_only_a_run_can_do_is_refused_by_name():
    run = watched(DataLoader(Pictures(), 8), folder="run")
    with pytest.raises(RuntimeError, match="only inside"):
        run.batches()
    with pytest.raises(bs.RunFolderError, match="already holds a run"):
        watched(DataLoader(Pictures(), 8), folder="run")
    with pytest.raises(bs.RunFolderError, match="watched loop"):
        bs.Run(run.task, epochs=1, batch_size=8, folder="run", resume=True)
