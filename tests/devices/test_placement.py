"""Where the model, the loss and the batch go, and what is left on the device afterwards."""

import gc
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

import batchscope as bs
from batchscope.data.reader import MicroBatch
from batchscope.data.workers import WorkerResult
from toys import noisy_run, plain_task, points, squared_error, trained

on_cuda, on_gpus = pytest.mark.devices("cuda"), pytest.mark.devices("cuda", "mps")


class Split(nn.Module):
    def __init__(self, first="cuda:0", second="cuda:1"):
        super().__init__()
        if torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        self.places = first, second
        self.a, self.b = (
            nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)).to(first),
            nn.Linear(8, 1).to(second),
        )

    def forward(self, inputs):
        return self.b(self.a(inputs.to(self.places[0])).to(self.places[1]))

    def is_in_place(self):
        return (str(self.a[0].weight.device), str(self.b.weight.device)) == self.places


def split_loss(model, batch):
    return F.mse_loss(model(batch[0])[:, 0], batch[1].to(model.places[1]))


def steps(task, **options):
    return trained(bs.Run(task, steps=5, batch_size=4, workers=0, **options))


@on_cuda
@pytest.mark.parametrize("places", [("cuda:0", "cuda:1"), ("cpu", "cuda:1")])
@pytest.mark.parametrize("fused", [False, True])
def test_a_watched_model_stays_on_its_devices(places, fused):
    model = Split(*places)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    with bs.watch(model, DataLoader(points(100), 4)) as run:
        for batch in run.batches():
            optimizer.zero_grad()
            (loss := split_loss(model, batch)).backward()
            norm = sum(weight.grad.square().sum().item() for weight in model.parameters()) ** 0.5
            optimizer.step()
            run.log(loss=loss)
    assert run.history["grad_norm"].values[-1] == pytest.approx(norm, rel=1e-4)
    assert run.shapes().error is None
    assert len(run.hardest(2).samples) == 2
    run.diagnose(seconds=3)
    assert (model.is_in_place(), run.progress.hardware) == (True, " and ".join(places))


@on_cuda
@pytest.mark.parametrize(
    "options",
    [{}, {"tuned": True, "precision": "fp16", "updates": bs.Updates(clip=1, ema=0.9, micro_batch=2)}],
)
def test_a_split_model_is_checked_and_trained_where_it_is(options):
    task = bs.Task(model := Split(), points(), split_loss, val=points(6))
    assert not [fault for fault in bs.check(task).faults if fault.severity == "error"]
    run = steps(task, **options)
    run.close()
    assert (run.state, model.is_in_place()) == ("finished", True)


@on_cuda
def test_a_model_stays_on_the_gpu_that_it_is_on_unless_another_is_named():
    task = plain_task()
    task.model.to(Split().places[1])
    task.model[2] = nn.Linear(8, 1)  # a new head, which is on the CPU
    assert bs.Run(task, steps=1, batch_size=4).progress.hardware == "cuda:1, fp32"
    assert {str(weight.device) for weight in task.model.parameters()} == {"cuda:1"}
    assert bs.Run(task, steps=1, batch_size=4, device="cuda:0").progress.hardware == "cuda:0, fp32"


class Graphs:
    """A batch of the user's own class, as PyG, DGL and DETR have."""

    def __init__(self, parts):
        self.parts = parts

    def to(self, device):
        return Graphs([part.to(device) for part in self.parts])


@on_gpus
def test_a_batch_of_the_users_own_class_is_moved_where_it_is_used():
    task = plain_task(
        lambda model, batch: squared_error(model, batch.parts),
        collate=lambda rows: Graphs(default_collate(rows)),
    )
    assert steps(task, tuned=True).state == "finished"


@on_cuda
def test_an_expanded_tensor_can_be_pinned():
    def collate(rows):
        return [*default_collate(rows), torch.arange(8).expand(len(rows), 8)]

    assert steps(plain_task(collate=collate)).batch().data[2].tolist() == [list(range(8))] * 4
    (part,) = WorkerResult([MicroBatch(collate([points()[0]] * 2), [], [], 0, [])]).pin_memory().parts
    assert part.data[2].tolist() == [list(range(8))] * 2


def labelled(loss):
    inputs = points().tensors[0]
    return bs.Task(nn.Linear(4, 2), TensorDataset(inputs, (inputs[:, 0] > 0).long()), loss)


@on_gpus
def test_a_loss_that_is_a_module_and_a_criterion_in_a_closure_are_moved():
    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.tensor([1.0, 3.0]))

        def forward(self, model, batch):
            return F.cross_entropy(model(batch[0]), batch[1], self.weight)

    criterion, teacher = nn.CrossEntropyLoss(torch.tensor([1.0, 3.0])), nn.Linear(4, 2)

    def distil(model, batch):
        return criterion(model(batch[0]), teacher(batch[0].cpu()).argmax(1).to(batch[1].device))

    assert [steps(labelled(loss)).state for loss in (Loss(), distil)] == ["finished"] * 2


@on_gpus
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_trained_weights_outside_the_model_are_moved_with_their_state(kind):
    temperature, head = nn.Parameter(torch.ones(2)), nn.BatchNorm1d(2)
    task = labelled(lambda model, batch: F.cross_entropy(head(model(batch[0])) * temperature, batch[1]))
    run = steps(task, optimizer=lambda weights: kind([*weights, temperature, *head.parameters()]))
    assert not head.running_mean.is_cpu
    run.close()
    assert temperature.is_cpu
    assert (temperature != 1).all()


@on_cuda
@pytest.mark.parametrize("where", ["dataset", "transform"])
def test_no_worker_is_forked_over_data_that_is_on_the_gpu(where):
    task, layer = plain_task(), nn.Linear(4, 4).cuda()

    def slow(sample):
        time.sleep(0.003)
        return sample

    task.transforms = [slow]
    if where == "dataset":
        task.train = TensorDataset(*(each.cuda() for each in task.train.tensors))
    else:
        task.transforms.append(lambda sample: (layer(sample[0].cuda()).detach().cpu(), sample[1]))
    run = trained(bs.Run(task, steps=8, batch_size=4))
    assert (run.state, run.faults) == ("finished", [])


def bytes_on_the_device():
    gc.collect()
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
    return sum(each.numel() * each.element_size() for each in tensors if not each.is_cpu)


@on_gpus
@pytest.mark.parametrize("has_failed", [False, True])
def test_close_frees_the_device(has_failed):
    gc.freeze()  # so that no tensor of an earlier test is counted
    run = noisy_run(tuned=True, layers_every=1)
    run.train(5)
    if has_failed:
        run.task.loss = lambda model, batch: {}[len(model(batch[0]))]
        with pytest.raises(bs.TrainingError):
            run.train()
    assert bytes_on_the_device() > 0
    weights = run.weights("last")
    run.close()
    assert bytes_on_the_device() == 0
    torch.testing.assert_close(run.weights("last"), weights)


@on_gpus
def test_a_run_that_takes_over_a_model_frees_the_older_ones_optimizer():
    first = trained(noisy_run())
    before = bytes_on_the_device()
    with pytest.warns(bs.BatchscopeWarning, match="trained"):
        second = noisy_run(first.task, updates=bs.Updates())
    weights = sum(each.nbytes for each in second.task.model.parameters())
    assert bytes_on_the_device() <= before - 4 * weights  # two moments, the gradients and the EMA


@pytest.mark.simulated
@on_cuda
@pytest.mark.parametrize(
    ("capability", "built", "advice"),
    [
        ((6, 0), ["sm_75", "sm_80", "compute_120"], "T4 on Kaggle.*cu126"),
        ((12, 0), ["sm_50", "sm_90"], "newer build"),
        ((8, 9), ["sm_86", "sm_90a"], None),
        ((12, 0), ["sm_90", "compute_90"], None),
        ((9, 4), ["gfx942"], None),
    ],
)
def test_a_gpu_that_torch_has_no_kernels_for_is_refused_before_the_first_step(
    capability, built, advice, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    for start in (noisy_run, lambda: bs.watch(nn.Linear(1, 1).cuda(), [])):
        if advice is None:
            assert start().state == "ready"
        else:
            with pytest.raises(RuntimeError, match=f"no kernels for the Simulated GPU .*{advice}"):
                start()
