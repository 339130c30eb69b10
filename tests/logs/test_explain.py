"""`bs.explain` on real and made-up logs."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import batchscope as bs
from scenes import write

PROGRESS = "".join(f"epoch 1 step {step} loss 0.5 val_error: 0.25\n" for step in range(9))
HANDLED = (
    'Traceback (most recent call last):\n  File "net.py", line 3, in fetch\n    get()\nOSError: try again\n'
)


def explain_failure(*command, **options):
    """Runs a command that must fail, and returns the fault that its log is explained with."""
    with Path("job.log").open("w") as log:
        assert subprocess.run(command, stdout=log, stderr=log, **options).returncode
    fault = bs.explain("job.log")
    print(fault)
    assert len(str(fault).splitlines()) < 25
    return fault


@pytest.mark.parametrize(
    ("name", "cause", "rank", "expected"),
    [
        ("build", "op_desc.cc:320:77: error: converting", None, "line 601"),
        ("cluster", "free(): invalid pointer", 34, "ranks 6, 25"),
        ("concat", "38 != ins[i][j]:32", None, "train.py:154"),
        ("cuda-launch", "invalid configuration argument", None, "empty tensor"),
        ("reader", "IndexError: index 28 is out of bounds", None, "target[best_n, 0, gj, gi]"),
        ("sequence", "(5708 vs. 5707)", None, "SequenceLastInstanceLayer"),
    ],
)
def test_the_public_reports(shared_data, name, cause, rank, expected):
    fault = bs.explain(shared_data.parent / "logs" / f"{name}.log")
    assert (cause in fault.headline, fault.rank, expected in str(fault)) == (True, rank, True)
    assert len(str(fault).splitlines()) < 25


def test_a_real_torchrun_failure_in_a_worker():
    write(
        "train.py",
        """
import torch, torch.distributed as dist

class Data(list):
    def __getitem__(self, index):
        return [0, 1][index * dist.get_rank()]

dist.init_process_group("gloo")
for batch in torch.utils.data.DataLoader(Data(range(4)), num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(batch)
""",
    )
    launcher = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    fault = explain_failure(sys.executable, *launcher.split(), "--local-addr=127.0.0.1", "train.py")
    assert (fault.headline, fault.rank) == ("IndexError: list index out of range", 1)
    assert "train.py:6, in __getitem__" in str(fault)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("int main() { int unused; return missing; }", "a.cpp:1:33: error:"),
        ("#include <absent.h>", "absent.h: No such file"),
        ("int absent(); int main() { return absent(); }", "undefined reference to `absent()'"),
    ],
)
def test_a_real_compiler_failure(source, cause):
    write("a.cpp", source)
    fault = explain_failure(
        "g++", "-Wall", "-fdiagnostics-color=always", "a.cpp", env={**os.environ, "LC_ALL": "C"}
    )
    assert cause in fault.headline


def test_real_pip_failures():
    pip = sys.executable, "-m", "pip", "install", "--no-index", "--dry-run"
    assert "Could not find a version" in explain_failure(*pip, "absent-package").headline
    write(
        "source/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    )
    write("source/backend.py", "def prepare_metadata_for_build_wheel(*_, **__):\n    import absent_module")
    fault = explain_failure(*pip, "--no-build-isolation", "./source")
    assert fault.headline == "ModuleNotFoundError: No module named 'absent_module'"
    assert "backend.py:2" in str(fault)


def test_a_real_chained_error_and_a_real_segfault():
    write(
        "a.py", "try:\n    {}['key']\nexcept KeyError as error:\n    raise RuntimeError('no good') from error"
    )
    fault = explain_failure(sys.executable, "a.py")
    assert (fault.headline, "RuntimeError: no good" in fault.notes[-1]) == ("KeyError: 'key'", True)
    write("a.py", "import ctypes\ndef read():\n    ctypes.string_at(0)\nread()")
    fault = explain_failure(sys.executable, "-X", "faulthandler", "a.py")
    assert "Segmentation" in fault.headline
    assert "a.py:3, in read" in str(fault)
    assert "guess" in str(fault)


@pytest.mark.parametrize(
    ("text", "cause", "rank"),
    [
        (
            " 0: RuntimeError: Connection closed by peer [10.0.0.2]\n12: torch.OutOfMemoryError: CUDA out "
            "of memory.\n"
            "srun: error: node1: task 0: Exited with exit code 1",
            "CUDA out of memory",
            12,
        ),
        (
            "[rank0]:[E1226 10:00:09.1 ProcessGroupNCCL.cpp:6] [Rank 0] Watchdog caught collective "
            "operation timeout\n"
            "[rank2]: 2026-12-26 09:50:02 ValueError: late\n[rank3]: 2026-12-26 09:50:01 KeyError: 'early'",
            "KeyError",
            3,
        ),
        (
            "Indexing.cu:1308: indexSelectLargeIndex: block: [3,0,0], thread: [1,0,0] Assertion `srcIndex "
            "< size` failed.\n"
            "RuntimeError: CUDA error: device-side assert triggered",
            "srcIndex < size",
            None,
        ),
        (
            "run.sh: line 4:  812 Killed    python a.py\nslurmstepd: error: Detected 1 oom_kill event",
            "oom_kill",
            None,
        ),
        (
            "\x1b[31mKeyError\x1b[0m      Traceback (most recent call last)\r\nCell In[3], line "
            "2\r\n----> 2 ages['Bo']\r\n\r\n"
            "KeyError: 'Bo'",
            "KeyError: 'Bo'",
            None,
        ),
        (f"{HANDLED}{PROGRESS} 40%|####| 4/10\rAssertionError: the real one", "the real one", None),
    ],
)
def test_order_is_by_cause_and_time(text, cause, rank):
    fault = bs.explain(text=text)
    assert (cause in fault.headline, fault.rank) == (True, rank)


@pytest.mark.parametrize(
    "text",
    [
        "",
        PROGRESS,
        HANDLED + PROGRESS,
        "Total errors found: 0\nBuilding CTCErrorEvaluator.cpp.o\nzoom: 2\nF1: 0.9",
    ],
)
def test_a_healthy_log_gives_none(text):
    assert bs.explain(text=text) is None


def test_line_numbers_and_tracebacks_across_blocks(monkeypatch):
    monkeypatch.setattr("batchscope.logs.scanning._BLOCK", 300)
    monkeypatch.setattr("batchscope.logs.scanning._MARGIN", 200)
    for count in range(30):
        fault = bs.explain(text="a quiet line here\n" * count + HANDLED + "and so it ends\n" * 30)
        assert fault.headline == "OSError: try again"
        assert fault.notes[0] == f"it is on line {count + 1} of the text"


@pytest.mark.parametrize("command", [["explain"], ["doctor"]])
def test_the_commands_need_no_torch(command):
    code = (
        "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('batchscope', run_name='__main__')"
    )
    write("torch.py", "raise ImportError('libcudnn.so.9: cannot open shared object file')")
    done = subprocess.run(
        [sys.executable, "-c", code, *command], input=HANDLED, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert {"explain": "OSError: try again", "doctor": "libcudnn.so.9"}[command[0]] in done.stdout


def traceback_of(message, prefix=""):
    lines = HANDLED.replace("OSError: try again", message).splitlines()
    return "".join(f"{prefix}{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("class BadCFG(Exception): pass\nraise BadCFG('no lr')", "BadCFG: no lr\n  note"),
        ("import struct\nstruct.unpack('i', b'')", "error: struct.error"),
        ("def f(): g()\ndef g(): f()\nf()", "error: RecursionError"),
        ("raise ValueError('\\n\\nthe text')", "note    the text"),
        ("import argparse\nargparse.ArgumentParser().parse_args(['x'])", "unrecognized arguments"),
        (
            "try: 1 / 0\nexcept Exception as error: raise ExceptionGroup('all', [error]) from None",
            "error: ZeroDivisionError",
        ),
    ],
)
def test_real_errors_of_many_kinds(source, expected):
    write("a.py", source)
    assert expected in str(explain_failure(sys.executable, "a.py"))


@pytest.mark.parametrize("prefix", ["(Worker pid=12) ", "trainer-1  | ", "ERROR 01-02 10:00:00 [core.py:3] "])
def test_a_traceback_behind_any_prefix(prefix):
    fault = bs.explain(text=traceback_of("KeyError: 3", prefix))
    assert (fault.headline, "net.py:3, in fetch" in str(fault)) == ("KeyError: 3", True)


BAR = "\r 3%|#| 3/9 [00:01<00:03, 3.1it/s]"
TIME_LIMIT = "slurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***\n"


@pytest.mark.parametrize(
    ("text", "cause", "rank"),
    [
        (BAR + traceback_of("KeyError: 3", "[rank1]: "), "KeyError", 1),
        (traceback_of("RuntimeError: bad\n  at step 7\n  in epoch 1\n  and batch 3"), "bad", None),
        (BAR + "Killed", "Killed", None),
        (HANDLED + PROGRESS + "Sending process 3 closing signal SIGTERM", "OSError", None),
        (traceback_of("KeyError: 3", "1: ") + TIME_LIMIT, "KeyError", 1),
        (TIME_LIMIT + PROGRESS, "TIME LIMIT", None),
        (
            traceback_of("DistBackendError: NCCL error\nLast error:\nConnection closed", "[rank0]: ")
            + "srun: error: n1: tasks 2-3: Segmentation fault (core dumped)",
            "Segmentation",
            2,
        ),
        ("  what():  Watchdog caught collective operation timeout\n[rank4]: KeyError: 3", "KeyError", 4),
        ("block: [0,0,0], thread: [1,0,0] Assertion `t` failed.\n[rank2]: RuntimeError: CUDA", "block", 2),
        ("srun: error: n1: task 3: Out Of Memory", "Out Of Memory", 3),
        ("  Process name: [[1,1],3]\n  Exit code:    1", "mpirun", 3),
        ("*** SIGSEGV (@0x0) received by PID 1", "SIGSEGV", None),
        ("job.sh: line 9: torchrun: command not found", "torchrun", None),
        ("make: *** No rule to make target 'a.o'.  Stop.", "No rule", None),
    ],
)
def test_how_jobs_end(text, cause, rank):
    fault = bs.explain(text=text)
    assert (cause in fault.headline, fault.rank) == (True, rank)


@pytest.mark.parametrize(
    "text",
    [
        "Error: 0.3\nMeanSquaredError: 2e-3, F1: 0.9\n    ValueError: if x is negative",
        '    3 | puts("Check failed: x");\n# avoid a double free\noom_kill 0',
        'print("Traceback (most recent call last):")',
        "--- Logging error ---\n" + HANDLED,
        HANDLED + BAR * 9,
        HANDLED + " iteration 5/9 | lm loss: 2.1\n" * 3,
        HANDLED + "loading a shard\n" * 60 + "  train_loss=0.3\n" * 3,
        HANDLED
        + "\nDuring handling of the above exception\n\n"
        + "a long report\n" * 200
        + HANDLED
        + PROGRESS,
        "bashrc: line 2: module: command not found\n" + "all is well\n" * 9,
    ],
)
def test_what_only_looks_like_a_failure(text):
    assert bs.explain(text=text) is None


def test_a_folders_sources_are_no_logs():
    write("job/run.sh", "Killed")
    write("job/rank3.log", "RuntimeError: Connection closed by peer")
    assert bs.explain("job").rank == 3


def test_a_traceback_pasted_from_a_web_page():
    assert "net.py:3, in fetch" in str(bs.explain(text=HANDLED.replace("  ", "\xa0\xa0")))


def test_code_that_torch_generates_is_not_the_users():
    assert "your code" not in str(bs.explain(text=HANDLED.replace("net.py", "/tmp/torchinductor_bo/c6.py")))


@pytest.mark.parametrize("line", ["1" * 3000 + "{}Killed", "block: [ Assertion " * 150 + "{}"], ids=len)
def test_long_lines_that_nearly_fit_are_quick(line):
    start = time.process_time()
    assert bs.explain(text="\n".join(line.format("a" * count) for count in range(1, 500))) is None
    assert time.process_time() - start < 3


def test_an_error_of_torchrun_after_its_workers_have_succeeded_is_no_fault():
    prefix = "E1229 23:47:05.479000 490 torch/distributed/elastic/agent/server/api.py:1008] "
    lines = [
        "Error waiting on exit barrier. Elapsed: 0.027 seconds",
        "Traceback (most recent call last):",
        '  File "/env/site-packages/torch/distributed/elastic/utils/store.py", line 201, in barrier',
        "    store.wait([last_member_key])",
        "torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed.",
    ]
    log = [f"{prefix}{line}\n" for line in lines]
    assert bs.explain(text=PROGRESS + "".join(log)) is None
    assert bs.explain(text=PROGRESS + "".join(log[1:])) is not None
