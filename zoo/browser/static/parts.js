// Small pieces that the gallery and the player share. Names always go into the page as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function say(message) {
  $("message").textContent = message || "";
  $("message").hidden = !message;
}

export async function ask(name, body) {
  const request = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${name}`, request).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  const answer = await response.json().catch(() => ({ error: `The server failed (${response.status}).` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export const number = (value) =>
  value.toLocaleString("en", Math.abs(value) < 10 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 1 });

const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 2 });
const duration = (seconds) => (seconds < 90 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`);

export const taskName = (model) => (model.env ?? "Your environment").replace(/^pettingzoo:.*\./, "") + model.variant;

export function factsOf(model) {
  const span = (className, ...children) => element("span", { className }, ...children);
  return [
    span("tag", model.agent),
    model.is_training && span("live", "● training"),
    model.run && !model.is_finished && !model.is_training && span("", "stopped"),
    model.mean_reward !== null && span("", "score ", element("b", {}, number(model.mean_reward))),
    model.steps && span("", `${compact(model.steps)} steps`),
    model.seconds && span("", duration(model.seconds)),
    model.run && span("", model.run),
  ].filter(Boolean);
}

export function chart(points) {
  if (points.length < 2) return element("div", { className: "chart" }, element("small", {}, "No curve yet"));
  const [[left, right], [low, high]] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 -4 100 108");
  svg.setAttribute("preserveAspectRatio", "none");
  const place = ([x, y]) => [(100 * (x - left)) / (right - left || 1), (100 * (high - y)) / (high - low || 1)];
  line.setAttribute("points", points.map(place).join(" "));
  svg.append(line);
  return element("div", { className: "chart" }, svg, element("small", {}, `${number(low)} to ${number(high)}`));
}
