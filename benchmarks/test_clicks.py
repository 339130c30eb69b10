"""How long the inspectors keep a person waiting, in real JupyterLab. It uses the browser tests' fixtures.

BATCHSCOPE_DATA=path/to/data pytest -s benchmarks/test_clicks.py
"""

import os
import runpy
import statistics
from pathlib import Path

from browser.conftest import browser, lab, notebook  # noqa: F401

spread = runpy.run_path(str(Path(__file__).with_name("timing.py")))["spread"]

SETUP = """
import batchscope as bs
train = bs.detection.load({data!r}, "train")
task = bs.detection.yolov3(train, backbone="resnet18", size=320, pretrained=False)
run = bs.Run(task, epochs=1, batch_size=8)
darknet = bs.detection.yolov3(train, size=320, pretrained=False)
"""
TO_PICTURES = """() => new Promise((resolve) => {
    let clicked;
    document.addEventListener("pointerup", () => (clicked = performance.now()), { once: true });
    const observer = new MutationObserver(async () => {
        const images = [...document.querySelectorAll(".bs-card img:not([data-seen])")];
        if (images.length < 8) return;
        observer.disconnect();
        await Promise.all(images.map((image) => ((image.dataset.seen = 1), image.decode())));
        requestAnimationFrame(() => resolve(performance.now() - clicked));
    });
    observer.observe(document.querySelector(".bs-inspectors"), { childList: true, subtree: true });
})"""
TO_SECOND_FRAME = """async (panel, word) => {
    const [filter, tree] = ["[type=search]", ".bs-tree"].map((selector) => panel.querySelector(selector));
    const started = performance.now();
    if (word === null) tree.scrollTop += 1500;
    else Object.assign(filter, { value: word }).dispatchEvent(new Event("input"));
    await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
    return performance.now() - started;
}"""


def test_clicks(notebook):  # noqa: F811
    setup = SETUP.format(data=str(Path(os.environ["BATCHSCOPE_DATA"], "bccd/BCCD").absolute()))
    page = notebook(setup, "run.train(16)", "bs.Run(darknet, steps=1, batch_size=1).shapes(0)")
    page.run_all()
    panel = page.output(2).locator(".bs-panel")
    panel.wait_for()
    waits = []
    for x in range(80, 680, 50):
        page.page.evaluate(f"() => void (window.waited = ({TO_PICTURES})())")
        page.loss_chart.click(position={"x": x, "y": 50})
        waits.append(page.page.evaluate("window.waited"))
    print(f"\nclick to pictures: {spread(waits, 0)} ms")
    panel.scroll_into_view_if_needed()
    filtering = [
        panel.evaluate(TO_SECOND_FRAME, word) for word in ["c", "co", "conv", "stages", "40x40", "."] * 2
    ]
    scrolling = [panel.evaluate(TO_SECOND_FRAME, None) for _ in range(10)]
    print(f"Darknet-53, {panel.get_by_role('treeitem').count()} rows, to the second frame after")
    print(f"  a filter: {spread(filtering, 0)} ms\n  a scroll: {spread(scrolling, 0)} ms")
    assert statistics.median(waits) < 300
