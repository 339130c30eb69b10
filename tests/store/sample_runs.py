"""The small runs that each release freezes in `formats/`.

They use public names only, and are never changed: the tests resume a release's folders with this code.
A new kind of run is added beside them.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs

STEPS, FROZEN_AT = 8, 5
BAD_SAMPLE = 3
TEXTS = ["rice is good", "a late goal", "soup and bread", "the team won", "tea is hot", "ball and match"]
NAMES = [["Ann", "Lee", "left"], ["we", "saw", "Bo"], ["Bo", "Wu", "met", "Ann"], ["nobody", "came"]]
TAGS = [["B-PER", "I-PER", "O"], ["O", "O", "B-PER"], ["B-PER", "I-PER", "O", "B-PER"], ["O", "O"]]


def points(count):
    """Exact in binary, so that a batch's checksum is the same on every processor."""
    inputs = (torch.arange(count * 4).reshape(count, 4) * 7 % 16 - 8) / 8
    return TensorDataset(inputs, inputs[:, 0] - 2 * inputs[:, 1])


def scenes():
    images = np.zeros((4, 32, 32, 3), np.uint8)
    boxes = [(2 + 3 * number, 4, 14 + 4 * number, 20 + 2 * number) for number in range(4)]
    for number, (left, top, right, bottom) in enumerate(boxes):
        images[number, top:bottom, left:right, number % 2] = 255
    return [bs.detection.Sample(images[number], [boxes[number]], [number % 2]) for number in range(4)]


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))


def squared_error(model, batch):
    return F.mse_loss(model(batch[0])[:, 0], batch[1], reduction="none")


def shift(sample, context):
    return sample[0] + int(context.rng.integers(3)) / 8, sample[1]


def own_task():
    return bs.Task(network(), points(12), squared_error, val=points(4), transforms=[shift])


def task_with_a_bad_sample():
    dataset = points(12)
    dataset.tensors[1][BAD_SAMPLE] = float("nan")
    return bs.Task(network(), dataset, squared_error)


def yolov3():
    flip, classes = bs.detection.transforms.Flip(), ["red", "green"]
    return bs.detection.yolov3(
        scenes(), scenes(), backbone="tiny", width=1 / 32, size=32, classes=classes, augment=[flip]
    )


def classifier():
    dataset = bs.sequence.dataset(TEXTS * 2, ["food", "sport"] * 6)
    return bs.sequence.classifier(dataset, dataset, embedding=4, hidden=6)


def tagger():
    dataset = bs.sequence.dataset(NAMES * 2, TAGS * 2)
    return bs.sequence.tagger(dataset, dataset, embedding=4, hidden=4)


def watched_task():
    return bs.Task(network(), points(12), squared_error)


TASKS = {
    "own_task": own_task,
    "skipped": task_with_a_bad_sample,
    "yolov3": yolov3,
    "classifier": classifier,
    "tagger": tagger,
    "watched": watched_task,
}


def run_of(name, folder, **options):
    if name == "own_task":
        options |= {"updates": bs.Updates(micro_batch=2, ema=0.9), "schedule": bs.schedules.Cosine(warmup=2)}
    return bs.Run(
        TASKS[name](),
        steps=STEPS,
        batch_size=4,
        lr=0.2 if name == "tagger" else 0.01,  # or it would tag nothing yet
        workers=0,
        device="cpu",
        precision="fp32",
        evaluation=bs.Evaluation(every=FROZEN_AT),
        checkpoints=bs.Checkpoints(every=100, keep=1),
        folder=folder,
        **options,
    )


def write(name, folder):
    """Trains the run up to the step at which it is frozen."""
    if name == "watched":
        return _watch(folder)
    run = run_of(name, folder, preflight=False)
    if name == "own_task":
        run.train(2)
        run.set(lr=0.02)
    try:
        run.train(FROZEN_AT - run.step)
    except bs.TrainingError:
        run.skip()
        run.train(FROZEN_AT - run.step)
    return run


def _watch(folder):
    task = watched_task()
    optimizer = torch.optim.SGD(task.model.parameters(), lr=0.01)
    with bs.watch(task.model, DataLoader(task.train, batch_size=4, shuffle=True), folder, epochs=2) as run:
        for epoch in range(2):
            for batch in run.batches():
                loss = squared_error(task.model, batch).mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                run.log(loss=loss)
            run.log(accuracy=epoch / 2)
    return run


def watch_with_checkpoints(folder, stop_at=None):
    """The loop of `formats/2-watched-with-checkpoints`, which was interrupted at step 4."""
    model, loader = network(), DataLoader(points(12), batch_size=4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    state = {"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), "seen": np.zeros(1)}
    with bs.watch(model, loader, folder, resume=True, checkpoint=state, layers_every=0) as run:
        for _ in run.epochs(3):
            for batch in run.batches():
                if run.step == stop_at:
                    raise KeyboardInterrupt
                loss = squared_error(model, batch).mean() / (1 + state["seen"].item())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                state["seen"] += 1 / 1024
                run.log(loss=loss)
            state["scheduler"].step()
    return run


def predictions(name, folder):
    """What the saved model gives for fixed inputs, as numbers. A watched loop has saved no model."""
    if name == "watched":
        return []
    if name == "yolov3":
        (found,) = bs.load_model(folder).predict([scenes()[0].image], confidence=0.0, most=3)
        return found.scores.tolist()
    if name == "classifier":
        return [result.score for result in bs.load_model(folder).predict(TEXTS)]
    if name == "tagger":
        known = ["O", "B-PER", "I-PER"]
        return [known.index(tag) for result in bs.load_model(folder).predict(NAMES) for tag in result.tags]
    model = network().eval()
    model.load_state_dict(bs.open_run(folder).weights())
    return model(points(4).tensors[0])[:, 0].tolist()


def contents(name, folder):
    """What a user can read from the folder, as plain values."""
    run = bs.open_run(folder, TASKS[name]())
    progress = run.progress
    return {
        "place": [run.state, run.step, progress.steps, progress.steps_per_epoch, progress.epoch],
        "history": {key: [each.steps.tolist(), each.values.tolist()] for key, each in run.history.items()},
        "faults": [
            [fault.kind, fault.step, fault.headline, list(fault.notes), list(map(str, fault.samples))]
            for fault in run.faults
        ],
        "skipped": [sample.index for sample in run.skipped],
        "exhibits": [[each.name, each.text, each.png is not None, each.table] for each in run.exhibits],
        "batches": [[sample.index for sample in run.batch(step).samples] for step in range(run.step)],
    }
