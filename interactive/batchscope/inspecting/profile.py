"""Where the reader's time goes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..notices import counted
from ..reading.order import Request
from ..reading.reader import Reader
from ..reading.walk import Walk
from ..tables import table

if TYPE_CHECKING:
    from ..training.replay import Replay


@dataclass(frozen=True, repr=False)
class Profile:
    """`seconds` has each stage's time for one sample. A stage that draws others pays for reading them."""

    seconds: dict[str, float]
    samples: int
    model_seconds: float | None  # for one sample, in the newest steps
    waiting_share: float | None

    @property
    def slowest(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)

    @property
    def verdict(self) -> str:
        total = sum(self.seconds.values())
        said = (
            f"One process reads {1 / total:,.0f} samples a second, "
            f"and {self.slowest} takes {self.seconds[self.slowest] / total:.0%} of that time."
        )
        if not self.model_seconds or self.waiting_share is None:
            return said
        starves = f": {self.slowest} starves it" if self.waiting_share > 0.25 else ""
        return (
            f"{said} The model could take {1 / self.model_seconds:,.0f}, "
            f"and waits {self.waiting_share:.0%} of the time{starves}."
        )

    def __repr__(self) -> str:
        total = sum(self.seconds.values())
        rows = [(name, f"{time * 1000:.3f}", f"{time / total:.0%}") for name, time in self.seconds.items()]
        heads = "stage", f"ms each, over {counted(self.samples, 'sample')}", "share"
        return "\n".join([*table([heads, *rows]), self.verdict])


def profile_of(replay: "Replay", reader: Reader, requests: list[Request]) -> Profile:
    seconds: defaultdict[str, float] = defaultdict(float)
    with replay.reading():
        Walk(reader, requests[0], copies=False).through_sample(
            requests[0].parts[0][0]
        )  # first calls are slow
        for request in requests:
            for slots in request.parts:
                walks = [Walk(reader, request, copies=False).through_sample(slot) for slot in slots]
                if replay.collates:
                    walks.append(Walk(reader, request, copies=False).through_batch(slots))
                for stop in (stop for stops in walks for stop in stops):
                    seconds[stop.title] += stop.seconds
    samples = sum(len(request.indices) for request in requests)
    return Profile({name: total / samples for name, total in seconds.items()}, samples, *replay.pace())
