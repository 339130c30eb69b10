"""All use of ipykernel's private or undocumented API, each behind a feature check.

Where a feature is missing, the views do without it. For example, buttons then wait until the cell returns.
"""

import inspect
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .main_thread import callbacks, is_main_thread

# A page that has been reloaded asks the first two before it shows any widget.
_HANDLED = ("kernel_info_request", "comm_info_request", "comm_open", "comm_msg", "comm_close")


def allows_stdin(kernel: Any) -> bool:
    """Whether the client that runs this cell can answer `input()`. True if the kernel doesn't say."""
    return getattr(kernel, "_allow_stdin", True)


class CommPump:
    """Delivers widgets' messages while a cell is still running.

    A kernel reads its next message only when the cell returns, and has no public way to do otherwise.
    So the waiting thread reads them itself.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel, (self._stream, self._replies) = kernel, _main_shell(kernel)
        self._delivering = False

    @property
    def can_deliver(self) -> bool:
        return self._stream is not None

    @property
    def can_deliver_here(self) -> bool:
        return self.can_deliver and is_main_thread()

    def deliver(self) -> list[str | None]:
        """Handles the widget messages that are waiting, and returns the types of all the messages that came.

        Every other message joins the kernel's own queue, so that Run All stays in order.
        """
        kinds: list[str | None] = []
        if self.can_deliver_here and not self._delivering:
            self._delivering = True
            try:
                callbacks.run()
                while self._stream.socket.poll(0):
                    with _uninterrupted(), callbacks.held():
                        kinds.append(self._dispatch(self._stream.socket.recv_multipart(copy=False)))
                    callbacks.run()
            finally:
                self._delivering = False
                # The socket signals only a change. Having polled it, this must pass on what is left in it.
                self._stream._rebuild_io_state()
        return kinds

    def _dispatch(self, frames: list[Any]) -> str | None:
        """Handles or queues one message, and returns its type."""
        session = self._kernel.session
        try:
            identities, parts = session.feed_identities(frames, copy=False)
            # Not `deserialize`: a message's signature is accepted once, and the kernel may yet need it.
            kind = session.unpack(parts[1].bytes)["msg_type"]
        except (ValueError, LookupError):  # the kernel also sends signals of its own this way
            kind = None
        if kind not in _HANDLED:
            self._stream._run_callback(self._stream._recv_callback, frames)
        elif kind == "comm_msg" and _must_wait(session.unpack(parts[4].bytes)):
            callbacks.call_soon(partial(self._handle, kind, identities, parts))
        else:
            self._handle(kind, identities, parts)
        return kind

    def _handle(self, kind: str, identities: Any, parts: list[Any]) -> None:
        kernel, message = self._kernel, None
        try:
            message = kernel.session.deserialize(parts, content=True, copy=False)
            handling = kernel.shell_handlers[kind](self._replies, identities, message)
            if inspect.iscoroutine(handling):  # those of the two requests, which await nothing
                with suppress(StopIteration):
                    handling.send(None)
        except Exception:  # any widget's handler, the user's too: report it as the kernel does, and train on
            kernel.log.exception("Exception in message handler:")
        if message is not None:
            kernel._publish_status("idle", "shell", parent=message)  # or the widget sends no more
            kernel._publish_status("busy", "shell")


def _must_wait(content: dict[str, Any]) -> bool:
    """Whether a message is a user's action whose callback might use the model, while that is in use."""
    is_action = content.get("data", {}).get("method") in ("custom", "update")
    return is_action and not callbacks.is_model_free and content["comm_id"] not in callbacks.urgent_widgets


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off a first interrupt until the block ends. Half a message, read or sent, jams the socket."""
    previous, frames = signal.getsignal(signal.SIGINT), []
    if not callable(previous):
        yield
        return

    def on_interrupt(number: int, frame: Any) -> None:
        frames.append(frame)
        if len(frames) > 1:  # a user's handler may hang
            previous(number, frame)

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if len(frames) == 1:
        previous(signal.SIGINT, frames[0])


def _main_shell(kernel: Any) -> tuple[Any, Any]:
    """Returns the main shell's stream and the socket for its replies, if the kernel has what is needed."""
    try:
        if router := getattr(kernel, "shell_channel_thread", None):  # ipykernel 7
            stream = router.manager.get_shell_channel_to_subshell_pair(None).to_stream
            replies = router.manager.get_subshell_to_shell_channel_socket(None)
        else:
            stream, replies = kernel.shell_stream, kernel.shell_stream.socket
        needed = [stream._run_callback, stream._recv_callback, stream._rebuild_io_state]
        needed += [kernel._publish_status, *(kernel.shell_handlers[kind] for kind in _HANDLED)]
    except (AttributeError, KeyError):
        return None, None
    return (stream, replies) if all(map(callable, needed)) else (None, None)
