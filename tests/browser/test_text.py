"""Tests the dashboard of a text classifier: its confusion matrix, its tokens and its predictions."""

import re

from playwright.sync_api import expect

SETUP = """
import batchscope as bs

train = bs.sequence.dataset(["下雨吗", "call <b>Ann</b> now"] * 24, ["天气", "<i>phone"] * 24)
val = bs.sequence.dataset(["下雨", "call me", "call Bo"], ["天气", "<i>phone", "天气"])
run = bs.Run(bs.sequence.classifier(train, val, hidden=16), epochs=4, batch_size=8)
run.train()
"""


def test_a_confusion_cell_opens_its_examples_and_the_model_answers(notebook):
    page = notebook(SETUP)
    page.run_all()
    page.expect_state("finished")
    view = page.dashboard
    page.press("天气 predicted as <i>phone: 1")
    expect(view.locator(".bs-examples")).to_contain_text("call Bo")
    expect(view.locator(".bs-scores tr", has_text="天气").locator("td")).to_have_text(
        ["天气", "1.00", "0.50", "0.67", "2"]
    )

    page.press("sample 2")
    view.locator(".bs-stages button", has_text="Encode").click()
    expect(view.locator(".bs-sides .bs-chip[data-mark=unknown]")).to_contain_text("Bo")

    view.get_by_label("Ask the model").fill("下雨了吗")
    view.get_by_label("Ask the model").press("Enter")
    expect(view.locator(".bs-ask")).to_contain_text("model: 天气")
    expect(view.locator(".bs-ask .bs-chip[data-mark=unknown]")).to_have_text("了")
    expect(view.locator(".bs-ask")).to_contain_text("With the last weights, after 24 steps.")
    best = page.evaluate_python("run._best_step")
    view.get_by_label("Weights", exact=True).select_option("best")
    expect(view.locator(".bs-ask")).to_contain_text(
        f"With the best checkpoint's weights, after {best} steps."
    )
    expect(view.locator(".bs-exhibits")).to_contain_text(
        "with the weights after 24 stepsrun.weights() and bs.load"
    )
    expect(page.loss_chart).to_have_attribute("aria-label", re.compile("val_loss, 4 points"))


def test_a_matrix_of_many_classes_has_labels(notebook):
    cell = """
import batchscope as bs
data = bs.sequence.dataset([f"text {n}" for n in range(40)], [f"class {n}" for n in range(40)])
bs.Run(bs.sequence.classifier(data, data, hidden=8), epochs=1, batch_size=8).train()
"""
    page = notebook(cell)
    page.run_all()
    for side in ("actual", "predicted"):
        expect(page.dashboard.locator(f".bs-{side}").get_by_text("class 39")).to_be_visible()
