"""Tests the fault card and the report of `bs.check` in the browser."""

import re

from playwright.sync_api import expect

SETUP = """
import torch, batchscope as bs

class Squares:
    def __len__(self): return 24
    def __getitem__(self, index): return torch.full((3, 16, 16), index / 24), index
    def source(self, index): return f"photos/<b>{index}.jpg"

def corrupt(sample):
    return sample[0], sample[1] + 90 * (sample[1] == 13)

def loss(model, batch):
    images, labels = batch
    return torch.nn.functional.cross_entropy(model(images.flatten(1)), labels)

task = bs.Task(torch.nn.Linear(768, 24), Squares(), loss, transforms=[corrupt], sampler=range(24))
run = bs.Run(task, epochs=3, batch_size=4)
"""


def test_from_the_fault_panel_through_skip_to_a_finished_run(notebook):
    page = notebook(SETUP, "run.train()")
    page.run_all()
    page.expect_state("faulted")
    view, panel = page.dashboard, page.dashboard.locator(".bs-fault")
    expect(panel).to_contain_text("<b>13.jpg has label 103")
    expect(panel).to_contain_text("corrupt put 103 into")
    expect(panel).to_contain_text("In[1], line 13")
    assert panel.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")
    expect(panel.locator("pre")).to_be_hidden()
    panel.get_by_text("Traceback", exact=True).click()
    expect(panel.locator("pre")).to_contain_text("IndexError")
    assert "a fault at step 3" in page.loss_chart.get_attribute("aria-label")

    page.press("Open in the reader")
    expect(view.get_by_role("combobox", name="Sample")).to_have_value("<b>13.jpg")
    page.press("Open in shapes")
    expect(view.locator("[role=treeitem][aria-selected=true]")).to_contain_text("cross_entropy")

    page.press("Debug")
    command = view.get_by_label("Debugger command")
    command.fill("p labels")
    command.press("Enter")
    expect(view.locator(".bs-console")).to_contain_text("103,  14,  15]")
    command.fill("q")
    command.press("Enter")
    expect(command).to_be_hidden()

    page.press("Skip and carry on")
    page.expect_state("finished")
    expect(panel).to_have_count(0)
    expect(view).to_contain_text("Skipped 1 sample: photos/<b>13.jpg")
    assert page.evaluate_python("run.step, [sample.index for sample in run.skipped]") == "(18, [13])"


def test_a_finding_of_check_opens_in_the_reader(notebook):
    page = notebook(SETUP, "bs.check(task)")
    page.run_all()
    expect(page.dashboard).to_contain_text("1 finding in 24 samples")
    page.press("photos/<b>13.jpg")
    page.press("Next")
    expect(page.dashboard.locator(".bs-changes")).to_have_text("label: 13 → 103")


def test_open_in_shapes_marks_the_op_that_gave_nan(notebook):
    cell = """
import torch, batchscope as bs
model = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Linear(2, 1))
loss = lambda model, batch: (model(batch) + batch.log()).square().mean()
bs.Run(bs.Task(model, torch.tensor([[1.0], [2], [3], [-1]]), loss), steps=9, batch_size=2).train()
"""
    page = notebook(cell)
    page.run_all()
    page.press("Open in shapes")
    expect(page.dashboard.locator("[role=treeitem][aria-selected=true]")).to_contain_text(
        re.compile("log.*NaN")
    )
