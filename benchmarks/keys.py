"""Fifty verdicts in the App, in Chromium: how many keys they take, and the time from a key to the next crop."""

import re
import shutil
import subprocess
import sys

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.harness import BROWSER_FLAGS, parser_for, required, table
from labelfactory.run.folder import Run

VERDICTS = 50
# It resolves once the next crop has loaded and the browser has drawn it.
WATCH = """() => { window.timed = new Promise((done) => addEventListener("keydown", async (event) => {
    await document.querySelector("#crop img").decode();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - event.timeStamp)));
}, { once: true })); }"""


def times_of(address: str, pause_ms: int) -> list[float]:
    with (
        sync_playwright() as own,
        own.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS) as browser,
    ):
        page, times = browser.new_page(viewport={"width": 1280, "height": 720}), []
        page.goto(address)
        screen = page.frame_locator("iframe[title=Review]")
        screen.locator("#crop img").evaluate("(picture) => picture.decode()")
        for number in range(VERDICTS):
            page.wait_for_timeout(pause_ms)
            screen.locator("body").evaluate(WATCH)
            page.keyboard.press("ar1b"[number % 4])
            times.append(screen.locator("body").evaluate("() => window.timed"))
        page.wait_for_timeout(2000)
    return times


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", default=["pets-people", "tools-bench"], help="that expand.py has run")
    parser.add_argument("--pause-ms", type=int, default=500)
    options, rows = parser.parse_args(), []
    for name in options.sets:
        shutil.rmtree(copy := options.work / "keys", ignore_errors=True)
        shutil.copytree(required(options.work / "auto" / f"{name}.default" / "run"), copy)
        words = [sys.executable, "-m", "labelfactory", "review", "open", copy, "--no-browser"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as app:
            address = next(found[0] for line in app.stderr if (found := re.search(r"http://localhost:\S+", line)))
            times = times_of(address, options.pause_ms)
            app.kill()
        logged = sum(len(batch.verdicts) for batch in Run(copy).log.read().values())
        rows.append([name, len(times), logged, round(np.median(times)), round(max(times))])
    table(["set", "keys", "verdicts in the log", "median ms to the next crop", "longest"], rows)


if __name__ == "__main__":
    main()
