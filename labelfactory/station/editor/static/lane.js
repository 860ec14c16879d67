// The two strips under the video: the steps round the playhead, and the whole video.

import { $, make } from "./kit.js";
import { IDLE, edgesOf, isChecked } from "./rows.js";

const TICKS_S = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];

export function clock(seconds, decimals = 0) {
  const minutes = Math.floor(seconds / 60);
  const rest = (Math.floor((seconds % 60) * 10 ** decimals + 1e-3) / 10 ** decimals).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

export class Lane {
  from = 0;
  span = 60;
  #length = 1;
  #isHeld = false;

  // `dragged` is given a boundary, where it is now, and whether it has been let go.
  constructor({ sought, dragged }) {
    const share = (strip, event) => Math.min(Math.max((event.clientX - strip.offsetLeft) / strip.offsetWidth, 0), 1);
    for (const strip of [$("lane"), $("whole")]) {
      strip.onpointerdown = (down) => {
        if (down.button) return;
        const edge = Number(down.target.dataset.edge ?? NaN);
        const timeOf = (event) => (strip === $("lane") ? this.from + this.span * share(strip, event) : this.#length * share(strip, event));
        // A boundary moves as far as the pointer does, so a click only chooses it.
        const grip = edge - timeOf(down);
        const follow = (event, isDone) => (Number.isNaN(edge) ? sought(timeOf(event)) : dragged(edge, timeOf(event) + grip, isDone));
        strip.setPointerCapture(down.pointerId);
        this.#isHeld = strip === $("lane");
        strip.onpointermove = (event) => follow(event, false);
        strip.onpointerup = strip.onpointercancel = (event) => {
          strip.onpointermove = strip.onpointerup = strip.onpointercancel = null;
          this.#isHeld = false;
          follow(event.type === "pointerup" ? event : down, true);
        };
        follow(down, false);
      };
    }
  }

  zoom(factor, time) {
    const span = Math.min(Math.max(this.span * factor, 2), Math.max(this.#length, 2));
    [this.from, this.span] = [Math.max(0, time - ((time - this.from) * span) / this.span), span];
  }

  #place(start, end = start) {
    return `left: ${(100 * (start - this.from)) / this.span}%;` + (end > start ? `width: ${(100 * (end - start)) / this.span}%;` : "");
  }

  // Returns whether the view has moved on, so that the rows must be drawn again.
  drawHead(time, openedAt) {
    const hasLeft = !this.#isHeld && (time < this.from || time > this.from + 0.95 * this.span);
    if (hasLeft) this.from = Math.max(0, time - this.span / 4);
    $("head").style = this.#place(time);
    $("open").hidden = !(openedAt !== null && time > openedAt);
    $("open").style = this.#place(openedAt, time);
    return hasLeft;
  }

  drawRows(rows, length, chosen, colourOf) {
    this.#length = length;
    const seen = rows.filter((row) => row.end_s > this.from && row.start_s < this.from + this.span);
    const every = TICKS_S.find((size) => this.span / size < 14) ?? this.span;
    const ticks = Array.from({ length: Math.ceil(this.span / every) }, (_, at) => (Math.ceil(this.from / every) + at) * every);
    const edges = edgesOf(seen).map((edge) => {
      const handle = make("div", { className: edge === chosen ? "edge chosen" : "edge", style: this.#place(edge) });
      handle.dataset.edge = edge;
      return handle;
    });
    $("rows").replaceChildren(
      ...ticks.map((time) => make("div", { className: "tick", style: this.#place(time) }, clock(time, every < 1 ? 1 : 0))),
      ...seen.map((row) => make("div", {
        className: isChecked(row) ? "row" : "row unchecked",
        style: `${this.#place(row.start_s, row.end_s)}--colour: ${colourOf(row.label)}`,
        title: `${row.label}, ${(row.end_s - row.start_s).toFixed(2)} s`,
      }, row.label === IDLE ? "idle" : row.label)),
      ...edges,
    );
    const canvas = $("whole").firstElementChild;
    const [pen, scale] = [canvas.getContext("2d"), canvas.width / length];
    pen.clearRect(0, 0, canvas.width, 1);
    for (const row of rows) {
      Object.assign(pen, { fillStyle: colourOf(row.label), globalAlpha: isChecked(row) ? 1 : 0.4 });
      pen.fillRect(row.start_s * scale, 0, (row.end_s - row.start_s) * scale, 1);
    }
    $("window").style = `left: ${(100 * this.from) / length}%; width: ${(100 * this.span) / length}%`;
  }
}
