"""The frame editor in Chromium: how soon it answers, and how many gestures a simulated person needs for ten frames."""

import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import BROWSER_FLAGS, labelfactory, parser_for, required, table
from benchmarks.simulated_person import EditorPage, Person
from labelfactory.core.boxes import Boxes
from labelfactory.formats.reading import read_labels

SETS = ["blood-cells", "log-ends", "board-parts", "pcb-defects"]
FRAMES, CROWD, DRAG_FRAMES, CLICKS = 10, 500, 90, 12
# Resolves once an element's text or attribute has changed after the next such event, and the browser has painted.
WATCH = """(_, [kind, id]) => { window.timed = new Promise((done) => addEventListener(kind, (event) => {
    const [element, before] = [document.getElementById(id), (own) => own.dataset.frame ?? own.textContent];
    const was = before(element);
    const look = () => (before(element) === was ? requestAnimationFrame(look) : requestAnimationFrame(() =>
        setTimeout(() => done(performance.now() - event.timeStamp))));
    setTimeout(look);
}, { once: true, capture: true })); }"""
# Moves the mouse once for each frame that the browser paints, so the rate is the browser's and not the driver's.
DRAG = """async (element, [x, y, count]) => {
    const [started, target] = [performance.now(), document.elementFromPoint(x, y)];
    for (let at = 1; at <= count; at++) {
        const own = { clientX: x + 60 * Math.sin(at / 9), clientY: y + at / 2, bubbles: true, buttons: 1 };
        target.dispatchEvent(new PointerEvent("pointermove", own));
        target.dispatchEvent(new MouseEvent("mousemove", own));
        await new Promise(requestAnimationFrame);
    }
    return (1000 * count) / (performance.now() - started);
}"""


@contextmanager
def opened(page: Page, *arguments: object) -> Iterator[EditorPage]:
    words = [sys.executable, "-m", "labelfactory", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as command:
        try:
            page.goto(next(found[0] for line in command.stderr if (found := re.search(r"http://localhost:\S+", line))))
            yield EditorPage(page, "review" in arguments, psutil.Process(command.pid))
        finally:
            command.send_signal(signal.SIGKILL)


def picking(page: Page, media: Path, out: Path, classes: list[str], *options: str):
    shutil.rmtree(out, ignore_errors=True)
    return opened(page, "templates", "pick", media, "--out", out, *(f"--class={own}" for own in classes), *options)


def timed(editor: EditorPage, kind: str, element: str, gesture) -> float:
    editor.body.evaluate(WATCH, [kind, element])
    gesture()
    return editor.body.evaluate("() => window.timed")


def in_ms(name: str, times: list[float]) -> list:
    return [name, f"{np.median(times):.0f} ms", f"{max(times):.0f} ms", len(times)]


def answer_times(page: Page, folder: Path, work: Path) -> list[list]:
    """The first clicks are SAM's. Then each Enter starts a quick fit, and the next gestures come while it runs."""
    truth = truth_of(folder)
    with picking(page, folder / "media", work / "timed", classes_of(truth)) as editor:

        def clicks() -> list[float]:
            times = []
            for centre in truth[editor.place].centres[: CLICKS // 2]:
                times.append(timed(editor, "pointerup", "tally", lambda at=centre: editor.click(at, shift=True)))
                editor.press("u")
            return times

        editor.wait_for_models()
        person, before = Person(editor, truth), clicks()
        person.label_frame()
        editor.wait_for_models()
        entered, during = [], []
        while len(entered) < 6:
            page.wait_for_timeout(400)
            # The open frame is looked at first, and the fit has its turn after that.
            while (work := editor.state()["assistant"]["work"]) and not work.startswith("Learning"):
                page.wait_for_timeout(100)
            is_fitting = bool(work)
            milliseconds = timed(editor, "keydown", "view", lambda: editor.press("Enter"))
            entered += [milliseconds] * is_fitting
            during += clicks() if len(during) < CLICKS and is_fitting else []
            if not is_fitting and editor.state()["standing"]["complete_frames"] > 20:
                sys.exit("No fit was seen to run.")
    return [
        in_ms("From Enter to the next frame with its boxes, while a fit runs", entered),
        in_ms("From a click to its box, before there is a fit", before),
        in_ms("From a click to its box, while a fit runs", during),
    ]


def drag_rates(page: Page, folder: Path, work: Path) -> list[list]:
    (work / "4k").mkdir(parents=True, exist_ok=True)
    for number, photo in enumerate(sorted((folder / "media").iterdir())[:3]):
        Image.open(photo).resize((3840, 2160)).save(work / "4k" / f"{number}.jpg", quality=92)
    corners = [[x, y, x + 120, y + 80] for x in range(40, 3790, 150) for y in range(40, 2040, 100)]
    rows = []
    with picking(page, work / "4k", work / "crowded", ["part"], "--no-suggestions") as editor:
        for frame in editor.state()["lists"]["first"]["frames"]:
            editor.put(frame["frame"], corners[:CROWD], "part")
        editor.reload()
        editor.click((1900, 1080))
        for name, start, button, keys in (
            ("a box", (1900, 1080), "left", ""),
            ("a new box", (1075, 530), "left", ""),
            ("the picture, zoomed in", (1920, 1080), "middle", "+"),
        ):
            editor.press(*keys)
            page.mouse.move(*(at := editor.on_screen(start)))
            page.mouse.down(button=button)
            rate = editor.body.evaluate(DRAG, [*at, DRAG_FRAMES])
            page.mouse.up(button=button)
            rows.append([f"Dragging {name}, on a 4K frame with {CROWD} boxes", f"{rate:.0f} frames a second", "", 1])
        times = []
        for _ in range(2):
            page.wait_for_timeout(1500)
            times.append(timed(editor, "keydown", "view", lambda: editor.press("Enter")))
    return [*rows, in_ms(f"From Enter to the next 4K frame with {CROWD} boxes", times)]


def truth_of(folder: Path) -> dict[str, Boxes]:
    return {image.file_name: image.boxes for image in read_labels(folder / "truth.json").images}


def classes_of(truth: dict[str, Boxes]) -> list[str]:
    return sorted({name for boxes in truth.values() for name in boxes["name"].tolist()})


def gestures(page: Page, folder: Path, work: Path, has_run: bool) -> list:
    truth, run, started = truth_of(folder), work / f"{folder.name}.run", time.perf_counter()
    if has_run:
        if not (work / folder.name).exists():
            labelfactory("expand", folder / "media", "--labels", folder / "start.json", "--out", work / folder.name)
        shutil.rmtree(run, ignore_errors=True)
        shutil.copytree(work / folder.name, run)
    start = (
        opened(page, "review", "open", run, "--next")
        if has_run
        else picking(page, folder / "media", work / "crops", classes_of(truth))
    )
    with start as editor:
        person = Person(editor, truth)
        counts = [person.label_frame() for _ in range(FRAMES)]
        models_s = editor.models_s
    print(f"{folder.name}: {counts}, {dict(person.gestures)}, {time.perf_counter() - started:.0f} s", file=sys.stderr)
    start_in_words = "a run of start.json" if has_run else "nothing"
    share = f"{sum(counts) / person.by_drawing:.2f}"
    return [
        folder.name,
        start_in_words,
        person.parts,
        person.by_drawing,
        sum(counts),
        share,
        f"{models_s / FRAMES:.0f} s",
    ]


def main() -> None:
    parser = parser_for(__doc__, "editor")
    parser.add_argument("--sets", nargs="*", default=SETS, help="for the gestures; none gives only the times")
    parser.add_argument("--starts", nargs="+", choices=["nothing", "run"], default=["nothing", "run"])
    parser.add_argument("--no-times", action="store_true")
    options = parser.parse_args()
    data = required(options.shared / "data/boxes")
    with (
        sync_playwright() as own,
        own.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS) as browser,
    ):
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.set_default_timeout(600_000)
        if not options.no_times:
            rows = [row for times in (answer_times, drag_rates) for row in times(page, data / SETS[0], options.work)]
            table(["what", "median", "longest", "tries"], rows)
        page.set_viewport_size({"width": 1280, "height": 800})
        rows = [
            gestures(page, data / name, options.work, own == "run") for own in options.starts for name in options.sets
        ]
        if rows:
            table(["set", "start", "parts", "by drawing", "in the editor", "share", "models' CPU a frame"], rows)


if __name__ == "__main__":
    main()
