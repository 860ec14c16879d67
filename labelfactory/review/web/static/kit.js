// What the editors' pages share: calls to the server, saving, undo, keys and the theme. Users' text is only set as text.

export const $ = (id) => document.getElementById(id);
export const asked = new URLSearchParams(location.search);
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function say(text, wrong = false) {
  Object.assign($("said"), { textContent: text, title: text, className: wrong ? "wrong" : "" });
}

export class Stopped extends Error {
  message = "labelfactory has stopped. Your work is kept: run its command again.";
}

// A browser sends this much after its tab has closed.
const KEPT_ALIVE_BYTES = 60000;
let bytesUnderWay = 0;

export async function call(path, content) {
  const body = content && new Blob([JSON.stringify(content)]);
  const bytes = body && bytesUnderWay + body.size <= KEPT_ALIVE_BYTES ? body.size : 0;
  bytesUnderWay += bytes;
  const answer = await fetch(path, body && { method: "POST", body, keepalive: bytes > 0 }).catch(() => null);
  const text = await answer?.text().catch(() => null);
  bytesUnderWay -= bytes;
  if (text == null || answer.status === 403) throw new Stopped();
  if (!answer.ok) throw new Error(text);
  return JSON.parse(text);
}

// Sends each edit at once, and keeps it in the browser until the server has it. An edit is a whole document, so a
// later one stands for any earlier one that is lost or overtaken.
export class Saver {
  page = crypto.randomUUID();
  #number = 0;
  #unsaved = new Map();

  // `store` names what is edited, since one address serves different work on different days.
  constructor(store, { saved, failed }) {
    Object.assign(this, { prefix: `labelfactory-unsaved ${store} `, saved, failed });
    for (const [name, text] of Object.entries(localStorage)) {
      if (name.startsWith(this.prefix)) this.#unsaved.set(name, JSON.parse(text));
    }
    addEventListener("beforeunload", (event) => [...this.#unsaved.keys()].some((name) => !(name in localStorage)) && event.preventDefault());
  }

  get isIdle() {
    return !this.#unsaved.size;
  }

  isSaving(key) {
    return this.#unsaved.has(this.#nameOf(key));
  }

  save(key, content) {
    const [name, edit] = [this.#nameOf(key), { key, content: { ...content, page: this.page, number: ++this.#number } }];
    this.#unsaved.set(name, edit);
    const sending = this.#send(name, edit);
    // Storage may be full. The browser then asks before it closes the tab.
    try { localStorage.setItem(name, JSON.stringify(edit)); } catch { localStorage.removeItem(name); }
    return sending;
  }

  // For the edits that an earlier page left, or that found the server gone.
  resend() {
    return Promise.all([...this.#unsaved].map(([name, edit]) => this.#send(name, edit)));
  }

  #nameOf(key) {
    return `${this.prefix}${this.page} ${key}`;
  }

  async #send(name, edit) {
    const answer = await call("save", edit.content).catch((error) => error);
    if (this.#unsaved.get(name) !== edit) return;
    if (!(answer instanceof Stopped)) {
      this.#unsaved.delete(name);
      localStorage.removeItem(name);
    }
    (answer instanceof Error ? this.failed : this.saved)(edit.key, answer);
  }
}

export class History {
  done = [];
  undone = [];

  add(step) {
    this.done.push(step);
    this.undone = [];
  }

  // Each returns the step, or nothing if there is none.
  undo() {
    return this.done.length ? this.undone[this.undone.push(this.done.pop()) - 1] : null;
  }

  redo() {
    return this.undone.length ? this.done[this.done.push(this.undone.pop()) - 1] : null;
  }

  forget(isStale) {
    [this.done, this.undone] = [this.done, this.undone].map((steps) => steps.filter((step) => !isStale(step)));
  }
}

// Such as "a", "?", "3", "enter" or "ctrl+z". Digits go by their place, since some keyboards need Shift for them, and so
// do letters on a keyboard of another script.
function nameOf(event) {
  const typed = event.key.toLowerCase();
  const digit = /^[+\-?/,.<>]$/.test(typed) ? null : /^(Digit|Numpad)(\d)$/.exec(event.code)?.[2];
  const key = digit ?? (/^[ -~]+$/.test(typed) ? typed : event.code.slice(3).toLowerCase());
  return event.ctrlKey || event.metaKey ? `ctrl+${key}` : key;
}

// Each action has the `keys` that run it, how they are `shown`, and what it `does`. One without keys is a gesture of the
// mouse, listed in the help. A button runs the action whose key is in its `data-key`, and "?" lists them all.
export function bindKeys(actions, isReady) {
  const help = make("dialog", { id: "help", ariaLabel: "Keys", onclick: () => help.close() });
  actions = [...actions, { keys: ["?"], shown: "?", does: "Shows these keys.", run: () => help.showModal() }];
  help.append(make("h1", {}, "Keys"), make("div", {}, ...actions.filter((action) => action.shown).map(({ shown, does }) =>
    make("p", {}, make("span", {}, ...shown.split("  ").map((key) => make("kbd", {}, key))), does))));
  document.body.append(help);
  const actionOf = (key) => actions.find((action) => action.keys?.includes(key));
  addEventListener("keydown", (event) => {
    if (help.open && event.key === "?") return help.close();
    const [key, isTyping] = [nameOf(event), document.querySelector("dialog[open]")];
    const action = actionOf(key);
    if (!action || isTyping || event.altKey) return;
    event.preventDefault();
    // A key that is held down would act on what nobody has seen.
    if (isReady(key) && (action.repeats || !event.repeat)) action.run(key, event);
  });
  for (const button of document.querySelectorAll("[data-key]")) {
    const { key } = button.dataset;
    button.title = actionOf(key)?.does ?? "";
    button.onclick = (event) => {
      button.blur();
      if (event.detail < 2 && isReady(key)) actionOf(key).run(key, event);
    };
  }
}

// In the App, the page has the App's theme, and the App's own tab keeps the server running.
export function startPage() {
  const [root, dark] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  const around = parent === window ? null : parent.document.documentElement;
  const follow = () => (root.dataset.theme = around?.dataset.muiColorScheme ?? (dark.matches ? "dark" : "light"));
  follow();
  dark.onchange = follow;
  if (around) new MutationObserver(follow).observe(around, { attributes: true });
  else (async function hold() {
    await fetch("/events", { cache: "no-store" }).catch(() => {});
    setTimeout(hold, 1000);
  })();
}
