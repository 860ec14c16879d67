"""The real App, started by the real command, in headless Chromium."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import expect, sync_playwright
from slow import require_marked

PATIENCE_S = 120
# The review screen takes no verdict on a crop that has only just appeared.
GLANCE_MS = 350
LAPTOP = {"width": 1280, "height": 720}
FLAGS = [
    *("--no-sandbox", "--enable-unsafe-swiftshader"),
    # Nothing but the App under test is reached.
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def status_of(address, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(address, headers=headers)) as answer:
            return answer.status
    except urllib.error.HTTPError as refusal:
        return refusal.code


class Command:
    def __init__(self, process, log):
        self.process, self._log = process, log
        wait_until(lambda: "press Ctrl-C" in self.output or process.poll() is not None)
        assert process.poll() is None, self.output
        self.address, self.origin, self.token = re.search(
            r"((http://localhost:\d+)/\?token=(\S+))", self.output
        ).groups()

    @property
    def output(self):
        return self._log.read_text()

    def send(self, number):
        """To the whole group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def finish(self):
        assert self.process.wait(PATIENCE_S) == 0, self.output
        assert "Traceback" not in self.output
        return self.output


@contextmanager
def running(log, *arguments, program=("-m", "labelfactory"), **environment):
    require_marked("the App")
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments), "--no-browser"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            env=os.environ | environment,
        )
    try:
        yield Command(process, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Tab:
    def __init__(self, page, address):
        self.page, self.fetched = page, []
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("response", lambda response: self.fetched.append(response.url))
        page.goto(address)
        self._crops = page.locator("[data-cy=fo-grid] [data-cy=looker]")
        self.screen = page.frame_locator("iframe[title=Review]")
        self._crops.or_(page.locator("iframe")).first.wait_for()
        self._has_workspaces = "workspace=" in page.url

    def keys(self, keys):
        """Each is pressed once the review screen is ready for it."""
        for key in keys:
            expect(self.screen.locator("[data-key=q]")).to_be_enabled(timeout=PATIENCE_S * 1000)
            self.screen.locator("body").evaluate("() => Promise.all([...document.images].map((own) => own.decode()))")
            self.page.wait_for_timeout(GLANCE_MS)
            self.page.keyboard.press(key)

    def screen_says(self, text):
        expect(self.screen.locator("body")).to_contain_text(text, timeout=PATIENCE_S * 1000, use_inner_text=True)

    def crop_id(self):
        self.screen_says("Is this")
        return self.screen.locator("#crop").get_attribute("data-id")

    def click(self, position):
        """Low on the crop, since a click on its upper part ticks it."""
        area = wait_until((crop := self._crops.nth(position)).bounding_box)
        crop.click(position={"x": area["width"] / 2, "y": area["height"] * 0.8})

    def open(self, position):
        self.click(position)
        self.page.locator("[data-cy=modal] canvas").last.wait_for()

    def click_middle_of_frame(self):
        """In an open crop, that selects its box."""
        area = self.page.locator("[data-cy=modal] canvas").last.bounding_box()
        x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
        self.page.mouse.move(x - 5, y - 5)
        self.page.mouse.move(x, y, steps=3)
        self.page.mouse.click(x, y)

    def close_frame(self):
        self.page.mouse.click(2, 2)
        self.page.locator("[data-cy=modal]").wait_for(state="hidden")

    def show(self, view, count=None):
        in_review = "&workspace=samples" * self._has_workspaces
        self.page.goto(f"{self.page.url.split('?')[0]}?view={view}{in_review}")
        self._crops.first.wait_for()
        if count:
            self.sees(count)

    def has_seen_crops(self, count):
        """The App counts a crop as seen a moment after it is drawn."""
        drawn = self._crops.locator("canvas[canvas-loaded=true]")
        expect(drawn).to_have_count(count, timeout=PATIENCE_S * 1000)
        self.page.wait_for_timeout(GLANCE_MS)

    def sees(self, text):
        expect(self.page.locator("body")).to_contain_text(text, timeout=PATIENCE_S * 1000)

    def wait_until(self, condition):
        """Playwright hears the page's events only while it is the one waiting."""
        wait_until(lambda: self.page.wait_for_timeout(100) or condition())

    def select(self, position):
        crop = self._crops.nth(position)

        # The grid is drawn again after each verdict, and a click on the old one is lost.
        def ticked():
            crop.hover()
            box = crop.locator("input[type=checkbox]")
            if box.count() and not box.is_checked():
                crop.click(position={"x": 19, "y": 19})
            self.page.wait_for_timeout(700)
            return self.page.locator("[data-cy=action-manage-selected]").count() and box.count() and box.is_checked()

        wait_until(ticked)

    @contextmanager
    def new_grid(self):
        """A button's message comes before its grid, and a crop that is ticked on the old one stays selected."""
        old = self._crops.first.element_handle()
        yield
        self.wait_until(lambda: not old.evaluate("(crop) => crop.isConnected"))

    def press(self, label, choice=None):
        self.page.get_by_text(label, exact=True).locator("visible=true").last.click()
        if choice:
            self.page.get_by_role("radio", name=choice).click()
            self.press("Accept as this class")


@contextmanager
def new_page():
    """On a small laptop's screen."""
    require_marked("a browser")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser.new_context(viewport=LAPTOP).new_page()


@contextmanager
def browsing(address):
    with new_page() as page:
        yield Tab(page, address)
