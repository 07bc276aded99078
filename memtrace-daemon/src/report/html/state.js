// What the reader has chosen, kept in the address so that it can be reloaded and shared.

import { page } from "./data.js";

const defaults = {
  memory: page.memory,
  view: page.view,
  process: "",
  search: "",
  inverted: "",
  runtime: "",
  zoom: "",
  series: "sites",
  from: "",
  to: "",
  sort: "",
  theme: "",
};

/** @typedef {typeof defaults} State */

export const state = { ...defaults };

/** @type {() => void} */
let onStateChange = () => {};

/** @param {() => void} listener Called at once, and after each change. */
export function watchState(listener) {
  onStateChange = listener;
  const read = () => {
    const address = new URLSearchParams(location.hash.slice(1));
    for (const key of stateKeys()) state[key] = address.get(key) ?? defaults[key];
    listener();
  };
  addEventListener("popstate", read);
  read();
}

/**
 * @param {Partial<State>} changes
 * @param {boolean} isStep Whether the browser's Back button should undo it.
 */
export function update(changes, isStep = true) {
  Object.assign(state, changes);
  const chosen = stateKeys().filter((key) => state[key] !== defaults[key]);
  const address = `#${new URLSearchParams(chosen.map((key) => [key, state[key]]))}`;
  if (isStep) history.pushState(null, "", address);
  else history.replaceState(null, "", address);
  onStateChange();
}

function stateKeys() {
  return /** @type {(keyof State)[]} */ (Object.keys(defaults));
}
