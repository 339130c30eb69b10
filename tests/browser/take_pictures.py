"""Retakes the manual's pictures in JupyterLab, of the demo and of a chat model. `make pictures` runs it."""

import io
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from browser.chromium import find_chromium, running_chromium
from browser.notebook_page import NotebookPage
from browser.servers import HOSTS, jupyter_server

DOCS = Path(__file__).parents[2] / "docs"
WIDTH = 680  # CSS pixels: a little over the README's 620, so that text stays legible there
SCALE = 1.5
MAX_BYTES = 150_000
TRAINING_TIMEOUT = 30 * 60_000  # ms
STEP = 200

TRAIN = """
import torch, batchscope as bs

torch.manual_seed(0)
data = bs.demo.digits()
train, val = bs.detection.load(data, "train"), bs.detection.load(data, "val")
augment = [bs.detection.transforms.Crop(least=0.8)]
task = bs.detection.yolov3(train, val, backbone="tiny", width=0.25, size=128, augment=augment)
run = bs.Run(task, epochs=4, batch_size=16, lr=0.014)
run.train()
"""
FINE_TUNE = """
import batchscope as bs

chats = [
    {"prompt": "An oat latte, please.", "completion": "One oat latte. Is that for here, or to go?"},
    {"prompt": "Do you have decaf?", "completion": "We do. Any drink can be made decaf, at no cost."},
]
task = bs.sequence.language_model(chats, model="HuggingFaceTB/SmolLM2-135M-Instruct", lora=8, max_length=52)
bs.Run(task, steps=1, batch_size=2).batch(0)
"""


def take_dashboard(page):
    """Takes the curves, with the first row of the batch at `STEP` beneath them."""
    view = page.dashboard
    page.open_tab("Batch")
    step = view.get_by_label("Step", exact=True)
    step.fill(str(STEP))
    step.press("Enter")
    step.blur()
    page.page.wait_for_function(
        "name => document.querySelector('.bs-grid').textContent.includes(name)",
        arg=Path(page.evaluate_python(f"run.batch({STEP}).samples[0].source").strip("'")).name,
    )
    expect(view.locator(".bs-card figcaption b").first).not_to_be_empty()
    save(page, "dashboard.png", top=view, bottom=view.locator(".bs-card").first)


def take_shape_inspector(page):
    """Takes the model's tree, with the details of the op that joins two feature maps."""
    view = page.dashboard
    page.open_tab("Shapes")
    view.get_by_label("Open or close neck", exact=True).click()
    view.get_by_role("treeitem").filter(has=page.page.locator("em", has_text="cat")).first.click()
    expect(view.locator(".bs-details")).to_contain_text("torch.cat")
    view.locator(".bs-tree").evaluate("tree => tree.scrollTop = 0")
    save(page, "shape-inspector.png", top=view.locator(".bs-tabs"), bottom=view.locator(".bs-details table"))


def take_reader_debugger(page):
    """Takes the sample that the crop changes most, before and after it."""
    view = page.dashboard
    page.open_tab("Reader")
    changes = f"run.reader({STEP}, row).go(stage='Crop').changes"
    row = int(page.evaluate_python(f"max(range(16), key=lambda row: len({changes}))"))
    samples = view.get_by_role("combobox", name="Sample")
    samples.select_option(index=row)
    expect(view.locator(".bs-tab")).to_have_attribute("aria-busy", "false")
    view.locator(".bs-stages button", has_text="Crop").click()
    expect(view.locator(".bs-sides figcaption").last).to_contain_text("After Crop")
    save(page, "reader-debugger.png", top=view.locator(".bs-tabs"), bottom=view.locator(".bs-sides"))


def take_tokens(page):
    """Takes two chats, with the guesses for one token."""
    view = page.page.locator(".bs-grid")
    expect(view.locator(".bs-token-readout")).to_have_count(2, timeout=TRAINING_TIMEOUT)
    view.locator(".bs-trained", has_text="here").hover()
    save(page, "tokens.png", top=view, bottom=view, view=view)


def save(page, name, top, bottom, view=None):
    """Saves the part of the dashboard, or of another view, from the element `top` to the element `bottom`."""
    view = view or page.dashboard
    page.page.mouse.move(0, 0)
    view.evaluate("view => Promise.all([...view.querySelectorAll('img')].map((image) => image.decode()))")
    if found := re.search(r"(?<!\S)/\w+/\S*", view.inner_text()):
        sys.exit(f"{name} would show the path {found[0]}")
    frame, first, last = (each.bounding_box() for each in (view, top, bottom))
    y, end = max(first["y"] - 6, frame["y"]), last["y"] + last["height"] + 4
    clip = {"x": frame["x"] + 1, "y": y + 1, "width": frame["width"] - 2, "height": end - y}
    picture = Image.open(io.BytesIO(page.page.screenshot(clip=clip, animations="disabled"))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3).save(DOCS / name, optimize=True)
    size = (DOCS / name).stat().st_size
    print(f"docs/{name}: {picture.width} × {picture.height}, {size:,} bytes")
    if size > MAX_BYTES:
        sys.exit(f"That is over the limit of {MAX_BYTES:,} bytes.")


def main():
    if find_chromium() is None:
        sys.exit("There is no Chromium on PATH or in BATCHSCOPE_CHROMIUM.")
    host = HOSTS["jupyterlab-4"]
    with (
        tempfile.TemporaryDirectory() as home,
        jupyter_server(host, Path(home)) as server,
        running_chromium() as browser,
    ):
        tab = browser.new_page(viewport={"width": 1200, "height": 2600}, device_scale_factor=SCALE)
        page = NotebookPage(tab, *server, [TRAIN], host.kernel)
        tab.add_style_tag(content=f".bs-dashboard {{ width: {WIDTH}px }}")
        page.run_all()
        expect(page.prompt(0)).to_have_text("[1]:", timeout=TRAINING_TIMEOUT)
        page.expect_state("finished")
        take_dashboard(page)
        take_shape_inspector(page)
        take_reader_debugger(page)
        page = NotebookPage(tab, *server, [FINE_TUNE], host.kernel)
        tab.add_style_tag(content=f".bs-grid {{ width: {WIDTH}px }}")
        page.run_all()
        take_tokens(page)


if __name__ == "__main__":
    main()
