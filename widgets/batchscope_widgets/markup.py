"""Renders payloads and statuses as HTML, for plain widgets and reports. Users' text is always escaped.

The classes are those of the canvas level, so that its styles apply.
"""

from collections.abc import Sequence
from html import escape

from .assets import Json

_MAX_ROWS, _ROWS_BEFORE = 2000, 3  # of a trace
NO_MATHS = "mathjax_ignore tex2jax_ignore"  # or some front ends typeset what is between two dollar signs


class Html(str):
    """A string that is markup already. Any other string is escaped on its way into a tag."""


def tag(name: str, *children: object, css: str = "", **attributes: object) -> Html:
    """Builds an element. `css` is its class, and empty attributes are left out."""
    named = {"class": css, **{key.replace("_", "-"): value for key, value in attributes.items()}}
    opening = "".join(f' {key}="{escape(str(value))}"' for key, value in named.items() if value)
    content = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<img{opening}>" if name == "img" else f"<{name}{opening}>{content}</{name}>")


def div(css: str, *children: object) -> Html:
    return tag("div", *children, css=css)


def table(heads: Sequence[object], *rows: Sequence[object]) -> Html:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", head) for head in heads)), *lines)


def figure(caption: str, *children: object) -> Html:
    return tag("figure", tag("figcaption", caption), *children)


def hints(*lines: str) -> list[Html]:
    return [div("bs-hint", line) for line in lines if line]


def short_source(source: str) -> str:
    """Returns a file's name, or its name and line, without its folders."""
    return source.replace("\\", "/").rpartition("/")[2]


def depiction(shown: Json) -> list[str]:
    """Renders a sample's pictures, tokens and text."""
    chips = div("bs-chips", *map(_token, shown["chips"])) if shown["chips"] else ""
    if "tokens" in shown:
        chips = div("bs-tokens", *(_running_token(*each) for each in shown["tokens"]))
    lines = (div("bs-field", line) for line in shown["text"])
    return [*(tag("img", src=source) for source in shown["pictures"]), chips, *lines]


def history(shown: Json) -> Html:
    """Renders a sample's loss over the epochs."""
    picture = (
        tag("img", src=shown["picture"], alt="Its loss over the epochs", width=320)
        if shown["picture"]
        else ""
    )
    return div("bs-history", picture, div("bs-field", shown["text"]))


def cards(shown: list[Json]) -> Html:
    """Renders a grid of samples."""
    return div("bs-grid", *map(_card, shown))


def tree(answer: Json) -> Html:
    """Renders the shape inspector's table. If a row is marked, it begins a few rows before that one."""
    heads = ["layer or op", "in", "out", "", "values" if answer["hasValues"] else "parameters", "line"]
    rows = [_tree_row(row, answer["hasValues"]) for row in answer["rows"]]
    if (number := answer["marked"]) is not None:
        rows[number][0] = tag("mark", rows[number][0])
        if (first := number - _ROWS_BEFORE) > 0:
            rows = [["…"], *rows[first:]]
    more = f"And {len(rows) - _MAX_ROWS:,} more, which print() shows." if len(rows) > _MAX_ROWS else ""
    return div("bs-tree", table(heads, *rows[:_MAX_ROWS]), *hints(more))


def stage(answer: Json) -> list[Html]:
    """Renders what the reader debugger's current stage changed, and the sample before and after it."""
    sides = (figure(caption, *depiction(shown)) for caption, shown in answer["sides"])
    css = "bs-changes bs-error" if answer["failed"] else "bs-changes"
    return [tag("ul", *(tag("li", line) for line in answer["changes"]), css=css), div("bs-sides", *sides)]


def fault(card: Json) -> Html:
    rows = tag("table", *(tag("tr", tag("th", label), tag("td", text)) for label, text in card["rows"]))
    picture = tag("img", src=card["picture"], alt="The sample") if card["picture"] else ""
    parts = [tag("b", card["headline"]), div("bs-fault-body", rows, picture)]
    if card["traceback"]:
        parts.append(tag("details", tag("summary", "Traceback"), tag("pre", card["traceback"])))
    return tag("section", *parts, css="bs-fault", data_severity=card["severity"])


def section(shown: Json) -> Html:
    """Renders a report's remarks, or its list of what was checked or was not."""
    lines = tag("ul", *(tag("li", line) for line in shown["lines"]))
    return tag("details", tag("summary", shown["heading"]), lines, css="bs-section", open=shown["isOpen"])


def headline(status: Json) -> Html:
    """Renders a run's state, name, epoch and step."""
    state = tag("span", status["label"], css="bs-state", data_state=status["state"])
    name = tag("b", status["name"], css="bs-name", title=status["folder"])
    return div("bs-top", state, name, tag("span", status["place"], css="bs-place"))


def progress(status: Json) -> list[str]:
    """Renders a run's progress bar, speed, ranks and hints."""
    facts = [tag("span", tag("b", number), f" {meaning}") for number, meaning in status["facts"]]
    return [
        tag("progress", max=status["steps"], value=str(status["step"])) if status["hasEnd"] else "",
        _evaluation(*status["evaluation"]) if status["evaluation"] else "",
        div("bs-facts", *facts, tag("span", status["hardware"], css="bs-hardware")),
        table(*status["ranks"]) if status["ranks"] else "",
        *hints(status["refusal"], status["hint"], status["news"]),
    ]


def exhibit(shown: Json) -> Html:
    """Renders a table of scores, a picture or a text that an evaluation returned."""
    if shown["table"]:  # its confusion matrix is in the picture of the curves
        scores = shown["table"]["scores"].items()
        rows = [(name, *(f"{each:.4g}" for each in values.values())) for name, values in scores]
        content = div("bs-scores", table(("", "precision", "recall", "F1", "count"), *rows))
    elif shown["picture"]:
        content = tag("img", src=shown["picture"], alt=shown["caption"])
    else:
        content = tag("pre", shown["text"])
    return div("bs-exhibits", figure(shown["caption"], div("bs-faint", shown["note"]), content))


def detection_scores(summary: Json) -> Html:
    return div("bs-confusion", div("bs-scores", table(*summary["rows"])), tag("img", src=summary["picture"]))


def enlarged(card: Json) -> Html:
    return div("bs-enlarged", figure(card["name"], *depiction(card)))


def _evaluation(text: str, done: int, batches: int) -> Html:
    return div("bs-evaluation", text, tag("progress", max=batches, value=str(done)) if batches else "")


def _token(chip: Json) -> Html:
    """Renders a token above its id or its tag and, where that differs, the model's."""
    note, guess = chip["note"], chip["guess"]
    notes = [tag("small", note)] if note else []
    if guess not in ("", note):
        notes.append(tag("small", guess, css="bs-error" if note else ""))
    return tag("span", chip["text"].strip() or "␣", *notes, css="bs-chip", data_mark=chip["mark"])


def _running_token(text: str, classes: str, shade: float, tooltip: str) -> Html:
    return tag("span", text, css=classes, title=tooltip, style=f"--shade: {shade}" if shade else "")


def _card(card: Json) -> Html:
    source, mixed_in = card["sample"]["source"], ", ".join(map(short_source, card.get("drawn", ())))
    name = tag("span", card["name"], title=source)
    caption = tag("figcaption", name, tag("b", card.get("loss") or ""))
    footer = div("bs-field", f"+ {mixed_in}") if mixed_in else ""
    return tag("figure", caption, *depiction(card), footer, css="bs-card")


def _tree_row(row: Json, has_values: bool) -> list[object]:
    inputs, outputs = (", ".join(each["shape"] for each in row[role]) for role in ("inputs", "outputs"))
    kind = tag("small", f" {row['kind']}" if row["kind"] != row["name"] else "")
    marks = {"fixed": tag("mark", "fixed"), "changed": f"was {row['was']}", "new": "new"}
    values = "; ".join(each["values"] for each in row["outputs"][:1])
    return [
        tag("span", tag("b", row["name"]), kind, style=f"padding-left: {row['depth']}em"),
        inputs,
        outputs,
        tag("span", row["error"], css="bs-error") if row["error"] else marks.get(row["change"], ""),
        values if has_values else f"{row['parameters']:,}" if row["parameters"] else "",
        tag("span", row["line"], title=row["code"]),
    ]
