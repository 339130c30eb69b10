"""Tests what a real kernel sends at each view level.

One kernel serves all the tests, since importing torch is most of the time.
"""

import re
import time
from pathlib import Path

import pytest
from nbval.kernel import CURRENT_ENV_KERNEL_NAME, start_new_kernel
from nbval.plugin import get_sanitize_patterns

from batchscope_widgets import sanitise

LEVELS = ("canvas", "widgets", "picture", "text")
WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from toys import *
from batchscope import set_view
torch.set_num_threads(1)

def failing(model, batch):
    raise KeyError("<script>$x$")
"""


class Kernel:
    """A client of a real kernel, in place of a front end."""

    def __init__(self, client):
        self.client = client

    def run(self, code, *, level="auto", attended=True):
        """Runs a cell, and returns the messages that came meanwhile."""
        self.client.execute(f"set_view({level!r})", silent=True)
        request = self.client.execute(code, allow_stdin=attended, stop_on_error=False)
        return self.until(
            lambda each: (
                each["parent_header"].get("msg_id") == request
                and each["content"].get("execution_state") == "idle"
            )
        )

    def until(self, is_last):
        messages = [self.client.get_iopub_msg(timeout=120)]
        while not is_last(messages[-1]):
            messages.append(self.client.get_iopub_msg(timeout=120))
        return messages

    def send_to_widget(self, widget, **data):
        self.client.shell_channel.send(self.client.session.msg("comm_msg", {"comm_id": widget, "data": data}))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(
        kernel_name=CURRENT_ENV_KERNEL_NAME, cwd=str(tmp_path_factory.mktemp("k"))
    )
    try:
        assert client.execute(SETUP, reply=True, timeout=120)["content"]["status"] == "ok"
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def of_kind(messages, *kinds):
    return [message["content"] for message in messages if message["msg_type"] in kinds]


def saved(messages):
    """Returns the outputs as a notebook would hold them in the end."""
    assert not of_kind(messages, "error")
    shown = of_kind(messages, "display_data", "update_display_data", "execute_result")
    latest = {
        each.get("transient", {}).get("display_id", place): each["data"] for place, each in enumerate(shown)
    }
    return list(latest.values())


def sanitised(outputs):
    texts = [output["text/plain"] for output in outputs if "text/plain" in output]
    for pattern, replacement in get_sanitize_patterns(sanitise.FILE.read_text()):
        texts = [re.sub(pattern, replacement, text) for text in texts]
    return texts


def test_a_notebook_saved_at_any_level_reads_as_under_nbval(kernel):
    cell = """
run = bs.Run(plain_task(val=points()), steps=3, batch_size=8, lr={lr})
run.train()
display(run.batch(1), run.shapes(1), run.reader(1), run.reader(1).profile(), bs.check(run.task), run.folder)
"""
    tested = kernel.run(cell.format(lr=0.01), attended=False)
    assert not of_kind(tested, "update_display_data", "comm_open", "stream")
    expected = sanitised(saved(tested))
    assert expected[0] == "finished · epoch 1 of 1 · step 3 of 3\nloss NUMBER · val_loss NUMBER"
    for level in LEVELS:
        outputs = saved(kernel.run(cell.format(lr=0.02), level=level))
        assert sanitised(outputs) == expected
        assert any(WIDGET in output for output in outputs) == (level in ("canvas", "widgets"))
        assert any(len(output.get("image/png", "")) > 1000 for output in outputs) == (level != "text")


@pytest.mark.parametrize("wait", [True, False])
def test_a_fault_fails_the_cell_where_nobody_watches(kernel, wait):
    messages = kernel.run(
        f"bs.Run(plain_task(failing), steps=3, batch_size=8).train(wait={wait})", attended=False
    )
    assert [error["ename"] for error in of_kind(messages, "error")] == ["TrainingError"]
    assert re.match(
        r"faulted.*<script>\$x\$", of_kind(messages, "display_data")[0]["data"]["text/plain"], re.S
    )


@pytest.mark.parametrize("level", LEVELS)
def test_traffic_follows_the_clock_and_not_the_steps(kernel, level):
    """Checks that a fast run stays far below Jupyter's limit of 1,000 messages a second."""
    started = time.monotonic()
    messages = kernel.run("bs.Run(plain_task(), steps=600, batch_size=2, workers=0).train()", level=level)
    assert "step 600 of 600" in sanitised(saved(messages))[0]
    assert len(of_kind(messages, "comm_open")) < 250
    assert len(of_kind(messages, "comm_msg", "update_display_data")) < 40 + 15 * (time.monotonic() - started)


@pytest.mark.parametrize(("level", "attended"), [("widgets", True), ("text", True), ("auto", False)])
def test_a_watched_loop_is_shown_too(kernel, level, attended):
    cell = """
model = plain_task().model
with bs.watch(model, torch.utils.data.DataLoader(points(), 8), epochs=1) as run:
    for batch in run.batches():
        run.log(loss=squared_error(model, batch).mean())
"""
    (text,) = sanitised(saved(kernel.run(cell, level=level, attended=attended)))
    assert text.startswith("finished · epoch 1 of 1 · step 3 of 3\nloss NUMBER")


def test_plain_widgets_replace_a_silent_canvas_until_it_reports_back(kernel):
    def next_widget():
        messages = kernel.until(
            lambda each: each["msg_type"] == "update_display_data" and WIDGET in each["content"]["data"]
        )
        opened = {
            each["comm_id"]: each["data"]["state"]["_model_name"] for each in of_kind(messages, "comm_open")
        }
        return opened.get(model := messages[-1]["content"]["data"][WIDGET]["model_id"], model)

    outputs = saved(kernel.run("(run := bs.Run(plain_task(), steps=3, batch_size=8))"))
    probe, canvas = (output[WIDGET]["model_id"] for output in outputs[:2])
    kernel.send_to_widget(probe, method="update", state={"_view_count": 1}, buffer_paths=[])
    assert next_widget() == "VBoxModel"
    kernel.send_to_widget(canvas, method="custom", content={"ask": "everything"})
    assert next_widget() == canvas
