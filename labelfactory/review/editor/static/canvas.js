// The picture with its boxes, on Konva, and what the mouse does to them. It keeps no labels: it tells `on` of each gesture.

import { isShown, isSuggestion } from "./boxes.js";
import { $ } from "./kit.js";

// In pixels of the screen. A smaller movement is a click, and a smaller box is a slip of the hand.
const CLICK_PX = 4;
const MARGIN_PX = 6;
const MAX_ZOOM = 40;
const BRIGHTNESS = ["", "brightness(1.7) contrast(.9)", "brightness(3) contrast(.8)"];
// In a crowd, a class's name would hide the parts, and in a larger one so would its digit.
const [MAX_NAMED, MAX_NUMBERED] = [10, 40];
const MARKS = { doubtful: ["?", "#ffc145"], bad: ["!", "#ff5c4d"] };

Konva.dragButtons = [0];
Konva.dragDistance = CLICK_PX;

export class FrameCanvas {
  size = [1, 1];
  isHidden = false;
  #shown = { boxes: [] };
  #bitmaps = [];
  #brightness = 0;
  #gesture = null;
  #isSpaceDown = false;

  constructor(on) {
    this.on = on;
    this.stage = new Konva.Stage({ container: "canvas" });
    // A drag repaints only the top layer, so it costs the same however large the picture and however many the boxes.
    const layerOf = (sceneFunc) => new Konva.Layer({ listening: false }).add(new Konva.Shape({ sceneFunc }));
    this.pictureLayer = layerOf((context) => this.#paintPicture(context));
    this.boxLayer = layerOf((context) => this.#paintBoxes(context));
    this.held = new Konva.Rect({ strokeScaleEnabled: false, strokeWidth: 2, draggable: true, visible: false });
    this.band = new Konva.Rect({ strokeScaleEnabled: false, strokeWidth: 2, listening: false, visible: false });
    this.handles = new Konva.Transformer({
      rotateEnabled: false, flipEnabled: false, keepRatio: false, ignoreStroke: true, borderEnabled: false, anchorSize: 8, anchorStroke: "#111",
    });
    this.stage.add(this.pictureLayer, this.boxLayer, new Konva.Layer().add(this.held, this.band, this.handles));
    this.held.on("dragend transformend", () => {
      const [{ x, y }, own] = [this.held.position(), this.held];
      this.on.moved([x, y, x + own.width() * own.scaleX(), y + own.height() * own.scaleY()]);
    });
    this.held.on("click", ({ evt }) => evt.button === 0 && this.on.clicked(this.#pointOf(evt), evt));
    this.#listen($("canvas"));
    new ResizeObserver(() => this.#resize()).observe($("view"));
  }

  get scale() {
    return this.stage.scaleX();
  }

  get isBusy() {
    return Boolean(this.#gesture) || this.held.isDragging() || this.handles.isTransforming();
  }

  // The part of the frame that is in sight.
  get region() {
    const [{ x, y }, { width, height }] = [this.stage.position(), this.stage.size()];
    return [-x, -y, width - x, height - y].map((edge, at) => Math.round(Math.min(Math.max(edge / this.scale, 0), this.size[at % 2])));
  }

  // Each bitmap is the same picture, and the smallest comes first.
  showPicture(bitmaps) {
    this.#bitmaps = bitmaps;
    this.pictureLayer.batchDraw();
  }

  // The `selected` box has handles if it is `held`. One that was just drawn has none, or they would catch the next drag.
  showBoxes(shown) {
    this.#shown = shown;
    const box = shown.held && !this.isHidden && shown.selected;
    if (!this.held.isDragging() && !this.handles.isTransforming()) {
      if (box) this.#place(this.held, box.corners).setAttrs({ scaleX: 1, scaleY: 1, stroke: shown.colourOf(box.name), fill: "#ffffff18" });
      this.held.visible(Boolean(box));
      this.handles.nodes(box ? [this.held] : []);
    }
    this.band.stroke(shown.colour);
    this.boxLayer.visible(!this.isHidden).batchDraw();
  }

  fit(size = this.size) {
    this.size = size;
    this.#look(0, size.map((side) => side / 2));
  }

  zoom(factor, at = [this.stage.width() / 2, this.stage.height() / 2]) {
    const { x, y } = this.stage.position();
    this.#look(this.scale * factor, [(at[0] - x) / this.scale, (at[1] - y) / this.scale], at);
  }

  bringIntoSight(corners) {
    const region = this.region;
    if (corners.every((edge, at) => (at < 2 ? edge >= region[at] : edge <= region[at]))) return;
    this.#look(this.scale, [(corners[0] + corners[2]) / 2, (corners[1] + corners[3]) / 2]);
  }

  brighten() {
    this.#brightness = (this.#brightness + 1) % BRIGHTNESS.length;
    this.pictureLayer.getNativeCanvasElement().style.filter = BRIGHTNESS[this.#brightness];
  }

  cancel() {
    this.#gesture = null;
    this.band.hide();
  }

  // Put a point of the frame at a place on the screen, as far as that leaves the view full.
  #look(scale, point, at = [this.stage.width() / 2, this.stage.height() / 2]) {
    const view = [this.stage.width(), this.stage.height()];
    const least = Math.max(1e-3, Math.min(...view.map((side, axis) => (side - 2 * MARGIN_PX) / this.size[axis])));
    scale = Math.min(Math.max(scale, least), Math.max(MAX_ZOOM, least));
    this.isFitted = scale === least;
    const [x, y] = view.map((side, axis) => {
      const spare = side - this.size[axis] * scale;
      return spare >= 0 ? spare / 2 : Math.min(Math.max(at[axis] - point[axis] * scale, spare - 4 * MARGIN_PX), 4 * MARGIN_PX);
    });
    this.stage.setAttrs({ x, y, scaleX: scale, scaleY: scale }).batchDraw();
    this.on.looked();
  }

  #resize() {
    this.stage.size({ width: Math.max(1, $("view").clientWidth), height: Math.max(1, $("view").clientHeight) });
    this.isFitted === false ? this.zoom(1) : this.fit();
  }

  #place(rect, [left, top, right, bottom]) {
    return rect.setAttrs({ x: left, y: top, width: right - left, height: bottom - top });
  }

  #onScreen(event) {
    const { left, top } = $("canvas").getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #pointOf(event) {
    const [[across, down], { x, y }] = [this.#onScreen(event), this.stage.position()];
    return [(across - x) / this.scale, (down - y) / this.scale];
  }

  #listen(element) {
    for (const kind of ["keydown", "keyup"]) addEventListener(kind, (event) => event.key === " " && (this.#isSpaceDown = kind === "keydown"));
    addEventListener("blur", () => (this.#isSpaceDown = false));
    addEventListener("focus", () => (this.focusedAt = performance.now()));
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(1.2 ** -Math.max(-2, Math.min(2, event.deltaY / (event.deltaMode ? 3 : 100))), this.#onScreen(event));
    }, { passive: false });
    element.oncontextmenu = (event) => {
      event.preventDefault();
      if (!this.isBusy) this.on.rightClicked(this.#pointOf(event));
    };
    element.onpointerdown = (event) => this.#press(event);
    element.onpointermove = (event) => this.#move(event);
    element.onpointerup = (event) => this.#release(event);
    element.onpointercancel = () => this.cancel();
  }

  #press(event) {
    const [pans, [x, y]] = [event.button === 1 || this.#isSpaceDown, this.#onScreen(event)];
    if (event.button === 2 || (!pans && !this.on.pressed())) return;
    if (!pans && !event.shiftKey && this.stage.getIntersection({ x, y })) return; // Konva moves or resizes the held box.
    event.preventDefault();
    // A click that only brings the window to the front must not make a box.
    const onlyFocuses = parent === window && (!document.hasFocus() || performance.now() - this.focusedAt < 100);
    window.focus();
    $("canvas").setPointerCapture(event.pointerId);
    this.#gesture = { pans, onlyFocuses, from: this.#pointOf(event), start: [x, y] };
  }

  #move(event) {
    const [[x, y], gesture] = [this.#onScreen(event), this.#gesture];
    $("across").style.transform = `translateY(${y}px)`;
    $("down").style.transform = `translateX(${x}px)`;
    if (gesture?.pans) return this.#look(this.scale, gesture.from, [x, y]);
    if (gesture) gesture.hasMoved ||= Math.hypot(x - gesture.start[0], y - gesture.start[1]) > CLICK_PX;
    if (gesture?.hasMoved) this.#place(this.band, this.#spanned(event)).show();
  }

  #spanned(event) {
    const ends = [this.#gesture.from, this.#pointOf(event)];
    return [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => pick(ends[0][axis], ends[1][axis])));
  }

  #release(event) {
    const gesture = this.#gesture;
    if (!gesture) return;
    const corners = this.#spanned(event);
    this.cancel();
    if (gesture.pans) return;
    if (!gesture.hasMoved) return gesture.onlyFocuses || this.on.clicked(gesture.from, event);
    if (Math.min(corners[2] - corners[0], corners[3] - corners[1]) * this.scale >= CLICK_PX) this.on.drawn(corners, event);
  }

  #paintPicture(context) {
    const wanted = this.size[0] * this.scale * devicePixelRatio;
    const bitmap = this.#bitmaps.find((own) => own.width >= wanted) ?? this.#bitmaps.at(-1);
    if (bitmap) context.drawImage(bitmap, 0, 0, ...this.size);
  }

  #paintBoxes(context) {
    const { boxes, complete, selected, held, colourOf, tagOf } = this.#shown;
    const [pixel, region] = [1 / this.scale, this.region];
    const isInSight = ({ corners }) => corners.every((edge, at) => (at < 2 ? edge <= region[at + 2] : edge >= region[at - 2]));
    const inSight = boxes.filter((box) => isShown(box) && isInSight(box));
    for (const box of inSight) {
      const [left, top, right, bottom] = box.corners;
      const [isWaiting, sides] = [isSuggestion(box) && !complete, [left, top, right - left, bottom - top]];
      const mark = !complete && MARKS[box.state];
      if (!(box === selected && held)) {
        context.lineWidth = (isWaiting && !mark ? 1.5 : 2.5) * pixel;
        context.setLineDash(mark ? [6 * pixel, 4 * pixel] : []);
        context.strokeStyle = colourOf(box.name);
        context.strokeRect(...sides);
        context.fillStyle = "#ffffff40";
        if (box === selected) context.fillRect(...sides);
      }
      const name = box === selected || inSight.length <= MAX_NUMBERED ? tagOf(box, box === selected || inSight.length <= MAX_NAMED) : "";
      if (mark || name) this.#paintTag(context, `${mark ? mark[0] : ""} ${name}`.trim(), mark ? mark[1] : colourOf(box.name), left, top);
    }
  }

  #paintTag(context, text, colour, left, top) {
    context.save();
    context.translate(left, top);
    context.scale(1 / this.scale, 1 / this.scale);
    context.font = "600 11px system-ui, sans-serif";
    const above = top * this.scale + this.stage.y() >= 14 ? -14 : 0;
    context.fillStyle = colour;
    context.fillRect(-1, above, context.measureText(text).width + 6, 14);
    context.fillStyle = "#111";
    context.fillText(text, 2, above + 11);
    context.restore();
  }
}
