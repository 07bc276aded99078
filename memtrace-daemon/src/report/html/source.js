// The user's own source, with each line's memory beside it.

/** @import { Row, Selection, SiteSum } from "./selection.js" */
import { page } from "./data.js";
import { byId, element, formatSize } from "./dom.js";
import { rowsOfKind, sumBySite } from "./selection.js";
import { INFERRED, figureCells, heatStyle } from "./tables.js";

const WHOLE_FILE_LINES = 60;
const CONTEXT_LINES = 2;
const OPEN_FILES = 3;

/** @param {Selection} selection */
export function drawSources(selection) {
  const { kind, shown, range, process, view } = selection;
  const devices = page.kinds.filter(
    (other) => !range && other !== kind && ["gpu", "pinned"].includes(other.memory),
  );
  const own = linesByFile(selection.rows, shown);
  const beside = devices.map((other) => linesByFile(rowsOfKind(other, process), view));
  const total = selection.rows.reduce((sum, row) => sum + Math.max(row.values[shown], 0), 0);

  const files = [...new Set([own, ...beside].flatMap((files) => [...files.keys()]))].map((file) => {
    const sums = [...(own.get(file)?.values() ?? [])];
    return { file, bytes: sums.reduce((bytes, sum) => bytes + sum.values[shown], 0) };
  });
  files.sort((a, b) => b.bytes - a.bytes);

  /** @param {string} file */
  const listing = (file) => {
    const text = page.sources[file].replace(/\r?\n$/, "").split(/\r?\n/);
    const used = [own, ...beside].flatMap((files) => [...(files.get(file)?.keys() ?? [])]);
    const body = element("tbody");
    let previous = 0;
    for (const line of linesToShow(used, text.length)) {
      const sum = own.get(file)?.get(line);
      if (line > previous + 1) {
        const gap = element("td", { colspan: `${3 + devices.length}` });
        body.append(element("tr", {}, gap, element("td", { class: "number" }, "…"), element("td")));
      }
      previous = line;
      const number = sum?.isInferred
        ? element("td", { class: "number", title: INFERRED }, `~${line}`)
        : element("td", { class: "number" }, `${line}`);
      const others = beside.map((files) => files.get(file)?.get(line)?.values[view] ?? 0);
      const style = heatStyle((sum?.values[shown] ?? 0) / (total || 1));
      body.append(
        element(
          "tr",
          {},
          ...figureCells(selection, sum?.values ?? [], true),
          ...others.map((bytes) =>
            element("td", { class: "figure" }, bytes ? formatSize(bytes) : ""),
          ),
          number,
          element("td", { class: "name", style }, text[line - 1] ?? ""),
        ),
      );
    }
    const titles = [
      ...selection.columns.map(({ name }) => name),
      ...devices.map(({ memory }) => memory),
    ];
    const headings = titles.map((title) => element("th", { class: "figure" }, title));
    const head = element(
      "tr",
      {},
      ...headings,
      element("th", { class: "number" }, "Line"),
      element("th"),
    );
    return element("table", { class: "listing" }, element("thead", {}, head), body);
  };

  byId("source-section").hidden = files.length === 0;
  byId("sources").replaceChildren(
    ...files.map(({ file, bytes }, rank) => {
      const size = element("span", { class: "hint" }, ` ${formatSize(Math.max(bytes, 0))}`);
      const details = element("details", {}, element("summary", {}, file, size));
      const fill = () => details.children.length === 1 && details.append(listing(file));
      details.ontoggle = fill;
      details.open = rank < OPEN_FILES;
      if (details.open) fill();
      return details;
    }),
  );
}

/**
 * @param {Row[]} rows
 * @param {number} shown
 */
function linesByFile(rows, shown) {
  /** @type {Map<string, Map<number, SiteSum>>} */
  const files = new Map();
  if (Object.keys(page.sources).length === 0) return files;
  const placeOf = (/** @type {number} */ site) =>
    `${page.sites[site].line} ${page.sites[site].file}`;
  for (const sum of sumBySite(rows, placeOf, shown).values()) {
    const { file, line } = page.sites[sum.site];
    if (file && line && Object.hasOwn(page.sources, file)) {
      files.set(file, (files.get(file) ?? new Map()).set(line, sum));
    }
  }
  return files;
}

/**
 * @param {number[]} used
 * @param {number} length
 */
function linesToShow(used, length) {
  const lines = new Set(used);
  const reach = length <= WHOLE_FILE_LINES ? length : CONTEXT_LINES;
  for (const line of used) {
    for (let near = Math.max(line - reach, 1); near <= Math.min(line + reach, length); near++) {
      lines.add(near);
    }
  }
  return [...lines].sort((a, b) => a - b);
}
