import os
import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from browser.notebook_page import NotebookPage
from browser.servers import HOSTS, KERNELS, serving

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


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
    """Gives the server of a host in `HOSTS`, which starts at first use."""
    with ExitStack() as running:
        yield cache(
            lambda host: running.enter_context(serving(HOSTS[host], tmp_path_factory.mktemp("jupyter")))
        )


@pytest.fixture
def notebook(browser, lab):
    """Opens a new notebook with the given cells. The page can't load the extensions in `without`."""
    context, pages = browser.new_context(viewport={"width": 1100, "height": 1400}), []

    def open_notebook(*cells, kernel=None, host="jupyterlab-4", without=()):
        kernel = kernel or HOSTS[host].kernel
        if kernel == "ipykernel-6" and not KERNELS[kernel].exists():
            pytest.skip(f"ipykernel 6.29 is not in {KERNELS[kernel]}: `make test` installs it")
        if not HOSTS[host].python.exists():
            pytest.skip(f"{HOSTS[host].python} is missing: `make hosts` builds its environment")
        page = context.new_page()
        for extension in without:
            page.route(f"**/extensions/{extension}/**", lambda route: route.abort())
        pages.append(NotebookPage(page, *lab(host), cells, kernel))
        return pages[-1]

    yield open_notebook
    errors = [error for page in pages for error in page.errors]
    for page in pages:
        page.shut_down_kernel()
    context.close()
    assert not errors
