// A frame's boxes, as frames.py has them. A list is never changed: each edit makes a new one, so undo is a swap.

const SAME_BOX_IOU = 0.5;
// A box that is drawn over a suggestion by more than this is meant to replace it.
const REDRAWN_IOU = 0.4;
const ALIKE_IOU = 0.75;

export const isSuggestion = (box) => box.state === "sure" || box.state === "doubtful";
export const isShown = (box) => box.state !== "deleted";
export const needsLook = (box) => box.state === "doubtful" || box.state === "bad";
const areaOf = ([left, top, right, bottom]) => Math.max(0, right - left) * Math.max(0, bottom - top);
const newId = () => `d${crypto.randomUUID().replaceAll("-", "").slice(0, 20)}`;

export function iou(one, other) {
  const shared = areaOf(one.map((edge, at) => (at < 2 ? Math.max : Math.min)(edge, other[at])));
  return shared / (areaOf(one) + areaOf(other) - shared);
}

// Within the frame, or nothing where that leaves under a pixel.
export function clipped(corners, size) {
  const inside = corners.map((edge, at) => Math.round(100 * Math.min(Math.max(edge, 0), size[at % 2])) / 100);
  return inside[2] - inside[0] > 1.01 && inside[3] - inside[1] > 1.01 ? inside : null;
}

export const ownBox = (corners, name) => ({ id: newId(), corners, name, state: "own", suggested: null });

export const suggestion = (corners, name) => ({ ...ownBox(corners, name), state: "sure", suggested: { corners, name, first: false } });

export const changed = (boxes, id, change) => boxes.map((box) => (box.id === id ? { ...box, ...change } : box));

// The smallest comes first, so that a part inside another can be reached.
export const boxesAt = (boxes, [x, y], margin) => boxes
  .filter((box) => isShown(box) && [x, y].every((own, at) => box.corners[at] - margin <= own && own <= box.corners[at + 2] + margin))
  .sort((one, other) => areaOf(one.corners) - areaOf(other.corners));

export function redrawnBy(boxes, corners) {
  const overlapOf = (box) => iou(box.corners, corners);
  return boxes.filter((box) => overlapOf(box) > REDRAWN_IOU).sort((one, other) => overlapOf(other) - overlapOf(one))[0];
}

// Those of the suggestions that are none of these boxes. A part that was deleted is not suggested again.
export function newAmong(suggestions, boxes) {
  const isKnown = (own) => boxes.some((box) => box.id === own.id || iou(box.corners, own.corners) > SAME_BOX_IOU);
  return suggestions.filter((own) => !isKnown(own));
}

// How many boxes would come or go, if these suggestions took the place of the others.
export function changesFrom(suggestions, boxes) {
  const [now, next] = [boxes.filter(isSuggestion), newAmong(suggestions, boxes.filter((box) => !isSuggestion(box)))];
  const kept = now.filter((box) => next.some((own) => own.name === box.name && iou(own.corners, box.corners) > ALIKE_IOU));
  return now.length + next.length - 2 * kept.length;
}

// In bands from the top, as one reads.
export function inReadingOrder(boxes, height) {
  const band = (box) => Math.floor((4 * (box.corners[1] + box.corners[3])) / height);
  return boxes.toSorted((one, other) => band(one) - band(other) || one.corners[0] - other.corners[0]);
}
