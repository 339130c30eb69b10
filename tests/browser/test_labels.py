"""The review of labels, and a sample's history, in the browser."""

from playwright.sync_api import expect

SETUP = """
import torch, torch.nn.functional as F, batchscope as bs

class Points(torch.utils.data.TensorDataset):
    classes = ["<b>cat</b>", "dog", "owl"]

labels = torch.arange(60) % 3
points = 4 * torch.eye(3)[labels]
labels[:3] = torch.tensor([1, 2, 0])
loss = lambda model, batch: F.cross_entropy(model(batch[0]), batch[1])
task = bs.Task(torch.nn.Linear(3, 3), Points(points, labels), loss, field_types={1: "labels"})
run = bs.Run(task, epochs=8, batch_size=10, lr=0.1, findings=False)
"""


def test_suspects_are_decided_on_by_keyboard(notebook):
    page = notebook(SETUP, "run.train()", "issues = run.label_issues(); issues")
    page.run_all()
    cards = page.page.locator(".bs-suspects .bs-card")
    expect(cards.locator(".bs-finding").filter(has_text="dog → <b>cat</b>")).to_have_count(1)
    expect(cards.first.locator(".bs-history img")).to_be_visible()
    cards.first.focus()
    for key in ("a", "s", "k", "l", "o", "Enter", "ArrowLeft", "ArrowLeft", "s"):
        page.page.keyboard.press(key)
    suggested = page.evaluate_python("issues.suggested[0]").strip("'")
    decided = [f"relabelled as {suggested}", "skipped", "skipped", "relabelled as owl"]
    expect(page.page.locator("[data-decided] .bs-decision")).to_have_text(decided)
    assert page.evaluate_python("run.skipped == list(issues.samples[1:3])") == "True"


def test_a_samples_history_opens_from_its_batch(notebook):
    page = notebook(SETUP, "run.train()")
    page.run_all()
    page.expect_state("finished")
    page.open_tab("Batch")
    expect(page.dashboard.get_by_text("Losses are as recorded")).to_be_visible()
    page.dashboard.get_by_role("button", name="history").first.click()
    expect(page.dashboard.locator(".bs-history")).to_contain_text("at step 47")
