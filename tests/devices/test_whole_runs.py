"""Every built-in task and a watched loop: trained, inspected, faulted, skipped and resumed on a GPU."""

import pytest
import torch
from torch.utils.data import DataLoader

import batchscope as bs
from batchscope.cli import main
from batchscope.sequence.language.task import _PREVIEW_TOKENS
from built_in_tasks import ALL_TASKS
from toys import copy_of, noisy_task, points, squared_error

on_gpus = pytest.mark.devices("cuda", "mps")


@on_gpus
@pytest.mark.parametrize("name", ALL_TASKS)
def test_a_built_in_task_trains_is_inspected_faults_skips_and_resumes(name, gpu, monkeypatch):
    monkeypatch.setitem(_PREVIEW_TOKENS, "own", 10)  # which is still past the end of the context

    def build(folder, **options):
        torch.manual_seed(0)
        task = ALL_TASKS[name]()
        options |= {"workers": 0, "evaluation": bs.Evaluation(every=3), "folder": folder}
        return bs.Run(task, steps=6, batch_size=4, **options)

    def spoilt(run):
        loss, culprit = run.task.loss, run.batch(1).samples[0]

        def nan_at_step_1(model, batch):
            result = loss(model, batch)
            factor = torch.nan if run.step <= 1 == run._session.last_begun and not run.skipped else 1
            return (
                {key: value * factor for key, value in result.items()}
                if isinstance(result, dict)
                else result * factor
            )

        run.task.loss = nan_at_step_1
        return run, loss, culprit

    whole, (run, loss, culprit) = build("whole"), spoilt(build("run"))
    with pytest.raises(bs.TrainingError) as caught:
        run.train()
    assert (caught.value.fault.step, run.step) == (1, 1)
    whole.train(1)
    run.task.loss = loss
    for each in (run, whole):
        each.skip([culprit])
    run.train(2)
    assert next(run.task.model.parameters()).device.type == run.progress.hardware.partition(":")[0] != "cpu"
    batch = run.batch(2)
    assert batch.is_original
    assert len(batch.losses) == len(batch.samples)
    assert batch.depict(0).pictures or batch.depict(0).chips
    assert run.shapes(2).with_values().error is None
    assert run.reader(2).stages
    assert len(run.hardest(3).samples) == 3
    assert repr(run.layers())
    run.close()
    resumed = build("run", resume=True)
    for each in (resumed, whole):
        each.train()
    tolerance = {"rtol": 0, "atol": 0} if gpu else {"rtol": 0.01, "atol": 0.01}
    torch.testing.assert_close(resumed.weights("last"), whole.weights("last"), **tolerance)
    assert (resumed.state, resumed.skipped) == ("finished", [culprit])


@on_gpus
@pytest.mark.parametrize("name", ["yolo", "crf"])
def test_a_built_in_task_is_checked_and_diagnosed(name):
    run = bs.Run(ALL_TASKS[name](), steps=22, batch_size=4, workers=0, evaluation=bs.Evaluation(every=100))
    run.train()
    assert "batchscope itself" not in repr(run.diagnose(seconds=5)) + repr(bs.check(run.task))


@on_gpus
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize("spoil", ["loss", "gradient"])
def test_a_watched_loop_stops_with_the_weights_from_before_its_bad_sample(spoil, accumulate, fused, gpu):
    device = bs.Run(noisy_task(), steps=1, batch_size=2).progress.hardware.partition(",")[0]

    def train(batches, model, log, steps):
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        for step, (inputs, targets) in zip(range(steps), batches, strict=False):
            inputs, targets = inputs.to(device), targets.to(device)
            errors = model(inputs)[:, 0] - targets
            loss = (errors.square() + (errors * inputs[:, 1]).square().sqrt()).mean()
            loss.backward()
            log(loss=loss)
            if step % accumulate == accumulate - 1:
                optimizer.step()
                optimizer.zero_grad()
        return copy_of(model)

    def model():
        layers = noisy_task().model
        layers[2].p = 0
        return layers.to(device)

    data = points(120)
    data.tensors[1 if spoil == "loss" else 0][(45,) if spoil == "loss" else (45, 1)] = (
        torch.nan if spoil == "loss" else 0
    )
    expected = train(DataLoader(data, 4), model(), dict, 11)
    with pytest.raises(bs.TrainingError) as caught, bs.watch(watched := model(), DataLoader(data, 4)) as run:
        train(run.batches(), watched, run.log, 30)
    assert (run.step, [each.index for each in caught.value.fault.samples]) == (11, [45])
    torch.testing.assert_close(copy_of(watched), expected)
    assert run.batch(3).is_original
    assert run.shapes(3).error is None


@on_gpus
def test_a_watched_loop_reads_its_own_history_and_newest_batch_as_on_a_cpu():
    task = noisy_task()
    device = bs.Run(task, steps=1, batch_size=2).progress.hardware.partition(",")[0]
    optimizer = torch.optim.SGD(task.model.parameters(), 0.01, fused=True)
    with bs.watch(task.model, DataLoader(points(40), 4)) as run:
        for step, batch in enumerate(run.batches()):
            assert run.step == step
            if step in (5, 8):
                assert len(run.history["loss"].values) == step if step == 5 else run.batch().step == step
            loss = squared_error(task.model, [each.to(device) for each in batch]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log(loss=loss)
    assert not hasattr(optimizer, "found_inf")


@on_gpus
def test_the_command_checks_the_gpu_and_prints_a_table(capsys):
    assert main(["check-gpu", "--quick"]) == 0, capsys.readouterr().out
    rows = [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines()[4:]]
    assert rows == [
        [f"| {name}", "ok"] for name in ("training", "a fault", "a resume", "a watched loop", "speed")
    ]


@pytest.mark.simulated
@pytest.mark.devices("cuda")
def test_the_command_reports_a_gpu_that_fails(gpu, capsys):
    def no_convolutions(name, _args):
        if name == "convolution":
            raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED")

    gpu.rules.append(no_convolutions)
    assert main(["check-gpu", "--quick"]) == 1
    table = capsys.readouterr().out
    assert "| training | **failed** | " in table
    assert "CUDNN_STATUS_NOT_INITIALIZED" in table
    assert "| a resume | ok |" in table


def test_the_command_says_that_there_is_no_gpu(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check-gpu"])
    assert "torch sees no GPU" in capsys.readouterr().err
