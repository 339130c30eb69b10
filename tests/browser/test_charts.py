"""Tests the charts of a run and of a comparison in the browser."""

import re

from playwright.sync_api import expect

from browser.test_dashboard import SETUP as TRAINER
from browser.test_dashboard import hurry

# The loss falls below zero. It has twelve terms, and the scores differ by a factor of a million.
SETUP = """
import torch, batchscope as bs

def loss(model, batch):
    fit = (model(batch[0]) - batch[1]).square().mean()
    return {"fit": fit, **{f"a term with a long name, number {n}": fit * 0 - 0.01 * n for n in range(11)}}

def evaluate(model, batches):
    error = float(loss(model, next(iter(batches)))["fit"])
    return {"val_loss": error, "accuracy": 0.99999 + 1e-6 / (1 + error), "perplexity": 1e6 * (1 + error)}

torch.manual_seed(0)
x = torch.randn(40, 3)
data = torch.utils.data.TensorDataset(x, x.sum(1, keepdim=True))
task = bs.Task(torch.nn.Linear(3, 1), data, loss, val=data, evaluate=evaluate, best=("val_loss", "min"))
run = bs.Run(task, steps=100, batch_size=4, lr=0.1, folder="first try", findings=False)
run.train(50)
run.set(lr=0.05)
"""


def ticks_of(canvas):
    return canvas.get_attribute("data-ticks").split()


def is_inside(inner, outer):
    inner, outer = inner.bounding_box(), outer.bounding_box()
    return all(
        outer[start] <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_curves_of_any_scale_and_number_can_be_read(notebook):
    page = notebook(SETUP, "run.train()")
    page.run_all()
    view = page.dashboard = page.output(1).locator(".bs-dashboard")
    page.expect_state("finished")
    view.evaluate("dashboard => dashboard.style.width = '700px'")
    expect(view.locator(".bs-name")).to_have_text("first try")
    label = re.compile(
        r"loss, 100 points; val_loss, 10 points.*a change at step 50; a best checkpoint at step"
    )
    expect(page.loss_chart).to_have_attribute("aria-label", label)
    expect(view.locator(".bs-chart-head > b")).to_have_text(
        ["Loss", "accuracy", "perplexity", "Learning rate"]
    )
    for canvas in view.locator(".bs-small-charts canvas").all():
        assert len(set(ticks_of(canvas))) == len(ticks_of(canvas)) > 1
        assert canvas.bounding_box()["height"] >= 120
    swatches = view.locator(".bs-chart-loss .bs-legend i")
    assert len(set(swatches.evaluate_all("all => all.map((each) => each.style.background)"))) == 14

    for chart in view.locator(".bs-chart").all():
        for x in (60, chart.bounding_box()["width"] - 15):
            chart.locator("canvas").hover(position={"x": x, "y": 60})
            assert is_inside(chart.locator(".bs-readout"), view)

    before = page.chart_pixels()
    view.get_by_label("Log scale").check()
    page.wait_for_redraw(before)
    ticks = list(map(float, ticks_of(page.loss_chart)))
    assert min(ticks) < 0 < max(ticks)
    assert view.evaluate("dashboard => dashboard.scrollWidth <= dashboard.clientWidth")


def test_the_keyboard_goes_from_the_curve_to_a_sample_and_a_layer(notebook):
    page = notebook(SETUP)
    page.run_all()
    expect(page.loss_chart).to_have_attribute("aria-label", re.compile("a change at step 50"))
    view, keyboard = page.dashboard, page.page.keyboard
    page.loss_chart.focus()
    for key in ("Home", "PageDown", "PageDown", "PageDown"):
        keyboard.press(key)
    expect(view.locator(".bs-chart-loss .bs-readout")).to_contain_text("learning rate set to 0.05")
    for key in ("Home", "ArrowRight", "ArrowRight", "+", "Enter"):
        keyboard.press(key)
    step = view.get_by_label("Step", exact=True)
    expect(step).to_have_value("2")
    expect(view.get_by_role("button", name="Show all")).to_be_visible()

    step.fill("7")
    keyboard.press("Enter")
    first = page.evaluate_python("run.batch(7).samples[run.batch(7).losses.argmax()].source").strip("'")
    expect(view.locator(".bs-card .bs-source").first).to_have_text(first)
    expect(step).to_be_focused()
    view.locator(".bs-card .bs-source").first.press("Enter")
    expect(view.get_by_role("combobox", name="Sample")).to_have_value(first)
    expect(view.get_by_role("tab", name="Reader")).to_be_focused()

    view.get_by_role("tab", name="Shapes").press("Enter")
    view.get_by_role("treeitem").first.focus()
    keyboard.press("ArrowDown")
    expect(view.get_by_role("treeitem").nth(1)).to_be_focused()
    expect(view.get_by_role("treeitem").nth(1)).to_have_attribute("aria-selected", "true")
    keyboard.press("Shift+Tab")
    expect(view.get_by_role("treeitem").nth(1)).not_to_be_focused()
    view.get_by_role("searchbox").press_sequentially("Linear")
    view.get_by_role("searchbox").press("Shift+A")
    expect(view.get_by_role("searchbox")).to_have_value("LinearA")
    keyboard.press("Control+Shift+C")  # a shortcut with a modifier is still JupyterLab's
    expect(page.page.locator("#modal-command-palette")).to_be_visible()


def test_the_input_size_shows_only_once_it_varies(notebook):
    cell = """
import torch, batchscope as bs
images = [(torch.rand(3, 16 + 8 * (index > 3), 16), 0) for index in range(8)]
loss = lambda model, batch: model(batch[0]).mean()
task = bs.Task(torch.nn.Conv2d(3, 1, 1), images, loss, sampler=range(8))
run = bs.Run(task, steps=8, batch_size=1, preflight=False)
run.train(4)
"""
    page = notebook(cell)
    page.run_all()
    page.wait_for_points(4)
    expect(page.dashboard.locator(".bs-chart-size")).to_have_count(0)
    page.press("Resume")
    expect(page.dashboard.locator(".bs-chart-size canvas")).to_have_attribute("data-ticks", "16 24")


def test_a_comparison_follows_a_run_that_trains(notebook):
    other = """
open("hurry", "w").close()
other = bs.Run(make_task(), steps=8, batch_size=200, folder="旧的")
other.train()
"""
    page = notebook(TRAINER, other, 'os.remove("hurry")\nbs.compare(run, other)', "run.train()")
    page.run_all()
    view = page.output(2).locator(".bs-dashboard")
    chart = view.locator(".bs-chart-loss canvas")
    expect(chart).to_have_attribute("aria-label", re.compile(r"run, \d\d points; 旧的, 8 points"))
    expect(view.locator(".bs-compared")).to_contain_text("running at")
    hurry(page)
    expect(view.locator(".bs-compared")).to_contain_text("finished at 1,000")
    expect(view.locator(".bs-compared")).to_contain_text("val_loss, best")

    readout = view.locator(".bs-chart-loss .bs-readout b")
    for by, text in (
        ("step", "step 999"),
        ("epoch", "after 250 epochs"),
        ("time", re.compile(r"after [\d.]+ s")),
    ):
        view.get_by_label("By", exact=True).select_option(by)
        chart.press("End")
        expect(readout).to_have_text(text)
