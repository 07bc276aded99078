// The flame graph. Only boxes wide enough to see are ever worked out, so size costs little.

/** @import { Row, Selection } from "./selection.js" */
import { page, stackPaths } from "./data.js";
import {
  byId,
  element,
  formatChange,
  formatShare,
  formatSize,
  nameWithCode,
  showTooltip,
  swatch,
} from "./dom.js";
import { state, update } from "./state.js";

const BOX_HEIGHT = 20;
const NARROWEST_BOX = 2;
const MAX_BOXES = 5000;
const CHARACTER_WIDTH = 6.4;

/**
 * @typedef {object} Box
 * @property {number} name A name's number, or for a process -1 less its number.
 * @property {Box | null} parent
 * @property {number} depth
 * @property {Row[]} rows
 * @property {number} bytes
 * @property {number} change In a comparison, new bytes less old.
 * @property {number} left In bytes, from the start of the zoomed box.
 * @property {Box[]} drawn Those of its children that are on the page.
 * @property {HTMLElement} [element]
 */

/** @type {Box | null} */
let currentBox = null;
/** @type {(box: Box) => string[]} */
let describeBox = () => [];
/** @type {WeakMap<EventTarget, Box>} */
const boxOfElement = new WeakMap();

/** @param {Selection} selection */
export function drawFlame(selection) {
  const { shown, matches } = selection;
  const rows = selection.rows.filter((row) => row.values[shown] > 0 || page.isDiff);
  const root = newBox(0, null);
  for (const row of rows) addRow(root, row, shown);
  const childrenOf = splitter(rows, shown);

  let zoomed = root;
  for (const name of state.zoom.split("_").filter(Boolean).map(Number)) {
    const child = childrenOf(zoomed).find((child) => child.name === name);
    if (!child) break;
    zoomed.drawn = [child];
    zoomed = child;
  }

  const container = byId("flame");
  const bytesPerPixel = zoomed.bytes / (container.clientWidth || 1200);
  /** @type {Box[]} */
  const boxes = [];
  for (let box = zoomed.parent; box; box = box.parent) boxes.unshift(box);
  boxes.push(zoomed);
  for (let at = boxes.length - 1; at < boxes.length; at++) {
    const box = boxes[at];
    // Past the budget only wide boxes are drawn, of which a row can have few.
    const narrowest = (boxes.length < MAX_BOXES ? NARROWEST_BOX : 40) * bytesPerPixel;
    let left = box.left;
    for (const child of childrenOf(box)) {
      if (child.bytes < narrowest || child.bytes === 0) break;
      child.left = left;
      left += child.bytes;
      box.drawn.push(child);
      boxes.push(child);
    }
  }

  const fragment = document.createDocumentFragment();
  const depth = boxes[boxes.length - 1].depth + 1;
  fragment.append(element("div", { style: `height: ${depth * BOX_HEIGHT}px` }));
  for (const box of boxes) {
    const bytes = Math.min(box.bytes, zoomed.bytes);
    const isMatch = box.parent !== null && matches?.names[box.name] === 1;
    const length = bytes / bytesPerPixel / CHARACTER_WIDTH - 1;
    box.element = element("div", { class: "box" });
    if (!box.parent) box.element.append(`all: ${formatSize(box.bytes)}`);
    else if (length >= 2) box.element.append(...nameWithCode(boxLabel(box), boxCode(box), length));
    box.element.classList.toggle("above", box.depth < zoomed.depth);
    box.element.classList.toggle("match", isMatch);
    box.element.style.cssText = `top: ${box.depth * BOX_HEIGHT}px;
      left: ${(100 * box.left) / (zoomed.bytes || 1)}%;
      width: ${zoomed.bytes ? (100 * bytes) / zoomed.bytes : 100}%;
      background: ${isMatch ? "var(--match)" : boxColour(box)}`;
    boxOfElement.set(box.element, box);
    fragment.append(box.element);
  }
  container.replaceChildren(fragment);

  describeBox = (box) => [
    boxLabel(box),
    `${formatSize(box.bytes)}, ${formatShare(box.bytes, root.bytes)} of all` +
      (page.isDiff ? `, ${formatChange(box.change)}` : ""),
    boxCode(box),
  ];
  makeCurrent(zoomed);
  byId("unzoom").toggleAttribute("disabled", zoomed === root);
  const found = rows.reduce(
    (sum, row) => sum + (matches?.stacks[row.stack] ?? 0) * row.values[shown],
    0,
  );
  byId("matched").textContent = matches
    ? `Search matches ${formatSize(found)} (${formatShare(found, root.bytes)})`
    : "";
  drawColourKey(boxes);
}

/**
 * @param {number} name
 * @param {Box | null} parent
 * @returns {Box}
 */
function newBox(name, parent) {
  const depth = parent ? parent.depth + 1 : 0;
  return { name, parent, depth, rows: [], bytes: 0, change: 0, left: 0, drawn: [] };
}

/**
 * @param {Box} box
 * @param {Row} row
 * @param {number} shown
 */
function addRow(box, row, shown) {
  box.rows.push(row);
  box.bytes += row.values[shown];
  box.change += row.values[0];
}

/**
 * @param {Row[]} rows
 * @param {number} shown
 * @returns {(box: Box) => Box[]} A box's children, widest first.
 */
function splitter(rows, shown) {
  const { starts, names } = stackPaths(Boolean(state.runtime));
  const processLevels = +rows.some((row) => row.process !== rows[0].process);
  const isInverted = Boolean(state.inverted);
  return (box) => {
    /** @type {Map<number, Box>} */
    const children = new Map();
    for (const row of box.rows) {
      const length = starts[row.stack + 1] - starts[row.stack] + processLevels;
      if (box.depth >= length) continue;
      const level = (isInverted ? length - 1 - box.depth : box.depth) - processLevels;
      const name = level < 0 ? -1 - row.process : names[starts[row.stack] + level];
      let child = children.get(name);
      if (!child) children.set(name, (child = newBox(name, box)));
      addRow(child, row, shown);
    }
    return [...children.values()].sort((a, b) => b.bytes - a.bytes);
  };
}

/** @param {Box} box */
function boxLabel(box) {
  return box.name < 0 ? page.processes[-1 - box.name].label : page.names[box.name][0];
}

/** @param {Box} box */
function boxCode(box) {
  return box.name < 0 ? "" : page.names[box.name][2];
}

/** @param {Box} box */
function boxClass(box) {
  return box.name < 0 ? "marker" : page.names[box.name][1];
}

/** @param {Box} box */
function boxColour(box) {
  if (!page.isDiff) return `var(--${boxClass(box)})`;
  const strength = Math.abs(box.change) / Math.max(box.bytes, box.bytes - box.change, 1);
  const tint = box.change > 0 ? "grew" : "shrank";
  return `color-mix(in srgb, var(--${tint}) ${Math.sqrt(strength) * 100}%, var(--marker))`;
}

/** @param {Box[]} boxes */
function drawColourKey(boxes) {
  const used = new Set(page.isDiff ? ["grew", "shrank"] : boxes.map(boxClass));
  const meanings = {
    python: "your Python",
    package: "Python libraries",
    native: "native",
    runtime: "runtime",
    jit: "JIT",
    grew: "grew",
    shrank: "shrank",
  };
  const entries = Object.entries(meanings).filter(([name]) => used.has(name));
  byId("colours").replaceChildren(
    ...entries.map(([name, meaning]) => element("li", {}, swatch(name), meaning)),
  );
}

/** @param {Box} box */
function makeCurrent(box) {
  currentBox?.element?.classList.remove("current");
  currentBox = box;
  box.element?.classList.add("current");
  byId("frame").textContent = box.parent
    ? `${describeBox(box)[1]}: ${boxLabel(box)}`
    : "Click a box to zoom in. Arrow keys move, Enter zooms in and Escape out.";
}

/** @param {Box} box */
function zoomTo(box) {
  const path = [];
  for (let step = box; step.parent; step = step.parent) path.unshift(step.name);
  update({ zoom: path.join("_") });
}

export function listenToFlame() {
  const container = byId("flame");
  const boxAt = (/** @type {Event} */ event) => event.target && boxOfElement.get(event.target);
  container.onclick = (event) => {
    const box = boxAt(event);
    if (box) zoomTo(box);
  };
  container.onmousemove = (event) => {
    const box = boxAt(event);
    showTooltip(event, ...(box ? describeBox(box) : []));
  };
  container.onmouseleave = (event) => showTooltip(event);
  container.onkeydown = (event) => {
    if (!currentBox || event.altKey) return;
    const siblings = currentBox.parent?.drawn ?? [];
    /** @type {Record<string, Box | null | undefined>} */
    const moves = {
      ArrowUp: currentBox.parent,
      ArrowDown: currentBox.drawn[0],
      ArrowLeft: siblings[siblings.indexOf(currentBox) - 1],
      ArrowRight: siblings[siblings.indexOf(currentBox) + 1],
    };
    if (event.key === "Enter") zoomTo(currentBox);
    else if (event.key === "Escape") update({ zoom: "" });
    else if (event.key in moves) makeCurrent(moves[event.key] ?? currentBox);
    else return;
    event.preventDefault();
    currentBox.element?.scrollIntoView({ block: "nearest" });
  };
}
