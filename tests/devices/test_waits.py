"""How often the host waits for the device: in a step, in a watched step, and in an evaluation."""

from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader

import batchscope as bs
from batchscope.gpu_check.speed import waits_in
from built_in_tasks import ALL_TASKS, TASKS
from simulated_gpu.counting import counts_in_steps
from toys import noisy_task, points, squared_error

simulated = pytest.mark.simulated
NO_EVALUATION = bs.Evaluation(every=1000)


def long_run(task, **options):
    options = {"evaluation": NO_EVALUATION, "checkpoints": bs.Checkpoints(every=1000), **options}
    return bs.Run(task, steps=1000, batch_size=4, workers=0, layers_every=2, **options)


def ours(waits):
    return Counter({place: count for place, count in waits.items() if place != "user"})


@simulated
@pytest.mark.devices("cuda")
@pytest.mark.parametrize("name", TASKS)
def test_a_built_in_tasks_step_has_no_wait(name, gpu):
    assert not counts_in_steps(gpu, long_run(TASKS[name]()), 6)[1]


@simulated
@pytest.mark.devices("cuda", "mps")
@pytest.mark.parametrize(
    "options", [{}, {"precision": "fp16"}, {"updates": bs.Updates(clip=1, micro_batch=2)}]
)
def test_a_step_without_a_fused_optimizer_has_one_wait(options, gpu):
    task = noisy_task(lambda model, batch: squared_error(model, batch) / 1000)
    waits = counts_in_steps(gpu, long_run(task, **options), 10)[1]
    # MPS has no copy that doesn't block: a batch's comes after the update, and the layers' after a `cat`.
    assert waits.total() == 10 if gpu.kind == "cuda" else 10 <= waits.total() <= 35, waits


@simulated
@pytest.mark.devices("cuda", "mps")
@pytest.mark.parametrize("name", [*TASKS, "own"])
def test_an_evaluation_waits_once_for_each_batch(name, gpu):
    task = TASKS.get(name, noisy_task)()
    run, totals = long_run(task), []
    run.evaluate()
    for batches in (1, 3):
        gpu.waits.clear()
        run.evaluate([task.val[0]] * (4 * batches))
        totals.append(gpu.waits.total())
    assert totals[1] - totals[0] == 2, gpu.waits


@simulated
@pytest.mark.devices("cuda")
def test_around_torchvisions_detector_a_step_has_one_wait_of_ours(gpu):
    task = ALL_TASKS["torchvision"]()
    task.model.forward = lambda _images, targets: {  # the model's own waits are many
        "all": sum(each["boxes"].sum() for each in targets) * next(task.model.parameters()).sum()
    }
    assert counts_in_steps(gpu, long_run(task, preflight=False), 4)[1].total() == 4


@simulated
@pytest.mark.parametrize(
    ("fused", "scaled", "expected"), [(True, False, 0), (True, True, 0), (False, False, 1), (False, True, 1)]
)
@pytest.mark.devices("cuda")
def test_a_watched_step_waits_only_without_a_fused_optimizer(fused, scaled, expected, gpu):
    model = noisy_task().model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler, counts, losses = torch.GradScaler("cuda", 4.0, enabled=scaled), {}, []
    with bs.watch(model, DataLoader(points(12), 4), layers_every=2, findings=False) as run:
        for _ in range(20):
            for batch in run.batches():
                counts[run.step] = ours(gpu.waits)
                each = squared_error(model, [part.cuda() for part in batch])
                optimizer.zero_grad()
                scaler.scale(each.mean()).backward()
                scaler.step(optimizer)
                scaler.update()
                run.log(loss=each.mean(), largest=each.max())
                losses.append(each.detach())
    waits = counts[55] - counts[35]  # after the captured loss has been checked
    assert waits.total() == 20 * expected, waits
    assert run.history["loss"].values.tolist() == pytest.approx([each.mean().item() for each in losses])
    assert run.batch(50).losses.tolist() == pytest.approx(losses[50].tolist(), rel=1e-4)
    assert run.history["lr"].steps.tolist() == run.history["grad_norm"].steps.tolist() == list(range(60))


@simulated
@pytest.mark.devices("cuda")
@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.new_tensor([1]),
        lambda x: x[[0, 1]],
    ],
)
def test_the_simulation_notices_each_kind_of_wait(wait, gpu):
    wait(torch.ones(3, device="cuda"))
    assert gpu.waits == {"user": 1}


@simulated
@pytest.mark.devices("cuda")
def test_the_simulation_gives_rubbish_for_a_copy_that_is_read_too_early(gpu):
    copy = torch.ones(3, device="cuda").to("cpu", non_blocking=True)
    assert copy.isnan().all()
    torch.cuda.synchronize()
    assert copy.tolist() == [1, 1, 1]


def test_images_cross_as_bytes():
    assert long_run(TASKS["yolo"]()).batch(0).data.images.dtype == torch.uint8


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("name", TASKS)
def test_cuda_reports_no_synchronising_call_in_a_step(name, precision):
    run = long_run(TASKS[name](), precision=precision)
    run.train(50)  # the first update waits, and under fp16 the first few overflow
    assert not waits_in(run, 10)


@pytest.mark.devices("cuda")
def test_cuda_reports_a_wait_in_a_loss():
    task = TASKS["cnn"]()
    task.loss = lambda model, batch: model.loss(batch) * batch.lengths.max().item()
    run = long_run(task)
    run.train(5)
    assert waits_in(run, 5).total() == 5
