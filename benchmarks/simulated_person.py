"""A simulated person at the frame editor, who knows the true boxes and works the real page with mouse and keys."""

from collections import Counter
from itertools import product

import numpy as np
import psutil
from playwright.sync_api import Page

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, areas, assign, iou

GOOD_IOU = 0.7
# From this overlap, the editor takes a drag to replace a suggestion.
REDRAWN_IOU = 0.4
# More like this is tried after so many boxes of a class, where at least so many more are missing.
EXAMPLES, WORTH_ASKING = 3, 8


class EditorPage:
    def __init__(self, page: Page, is_in_app: bool, command: psutil.Process) -> None:
        self.page, self._command = page, command
        self._root = page.frame_locator("iframe[title=Editor]") if is_in_app else page
        self.body = self._root.locator("body")
        self._root.locator("#view[data-frame]").wait_for()

    def reload(self) -> None:
        self.page.reload()
        self._root.locator("#view[data-frame]").wait_for()

    def call(self, path: str, content: dict | None = None):
        return self.body.evaluate("async (_, given) => (await import('./kit.js')).call(...given)", [path, content])

    def state(self) -> dict:
        return self.call("state")

    @property
    def frame(self) -> str:
        return self._root.locator("#view").get_attribute("data-frame")

    @property
    def place(self) -> str:
        frame, lists = self.frame, self.state()["lists"].values()
        return next(row["place"] for own in lists for row in own["frames"] if row["frame"] == frame)

    @property
    def models_s(self) -> float:
        own = [child for child in self._command.children() if "labelfactory.core.background" in child.cmdline()]
        return sum(sum(child.cpu_times()[:2]) for child in own)

    def boxes(self) -> Boxes:
        """Those on the screen, with `name` and `state`."""
        self.body.evaluate("() => new Promise(requestAnimationFrame)")
        self._root.locator("#view:not(.asking)").wait_for()
        shown = self.body.evaluate("async () => (await import('./editor.js')).shownBoxes()")
        return Boxes(
            [box["corners"] for box in shown],
            **{key: np.array([box[key] for box in shown], str) for key in ("name", "state")},
        )

    def put(self, frame: str, corners: list, name: str) -> None:
        boxes = [{"id": str(own), "corners": own, "name": name, "state": "own"} for own in corners]
        revision = self.call(f"frame?frame={frame}")["revision"]
        self.call("save", {"frame": frame, "state": {"boxes": boxes}, "revision": revision})

    def wait_for_models(self) -> None:
        quiet = 0
        while quiet < 3:  # The page asks for news twice a second.
            self.page.wait_for_timeout(400)
            state = self.state()
            is_busy = state["assistant"]["work"] or (state["refit"] or {}).get("state") == "running"
            quiet = 0 if is_busy else quiet + 1

    def wait_until_saved(self) -> None:
        self._root.get_by_text("Saved", exact=True).wait_for()

    def offers_newer(self) -> bool:
        return self._root.locator("#newer").is_visible()

    def on_screen(self, point) -> tuple[float, float]:
        canvas, script = self._root.locator("#canvas"), "(_, at) => Konva.stages[0].getAbsoluteTransform().point(at)"
        area, own = canvas.bounding_box(), canvas.evaluate(script, {"x": float(point[0]), "y": float(point[1])})
        return area["x"] + own["x"], area["y"] + own["y"]

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)

    def click(self, point, button: str = "left", shift: bool = False) -> None:
        at = self.on_screen(point)
        self._with_shift(shift, lambda: self.page.mouse.click(*at, button=button))

    def drag(self, corners, shift: bool) -> None:
        mouse, start, end = self.page.mouse, self.on_screen(corners[:2]), self.on_screen(corners[2:])
        self._with_shift(shift, lambda: (mouse.move(*start), mouse.down(), mouse.move(*end), mouse.up()))

    def _with_shift(self, shift: bool, gesture) -> None:
        if shift:
            self.page.keyboard.down("Shift")
        gesture()
        if shift:
            self.page.keyboard.up("Shift")


class Person:
    """A drag, a click and a key are each one gesture. Waiting for the models is none."""

    def __init__(self, editor: EditorPage, truth: dict[str, Boxes]) -> None:
        self._editor, self._truth, self.gestures = editor, truth, Counter[str]()
        self._classes = [own["name"] for own in editor.state()["classes"]]
        self._chosen = self._chosen_by_drawing = self._classes[0]
        self.parts = self.by_drawing = 0

    def label_frame(self) -> int:
        """Complete the frame once each part has a good box of its class, and there is no other."""
        editor, before = self._editor, self.gestures.total()
        editor.wait_for_models()
        truth, frame = self._truth[editor.place], editor.frame
        self._count_drawing(truth)
        if editor.offers_newer() and _work(truth, editor.boxes()) > 2:
            self._press("s")
        self._remove_if_poor(truth)
        self._ask_for_more(truth)
        for _ in range(4 * len(truth) + 2 * len(editor.boxes()) + 1):
            if not self._correct_one(truth):
                break
        else:
            raise RuntimeError(f"{editor.place} could not be corrected.")
        editor.page.wait_for_timeout(300)
        self._press("Enter")
        editor.wait_until_saved()
        assert editor.call(f"frame?frame={frame}")["state"]["complete"]
        return self.gestures.total() - before

    def _count_drawing(self, truth: Boxes) -> None:
        """A drag for each box, class by class with a digit between, and Enter."""
        names = sorted(set(truth["name"].tolist()), key=lambda name: name != self._chosen_by_drawing)
        self.by_drawing += len(truth) + sum(name != self._chosen_by_drawing for name in names) + 1
        self.parts, self._chosen_by_drawing = self.parts + len(truth), (names or [self._chosen_by_drawing])[-1]

    def _remove_if_poor(self, truth: Boxes) -> None:
        steps = _after_removals(self._editor.boxes())
        self._press(*"x" * int(np.argmin([at + _work(truth, own) for at, own in enumerate(steps)])))

    def _ask_for_more(self, truth: Boxes) -> None:
        for name in sorted(set(truth["name"].tolist())):
            shown = self._editor.boxes()
            missed = truth.xyxy[(_partners(truth, shown) < 0) & (truth["name"] == name)]
            if len(missed) < max(EXAMPLES + WORTH_ASKING, (truth["name"] == name).sum() / 2):
                continue
            for corners in missed[np.linspace(0, len(missed) - 1, EXAMPLES).astype(int)]:
                self._draw(corners, name, replaces=False)
            work = _work(truth, before := self._editor.boxes())
            self._press("m")
            after = self._editor.boxes()
            if len(after) > len(before) and all(_work(truth, own) > work for own in _after_removals(after)[:2]):
                self._press("u")
            self._remove_if_poor(truth)

    def _correct_one(self, truth: Boxes) -> bool:
        editor = self._editor
        shown = editor.boxes()
        partners = _partners(truth, shown)
        for row in sorted(set(range(len(shown))) - set(partners.tolist()), key=areas(shown.xyxy).__getitem__):
            if (point := _point_on(shown, row)) is not None:
                return self._count("right click", editor.click(point, "right"))
        for at in sorted(range(len(truth)), key=lambda at: (partners[at] < 0, truth["name"][at] != self._chosen)):
            corners, name, row = truth.xyxy[at], str(truth["name"][at]), partners[at]
            if row < 0:
                return self._draw(corners, name, replaces=False)
            if shown["name"][row] != name or iou(corners[None], shown.xyxy[row : row + 1])[0, 0] < GOOD_IOU:
                if shown["state"][row] == "own" and shown["name"][row] == name:
                    return self._count("right click", editor.click(_point_on(shown, row), "right"))
                return self._draw(corners, name, replaces=True)
        return len(shown) > len(truth)

    def _draw(self, corners, name: str, replaces: bool) -> bool:
        self._count("drag", self._editor.drag(corners, shift=not replaces))
        shown = self._editor.boxes()
        if shown["name"][iou(corners[None], shown.xyxy).argmax()] != name:
            self._press(str((self._classes.index(name) + 1) % 10))
            self._chosen = name
        return True

    def _press(self, *keys: str) -> None:
        for key in keys:
            self._count("digit" if key.isdigit() else key, self._editor.press(key))

    def _count(self, kind: str, _: None) -> bool:
        self.gestures[kind] += 1
        return True


def _after_removals(shown: Boxes) -> list[Boxes]:
    """What is left after no press of X, after one and after two."""
    steps = [shown, *(shown.take(np.isin(shown["state"], kept)) for kept in (["own", "sure"], ["own"]))]
    return [own for at, own in enumerate(steps) if not at or len(own) < len(steps[at - 1])]


def _partners(truth: Boxes, shown: Boxes) -> np.ndarray:
    pairs = Overlaps(truth.xyxy, shown.xyxy)
    is_named = truth["name"][pairs.own] == shown["name"][pairs.other]
    return assign(pairs, (pairs.iou > REDRAWN_IOU + 0.01) * (pairs.iou + is_named + (pairs.iou >= GOOD_IOU)))


def _work(truth: Boxes, shown: Boxes) -> int:
    """Roughly how many gestures these boxes need, as a person would judge at a glance."""
    partners = _partners(truth, shown)
    rows = np.flatnonzero(partners >= 0)
    is_loose = iou(truth.xyxy, shown.xyxy)[rows, partners[rows]] < GOOD_IOU
    is_misnamed = truth["name"][rows] != shown["name"][partners[rows]]
    return int(len(truth) + len(shown) - 2 * len(rows) + (is_loose | is_misnamed).sum() + is_misnamed.sum())


def _point_on(shown: Boxes, row: int) -> np.ndarray | None:
    """One at which no smaller box lies in the way."""
    smaller = shown.xyxy[(areas(shown.xyxy) <= areas(shown.xyxy)[row]) & (np.arange(len(shown)) != row)]
    for shares in product((0.5, 0.25, 0.75, 0.02, 0.98), repeat=2):
        point = shown.xyxy[row, :2] + shares * shown.sizes[row]
        if not ((smaller[:, :2] - 4 <= point) & (point <= smaller[:, 2:] + 4)).all(axis=1).any():
            return point
    return None
