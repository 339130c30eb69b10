"""Parses the losses, gradient norms, learning rates and loss scales that trainers print."""

import math
import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple


class Quantity(Enum):
    """What a logged number measures."""

    LOSS = auto()  # the whole training loss
    TERM = auto()  # a training loss with a name of its own
    VAL_LOSS = auto()
    GRAD_NORM = auto()
    LR = auto()
    LOSS_SCALE = auto()  # after a step that overflowed
    OTHER = auto()  # on a step's line that names no loss


class Metric(NamedTuple):
    """A logged number, with its name and its value as they are written."""

    name: str
    quantity: Quantity
    written: str

    @property
    def value(self) -> float:
        return float(self.written)


# Names and their values.
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*|(?!\.))|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)(?![a-z_\d])"
_KEYWORD = r"loss|grad|gnorm|lr|learning|nll|mse|cost"
_ANY_KEYWORD = re.compile(_KEYWORD)
_PAIR = re.compile(
    rf"""(?<![\w./-])
    (?P<name>
        (?:[a-z]{{1,20}}\ )?                                            # "val loss"
        (?=[\w./-]{{0,40}}?(?:{_KEYWORD}))[\w./-]{{2,60}}(?![\w./-])
        (?:\ (?:norm|rate|scale)|\ \(\w+\)|\ (?!is\b)[a-z]{{1,12}}(?=\ ?[:=]))?  # "loss (batch)", "loss fft:"
    )
    (?:\ (?:at|after|for|in|on|of)\ (?:epoch|step|iter\w*|batch)\ \d+(?:\ -(?=\ ))?)?
    (?:\ is|\ was|\ became)?["']?
    (?:\ *[:=]\s*|\s+\|\ (?=\S+\ *\|$)|\s+|(?=[\[(]))                   # the separator
    (?:tensor\(|np\.float\d+\(|[\["'(])*\ ?
    (?P<value>{_NUMBER})
    (?!\ ?-+>|\ [*+]\ |[-:]\d|\ (?:m?s|sec|seconds)\b)                  # no change, formula, date or time
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ANY_PAIR = re.compile(rf"(?<![\w./-])([a-z][\w./-]{{0,40}})[:=] ?({_NUMBER})(?![:/])", re.IGNORECASE)
_NO_LOSS = re.compile(
    r"(?i)acc|ap|iou|dice|auc|f1|prec|recall|score|reward|rew_|psnr|corr|best|eta|time|val|min|max"
)
_CODE = re.compile(r"[->\d\s]*(?:print\(|raise |assert |if |# |logg\w+\.)")  # as a traceback quotes it
DARKNET = re.compile(rf" *(?:\d+: )?({_NUMBER})(?:\(ind\))?, \S+ avg(?: loss)?, \S+ rate")
_OVERFLOW = re.compile(r"overflow|skipped iterations: +[1-9]")
_LOSS_SCALE = re.compile(rf"(?:reducing to|loss scale to:?|loss scale:) +({_NUMBER})")
_SAYS_NAN = re.compile(
    r"(?<!no )\b(?:nan|non-finite) (?:in (?:the )?)?loss (?:detected|encountered|found|at)\b"
    r"|(?<!no )\bnan (?:detected|encountered|found) in (?:the )?loss|loss became infinite or nan"
    r"|number of nan iterations: +[1-9]"
)

# What a name means.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOSS = re.compile(r"loss(?:es)?\b|\bloss[a-z]?\b|\b(?:nll|mse|cost)\b")
_SETTING = re.compile(  # or a statistic that starts at 0 or infinity
    r"\b(?:best|min|minimum|max|lowest|prev|previous|init|initial|final lr|stop|lambda|weights?)\b"
    r"|\b(?:base|warmup|end|scal(?:e|er|ing)|coeff?|alpha|beta|gamma|ratio|factor|thresh|threshold|clip|decay"
    r"|patience|time|reader|batch cost|std|num|count|delta|diff|change)\b(?! loss$)"
)
_VALIDATION = r"(?:val|vali|valid|validation|validating|eval|evaluation|test|testing|dev)"
_SPLIT = re.compile(rf"(?<![\w./-])(?:train|training|({_VALIDATION}))(?![\w./-])", re.IGNORECASE)
_WHOLE_LOSS = re.compile(
    r"(?:(?:loss|total|tot|all|train|training|tr|avg|average|mean|running|current|step|iter|batch|epoch"
    r"|lm|the|with|info|reduced) ?)+"
)

# Tables, epochs and steps.
_COUNTER = re.compile(r"epoch|(?:global_)?step|iter(?:ation)?", re.IGNORECASE)
_SPACE_IN_CELL = re.compile(r"(?i)(?<=[a-z]) (?=loss\b|log\b|rate\b|norm\b)(?<!epoch )(?<!step )")
_BAR_AFTER_ROW = re.compile(r": +\d+%.*")
_YOLO_TERMS = {"box", "obj", "cls", "giou", "xy", "wh", "conf", "total"}
_EPOCH = re.compile(
    r"(?i)\bepoch(?:\(\w+\))?[\"':= \[]{0,6}(\d+(?:\.\d{1,4})?)\d*(?: ?/ ?\d+)?|Train: (\d+) "
)
_STEP = re.compile(
    r"(?i)(?<![a-z/])(?:steps?|iter|iters|iteration|batch)[\"':= \[]{0,12}(\d+)(?![.\d])"
    r"|^ *(\d+): \S+, \S+ avg"
)
# A count of steps or samples, as in "[350/400]", that is no date.
_OUT_OF = re.compile(r"(?<![^\[| ])(\d+) ?/ *(\d+)(?=[\] ])(?! \d\d:\d\d)")


class MetricParser:
    """Parses a log's lines in order, since a table's heading names the numbers in the rows below it."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._counter = 0  # the column of the epoch or the step
        self._epoch = ""  # from a line of its own, as Keras prints it

    def parse(self, text: str) -> tuple[list[Metric], str]:
        """Returns a line's metrics, and a text from which `position_in` can tell the epoch and the step."""
        lower = text.lower()
        if self._columns and (row := self._row(text)):
            return row
        if _CODE.match(text):
            return [], text
        if found := DARKNET.match(lower):
            return [Metric("loss", Quantity.LOSS, found[1])], text
        metrics = list(_metrics_in(text, lower)) if _ANY_KEYWORD.search(lower) else []
        if "loss" not in lower and ("iter" in lower or "step" in lower):
            metrics += _unnamed_losses(text)
        if not metrics and _COUNTER.search(lower):
            self._read_heading(text)
        return metrics, text if "epoch" in lower else f"{text} {self._epoch}"

    def _read_heading(self, text: str) -> None:
        if found := _EPOCH.fullmatch(text.strip()):
            self._epoch = found[0]
            return
        cells = _cells(text)
        counters = [index for index, cell in enumerate(cells) if _COUNTER.fullmatch(cell)]
        if not counters or any(cell[:1].isdecimal() for cell in cells):
            return
        if "gpu_mem" in cells:
            cells = [f"{cell} loss" if cell.lower() in _YOLO_TERMS else cell for cell in cells]
        if any(map(_quantity_of, cells)):
            self._columns, self._counter = cells, counters[0]

    def _row(self, text: str) -> tuple[list[Metric], str] | None:
        cells = _cells(_BAR_AFTER_ROW.sub("", text))
        if len(cells) != len(self._columns) or not cells[self._counter][:1].isdecimal():
            return None
        metrics = [
            Metric(name, quantity, cell)
            for name, cell in zip(self._columns, cells, strict=True)
            if (quantity := _quantity_of(name)) and re.fullmatch(_NUMBER, cell.lower())
        ]
        return (metrics, f"{self._columns[self._counter]} {cells[self._counter]}") if metrics else None


def position_in(text: str) -> str:
    """Returns the epoch and the step as the log counts them, such as "epoch 2, step 350"."""
    epoch, rest = _EPOCH.search(text), _EPOCH.sub("", text)
    parts = [f"epoch {epoch[1] or epoch[2]}"] if epoch else []
    if step := _STEP.search(rest):
        parts.append(f"step {step[1] or step[2]}")
    elif counts := _OUT_OF.findall(rest):
        parts.append("/".join(counts[-1]))
    return ", ".join(parts)


def _metrics_in(text: str, lower: str) -> Iterator[Metric]:
    if _OVERFLOW.search(lower) and (scales := _LOSS_SCALE.findall(lower)):
        yield Metric("loss scale", Quantity.LOSS_SCALE, scales[-1])
    if ("nan" in lower or "non-finite" in lower) and _SAYS_NAN.search(lower):
        yield Metric("loss", Quantity.LOSS, str(math.nan))
        return
    if "[00:00<?" in text:  # a progress bar before its first step shows placeholders
        return
    is_validation, read_up_to = False, 0
    for found in _PAIR.finditer(text):
        name, quantity = found["name"], _quantity_of(found["name"])
        for split in _SPLIT.finditer(text, read_up_to, found.end()):
            is_validation = bool(split[1])
        read_up_to = found.end()
        if is_validation and quantity in (Quantity.LOSS, Quantity.TERM) and "train" not in name.lower():
            yield Metric(f"validation {name}", Quantity.VAL_LOSS, found["value"])
        elif quantity:
            yield Metric(name, quantity, found["value"])


def _unnamed_losses(text: str) -> list[Metric]:
    """Returns the numbers on a training step's line that may be losses under other names, such as `G_GAN`."""
    if not _STEP.search(text) or any(_SPLIT.findall(text)):
        return []
    return [
        Metric(name, Quantity.OTHER, value)
        for name, value in _ANY_PAIR.findall(text)
        if not value.isdecimal() and not _NO_LOSS.search(name) and not _quantity_of(name)
    ]


@lru_cache(2**10)
def _quantity_of(name: str) -> Quantity | None:
    words = " ".join(_WORD.findall(name)).lower()
    if _SETTING.search(words):
        return None
    if re.search(r"\b(?:grad(?:ient)?s? ?|g)norm\b", words):
        return Quantity.GRAD_NORM
    if re.search(r"\b(?:lr|learning rate)\b", words) and "loss" not in words:
        return Quantity.LR
    if not _LOSS.search(words):
        return None
    if re.search(rf"\b{_VALIDATION}\b", words):
        return Quantity.VAL_LOSS
    return Quantity.LOSS if _WHOLE_LOSS.fullmatch(words) else Quantity.TERM


def _cells(text: str) -> list[str]:
    if separator := next((each for each in ";," if each in text), None):
        return [cell.strip(' "').replace(",", ".") for cell in text.split(separator)]
    cells = re.findall(r"[^\s|│┃]+", _SPACE_IN_CELL.sub("\0", text))
    return [cell.replace("\0", " ") for cell in cells]
