// The tables of sites and of processes, and the split of resident memory.

/** @import { Selection, SiteSum } from "./selection.js" */
import { page } from "./data.js";
import {
  abbreviate,
  button,
  byId,
  element,
  formatChange,
  formatShare,
  formatSize,
  swatch,
} from "./dom.js";
import { sumBySite } from "./selection.js";
import { state, update } from "./state.js";

export const INFERRED = "Partly taken on worker threads, whose link to this line is inferred";

/**
 * A cell with a bar behind its text.
 * @param {number} part From 0 to 1.
 */
export function heatStyle(part) {
  const end = `${Math.min(Math.abs(part), 1) * 100}%`;
  const colour = `color-mix(in srgb, var(--${part < 0 ? "shrank" : "heat"}) 30%, transparent)`;
  return `background: linear-gradient(to right, ${colour} ${end}, transparent ${end})`;
}

/**
 * @param {Selection} selection
 * @param {number[]} values
 * @param {boolean} isZeroBlank
 */
export function figureCells({ columns }, values, isZeroBlank) {
  return columns.map(({ isChange }, at) => {
    const text = (isChange ? formatChange : formatSize)(values[at]);
    return element("td", { class: "figure" }, isZeroBlank && !values[at] ? "" : text);
  });
}

/**
 * @param {Selection} selection
 * @param {number} limit
 */
export function drawSites(selection, limit) {
  const { columns, matches } = selection;
  const main = page.isDiff ? 0 : selection.shown;
  const rows = matches ? selection.rows.filter((row) => matches.stacks[row.stack]) : selection.rows;
  const sums = [...sumBySite(rows, (site) => page.sites[site].name, main).values()];
  const total = sums.reduce((total, sum) => total + Math.abs(sum.values[main]), 0);
  const nameOf = (/** @type {SiteSum} */ sum) => page.names[page.sites[sum.site].name][0];

  // The sort is a column's number or "name", with a minus before it when reversed.
  const key = state.sort.replace("-", "") || `${main}`;
  const direction = state.sort.startsWith("-") ? -1 : 1;
  const size = (/** @type {SiteSum} */ sum) => (page.isDiff ? Math.abs : Number)(sum.values[+key]);
  sums.sort(
    (a, b) => direction * (key === "name" ? nameOf(a).localeCompare(nameOf(b)) : size(b) - size(a)),
  );

  /** @type {(title: string, column: string, style: string) => HTMLElement} */
  const heading = (title, column, style) => {
    const sort = column === key && direction > 0 ? `-${column}` : column;
    const press = button([title], () => update({ sort }), { id: `sort-${column}` });
    const cell = element("th", { class: style }, press);
    const isAscending = (key === "name") === direction > 0;
    if (column === key) cell.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
    return cell;
  };
  /** @type {(values: number[], ...name: (Node | string)[]) => HTMLElement} */
  const tableRow = (values, ...name) =>
    element(
      "tr",
      {},
      element(
        "td",
        { class: "figure share", style: heatStyle(values[main] / (total || 1)) },
        formatShare(Math.abs(values[main]), total),
      ),
      ...figureCells(selection, values, false),
      element("td", { class: "name" }, ...name),
    );

  const body = sums.slice(0, limit).map((sum) => {
    const { name, file, line, module } = page.sites[sum.site];
    const [text, colour, code] = page.names[name];
    const place = file ? `${file}${line ? `:${line}` : ""}` : (module ?? "");
    return tableRow(
      sum.values,
      swatch(colour),
      button([abbreviate(text, 90)], () => update({ search: text }), { title: text }),
      code ? element("code", { title: place }, code) : element("small", { title: place }, place),
      element("small", { title: INFERRED }, sum.isInferred ? "~ inferred" : ""),
    );
  });
  const rest = sums.slice(limit);
  if (rest.length) {
    const values = columns.map((_, at) => rest.reduce((sum, { values }) => sum + values[at], 0));
    body.push(tableRow(values, `[${rest.length.toLocaleString("en")} other sites]`));
  }
  const headings = [
    element("th", { class: "figure share" }, "Share"),
    ...columns.map(({ name }, at) => heading(name, `${at}`, "figure")),
    heading(selection.kind.memory === "resident" ? "First touched by" : "Site", "name", ""),
  ];
  byId("sites").replaceChildren(
    element("thead", {}, element("tr", {}, ...headings)),
    element("tbody", {}, ...body),
  );
  byId("sites-title").textContent = matches ? "Sites whose stacks match the search" : "Sites";
  byId("more").hidden = rest.length === 0;
}

export function drawProcesses() {
  const processes = page.processes.slice(1);
  byId("process-section").hidden = page.isDiff || processes.length < 2;
  const figures = (/** @type {(number | null)[]} */ peaks) =>
    peaks.map((bytes) =>
      element("td", { class: "figure" }, bytes === null ? "-" : formatSize(bytes)),
    );
  /** @type {(peaks: (number | null)[], name: Node | string, detail: string) => HTMLElement} */
  const tableRow = (peaks, name, detail) =>
    element(
      "tr",
      {},
      ...figures(peaks),
      element("td", { class: "name" }, name, element("small", {}, detail)),
    );
  const headings = page.kinds.map(({ memory }) => element("th", { class: "figure" }, memory));
  const all = page.kinds.map(({ peak }) => peak);
  byId("processes").replaceChildren(
    element("thead", {}, element("tr", {}, ...headings, element("th", {}, "process"))),
    element(
      "tbody",
      {},
      tableRow(all, element("b", {}, "All at one moment"), "not a sum of peaks"),
      ...processes.map(({ key, label, detail, peaks }) =>
        tableRow(
          peaks,
          button([label], () => update({ process: key, zoom: "" })),
          detail,
        ),
      ),
    ),
  );
}

export function drawSplit() {
  const { split } = page;
  byId("split").hidden = !split;
  if (!split) return;
  const parts = split.parts
    .map(([name, peak, end], at) => ({ name, peak, end, colour: at < 5 ? `s${at}` : "rest" }))
    .filter(({ peak, end }) => peak || end);
  const figure = (/** @type {string} */ text) => element("td", { class: "figure" }, text);
  const rows = parts.map(({ name, peak, end, colour }) =>
    element(
      "tr",
      {},
      figure(formatSize(peak)),
      figure(formatSize(end)),
      element("td", {}, swatch(colour), name),
    ),
  );
  if (split.untouched) {
    const name = element("td", { class: "hint" }, "beside these: requested but never touched");
    rows.push(element("tr", {}, figure(formatSize(split.untouched)), figure(""), name));
  }
  const headings = ["At the peak", "At the end"].map((text) =>
    element("th", { class: "figure" }, text),
  );
  const segments = parts.map(({ peak, colour }) =>
    element("span", { style: `flex: ${peak}; background: var(--${colour})` }),
  );
  byId("split").replaceChildren(
    element(
      "div",
      { class: "heading" },
      element("h2", {}, `Where the resident memory of ${split.process} is`),
    ),
    element("div", { class: "bar" }, ...segments),
    element(
      "table",
      {},
      element("thead", {}, element("tr", {}, ...headings, element("th", {}, "Estimated split"))),
      element("tbody", {}, ...rows),
    ),
    ...split.advice.map((advice) => element("p", {}, advice)),
  );
}
