// The frames that the page holds. The next ones are fetched ahead, so that Enter waits for nothing.

import { changesFrom } from "./boxes.js";
import { call } from "./kit.js";

const KEPT_PICTURES = 6;
// A larger picture also gets a copy of this width, which is quicker to paint when all of it is in sight.
const OVERVIEW_WIDTH = 1920;
const CHANGES_WORTH_A_KEY = 3;

const pictures = new Map();

async function decoded(address) {
  const answer = await fetch(address);
  if (!answer.ok) throw new Error(await answer.text());
  const whole = await createImageBitmap(await answer.blob());
  if (whole.width < 1.5 * OVERVIEW_WIDTH) return [whole];
  return [await createImageBitmap(whole, { resizeWidth: OVERVIEW_WIDTH, resizeQuality: "medium" }), whole];
}

// `step` is in frames of its video.
export function pictureOf(name, step = 0) {
  const address = `picture?frame=${encodeURIComponent(name)}&step=${step}`;
  const picture = pictures.get(address) ?? decoded(address);
  picture.catch(() => pictures.delete(address));
  pictures.delete(address);
  pictures.set(address, picture);
  if (pictures.size > KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
  return picture;
}

export class Frames {
  // By name. Each is as server.py gives it, with the number of `edits` that were made to it here.
  held = new Map();

  // `isPinned` says which frame a person is looking at. `replaced` is told when another page has changed one.
  constructor(saver, { isPinned, replaced }) {
    Object.assign(this, { saver, isPinned, replaced });
  }

  async get(name) {
    return this.held.get(name) ?? this.refresh(name);
  }

  async refresh(name, isRefused = false) {
    const wasQuiet = !this.saver.isSaving(name) && (this.held.get(name)?.edits ?? 0);
    const fresh = await call(`frame?frame=${encodeURIComponent(name)}`);
    if (!this.held.has(name)) this.held.set(name, { ...fresh, name, edits: 0, latestKey: null });
    const frame = this.held.get(name);
    if (wasQuiet !== frame.edits) return frame; // The answer may be from before an edit.
    if (fresh.latestKey !== frame.latestKey) {
      const isNew = fresh.latestKey !== frame.state.given;
      frame.isWorthRenewing = isNew && changesFrom(fresh.latest, frame.state.boxes) >= CHANGES_WORTH_A_KEY;
    }
    const isChanged = isRefused || fresh.revision !== frame.revision;
    const mayRenew = !frame.isBegun && !(this.isPinned(frame) && frame.state.boxes.length);
    Object.assign(frame, isChanged || mayRenew ? fresh : { latest: fresh.latest, latestKey: fresh.latestKey });
    if (isChanged) this.replaced(frame);
    return frame;
  }

  put(frame, state) {
    Object.assign(frame, { state, isBegun: true, edits: frame.edits + 1 });
    this.saver.save(frame.name, { frame: frame.name, state, revision: frame.revision });
  }
}
