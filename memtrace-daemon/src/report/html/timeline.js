// The chart of memory over time, and the choice of a range in it.

/** @import { Selection } from "./selection.js" */
/** @import { Curve } from "./series.js" */
import { page } from "./data.js";
import {
  abbreviate,
  byId,
  element,
  formatChange,
  formatSize,
  formatTime,
  inputById,
  nameWithCode,
  svgElement,
  swatch,
} from "./dom.js";
import { levelsOf, sumBySite } from "./selection.js";
import { curvesFor } from "./series.js";
import { state, update } from "./state.js";

const MARGIN = { left: 62, right: 14, top: 8, bottom: 20 };
const codeOfName = new Map(
  page.names.filter(([, , code]) => code).map(([name, , code]) => [name, code]),
);
const TIME_STEPS = [60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800];

/** @param {Selection} selection */
export function drawTimeline(selection) {
  const all = [page.nvml, ...page.kinds.map((kind) => kind.timeline)].flatMap((t) => t.seconds);
  const [start, end] = [Math.min(...all), Math.max(...all)];
  byId("timeline").hidden = !(start < end);
  if (!(start < end)) return;

  const chart = byId("chart");
  const { width, height } = chart.getBoundingClientRect();
  const curves = curvesFor(selection, state.series);
  const tops = stackedTops(curves);
  const most = Math.max(1, ...tops.map((bytes) => Math.max(...bytes)));
  const plotWidth = width - MARGIN.left - MARGIN.right;
  const bottom = height - MARGIN.bottom;
  const x = (/** @type {number} */ time) =>
    MARGIN.left + (plotWidth * (Math.min(Math.max(time, start), end) - start)) / (end - start);
  const y = (/** @type {number} */ bytes) => bottom - ((bottom - MARGIN.top) * bytes) / most;

  const shapes = [];
  for (const bytes of multiples(sizeStep(most / 6), 0, most)) {
    const label = formatSize(bytes).replace(/\.0+ /, " ");
    const [y1, x1] = [y(bytes), x(start)];
    shapes.push(svgElement("line", { class: "grid", x1, x2: x(end), y1, y2: y1 }));
    shapes.push(svgElement("text", { x: x1 - 6, y: y1 + 4, "text-anchor": "end" }, label));
  }
  for (const time of multiples(timeStep((end - start) / (plotWidth / 90)), start, end)) {
    const place = { x: x(time), y: height - 4, "text-anchor": "middle" };
    shapes.push(svgElement("text", place, formatTime(time)));
  }
  curves.forEach(({ shape, colour, seconds, bytes }, at) => {
    const upper = seconds.map((time, point) => `${x(time)},${y(tops[at][point])}`);
    const lower = seconds.map((time, point) => `${x(time)},${y(tops[at][point] - bytes[point])}`);
    const paint = `var(--${colour})`;
    shapes.push(
      shape === "area"
        ? svgElement("polygon", { points: [...upper, ...lower.reverse()].join(" "), fill: paint })
        : svgElement("polyline", {
            class: `line ${shape}`,
            points: upper.join(" "),
            stroke: paint,
          }),
    );
  });

  const veils = [0, 1].map(() => svgElement("rect", { class: "outside", y: 0, height: bottom }));
  /** @type {(from: number, to: number) => void} */
  const veilOutside = (from, to) => {
    [
      [x(start), x(from)],
      [x(to), x(end)],
    ].forEach(([left, right], at) => {
      veils[at].setAttribute("x", `${left}`);
      veils[at].setAttribute("width", `${right - left}`);
    });
  };
  veilOutside(selection.range?.from ?? start, selection.range?.to ?? end);
  const cursor = svgElement("line", { class: "cursor", y1: 0, y2: bottom });
  chart.replaceChildren(...shapes, ...veils, cursor);

  const { seconds } = selection.kind.timeline;
  const levels = levelsOf(selection.kind.timeline, selection.process);
  const peakTime = seconds[selection.range?.peak ?? levels.indexOf(Math.max(...levels))] ?? end;
  const pointAt = (/** @type {number} */ time) => {
    cursor.setAttribute("transform", `translate(${x(time)})`);
    drawLegend(curves, time, time === peakTime);
  };
  pointAt(peakTime);

  const timeOf = (/** @type {PointerEvent} */ event) => {
    const part = (event.clientX - chart.getBoundingClientRect().left - MARGIN.left) / plotWidth;
    return start + (end - start) * Math.min(Math.max(part, 0), 1);
  };
  /** @type {number | null} */
  let anchor = null;
  chart.onpointerdown = (event) => {
    anchor = timeOf(event);
    chart.setPointerCapture(event.pointerId);
  };
  chart.onpointermove = (event) => {
    const time = timeOf(event);
    pointAt(time);
    if (anchor !== null) veilOutside(Math.min(anchor, time), Math.max(anchor, time));
  };
  chart.onpointerleave = () => pointAt(peakTime);
  chart.onpointerup = (event) => {
    if (anchor === null) return;
    const [from, to] = [anchor, timeOf(event)].sort((a, b) => a - b);
    // Rounding outwards keeps the points at the very ends inside.
    const range = { from: `${Math.floor(from * 1e3) / 1e3}`, to: `${Math.ceil(to * 1e3) / 1e3}` };
    update({ zoom: "", ...(x(to) - x(from) < 4 ? { from: "", to: "" } : range) });
  };
  describeRange(selection, levels);
}

/** @param {Curve[]} curves */
function stackedTops(curves) {
  /** @type {number[]} */
  let below = [];
  return curves.map(({ shape, bytes }) =>
    shape === "area" ? (below = bytes.map((level, at) => level + (below[at] ?? 0))) : bytes,
  );
}

/**
 * @param {number} step
 * @param {number} low
 * @param {number} high
 */
function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, at) => (first + at) * step,
  );
}

/** The next of 1, 2, 5, 10, 20 and so on. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {number} least */
function sizeStep(least) {
  const unit = 1024 ** Math.floor(Math.log2(Math.max(least, 1)) / 10);
  return unit * Math.min(roundStep(Math.max(least / unit, 1)), 500);
}

/** @param {number} least */
function timeStep(least) {
  if (least <= 20) return roundStep(Math.max(least, 0.001));
  return TIME_STEPS.find((step) => step >= least) ?? 86400 * roundStep(least / 86400);
}

/**
 * @param {Curve[]} curves
 * @param {number} time
 * @param {boolean} isPeak
 */
function drawLegend(curves, time, isPeak) {
  const entries = curves.map(({ name, colour, shape, seconds, bytes }) => {
    const level = bytes[seconds.findLastIndex((point) => point <= time)] ?? 0;
    const key = shape === "dashed" ? element("span", { class: "swatch dashed" }) : swatch(colour);
    const label = element(
      "span",
      { class: "name", title: name },
      ...nameWithCode(name, codeOfName.get(name) ?? "", 40),
    );
    return element("li", {}, key, label, formatSize(level));
  });
  const title = `At ${formatTime(time)}${isPeak ? ", the peak" : ""}`;
  byId("legend").replaceChildren(element("li", { class: "hint" }, title), ...entries);
}

/**
 * @param {Selection} selection
 * @param {number[]} levels
 */
function describeRange({ range, rows, kind }, levels) {
  inputById("from").value = state.from;
  inputById("to").value = state.to;
  byId("whole").toggleAttribute("disabled", !range);
  if (!range) {
    const hint = "Search for functions to give each a line, with all that it calls.";
    byId("range").replaceChildren(
      ...(state.series === "functions" && !state.search
        ? [element("span", { class: "hint" }, hint)]
        : []),
    );
    return;
  }
  const sums = sumBySite(rows, (site) => page.sites[site].name, 2);
  const grown = [...sums].filter(([, sum]) => sum.values[2] > 0);
  grown.sort(([, a], [, b]) => b.values[2] - a.values[2]);
  const growth = grown
    .slice(0, 3)
    .map(([name, sum]) => `${abbreviate(page.names[name][0], 50)} ${formatChange(sum.values[2])}`);
  byId("range").replaceChildren(
    `From ${formatTime(range.from)} to ${formatTime(range.to)} the peak was `,
    element("b", {}, formatSize(levels[range.peak])),
    growth.length ? `. What grew most: ${growth.join(", ")}. ` : ", and nothing grew. ",
    element(
      "code",
      {},
      `For every stack: --memory ${kind.memory} --from ${range.from}s --to ${range.to}s`,
    ),
  );
}
