// The classes, the list of frames and the person's progress, from what server.py calls the state.

import { $, counted, make } from "./kit.js";

export const DIGITS = "1234567890";
const BARS = 16;
const percent = (share) => `${Math.round(100 * share)}%`;

// Built again only when it has changed, or a button would vanish from under a click.
const drawn = new Map();
function fill(id, content, build) {
  const text = JSON.stringify(content);
  if (drawn.get(id) !== text) $(id).replaceChildren(...build());
  drawn.set(id, text);
}

const button = (properties, run, ...children) =>
  make("button", { ...properties, onclick: ({ currentTarget }) => (currentTarget.blur(), run()) }, ...children);

export function drawSidebar({ classes, lists, standing, assistant, refit }, chosen, on) {
  fill("classes", [classes, chosen.name], () => classes.map(({ name, colour, examples }, at) => {
    const isFew = examples < standing.wanted && name !== "_not";
    return button({ ariaPressed: String(name === chosen.name), style: `--colour: ${colour}`, title: name }, () => on.name(name),
      ...(DIGITS[at] ? [make("kbd", {}, DIGITS[at])] : []),
      make("span", { className: "shortened" }, name === "_not" ? "_not (a look-alike)" : name),
      make("small", { className: isFew ? "few" : "" }, examples.toLocaleString("en")));
  }));
  const offered = Object.entries(lists).filter(([name, list]) => list.frames.length || name === chosen.list);
  const titles = offered.map(([name, { title, frames }]) => [name, `${title}: ${frames.filter((own) => own.stage !== "complete").length} left`]);
  fill("lists", [titles, chosen.list], () => titles.map(([value, text]) => make("option", { value, selected: value === chosen.list }, text)));
  $("lists").hidden = offered.length < 2;

  const { frames } = lists[chosen.list];
  $("done").textContent = `${counted(standing.complete_frames, "frame")} complete`;
  fill("frames", [frames, chosen.frame], () => frames.map(({ frame, stage, place }, at) =>
    button({ className: stage, ariaPressed: String(frame === chosen.frame), title: `${place}: ${stage}` }, () => on.frame(frame), `${at + 1}`)));
  $("right").textContent = standing.right.length ? `The last frame was ${percent(standing.right.at(-1))} right already.` : "";
  $("trend").hidden = standing.right.length < 2;
  fill("trend", standing.right, () => standing.right.slice(-BARS).map((share) => make("i", { style: `height: ${percent(share)}`, title: percent(share) })));
  Object.assign($("advice"), { textContent: standing.advice, className: standing.can_stop ? "good" : "" });
  $("work").textContent = assistant.work ? `${assistant.work}…` : assistant.problem;
  fill("refit", refit, () => (refit?.state === "running" ? [`In the background: ${refit.text}`, make("progress", { value: refit.share })] : [refit?.text ?? ""]));
}

// Resolves to the name that was typed, or with `among` to the shortest of those that holds it. Escape gives nothing.
export function askName(title, among = null) {
  const dialog = $("naming");
  const [input, hint] = [dialog.querySelector("input"), dialog.querySelector("p")];
  const typed = () => input.value.trim();
  const fitting = () => among.filter((name) => name.toLowerCase().includes(typed().toLowerCase())).sort((one, other) => one.length - other.length);
  dialog.querySelector("h1").textContent = title;
  input.value = "";
  (input.oninput = () => (hint.textContent = among ? fitting().join(", ") || "No class has that name." : "Type its name, and press Enter."))();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.querySelector("form").onsubmit = () => resolve(typed() && among ? fitting()[0] : typed());
    dialog.oncancel = () => resolve("");
  });
}
