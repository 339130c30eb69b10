"""Tests that the page and the kernel agree, whatever is pressed, reloaded, interrupted or restarted."""

import re

import pytest
from playwright.sync_api import expect

import batchscope as bs
from browser import scenarios
from browser.test_dashboard import BOTH_KERNELS, SETUP, hurry, pause
from browser.test_watching import DATA, LOOP

LEVELS = pytest.mark.parametrize("without", [(), ["anywidget"]], ids=["canvas", "plain"])
# Each validation batch waits until the test makes a file with its number.
SLOW_EVALUATION = """
import os, time, torch, batchscope as bs

def loss(model, batch):
    while not model.training and not os.path.exists(f"batch {int(batch[1][0])}") and os.path.exists("slow"):
        time.sleep(0.01)
    time.sleep(0.06 if model.training else 1.1 * os.path.exists("slow"))
    return model(batch[0]).square().mean()

data = torch.utils.data.TensorDataset(torch.rand(3, 2), torch.arange(3))
run = bs.Run(bs.Task(torch.nn.Linear(2, 1), data, loss, val=data), epochs=2, batch_size=1, preflight=False)
open("slow", "w").close()
"""


def show(page, without):
    if without:
        page.dashboard = page.page.locator(".bs-plain").first
    return page.dashboard


@BOTH_KERNELS
def test_a_reload_in_mid_run_keeps_the_curve_and_so_does_the_saved_notebook(notebook, kernel):
    page = notebook(SETUP, "run.train()", "run.batch(1)", kernel=kernel)
    page.run_all()
    points = page.wait_for_points(3)
    page.reload()
    page.wait_for_points(points + 3)
    paused_at = pause(page)
    assert page.wait_for_points(paused_at) == paused_at
    page.reload()
    page.expect_state("paused")
    hurry(page)
    page.press("Resume")
    page.expect_state("finished")
    assert page.wait_for_points(1000) == 1000
    expect(page.output(1).locator(".jp-RenderedText")).to_contain_text("finished")
    page.run_cell(2)
    expect(page.output(2).locator(".bs-card").first).to_be_visible()

    page.reopen_without_kernel()
    expect(page.output(1).get_by_text(re.compile("finished.*step 1,000 of 1,000"))).to_be_visible()
    page.wait_for_plot(1)
    expect(page.page.locator(".batchscope-placeholder")).to_have_count(2)
    expect(page.page.get_by_text(re.compile("model not found|Loading widget"))).to_have_count(0)


@LEVELS
def test_calls_and_a_restart_show_at_once(notebook, without):
    page = notebook(SETUP, "run.train(600)", without=without)
    view = show(page, without)
    hurry(page)
    page.run_all()
    page.expect_step(600)
    page.expect_state("paused")
    page.execute("run.set(steps=700, lr=0.005)")
    expect(view.locator(".bs-place")).to_contain_text("step 600 of 700")
    page.execute("run.rewind(0)")
    page.expect_step(0)
    page.execute("run.train(3)")
    page.expect_step(3)
    page.execute("run.close()")
    expect(view).to_contain_text("This run is closed")
    expect(view.get_by_role("button", name="Resume")).to_be_hidden()

    expect(view.get_by_role("button", name="Diagnose")).to_be_visible()
    page.restart_kernel()
    expect(view.get_by_role("button", name="Diagnose")).to_be_hidden()
    if not without:
        page.expect_state("disconnected")
        expect(view).to_contain_text("The kernel has restarted")


def test_a_kernel_that_dies_in_mid_run_is_not_shown_as_running(notebook):
    page = notebook(SETUP + "run.train(wait=False)", "os._exit(1)")
    page.run_cell(0)
    page.wait_for_points(2)
    page.run_cell(1)
    page.expect_state("disconnected")
    expect(page.dashboard.get_by_role("button", name="Pause", include_hidden=True)).to_be_hidden()


@LEVELS
def test_quick_clicks_and_a_typed_rate_all_count(notebook, without):
    page = notebook(SETUP, "run.train()", without=without)
    view = show(page, without)
    page.run_all()
    page.expect_state("running")
    start = pause(page)
    view.get_by_role("button", name="Step", exact=True).click(click_count=5)
    page.expect_step(start + 5)
    page.expect_state("paused")

    rate = view.get_by_label("Learning rate", exact=True)
    rate.fill("fast")
    page.press("Resume")
    expect(view).to_contain_text("rate must be a number")
    page.expect_state("paused")
    rate.fill("2e-3")
    hurry(page)
    page.press("Resume")
    page.expect_state("finished")
    expect(view).not_to_contain_text("rate must be a number")
    assert bs.open_run(page.folder / "run").history["lr"].values[start + 4 :][:2].tolist() == [0.01, 0.002]


@pytest.mark.parametrize("level", ["canvas", "widgets"])
def test_a_long_evaluation_has_progress_and_hears_pause(notebook, level):
    page = notebook(SLOW_EVALUATION, f"bs.set_view({level!r})\nrun.train()")
    page.run_all()
    progress = page.page.locator(".bs-evaluation")
    expect(progress).to_contain_text("evaluating")
    (page.folder / "batch 0").touch()
    expect(progress).to_contain_text("evaluating batch 2 of 3")
    page.press("Pause")
    (page.folder / "batch 1").touch()
    expect(page.dashboard.locator(".bs-state")).to_have_text("pausing")
    (page.folder / "batch 2").touch()
    page.expect_state("paused")
    page.expect_step(3)
    expect(progress).to_be_hidden()


@BOTH_KERNELS
def test_pdb_outlasts_a_reload_and_ends_at_skip_or_an_interrupt(notebook, kernel):
    page = notebook(*scenarios.CELLS[:2], kernel=kernel)
    hurry(page)
    page.run_all()
    page.expect_state("faulted")
    console, command = page.dashboard.locator(".bs-console"), page.dashboard.get_by_label("Debugger command")
    page.press("Debug")
    expect(console).to_contain_text("cross_entropy")
    page.interrupt()
    expect(console).to_be_hidden()
    page.press("Debug")
    expect(console).to_contain_text("cross_entropy")
    page.reload()
    command.fill("p 6 * 7")
    command.press("Enter")
    expect(console).to_contain_text("42")
    page.press("Skip and carry on")
    expect(console).to_be_hidden()
    page.expect_state("finished")
    assert page.evaluate_python("run.step") == "600"


def test_a_paused_watched_loop_says_what_an_interrupt_costs(notebook):
    page = notebook(DATA, LOOP)
    page.run_all()
    page.wait_for_points(2)
    start = pause(page)
    expect(page.dashboard).to_contain_text("there is no checkpoint to resume from")
    expect(page.dashboard).not_to_contain_text("nothing is lost")
    page.dashboard.get_by_role("button", name="Step", exact=True).click(click_count=4)
    expect(page.dashboard.locator(".bs-place")).to_contain_text(f"step {start + 4}")
    page.expect_state("paused")
    page.interrupt()
    expect(page.dashboard).to_contain_text("The loop was interrupted")
    expect(page.dashboard.get_by_role("button", name="Resume")).to_be_hidden()
    assert page.evaluate_python("run.step") == str(start + 4)
