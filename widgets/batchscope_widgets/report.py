"""A run as one HTML page, and a comparison as a piece of one. Neither has a script, or needs a network."""

from batchscope.inspecting.layers import Layers
from batchscope.session.base_run import BaseRun
from batchscope.session.compare import Comparison
from batchscope.session.summary import about_best, best_scores_of, scores_of, settings_of

from . import markup
from .figure import Plot, overlay, plot
from .layer_figure import plot_layers
from .markup import Html, table, tag
from .status import exhibits_of, fault_payload, image_url, skipped_text

_MOST_FAULTS = 100
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
body { max-width: 760px; margin: 2em auto; padding: 0 1em; font: 14px/1.45 system-ui, sans-serif;
       overflow-wrap: anywhere; }
img { max-width: 100%; }
th, td { padding: 1px 16px 1px 0; text-align: left; vertical-align: top; white-space: pre-wrap; }
td:first-child, th { color: #666; font-weight: normal; overflow-wrap: normal; }
figure { margin: 1em 0; }
figcaption { font-weight: bold; }
pre { white-space: pre-wrap; }
section { margin: 1em 0; padding: 8px 12px; border-left: 3px solid #f28e2b; background: #f28e2b18; }
section[data-severity="error"] { border-color: #e15759; background: #e1575918; }
</style>"""


def report_html(run: BaseRun) -> str:
    record, progress, faults = run._run_json, run.progress, run.faults
    facts = {**record["versions"], "created": record["created"], "hardware": progress.hardware}
    settings = [(name, value) for name, value in settings_of(run).items() if value not in (None, {}, "")]
    cards = [markup.fault(fault_payload(fault)) for fault in faults[-_MOST_FAULTS:]]
    if len(faults) > _MOST_FAULTS:
        cards.insert(0, tag("p", f"The last {_MOST_FAULTS} of {len(faults):,}."))
    return "\n".join(
        [
            _HEAD,
            tag("title", run.folder.name),
            tag("h1", run.folder.name),
            tag("p", f"{progress.state} at {progress.step_text}. {skipped_text(run)}"),
            _picture(plot(run), "The curves"),
            *_part("Scores", *_scores(run)),
            *_part("Evaluation", *map(markup.exhibit, exhibits_of(run))),
            *_part("Faults", *cards),
            *_part("Findings", *(markup.fault(fault_payload(each)) for each in run.findings)),
            *_part("Layers", *_layers(run.layers())),
            *_part("Settings", table((), *settings)),
            *_part("Versions", table((), *facts.items())),
        ]
    )


def comparison_html(comparison: Comparison) -> str:
    """Returns a comparison as HTML, marked so that JupyterLab typesets nothing between dollar signs."""
    picture = _picture(overlay(comparison.runs), "The runs' curves")
    return markup.div(markup.NO_MATHS, picture, table(*comparison._rows()))


def _scores(run: BaseRun) -> list[Html]:
    last, best = scores_of(run), best_scores_of(run)
    if not best:
        return [table((), *((name, f"{value:.4g}") for name, value in last.items()))] if last else []
    rows = [(name, f"{last[name]:.4g}", f"{best[name][1]:.4g}" if name in best else "–") for name in last]
    return [table(("", "last", "best"), *rows), tag("p", f"The best is {about_best(run)}.")]


def _layers(layers: Layers) -> list[Html]:
    """Renders the layers that stand out, if any do."""
    if not layers.worst:
        return []
    worst = table((), *((layer.title, layer.problem) for layer in layers.worst))
    return [tag("p", layers._summary), worst, _picture(plot_layers(layers), "The layers' heat maps")]


def _part(heading: str, *pieces: str) -> list[str]:
    return [tag("h2", heading), *pieces] if any(pieces) else []


def _picture(figure: Plot, alt: str) -> Html:
    return tag("img", alt=alt, src=image_url(figure._repr_png_()))
