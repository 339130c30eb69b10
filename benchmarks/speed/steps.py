"""The time of a training step of about 1 ms in a script, under `bs.Run` and under `bs.watch`."""

import tempfile
from collections.abc import Iterator

from torch.utils.data import TensorDataset

from .lines import ResultRow, Setting, figure, ratios
from .mlp import MlpLoops

LIGHTNING = "Lightning records every 50th loss, and batchscope every one."


def in_a_script(setting: Setting) -> Iterator[ResultRow]:
    contest = MlpLoops()
    with tempfile.TemporaryDirectory() as folder:
        loops = {"ours": contest.run(folder).train, "bare": contest.bare(), "Lightning": contest.lightning()}
        seconds = contest.clock.in_turns(loops, *setting.size((21, 1000, 50), (2, 20, 2)))
    yield against_bare("A 1 ms step, in a script", seconds, 1.2, LIGHTNING)
    contest = MlpLoops(dataset=TensorDataset)
    with tempfile.TemporaryDirectory() as folder:
        loops = {"ours": contest.run(folder).train, "bare": contest.bare()}
        seconds = contest.clock.in_turns(loops, *setting.size((21, 1000, 50), (2, 20, 2)))
    yield against_bare("The same on a `TensorDataset`", seconds, 1.2, "batchscope takes its rows in one go.")


def watched(setting: Setting) -> Iterator[ResultRow]:
    contest = MlpLoops()
    loops = {"ours": contest.watched(), "bare": contest.bare()}
    seconds = contest.clock.in_turns(loops, *setting.size((21, 1000, 50), (2, 20, 2)))
    yield against_bare(
        "A 1 ms step of a bare loop, inside `bs.watch`", seconds, 1.25, "Both read through one `DataLoader`."
    )


def against_bare(measure: str, seconds: dict[str, list[float]], most: float, note: str) -> ResultRow:
    """Builds the table's line that compares batchscope's step, and any peer's, with the bare loop's."""
    ours, bare = seconds["ours"], seconds["bare"]
    peers = [
        f"{name} {figure(ratios(times, bare), '×')}"
        for name, times in seconds.items()
        if name not in ("ours", "bare")
    ]
    theirs = "; ".join([f"Bare loop {figure(bare, 'ms', 1000)}", *peers])
    return ResultRow(measure, figure(ours, "ms", 1000), theirs, ratios(ours, bare), most=most, note=note)
