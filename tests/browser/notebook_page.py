"""Drives a notebook in the browser, through Playwright."""

import re
import uuid

import nbformat
from playwright.sync_api import expect

PANEL = "window.jupyterapp?.shell.currentWidget"


class NotebookPage:
    """A notebook, open in JupyterLab or Notebook 7."""

    def __init__(self, page, address, token, root, cells, kernel):
        self.page, self.errors = page, []
        self.folder = root / uuid.uuid4().hex[:8]
        self.folder.mkdir()
        self.file = self.folder / "notebook.ipynb"
        content = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        content.metadata.kernelspec = {"name": kernel, "display_name": kernel}
        nbformat.write(content, self.file)
        page.set_default_timeout(60_000)
        page.on("pageerror", self._record_widget_error)
        page.goto(
            f"{address.format(folder=self.folder.name)}/{self.folder.name}/notebook.ipynb?token={token}"
        )
        self.wait_for_kernel()
        self.dashboard = page.locator(".bs-dashboard").first

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{PANEL}?.sessionContext?.kernelDisplayStatus === 'idle'")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run_cell(self, number):
        self.page.evaluate(f"({PANEL}).content.activeCellIndex = {number}")
        self.command("notebook:run-cell")

    def reload(self):
        self.save()
        self.page.reload()
        self.page.wait_for_function(f"{PANEL}?.sessionContext?.session?.kernel")

    def reopen_without_kernel(self):
        self.save()
        self.shut_down_kernel()
        self.page.reload()
        self.wait_for_kernel()

    def interrupt(self):
        self.command("notebook:interrupt-kernel")

    def restart_kernel(self):
        self.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def shut_down_kernel(self):
        self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")

    def save(self):
        self.page.evaluate(f"{PANEL}.context.save()")
        return nbformat.read(self.file, 4)

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(number)

    def output(self, number):
        return self.cell(number).locator(".jp-OutputArea")

    def prompt(self, number):
        return self.cell(number).locator(".jp-InputPrompt")

    def evaluate_python(self, expression):
        """Returns the `repr` of an expression. The kernel must be free to answer."""
        answer = self._request(code="", silent=True, user_expressions={"it": expression})["user_expressions"][
            "it"
        ]
        assert answer["status"] == "ok", answer
        return answer["data"]["text/plain"]

    def execute(self, code):
        """Runs code outside any cell."""
        reply = self._request(code=code, allow_stdin=True, store_history=False, stop_on_error=False)
        assert reply["status"] == "ok", reply

    def _request(self, **request):
        """Sends a request again if the kernel drops it, as it does just after a cell has raised."""
        script = (
            f"async (it) => (await {PANEL}.sessionContext.session.kernel.requestExecute(it).done).content"
        )
        while (reply := self.page.evaluate(script, request))["status"] == "aborted":
            pass
        return reply

    def press(self, name):
        self.dashboard.get_by_role("button", name=name, exact=True).click()

    def open_tab(self, name):
        self.dashboard.get_by_role("tab", name=name).click()

    def expect_state(self, state):
        expect(self.dashboard.locator(".bs-state")).to_have_attribute("data-state", state)

    def expect_step(self, step):
        expect(self.dashboard.locator(".bs-place")).to_contain_text(f"step {step:,} of")

    @property
    def step(self):
        return int(
            re.search(r"step ([\d,]+)", self.dashboard.locator(".bs-place").inner_text())[1].replace(",", "")
        )

    @property
    def loss_chart(self):
        return self.dashboard.locator(".bs-chart-loss canvas")

    def wait_for_points(self, least):
        """Waits until the loss curve has at least that many points, and returns how many it has."""
        points = "+document.querySelector('.bs-chart-loss canvas')?.ariaLabel?.match(/loss, (\\d+)/)?.[1]"
        return self.page.wait_for_function(f"{points} >= {least} && {points}").json_value()

    def wait_for_plot(self, number, unlike=None):
        """Waits until a cell shows a matplotlib picture other than `unlike`, and returns its address."""
        script = """([output, unlike]) => [...output.querySelectorAll("img")].find(
            (image) => image.offsetParent && image.naturalWidth === 700 && image.src !== unlike)?.src"""
        return self.page.wait_for_function(
            script, arg=[self.output(number).element_handle(), unlike]
        ).json_value()

    def chart_pixels(self):
        return self.loss_chart.evaluate("canvas => canvas.toDataURL()")

    def wait_for_redraw(self, old):
        script = "old => document.querySelector('.bs-chart-loss canvas').toDataURL() !== old"
        self.page.wait_for_function(script, arg=old)

    def _record_widget_error(self, error):
        if "blob:" in (error.stack or ""):  # anywidget loads a widget's script from a blob
            self.errors.append(error.stack)
