"""Turns each matching line into an event: its message, its stack frames, and whether the program went on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

from .lines import LogLine, Timestamp
from .rules import EXCEPTION, LOST_PEER, MPIRUN_REPORT, TORCHRUN_REPORT, TRACEBACK, Role, role_of
from .scanning import Hit, find_hits

_FRAME = re.compile(
    r'\s*(?:\| *)?File "(?P<file>[^"]+)", ?line (?P<line>\d+),? ?(?:in ?(?P<name>.*))?'
    r"|(?:File |Cell |Input )(?P<place>In ?\[\d+\](?:, line \d+)?|\S+:\d+)(?:, in (?P<function>[^(]+).*)?"
    r"|(?P<path>[/<]\S+) in (?P<old>[\w<>]+).*"
)
_ARROW = re.compile(r"-+> *(\d+) +(.*)")
_NATIVE_FRAME = re.compile(r"\s*(?:@ +0x\w+ +|frame #\d+: )(.+)|\S+\((\w+)\+0x\w+\)\[0x")
_NATIVE_INTERNALS = re.compile(
    r"google::|c10::(?:Error|detail)|std::|^_ZNSt|^_+libc|start_thread|clone|unknown"
)
_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(?:epoch|step|iter[a-z]{0,6}|batch|loss)\b\W{0,3}\d|\d(?:it/s|s/it)"
    r"|Successfully (?:installed|built)"
)
_LOSS_OR_RATE = re.compile(r"(?i)loss\W{0,3}\d|\d(?:it/s|s/it)")
_ANY_CLASS = re.compile(r"(?=[^:]*[a-z])(?=[^:]*[A-Z.])[A-Za-z_][\w.<>]*\w(?:: .*|:)?")
_DIRECT_CAUSE = "The above exception was"
_CHAINED = ("During handling of the above", _DIRECT_CAUSE)
_UNUSED_PARAMETERS = re.compile(r"Parameter(?:s| indices) which did not receive grad")
_NEVER_SURVIVED = ("signal", "memory_corruption", "cancelled")
# The last is torchrun's, after its own workers have succeeded, when the first node has left before it.
_IGNORED = ("Exception ignored", "--- Logging error", "Error waiting on exit barrier")
_RANK_IN_MESSAGE = re.compile(r"(?:process rank |tasks? |[\[ ]Rank )(\d{1,6})\b")
_LIBRARY = re.compile(
    r"-packages|/lib/python\d|\\lib\\|^<frozen|/bin/torchrun|/torchinductor_", re.IGNORECASE
)
_MAX_TRACEBACK_LINES, _LOOKAHEAD_LINES, _MIN_PROGRESS_LINES = 8000, 120, 3
_MAX_LINES_AFTER_FAILED_START, _MAX_DETAILS, MAX_FRAMES, _MAX_PREFIX = 8, 3, 4, 120


@dataclass
class StackFrame:
    """One frame of a traceback in a log."""

    place: str
    name: str = ""
    code: str = ""

    @property
    def is_user_code(self) -> bool:
        return not _LIBRARY.search(self.place)

    def __str__(self) -> str:
        name, code = f", in {self.name}" if self.name else "", f": {self.code}" if self.code else ""
        return self.place.rpartition("-packages/")[2] + name + code


@dataclass
class LogEvent:
    """One error in a log."""

    kind: str
    role: Role
    message: str
    log: str
    number: int
    rank: int | None
    time: Timestamp | None
    details: list[str] = field(default_factory=list)
    frames: list[StackFrame] = field(default_factory=list)  # innermost first
    was_survived: bool = False
    is_chained: bool = False  # to the next traceback
    is_direct_cause: bool = False  # of that traceback, by `raise … from`
    is_from_launcher: bool = False

    @property
    def text(self) -> str:
        """The message with its further lines. For an assert, which may have none, its code is added."""
        asserts = [frame.code for frame in self.frames[:1] if frame.code.startswith("assert")]
        return " ".join([self.message, *self.details, *asserts])


def read_events(blocks: Iterator[bytes], log: str, rank: int | None) -> Iterator[LogEvent]:
    """Yields a log's errors in order. `rank` is that of the whole log, if it is one rank's."""
    read_up_to: dict[int | None, int] = {}  # by rank: a traceback's last line is no event of its own
    chains: dict[int | None, list[LogEvent]] = {}  # by rank: tracebacks that share the fate of the next
    for hit in find_hits(blocks):
        line, rule = hit.line, hit.rule
        if rule.kind == "exception" and hit.position <= read_up_to.get(line.rank, -1):
            continue
        message = re.sub(r"^\[?[EF]\d{4,8} [\d:.]+ +\d+ +", "", line.text).strip(" *").removeprefix(".*** ")
        own = rank if line.rank is None else line.rank
        event = LogEvent(rule.kind, rule.role, message, log, hit.number, own, line.time)
        if rule == TRACEBACK:
            read_up_to[line.rank] = _read_traceback(hit, event)
            _add_to_chain(event, chains.setdefault(line.rank, []))
        elif rule == TORCHRUN_REPORT:
            _read_torchrun_report(hit, event)
        elif rule == MPIRUN_REPORT:
            event.is_from_launcher, event.rank = True, int(re.findall(r"\d+", message)[2])
            event.message = "mpirun saw this process exit first, with an error"
        elif rule.role is not Role.CONSEQUENCE:
            _read_surroundings(hit, event)
        if rule.kind != "exception" and (found := _RANK_IN_MESSAGE.search(event.message)):
            event.rank = int(found[1])
        event.role = role_of(" ".join([event.message, *event.details[:1]]), event.role)
        yield event


def _add_to_chain(event: LogEvent, chain: list[LogEvent]) -> None:
    """Adds a traceback to those that it is chained to. The last of a chain tells the fate of them all."""
    if chain and chain[-1].is_direct_cause and re.search(LOST_PEER, chain[-1].message):
        event.role = Role.CONSEQUENCE  # whatever its words, it reports that another rank has gone
    chain.append(event)
    if not event.is_chained:
        while chain:
            chain.pop().was_survived = event.was_survived


def _read_traceback(hit: Hit, event: LogEvent) -> int:
    """Fills in `event` from the traceback that starts at `hit`, and returns the offset of its last line."""
    before, _, rest = hit.line.text.partition("Traceback (most recent call last)")
    prefix = _prefix_pattern(before)
    lines = ((place, line._replace(text=prefix.sub("", line.text))) for place, line in hit.following())
    end, event.message = hit.position, "a traceback that is cut short"
    frames: list[StackFrame] = []
    _parse_frame(rest.lstrip(":"), frames)
    for end, line in islice(lines, _MAX_TRACEBACK_LINES):  # noqa: B007
        if not _parse_frame(line.text, frames) and _ends_a_traceback(line.text, frames):
            event.message = line.text
            break
    users = {str(frame): frame for frame in frames[::-1] if frame.is_user_code}  # recursion repeats them
    innermost = [frame for frame in frames[-1:] if not frame.is_user_code]
    event.frames = innermost + [*users.values()][:MAX_FRAMES]
    earlier = hit.preceding(2)
    event.time = event.time or next((line.time for line in earlier[::-1] if line.time), None)
    after = [line for _, line in islice(lines, _LOOKAHEAD_LINES)]
    texts = [line.text for line in after]
    event.details = _continuation_lines(event.message, texts)
    event.is_chained = any(text.startswith(_CHAINED) for text in texts[:8])
    event.is_direct_cause = any(text.startswith(_DIRECT_CAUSE) for text in texts[:8])
    event.was_survived = _shows_progress(_without_message(after))
    if any(prefix.sub("", line.text).startswith(_IGNORED) for line in earlier):
        event.was_survived, event.role = True, Role.CONSEQUENCE
    return end


def _without_message(after: list[LogLine]) -> list[LogLine]:
    """Drops the indented rest of an exception's message, in which the mention of a step is no progress."""
    indented = list(takewhile(lambda line: line.text[:1].isspace(), after))
    return [line for line in indented if _LOSS_OR_RATE.search(line.text)] + after[len(indented) :]


def _prefix_pattern(before: str) -> re.Pattern[str]:
    """Returns a pattern for the text `before` "Traceback", with any numbers in place of its own.

    pip, Ray, Docker and loggers put such a prefix before each line.
    """
    before = before[:_MAX_PREFIX].replace("+ Exception Group ", "| ")
    with_any_numbers = re.sub(r"\d+", r"\\d+", re.escape(before.rstrip()))
    spaces = len(before) - len(before.rstrip())
    return re.compile(f"^{with_any_numbers}(?: {{{spaces}}}|$)")


def _ends_a_traceback(text: str, frames: list[StackFrame]) -> bool:
    if re.match(EXCEPTION, text):
        return True
    return bool(frames and _ANY_CLASS.fullmatch(text) and not _PROGRESS.match(text))


def _continuation_lines(message: str, after: list[str]) -> list[str]:
    """Returns the further lines of an exception's message, as far as they can be told from what follows."""
    if "NCCL" in message and "Last error:" in after[:3]:
        return after[after.index("Last error:") + 1 :][:1]
    if "finished reduction" in message:
        return list(filter(_UNUSED_PARAMETERS.match, after[:8]))
    if any(text.lstrip().startswith("+-") for text in after[:1]):  # the rule between a group's members
        return []
    announced = [text for text in after[:3] if text][:1] if message.endswith(":") else []
    indented = takewhile(lambda text: text[:1].isspace() and not _PROGRESS.search(text), after)
    return [text.strip() for text in list(islice(indented, _MAX_DETAILS)) or announced]


def _parse_frame(text: str, frames: list[StackFrame]) -> bool:
    """Adds a line's frame or source code to `frames`, and returns whether the line began a new frame."""
    if found := _FRAME.fullmatch(text):
        place = f"{found['file']}:{found['line']}" if found["file"] else found["place"] or found["path"]
        frames.append(StackFrame(place, found["name"] or found["function"] or found["old"] or ""))
    elif frames and (found := _ARROW.match(text)):
        frames[-1].code = found[2].strip()
        if not frames[-1].place[-1].isdecimal():
            frames[-1].place += f":{found[1]}"
    elif frames and not frames[-1].code and re.match(r" {4,}[^\s\d^~]", text):
        frames[-1].code = text.strip()
    return found is not None


def _read_surroundings(hit: Hit, event: LogEvent) -> None:
    """Fills in an `event` that is not a Python traceback from the lines around it."""
    lines = [line for _, line in islice(hit.following(), _LOOKAHEAD_LINES)]
    after = [line.text for line in lines]
    if event.kind in ("compiler", "build"):
        event.details = [text.strip() for text in after[:1] if text[:1].isspace()]
    elif event.message.startswith("Fatal Python"):
        current = "\n".join(after).rpartition("Current thread 0x")[2].split("\n\n")[:2]
        for text in next((part for part in current if "File " in part), "").splitlines():
            _parse_frame(text, event.frames)
    else:
        native = (found[1] or found[2] for text in after if (found := _NATIVE_FRAME.match(text)))
        names = [name for name in native if not _NATIVE_INTERNALS.search(name)]
        event.details = [f"in {_demangled(name)}" for name in names[:3]]
        if event.kind in ("native", "exception"):
            for line in hit.preceding(12):
                _parse_frame(line.text, event.frames)
        event.frames.reverse()
    event.was_survived = event.kind not in _NEVER_SURVIVED and _shows_progress(lines)
    if event.kind == "start" and len(lines) > _MAX_LINES_AFTER_FAILED_START:
        event.was_survived = True  # scripts often go on after a command that could not start


def _read_torchrun_report(hit: Hit, event: LogEvent) -> None:
    """Fills in `event` from torchrun's report on the rank that it saw fail first."""
    text = "\n".join(line.text for _, line in islice(hit.following(), 8))
    rank, status = re.search(r"rank *: (\d+)", text), re.search(r"exitcode *: (-?\d+)", text)
    event.rank, event.is_from_launcher = int(rank[1]) if rank else None, True
    if signal := re.search(r"\((SIG\w+)\)", text):
        event.message = f"the process died of {signal[1]}"
    else:
        event.message = f"the process exited with status {status[1] if status else '?'}"
        event.role = Role.CONSEQUENCE


def _shows_progress(after: list[LogLine]) -> bool:
    """Returns whether the lines after an error show that the program went on making progress."""
    count = 0
    for line in after:
        if not line.text.startswith("    ") and _PROGRESS.search(line.text):  # code is indented
            count += max(line.redraws, 1)
            if count >= _MIN_PROGRESS_LINES or "Successfully" in line.text:
                return True
    return False


def _demangled(name: str) -> str:
    """Returns a mangled C++ symbol's scopes and name, without its arguments."""
    parts, at = [], 4 if name.startswith("_ZNK") else 3
    while name.startswith("_ZN") and (length := re.match(r"\d+", name[at:])):
        at += length.end() + int(length[0])
        parts.append(name[at - int(length[0]) : at])
    return "::".join(parts) or name
