"""The reader debugger, which steps through a sample's transforms one stage at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ..data.rng import derive_seed
from ..data.sampler import BatchSpec
from ..data.stage_trace import StageRecord, StageTracer
from ..replay.replay import Replay
from ..replay.standalone import replay_of
from ..utils.display import views
from ..utils.messages import counted, error_text, listed, say, table
from ..utils.sample_ref import SampleRef
from ..utils.snapshot import snapshot
from ..values.changes import changes
from ..values.depiction import Depiction
from .batch import changed_batch_warning
from .inspector import Inspector
from .profile import Profile, profile_of
from .sample_stages import SampleStages


def reader(task_or_dataset: Any, index: int = 0, *, split: str = "train", seed: int = 0) -> "ReaderDebugger":
    """Opens the reader debugger at a sample. Each sample is a step of its own, in the dataset's order."""
    replay = replay_of(task_or_dataset, batch_size=1, seed=seed)
    if index not in range(size := len(replay.reader(split).dataset)):
        raise IndexError(f"There is no sample {index!r}: they go from 0 to {size - 1:,}.")
    return ReaderDebugger(replay, index, split=split)


class ReaderDebugger(Inspector):
    """A cursor at one stage of one sample of one step. The methods that move it return it.

    Attributes:
        position: The index of the current `stage` in `stages`.
        draws: How often the sample has been drawn again. At 0 it is as in training.
    """

    def __init__(
        self, replay: Replay, step: int | None, sample: int | SampleRef = 0, split: str = "train"
    ) -> None:
        self._replay, self._split = replay, split
        self.on_move: list[Callable[[], None]] = []
        self.position = 0
        self._go(replay.checked(step) if split == "train" else step or 0, sample, draws=0)
        if self.stages[-1].error:
            self.position = len(self.stages) - 1

    # The current position

    @property
    def sample(self) -> SampleRef:
        return self.samples[self.row]

    @property
    def stages(self) -> list[StageRecord]:
        """The sample's stages, each with its `name`, `before`, `after`, `seconds` and `error`.

        From collate on, `before` and `after` are batches.
        """
        return self._traced.records

    @property
    def stage(self) -> StageRecord:
        return self.stages[self.position]

    @property
    def changes(self) -> list[str]:
        """What the stage did, in words."""
        return self._changes(self.position)

    @property
    def drawn(self) -> list[SampleRef]:
        """The other samples that the stage drew on."""
        return list(map(self._traced.reader.sample_ref, self.stage.drawn_indices))

    def depict(self) -> tuple[Depiction, Depiction]:
        """The sample before and after the stage."""
        return self._traced.depict(self.position)

    # Moving

    def forward(self) -> "ReaderDebugger":
        return self.go(stage=min(self.position + 1, len(self.stages) - 1))

    def back(self) -> "ReaderDebugger":
        return self.go(stage=max(self.position - 1, 0))

    def go(
        self,
        *,
        step: int | None = None,
        sample: int | SampleRef | None = None,
        stage: int | str | None = None,
    ) -> "ReaderDebugger":
        """Moves to another step, sample or stage.

        `sample` is a place in the step's batch, or one of its `samples`; `stage` a number or a name.
        """
        if step is not None or sample is not None:
            self._go(self.step if step is None else self._replay.checked(step), sample or 0, draws=0)
        if stage is not None:
            self.position = self._position_of(stage)
        for listener in self.on_move:
            listener()
        return self

    def redraw(self, seed: int | None = None) -> "ReaderDebugger":
        """Reads the sample again under another seed. Seed 0 is training's own."""
        self._go(self.step, self.row, self.draws + 1 if seed is None else seed)
        return self.go()  # which updates the views

    def until(self, condition: Callable[[Any], object] | None = None) -> "ReaderDebugger | None":
        """Goes on, through stages, samples and steps, until one raises or `condition(sample)` holds.

        Returns `None`, and stays where it was, if neither happens within an epoch. A sample's form changes
        on its way, so stages at which the condition itself raises are passed over.
        """
        size, has_worked, last_error = self._replay.epoch_size(self._split), False, None

        def is_met(sample: Any) -> bool:
            nonlocal has_worked, last_error
            try:
                holds = condition is not None and bool(condition(snapshot(sample)))
            except Exception as error:
                last_error = error
                return False
            has_worked = True
            return holds

        with self._replay.hold_model(), views().progress("Reading", size) as advance:
            for number, (step, row, traced_sample) in enumerate(islice(self._samples_from_here(), size + 1)):
                first = self.position + 1 if number == 0 else 0
                if (position := traced_sample.first_where(is_met, first)) is not None:
                    self._go(step, row, self.draws)
                    return self.go(stage=position)
                advance(number > 0)
        if last_error and not has_worked:
            raise last_error
        say(f"No stage raised{' or met the condition' if condition else ''} in {counted(size, 'sample')}.")
        return None

    # Debugging and profiling

    def debug(self, debugger: Any = None) -> None:
        """Steps into the stage under `pdb`, with the input and the random state that it had in training."""
        self._traced.debug(self.position, debugger or views().debugger())

    def profile(self, samples: int = 64) -> Profile:
        """Times each stage on about that many samples, from this step on."""
        specs: list[BatchSpec] = []
        for spec in self._specs():
            specs.append(spec)
            if sum(len(each.indices) for each in specs) >= min(samples, self._replay.epoch_size(self._split)):
                break
        return profile_of(self._replay, self._traced.reader, specs)

    @property
    def is_in_a_run(self) -> bool:
        return self._replay.source.is_run

    @property
    def title(self) -> str:
        step = f"Step {self.step:,}, sample {self.row} of its batch: " if self.is_in_a_run else ""
        return f"{step}{self.sample}" + (f", drawn again under seed {self.draws}" if self.draws else "")

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.draws or self._split != "train" or self._traced.is_original() is not False:
            return ()
        return (changed_batch_warning(self.step),)

    def _text(self) -> str:
        rows = []
        for place, record in enumerate(self.stages):
            first, *more = self._changes(place) or [""]
            marker = "→" if place == self.position else ""
            rows.append((marker, record.title, f"{record.seconds * 1000:.2f}", first))
            rows += [("", "", "", line) for line in more]
        return "\n".join([self.title, *self.warnings, *table([("", "stage", "ms", "what it did"), *rows])])

    def _changes(self, position: int) -> list[str]:
        record = self.stages[position]
        sources = list(map(self._traced.reader.sample_ref, record.drawn_indices))
        drawn = [f"drew on {listed(sources, 16)}"] if sources else []
        if record.error:
            return [f"raised {error_text(record.error)}", *drawn]
        if isinstance(record.after, Depiction):
            return list(record.after.text)
        if record.before is None or position == self._traced.collated_at:
            return [str(field) for field in self._replay.field_types.summaries(record.after)[:12]]
        return drawn + changes(record.before, record.after, self._replay.field_types) or ["nothing"]

    def _go(self, step: int, sample: int | SampleRef, draws: int) -> None:
        reader, spec = self._reader(draws), self._replay.spec(step, self._split)
        samples = tuple(map(reader.sample_ref, spec.indices))
        if sample not in (samples if isinstance(sample, SampleRef) else range(len(samples))):
            raise IndexError(
                f"Step {step:,} has {counted(len(samples), 'sample')}, and {sample} is not one of them."
            )
        row = samples.index(sample) if isinstance(sample, SampleRef) else sample
        self._traced = SampleStages(self._replay, reader, spec, row, {})
        self.step, self.samples, self.row, self.draws = step, samples, row, draws
        self.position = min(self.position, len(self.stages) - 1)

    def _reader(self, draws: int) -> Any:
        """The reader, with another seed if the sample has been drawn again."""
        reader = self._replay.reader(self._split)
        return replace(reader, seed=derive_seed(reader.seed, "again", draws)) if draws else reader

    def _specs(self) -> Iterator[BatchSpec]:
        """Yields the specs from this step on, without end: after the last step comes the first."""
        step = self.step
        while True:
            yield self._replay.spec(step, self._split)
            step = (step + 1) % self._replay.steps(self._split)

    def _samples_from_here(self) -> Iterator[tuple[int, int, SampleStages]]:
        """Yields the step, row and stages of each sample, from the current one on."""
        reader, first = self._reader(self.draws), self.row
        for spec in self._specs():
            shared: dict[int, StageTracer] = {}
            for row in range(first, len(spec.indices)):
                yield spec.step, row, SampleStages(self._replay, reader, spec, row, shared)
            first = 0

    def _position_of(self, stage: int | str) -> int:
        names = [record.name for record in self.stages]
        if stage not in (names if isinstance(stage, str) else range(-len(names), len(names))):
            raise ValueError(f"There is no stage {stage!r}. This sample went through: {', '.join(names)}.")
        return names.index(stage) if isinstance(stage, str) else stage % len(names)
