// The data that data.rs writes into the page, and the stacks unpacked from it.

/**
 * @typedef {object} Columns One entry in each list for each stack of each process.
 * @property {number[]} process
 * @property {number[]} stack
 * @property {number[]} peak
 * @property {number[]} live
 * @property {number[]} allocated
 *
 * @typedef {object} Series
 * @property {number[]} seconds
 * @property {number[]} bytes
 * @property {number[][]} changes For each point, triples of process, stack and new bytes.
 *
 * @typedef {object} Kind
 * @property {string} memory
 * @property {string[]} headlines One for each view.
 * @property {number} peak
 * @property {string[]} notes
 * @property {Columns} rows
 * @property {Columns} oldRows
 * @property {Columns} ownPeaks
 * @property {Series} timeline
 *
 * @typedef {{key: string, label: string, detail: string, peaks: (number | null)[]}} Process
 * @typedef {{name: number, file: string | null, line: number | null, module: string | null}} Site
 * @typedef {{process: string, parts: [string, number, number][], untouched: number,
 *   advice: string[]}} Split
 *
 * @typedef {object} Page
 * @property {string[]} subject
 * @property {boolean} isDiff
 * @property {string} memory
 * @property {string} view
 * @property {string[]} warnings
 * @property {string | null} nvmlSentence
 * @property {Split | null} split
 * @property {Kind[]} kinds
 * @property {Series} nvml
 * @property {Process[]} processes
 * @property {[string, string, string][]} names Text, the class that decides its colour, and code.
 * @property {number[]} nodeParents How far back each node's parent is.
 * @property {number[]} nodeNames
 * @property {{node: number[], site: number[], inferred: number[]}} stacks
 * @property {Site[]} sites
 * @property {Record<string, string>} sources
 *
 * @typedef {{starts: Int32Array, names: Int32Array}} Paths The names of stack `i`, root first, are
 *   `names[starts[i]]` up to `names[starts[i + 1]]`.
 */

/** @type {Page} */
export const page = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @type {Map<boolean, Paths>} */
const pathsByRuntime = new Map();

/**
 * @param {boolean} withRuntime Keep the frames of allocators and standard libraries.
 * @returns {Paths}
 */
export function stackPaths(withRuntime) {
  const paths = pathsByRuntime.get(withRuntime) ?? unpackPaths(withRuntime);
  pathsByRuntime.set(withRuntime, paths);
  return paths;
}

/** @param {boolean} withRuntime */
function unpackPaths(withRuntime) {
  const { nodeParents, nodeNames, stacks } = page;
  const isShown = Uint8Array.from(page.names, ([, kind]) => +(withRuntime || kind !== "runtime"));
  const depths = new Int32Array(nodeNames.length);
  for (let node = 1; node < depths.length; node++) {
    depths[node] = depths[node - nodeParents[node]] + isShown[nodeNames[node]];
  }
  const starts = new Int32Array(stacks.node.length + 1);
  stacks.node.forEach((node, stack) => (starts[stack + 1] = starts[stack] + (depths[node] || 1)));
  const names = new Int32Array(starts[stacks.node.length]);
  stacks.node.forEach((leaf, stack) => {
    let at = starts[stack + 1];
    // A stack of nothing but runtime frames keeps its site.
    names[at - 1] = page.sites[stacks.site[stack]].name;
    for (let node = leaf; node > 0; node -= nodeParents[node]) {
      if (isShown[nodeNames[node]]) names[--at] = nodeNames[node];
    }
  });
  return { starts, names };
}

/**
 * @typedef {{names: Uint8Array, stacks: Uint8Array}} Matches Which names and stacks a search finds.
 */

/**
 * Takes the search for plain text if any name holds it, and otherwise for a regular expression.
 * @param {string} search
 * @returns {Matches | null}
 */
export function findMatches(search) {
  if (!search) return null;
  const text = search.toLowerCase();
  let names = Uint8Array.from(page.names, ([name]) => +name.toLowerCase().includes(text));
  if (!names.includes(1)) {
    try {
      const pattern = new RegExp(search, "i");
      names = Uint8Array.from(page.names, ([name]) => +pattern.test(name));
    } catch {
      // Neither text that occurs nor an expression, so nothing matches.
    }
  }
  const nodes = new Uint8Array(page.nodeNames.length);
  for (let node = 1; node < nodes.length; node++) {
    nodes[node] = nodes[node - page.nodeParents[node]] | names[page.nodeNames[node]];
  }
  const files = page.sites.map((site) => +(site.file ?? "").toLowerCase().includes(text));
  const { node, site } = page.stacks;
  return { names, stacks: Uint8Array.from(node, (leaf, at) => nodes[leaf] | files[site[at]]) };
}
