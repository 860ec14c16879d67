// The frame editor: what each key and gesture does. It talks to server.py.

import * as boxes from "./boxes.js";
import { FrameCanvas } from "./canvas.js";
import { Frames, pictureOf } from "./frames.js";
import { $, History, Saver, Stopped, asked, bindKeys, call, counted, say, startPage } from "./kit.js";
import { DIGITS, askName, drawSidebar } from "./sidebar.js";

const FETCHED_AHEAD = 2;
const POLL_MS = 500;
// Nobody takes in a frame faster than this, so an earlier Enter was meant for what was there before.
const GLANCE_MS = 200;
const DOUBLE_CLICK_MS = 400;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

startPage();
let server = await call("state");
let listName = [asked.get("list"), sessionStorage.getItem(`labelfactory-list ${server.store}`), ...Object.keys(server.lists)]
  .find((name) => server.lists[name]?.frames.length) ?? Object.keys(server.lists)[0];
let className = server.classes[0].name;
// The frame on the screen, the one that is on its way there, and the one that was last completed.
let [frame, wanted, lastDone] = [null, "", ""];
let selection = null;
// The neighbouring frame of the video that is being looked at, or 0.
let step = 0;
// What is being nudged is saved when its key is let go.
let nudged = null;
let [isStopped, lastClickAt] = [false, -Infinity];
let onScreen = {};

const history = new History();
const saver = new Saver(server.store, { saved, failed });
const frames = new Frames(saver, { isPinned: (own) => own === frame, replaced });
const canvas = new FrameCanvas({ pressed: backToFrame, clicked, rightClicked, drawn, moved, looked: attendSoon });

const listed = () => server.lists[listName].frames;
const position = () => listed().findIndex((own) => own.frame === frame?.name);
const stageOf = (row) => {
  const own = frames.held.get(row.frame);
  return own?.edits && saver.isSaving(own.name) ? (own.state.complete ? "complete" : "begun") : row.stage;
};
const isDone = (row) => frames.held.get(row.frame)?.state.complete ?? row.stage === "complete";
const upcoming = () => [...listed().slice(position() + 1), ...listed().slice(0, Math.max(0, position()))].filter((row) => !isDone(row));
const allBoxes = () => nudged ?? frame.state.boxes;
export const shownBoxes = () => allBoxes().filter(boxes.isShown);
const selected = () => frame && allBoxes().find((box) => box.id === selection?.id && boxes.isShown(box));
const colourOf = (name) => server.classes.find((own) => own.name === name)?.colour ?? "#aaaaaa";
const hasNewer = () => Boolean(frame?.latestKey) && frame.latestKey !== frame.state.given && !frame.state.complete;
const isReady = () => Boolean(frame) && wanted === frame.name && !isStopped;

function tagOf(box, inFull) {
  const digit = DIGITS[server.classes.findIndex((own) => own.name === box.name)];
  return inFull || !digit ? box.name.slice(0, inFull ? 30 : 6) : server.classes.filter((own) => own.name !== "_not").length > 1 ? digit : "";
}

function drawPanel() {
  const lists = { ...server.lists, [listName]: { ...server.lists[listName], frames: listed().map((row) => ({ ...row, stage: stageOf(row) })) } };
  drawSidebar({ ...server, lists }, { name: className, list: listName, frame: frame?.name }, { name: (name) => isReady() && chooseClass(name), frame: show });
  $("saved").textContent = saver.isIdle ? "Saved" : isStopped ? "Not saved yet" : "Saving";
  $("newer").hidden = !(hasNewer() && frame.isWorthRenewing) || Boolean(step);
  const notice = isStopped ? new Stopped().message
    : step ? `${counted(Math.abs(step), "frame")} ${step < 0 ? "earlier" : "later"}. Esc goes back.`
    : canvas.isHidden ? "The boxes are hidden. H shows them."
    : frame?.state.complete ? "This frame is complete. O opens it again." : "";
  Object.assign($("notice"), { textContent: notice, hidden: !notice });
  const row = listed()[position()];
  $("position").textContent = row ? `Frame ${position() + 1} of ${listed().length}` : "";
  $("place").textContent = $("place").title = [row?.place, row?.reason].filter(Boolean).join(": ");
}

function draw() {
  drawPanel();
  if (!frame) return;
  const { complete } = frame.state;
  const shown = shownBoxes();
  const doubtful = complete ? 0 : shown.filter(boxes.needsLook).length;
  $("tally").textContent = counted(shown.length, "box", "boxes") + (doubtful ? `, ${doubtful} doubtful` : "");
  canvas.showBoxes({ boxes: allBoxes(), complete, selected: selected(), held: selection?.held, colourOf, tagOf, colour: colourOf(className) });
  // The clock starts again whenever there are boxes that the person did not put there.
  const sight = [frame.name, frame.state.given, frame.replacements].join();
  if (onScreen.sight !== sight) onScreen = { sight, since: performance.now() };
  $("view").dataset.frame = frame.name;
}

async function show(name) {
  endNudge();
  wanted = name;
  try {
    const [own, picture] = await Promise.all([frames.get(name), pictureOf(name).catch((error) => error)]);
    if (wanted !== name) return;
    [frame, selection, step, canvas.isHidden] = [own, null, 0, false];
    frame.isUnread = picture instanceof Error;
    if (frame.isUnread) say(`This frame cannot be read: ${picture.message} Press N for the next.`, true);
    canvas.cancel();
    canvas.showPicture(frame.isUnread ? [] : picture);
    canvas.fit(frame.size);
    sessionStorage.setItem(`labelfactory-frame ${server.store}`, name);
    draw();
    // Not before the browser has painted this one.
    requestAnimationFrame(() => setTimeout(fetchAhead));
  } catch (error) {
    wanted = frame?.name;
    report(error);
  }
}

function report(error) {
  if (error instanceof Stopped) isStopped = true;
  else say(error.message, true);
  draw();
}

async function fetchAhead() {
  const names = [frame.name, ...upcoming().slice(0, FETCHED_AHEAD).map((row) => row.frame)];
  for (const name of names.slice(1)) pictureOf(name);
  await Promise.all(names.map((name) => frames.refresh(name))).then(draw, report);
}

function attendSoon() {
  clearTimeout(attendSoon.timer);
  attendSoon.timer = setTimeout(() => {
    if (!frame) return;
    const names = [frame.name, ...upcoming().slice(0, FETCHED_AHEAD).map((row) => row.frame)];
    call("attend", { upcoming: names, region: canvas.region }).catch(report);
  }, 150);
}

async function poll() {
  const [before, wasStopped] = [server, isStopped];
  const now = await call("state").catch((error) => (error instanceof Stopped ? null : (say(error.message, true), before)));
  isStopped = now?.store !== before.store;
  if (!isStopped) server = now;
  if (wasStopped && !isStopped) saver.resend(), attendSoon();
  if (!isStopped && frame && JSON.stringify(now.news) !== JSON.stringify(before.news)) fetchAhead();
  const hasGrown = listed().length > before.lists[listName].frames.length;
  if (hasGrown && (!frame || frame.state.complete) && upcoming().length) say("Here are more frames."), show(upcoming()[0].frame);
  drawPanel();
  setTimeout(poll, POLL_MS);
}

function saved(name, { revision }) {
  if (frames.held.has(name)) frames.held.get(name).revision = revision;
  attendSoon();
  drawPanel();
}

function failed(name, error) {
  if (error instanceof Stopped) return report(error);
  say(`Not saved: ${error.message}`, true);
  if (frames.held.has(name)) frames.refresh(name, true).then(() => show(name), report);
}

function replaced(own) {
  history.forget((done) => done.frame === own);
  own.replacements = (own.replacements ?? 0) + 1;
}

function edit(change, what) {
  endNudge();
  const after = { ...frame.state, ...change };
  history.add({ frame, before: frame.state, after, what });
  frames.put(frame, after);
  canvas.isHidden = false;
  say("");
  draw();
}

const editBox = (box, change, what) => edit({ boxes: boxes.changed(allBoxes(), box.id, change) }, what);

// A suggestion on a complete frame would count as the person's, so adding any opens the frame again.
function suggest(found, kept, what) {
  const added = boxes.newAmong(found, kept);
  if (added.length) edit({ boxes: [...kept, ...added], complete: false }, what);
  return added.length;
}

async function turn(direction) {
  endNudge();
  const done = history[direction]();
  if (!done) return say(`There is nothing to ${direction}.`);
  frames.put(done.frame, direction === "undo" ? done.before : done.after);
  if (done.frame !== frame) await show(done.frame.name);
  say(`${direction === "undo" ? "Undone" : "Redone"}: ${done.what}.`);
  draw();
}

// Only what is in sight may be edited. Returns whether it already was.
function backToFrame() {
  if (!step) return isReady() && !frame.isUnread;
  peek(-step);
  return false;
}

async function peek(by) {
  const [own, to] = [frame, Math.min(Math.max(step + by, frame.steps[0]), frame.steps[1])];
  if (to === step) return say(frame.steps.some(Boolean) ? "The video ends here." : "A photo has no neighbouring frames.");
  step = to;
  const picture = await pictureOf(own.name, to).catch(() => []);
  if (own === frame && to === step) canvas.showPicture(picture), draw();
}

function select(box, held = true) {
  endNudge();
  selection = box && { id: box.id, held };
  draw();
}

function clicked(point, event) {
  const isSecond = event.timeStamp - lastClickAt < DOUBLE_CLICK_MS && Math.hypot(...point.map((own, at) => own - clicked.point[at])) * canvas.scale < 8;
  [lastClickAt, clicked.point] = [event.timeStamp, point];
  if (isSecond || !isReady()) return;
  const under = event.shiftKey || canvas.isHidden ? [] : boxes.boxesAt(allBoxes(), point, 3 / canvas.scale);
  if (under.length) return select(under[selection?.held ? (under.indexOf(selected()) + 1) % under.length : 0]);
  if (point.some((own, at) => own < 0 || own > frame.size[at])) return select(null);
  ask({ point }, ([found]) => {
    if (!found) return say("No part was found there. Drag to draw it.");
    const box = boxes.ownBox(found.corners, found.name);
    selection = { id: box.id, held: false, isGuess: true };
    edit({ boxes: [...allBoxes(), box] }, "a clicked box");
  });
}

async function ask(question, take) {
  const [own, wasComplete] = [frame, frame.state.complete];
  const state = { boxes: allBoxes().filter((box) => boxes.isShown(box) && (!boxes.isSuggestion(box) || question.examples?.includes(box.id))) };
  $("view").classList.add("asking");
  const found = await call("find", { frame: own.name, name: className, region: canvas.region, state, ...question }).catch(report);
  $("view").classList.remove("asking");
  if (found && own === frame && isReady() && wasComplete === own.state.complete) take(found);
}

function rightClicked(point) {
  if (backToFrame() && !canvas.isHidden) remove(boxes.boxesAt(allBoxes(), point, 3 / canvas.scale)[0]);
}

function drawn(spanned, event) {
  const corners = isReady() && boxes.clipped(spanned, frame.size);
  if (!corners) return;
  const isOpen = (box) => (boxes.isSuggestion(box) && !frame.state.complete) || box.state === "bad" || (selection?.isGuess && box === selected());
  const old = !event.shiftKey && boxes.redrawnBy(allBoxes().filter(isOpen), corners);
  const box = old || boxes.ownBox(corners, className);
  selection = { id: box.id, held: false };
  if (old) editBox(old, { corners, state: "own" }, "a redrawn box");
  else edit({ boxes: [...allBoxes(), box] }, "a drawn box");
}

function moved(to) {
  const corners = isReady() && selected() && boxes.clipped(to, frame.size);
  setTimeout(draw); // Konva counts as dragging until this has returned.
  if (corners) editBox(selected(), { corners, state: "own" }, "a moved box");
}

function nudge(key, { shiftKey }) {
  const box = selected();
  if (!box) return;
  const by = ARROWS[key].map((own) => own * Math.max(1, Math.round(1 / canvas.scale)));
  const corners = boxes.clipped(box.corners.map((edge, at) => edge + (shiftKey && at < 2 ? 0 : by[at % 2])), frame.size);
  if (corners) nudged = boxes.changed(allBoxes(), box.id, { corners, state: "own" });
  draw();
}

function endNudge() {
  const list = nudged;
  nudged = null;
  if (list) edit({ boxes: list }, "a nudge");
}

function remove(box) {
  if (box) editBox(box, { state: "deleted" }, "a deleted box");
}

function removeSuggestions() {
  const waiting = frame.state.complete ? [] : allBoxes().filter(boxes.isSuggestion);
  const chosen = waiting.some(boxes.needsLook) ? waiting.filter(boxes.needsLook) : waiting;
  if (!chosen.length) return say("There are no suggestions to remove.");
  const what = counted(chosen.length, chosen.some(boxes.needsLook) ? "doubtful suggestion" : "suggestion");
  edit({ boxes: allBoxes().map((box) => (chosen.includes(box) ? { ...box, state: "deleted" } : box)) }, `removing ${what}`);
  say(`Removed ${what}.`);
}

function chooseClass(name) {
  if (!name) return;
  className = name;
  const box = selected();
  // A bad box is still bad as another class.
  if (box && (box.name !== name || boxes.isSuggestion(box))) editBox(box, { name, state: box.state === "bad" ? "bad" : "own" }, "a change of class");
  draw();
}

async function addClass() {
  const typed = await askName("Add a class");
  if (!typed) return;
  try {
    const { name } = await call("class", { name: typed });
    server = await call("state");
    // The selected box is seldom of the new class, and a digit can make it so.
    [className, selection] = [name, null];
    say(`New boxes are ${name}. Frames that were complete are open again, since they may show it.`);
    await Promise.all([...frames.held.keys()].map((own) => frames.refresh(own)));
    draw();
  } catch (error) {
    report(error);
  }
}

function nextDoubtful(backwards) {
  const from = allBoxes().find((box) => box.id === selection?.id);
  const order = boxes.inReadingOrder(allBoxes().filter((box) => box === from || (boxes.needsLook(box) && !frame.state.complete)), frame.size[1]);
  if (backwards) order.reverse();
  const next = order[(order.indexOf(from) + 1) % order.length];
  if (!next || !boxes.needsLook(next)) return select(null), say("No doubtful box is left. If no part is missing, press Enter.");
  canvas.isHidden = false;
  canvas.bringIntoSight(next.corners);
  select(next);
}

function accept() {
  const box = selected();
  if (box?.state === "bad") return say("This box does not fit its part. Move it, draw it again or delete it.", true);
  if (box && boxes.isSuggestion(box)) editBox(box, { state: "own" }, "an accepted box");
  nextDoubtful(false);
}

function moreLikeThis() {
  const own = allBoxes().filter((box) => box.state === "own" && box.name === (selected()?.name ?? className));
  const examples = [...new Set([selected(), ...own].filter(Boolean).map((box) => box.id))];
  if (!examples.length) return say("Draw or select a box first, and M finds the parts that are like it.");
  say("Looking for more like this…");
  ask({ examples }, (found) => {
    const count = suggest(found, allBoxes(), "more like this");
    say(count ? `Suggested ${count} more.` : "No more like this were found.");
  });
}

async function copyLast() {
  const [own, earlier] = [frame, lastDone && lastDone !== frame.name ? lastDone : listed()[position() - 1]?.frame];
  const from = earlier && (await frames.get(earlier).catch(report));
  if (!from || own !== frame) return say("There is no earlier frame to copy from.");
  const scale = frame.size.map((side, at) => side / from.size[at]);
  const copies = from.state.boxes.filter((box) => box.state === "own" || (from.state.complete && boxes.isSuggestion(box)))
    .map((box) => boxes.suggestion(box.corners.map((edge, at) => edge * scale[at % 2]), box.name));
  const count = suggest(copies, allBoxes().filter((box) => frame.state.complete || !boxes.isSuggestion(box)), "copying the last frame's boxes");
  say(count ? `Copied ${counted(count, "box", "boxes")}, as suggestions.` : "The last frame has no other boxes.");
}

function takeNewer() {
  if (!hasNewer()) return say("There are no newer suggestions.");
  const kept = allBoxes().filter((box) => !boxes.isSuggestion(box) || !box.suggested);
  const added = boxes.newAmong(frame.latest, kept).map((box) => ({ ...box, suggested: { ...box.suggested, first: !frame.isBegun } }));
  const change = { boxes: [...kept, ...added], given: frame.latestKey };
  if (frame.isBegun) return edit(change, "taking newer suggestions");
  frame.state = { ...frame.state, ...change };
  draw();
}

function complete() {
  if (performance.now() - onScreen.since < GLANCE_MS) return;
  if (canvas.isHidden) return (canvas.isHidden = false), say("These are the boxes. Press Enter again to complete the frame."), draw();
  const bad = allBoxes().find((box) => box.state === "bad");
  if (bad) return select(bad), say("This box was marked as a bad box. Move it onto its part, or delete it, first.", true);
  if (!frame.state.complete) edit({ complete: true }, "completing the frame");
  lastDone = frame.name;
  if (upcoming().length) return show(upcoming()[0].frame);
  select(null);
  if (server.refit && listName === "next") return learn();
  say(server.refit ? "Every frame of this list is complete." : "Every frame is complete. Close this tab, and the terminal says what comes next.");
}

async function learn() {
  say("The run learns from your frames. More are listed when it has done so.");
  while (!saver.isIdle && !isStopped) await new Promise((resolve) => setTimeout(resolve, 50));
  call("learn", {}).catch(report);
}

function goBy(count) {
  const row = listed()[position() + count];
  row ? show(row.frame) : say(`This is the ${count < 0 ? "first" : "last"} frame of the list.`);
}

function escape() {
  if (canvas.isBusy) return canvas.cancel();
  if (step) return backToFrame();
  if (selected()) return select(null);
  if (asked.has("back")) location.replace(`../screen?queue=${encodeURIComponent(asked.get("back"))}`);
}

const editing = (run) => (...given) => backToFrame() && run(...given);
bindKeys([
  { shown: "Drag", does: "Draws a box. Over a suggestion, it replaces that one, unless you hold Shift." },
  { shown: "Click", does: "Selects a box, to move or resize. On a missed part, or with Shift, it makes the part's box." },
  { keys: ["enter"], shown: "Enter", does: "Completes the frame, with every box shown, and opens the next.", run: editing(complete) },
  { keys: [...DIGITS], shown: "1 to 9  0", does: "Sets the class of the selected box, and of new ones.", run: editing((key) => chooseClass(server.classes[DIGITS.indexOf(key)]?.name)) },
  { keys: ["/"], shown: "/", does: "Finds a class by its name.", run: editing(async () => chooseClass(await askName("Find a class", server.classes.map((own) => own.name)))) },
  { keys: ["k"], shown: "K", does: "Adds a class.", run: addClass },
  { keys: ["delete", "backspace"], shown: "Delete", does: "Removes the selected box. A right click removes any.", run: editing(() => remove(selected())) },
  { keys: Object.keys(ARROWS), shown: "←  ↑  →  ↓", does: "Nudges the selected box. With Shift, resizes it.", run: editing(nudge), repeats: true },
  { keys: ["tab"], shown: "Tab", does: "Selects the next doubtful box. With Shift, the one before.", run: (_, event) => nextDoubtful(event.shiftKey) },
  { keys: ["a"], shown: "A", does: "Accepts the selected box, and selects the next doubtful one.", run: editing(accept) },
  { keys: ["x"], shown: "X", does: "Removes the doubtful suggestions, and next time the others.", run: editing(removeSuggestions) },
  { keys: ["m"], shown: "M", does: "Suggests more parts like the selected box, and like your other boxes of its class.", run: editing(moreLikeThis) },
  { keys: ["c"], shown: "C", does: "Copies the last frame's boxes, in place of the suggestions.", run: editing(copyLast) },
  { keys: ["s"], shown: "S", does: "Takes newer suggestions. Your own boxes stay.", run: editing(takeNewer) },
  { keys: ["u", "ctrl+z"], shown: "U  Ctrl-Z", does: "Undoes, also on an earlier frame.", run: (key, event) => turn(key !== "u" && event.shiftKey ? "redo" : "undo") },
  { keys: ["y", "ctrl+y"], shown: "Y  Ctrl-Y", does: "Redoes.", run: () => turn("redo") },
  { keys: ["n", "p"], shown: "N  P", does: "Opens the next or previous frame, and leaves this one as it is.", run: (key) => goBy(key === "n" ? 1 : -1) },
  { keys: ["o"], shown: "O", does: "Opens a complete frame again.", run: editing(() => frame.state.complete && edit({ complete: false }, "opening the frame again")) },
  { keys: [",", ".", "<", ">"], shown: ",  .", does: "Looks at the video a frame earlier or later. With Shift, ten.", run: (key, event) => peek((",<".includes(key) ? -1 : 1) * (event.shiftKey ? 10 : 1)), repeats: true },
  { keys: ["+", "=", "-"], shown: "+  -  Wheel", does: "Zooms. Drag with Space or the middle button to pan.", run: (key) => canvas.zoom(key === "-" ? 1 / 1.5 : 1.5), repeats: true },
  { keys: ["f"], shown: "F", does: "Fits the whole frame.", run: () => canvas.fit() },
  { keys: ["h"], shown: "H", does: "Hides the boxes, or shows them.", run: () => ((canvas.isHidden = !canvas.isHidden), draw()) },
  { keys: ["b"], shown: "B", does: "Brightens the picture, in two steps.", run: () => canvas.brighten() },
  ...(server.refit ? [{ keys: ["l"], shown: "L", does: "Has the run learn from your frames, and list more.", run: learn }] : []),
  { keys: ["escape"], shown: "Esc", does: "Ends a drag, a look at the video or a selection.", run: escape },
], (key) => key === "escape" || key === "?" || (key === "l" && !isStopped) || (isReady() && !canvas.isBusy));
for (const kind of ["keyup", "blur", "pagehide"]) addEventListener(kind, endNudge);

function showList(name, first) {
  listName = name;
  sessionStorage.setItem(`labelfactory-list ${server.store}`, name);
  const row = listed().find((own) => own.frame === first) ?? listed().find((own) => !isDone(own)) ?? listed()[0];
  return row ? show(row.frame) : (say("No frame is left to label."), drawPanel());
}

$("lists").onchange = ({ target }) => (target.blur(), showList(target.value));
$("back").hidden = !asked.has("back");
say("Give every part its box, and press Enter. Drag to draw, or click a part that was missed.");
if (!saver.isIdle) await saver.resend(), (server = await call("state"));
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
await showList(listName, (!isReload && asked.get("frame")) || sessionStorage.getItem(`labelfactory-frame ${server.store}`));
const pointedAt = frame?.state.boxes.find((box) => box.id === asked.get("box"));
if (pointedAt) select(pointedAt);
poll();
