// The timeline's curves: by site, function, process or kind of memory.

/** @import { Series } from "./data.js" */
/** @import { Selection } from "./selection.js" */
import { page, stackPaths } from "./data.js";
import { forEachChange, levelsOf, runningSums } from "./selection.js";

const MAX_CURVES = 8;

/**
 * @typedef {object} Curve
 * @property {string} name
 * @property {string} colour A CSS variable's name.
 * @property {"area" | "line" | "dashed"} shape Areas are stacked in order.
 * @property {number[]} seconds
 * @property {number[]} bytes
 */

/**
 * @param {Selection} selection
 * @param {string} series
 * @returns {Curve[]}
 */
export function curvesFor(selection, series) {
  const { kind, process } = selection;
  const totals = page.kinds.map(({ memory, timeline }) => ({ name: memory, timeline }));
  if (page.nvml.seconds.length) totals.push({ name: "gpu (NVML)", timeline: page.nvml });
  /** @type {Curve[]} */
  const kinds = totals.map(({ name, timeline }, at) => ({
    name,
    colour: `s${at}`,
    shape: "line",
    seconds: timeline.seconds,
    bytes: levelsOf(timeline, process),
  }));
  if (series === "kinds") return kinds;

  /** @type {Record<string, string>} */
  const companions = { heap: "resident", mapped: "resident", resident: "heap", gpu: "gpu (NVML)" };
  /** @type {Curve[]} */
  const companion = kinds
    .filter(({ name }) => name === companions[kind.memory])
    .map((curve) => ({ ...curve, shape: "dashed" }));
  if (series === "functions") {
    return groupedCurves(kind.timeline, process, "line", "", functionsOf(selection));
  }
  /** @type {(process: number, stack: number) => string[]} */
  const namesOf =
    series === "processes"
      ? (owner) => [page.processes[owner].label]
      : (_, stack) => [page.names[page.sites[page.stacks.site[stack]].name][0]];
  const rest = series === "processes" ? "[other processes]" : "[other sites]";
  return [...groupedCurves(kind.timeline, process, "area", rest, namesOf), ...companion];
}

/**
 * A stack counts for each function in it that the search matches, with all that the function
 * calls. Without a search it counts for its innermost function.
 * @param {Selection} selection
 * @returns {(process: number, stack: number) => string[]}
 */
function functionsOf({ matches }) {
  const { starts, names } = stackPaths(Boolean(matches));
  return (_, stack) => {
    const path = names.subarray(starts[stack], starts[stack + 1]);
    const chosen = matches ? path.filter((name) => matches.names[name]) : path.slice(-1);
    return [...new Set(Array.from(chosen, (name) => page.names[name][0].replace(/:\d+\)$/, ")")))];
  };
}

/**
 * The groups that were largest at any time, in order of their final size.
 * @param {Series} timeline
 * @param {number} process
 * @param {Curve["shape"]} shape
 * @param {string} rest The name of the curve that the other groups share, if they add up.
 * @param {(process: number, stack: number) => string[]} namesOf
 * @returns {Curve[]}
 */
function groupedCurves(timeline, process, shape, rest, namesOf) {
  const { seconds } = timeline;
  /** @type {Map<string, number[]>} */
  const changes = new Map();
  forEachChange(timeline, process, (point, owner, stack, change) => {
    for (const found of namesOf(owner, stack)) {
      const name = found === "[small stacks]" ? rest : found;
      const group = changes.get(name) ?? seconds.map(() => 0);
      changes.set(name, group);
      group[point] += change;
    }
  });
  const groups = [...changes].map(([name, changes]) => {
    const bytes = runningSums(changes);
    return { name, bytes, most: Math.max(...bytes), last: bytes[bytes.length - 1] };
  });
  groups.sort((a, b) => b.most - a.most);
  const isLarge = (/** @type {(typeof groups)[0]} */ group) =>
    group.name !== rest && group.most >= groups[0].most / 200;
  const large = groups.filter(isLarge).slice(0, MAX_CURVES);
  const small = groups.filter((group) => !large.includes(group));
  large.sort((a, b) => b.last - a.last);

  const curves = large.map(({ name, bytes }, at) => ({
    name,
    colour: `s${at}`,
    shape,
    seconds,
    bytes,
  }));
  if (rest && small.length) {
    const bytes = seconds.map((_, at) => small.reduce((sum, group) => sum + group.bytes[at], 0));
    curves.push({ name: rest, colour: "rest", shape, seconds, bytes });
  }
  return curves;
}
