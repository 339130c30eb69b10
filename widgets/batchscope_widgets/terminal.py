"""The view of a run in a terminal: a progress bar, and a line for each evaluation and each finding."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from batchscope.session.base_run import BaseRun
from batchscope.session.summary import scores_of
from batchscope.session.view import View
from batchscope.utils.fault import Fault
from batchscope.utils.messages import printable, say

from .status import finding_line, skipped_text, smoothed_loss

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"
_SECONDS_BETWEEN_SCORES = 1.0


class TerminalView(View):
    """Draws a tqdm bar on stderr."""

    def __init__(self, run: BaseRun) -> None:
        self._run = run
        self._bar: Any = None
        self._scored_step = -1
        self._told = set(run.findings)  # those of a resumed run have had their line
        self._on_a_new_line = self._will_raise = True
        self._next_bar = self._next_scores = 0.0

    def show(self) -> None:
        print(repr(self._run))

    @contextmanager
    def training(self, wait: bool, goal: float) -> Iterator[None]:
        self._will_raise = wait
        if self._bar is None:
            self._scored_step = self._newest_evaluation()
        yield

    def on_poll(self) -> None:
        with tqdm.get_lock():
            if self._run.state != "running":
                return
            # A watched loop tells its length only as its first epoch begins.
            if time.monotonic() >= self._next_bar and (self._run.step or not self._run.progress.has_no_end):
                self._draw()
                self._next_bar = time.monotonic() + (0.2 if sys.stderr.isatty() else 30)  # else a log file
            if time.monotonic() >= self._next_scores:
                self._write_scores()
            self._write_findings()

    def during_evaluation(self) -> None:
        self.on_poll()

    def on_stop(self) -> None:
        with tqdm.get_lock():
            self._write_scores()
            self._write_findings()
            self._draw()
            self._bar.close()
            self._bar, self._next_bar, self._on_a_new_line = None, 0.0, True
            fault = None if self._will_raise else self._run.fault
            for news in filter(None, [skipped_text(self._run), *self._run._caveats, fault]):
                say(str(news))

    def _draw(self) -> None:
        progress = self._run.progress
        epoch = f"epoch {progress.epoch}" + ("" if progress.is_open_ended else f"/{progress.epochs}")
        if self._bar is None:
            self._bar = _Bar(
                total=progress.steps,
                initial=progress.step,
                desc=epoch,
                bar_format=_FORMAT,
                dynamic_ncols=True,
            )
        facts = list(filter(None, [progress.doing, progress.evaluation_text]))
        facts += [f"{name} {value:.4g}" for name, value in smoothed_loss(self._run).items()]
        if progress.samples_per_second:
            facts.append(f"{progress.samples_per_second:,.0f} samples/s")
        self._bar.total, self._bar.n, self._bar.desc = progress.steps, progress.step, epoch
        self._bar.set_postfix_str(", ".join(facts))
        self._on_a_new_line = False

    def _write_scores(self) -> None:
        history, step = self._run.history, self._newest_evaluation()
        if step > self._scored_step:
            values = {name: history.at(name, step) for name in scores_of(self._run)}
            scores = "  ".join(f"{name} {value:.4g}" for name, value in values.items() if value is not None)
            if scores:
                self._write(printable(f"step {step + 1:,}: {scores}"))
            self._scored_step, self._next_scores = step, time.monotonic() + _SECONDS_BETWEEN_SCORES

    def _write_findings(self) -> None:
        for finding in self._run.findings:
            if finding not in self._told:
                self._told.add(finding)
                self._write(finding_line(finding))

    def _write(self, line: str) -> None:
        if sys.stderr.isatty():
            _Bar.write(line, file=sys.stderr)
        else:  # tqdm would repeat the bar in the log
            say(line if self._on_a_new_line else f"\n{line}")
            self._on_a_new_line = True

    def _newest_evaluation(self) -> int:
        scores = map(self._run.history.latest, scores_of(self._run))
        return max((latest[0] for latest in scores if latest), default=-1)


@contextmanager
def progress_bar(doing: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Shows a bar, and yields the function that advances it.

    The bar appears only if the work takes a while, and leaves nothing behind.
    """
    with _Bar(desc=doing, total=total, unit=f" {unit}", delay=1, leave=False, disable=None) as bar:
        yield bar.update


def new_headlines() -> Callable[[Sequence[Fault]], None]:
    """Returns a function that writes above the bar the headline of each kind of fault that it first sees."""
    told = set[tuple[str, str | None]]()

    def tell(faults: Sequence[Fault]) -> None:
        for fault in faults:
            if (fault.kind, fault.stage) not in told and sys.stderr.isatty():
                _Bar.write(f"found so far: {printable(fault.headline)}", file=sys.stderr)
            told.add((fault.kind, fault.stage))

    return tell


class _Bar(tqdm):  # type: ignore[type-arg]
    """A bar without tqdm's monitor thread, which a process that forks workers must not have."""

    monitor_interval = 0
