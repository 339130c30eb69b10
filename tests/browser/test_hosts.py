"""Tests front ends that have environments of their own, and the slower scenarios. `make hosts` runs it."""

import pytest
from playwright.sync_api import expect

from browser.scenarios import CELLS, NAME, SETUP, use_pictures, use_plain_widgets, use_the_canvas

VERSIONS = "[__import__(name).__version__.rpartition('.')[0] for name in ('ipywidgets', 'ipykernel')]"


def test_notebook_7_behind_a_base_url_asks_for_nothing_outside_it(notebook):
    page, addresses = notebook(*CELLS, host="notebook-7"), []
    base = page.page.url.partition("/notebooks/")[0]
    assert base.endswith("/user/ada")
    page.page.on("request", lambda request: addresses.append(request.url))
    use_the_canvas(page)
    assert {address.startswith((base, "blob:", "data:")) for address in addresses} == {True}


@pytest.mark.parametrize(
    ("without", "scenario"),
    [((), use_the_canvas), (["anywidget"], use_plain_widgets)],
    ids=["canvas", "plain"],
)
def test_ipywidgets_7_in_jupyterlab_3(notebook, without, scenario):
    page = notebook(*CELLS, host="jupyterlab-3", without=without)
    assert page.evaluate_python(VERSIONS) == "['7.7', '6.17']"
    scenario(page)


@pytest.mark.parametrize("kernel", ["ipykernel-6", "ipykernel-7"])
def test_batchscope_in_the_kernels_environment_only(notebook, kernel):
    use_plain_widgets(notebook(*CELLS, host="kernel-only", kernel=kernel))


def test_where_no_widget_loads_a_picture_updates_in_place(notebook):
    use_pictures(notebook(*CELLS, without=["anywidget", "@jupyter-widgets"]))


def test_a_watched_loop_has_buttons_in_plain_widgets(notebook):
    loop = """
with bs.watch(task.model, torch.utils.data.DataLoader(Squares(), 4)) as run:
    while True:
        for batch in run.batches():
            run.log(loss=loss(task.model, batch).mean())
"""
    page = notebook(SETUP, loop, host="kernel-only")
    page.run_all()
    page.wait_for_plot(1)
    page.dashboard = page.page.locator(".bs-plain")
    page.press("Pause")
    page.expect_state("paused")
    expect(page.dashboard.get_by_label("Learning rate")).to_be_hidden()
    page.press("Batch")
    expect(page.dashboard.locator(".bs-card")).to_have_count(4)
    page.press("Resume")
    page.expect_state("running")


def test_an_idle_kernel_falls_back_to_plain_widgets_too(notebook):
    page = notebook(SETUP, "open('hurry', 'w').close()\nbs.check(task)", host="kernel-only")
    page.run_all()
    expect(page.output(1).locator(".bs-plain .bs-fault")).to_contain_text(NAME)
    page.press("Open in the reader")
    expect(page.dashboard.locator(".bs-sides")).to_contain_text("After")
