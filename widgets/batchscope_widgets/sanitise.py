"""`python -m batchscope_widgets.sanitise` prints the path of the file for `--nbval-sanitize-with`."""

from pathlib import Path

FILE = Path(__file__).with_name("static") / "nbval.cfg"

if __name__ == "__main__":
    print(FILE)
