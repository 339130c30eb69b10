"""From a line that matters to what happened: its message, its frames, and whether the program lived on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import BinaryIO

from .lines import Line, Time
from .rules import EXCEPTION, LAUNCHERS_VERDICT, MPIRUNS_VERDICT, TRACEBACK, Role, role_of
from .scanning import Hit, hits_in

_FRAME = re.compile(
    r'\s*(?:\| *)?File "(?P<file>[^"]+)", ?line (?P<line>\d+),? ?(?:in ?(?P<name>.*))?'
    r"|(?:File |Cell |Input )(?P<place>In ?\[\d+\](?:, line \d+)?|\S+:\d+)(?:, in (?P<function>[^(]+).*)?"
    r"|(?P<path>[/<]\S+) in (?P<old>[\w<>]+).*"
)
_ARROW = re.compile(r"-+> *(\d+) +(.*)")
_NATIVE_FRAME = re.compile(r"\s*(?:@ +0x\w+ +|frame #\d+: )(.+)|\S+\((\w+)\+0x\w+\)\[0x")
_NATIVE_PLUMBING = re.compile(
    r"google::|c10::(?:Error|detail)|std::|^_ZNSt|^_+libc|start_thread|clone|unknown"
)
_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(?:epoch|step|iter[a-z]{0,6}|batch|loss)\b\W{0,3}\d|\d(?:it/s|s/it)"
    r"|Successfully (?:installed|built)"
)
_ANY_CLASS = re.compile(r"(?=[^:]*[a-z])(?=[^:]*[A-Z.])[A-Za-z_][\w.<>]*\w(?:: .*|:)?")
_CHAINED = ("During handling of the above", "The above exception was")
_NEVER_SURVIVED = ("signal", "memory_corruption", "cancelled")
_IGNORED = ("Exception ignored", "--- Logging error")
_RANK_IN_MESSAGE = re.compile(r"(?:process rank |tasks? |[\[ ]Rank )(\d{1,6})\b")
_LIBRARY = re.compile(
    r"-packages|/lib/python\d|\\lib\\|^<frozen|/bin/torchrun|/torchinductor_", re.IGNORECASE
)
_MOST_LINES, _LOOK_ON, _SIGNS_OF_LIFE = 8000, 120, 3
_MOST_AFTER_NO_START, _MOST_DETAILS, _MOST_FRAMES, _LONGEST_PREFIX = 8, 3, 4, 120


@dataclass
class Frame:
    place: str
    name: str = ""
    code: str = ""

    @property
    def is_users(self) -> bool:
        return not _LIBRARY.search(self.place)

    def __str__(self) -> str:
        place = self.place.rpartition("-packages/")[2]
        return place + f", in {self.name}" * bool(self.name) + f": {self.code}" * bool(self.code)


@dataclass
class Event:
    kind: str
    role: Role
    message: str
    log: str
    number: int
    rank: int | None
    time: Time | None
    details: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # innermost first
    was_survived: bool = False
    is_chained: bool = False  # to the next traceback
    is_the_launchers: bool = False


def events_in(stream: BinaryIO, log: str, rank: int | None) -> Iterator[Event]:
    """`rank` is that of the whole log, if it is one rank's."""
    read_up_to: dict[int | None, int] = {}  # by rank: a traceback's last line is no event of its own
    chains: dict[int | None, list[Event]] = {}  # by rank: tracebacks that share the fate of the next
    for hit in hits_in(stream):
        line, rule = hit.line, hit.rule
        if rule.kind == "exception" and hit.place <= read_up_to.get(line.rank, -1):
            continue
        message = re.sub(r"^\[?[EF]\d{4,8} [\d:.]+ +\d+ +", "", line.text).strip(" *").removeprefix(".*** ")
        own = rank if line.rank is None else line.rank
        event = Event(rule.kind, rule.role, message, log, hit.number, own, line.time)
        if rule is TRACEBACK:
            read_up_to[line.rank] = _read_traceback(hit, event)
            chains.setdefault(line.rank, []).append(event)
            for link in () if event.is_chained else chains.pop(line.rank):
                link.was_survived = event.was_survived
        elif rule is LAUNCHERS_VERDICT:
            _read_verdict(hit, event)
        elif rule is MPIRUNS_VERDICT:
            event.is_the_launchers, event.rank = True, int(re.findall(r"\d+", message)[2])
            event.message = "mpirun saw this process exit first, with an error"
        elif rule.role is not Role.CONSEQUENCE:
            _read_surroundings(hit, event)
        if rule.kind != "exception" and (found := _RANK_IN_MESSAGE.search(event.message)):
            event.rank = int(found[1])
        event.role = role_of(" ".join([event.message, *event.details[:1]]), event.role)
        yield event


def _read_traceback(hit: Hit, event: Event) -> int:
    """Returns the place of its last line."""
    before, _, rest = hit.line.text.partition("Traceback (most recent call last)")
    prefix = _prefix_like(before)
    lines = ((place, line._replace(text=prefix.sub("", line.text))) for place, line in hit.following())
    end, event.message = hit.place, "a traceback that is cut short"
    frames: list[Frame] = []
    _take_frame(rest.lstrip(":"), frames)
    for end, line in islice(lines, _MOST_LINES):  # noqa: B007
        if not _take_frame(line.text, frames) and _ends_a_traceback(line.text, frames):
            event.message = line.text
            break
    users = {str(frame): frame for frame in reversed(frames) if frame.is_users}  # a recursion repeats them
    event.frames = [frame for frame in frames[-1:] if not frame.is_users] + [*users.values()][:_MOST_FRAMES]
    earlier = hit.preceding(2)
    event.time = event.time or next((line.time for line in earlier[::-1] if line.time), None)
    after = [line for _, line in islice(lines, _LOOK_ON)]
    texts = [line.text for line in after]
    event.details = _rest_of(event.message, texts)
    event.is_chained = any(text.startswith(_CHAINED) for text in texts[:8])
    event.was_survived = _lives_on(after)
    if any(line.text.startswith(_IGNORED) for line in earlier):
        event.was_survived, event.role = True, Role.CONSEQUENCE
    return end


def _prefix_like(before: str) -> re.Pattern[str]:
    """What stands before "Traceback" may stand before each line, as with pip, Ray, Docker and loggers."""
    before = before[:_LONGEST_PREFIX].replace("+ Exception Group ", "| ")
    with_any_numbers = re.sub(r"\d+", r"\\d+", re.escape(before.rstrip()))
    spaces = len(before) - len(before.rstrip())
    return re.compile(f"^{with_any_numbers}(?: {{{spaces}}}|$)")


def _ends_a_traceback(text: str, frames: list[Frame]) -> bool:
    if re.match(EXCEPTION, text):
        return True
    return bool(frames and _ANY_CLASS.fullmatch(text) and not _PROGRESS.match(text))


def _rest_of(message: str, after: list[str]) -> list[str]:
    """The further lines of an exception's message, as far as they can be told from what comes next."""
    if "NCCL" in message and "Last error:" in after[:3]:
        return after[after.index("Last error:") + 1 :][:1]
    if any(text.lstrip().startswith("+-") for text in after[:1]):  # the rule between a group's members
        return []
    announced = [text for text in after[:3] if text][:1] if message.endswith(":") else []
    indented = takewhile(lambda text: text[:1].isspace() and not _PROGRESS.search(text), after)
    return [text.strip() for text in list(islice(indented, _MOST_DETAILS)) or announced]


def _take_frame(text: str, frames: list[Frame]) -> bool:
    if found := _FRAME.fullmatch(text):
        place = f"{found['file']}:{found['line']}" if found["file"] else found["place"] or found["path"]
        frames.append(Frame(place, found["name"] or found["function"] or found["old"] or ""))
    elif frames and (found := _ARROW.match(text)):
        frames[-1].code = found[2].strip()
        frames[-1].place += f":{found[1]}" * (not frames[-1].place[-1].isdecimal())
    elif frames and not frames[-1].code and re.match(r" {4,}[^\s\d^~]", text):
        frames[-1].code = text.strip()
    return found is not None


def _read_surroundings(hit: Hit, event: Event) -> None:
    lines = [line for _, line in islice(hit.following(), _LOOK_ON)]
    after = [line.text for line in lines]
    if event.kind in ("compiler", "build"):
        event.details = [text.strip() for text in after[:1] if text[:1].isspace()]
    elif event.message.startswith("Fatal Python"):
        current = "\n".join(after).rpartition("Current thread")[2].split("\n\n")[:2]
        for text in next((part for part in current if "File " in part), "").splitlines():
            _take_frame(text, event.frames)
    else:
        native = (found[1] or found[2] for text in after if (found := _NATIVE_FRAME.match(text)))
        event.details = [f"in {_demangled(name)}" for name in native if not _NATIVE_PLUMBING.search(name)][:3]
        for line in hit.preceding(12) if event.kind in ("native", "exception") else ():
            _take_frame(line.text, event.frames)
        event.frames.reverse()
    if event.kind == "start":  # scripts often go on after a command that could not start
        event.was_survived = len(lines) > _MOST_AFTER_NO_START or _lives_on(lines)
    else:
        event.was_survived = event.kind not in _NEVER_SURVIVED and _lives_on(lines)


def _read_verdict(hit: Hit, event: Event) -> None:
    """torchrun's, of the rank that it saw fail first."""
    text = "\n".join(line.text for _, line in islice(hit.following(), 8))
    rank, status, name = (
        re.search(pattern, text) for pattern in (r"rank *: (\d+)", r"exitcode *: (-?\d+)", r"\((SIG\w+)\)")
    )
    event.rank, event.is_the_launchers = int(rank[1]) if rank else None, True
    event.message = (
        f"the process died of {name[1]}"
        if name
        else f"the process exited with status {status[1] if status else '?'}"
    )
    event.role = Role.SYMPTOM if name else Role.CONSEQUENCE


def _lives_on(after: list[Line]) -> bool:
    signs = 0
    for line in after:
        if not line.text.startswith("    ") and _PROGRESS.search(line.text):  # code is indented
            signs += max(line.redraws, 1)
            if signs >= _SIGNS_OF_LIFE or "Successfully" in line.text:
                return True
    return False


def _demangled(name: str) -> str:
    """As far as its scopes and its name."""
    parts, at = [], 3 + name.startswith("_ZNK")
    while name.startswith("_ZN") and (length := re.match(r"\d+", name[at:])):
        at += length.end() + int(length[0])
        parts.append(name[at - int(length[0]) : at])
    return "::".join(parts) or name
