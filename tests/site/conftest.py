import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from built_site import SITE_DIRECTORY, BrowserTab
from playwright.sync_api import sync_playwright


class QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def base_url():
    """The site is served from a subdirectory, as GitHub Pages does, so that a path from the root fails."""
    assert (SITE_DIRECTORY / "index.html").is_file(), f"There is no site in {SITE_DIRECTORY}. Run make book."
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietRequestHandler, directory=SITE_DIRECTORY.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{SITE_DIRECTORY.name}/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        offline_flag = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", offline_flag])


@pytest.fixture
def tab(browser, base_url):
    tab = BrowserTab(browser, base_url)
    with tab.context:
        yield tab
