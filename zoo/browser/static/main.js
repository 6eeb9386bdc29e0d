// The gallery, and the way between it and the player.

import { $, ask, chart, element, factsOf, say, taskName } from "./parts.js";
import * as player from "./player.js";

const REFRESH_MS = 2000;
let models = [];
const cards = new Map();

// A card is made again only when its model has changed, so that a refresh does not take the focus away.
function card(model) {
  const facts = JSON.stringify(model);
  if (cards.get(model.id)?.facts !== facts) {
    const picture = model.has_preview && !model.is_training
      ? element("img", { className: "picture", src: `api/preview/${model.id}`, alt: "", loading: "lazy" })
      : element("div", { className: "picture" }, chart(model.curve));
    const title = element("h3", { title: taskName(model) }, taskName(model));
    const words = element("div", { className: "words" }, title, element("div", { className: "facts" }, ...factsOf(model)));
    cards.set(model.id, { facts, made: element("a", { className: "card", href: `#${model.id}` }, picture, words) });
  }
  return cards.get(model.id).made;
}

function showGallery() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const text = (model) => `${model.env}${model.variant} ${model.agent} ${model.run ?? ""}`.toLowerCase();
  const matching = models.filter((model) => words.every((word) => text(model).includes(word)));
  for (const [id, isRun] of [["runs", true], ["pretrained", false]]) {
    const wanted = matching.filter((model) => Boolean(model.run) === isRun).map(card);
    const holder = $(id).querySelector(".cards");
    if (wanted.length !== holder.children.length || wanted.some((one, place) => one !== holder.children[place])) {
      holder.replaceChildren(...wanted);
    }
    $(id).querySelector(".count").textContent = wanted.length;
    $(id).hidden = !wanted.length;
  }
  $("nothing").hidden = matching.length > 0;
}

const chosen = () => (models.length === 1 ? models[0] : models.find((model) => `#${model.id}` === location.hash));

function route() {
  const model = chosen();
  say();
  $("player").hidden = !model;
  $("gallery").hidden = $("filter").hidden = Boolean(model);
  document.title = model ? `${taskName(model)} · policy-zoo` : "policy-zoo";
  if (model) return player.show(model);
  player.stop();
  showGallery();
}

async function refresh() {
  if (document.hidden || (chosen() && !chosen().run)) return;
  models = await ask("models").catch(() => models);
  if (chosen()) player.describe(chosen());
  else showGallery();
}

$("filter").addEventListener("input", showGallery);
addEventListener("hashchange", route);
try {
  models = await ask("models");
  route();
  setInterval(refresh, REFRESH_MS);
} catch (error) {
  say(error.message);
}
