"""An error on its way to another process, where pickle alone would lose its traceback and its cause."""

import pickle
import traceback
from dataclasses import dataclass


class RemoteError(Exception):
    """The traceback that another process saw, as the cause of what it raised."""


@dataclass
class Portable:
    chain: list[BaseException]
    traceback: str

    @classmethod
    def of(cls, error: BaseException, with_cause: bool = False) -> "Portable":
        chain = [error, error.__cause__] if with_cause and error.__cause__ else [error]
        return cls(list(map(_picklable, chain)), "".join(traceback.format_exception(chain[-1])))

    def error(self) -> BaseException:
        for error, cause in zip(
            self.chain, [*self.chain[1:], RemoteError("\n" + self.traceback)], strict=True
        ):
            error.__cause__ = cause
        return self.chain[0]


def _picklable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
