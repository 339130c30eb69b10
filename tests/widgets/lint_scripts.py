"""Lints the widgets' JavaScript with `deno lint`, for `make lint`.

The files of a widget share one scope, so each bundle is checked whole, as it is served.
"""

import json
import os
import re
import subprocess
import sys

from deno import find_deno_bin

from batchscope_widgets.assets import BASE, BUNDLES, read_static

# Deno's linter knows only the globals that Deno itself has.
BROWSER_GLOBALS = """
export const {
  document, devicePixelRatio, getComputedStyle, requestAnimationFrame, MutationObserver, ResizeObserver,
} = globalThis;
"""
OPTIONS = ["--no-config", "--rules-tags=recommended", "--rules-include=no-undef", "--json", "--ext=js"]


def lint(script):
    """Returns the line number and the message of each problem in a script, syntax errors included."""
    done = subprocess.run(
        [find_deno_bin(), "lint", *OPTIONS, "-"],
        input=script + BROWSER_GLOBALS,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env={**os.environ, "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"},
    )
    report = json.loads(done.stdout)
    problems = [(each["range"]["start"]["line"], each["message"]) for each in report["diagnostics"]]
    for error in report["errors"]:  # a syntax error has its line only in its message
        line = re.search(r"\.js:(\d+)", error["message"])
        problems.append((int(line[1]) if line else 1, error["message"].splitlines()[0]))
    return problems


def is_used_elsewhere(message):
    """Whether a problem is only that this bundle has no use for a shared helper."""
    unused = re.match(r"`(\w+)` is never used", message)
    scripts = read_static(*set().union(*BUNDLES.values()))
    is_helper = unused and re.search(rf"^(const|(async )?function) {unused[1]}\b", read_static(*BASE), re.M)
    return bool(is_helper) and len(re.findall(rf"\b{unused[1]}\b", scripts)) > 1


def lint_bundle(bundle):
    """Returns a bundle's problems, each with the file and the line that it is in."""
    names = BUNDLES[bundle]
    places = [f"{name}:{line + 1}" for name in names for line in range(read_static(name).count("\n") + 1)]
    return [
        f"{places[min(line, len(places)) - 1]}: {message} (in the {bundle} bundle)"
        for line, message in lint(read_static(*names))
        if not is_used_elsewhere(message)
    ]


if __name__ == "__main__":
    problems = [problem for bundle in BUNDLES for problem in lint_bundle(bundle)]
    print("\n".join(problems) or f"No problems in {len(BUNDLES)} JavaScript bundles.")
    sys.exit(1 if problems else 0)
