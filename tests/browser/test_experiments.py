"""Tests the range test, branches, a step's own weights, and what the dashboard does for a watched loop."""

import re

from playwright.sync_api import expect

SETUP = """
import os, time, torch, torch.nn.functional as F, batchscope as bs
from torch import nn

torch.manual_seed(0)
points = torch.randn(800, 8)
dataset = torch.utils.data.TensorDataset(points, (points.sum(1) > 0).long())
"""
TRAIN = """
task = bs.Task(nn.Linear(8, 2), dataset, loss=lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]))
run = bs.Run(task, steps=90, batch_size=8, lr=0.002, folder="parent")
"""
GAN = """
model = nn.ModuleDict({"generator": nn.Linear(2, 8), "critic": nn.Linear(8, 1)})
optimizers = {name: torch.optim.Adam(part.parameters(), lr=0.01) for name, part in model.items()}
with bs.watch(model, lambda: points[torch.randint(800, (8,))], "gan", resume=True) as run:
    for real in run.batches():
        time.sleep(0.02)
        fake = model.generator(torch.randn(8, 2))
        optimizers["critic"].zero_grad()
        loss = F.softplus(-model.critic(real)).mean() + F.softplus(model.critic(fake.detach())).mean()
        loss.backward()
        optimizers["critic"].step()
        optimizers["generator"].zero_grad()
        F.softplus(-model.critic(fake)).mean().backward()
        optimizers["generator"].step()
        run.log(loss=loss)
"""
SLOW_CHECK = """
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 5000
    def __getitem__(self, index):
        if index == 3:
            raise OSError("truncated file")
        time.sleep(0.05 * (not os.path.exists("hurry")))
        return points[index % 800]

bs.check(Slow())
"""


def test_a_range_test_a_branch_and_a_steps_own_weights(notebook):
    branch = 'other = run.branch(37, lr=0.05, folder="child")\nother.train()'
    page = notebook(SETUP + TRAIN, "run.find_lr()", "run.train()", branch, "bs.compare(run, other)")
    page.run_all()
    expect(page.output(1)).to_contain_text("Suggested learning rate", timeout=120_000)
    expect(page.output(1).locator("img")).to_be_visible()
    chart = page.output(4).locator(".bs-chart-loss canvas")
    expect(chart).to_have_attribute("aria-label", re.compile(r"parent, 90 points; child, 5[34] points"))

    page.dashboard = view = page.cell(2).locator(".bs-dashboard")
    page.open_tab("Shapes")
    view.get_by_label("Step", exact=True).fill("37")
    view.get_by_label("Step", exact=True).press("Enter")
    view.get_by_label("Weights of this step").check()
    expect(view).to_contain_text("the weights of step 37")


def test_a_gan_has_two_curves_takes_a_learning_rate_and_resumes(notebook):
    page = notebook(SETUP, GAN)
    page.run_all()
    page.wait_for_points(10)
    expect(page.dashboard).to_contain_text("loss/critic")
    expect(page.dashboard).to_contain_text("loss/generator")
    expect(page.dashboard.get_by_role("progressbar")).to_have_count(0)  # the loop has no known end
    rate = page.dashboard.get_by_label("Learning rate", exact=True)
    rate.fill("0.005")
    rate.press("Enter")
    page.press("Pause")
    page.expect_state("paused")
    page.press("Step")
    page.interrupt()
    expect(page.prompt(1)).not_to_contain_text("*")
    stopped = int(page.evaluate_python("run.step"))

    page.run_cell(1)
    expect(page.output(1)).to_contain_text(f"Resumed at step {stopped:,}")
    page.wait_for_points(stopped + 3)
    page.interrupt()
    expect(page.prompt(1)).not_to_contain_text("*")
    assert page.evaluate_python("float(run.history['lr/generator'].values[-1])") == "0.005"


def test_a_long_check_shows_what_it_has_found_so_far(notebook):
    page = notebook(SETUP, SLOW_CHECK)
    page.run_all()
    expect(page.output(1)).to_contain_text(
        re.compile(r"Found so far:.*truncated file", re.S), timeout=120_000
    )
    expect(page.output(1)).to_contain_text("of 5,000 samples")
    (page.folder / "hurry").touch()
    expect(page.output(1)).to_contain_text("1 finding in 5,000 samples")
    expect(page.output(1)).not_to_contain_text("Found so far")
