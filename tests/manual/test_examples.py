"""The manual's code runs, its signatures are the real ones, and its links lead somewhere."""

import inspect
import io
import json
import re
from functools import partial, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from unittest.mock import Mock, create_autospec

import pytest
import timm
import torch
import torchvision

import batchscope as bs
from batchscope.sequence.export import export
from batchscope.sequence.predictor import Predictor
from manual import list_of_checks
from manual.pages import PAGES, ROOT, blocks, text_of
from manual.preludes import PRELUDES

REFERENCE, CHINESE = "docs/api.md", "docs/zh/first-notebook.md"


@pytest.fixture
def _shortened(monkeypatch):
    """Runs stop after two steps, and networks are small and download nothing."""
    train, yolov3 = bs.Run.train, bs.detection.yolov3
    rcnn = torchvision.models.detection.fasterrcnn_resnet50_fpn

    def small_yolov3(*data, backbone, size, **options):
        assert backbone in ("tiny", "mobilenetv1") or timm.is_model(backbone)
        size = 32 if isinstance(size, int) else [32, 64]
        return yolov3(*data, backbone="tiny", size=size, **{**options, "width": 0.125})

    monkeypatch.setattr(bs.Run, "train", lambda run, steps=None, wait=True: train(run, steps or 2, wait))
    monkeypatch.setattr(bs.detection, "yolov3", small_yolov3)
    monkeypatch.setattr(
        torchvision.models.detection,
        "fasterrcnn_resnet50_fpn",
        partial(rcnn, weights_backbone=None),
    )
    # torch's exporter takes as long as all the pages together. test_inference.py runs it.
    monkeypatch.setattr(torch.onnx, "export", create_autospec(torch.onnx.export))
    monkeypatch.setattr("batchscope.sequence.export.export", create_autospec(export))
    monkeypatch.setattr("sys.stdin", io.StringIO("continue\n" * 9))  # for pdb


@pytest.mark.usefixtures("_shortened")
@pytest.mark.filterwarnings("ignore:This model has been trained already")  # a page's blocks share one
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page not in (REFERENCE, CHINESE)]
)
def test_a_page_runs_from_top_to_bottom(page):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        names = {"__name__": "__main__", **PRELUDES.get(page, dict)()}
        for above, code in blocks(page):
            exec(compile("\n" * above + code, ROOT / page, "exec"), names)


def test_the_chinese_guide_has_the_code_of_the_first_notebook():
    """`make notebooks` runs that code."""
    cells = json.loads(text_of("notebooks/01-train-yolov3.ipynb"))["cells"]
    code = ["".join(cell["source"]).strip() for cell in cells if cell["cell_type"] == "code"]
    assert [block.strip() for _, block in blocks(CHINESE)] == code


@pytest.mark.parametrize("upload", ["batchscope/interactive/batchscope/__init__.py", "batchscope-1-any.whl"])
def test_the_first_notebook_installs_what_was_uploaded(upload, monkeypatch):
    Path(upload).parent.mkdir(parents=True, exist_ok=True)
    Path(upload).touch()
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda name: PathFinder.find_spec(name, [str(Path.cwd())])
    )
    monkeypatch.setattr("subprocess.run", run := Mock())
    exec(blocks(CHINESE)[0][1], {})
    assert run.call_args[0][0][-1] == f"{Path(upload.partition('/')[0]).absolute()}[demo]"


CALLS = [call for _, block in blocks(REFERENCE) for call in re.split(r"\n+(?=\S)", block.strip())]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in found if each.name != "self"]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.split("(")[0])
def test_the_reference_gives_the_real_signature(call):
    name, written = call.split("(", 1)
    if ").predict(" in written:  # of a text model
        real, written = Predictor.predict, written.split(").predict(")[1]
    else:
        real = reduce(getattr, name.split(".")[1:], bs)
    exec(f"def documented({written}: ...", names := {})
    assert parameters(names["documented"]) == parameters(real)


def test_the_list_of_checks_is_up_to_date():
    assert list_of_checks.PAGE.read_text("utf-8") == list_of_checks.text(), "run `make checks-page`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def prose(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def links(page):
    """Each link within the repository, as a file and perhaps an anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        file, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / file if file else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {(ROOT / page).resolve() for page in PAGES[1:]} <= {file for file, _ in links("README.md")}
