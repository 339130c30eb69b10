"""Tests the Batch, Shapes and Reader tabs in the browser."""

import re
from ast import literal_eval

import pytest
from playwright.sync_api import expect

# Sample 5 has a huge loss. Steps are slow, and go on for long, while there is a file "slow".
SETUP = """
import os, time, torch, batchscope as bs
from torch import nn

class Squares:
    def __len__(self): return 12
    def __getitem__(self, index): return torch.full((3, 16, 16), index / 12), index
    def source(self, index): return f"photos/<b>{index}.jpg"

def halve(sample):
    half = sample[0][:, :8]
    return half, sample[1]

def loss(model, batch):
    time.sleep(0.1 * os.path.exists("slow"))
    return model(batch[0]).mean((1, 2, 3)) * 0 + 1 + 99 * (batch[1] == 5)

model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)))
steps = 10_000 if os.path.exists("slow") else 12
run = bs.Run(bs.Task(model, Squares(), loss, transforms=[halve]), steps=steps, batch_size=4, workers=0)
"""


def test_from_a_spike_to_its_files_its_shapes_and_its_stages(notebook):
    page = notebook(SETUP, "run.train()")
    page.run_all()
    page.wait_for_points(12)
    page.expect_state("finished")
    view = page.dashboard
    spike = int(page.evaluate_python("int(run.history['loss'].values[4:].argmax()) + 4"))
    width = page.loss_chart.bounding_box()["width"]
    page.loss_chart.click(position={"x": 50 + (width - 62) * spike / 11, "y": 40})

    names = literal_eval(
        page.evaluate_python(f"[sample.source[7:] for sample in run.batch({spike}).samples]")
    )
    names.sort(key=lambda name: name != "<b>5.jpg")
    expect(view.locator(".bs-card .bs-source")).to_have_text(names)
    expect(view.locator(".bs-card figcaption b")).to_have_text(["100", "1", "1", "1"])
    assert view.locator(".bs-card img").first.evaluate(
        "image => image.decode().then(() => image.naturalWidth)"
    )

    page.open_tab("Shapes")
    expect(view.get_by_label("Step", exact=True)).to_have_value(str(spike))
    convolution = view.get_by_role("treeitem").filter(has_text="Conv2d")
    expect(convolution).to_contain_text("4×3×8×164×4×6×14")
    pool = view.get_by_role("treeitem").filter(has_text="MaxPool2d")
    expect(pool).to_have_count(0)
    view.get_by_label("Filter").fill("maxpool")
    expect(convolution).to_have_count(0)
    pool.click()
    expect(view.locator(".bs-details")).to_contain_text("from 1.0")
    page.press("Feature maps")
    expect(view.locator(".bs-maps img")).to_have_count(4)
    view.get_by_label("Values and gradients").check()
    expect(view.locator(".bs-details")).to_contain_text("gradient 0")

    page.open_tab("Batch")
    page.press("<b>5.jpg")
    expect(view.locator(".bs-changes")).to_contain_text("label: 5")
    page.press("Next")
    expect(view.locator(".bs-changes")).to_have_text("image: shape 3×16×16 → 3×8×16")
    expect(view.locator(".bs-sides figcaption")).to_have_text(["Before halve", "After halve"])
    page.press("Profile")
    expect(view.locator(".bs-profile th")).to_have_text(["read", "halve", "collate"])

    view.evaluate("dashboard => dashboard.style.width = '700px'")
    for name in ("Batch", "Shapes", "Reader"):
        page.open_tab(name)
        assert view.evaluate("dashboard => dashboard.scrollWidth <= dashboard.clientWidth")


@pytest.mark.parametrize("kernel", ["ipykernel-6", "ipykernel-7"])
def test_following_and_pdb_work_while_the_cell_trains(notebook, kernel):
    page = notebook(SETUP, "run.train()", kernel=kernel)
    (page.folder / "slow").touch()
    page.run_all()
    page.wait_for_points(2)
    view = page.dashboard
    page.open_tab("Reader")
    view.get_by_label("Follow").check()
    step = view.get_by_label("Step", exact=True)
    for _ in range(2):
        expect(step).not_to_have_value(step.input_value())
    view.get_by_label("Follow").uncheck()

    view.get_by_role("button", name="halve").click()
    expect(view.locator(".bs-changes")).to_contain_text("→")
    page.press("Step into")
    command = view.get_by_label("Debugger command")
    for line in ("next", "next", "p tuple(half.shape)"):
        command.fill(line)
        command.press("Enter")
    expect(view.locator(".bs-console")).to_contain_text("(3, 8, 16)")
    stopped_at = page.step
    command.fill("q")
    command.press("Enter")
    expect(command).to_be_hidden()
    page.wait_for_points(stopped_at + 5)


def test_each_inspector_shows_on_its_own_and_is_saved_as_text(notebook):
    cells = ["run.batch(2)", "bs.shapes(model, torch.rand(1, 2, 8, 8))", "(reader := bs.reader(run.task))"]
    page = notebook(SETUP, *cells, "run.hardest(1)")
    page.run_all()
    expect(page.output(1).locator(".bs-card")).to_have_count(4)
    expect(page.output(1).locator(".jp-RenderedText")).to_be_hidden()
    expect(page.output(2).locator("[role=treeitem][aria-selected=true]")).to_contain_text(
        re.compile("conv2d.*raised")
    )
    expect(page.output(4).locator(".bs-card .bs-source")).to_have_text("<b>5.jpg")
    page.evaluate_python("bool(reader.until(lambda sample: sample[1] == 7))")
    expect(page.output(3).get_by_role("combobox", name="Sample")).to_have_value("<b>7.jpg")
    assert "photos/<b>" in page.save().cells[1].outputs[-2].data["text/plain"]


def test_errors_go_when_the_next_action_works_and_a_comparison_stays_until_it_is_closed(notebook):
    page = notebook(SETUP, "run.train()")
    page.run_all()
    page.expect_state("finished")
    view = page.dashboard
    page.open_tab("Shapes")
    step, against = view.get_by_label("Step", exact=True), view.get_by_label("Compare with step")
    step.fill("99")
    step.press("Enter")
    expect(view.locator(".bs-failure")).to_contain_text("There is no step 99")
    against.fill("1")
    against.press("Enter")
    expect(view.locator(".bs-failure")).to_be_hidden()

    close = view.get_by_role("button", name="Close the comparison")
    for action in (
        lambda: page.press("Previous step"),
        view.get_by_label("Values and gradients").check,
        lambda: (page.open_tab("Batch"), page.press("Previous step"), page.open_tab("Shapes")),
    ):
        action()
        expect(view.locator(".bs-tab")).to_have_attribute("aria-busy", "false")
        expect(against).to_have_value("1")
    close.click()
    expect(close).to_be_hidden()
    expect(against).to_have_value("")


TOKENS = """
import torch, torch.nn.functional as F, batchscope as bs

tokens = ["<pad>", "<b>hi</b>", " there", " you", " "]
model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5))
sample = {"input_ids": torch.tensor([1, 2, 3, 0]), "attention_mask": torch.tensor([1, 1, 1, 0])}

def loss(model, batch):
    ids = batch["input_ids"]
    return F.cross_entropy(model(ids)[:, :-1].transpose(1, 2), ids[:, 1:], ignore_index=0)

run = bs.Run(bs.Task(model, [sample], loss, tokenizer=tokens), steps=1, batch_size=1)
run.batch(0)
"""


def test_tokens_show_as_text_with_their_guesses_by_mouse_and_by_keyboard(notebook):
    page = notebook(TOKENS)
    page.run_all()
    text, readout = (page.page.locator(name) for name in (".bs-tokens", ".bs-token-readout"))
    expect(text.locator(".bs-trained")).to_have_text([" there", " you"])
    expect(text).to_have_text("<b>hi</b> there youpad ×1")
    text.locator(".bs-trained").first.hover()
    expect(readout).to_have_text(re.compile(r"there loss [\d.]+ · '.*%"))
    text.press("ArrowRight")
    expect(readout).to_contain_text("you loss")
