import gc
import multiprocessing
import os
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import error_log

error_log.install()
os.environ["USE_HUB_KERNELS"] = "0"  # or transformers would fetch kernels for the simulated GPU
STARTUP = Path(__file__).with_name("startup")
runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))
sys.path.append(str(STARTUP))  # for tests that give a process this one's path

GPUS = {"cuda": torch.cuda, "mps": torch.backends.mps}

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


if method := os.environ.get("BATCHSCOPE_START_METHOD"):
    multiprocessing.set_start_method(method, force=True)
    # IPython 7 adds a folder with a package `tests`, which a spawned worker would take for this one.
    sys.path[:] = [each for each in sys.path if Path(each).parts[-2:] != ("IPython", "extensions")]


def pytest_addoption(parser):
    parser.addoption("--device", choices=GPUS, help="run every test on this kind of GPU, real or simulated")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("devices"):
        metafunc.parametrize("gpu", marker.args or ("cpu", *GPUS), indirect=True)


@pytest.fixture(autouse=True)
def gpu(request, monkeypatch):
    """Makes `device="auto"` the CPU or, in a test that is marked `devices`, each kind of device in turn.

    A GPU is real if there is one, unless the test is marked `simulated`. This gives the simulation, if any.
    """
    is_for_cuda = request.node.get_closest_marker("cuda")
    kind = getattr(request, "param", "cuda" if is_for_cuda else request.config.getoption("device") or "cpu")
    monkeypatch.setattr("batchscope.task.device._gpu", lambda: None if kind == "cpu" else kind)
    monkeypatch.setattr("batchscope.task.device._nvidia_card_present", lambda: False)
    if kind == "cpu" or (GPUS[kind].is_available() and not request.node.get_closest_marker("simulated")):
        yield None
    elif is_for_cuda or (kind == "cuda" and torch.cuda.is_available()):
        pytest.skip("needs a CUDA GPU" if is_for_cuda else "CUDA is simulated only where there is none")
    else:
        from simulated_gpu import simulate

        with simulate(kind) as simulated:
            yield simulated


@pytest.fixture(autouse=True)
def _on_its_own(tmp_path, monkeypatch):
    """Each test works in an empty folder, and from one seed."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("batchscope.detection.folders.archives.user_cache_path", lambda _: tmp_path / "cache")
    torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="module")
def _without_older_objects():
    """Hides all that has been imported from `gc`, whose every pass would otherwise take a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def internal_errors(tmp_path_factory, monkeypatch):
    """The file in which batchscope's own errors are logged. A test fails if it is left with any."""
    file = tmp_path_factory.mktemp("log") / "errors"
    monkeypatch.setenv(error_log.VARIABLE, str(file))
    yield file
    assert not file.exists(), file.read_text("utf-8")


@pytest.fixture(scope="session")
def shared_data():
    if not (folder := os.environ.get("BATCHSCOPE_DATA")):
        pytest.skip("set BATCHSCOPE_DATA to a folder of real datasets (see docs/developing.md)")
    return Path(folder)
