// Building elements, and writing figures. Names only ever become text nodes, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
export function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, `${value}`);
  made.textContent = text;
  return made;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {(Node | string)[]} label
 * @param {() => void} onPress
 */
export function button(label, onPress, attributes = {}) {
  const made = element("button", { type: "button", ...attributes }, ...label);
  made.onclick = onPress;
  return made;
}

/** @param {string} colour A CSS variable's name. */
export function swatch(colour) {
  return element("span", { class: "swatch", style: `background: var(--${colour})` });
}

/**
 * @param {MouseEvent} event
 * @param {string[]} lines The first is the title. With none, the tooltip is hidden.
 */
export function showTooltip(event, ...lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = lines.length === 0;
  tooltip.replaceChildren(
    ...lines.map((line, at) => element("div", {}, at ? line : element("b", {}, line))),
  );
  const left = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20);
  const fitsBelow = event.clientY + 18 + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${event.clientY + (fitsBelow ? 18 : -8 - tooltip.offsetHeight)}px`;
}

/** @param {number} bytes */
export function formatSize(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const units = ["KiB", "MiB", "GiB", "TiB"];
  let [unit, value] = [0, bytes / 1024];
  for (; value >= 1023.95 && unit < units.length - 1; unit++) value /= 1024;
  return `${value.toFixed(unit < 2 ? 1 : 2)} ${units[unit]}`;
}

/** @param {number} bytes */
export function formatChange(bytes) {
  return ["-", "", "+"][Math.sign(bytes) + 1] + formatSize(Math.abs(bytes));
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
  return `${((100 * part) / (whole || 1)).toFixed(1)}%`;
}

/** @param {number} seconds */
export function formatTime(seconds) {
  if (seconds < 120) return `${+seconds.toFixed(3)}s`;
  /** @type {[number, string][]} */
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
    [1, "s"],
  ];
  const at = units.findIndex(([length]) => seconds >= length);
  const [[large, largeName], [small, smallName]] = [units[at], units[at + 1]];
  const rest = Math.floor((seconds % large) / small);
  return `${Math.floor(seconds / large)}${largeName}${rest ? rest + smallName : ""}`;
}

/**
 * Drops a name's template arguments, parameters and leading namespaces, to fit a narrow place.
 * @param {string} name
 * @param {number} length
 */
export function abbreviate(name, length) {
  if (name.length <= length || !name.includes("::")) return name;
  // A thread pool's frames all look alike, but their arguments name the function that they run.
  const closure = /(?<![:\w])(?!(?:rayon\w*|core|std|alloc)::)(?:\w+::)+(\w+)::\{closure/;
  let runs = "";
  let short = name.slice(0, 4000).replaceAll("->", "→");
  for (let before = ""; before !== short;) {
    before = short;
    short = short.replace(/(?<!^)(::)?<[^<>]*>/g, (dropped) => {
      runs ||= closure.exec(dropped)?.[1] ?? "";
      return "";
    });
  }
  short = short.replace(/^<(.*?)( as .*)?>/, "$1").replace(/(?<=\w)\(.*\).*$/, "");
  const parts = short.split("::");
  const isAnonymous = () => parts.slice(1).every((part) => part.startsWith("{"));
  const text = () => parts.join("::") + (runs && ` ‹${runs}›`);
  while (text().length > length && !isAnonymous()) parts.shift();
  return text();
}

/**
 * A name for a narrow place, and after a line of the user's Python its code.
 * @param {string} name
 * @param {string} code
 * @param {number} length
 */
export function nameWithCode(name, code, length) {
  if (!code) return [abbreviate(name, length)];
  return [name.replace(/^<module> \((.*)\)$/, "$1"), " ", element("code", {}, code)];
}
