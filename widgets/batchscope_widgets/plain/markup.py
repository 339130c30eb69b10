"""Answers and statuses as HTML, with the canvas level's styles. Users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape

from ..files import Json

_MOST_ROWS = 2000  # of a trace


class Html(str):
    """Markup. Any other string is escaped on its way into a tag."""


def tag(name: str, *children: object, css: str = "", **attributes: object) -> Html:
    named = {"class": css, **{key.replace("_", "-"): value for key, value in attributes.items()}}
    opening = "".join(f' {key}="{escape(str(value))}"' for key, value in named.items() if value)
    content = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{name}{opening}>" + f"{content}</{name}>" * (name != "img"))


def block(*children: object) -> Html:
    """Some front ends would typeset what stands between two dollar signs."""
    return tag("div", *children, css="mathjax_ignore tex2jax_ignore")


def table(rows: Iterable[Sequence[object]], heads: Sequence[object] = ()) -> Html:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", head) for head in heads)), *lines)


def hints(*lines: str) -> list[Html]:
    return [tag("div", line, css="bs-hint") for line in lines if line]


def short_source(source: str) -> str:
    return source.replace("\\", "/").rpartition("/")[2]


def depiction(shown: Json) -> list[Html]:
    chips = [tag("div", *map(_chip, shown["chips"]), css="bs-chips")] * bool(shown["chips"])
    lines = (tag("div", line, css="bs-field") for line in shown["text"])
    return [*(tag("img", src=source) for source in shown["pictures"]), *chips, *lines]


def cards(shown: list[Json]) -> Html:
    return tag("div", *map(_card, shown), css="bs-grid")


def tree(answer: Json) -> Html:
    heads = ["layer or op", "in", "out", "", "values" if answer["hasValues"] else "parameters", "line"]
    rows = [_tree_row(row, answer["hasValues"]) for row in answer["rows"]]
    more = hints(f"And {len(rows) - _MOST_ROWS:,} more, which print() shows." * (len(rows) > _MOST_ROWS))
    return tag("div", table(rows[:_MOST_ROWS], heads), *more, css="bs-tree")


def stage(answer: Json) -> list[Html]:
    stop = answer["stages"][answer["position"]]
    lines = filter(None, [answer.get("note"), *answer["changes"]])
    sides = [("Before", answer["before"])] * bool(answer["position"]) + [("After", answer["after"])]
    figures = (
        tag("figure", tag("figcaption", f"{side} {stop['title']}"), *depiction(shown))
        for side, shown in sides
    )
    return [
        tag("ul", *(tag("li", line) for line in lines), css="bs-changes" + " bs-error" * stop["failed"]),
        tag("div", *figures, css="bs-sides"),
    ]


def fault(card: Json) -> Html:
    rows = tag("table", *(tag("tr", tag("th", label), tag("td", text)) for label, text in card["rows"]))
    picture = [tag("img", src=f"data:image/jpeg;base64,{card['picture']}")] * bool(card["picture"])
    traceback = tag("details", tag("summary", "Traceback"), tag("pre", card["traceback"]))
    parts = [tag("b", card["headline"]), tag("div", rows, *picture, css="bs-fault-body")]
    return tag(
        "div", *parts, *[traceback] * bool(card["traceback"]), css="bs-fault", data_severity=card["severity"]
    )


def place(status: Json) -> Html:
    state = tag("span", status["label"], css="bs-state", data_state=status["state"])
    return tag("div", state, tag("span", status["place"], css="bs-place"), css="bs-top")


def facts(status: Json) -> list[Html]:
    figures = [tag("span", tag("b", figure), f" {meaning}") for figure, meaning in status["facts"]]
    heads, *ranks = status["ranks"] or [[]]
    return [
        tag("progress", max=status["steps"], value=str(status["step"])),
        tag("div", *figures, tag("span", status["hardware"], css="bs-hardware"), css="bs-facts"),
        *[table(ranks, heads)] * bool(ranks),
        *hints(status["hint"], status["news"]),
    ]


def exhibit(shown: Json) -> Html:
    if shown["table"]:  # its matrix is in the picture of the curves
        scores = shown["table"]["scores"].items()
        rows = [(name, *(f"{each:.4g}" for each in values.values())) for name, values in scores]
        content = tag("div", table(rows, ("", "precision", "recall", "F1", "count")), css="bs-scores")
    elif shown["png"]:
        content = tag("img", src=f"data:image/png;base64,{shown['png']}")
    else:
        content = tag("pre", shown["text"])
    return tag("div", tag("figure", tag("figcaption", shown["caption"]), content), css="bs-exhibits")


def scores(summary: Json) -> Html:
    heads, *rows = summary["rows"]
    listing = tag("div", table(rows, heads), css="bs-scores")
    return tag("div", listing, tag("img", src=summary["picture"]), css="bs-confusion")


def _chip(chip: Json) -> Html:
    notes = [tag("small", chip["note"])] * bool(chip["note"])
    if chip["guess"] not in ("", chip["note"]):
        notes.append(tag("small", chip["guess"], css="bs-error" * bool(chip["note"])))
    return tag("span", chip["text"].strip() or "␣", *notes, css="bs-chip", data_mark=chip["mark"])


def _card(card: Json) -> Html:
    source, drawn = card["sample"]["source"], ", ".join(map(short_source, card.get("drawn", ())))
    caption = tag(
        "figcaption", tag("span", short_source(source), title=source), tag("b", card.get("loss") or "")
    )
    mixed = [tag("div", f"+ {drawn}", css="bs-field")] * bool(drawn)
    return tag("figure", caption, *depiction(card), *mixed, css="bs-card")


def _tree_row(row: Json, has_values: bool) -> list[object]:
    inputs, outputs = (", ".join(each["shape"] for each in row[role]) for role in ("inputs", "outputs"))
    kind = tag("small", f" {row['kind']}" * (row["kind"] != row["name"]))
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
