"""The `@check` decorator, and what a check may yield or raise."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from functools import cache
from importlib import import_module
from inspect import cleandoc
from pkgutil import iter_modules
from typing import Any, TypeVar

from ...utils.fault import Fault
from ...utils.messages import error_text

Results = Iterator[Fault | str]  # faults, and remarks on what is no bug
F = TypeVar("F", bound=Callable[[Any], Results])


class CannotCheck(Exception):  # noqa: N818
    """A check lacks what it needs. The message says what, and the report lists the check as not done."""


class NotApplicable(CannotCheck):
    """A check is for another kind of model, so the report leaves it out."""


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turns an error of the user's model, loss or optimizer into a reason why a check can't be made."""
    try:
        yield
    except Exception as error:
        raise CannotCheck(f"{doing} raised {error_text(error)}") from error


class Rank(IntEnum):
    """How surely a check's fault is the cause. A report is in this order."""

    CAUSE = auto()  # it sees the bug itself
    SETTING = auto()  # a copy learns with another setting
    WORKAROUND = auto()  # a copy learns with a setting that makes up for many bugs
    SYMPTOM = auto()  # it sees what a bug has led to
    OUTCOME = auto()  # it sees only that the run does not learn


class When(Flag):
    """The moments at which a check runs during training, for `run.findings`."""

    NEVER = 0
    EARLY = auto()  # once, on a few rebuilt batches
    PERIODICALLY = auto()  # from what the run has recorded, with no pass through the model
    EVALUATED = auto()  # after the first evaluation, and after the first with a score that is not finite


@dataclass(frozen=True)
class Check:
    """A function from `Evidence` to faults and remarks. Its name is the kind of its faults.

    Args:
        claim: What holds if it finds nothing.
        needs_run: It looks at how the run has gone, so `bs.check` leaves it out.
    """

    function: Callable[[Any], Results]
    claim: str
    rank: Rank
    finding: When
    needs_run: bool

    @property
    def kind(self) -> str:
        return self.function.__name__

    @property
    def is_a_trial(self) -> bool:
        """Whether it only trains copies, which is slow, and tells nothing once a bug has been seen."""
        return self.rank in (Rank.SETTING, Rank.WORKAROUND)

    @property
    def description(self) -> str:
        return " ".join(cleandoc(self.function.__doc__ or "").split())


_checks: dict[str, Check] = {}


def check(
    claim: str, rank: Rank = Rank.CAUSE, *, finding: When = When.NEVER, needs_run: bool = False
) -> Callable[[F], F]:
    """Registers a check. Its docstring is its entry in the manual."""

    def register(function: F) -> F:
        _checks[function.__name__] = Check(function, claim, rank, finding, needs_run)
        return function

    return register


@cache
def all_checks() -> list[Check]:
    """Returns the checks of every module in `checks/`, by module and then in the order of the source."""
    package = import_module(".checks", __package__)
    for module in iter_modules(package.__path__):
        import_module(f".{module.name}", package.__name__)
    return sorted(_checks.values(), key=lambda each: each.function.__module__)


def fault(headline: str, *notes: str, help: str | Iterable[str], **where: Any) -> Fault:
    """Builds a check's fault, without any empty notes. Its kind is filled in from the check."""
    advice = (help,) if isinstance(help, str) else tuple(help)
    return Fault(
        kind="", severity="warning", headline=headline, notes=tuple(filter(None, notes)), help=advice, **where
    )
