"""From a line that matters to what happened: its message, its frames, and whether the program lived on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

from .lines import Time
from .rules import EXCEPTION, LAUNCHERS_VERDICT, TRACEBACK, Role, role_of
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
    r"(?i)\b(?:epoch|step|iter\w*|batch|loss)\b\W{0,3}\d|\d+it/s|Successfully (?:installed|built)"
)
_LIBRARY = re.compile(r"-packages|/lib/python\d|\\lib\\|^<frozen|/bin/torchrun", re.IGNORECASE)
_MOST_LINES, _LOOK_ON, _SIGNS_OF_LIFE = 2000, 40, 3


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
    is_the_launchers: bool = False


def events_in(stream: BinaryIO, log: str, rank: int | None) -> Iterator[Event]:
    """`rank` is that of the whole log, if it is one rank's."""
    read_up_to: dict[int | None, int] = {}  # by rank: a traceback's last line is no event of its own
    for hit in hits_in(stream):
        line, rule = hit.line, hit.rule
        if rule.kind == "exception" and hit.place <= read_up_to.get(line.rank, -1):
            continue
        message = re.sub(r"^\[?[EF]\d{4,8} [\d:.]+ +\d+ +", "", line.text).strip(" *").removeprefix(".*** ")
        own = rank if line.rank is None else line.rank
        event = Event(rule.kind, rule.role, message, log, hit.number, own, line.time)
        if rule is TRACEBACK:
            read_up_to[line.rank] = _read_traceback(hit, event)
        elif rule is LAUNCHERS_VERDICT:
            _read_verdict(hit, event)
        elif rule.role is not Role.CONSEQUENCE:
            _read_surroundings(hit, event)
        event.role = role_of(" ".join([event.message, *event.details[:1]]), event.role)
        yield event


def _read_traceback(hit: Hit, event: Event) -> int:
    """Returns the place of its last line."""
    before, _, rest = hit.line.text.partition("Traceback (most recent call last)")
    indent = len(before) - len(before.lstrip(" |+")) if not before.strip(" |+") else 0  # as pip has it
    lines, end, event.message = hit.following(), hit.place, "a traceback that is cut short"
    _take_frame(rest.lstrip(":"), event.frames)
    for end, line in islice(lines, _MOST_LINES):  # noqa: B007
        text = line.text[indent:] if not line.text[:indent].strip(" |+") else line.text
        is_last = re.match(EXCEPTION, text) or (
            event.frames
            and re.fullmatch(r"[A-Za-z_][\w.]*[a-z](?:: .*)?", text)
            and re.search(r"[A-Z]", text.partition(":")[0])
        )
        if not _take_frame(text, event.frames) and is_last:
            event.message = text
            break
    event.frames.reverse()
    earlier = hit.preceding(2)
    event.time = event.time or next((line.time for line in earlier[::-1] if line.time), None)
    after = [line.text for _, line in islice(lines, _LOOK_ON)]
    event.details = [
        text.strip() for text in after[:1] if text[:1].isspace() or (text and event.message.endswith(":"))
    ]
    is_ignored = any(line.text.startswith("Exception ignored") for line in earlier)
    event.was_survived = is_ignored or _lives_on(after)
    return end


def _take_frame(text: str, frames: list[Frame]) -> bool:
    if found := _FRAME.fullmatch(text):
        place = f"{found['file']}:{found['line']}" if found["file"] else found["place"] or found["path"]
        frames.append(Frame(place, found["name"] or found["function"] or found["old"] or ""))
    elif frames and (found := _ARROW.match(text)):
        frames[-1].code = found[2].strip()
        frames[-1].place += f":{found[1]}" * (not frames[-1].place[-1].isdecimal())
    elif frames and not frames[-1].code and re.match(r" {4}\D", text) and not text.strip()[:1].isdecimal():
        frames[-1].code = text.strip()
    return found is not None


def _read_surroundings(hit: Hit, event: Event) -> None:
    after = [line.text for _, line in islice(hit.following(), _LOOK_ON)]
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
    if found := re.search(r"process rank (\d+)|task (\d+):|\[Rank (\d+)\]", event.message):
        event.rank = int(found[found.lastindex or 0])
    event.was_survived = event.kind not in ("signal", "memory_corruption") and _lives_on(after)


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


def _lives_on(after: list[str]) -> bool:
    signs = [text for text in after if not text[:1].isspace() and _PROGRESS.search(text)]
    return len(signs) >= _SIGNS_OF_LIFE or any("Successfully" in text for text in signs)


def _demangled(name: str) -> str:
    """As far as its scopes and its name."""
    parts, at = [], 3 + name.startswith("_ZNK")
    while name.startswith("_ZN") and (length := re.match(r"\d+", name[at:])):
        at += length.end() + int(length[0])
        parts.append(name[at - int(length[0]) : at])
    return "::".join(parts) or name
