"""Times each stage of data loading, to find the bottleneck."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from ..data.reader import Reader
from ..data.sampler import BatchSpec
from ..data.stage_trace import StageTracer
from ..replay.replay import Replay
from ..store.pace import STARVED, Pace
from ..utils.messages import counted, table


@dataclass(frozen=True, repr=False)
class Profile:
    """The time that each stage of data loading takes.

    `seconds` has each stage's time for one sample. A stage that draws others pays for reading them.
    """

    seconds: dict[str, float]
    samples: int
    pace: Pace | None  # of the run's newest steps
    batch_size: int

    @property
    def slowest(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)

    @property
    def verdict(self) -> str:
        """A summary that names the slowest stage, and says whether the model has to wait for it."""
        total = sum(self.seconds.values())
        lines = (
            f"One process reads {1 / total:,.0f} samples a second, "
            f"and {self.slowest} takes {self.seconds[self.slowest] / total:.0%} of that time."
        )
        if (pace := self.pace) is None or pace.waiting_share >= 1:
            return lines
        speed = self.batch_size / (pace.step_seconds * (1 - pace.waiting_share))
        starves = f": {self.slowest} starves it" if pace.waiting_share > STARVED else ""
        waits = f"waits {pace.waiting_share:.0%} of the time{starves}"
        return f"{lines} The model could take {speed:,.0f}, and {waits}."

    def __repr__(self) -> str:
        total = sum(self.seconds.values())
        rows = [(name, f"{time * 1000:.3f}", f"{time / total:.0%}") for name, time in self.seconds.items()]
        heads = "stage", f"ms each, over {counted(self.samples, 'sample')}", "share"
        return "\n".join([*table([heads, *rows]), self.verdict])


def profile_of(replay: Replay, reader: Reader, specs: list[BatchSpec]) -> Profile:
    """Times the reader's stages on those batches."""
    seconds: defaultdict[str, float] = defaultdict(float)
    timer = partial(StageTracer, reader, copies=False)
    with replay.reading():
        timer(specs[0]).trace_sample(specs[0].parts[0][0])  # a warm-up, since first calls are slow
        for spec in specs:
            for slots in spec.parts:
                records = [record for slot in slots for record in timer(spec).trace_sample(slot)]
                if replay.collates:
                    records += timer(spec).trace_batch(slots)
                for record in records:
                    seconds[record.title] += record.seconds
    samples = sum(len(spec.indices) for spec in specs)
    return Profile(
        {name: total / samples for name, total in seconds.items()},
        samples,
        replay.source.pace(),
        replay.sampler.batch_size,
    )
