"""Counts what a run does on the simulated device, once it is under way."""

from collections import Counter

from batchscope.session.observer import Observer

_WARM_UP = 5


class _Counts(Observer):
    def __init__(self, gpu):
        self._gpu, self.at = gpu, {}

    def before_step(self, step):
        self.at[step] = Counter(self._gpu.ops), Counter(self._gpu.waits)


def counts_in_steps(gpu, run, steps):
    """Trains, and returns the ops and the waits of that many steps, with what comes between them."""
    run._session.add_observer(counts := _Counts(gpu))
    first = run.step + _WARM_UP
    run.train(_WARM_UP + steps + 1)
    return tuple(
        after - before for before, after in zip(counts.at[first], counts.at[first + steps], strict=True)
    )
