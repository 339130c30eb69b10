"""Runs a user's code under `pdb`."""

from collections.abc import Callable
from typing import Any

from ..utils.messages import error_text
from ..utils.source_lines import frames_of, users_frame

_SKIPPED_MODULES = {
    "batchscope.data.*",
    "batchscope.inspecting.*",
    "batchscope.tracing.*",
    "batchscope.utils.torch_private",
    "torch.nn.modules.module",
}


def step_into(debugger: Any, call: Callable[[], object]) -> None:
    """Runs `call` under the debugger, which stops at the first line of users' code and at an error."""
    debugger.nosigint = True  # or after `continue`, every later Ctrl-C would open pdb
    debugger.skip = {*(debugger.skip or ()), *_SKIPPED_MODULES}
    try:
        debugger.runcall(call)
    except Exception as error:
        post_mortem(debugger, error)


def post_mortem(debugger: Any, error: BaseException) -> None:
    """Debugs an error, from the innermost frame that is not a library's. `down` goes further in."""
    frames, own = frames_of(error), users_frame(error)
    debugger.nosigint = True
    debugger.message(error_text(error))
    debugger.reset()
    if own is not None and own is not frames[-1]:
        debugger.cmdqueue.append(f"up {len(frames) - 1 - frames.index(own)}")
    debugger.interaction(None, error.__traceback__)
