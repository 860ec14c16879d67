"""The frame editor in a browser, worked in the frame's own pixels."""

from browser import GLANCE_MS, PATIENCE_S
from playwright.sync_api import expect

_ON_SCREEN = "(_, [x, y]) => Konva.stages[0].getAbsoluteTransform().point({ x, y })"


class EditorPage:
    def __init__(self, page, within=None):
        """`within` is the App's panel, if the editor is in one."""
        self.page, self.root, self.errors = page, within or page, []
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", lambda error: self.errors.append(error))

    @classmethod
    def at(cls, page, address, query=""):
        editor = cls(page)
        page.goto(address)
        page.wait_for_url("**/index.html")
        if query:
            page.goto(f"{page.url}?{query}")
        return editor.ready()

    @classmethod
    def in_app(cls, tab, panel="Editor"):
        return cls(tab.page, tab.page.frame_locator(f"iframe[title={panel}]")).ready()

    def ready(self):
        self.root.locator("#view[data-frame]").wait_for()
        self.page.wait_for_timeout(GLANCE_MS)
        return self

    def point(self, x, y):
        canvas = self.root.locator("#canvas")
        area, own = canvas.bounding_box(), canvas.evaluate(_ON_SCREEN, [x, y])
        return area["x"] + own["x"], area["y"] + own["y"]

    def drag(self, left, top, right, bottom, **button):
        start, end = self.point(left, top), self.point(right, bottom)
        self.page.mouse.move(*start)
        self.page.mouse.down(**button)
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up(**button)

    def click(self, x, y, **button):
        self.page.mouse.click(*self.point(x, y), **button)

    def press(self, *keys):
        for key in keys:
            if key == "Enter":
                self.page.wait_for_timeout(GLANCE_MS)
            self.page.keyboard.press(key)

    def says(self, text, where="body"):
        expect(self.root.locator(where)).to_contain_text(text, timeout=PATIENCE_S * 1000, use_inner_text=True)

    def saved(self):
        self.says("Saved", "#saved")
        assert not self.errors
