// The review screen. In the App it talks to review/app/screen_server.py, and as a sheet it keeps its verdicts itself.
// Users' text is only ever set as text.

const $ = (id) => document.getElementById(id);
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const QUEUE_NAMES = { queue: "Queue", audit: "Audit sample" };
const DIGITS = "1234567890";
const LOADED_AHEAD = 6;
// Nobody reacts to a picture faster than this, so an earlier key was meant for the crop before it.
const GLANCE_MS = 200;
const REFIT_EVERY_MS = 1000;

const app = {
  async call(path, content) {
    const options = content && { method: "POST", body: JSON.stringify({ round: shown.round, ...content }) };
    const answer = await fetch(path, options).catch(() => {
      throw new Error("The App has stopped. Run `labelfactory review open` again.");
    });
    if (!answer.ok) throw new Error(await answer.text());
    return answer.json();
  },
  load: () => app.call("state"),
  judge: (item, verdict, queue) => app.call("judge", { id: item.id, queue, ...verdict }),
  undo: (step) => app.call("undo", { action: step.action }),
};

const sheet = {
  key: `labelfactory-${SHEET?.id}`,
  verdicts: {},
  unsaved: false,
  async load() {
    // A browser may refuse storage to a file. The table can still be saved.
    try { sheet.verdicts = JSON.parse(localStorage.getItem(sheet.key)) ?? sheet.verdicts; } catch {}
    return { ...SHEET, verdicts: { ...sheet.verdicts } };
  },
  async judge(item, verdict) {
    sheet.verdicts[item.id] = verdict;
    sheet.unsaved = true;
    try { localStorage.setItem(sheet.key, JSON.stringify(sheet.verdicts)); } catch {}
    return {};
  },
  async undo(step) {
    await sheet.judge(step.item, undefined);
    return { undone: "your last verdict", ...(await sheet.load()) };
  },
  save() {
    // The space keeps a spreadsheet from taking a class's name for a formula.
    const cell = (text) => `"${text.replace(/^[=+\-@]/, " $&").replaceAll('"', '""')}"`;
    const word = (verdict) => (!verdict ? "" : verdict.kind === "accept" ? classOf(verdict).name : verdict.kind);
    const rows = items().map((item, at) => `${at + 1},${item.id},${cell(word(sheet.verdicts[item.id]))}\r\n`);
    const table = new Blob(["\ufeffcrop,box_id,verdict\r\n", ...rows], { type: "text/csv" });
    make("a", { href: URL.createObjectURL(table), download: "verdicts.csv" }).click();
    sheet.unsaved = false;
    say("Saved verdicts.csv with your downloads. Give it to `labelfactory review apply`.");
  },
};

const store = SHEET ? sheet : app;
let shown = null;
const askedQueue = new URLSearchParams(location.search).get("queue") ?? "queue";
// A reload keeps the queue that was chosen here, unless the App has been turned to another.
const KEPT_QUEUE = `labelfactory-queue-${askedQueue}`;
let queue = SHEET ? Object.keys(SHEET.queues)[0] : sessionStorage.getItem(KEPT_QUEUE) ?? askedQueue;
// What covers the crop: a track, the history, or a message while the server works.
let cover = { kind: "working", title: "Loading" };
let skipped = new Set();
let steps = [];
// Verdicts are sent one after another while the next crops show.
let sending = Promise.resolve();
let unsent = 0;
const pictures = new Map();
// The picture that is being asked about, and when it appeared.
let onScreen = {};

const items = (name = queue) => shown.queues[name] ?? [];
const waiting = (name = queue) => items(name).filter((item) => !shown.verdicts[item.id]);
const current = () => waiting().find((item) => !skipped.has(item.id));
const classOf = (own) => shown.classes.find((part) => part.id === own.classId);
const inWords = (verdict) =>
  ({ accept: `Accepted as ${classOf(verdict)?.name}`, reject: "Rejected", "bad box": "Marked as a bad box" })[verdict.kind];

function say(text, wrong = false) {
  $("said").textContent = text;
  $("said").className = wrong ? "wrong" : "";
}

function pictureOf(item) {
  if (!pictures.has(item.id)) {
    pictures.set(item.id, make("img", { src: item.image, alt: "This frame cannot be read. Skip it." }));
  }
  return pictures.get(item.id);
}

function putOnScreen(picture) {
  if (onScreen.picture === picture) return;
  const own = (onScreen = { picture, since: Infinity });
  const start = () => (own.since = performance.now());
  if (picture.complete && picture.naturalWidth > 0) start();
  else picture.addEventListener("load", start, { once: true });
  $("crop").replaceChildren(picture);
}

const hasBeenSeen = (item) => onScreen.picture === pictureOf(item) && performance.now() - onScreen.since >= GLANCE_MS;

function take(state) {
  if (shown && state.round !== shown.round) [skipped, steps] = [new Set(), []];
  shown = state;
  cover = null;
}

function send(work) {
  unsent += 1;
  sending = sending
    .then(work)
    .catch(async (error) => {
      say(`Not saved: ${error.message}`, true);
      steps = steps.filter((step) => step.saved || step.skip);
      await store.load().then(take, () => (cover = { kind: "working", title: error.message }));
      draw();
    })
    .finally(() => (unsent -= 1));
}

function wait(title, work) {
  cover = { kind: "working", title };
  send(async () => {
    await work();
    draw();
  });
}

function judge(verdict) {
  if (cover?.kind === "track") return judgeTrack(verdict);
  const item = !cover && current();
  // Only what has been seen may be judged.
  if (!item || !hasBeenSeen(item)) return;
  const step = { item, queue };
  verdict = verdict.kind === "accept" ? { classId: item.classId, ...verdict } : verdict;
  shown.verdicts[item.id] = verdict;
  steps.push(step);
  say(`${inWords(verdict)}.`);
  const answer = store.judge.bind(null, item, verdict, queue);
  send(async () => {
    step.action = (await answer()).action;
    step.saved = true;
  });
}

function judgeTrack(verdict) {
  const { track, kept } = cover;
  if (verdict.kind === "bad box" || !kept.size) return;
  const shownPictures = [...$("stretches").querySelectorAll("img")];
  if (!shownPictures.every((picture) => picture.complete)) return;
  const isJudged = (at) => kept.has(at) && shownPictures[at].naturalWidth > 0;
  const idsOf = (wanted) => track.stretches.flatMap((own, at) => (wanted(at) ? own.ids : []));
  const boxes = { kept: idsOf(isJudged), leftOut: idsOf((at) => !kept.has(at)) };
  verdict = verdict.kind === "accept" ? { classId: track.classId, ...verdict } : verdict;
  wait("Saving the track", async () => {
    const state = await app.call("track", { id: track.id, ...boxes, queue, ...verdict });
    take(state);
    if (state.action) steps.push({ action: state.action, queue, saved: true });
    const rest = state.leftOut ? ` The next queue asks about the ${counted(state.leftOut, "box", "boxes")} left out.` : "";
    say(`${inWords(verdict)}: ${counted(state.boxes, "box", "boxes")} along the track.${rest}`);
  });
}

function showTrack(id) {
  wait("Finding the track", async () => {
    const track = await app.call(`track?id=${encodeURIComponent(id)}`);
    cover = { kind: "track", track, kept: new Set([...track.stretches.keys()].filter((at) => track.stretches[at].ids.length)) };
  });
}

function undo() {
  const step = steps.pop();
  if (!step) return SHEET ? undoLastOfSheet() : showHistory();
  queue = step.queue;
  if (step.skip) return skipped.delete(step.item.id);
  wait("Undoing", async () => {
    take(await store.undo(step));
    say(shown.undone ? `Undone: ${shown.undone}.` : "That key had changed nothing, so there was nothing to undo.");
  });
}

function undoLastOfSheet() {
  const item = items().findLast((own) => shown.verdicts[own.id]);
  if (item) wait("Undoing", async () => take(await sheet.undo({ item })));
}

function showHistory() {
  wait("Reading the log", async () => (cover = { kind: "history", actions: await app.call("history") }));
}

function undoAction(action) {
  wait("Undoing", async () => {
    take(await app.undo({ action: action.number }));
    steps = steps.filter((step) => step.action !== action.number);
    say(`Undone: ${action.what}.`);
  });
}

function learn() {
  wait("Learning from your verdicts", async () => {
    const state = await app.call("learn", {});
    take(state);
    queue = "queue";
    say(state.changes);
  });
}

function choose(name) {
  [queue, cover] = [name, null];
  skipped = new Set([...skipped].filter((id) => !items(name).some((item) => item.id === id)));
  steps = steps.filter((step) => !step.skip || skipped.has(step.item.id));
}

const isJudging = () => !cover && Boolean(current());
const canJudge = () => isJudging() || cover?.kind === "track";
// Each key has a test of whether it applies now, and what it does.
const KEYS = {
  a: [canJudge, () => judge({ kind: "accept" })],
  r: [canJudge, () => judge({ kind: "reject" })],
  b: [isJudging, () => judge({ kind: "bad box" })],
  s: [isJudging, () => {
    steps.push({ item: current(), queue, skip: true });
    skipped.add(current().id);
    say("Skipped.");
  }],
  u: [() => !cover, undo],
  t: [() => !SHEET && isJudging() && current().hasTrack, () => showTrack(current().id)],
  e: [() => !SHEET && isJudging(), () => {
    const address = `editing?id=${encodeURIComponent(current().id)}&queue=${queue}`;
    wait("Opening the frame", async () => setTimeout(() => location.replace(address)));
  }],
  h: [() => !SHEET && !cover, showHistory],
  l: [() => !SHEET && !cover, learn],
  d: [() => Boolean(SHEET), sheet.save],
  q: [() => "queue" in shown.queues, () => choose("queue")],
  m: [() => "audit" in shown.queues, () => choose("audit")],
  "/": [() => isJudging() && !$("search").hidden, () => $("search").focus()],
  escape: [() => Boolean(cover), () => (cover = null)],
};
const applies = (key) => Boolean(shown) && cover?.kind !== "working" && KEYS[key][0]();

function press(key) {
  if (!applies(key)) return;
  KEYS[key][1]();
  draw();
}

function chooseClass(part) {
  if (part && shown && canJudge()) judge({ kind: "accept", classId: part.id });
  $("search").value = "";
  $("search").blur();
  draw();
}

function matchingClasses() {
  const typed = $("search").value.trim().toLowerCase();
  const fitting = shown.classes.filter((part) => part.name.toLowerCase().includes(typed));
  return typed ? fitting.sort((first, second) => first.name.length - second.name.length) : fitting;
}

function classButtons(withPictures) {
  return matchingClasses().map((part) => {
    const digit = DIGITS[shown.classes.indexOf(part)];
    const picture = withPictures && part.templates.length ? [make("img", { src: part.templates[0], alt: "" })] : [];
    return make("button", { onclick: () => chooseClass(part) }, ...(digit ? [make("kbd", {}, digit)] : []), ...picture, part.name);
  });
}

function drawCrop(item) {
  const part = classOf(item);
  const ahead = waiting().filter((own) => !skipped.has(own.id)).slice(0, LOADED_AHEAD);
  putOnScreen(ahead.map(pictureOf)[0]);
  $("crop").dataset.id = item.id;
  $("question").textContent = `Is this ${part.name}?`;
  $("state").textContent = `The run has this as ${item.state}`;
  $("state").className = item.state;
  $("reason").textContent = `${item.reason}. ${item.place}`;
  $("templates").replaceChildren(...part.templates.map((src) => make("img", { src, alt: `A template of ${part.name}` })));
  $("search").hidden = shown.classes.length <= DIGITS.length;
  $("classes").replaceChildren(...classButtons(true));
}

function drawTrack({ track, kept }) {
  const all = track.stretches.reduce((sum, own) => sum + own.boxes, 0);
  const chosen = [...kept].reduce((sum, at) => sum + track.stretches[at].ids.length, 0);
  $("track-title").textContent = `Are these all ${classOf(track).name}? ${chosen} of the track's ${counted(all, "box", "boxes")}`;
  $("track-help").textContent =
    "Click a crop to leave it out, or Shift-click to leave out the rest from there. Then give one verdict." +
    (all > track.stretches.length ? " Each crop stands for the boxes around it." : "") +
    (track.stretches.some((own) => own.standing) ? " A box that already has a verdict keeps it." : "");
  $("track-classes").replaceChildren(...classButtons(false));
  const toggle = (at, rest) => {
    const wanted = !kept.has(at);
    for (let own = at; own < (rest ? track.stretches.length : at + 1); own++) {
      if (wanted && track.stretches[own].ids.length) kept.add(own);
      else kept.delete(own);
    }
    draw();
  };
  $("stretches").replaceChildren(...track.stretches.map((own, at) =>
    make("button", { ariaPressed: String(kept.has(at)), disabled: !own.ids.length, onclick: (event) => toggle(at, event.shiftKey) },
      pictureOf({ id: `track ${own.image}`, image: own.image }),
      kept.has(at) || !own.ids.length ? own.time : "left out",
      make("b", {}, own.standing))));
}

function drawHistory({ actions }) {
  const row = (action) => make("p", {},
    make("img", { loading: "lazy", alt: "", src: `action?action=${action.number}&at=${encodeURIComponent(action.at)}` }),
    make("span", {}, `${action.number}. ${action.what}`),
    make("span", { className: "quiet" }, `${action.place}. By ${action.reviewer}, ${new Date(action.at).toLocaleString()}`),
    make("button", { disabled: action.isUndone, onclick: () => (undoAction(action), draw()) }, action.isUndone ? "Undone" : "Undo"));
  $("actions").replaceChildren(...(actions.length ? actions.map(row) : ["Nobody has reviewed this run yet."]));
}

function whatNext() {
  const [left, again] = [waiting().length, queue === "queue" ? "Q" : "M"];
  const lines = left ? [`You skipped ${counted(left, "crop", "crops")}. Press ${again} to see them again.`] : [];
  if (SHEET) return [...lines, "Press D to save the table, and give it to `labelfactory review apply`."];
  if (queue === "audit" && !shown.canAudit) {
    return ["An audit is of the labels that an export would give, and the run has not learnt all of those yet.",
      shown.refit.state === "none" ? "Open the App again for the sample." : "When the fit has ended, press L for the sample."];
  }
  if (queue === "audit") {
    return [...lines, "Close this tab, and the terminal states the precision. It needs a verdict on the whole sample."];
  }
  return [
    ...lines,
    ...(items().length ? ["Press L to learn from these verdicts and get the next queue. Two or three rounds give most of the gain."] : []),
    "When the labels look right, press M to check the audit sample, which measures their precision.",
    "To stop, close this tab. Every verdict is saved, and the run learns from them.",
  ];
}

function drawRefit({ state, text, share }) {
  $("refit").hidden = state === "none";
  $("refit").className = state;
  $("refit").replaceChildren(...(state === "running"
    ? [`In the background: ${text}`, make("progress", { value: share }), "You can go on."]
    : [`${text} Press L for the next queue.`]));
}

async function followRefit() {
  if (shown?.refit.state === "running") drawRefit((shown.refit = await app.call("refit").catch(() => shown.refit)));
  setTimeout(followRefit, REFIT_EVERY_MS);
}

function draw() {
  const item = shown && !cover && current();
  const section = item ? "judging" : cover && cover.kind !== "working" ? cover.kind : "notice";
  for (const id of ["judging", "track", "history", "notice"]) $(id).hidden = id !== section;
  for (const button of document.querySelectorAll("[data-key]")) button.disabled = !applies(button.dataset.key);
  document.querySelector("[data-key=escape]").hidden = !applies("escape");
  if (section === "notice") {
    const ending = () => (items().length ? `${QUEUE_NAMES[queue]} finished` : "Nothing is left to ask about");
    $("notice-title").textContent = cover ? cover.title : ending();
    $("notice-lines").replaceChildren(...(cover ? [make("progress")] : whatNext().map((line) => make("p", {}, line))));
  }
  if (!shown) return;
  if (!SHEET) drawRefit(shown.refit), sessionStorage.setItem(KEPT_QUEUE, queue);
  for (const [name, title] of Object.entries(QUEUE_NAMES)) {
    $(name).replaceChildren(make("kbd", {}, $(name).dataset.key.toUpperCase()), `${title}: ${waiting(name).length} left`);
    Object.assign($(name), { hidden: !(name in shown.queues), ariaPressed: String(name === queue) });
  }
  const done = items().length - waiting().length;
  Object.assign($("progress"), { max: Math.max(1, items().length), value: done });
  $("count").textContent = `${done} of ${items().length} judged`;
  if (item) return drawCrop(item);
  onScreen = {};
  if (section === "track") drawTrack(cover);
  else if (section === "history") drawHistory(cover);
}

addEventListener("keydown", (event) => {
  if (event.target === $("search")) {
    if (event.key === "Enter" || event.key === "Escape") chooseClass(event.key === "Enter" && matchingClasses()[0]);
    return;
  }
  const [typed, modified] = [event.key.toLowerCase(), event.ctrlKey || event.metaKey];
  // Digits go by their place, since some keyboards need Shift for them. So do letters on a keyboard of another script.
  const digit = /^(Digit|Numpad)(\d)$/.exec(event.code)?.[2];
  const key = modified && typed === "z" ? "u" : /^[ -~]+$/.test(typed) ? typed : event.code.slice(3).toLowerCase();
  // A key that is held down would judge crops that nobody saw.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.repeat || event.altKey || (modified && typed !== "z")) return;
  if (Object.hasOwn(KEYS, key)) press(key);
  else if (digit) chooseClass(shown?.classes[DIGITS.indexOf(digit)]);
  else return;
  event.preventDefault();
});
// The second half of a double click would land on the next crop, or undo another action.
addEventListener("click", (event) => event.detail > 1 && !event.target.closest("#stretches") && event.stopPropagation(), true);
$("search").oninput = () => $("classes").replaceChildren(...classButtons(true));
for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => press(button.dataset.key);
addEventListener("beforeunload", (event) => shown && (unsent || sheet.unsaved) && event.preventDefault());

wait("Loading", async () => {
  take(await store.load());
  if (shown.offeredTrack) showTrack(shown.offeredTrack);
});
if (!SHEET) followRefit();
draw();
