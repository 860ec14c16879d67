// The timeline editor: what each key and gesture does. It talks to server.py.

import { $, History, Saver, Stopped, bindKeys, call, counted, make, say, startPage } from "./kit.js";
import { Lane, clock } from "./lane.js";
import { IDLE, checked, edgesOf, isChecked, overlaid, rounded, rowAt, withEdgeMoved } from "./rows.js";

const POLL_MS = 600;
const SPEEDS = [0.1, 0.25, 0.5, 1, 1.5, 2, 4, 8, 16];
const UNNAMED = /^step \d+$/;

startPage();
const player = $("video");
const table = await call("table");
const history = new History();
const saver = new Saver(table.store, { saved, failed });
const lane = new Lane({ sought: (time) => isReady() && seek(time), dragged });
// Each has its `name`, the rows that are `kept`, their `revision`, and the rows that are `filled` in.
let videos = [];
let [video, frame_s] = [null, 0];
let news = { order: [], fills: -1 };
// Where the step that is being marked began, and the boundary that is chosen.
let [openedAt, chosen] = [null, null];
// The kept rows while a boundary is being dragged.
let dragging = null;
let [isStopped, isTouched, showsLeastSure] = [false, false, false];
let [shown, labels] = [[], []];

const isReady = () => frame_s > 0 && !isStopped;
const now = () => rounded(player.currentTime);
const rowsOf = (own) => overlaid(own.filled, own === video ? (dragging ?? own.kept) : own.kept);
const colourOf = (label) => (label === IDLE ? "#999999" : `hsl(${(labels.indexOf(label) * 137.5 + 205) % 360} 70% 66%)`);
const rowHere = () => rowAt(shown, now()) ?? shown.findLast((row) => row.end_s <= now());

function draw() {
  shown = rowsOf(video);
  const all = videos.flatMap(rowsOf).filter((row) => row.label !== IDLE);
  const byLabel = Map.groupBy(all, (row) => row.label);
  labels = [...new Set([...news.order, ...byLabel.keys()])];
  $("steps").replaceChildren(...labels.filter((label) => byLabel.has(label)).map((label) => {
    const seconds = byLabel.get(label).map((row) => row.end_s - row.start_s).sort((a, b) => a - b);
    const times = make("small", { className: "quiet" }, `${seconds.length} × ${seconds[seconds.length >> 1].toFixed(1)} s`);
    return make("p", { style: `--colour: ${colourOf(label)}` }, make("span", {}, label), times);
  }));
  const marked = all.filter(isChecked).length;
  $("tally").textContent = `${counted(marked, "step")} marked, ${(all.length - marked).toLocaleString("en")} not checked`;
  $("advice").textContent = all.length > marked
    ? "Pale steps are not checked. Drag a boundary that is wrong, or press Enter if the step is right."
    : "Mark one whole cycle: press S where it starts, and E at the end of each step. Then press F.";
  $("saved").textContent = saver.isIdle ? "Saved" : isStopped ? "Not saved yet" : "Saving";
  drawHead(true);
}

function drawHead(withRows = false) {
  if (lane.drawHead(now(), openedAt) || withRows) lane.drawRows(shown, player.duration || 1, chosen, colourOf);
  const row = rowAt(shown, now());
  const parts = row ? [row.label, `${(row.end_s - row.start_s).toFixed(2)} s`, row.subject, row.product, row.doubt, isChecked(row) ? "" : `confidence ${row.confidence.toFixed(2)}`] : [];
  [$("clock").textContent, $("speed").textContent, $("current").textContent] = [clock(now(), 2), `${player.playbackRate}×`, parts.filter(Boolean).join(" · ")];
}

function seek(time) {
  player.currentTime = Math.min(Math.max(time, 0), player.duration);
  drawHead();
}

async function show(wanted, time = 0) {
  if (wanted !== video) {
    [video, frame_s, openedAt, chosen] = [wanted, 0, null, null];
    $("videos").selectedIndex = videos.indexOf(wanted);
    delete document.body.dataset.video;
    say("Opening the video. If a browser cannot play it as it is, a copy is made first, which takes a while.");
    const query = new URLSearchParams({ video: wanted.name });
    try {
      const rate = await call(`rate?${query}`);
      if (wanted !== video) return;
      await new Promise((loaded, broken) => {
        Object.assign(player, { onloadedmetadata: loaded, onerror: () => broken(new Error("This browser cannot play the video.")), src: `video?${query}` });
      });
      if (wanted !== video) return;
      [frame_s, document.body.dataset.video] = [1 / rate, wanted.name];
      lane.span = Math.min(lane.span, Math.max(player.duration, 2));
      say("");
    } catch (error) {
      return say(error.message, true);
    }
  }
  if (frame_s) seek(time);
  draw();
}

// `changes` has pairs of a video and its kept rows.
function apply(changes) {
  for (const [own, kept] of changes) {
    own.kept = kept;
    saver.save(own.name, { video: own.name, rows: kept, revision: own.revision });
  }
  draw();
}

function edit(what, changes) {
  history.add({ what, video, time: now(), before: changes.map(([own]) => [own, own.kept]), after: changes });
  apply(changes);
}

const put = (what, ...rows) => edit(what, [[video, overlaid(video.kept, rows)]]);

async function travel(step, side, verb) {
  if (!step) return say(`There is nothing to ${side === "before" ? "undo" : "redo"}.`);
  chosen = null;
  if (step.openedAt !== undefined) openedAt = side === "before" ? step.openedAt : null;
  apply(step[side]);
  await show(step.video, step.time);
  say(`${verb}: ${step.what}.`);
}

function saved(name, answer) {
  const own = videos.find((other) => other.name === name);
  if (own) own.revision = answer.revision;
  if (video) draw();
}

async function failed(_, error) {
  isStopped = error instanceof Stopped;
  if (!isStopped && video) {
    history.forget(() => true);
    await load();
  }
  if (video) draw();
  say(error.message, true);
}

async function load() {
  const stored = (await call("table")).videos;
  videos = stored.map((own, at) => Object.assign(videos[at] ?? { filled: [] }, own));
}

function nextLabel(before) {
  const at = news.order.indexOf(before?.label);
  if (news.order.length) return news.order[(at + 1) % news.order.length];
  let number = 1;
  while (labels.includes(`step ${number}`)) number++;
  return `step ${number}`;
}

// With no step begun, it splits the step at the playhead, or else goes on from the end of the last one.
function endStep() {
  const [time, under] = [now(), rowAt(shown, now())];
  const start = openedAt ?? under?.start_s ?? shown.findLast((row) => row.end_s <= time)?.end_s ?? 0;
  if (time - start < frame_s / 2) return say("A step must end after it starts. Play on, and press E at its end.", true);
  const before = shown.findLast((row) => row.start_s < start && row.label !== IDLE);
  const { subject = "", product = "" } = under ?? before ?? {};
  const wasOpenedAt = openedAt;
  if (openedAt === null && under) {
    put("a split", { ...checked(under), end_s: time }, { ...checked(under), start_s: time, label: nextLabel(under) });
  } else {
    const label = nextLabel(before?.end_s > start - 10 ? before : null);
    put("a step", { start_s: start, end_s: time, label, subject, product, confidence: null, doubt: "" });
    openedAt = time;
  }
  history.done.at(-1).openedAt = wasOpenedAt;
  chosen = time;
  draw();
  say(`Ended at ${clock(time, 2)}.`);
}

function moveEdge(edge, wanted) {
  dragging = null;
  const [kept, to] = withEdgeMoved(video.kept, rowsOf(video), edge, wanted, frame_s, player.duration);
  player.pause();
  if (openedAt === edge) openedAt = null;
  chosen = to;
  seek(to);
  return to === edge ? null : kept;
}

function dragged(edge, wanted, isDone) {
  if (!isReady()) return;
  const kept = moveEdge(edge, wanted);
  if (!isDone) dragging = kept;
  else if (kept) edit("a moved boundary", [[video, kept]]);
  draw();
}

function nudge(frames) {
  const edges = edgesOf(shown);
  const edge = edges.includes(chosen) ? chosen : edges.sort((a, b) => Math.abs(a - now()) - Math.abs(b - now()))[0];
  if (edge === undefined) return say("There is no boundary yet.");
  dragged(edge, edge + frames * frame_s, true);
}

function chooseEdge(isBack) {
  const edges = edgesOf(shown);
  chosen = (isBack ? edges.findLast((edge) => edge < now() - 0.002) : edges.find((edge) => edge > now() + 0.002)) ?? null;
  player.pause();
  if (chosen !== null) seek(chosen);
  draw();
}

function ask(id, values, answered) {
  const [dialog, fields] = [$(id), $(id).querySelector("form").elements];
  for (const [name, value] of Object.entries(values)) fields[name][typeof value === "boolean" ? "checked" : "value"] = value;
  player.pause();
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue && answered(fields);
  dialog.showModal();
  fields[0].select();
}

function nameStep(row) {
  $("labels").replaceChildren(...labels.map((value) => make("option", { value })));
  ask("naming", { label: row.label, all: UNNAMED.test(row.label) && isChecked(row) }, (fields) => {
    const typed = fields.label.value.trim().replace(/\s+/g, " ");
    const label = labels.find((own) => own !== row.label && own.toLowerCase() === typed.toLowerCase()) ?? typed;
    if (!label) return;
    if (!fields.all.checked) return put("a name", { ...checked(row), label });
    const renamed = (rows) => rows.map((own) => (own.label === row.label ? { ...own, label } : own));
    const holders = videos.filter((own) => own.kept.some((other) => other.label === row.label));
    edit("a name", holders.map((own) => [own, renamed(own.kept)]));
  });
}

// The names hold up to the next kept row that has others. The row itself is kept, though nobody has checked it.
function nameWork(row) {
  ask("who", { subject: row.subject, product: row.product }, (fields) => {
    const [kept, names] = [overlaid(video.kept, [row]), { subject: fields.subject.value.trim(), product: fields.product.value.trim() }];
    const until = kept.find((own) => own.start_s > row.start_s && (own.subject !== row.subject || own.product !== row.product))?.start_s ?? Infinity;
    edit("an operator and product", [[video, kept.map((own) => (own.start_s >= row.start_s && own.start_s < until ? { ...own, ...names } : own))]]);
  });
}

async function showLeastSure() {
  const unchecked = videos.flatMap((own) => rowsOf(own).filter((row) => !isChecked(row) && !row.doubt.startsWith("even")).map((row) => ({ own, row })));
  if (!unchecked.length) return say("Every step has been checked.");
  const { own, row } = unchecked.reduce((least, other) => (other.row.confidence < least.row.confidence ? other : least));
  [openedAt, chosen] = [null, null];
  player.pause();
  await show(own, row.start_s + 0.001);
  say(`The least sure of ${counted(unchecked.length, "step")}: ${row.label}.`);
}

async function fill() {
  try {
    if (!saver.isIdle) await saver.resend();
    const order = await call("fill", { video: video.name, time_s: now() });
    [openedAt, showsLeastSure] = [null, true];
    say(`A cycle has ${counted(order.length, "step")}: ${order.join(", ")}.`);
  } catch (error) {
    say(error.message, true);
  }
}

async function showTypical() {
  if (!news.typical) return say(news.doing ? "The videos are still being read." : "No typical cycle is known. Choose any.");
  const { video: name, start_s, end_s } = news.typical;
  await show(videos.find((own) => own.name === name), start_s);
  Object.assign(lane, { from: Math.max(0, start_s - (end_s - start_s) / 4), span: 1.6 * (end_s - start_s) });
  draw();
  say(`The most typical cycle runs from about ${clock(start_s)} to ${clock(end_s)}.`);
}

function changeSpeed(by) {
  player.defaultPlaybackRate = player.playbackRate = SPEEDS[SPEEDS.indexOf(player.playbackRate) + by] ?? player.playbackRate;
  drawHead();
}

const onRow = (run) => () => (rowHere() ? run(rowHere()) : say("There is no step here."));
const onRowUnder = (run) => () => (rowAt(shown, now()) ? run(rowAt(shown, now())) : say("There is no step at the playhead."));

bindKeys([
  { keys: [" "], shown: "Space", does: "Plays or pauses.", run: () => (player.paused ? player.play().catch(() => {}) : player.pause()) },
  { keys: ["arrowdown", "arrowup"], shown: "↓  ↑", does: "Plays slower or faster.", run: (key) => changeSpeed(key === "arrowup" ? 1 : -1) },
  { keys: ["arrowleft", "arrowright"], shown: "←  →", does: "Goes by a frame, or with Shift by a second.", repeats: true, run: (key, event) => {
    player.pause();
    seek(now() + (key === "arrowleft" ? -1 : 1) * (event.shiftKey ? 1 : frame_s));
  } },
  { keys: ["s"], shown: "S", does: "Starts a step at the playhead.", run: () => {
    openedAt = now();
    say(`A step starts at ${clock(openedAt, 2)}. Press E at its end.`);
  } },
  { keys: ["e"], shown: "E", does: "Ends the step and starts the next. If none was started, it splits the one at the playhead.", run: endStep },
  { keys: ["escape"], shown: "Esc", does: "Drops the step that was started.", run: () => {
    [openedAt, chosen] = [null, null];
    draw();
  } },
  { keys: ["n"], shown: "N", does: "Names the step at the playhead, or the one that has just ended.", run: onRow(nameStep) },
  { keys: ["w"], shown: "W", does: "Says who does the work and what is made, from this step on.", run: onRow(nameWork) },
  { keys: ["i"], shown: "I", does: "Makes the step at the playhead idle time.", run: onRowUnder((row) => put("idle time", { ...checked(row), label: IDLE })) },
  { keys: ["delete", "backspace"], shown: "Delete", does: "Takes the mark off the step at the playhead, so that it is filled in again.", run: onRowUnder((row) =>
    (video.kept.includes(row) ? edit("a removed step", [[video, video.kept.filter((own) => own !== row)]]) : say("This step was filled in. Press I if it is no work."))) },
  { keys: ["tab"], shown: "Tab", does: "Goes to the next boundary, or with Shift to the one before.", repeats: true, run: (_, event) => chooseEdge(event.shiftKey) },
  { keys: [",", "."], shown: ",  .", does: "Moves the chosen boundary, or the nearest, by a frame.", repeats: true, run: (key) => nudge(key === "," ? -1 : 1) },
  { shown: "Drag", does: "Moves a boundary, or the playhead." },
  { keys: ["f"], shown: "F", does: "Takes the marked cycle at the playhead for the pattern, and fills in the others.", run: fill },
  { keys: ["t"], shown: "T", does: "Goes to the most typical cycle.", run: showTypical },
  { keys: ["g"], shown: "G", does: "Goes to the least sure step.", run: showLeastSure },
  { keys: ["enter"], shown: "Enter", does: "Says that the step at the playhead is right, and goes to the least sure.", run: onRowUnder((row) => {
    put("a checked step", checked(row));
    showLeastSure();
  }) },
  { keys: ["+", "=", "-"], shown: "+  -", does: "Zooms the timeline in or out.", repeats: true, run: (key) => {
    lane.zoom(key === "-" ? 1.5 : 1 / 1.5, now());
    draw();
  } },
  { keys: ["u", "ctrl+z"], shown: "U  Ctrl+Z", does: "Undoes the last edit.", run: (_, event) => (event.shiftKey ? travel(history.redo(), "after", "Redone") : travel(history.undo(), "before", "Undone")) },
  { keys: ["ctrl+y"], shown: "Ctrl+Y", does: "Redoes it.", run: () => travel(history.redo(), "after", "Redone") },
], isReady);

async function poll() {
  try {
    const [earlier, latest] = [news, await call("news")];
    const filled = latest.fills === earlier.fills ? null : await call("filled");
    if (isStopped) {
      isStopped = false;
      say("");
      await saver.resend();
    }
    news = latest;
    filled?.forEach((rows, at) => (videos[at].filled = rows));
    [$("doing").textContent, $("typical").hidden] = [news.doing, !news.typical];
    if (news.problem && news.problem !== earlier.problem) say(news.problem, true);
    if (filled) draw();
    if (filled?.some((rows) => rows.length) && showsLeastSure) {
      showsLeastSure = false;
      await showLeastSure();
    } else if (news.typical && !earlier.typical && !isTouched && !shown.length) await showTypical();
  } catch (error) {
    isStopped = error instanceof Stopped;
    say(error.message, true);
  }
  setTimeout(poll, POLL_MS);
}

// Once the person is at work, the playhead is theirs.
for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => ([isTouched, showsLeastSure] = [true, false]), true);
player.onplay = function follow() {
  drawHead();
  if (!player.paused) requestAnimationFrame(follow);
};
player.onseeked = () => drawHead();
$("videos").onchange = ({ target }) => {
  target.blur();
  show(videos[target.selectedIndex]);
};

await saver.resend();
await load();
document.title = `${table.name}: labelfactory`;
$("videos").append(...videos.map((own) => make("option", {}, own.name)));
await show(videos.find((own) => own.kept.length) ?? videos[0]);
poll();
