"""Turns a run's progress, faults, findings and ranks into the JSON that the dashboard shows."""

import base64

from batchscope.session.base_run import BaseRun
from batchscope.session.ranks import HEADS, most_telling
from batchscope.utils.fault import MOST_SAMPLES, Fault, rows_of
from batchscope.utils.messages import counted, listed, printable

from .assets import Json

_MOST_RANKS = 16
_SMOOTHED_OVER = 20  # steps


def status_of(run: BaseRun) -> Json:
    progress = run.progress
    facts = []
    if progress.seconds_left and progress.state != "finished":
        facts.append((duration(progress.seconds_left), "left"))
    if (speed := progress.samples_per_second) is not None:
        facts.append((f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}", "samples/s"))
    if progress.waiting_share is not None:
        facts.append((f"{progress.waiting_share:.0%}", "waiting for data"))
    if progress.memory is not None:
        facts.append((f"{progress.memory / 2**30:.1f} GB", "memory"))
    news = (
        [progress.doing.capitalize() + "…"]
        if progress.doing
        else [skipped_text(run), progress.advice, *run._caveats]
    )
    return {
        "state": progress.state,
        "name": printable(run.folder.name),
        "folder": printable(str(run.folder)),
        "label": "pausing"
        if progress.is_pausing
        else "evaluating"
        if progress.evaluating
        else progress.state,
        "isPausing": progress.is_pausing,
        "evaluation": progress.evaluated and (progress.evaluation_text, *progress.evaluated),
        "step": progress.step,
        "steps": progress.steps,
        "hasEnd": not progress.has_no_end,
        "stepsPerEpoch": progress.steps_per_epoch,
        "place": f"{progress.epoch_text} · {progress.step_text}",
        "facts": facts,
        "hardware": progress.hardware,
        "lr": progress.lr,
        "bestStep": run._best_step,
        "revision": [len(run.history.rewinds), len(run.skipped)],  # what a step had changes with these
        "fault": fault_payload(fault) if (fault := run.fault) else None,
        "ranks": ranks_table(run) if progress.state != "finished" else [],
        "news": " ".join(filter(None, news)),
    }


def fault_payload(fault: Fault) -> Json:
    """Returns what `static/fault.js` draws. A fault in the evaluation has no step to look into."""
    step = (
        None
        if fault.kind in ("evaluation", "storage") or (fault.kind == "loop" and not fault.suspects)
        else fault.foreseen_step or fault.step
    )
    samples = [vars(sample) for sample in fault.samples[:MOST_SAMPLES]]
    is_lethal = fault.kind in ("crash", "hang")
    links: list[tuple[str, str, Json]] = []  # each button's label, the tab that it opens, and at what
    if samples or step is not None:
        details = {"step": step, "sample": samples[0] if samples else None, "stage": fault.stage}
        links.append(("Open in the reader", "reader", details))
    if step is not None and fault.stage is None and not is_lethal:
        layer = fault.layer and {"name": fault.layer, "call": 0}
        details = {"step": step, "layer": layer, "fault": "\n".join([fault.headline, *fault.notes])}
        details |= {"values": True} if fault.kind in ("not_finite", "divergence", "precision") else {}
        details |= {} if fault.compared_step is None else {"against": fault.compared_step}
        links.append(("Open in shapes", "shapes", details))
    return {
        **{name: getattr(fault, name) for name in ("headline", "severity", "traceback", "stage")},
        "picture": fault.picture and f"data:image/jpeg;base64,{fault.picture}",
        "rows": list(rows_of(fault)),
        "samples": samples,
        "step": step,
        "isLethal": is_lethal,
        "links": links,
    }


def finding_payload(fault: Fault) -> Json:
    """Returns the card of a check's fault. Its step is only when it was noticed, and leads nowhere."""
    card = fault_payload(fault)
    links = [link for link in card["links"] if link[1] == "reader" and (fault.samples or fault.stage)]
    if fault.layer:
        links.append(("Open in shapes", "shapes", {"step": None, "layer": {"name": fault.layer, "call": 0}}))
    return {**card, "kind": fault.kind, "links": links}


def findings_of(run: BaseRun, report: Json | None) -> list[Json]:
    """Returns the cards of the findings, but for those that a report beside them has too."""
    reported = {card["kind"] for card in report["faults"]} if report else set()
    return [finding_payload(each) for each in run.findings if each.kind not in reported]


def finding_line(fault: Fault) -> str:
    headline = " ".join(fault.headline.split())
    return printable(f"finding: {headline} (run.findings has the evidence and the fix)")


def ranks_table(run: BaseRun) -> list[list[str]]:
    if not run._may_have_ranks or len(ranks := run.ranks) < 2:
        return []
    more = [[f"and {len(ranks) - _MOST_RANKS:,} more"]] if len(ranks) > _MOST_RANKS else []
    return [HEADS, *(rank.cells() for rank in most_telling(ranks, _MOST_RANKS)), *more]


def smoothed_loss(run: BaseRun) -> dict[str, float]:
    """Returns the mean of the newest losses under the name "loss", or nothing if there are none."""
    losses = run.history.between("loss", run.step - _SMOOTHED_OVER)
    return {"loss": losses.values.mean()} if len(losses) else {}


def skipped_text(run: BaseRun) -> str:
    skipped = run.skipped
    return f"Skipped {counted(len(skipped), 'sample')}: {listed(skipped)}" if skipped else ""


def exhibits_of(run: BaseRun) -> list[Json]:
    best = run._best_step
    return [
        {
            "caption": f"{exhibit.name}, with the weights after {exhibit.step + 1:,} steps",
            "note": _about_weights(exhibit.step + 1, best),
            "text": exhibit.text,
            "table": exhibit.table,
            "picture": exhibit.png and image_url(exhibit.png),
        }
        for exhibit in run.exhibits
        if exhibit.step < max(run.step, 1)  # or the run has gone back since
    ]


def exhibits_version(run: BaseRun) -> object:
    """Returns a value that changes whenever `exhibits_of` does, and is quicker to get."""
    return run.history.latest("eval_seconds"), len(run.history.rewinds), run._best_step


def _about_weights(step: int, best: int | None) -> str:
    if best is None:
        return ""
    which = "these" if best == step else f"the best checkpoint's, after {best:,} steps"
    return f"run.weights() and bs.load_model give {which}."


def image_url(content: bytes, kind: str = "png") -> str:
    """Returns an image file's content as a `data:` URL."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
