"""Faults that only a GPU has: a device-side assert, its own out-of-memory error, and what MPS lacks."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from faulty_code import blamed, fault_of
from simulated_gpu.rules import out_of_memory
from toys import plain_task, points

pytestmark = pytest.mark.simulated  # a real assert would spoil the GPU for all later tests


class Encoder(nn.Module):
    """Has tensors that its state dict lacks, as BERT does, and code that names the device."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.head = nn.Embedding(5, 4), nn.Embedding(3, 4), nn.Linear(4, 2)
        self.register_buffer("position_ids", torch.arange(3), persistent=False)
        self.scale = torch.ones(4).cuda()

    def forward(self, ids):
        states = self.words(ids) + self.places(self.position_ids) + torch.zeros(4, device="cuda")
        return self.head(states.mean(1) * self.scale)


def ids(bad=None, count=48):
    tokens = torch.arange(3 * count).view(count, 3) % 5
    if bad is not None:
        tokens[bad, 1] = 9
    return TensorDataset(tokens, torch.arange(count) % 2)


def task_of(train, **options):
    criterion = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]))
    return bs.Task(Encoder(), train, lambda model, batch: criterion(model(batch[0]), batch[1]), **options)


def accuracy(model, batches):
    """Waits for the GPU only at its end."""
    return {"right": sum((model(inputs).argmax(1) == labels).sum() for inputs, labels in batches).item()}


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("preflight", [False, True])
@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("where", ["train", "val", "first of val", "own evaluate"])
def test_an_assert_names_its_sample(where, tuned, preflight, gpu):
    bad = 1 if where == "first of val" else 13
    splits = (ids(bad), ids()) if where == "train" else (ids(), ids(bad))
    task = task_of(splits[0], val=splits[1], evaluate=accuracy if where == "own evaluate" else None)
    fault = fault_of(bs.Run(task, epochs=2, batch_size=4, workers=0, tuned=tuned, preflight=preflight))
    assert gpu.has_failed_an_assert
    named = [(each.index, each.split) for each in fault.samples]
    assert (fault.kind, named) == ("device", [(bad, "train" if where == "train" else "val")]), fault
    assert "restart the kernel" in fault.text
    assert task.model.position_ids.is_cuda


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("bad", [30, 47])
def test_an_assert_in_a_watched_loop_names_its_sample(fused, bad):
    model = Encoder().cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)

    def train(run):
        for inputs, labels in run.batches():
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(inputs.cuda()), labels.to("cuda"))).backward()
            optimizer.step()
            run.log(loss=loss)

    with pytest.raises(bs.TrainingError) as caught, bs.watch(model, DataLoader(ids(bad), 4)) as run:
        train(run)
    fault = caught.value.fault
    assert (fault.kind, fault.step, blamed(fault), run.step) == ("device", bad // 4, [bad], bad // 4), fault


@pytest.mark.devices("cuda", "mps")
def test_out_of_memory_is_recognised(gpu):
    def too_large(name, args):
        if name == "tanh" and len(args[0]) > 4:
            raise out_of_memory(gpu.kind)

    gpu.rules.append(too_large)
    fault = fault_of(bs.Run(plain_task(), epochs=1, batch_size=16, preflight=False))
    assert (fault.kind, "run.set(micro_batch=4)" in fault.text) == ("memory", True)


@pytest.mark.devices("mps")
def test_the_leak_check_needs_no_float64():
    model = nn.Sequential(nn.Linear(4, 2), nn.Softmax(0)).to("mps")
    task = bs.Task(model, points(), lambda model, batch: F.mse_loss(model(batch[0])[:, 0], batch[1]))
    assert "leak" in [fault.kind for fault in bs.check(task).faults]
