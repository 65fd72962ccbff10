import contextlib
import functools
import itertools
import os
import shutil
import threading

import pytest

from streamsel.web import dashboard
from streamsel.web.page import render_report
from streamsel.web.server import HttpServer
from tests.web.monitors import create_news_monitor

DEVICES = {
    "laptop": {"viewport": {"width": 1400, "height": 900}},
    "phone": {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True},
}
INIT_SCRIPT = """{
  // Poll every 50 ms, not every second.
  const { setTimeout } = window;
  window.setTimeout = (task, delay, ...rest) => setTimeout(task, Math.min(delay, 50), ...rest);
  // Record the text that is drawn on each canvas, as [x, text].
  const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
  Object.assign(CanvasRenderingContext2D.prototype, {
    clearRect(...bounds) {
      this.canvas.texts = [];
      clearRect.apply(this, bounds);
    },
    fillText(text, x, y) {
      this.canvas.texts.push([x, String(text)]);
      fillText.call(this, text, x, y);
    },
  });
}"""


def pytest_generate_tests(metafunc):
    """Run a test that uses ``every_display`` on each device, in light and in dark."""
    if "every_display" in metafunc.fixturenames:
        displays = list(itertools.product(DEVICES, ["light", "dark"]))
        metafunc.parametrize("display", displays, ids="-".join)


@pytest.fixture
def every_display(display):
    return display


@pytest.fixture
def display():
    return "laptop", "light"


@pytest.fixture(scope="module")
def get_context():
    """Return a function from a display to its browser context, which the tests share."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        report_missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report_missing("needs Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)

        @functools.cache
        def create_context(device, color_scheme):
            context = browser.new_context(**DEVICES[device], color_scheme=color_scheme)
            context.set_default_timeout(15_000)
            context.add_init_script(INIT_SCRIPT)
            return context

        yield create_context


@pytest.fixture
def page(get_context, display):
    """A browser tab. An uncaught exception or a CSP violation fails the test."""
    tab, errors = get_context(*display).new_page(), []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    yield tab
    tab.close()
    assert not errors


@pytest.fixture(scope="session")
def news_monitor():
    """A monitor with two alarms. Tests must not change it."""
    return create_news_monitor()


@pytest.fixture(scope="session")
def write_report(tmp_path_factory):
    @functools.cache
    def write_once(monitor, status):
        path = tmp_path_factory.mktemp("report") / "report.html"
        path.write_text(render_report(monitor, status), "utf-8")
        return path.as_uri()

    return write_once


@pytest.fixture
def open_report(page, write_report):
    def open_and_get_url(monitor, status="news.jsonl", fragment=""):
        url = write_report(monitor, status)
        page.goto(url + fragment)
        return url

    return open_and_get_url


@pytest.fixture
def open_live_page(page, monkeypatch):
    """Serve a monitor and open the page. Return the lock under which the monitor may change."""
    monkeypatch.setattr(dashboard, "_MIN_REFRESH_SECONDS", 0)
    with contextlib.ExitStack() as stack:

        def serve_and_open(monitor, status=str):
            lock = threading.Lock()
            routes = dashboard.create_dashboard_routes(monitor.selector, monitor, lock, status)
            page.goto(stack.enter_context(HttpServer(routes, 0)).url)
            return lock

        yield serve_and_open
