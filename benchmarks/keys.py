"""Fifty verdicts in the App, in Chromium: how many keys they take, and the time to the next crop and queue."""

import re
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.harness import BROWSER_FLAGS, parser_for, required, table
from labelfactory.run.folder import Run
from labelfactory.run.verdicts.log import GIVEN_LABELS

VERDICTS = 50
# It resolves once the next crop has loaded and the browser has drawn it.
WATCH = """() => { window.timed = new Promise((done) => addEventListener("keydown", async (event) => {
    await document.querySelector("#crop img").decode();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - event.timeStamp)));
}, { once: true })); }"""


def cpu_seconds(app: psutil.Process) -> float:
    """With its database, and without a refit."""
    processes = [app, *(own for own in app.children(recursive=True) if own.name() == "mongod")]
    return sum(sum(own.cpu_times()[:2]) for own in processes)


def times_of(address: str, pause_ms: int, app: psutil.Process) -> tuple[list[float], list[str]]:
    """The second Learn comes while any refit from the first is running."""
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
        learning = []
        for _ in range(2):
            page.wait_for_timeout(2000)
            started, used = time.perf_counter(), cpu_seconds(app)
            page.keyboard.press("l")
            screen.get_by_text(re.compile(r"^0 of \d+ judged")).wait_for()
            screen.locator("#crop img").evaluate("(picture) => picture.decode()")
            learning.append(f"{time.perf_counter() - started:.1f} s ({cpu_seconds(app) - used:.1f} s of CPU)")
            page.wait_for_timeout(pause_ms)
            page.keyboard.press("a")
    return times, learning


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
            times, learning = times_of(address, options.pause_ms, psutil.Process(app.pid))
            app.kill()
        logged = sum(len(batch.verdicts) for batch in Run(copy).log.read().values() if batch.session != GIVEN_LABELS)
        rows.append([name, len(times), logged, round(np.median(times)), round(max(times)), ", ".join(learning)])
    table(["set", "keys", "verdicts in the log", "median ms to the next crop", "longest", "Learn"], rows)


if __name__ == "__main__":
    main()
