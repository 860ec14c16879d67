// A video's rows: in order of time, and never overlapping. Nothing here changes a row or a list that it is given.

export const IDLE = "background";
const SHORTEST_S = 0.01;

export const rounded = (seconds) => Math.round(seconds * 1000) / 1000;
export const isChecked = (row) => row.confidence === null;
export const checked = (row) => ({ ...row, confidence: null, doubt: "" });
export const rowAt = (rows, time) => rows.find((row) => row.start_s <= time && time < row.end_s);
export const edgesOf = (rows) => [...new Set(rows.flatMap((row) => [row.start_s, row.end_s]))];

// The rows of `over`, and what is left of `under` between them.
export function overlaid(under, over) {
  const left = [];
  let first = 0;
  for (const row of under) {
    while (over[first]?.end_s <= row.start_s) first++;
    for (let [at, start] = [first, row.start_s]; start < row.end_s; start = over[at++]?.end_s ?? Infinity) {
      const end = Math.min(row.end_s, over[at]?.start_s ?? Infinity);
      if (end - start > SHORTEST_S) left.push(start === row.start_s && end === row.end_s ? row : { ...row, start_s: start, end_s: end });
    }
  }
  return [...left, ...over].sort((a, b) => a.start_s - b.start_s);
}

// Moves the boundary at `edge` of the `shown` rows, which makes the rows on either side of it the person's own.
// Returns the kept rows and where the boundary went. Each row keeps at least a frame.
export function withEdgeMoved(kept, shown, edge, wanted, frame_s, end_s) {
  const [before, after] = [shown.findLast((row) => row.start_s < edge), shown.find((row) => row.end_s > edge)];
  const [ends, starts] = [before?.end_s === edge, after?.start_s === edge];
  const earliest = Math.min(edge, ends ? before.start_s + frame_s : (before?.end_s ?? 0));
  const latest = Math.max(edge, starts ? after.end_s - frame_s : (after?.start_s ?? end_s));
  const to = rounded(Math.min(Math.max(wanted, earliest), latest));
  const moved = [ends && { ...checked(before), end_s: to }, starts && { ...checked(after), start_s: to }].filter(Boolean);
  return [overlaid(kept.filter((row) => row.end_s !== edge && row.start_s !== edge), moved), to];
}
