// Plays an episode. Frames are fetched a little ahead and kept, so that going back costs nothing.

import { Pad } from "./pad.js";
import { $, ask, chart, element, factsOf, say, taskName } from "./parts.js";
import { showFrame, showMove } from "./view.js";

const VIEWS = { watch: "Watch", genes: "Genes side by side", versus: "Play against it" };
const AHEAD_SECONDS = 0.4;
const KEPT_FRAMES = 3000;
const TURN_FPS = 10; // A slower environment waits for the visitor's action.
const MOVE_MS = 450;

let visit = null; // This tab's worker on the server.
let model = null;
let episode = null; // What the server said of it, with its `frames` and the `step` that is shown.
let pad = null;
let isPlaying = false;
let isManual = false;
let due = 0;
let opening = 0;
let queue = Promise.resolve();

// A worker answers one request at a time.
function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

function fail(error) {
  say(error.message);
  setPlaying(false);
}

const waitsForVisitor = () => isManual && pad.buttons.length > 0 && (episode.is_game || episode.fps < TURN_FPS);
const rate = () => (episode.is_game ? 1 : episode.fps) * Number($("speed").value);

function setPlaying(value) {
  isPlaying = value;
  due = performance.now();
  $("play").textContent = value ? "Pause" : "Play";
}

function setManual(value) {
  isManual = value;
  $("pad").hidden = !value;
  $("screens").classList.toggle("takes-clicks", value && Boolean(episode?.has_columns));
  $("take-over").textContent = value ? "Hand back" : "Take over";
  $("take-over").ariaPressed = value;
  $("thinker").textContent = value ? "What it would do in your place" : "What the policy thinks";
}

function goTo(step) {
  if (!episode?.frames[step]) return;
  episode.step = step;
  showFrame(episode.frames, step, episode.labels);
  pad.allow(episode.frames[step].legal, episode.frames[step].is_over);
}

async function fetchFrames(own, start, count, action) {
  const { frames } = await inTurn(() => (own === episode ? ask("frames", { visit, start, count, action }) : { frames: [] }));
  own.frames.length = start + 1;
  own.frames.push(...frames);
  frames.forEach((frame) => delete own.frames[frame.step - KEPT_FRAMES]);
  $("timeline").min = Math.max(0, own.frames.length - KEPT_FRAMES);
}

function fetchAhead() {
  const own = episode;
  const wanted = Math.ceil(AHEAD_SECONDS * rate());
  if (own.fetching || own.frames.at(-1).is_over || own.frames.length - 1 - own.step >= wanted) return;
  own.fetching = fetchFrames(own, own.frames.length - 1, Math.ceil(wanted / 3))
    .catch((error) => own === episode && fail(error))
    .finally(() => (own.fetching = null));
}

// One step, with each move of a game shown in turn.
async function advance() {
  const own = episode;
  if (!own || own.isBusy || own.frames[own.step].is_over) return;
  own.isBusy = true;
  const from = own.step;
  try {
    const action = isManual ? pad.action() : null;
    if (action || !own.frames[from + 1]) await own.fetching;
    if (action || !own.frames[from + 1]) await fetchFrames(own, from, 1, action);
    for (const picture of own.frames[from + 1]?.earlier ?? []) {
      if (own === episode) showMove(picture);
      await new Promise((resume) => setTimeout(resume, MOVE_MS / Number($("speed").value)));
    }
    if (own === episode && own.step === from) goTo(from + 1);
  } catch (error) {
    if (own === episode) fail(error);
  } finally {
    own.isBusy = false;
  }
}

function tick(now) {
  requestAnimationFrame(tick);
  if (!episode || !isPlaying || waitsForVisitor()) return;
  if (episode.frames[episode.step].is_over) return setPlaying(false);
  if (!isManual) fetchAhead();
  if (now < due || episode.isBusy) return;
  due = Math.max(due, now - 200); // After a delay, it does not rush to catch up.
  const steps = isManual || episode.is_game ? 1 : 1 + Math.floor(((now - due) * rate()) / 1000);
  const target = Math.min(episode.step + steps, episode.frames.length - 1);
  if (isManual || episode.is_game) {
    due += 1000 / rate();
    advance();
  } else if (target > episode.step) {
    due += ((target - episode.step) * 1000) / rate();
    goTo(target);
  }
}

function argumentField([name, value]) {
  const kind = typeof value === "boolean" ? { type: "checkbox", checked: value } : { type: "number", step: "any", value };
  return element("label", {}, name, element("input", { name, required: kind.type === "number", ...kind }));
}

function chosenArguments() {
  const inputs = [...$("arguments").querySelectorAll("input")];
  return Object.fromEntries(inputs.map((one) => [one.name, one.type === "checkbox" ? one.checked : Number(one.value)]));
}

async function open(choices) {
  const own = ++opening;
  const wasManual = isManual && choices.view === episode?.view;
  episode = null;
  say();
  $("status").textContent = "starting…";
  try {
    const opened = await inTurn(async () => {
      if (own !== opening) return null;
      ({ visit } = await ask("begin", { visit }));
      return ask("open", { visit, model: model.id, ...choices });
    });
    if (own !== opening) return;
    episode = { ...opened, frames: [opened.frame], step: 0 };
  } catch (error) {
    if (own !== opening) return;
    $("status").textContent = "it could not start";
    return fail(error);
  }
  const tab = (view) => element("button", { ariaPressed: view === episode.view, onclick: () => reopen(view) }, VIEWS[view]);
  $("views").replaceChildren(...(episode.views.length > 1 ? episode.views.map(tab) : []));
  if (!$("arguments").children.length) $("arguments").append(...Object.entries(episode.arguments).map(argumentField));
  $("seed").value = episode.seed;
  $("timeline").min = 0;
  $("take-over").hidden = episode.view !== "watch";
  pad = new Pad(episode.controls, () => episode && waitsForVisitor() && advance());
  setManual(wasManual || episode.view === "versus");
  goTo(0);
  setPlaying(true);
}

function reopen(view = $("views").dataset.view) {
  $("views").dataset.view = view;
  open({ view, seed: $("seed").value === "" ? null : Number($("seed").value), arguments: chosenArguments() });
}

export function describe(shown) {
  $("title").textContent = taskName(shown);
  $("facts").replaceChildren(...factsOf(shown));
  $("learning").hidden = !shown.curve.length && !shown.is_training;
  $("curve").replaceChildren(chart(shown.curve));
}

export function show(chosen) {
  model = chosen;
  describe(model);
  for (const id of ["views", "arguments", "screens", "dream"]) $(id).replaceChildren();
  $("thoughts").hidden = true;
  $("seed").value = "";
  setManual(false);
  reopen("watch");
}

export function stop() {
  opening++;
  episode = null;
}

function togglePlay() {
  if (!episode) return reopen();
  if (!isPlaying && episode.frames[episode.step].is_over) goTo(Number($("timeline").min));
  setPlaying(!isPlaying);
}

const paused = (work) => () => {
  setPlaying(false);
  if (episode) work();
};
$("play").onclick = togglePlay;
$("back").onclick = paused(() => goTo(episode.step - 1));
$("forward").onclick = paused(advance);
$("timeline").oninput = paused(() => goTo(Number($("timeline").value)));
$("again").onclick = () => reopen();
$("next-seed").onclick = () => {
  $("seed").value = Number($("seed").value) + 1;
  reopen();
};
$("take-over").onclick = (event) => {
  event.target.blur(); // The space bar is now the visitor's.
  setManual(!isManual);
  setPlaying(true);
};
$("screens").onclick = ({ target, offsetX }) => {
  if (!target.matches(".takes-clicks img")) return;
  pad.buttons[Math.floor((pad.buttons.length * offsetX) / target.clientWidth)]?.click();
};
$("episode").onchange = () => $("episode").reportValidity() && reopen();
$("episode").onsubmit = (event) => event.preventDefault();

addEventListener("keydown", (event) => {
  if (!episode || event.target.matches("input[type=number], select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const ofPlayer = { " ": togglePlay, ArrowLeft: $("back").onclick, ArrowRight: $("forward").onclick };
  const handle = isManual ? pad.keys.get(event.key)?.press : event.target === document.body && ofPlayer[event.key];
  if (!handle) return;
  event.preventDefault();
  if (!(isManual && event.repeat)) handle();
});
addEventListener("keyup", (event) => pad?.keys.get(event.key)?.release());
addEventListener("pagehide", () => visit && navigator.sendBeacon("api/end", JSON.stringify({ visit })));
requestAnimationFrame(tick);
