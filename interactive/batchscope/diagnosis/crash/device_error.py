"""Diagnoses a CUDA device-side assert, after which the GPU is unusable, by replaying on the CPU."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from ...data.sampler import BatchSpec, sequential_specs
from ...replay.replay import Replay
from ...task.cpu_backup import CpuBackup
from ...task.device import Hardware
from ...task.layers import Weights
from ..diagnose import diagnose
from ..incident import Incident
from ..records import Diagnosis
from ..trial import Deadline, DeadlineExceeded, Trial
from ..wording import Evidence

Suspect = tuple[str, BatchSpec]  # a split, and one of its batches


def diagnose_device_error(
    replay: Replay,
    incident: Incident,
    suspects: Iterable[Suspect],
    deadline: Deadline,
    backup: CpuBackup,
    weights: Weights,
) -> Diagnosis:
    """Tries the batches that the GPU may have been given, since it reports an error late."""
    cpu = torch.device("cpu")
    hardware = Hardware(cpu, "fp32", False, (cpu,))
    with backup.on_the_cpu(weights):
        found = diagnose_first_error(replace(replay, hardware=hardware), suspects, deadline)
    diagnosis = found or Diagnosis.of(incident)
    diagnosis.kind = "device"
    diagnosis.step = incident.step if diagnosis.step is None else diagnosis.step
    diagnosis.add(*(() if found else [Evidence.NOT_FOUND_ON_CPU()]), Evidence.GPU_UNUSABLE())
    return diagnosis


def diagnose_first_error(replay: Replay, suspects: Iterable[Suspect], deadline: Deadline) -> Diagnosis | None:
    """Diagnoses the first of those batches that raises."""
    with suppress(DeadlineExceeded):
        for split, spec in suspects:
            for part, slots in enumerate(spec.parts):
                trial = Trial(replay, replay.reader(split), spec, deadline, part)
                error = (attempt := trial.attempt(slots)).model_error
                # An error about a device comes from a tensor that is still on the GPU.
                if error is not None and not re.search(r"CUDA error|same device", str(error)):
                    incident = trial.incident(attempt, spec.step if split == "train" else None)
                    return diagnose(replay, incident, Deadline(deadline.seconds))
    return None


def suspects_of(replay: Replay, steps: range, evaluated: int | None) -> Iterator[Suspect]:
    """Yields the batches that may have failed an assert, likeliest first.

    After those that training or evaluation had begun come those that a check may have tried.

    Args:
        evaluated: The first index of the newest validation batch, if the error came in an evaluation.
    """
    size = 0 if replay.task.val is None else len(replay.task.val)
    val = list(sequential_specs(size, replay.samples_per_pass, replay.skipped("val")))
    begun = [] if evaluated is None else [spec for spec in val if spec.indices[0] <= evaluated]
    yield from (("val", spec) for spec in reversed(begun))
    yield from (("train", replay.spec(step)) for step in steps if step < replay.steps())
    yield from (("val", spec) for spec in val[len(begun) :])
    later = range(steps.stop, min(steps.start + replay.steps_per_epoch(), replay.steps()))
    yield from (("train", replay.spec(step)) for step in later)
