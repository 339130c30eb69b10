import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from browser.notebook_page import NotebookPage
from waiting import wait_until

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# `make test` puts ipykernel 6.29 here, in front of the environment's own.
OLD_KERNEL = Path(sys.prefix, "ipykernel-6")


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("BATCHSCOPE_CHROMIUM") or next(
        filter(None, map(shutil.which, CHROMIUM_NAMES)), None
    )
    if path is None:
        pytest.skip("no Chromium on PATH or in BATCHSCOPE_CHROMIUM")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def lab(browser, tmp_path_factory):
    """A JupyterLab of its own, with nothing from the user's settings."""
    home, token = tmp_path_factory.mktemp("jupyter"), secrets.token_hex()
    root = home / "work"
    root.mkdir()
    for name, path in {"ipykernel-6": str(OLD_KERNEL), "ipykernel-7": ""}.items():
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": name, "language": "python", "env": {"PYTHONPATH": path}}
        write_json(home / "data/kernels" / name / "kernel.json", spec)
    settings = home / "config/lab/user-settings/@jupyterlab"
    write_json(settings / "apputils-extension/notification.jupyterlab-settings", {"fetchNews": "false"})
    write_json(settings / "notebook-extension/tracker.jupyterlab-settings", {"windowingMode": "none"})
    folders = {f"JUPYTER_{name.upper()}_DIR": str(home / name) for name in ("config", "data", "runtime")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        f"--IdentityProvider.token={token}",
    ]
    with (home / "server.log").open("w") as log:
        command, environment = [sys.executable, "-m", "jupyterlab", *options], {**os.environ, **folders}
        server = subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log)
    try:
        info = home / "runtime" / f"jpserver-{server.pid}.json"
        wait_until(lambda: info.exists() and info.read_text().endswith("}"))
        yield json.loads(info.read_text())["url"], token, root
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def notebook(browser, lab):
    """Opens a new notebook with the given cells."""
    context, pages = browser.new_context(viewport={"width": 1100, "height": 1400}), []

    def open_notebook(*cells, kernel="ipykernel-7"):
        if kernel == "ipykernel-6" and not OLD_KERNEL.exists():
            pytest.skip(f"ipykernel 6.29 is not in {OLD_KERNEL}: `make test` installs it")
        pages.append(NotebookPage(context.new_page(), *lab, cells, kernel))
        return pages[-1]

    yield open_notebook
    errors = [error for page in pages for error in page.errors]
    for page in pages:
        page.shut_down_kernel()
    context.close()
    assert not errors


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
