// Draws one frame, with what the policy thinks of it.

import { $, chart, element, number } from "./parts.js";

const VALUES_SHOWN = 300;

function showPictures(holder, pictures, labels) {
  if (holder.children.length !== pictures.length) {
    holder.replaceChildren(...pictures.map(() => element("figure", {}, element("img"), element("figcaption"))));
  }
  pictures.forEach((src, place) => {
    const [image, caption] = holder.children[place].children;
    Object.assign(image, { src, alt: labels[place] || "The environment" });
    caption.textContent = labels[place] ?? "";
  });
}

function bar({ name, start, end, caption, taken }) {
  const fill = element("i");
  Object.assign(fill.style, { left: `${100 * start}%`, width: `${100 * (end - start)}%` });
  const mark = taken !== null && element("i", { className: "taken", title: "Its choice" });
  if (mark) mark.style.left = `${100 * taken}%`;
  const track = element("div", { className: "track" }, fill, mark);
  return element("div", { className: "bar" }, element("span", { title: name }, name), track, element("span", {}, caption));
}

export function showMove(picture) {
  $("screens").querySelector("img").src = picture;
}

export function showFrame(frames, step, labels) {
  const frame = frames[step];
  const areSeveral = frame.pictures.length > 1;
  $("screens").classList.toggle("several", areSeveral);
  const captions = areSeveral ? labels.map((label, place) => `${label}: ${number(frame.returns[place])}`) : [];
  showPictures($("screens"), frame.pictures, captions);
  if (frame.dream) showPictures($("dream"), Object.values(frame.dream), Object.keys(frame.dream));
  $("step").textContent = step;
  $("return").textContent = number(frame.returns[0]);
  $("status").textContent = frame.status;
  Object.assign($("timeline"), { max: frames.length - 1, value: step });
  if (!frame.bars) return;
  $("thoughts").hidden = false;
  $("valued").hidden = frame.value === null;
  if (frame.value !== null) {
    $("value").textContent = number(frame.value);
    const recent = frames.slice(Math.max(0, step - VALUES_SHOWN), step + 1).filter(Boolean);
    $("values").replaceChildren(chart(recent.map((one) => [one.step, one.value])));
  }
  $("bars-heading").textContent = frame.heading;
  $("bars").replaceChildren(...frame.bars.map(bar));
}
