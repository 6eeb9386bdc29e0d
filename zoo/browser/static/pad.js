// The visitor's own action: buttons for choices, sliders for numbers, and the keys that work them.

import { $, element } from "./parts.js";

const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "space" };
const KEY_BY_NAME = [
  [/^left( engine)?$/i, "ArrowLeft"], [/^right( engine)?$/i, "ArrowRight"], [/^(up|main engine|forward)$/i, "ArrowUp"],
  [/^down$/i, "ArrowDown"], [/^(fire|jump|flap)$/i, " "],
];
const RESTS = /^(nothing|noop|none|idle|stay|no )/i;
const SLIDER_KEYS = [["ArrowLeft", "ArrowRight"], ["ArrowDown", "ArrowUp"], ["a", "d"], ["s", "w"]];

export class Pad {
  // `onChoice` is called when a choice is pressed, for an environment that waits for it.
  constructor(controls, onChoice) {
    this.onChoice = onChoice;
    this.keys = new Map();
    this.buttons = [];
    this.rests = controls.map(({ choices }) => (choices ? choices.findIndex((name) => RESTS.test(name)) : 0));
    this.held = this.rests.map((rest) => Math.max(rest, 0));
    this.tapped = [];
    let sliders = 0;
    const rows = controls.map((control, column) =>
      control.choices ? this.#choices(control, column) : this.#slider(control, column, SLIDER_KEYS[sliders++]));
    $("pad").replaceChildren(...rows);
  }

  #choices({ choices }, column) {
    const usesNames = choices.length <= 6;
    const buttons = choices.map((name, index) => {
      const press = () => {
        if (button.disabled) return;
        this.held[column] = this.tapped[column] = index;
        this.onChoice();
      };
      const release = () => {
        if (this.held[column] === index && this.rests[column] >= 0) this.held[column] = this.rests[column];
      };
      const named = usesNames && KEY_BY_NAME.find(([pattern]) => pattern.test(name))?.[1];
      const keys = column ? [] : [named, index < 9 && String(index + 1)].filter(Boolean);
      keys.forEach((key) => this.keys.set(key, { press, release }));
      const hint = element("kbd", {}, ARROWS[keys[0]] ?? keys[0]);
      const button = element("button", { onpointerdown: press, onpointerup: release, onpointerleave: release }, name, hint);
      button.onclick = (event) => event.detail || (press(), release()); // From the keyboard, with no pointer.
      return button;
    });
    if (!column) this.buttons = buttons;
    return element("div", { className: "choices" }, ...buttons);
  }

  #slider({ name }, column, keys = []) {
    const slider = element("input", { type: "range", min: -1, max: 1, step: 0.05, value: 0 });
    const set = (value) => (slider.value = this.held[column] = value);
    slider.oninput = () => set(Number(slider.value));
    keys.forEach((key, side) => this.keys.set(key, { press: () => set(side ? 1 : -1), release: () => set(0) }));
    const hint = keys.map((key) => ARROWS[key] ?? key).join(" ");
    return element("label", {}, `${name} ${hint}`, slider);
  }

  allow(legal, isOver) {
    this.buttons.forEach((button, index) => (button.disabled = isOver || legal?.[index] === false));
  }

  // A tap counts even if it ended between two steps.
  action() {
    const row = this.held.map((value, column) => this.tapped[column] ?? value);
    this.tapped = [];
    return row;
  }
}
