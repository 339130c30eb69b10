"""The manual's pages, and the Python in them."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    """Each block, with the number of lines above it."""
    text = text_of(page)
    found = re.finditer(r"^( *)```(?:python|py)\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE)
    return [(text.count("\n", 0, block.start(2)), dedent(block[2])) for block in found]
