"""Tells how new processes are started here, and whether that is safe for workers that nobody asked for."""

import ast
import linecache
import multiprocessing
import sys
import threading
import traceback
from functools import lru_cache


def forks() -> bool:
    """Whether new processes are started with fork."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method == "fork"


def workers_would_rerun_the_script() -> bool:
    """Whether a worker would come to the line that is running now.

    Without fork a worker imports the main script, and runs all but its `if __name__ == "__main__":` blocks.
    """
    main = sys.modules["__main__"]
    is_a_package = getattr(main.__spec__, "name", "").endswith("__main__")  # which is not imported again
    if forks() or is_a_package or not hasattr(main, "__file__"):
        return False
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    lines = [line for frame, line in stack if frame.f_globals is vars(main)]
    return not lines or not any(lines[-1] in block for block in _guarded_lines(str(main.__file__)))


@lru_cache(maxsize=1)
def _guarded_lines(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # it has been edited since it was started
        return []
    return [
        range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
        for node in tree.body
        if isinstance(node, ast.If)
        and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")
    ]
