"""Presses, types, reloads, interrupts and calls a run in seeded random orders.

BATCHSCOPE_SEEDS and BATCHSCOPE_ACTIONS make it longer.
"""

import os
import random

import pytest
from playwright.sync_api import expect

import batchscope as bs
from browser.notebook_page import PANEL
from browser.test_dashboard import BOTH_KERNELS
from waiting import wait_until

SEEDS, ACTIONS = int(os.environ.get("BATCHSCOPE_SEEDS", 1)), int(os.environ.get("BATCHSCOPE_ACTIONS", 40))
# The run never ends. While there is a file "break", one sample has a bad label.
SETUP = """
import os, time, torch, batchscope as bs

class Points:
    def __len__(self): return 64
    def __getitem__(self, index):
        is_bad = os.path.exists("break") and str(index) == open("break").read()
        return torch.full((3,), index / 64), 9 if is_bad else index % 2

def loss(model, batch):
    time.sleep(0.02)
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])

task = bs.Task(torch.nn.Linear(3, 2), Points(), loss, val=[Points()[index] for index in range(32)])
run = bs.Run(task, steps=10**6, batch_size=8, lr=0.01, workers=0, folder="run", findings=False)
"""
KERNEL = f"{PANEL}.sessionContext.session.kernel"


class User:
    """Acts on the page, and knows what state each action must lead to."""

    def __init__(self, page, seed):
        self.page, self.view, self.random = page, page.dashboard, random.Random(seed)
        self.state, self.cell_waits, self.lr, self.bad_samples = "running", True, 0.01, iter(range(32, 64))

    def possible(self):
        """Returns the actions that make sense now. The likelier ones are listed twice."""
        actions = [self.reload, self.inspect, self.type_a_rate]
        actions += (
            [self.interrupt] if self.cell_waits else [self.call_set, self.call_rewind, self.run_the_cell]
        )
        if self.state == "running":
            return [
                *actions,
                self.pause,
                self.pause,
                self.break_a_sample,
                *[self.call_pause] * (not self.cell_waits),
            ]
        if self.state == "paused":
            return [*actions, self.resume, self.step, self.step, self.resume_and_pause]
        return [self.reload, self.inspect, self.debug, self.skip]

    def check(self):
        """Checks that the kernel answers, and that the page shows what it has."""
        page = self.page
        page.expect_state(self.state)
        assert page.page.evaluate(f"async () => (await {KERNEL}.requestKernelInfo()).content.status") == "ok"
        saved = bs.open_run(page.folder / "run")
        assert saved.state == self.state
        if self.state == "running":
            page.wait_for_points(page.step + 1)
        else:
            page.expect_step(saved.step)
            wait_until(lambda: f"loss, {saved.step} points" in page.loss_chart.get_attribute("aria-label"))
            expect(self.view.locator(".bs-primary").first).to_have_text("Resume")
        expect(self.view.get_by_label("Learning rate", exact=True)).to_have_value(str(self.lr))
        if not self.cell_waits and not self.view.locator(".bs-console").is_visible():
            assert page.evaluate_python("run.state") == repr(self.state)

    def pause(self):
        self.page.press("Pause")
        self.state = "paused"

    def resume(self):
        if self.random.random() < 0.5:
            self.view.get_by_label("Learning rate", exact=True).fill(str(self.new_rate()))
        self.page.press("Resume")
        self.state = "running"

    def resume_and_pause(self):
        self.page.press("Resume")
        self.page.press("Pause")

    def step(self):
        start, clicks = self.page.step, self.random.randint(1, 4)
        self.view.get_by_role("button", name="Step", exact=True).click(click_count=clicks)
        self.page.expect_step(start + clicks)

    def type_a_rate(self):
        box = self.view.get_by_label("Learning rate", exact=True)
        box.fill(str(self.new_rate()))
        box.press("Enter")

    def inspect(self):
        tab = self.view.get_by_role("tab", name=self.random.choice(["Batch", "Shapes", "Reader"]))
        if tab.get_attribute("aria-selected") != "true":
            tab.click()
        box = self.view.get_by_label("Step", exact=True)
        box.fill(step := str(self.random.randrange(self.page.step + 1)))
        box.press("Enter")
        expect(self.view.locator(".bs-tab")).to_have_attribute("aria-busy", "false")
        expect(box).to_have_value(step)
        expect(self.view.locator(".bs-failure")).to_be_hidden()

    def reload(self):
        self.page.reload()

    def interrupt(self):
        self.page.interrupt()
        self.state, self.cell_waits = "paused", False

    def run_the_cell(self):
        self.page.run_cell(1)
        self.state, self.cell_waits = "running", True
        expect(self.page.prompt(1)).to_have_text("[*]:")

    def call_pause(self):
        self.page.execute("run.pause()")
        self.state = "paused"

    def call_set(self):
        self.page.execute(f"run.set(lr={self.new_rate()})")

    def call_rewind(self):
        self.page.execute(f"run.rewind(lr={self.new_rate()}); run.train(1)")
        self.state = "paused"

    def break_a_sample(self):
        (self.page.folder / "next").write_text(str(next(self.bad_samples)))
        (self.page.folder / "next").replace(self.page.folder / "break")
        self.state, self.cell_waits = "faulted", False

    def debug(self):
        self.page.press("Debug")
        expect(self.view.locator(".bs-console")).to_contain_text("cross_entropy")

    def skip(self):
        self.page.press("Skip and carry on")
        self.state = "running"

    def new_rate(self):
        self.lr = self.random.randint(1, 9) / 1000
        return self.lr


@BOTH_KERNELS
@pytest.mark.parametrize("seed", range(SEEDS))
def test_after_any_action_the_page_shows_the_kernels_state(notebook, kernel, seed):
    page = notebook(SETUP, "run.train()", kernel=kernel)
    page.run_all()
    page.wait_for_points(3)
    user = User(page, f"{kernel} {seed}")
    for _ in range(ACTIONS):
        action = user.random.choice(user.possible())
        print(action.__name__, flush=True)
        action()
        user.check()
