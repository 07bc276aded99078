// The rows that the reader's choices select. Every part of the page is drawn from these.

/** @import { Columns, Kind, Matches, Series } from "./data.js" */
import { findMatches, page } from "./data.js";
import { state } from "./state.js";

export const VIEWS = /** @type {const} */ (["peak", "live", "allocated"]);

/**
 * @typedef {{process: number, stack: number, values: number[]}} Row One value for each column.
 * @typedef {{name: string, isChange?: boolean}} Column
 * @typedef {{from: number, to: number, first: number, peak: number, last: number}} Range Its
 *   limits in seconds, and three of the timeline's points.
 *
 * @typedef {object} Selection
 * @property {Kind} kind
 * @property {number} view
 * @property {number} process Its number, or -1 for all.
 * @property {Range | null} range
 * @property {Column[]} columns
 * @property {number} shown The column that gives the flame graph its widths.
 * @property {Row[]} rows
 * @property {Matches | null} matches
 */

/** @returns {Selection} */
export function select() {
  const kind = page.kinds.find((kind) => kind.memory === state.memory) ?? page.kinds[0];
  const view = Math.max(
    VIEWS.findIndex((view) => view === state.view),
    0,
  );
  const process = state.process ? page.processes.findIndex(({ key }) => key === state.process) : -1;
  const range = chosenRange(kind.timeline, process);
  const common = { kind, view, process, range, matches: findMatches(state.search) };
  if (page.isDiff) {
    const columns = [{ name: "Change", isChange: true }, { name: "Old" }, { name: "New" }];
    const name = VIEWS[view];
    const rows = [
      ...rowsOf(kind.oldRows, process, (all, at) => [-all[name][at], all[name][at], 0]),
      ...rowsOf(kind.rows, process, (all, at) => [all[name][at], 0, all[name][at]]),
    ];
    return { ...common, columns, shown: 2, rows };
  }
  if (range) {
    const growth = { name: "Growth", isChange: true };
    const columns = [{ name: "Peak" }, { name: "At its end" }, growth];
    return { ...common, columns, shown: view, rows: rowsInRange(kind.timeline, range, process) };
  }
  const columns = [{ name: "Peak" }, { name: "Live" }, { name: "Allocated" }];
  return { ...common, columns, shown: view, rows: rowsOfKind(kind, process) };
}

/**
 * One process has its own peak, which need not be at the peak of all.
 * @param {Kind} kind
 * @param {number} process
 */
export function rowsOfKind(kind, process) {
  const ownPeak =
    process < 0 ? [] : rowsOf(kind.ownPeaks, process, (all, at) => [all.peak[at], 0, 0]);
  const rows = rowsOf(kind.rows, process, (all, at) => [
    ownPeak.length ? 0 : all.peak[at],
    all.live[at],
    all.allocated[at],
  ]);
  return rows.concat(ownPeak);
}

/**
 * @param {Columns} all
 * @param {number} process
 * @param {(all: Columns, at: number) => number[]} values
 */
function rowsOf(all, process, values) {
  /** @type {Row[]} */
  const rows = [];
  all.process.forEach((owner, at) => {
    if (process < 0 || owner === process) {
      rows.push({ process: owner, stack: all.stack[at], values: values(all, at) });
    }
  });
  return rows;
}

/**
 * Calls `visit` with each change in a stack's bytes, in order of time.
 * @param {Series} series
 * @param {number} process
 * @param {(point: number, process: number, stack: number, change: number) => void} visit
 */
export function forEachChange(series, process, visit) {
  /** @type {Map<number, number>} */
  const levels = new Map();
  series.changes.forEach((triples, point) => {
    for (let at = 0; at < triples.length; at += 3) {
      const [owner, stack, bytes] = [triples[at], triples[at + 1], triples[at + 2]];
      if (process >= 0 && owner !== process) continue;
      const key = stack * page.processes.length + owner;
      visit(point, owner, stack, bytes - (levels.get(key) ?? 0));
      levels.set(key, bytes);
    }
  });
}

/**
 * The level at each point, of all processes or of one.
 * @param {Series} series
 * @param {number} process
 */
export function levelsOf(series, process) {
  if (process < 0) return series.bytes;
  const changes = series.seconds.map(() => 0);
  forEachChange(series, process, (point, _process, _stack, change) => (changes[point] += change));
  return runningSums(changes);
}

/** @param {number[]} changes */
export function runningSums(changes) {
  let sum = 0;
  return changes.map((change) => (sum += change));
}

/**
 * Like `memtrace report`, a range opens with the last point at or before its start.
 * @param {Series} series
 * @param {number} process
 * @returns {Range | null}
 */
function chosenRange(series, process) {
  const { seconds } = series;
  const from = Number(state.from);
  const to = state.to ? Number(state.to) : (seconds.at(-1) ?? 0);
  if (!(state.from || state.to) || !(from <= to) || seconds.length === 0) return null;
  const pointAt = (/** @type {number} */ time) => seconds.findLastIndex((point) => point <= time);
  const [first, last] = [pointAt(from), Math.max(pointAt(to), 0)];
  const levels = levelsOf(series, process);
  let peak = Math.max(first, 0);
  for (let point = peak; point <= last; point++) {
    if (levels[point] > levels[peak]) peak = point;
  }
  return { from, to, first, peak, last };
}

/**
 * @param {Series} series
 * @param {Range} range
 * @param {number} process
 */
function rowsInRange(series, range, process) {
  /** @type {Map<number, Row>} */
  const rows = new Map();
  forEachChange(series, process, (point, owner, stack, change) => {
    if (point > range.last) return;
    const key = stack * page.processes.length + owner;
    const row = rows.get(key) ?? { process: owner, stack, values: [0, 0, 0] };
    rows.set(key, row);
    if (point <= range.peak) row.values[0] += change;
    row.values[1] += change;
    if (point > range.first) row.values[2] += change;
  });
  return [...rows.values()];
}

/**
 * @typedef {{site: number, values: number[], isInferred: boolean}} SiteSum
 */

/**
 * Adds rows up by a key of their site. Each sum names the site that has most of `shown`.
 * @template Key
 * @param {Row[]} rows
 * @param {(site: number) => Key} keyOf
 * @param {number} shown
 */
export function sumBySite(rows, keyOf, shown) {
  /** @type {Map<number, SiteSum>} */
  const sites = new Map();
  for (const { stack, values } of rows) {
    const site = page.stacks.site[stack];
    const sum = sites.get(site) ?? { site, values: [0, 0, 0], isInferred: false };
    sites.set(site, sum);
    for (let at = 0; at < values.length; at++) sum.values[at] += values[at];
    sum.isInferred ||= page.stacks.inferred[stack] === 1;
  }
  /** @type {Map<Key, SiteSum>} */
  const sums = new Map();
  for (const sum of [...sites.values()].sort((a, b) => b.values[shown] - a.values[shown])) {
    const merged = sums.get(keyOf(sum.site));
    if (merged) {
      sum.values.forEach((value, at) => (merged.values[at] += value));
      merged.isInferred ||= sum.isInferred;
    } else if (sum.values.some(Boolean)) {
      sums.set(keyOf(sum.site), sum);
    }
  }
  return sums;
}
