"""Finds the lines that may matter, a block at a time, so that a log of any size takes little memory."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from .lines import Line, parsed
from .rules import QUOTED, RULES, Rule

_BLOCK, _MARGIN = 2**23, 2**20
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")  # which may split a needle
_LONGEST_LINE = 2**12
_MOST_TRIED = 20_000  # of a needle's hits in a block
_MOST_PASSED = 1_000  # other ranks' lines in a row, when looking for a rank's next
_MOST_HITS = 3_000  # of a rule, before the log's last block

_BY_NEEDLE: defaultdict[bytes, list[tuple[Rule, re.Pattern[str]]]] = defaultdict(list)
for _rule in RULES:
    _BY_NEEDLE[_rule.needle].append((_rule, re.compile(_rule.pattern)))


@dataclass
class Hit:
    """It is good only until the next is asked for."""

    rule: Rule
    line: Line
    number: int
    place: int  # in the whole log
    _window: bytes
    _start: int

    def following(self) -> Iterator[tuple[int, Line]]:
        """The same rank's next lines, with their places."""
        window, tag, at = self._window, self.line.tag.encode(), self._window.find(b"\n", self._start) + 1
        limit, passed = min(len(window), self._start + _MARGIN), 0
        while 0 < at < limit and passed < _MOST_PASSED and (found := window.find(tag, at, limit)) >= 0:
            passed += 1
            start, end = window.rfind(b"\n", at - 1, found) + 1, window.find(b"\n", found) + 1 or len(window)
            if (line := parsed(window[start : min(end, start + _LONGEST_LINE)])).rank == self.line.rank:
                passed = 0
                yield self.place + start - self._start, line
            at = end

    def preceding(self, most: int) -> list[Line]:
        """Those of its rank among the lines just before it."""
        lines = self._window[max(self._start - most * 200, 0) : self._start].split(b"\n")[-most - 1 : -1]
        return [line for line in map(parsed, lines) if line.rank == self.line.rank]


def hits_in(stream: BinaryIO) -> Iterator[Hit]:
    window, first, offset, number, counts = b"", 0, 0, 1, Counter[Rule]()
    block = stream.read(_BLOCK)
    while block:
        window, block = window + _COLOUR.sub(b"", block), stream.read(_BLOCK)
        stop = (
            len(window)
            if not block
            else (window.rfind(b"\n", first, len(window) - _MARGIN) + 1) or max(len(window) - _MARGIN, first)
        )
        counted_to = first
        for start, rule, line in sorted(
            _matches(window, first, stop, counts if block else Counter()), key=lambda match: match[0]
        ):
            number, counted_to = number + window.count(b"\n", counted_to, start), start
            yield Hit(rule, line, number, offset + start, window, start)
        number += window.count(b"\n", counted_to, stop)
        dropped = max(stop - _MARGIN, 0)
        window, first, offset = window[dropped:], stop - dropped, offset + dropped


def _matches(window: bytes, first: int, stop: int, counts: Counter[Rule]) -> list[tuple[int, Rule, Line]]:
    """For each line, the first rule that fits."""
    found: dict[int, tuple[int, Rule, Line]] = {}
    for needle, rules in _BY_NEEDLE.items():
        failed: set[bytes] = set()
        if all(counts[rule] >= _MOST_HITS for rule, _ in rules):
            continue
        for start, raw in islice(_lines_with(needle, window, first, stop), _MOST_TRIED):
            # Lines that differ only in their numbers are alike, and a healthy log has millions.
            if start in found or (form := raw.translate(None, b"0123456789")) in failed:
                continue
            line = parsed(raw)
            rule = next((rule for rule, pattern in rules if pattern.search(line.text)), None)
            if rule is None or QUOTED.match(line.text):
                failed.add(form)
            elif counts[rule] < _MOST_HITS:
                counts[rule] += 1
                found[start] = start, rule, line
    return list(found.values())


def _lines_with(needle: bytes, window: bytes, first: int, stop: int) -> Iterator[tuple[int, bytes]]:
    while (at := window.find(needle, first, stop)) >= 0:
        start = window.rfind(b"\n", max(at - _LONGEST_LINE, 0), at) + 1 or max(at - _LONGEST_LINE, 0)
        first = window.find(b"\n", at, at + _LONGEST_LINE) + 1 or min(at + _LONGEST_LINE, len(window))
        yield start, window[start:first]
