"""Converts what the inspectors found to the JSON that the widgets display."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from batchscope.diagnosis.checks.report import Report
from batchscope.diagnosis.learning.diagnose import LearningReport
from batchscope.inspecting.batch import Batch
from batchscope.inspecting.hardest import Ranking, hardest_first
from batchscope.inspecting.reader_debugger import ReaderDebugger
from batchscope.inspecting.shape_inspector import Trace
from batchscope.tracing.marking import marked_row
from batchscope.tracing.rows import TensorInfo, TraceRow, shapes_text
from batchscope.utils.messages import bytes_text, error_text, printable
from batchscope.utils.sample_ref import short_names
from batchscope.values import drawing
from batchscope.values.depiction import Chip, Depiction

from .assets import Json
from .status import fault_payload, finding_payload, image_url

_SAMPLES_PER_PAGE, _TOKENS_PER_PAGE = 24, 4096
_DARKEST_LOSS = 8  # a token with that loss had a probability of 1 in 3,000
_ROW_FIELDS = ("parent", "depth", "name", "kind", "settings", "parameters", "change")
_BAD_GRADIENT = "Its backward pass gave a gradient that is not finite."


def samples_page(shown: Batch | Ranking, page: int, by_loss: bool, with_losses: bool) -> Json:
    """Returns one page of a batch or a ranking.

    Losses that would have to be computed are left out unless `with_losses`, so that the pictures come first.
    """
    batch = shown if isinstance(shown, Batch) else None
    losses = shown.losses if with_losses or not batch or not batch._losses_need_the_model else None
    order = hardest_first(losses).tolist() if by_loss and losses is not None else range(len(shown.samples))
    rows, paging = paginate(order, page, _page_size(batch))
    names = short_names([sample.source for sample in shown.samples], shown._replay._classes)
    cards = [
        {
            "sample": vars(shown.samples[row]),
            "name": names[row],
            "loss": None if losses is None else f"{losses[row]:.4g}",
            "drawn": [sample.source for sample in batch.drawn[row]] if batch else [],
            **depiction(batch._depict(row, losses is not None) if batch else shown.depict(row)),
        }
        for row in rows
    ]
    return {
        **_position(batch),
        **paging,
        "about": ""
        if losses is None
        else shown.about_losses
        if batch
        else f"{shown.title}. {shown.about_losses}",
        "warnings": shown.warnings,
        "cards": cards,
        "lossesPending": losses is None,
        "hasHistories": shown._replay.source.is_run,
    }


def _page_size(batch: Batch | None) -> int:
    """Long sequences get shorter pages, since each token takes a row of logits and an element."""
    part = batch._rebuilt.part if batch and batch._tokens else None
    if part is None or not part.shapes:
        return _SAMPLES_PER_PAGE
    tokens = math.prod(part.shapes[0][:2]) // len(part.indices)
    return min(max(_TOKENS_PER_PAGE // max(tokens, 1), 1), _SAMPLES_PER_PAGE)


def paginate(items: Sequence[int], page: int, size: int) -> tuple[Sequence[int], Json]:
    """Returns the items on that page, and the numbers that the page buttons need."""
    return items[page * size :][:size], {"page": page, "pages": math.ceil(len(items) / size)}


def history(steps: np.ndarray, losses: np.ndarray) -> Json:
    """Returns a sample's loss at each step at which it has trained, as a picture and in words."""
    if not len(steps):
        return {"picture": "", "text": "No loss of this sample has been recorded."}
    ends = f"{losses[0]:.3g} at step {steps[0]:,}" + f" to {losses[-1]:.3g} at step {steps[-1]:,}" * (
        len(steps) > 1
    )
    return {"picture": data_url(drawing.sparkline(losses)), "text": f"loss {ends}"}


def tree(trace: Trace, layer: Json | None = None, fault: str = "") -> Json:
    """Returns the shape inspector's rows: one for each layer or op of a forward pass.

    The row to select is that of a `layer`, or the one that raised. With a `fault`, it is where that shows.
    """
    raised = [f"The pass raised {error_text(trace.error)}"] if trace.error else []
    against, marked = trace._against, marked_row(trace.rows, layer, fault)
    return {
        **_position(trace._batch),
        "warnings": [*trace.notes, *raised],
        "hasValues": trace.has_values,
        "against": against and {"title": against.title, "step": against._batch and against._batch.step},
        "marked": marked and marked.number,
        "rows": [_row(row) for row in trace.rows],
    }


def stage(debugger: ReaderDebugger, *notes: str) -> Json:
    """Returns the reader debugger's current stage, with the sample before and after it."""
    before, after = debugger.depict()
    if list(after.text) == debugger.changes and not after.is_running_text:
        after = Depiction(after.pictures)
    sources = [sample.source for sample in debugger.samples]
    sides = {"Before": before, "After": after} if debugger.position else {"After": after}
    stages = [
        {"name": each.name, "title": each.title, "ms": each.seconds * 1000, "failed": each.error is not None}
        for each in debugger.stages
    ]
    return {
        **({"step": debugger.step} if debugger.is_in_a_run else {}),
        "warnings": debugger.warnings,
        "index": None if debugger.is_in_a_run else debugger.sample.index,
        "samples": list(zip(sources, short_names(sources, debugger._replay._classes), strict=True)),
        "row": debugger.row,
        "draws": debugger.draws,
        "stages": stages,
        "position": debugger.position,
        "failed": debugger.stage.error is not None,
        "changes": [*notes, *debugger.changes],
        "sides": [(f"{side} {debugger.stage.title}", depiction(shown)) for side, shown in sides.items()],
    }


def report_payload(report: Report | LearningReport) -> Json:
    """Returns what `reportView` in `static/fault.js` draws. Of its sections, only the remarks start open."""
    sections = [
        {"heading": heading, "lines": lines, "isOpen": lines is report.remarks}
        for heading, lines in report._results.sections().items()
    ]
    if isinstance(report, LearningReport):
        title, figures, tabs = report.title, [], ["shapes", "reader"]
        faults = list(map(finding_payload, report.faults))
    else:
        title, figures, tabs = " ".join([report.title, *report.notes]), report.figures, ["reader"]
        faults = list(map(fault_payload, report.faults))
    shown = list(map(depiction, figures))
    return {"title": title, "faults": faults, "figures": shown, "sections": sections, "tabs": tabs}


def depiction(shown: Depiction) -> Json:
    """Returns a sample's pictures, text and tokens."""
    pictures = [data_url(picture) for picture in shown.pictures]
    if shown.is_running_text:
        return {
            "pictures": pictures,
            "text": shown.text,
            "chips": [],
            "tokens": list(map(_token, shown.chips)),
        }
    chips = [
        {name: getattr(chip, name) for name in ("text", "mark", "note", "guess")} for chip in shown.chips
    ]
    return {"pictures": pictures, "text": shown.text, "chips": chips}


def _token(chip: Chip) -> list[object]:
    """Returns a token of running text: its text, its classes, its shade from 0 to 1, and its tooltip."""
    classes = " ".join(f"bs-{name}" for name in (chip.mark, "special" * chip.is_special) if name)
    lines = [f"trained to give {chip.note!r}"] if chip.note else []
    if chip.loss is not None:
        lines += [f"loss {chip.loss:.3g}", *(f"{text!r} {share:.1%}" for text, share in chip.guesses)]
    shade = 0 if chip.loss is None else 1 if math.isnan(chip.loss) else min(chip.loss / _DARKEST_LOSS, 1)
    text = printable(chip.text).replace("\n", "↵\n") + (
        f"→{printable(chip.note).strip()}" if chip.note else ""
    )
    return [text or "·", classes, round(shade, 2), "\n".join(lines)]


def data_url(picture: Image.Image) -> str:
    """Encodes a picture as a `data:` URL.

    Large RGB pictures become JPEG, which is a tenth of PNG's size and five times as quick to write.
    """
    kind = "jpeg" if picture.mode == "RGB" and min(picture.size) > 128 else "png"
    file = io.BytesIO()
    picture.convert("RGB" if kind == "jpeg" else "RGBA").save(file, kind, quality=88, subsampling=0)
    return image_url(file.getvalue(), kind)


def _position(batch: Batch | None) -> Json:
    return {"step": batch.step, "part": batch.part, "parts": batch.parts} if batch else {}


def _row(row: TraceRow) -> Json:
    other = row.other
    return {
        **{name: getattr(row, name) for name in _ROW_FIELDS},
        "line": str(row.line or ""),
        "code": row.line.text if row.line else "",
        "error": row.error or (_BAD_GRADIENT if row.bad_gradient else ""),
        "was": f"{shapes_text(other.inputs)} → {shapes_text(other.outputs)}" if other else "",
        **{
            role: [_tensor(info) for info in getattr(row, role)[:32]]
            for role in ("inputs", "outputs", "weights")
        },
    }


def _tensor(info: TensorInfo) -> Json:
    return {
        "shape": str(info),
        "type": f"{info.dtype} on {info.device}",
        "bytes": bytes_text(info.bytes),
        "producer": info.producer,
        "name": info.name,
        "values": str(info.values or ""),
        "hasNonFinite": bool(info.values and info.values.non_finite),
        "gradient": "" if info.grad_norm is None else f"{info.grad_norm:.4g}",
    }
