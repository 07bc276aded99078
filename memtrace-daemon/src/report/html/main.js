// The controls, and the order in which the page is drawn.

/** @import { Selection } from "./selection.js" */
import { page } from "./data.js";
import { button, byId, element, formatSize, inputById } from "./dom.js";
import { drawFlame, listenToFlame } from "./flame.js";
import { VIEWS, select } from "./selection.js";
import { drawSources } from "./source.js";
import { state, update, watchState } from "./state.js";
import { drawProcesses, drawSites, drawSplit } from "./tables.js";
import { drawTimeline } from "./timeline.js";

const FIRST_SITES = 15;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let siteLimit = FIRST_SITES;

/** @param {string} word */
function titleCase(word) {
  return word === "gpu" ? "GPU" : word[0].toUpperCase() + word.slice(1);
}

/**
 * @param {"memory" | "view" | "series"} key
 * @param {string} chosen
 * @param {[string, ...(Node | string)[]][]} choices Each a value and its label.
 */
function drawSwitch(key, chosen, choices) {
  byId(key).replaceChildren(
    ...choices.map(([value, ...label]) =>
      button(
        label,
        () => update({ [key]: value, sort: "", ...(key === "series" ? {} : { zoom: "" }) }),
        {
          id: `${key}-${value}`,
          "aria-pressed": `${value === chosen}`,
        },
      ),
    ),
  );
}

/** @param {Selection} selection */
function drawControls({ kind, view, range, process, columns }) {
  const peakOf = (/** @type {number} */ at) =>
    process < 0 ? page.kinds[at].peak : (page.processes[process].peaks[at] ?? 0);
  drawSwitch(
    "memory",
    kind.memory,
    page.kinds.map(({ memory }, at) =>
      page.isDiff
        ? [memory, titleCase(memory)]
        : [memory, titleCase(memory), element("small", {}, formatSize(peakOf(at)))],
    ),
  );
  const viewNames = range ? columns.map(({ name }) => name) : VIEWS.map(titleCase);
  drawSwitch(
    "view",
    VIEWS[view],
    VIEWS.map((name, at) => [name, viewNames[at]]),
  );
  drawSwitch(
    "series",
    state.series,
    ["sites", "functions", "processes", "kinds"].map((name) => [name, titleCase(name)]),
  );
  inputById("process").value = process < 0 ? "" : state.process;
  inputById("search").value = state.search;
  inputById("inverted").checked = Boolean(state.inverted);
  inputById("runtime").checked = Boolean(state.runtime);

  const moments = range
    ? ["at the range's peak", "at the range's end", "gained by the stacks that grew in the range"]
    : ["at its peak", "at the end", "ever allocated"];
  const noun = titleCase(kind.memory) + (kind.memory === "heap" ? "" : " memory");
  const touched = kind.memory === "resident" ? ", by who first touched it" : "";
  byId("flame-title").textContent = `${noun} ${moments[view]}${touched}`;
  byId("headline").textContent = kind.headlines[view];
  const notes = [...kind.notes, ...(page.nvmlSentence ? [page.nvmlSentence] : [])];
  byId("notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
}

function draw() {
  const theme = state.theme || (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
  if (page.kinds.length === 0) {
    byId("headline").textContent = "No memory was measured.";
    for (const part of document.querySelectorAll("nav, main")) part.toggleAttribute("hidden", true);
    return;
  }
  // Drawing replaces the buttons, and the keyboard must not lose its place.
  const focused = document.activeElement?.id;
  const selection = select();
  drawControls(selection);
  drawTimeline(selection);
  drawFlame(selection);
  drawSites(selection, siteLimit);
  drawSources(selection);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function listenToControls() {
  byId("theme").onclick = () =>
    update({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" }, false);
  byId("search").oninput = () => update({ search: inputById("search").value }, false);
  for (const key of ["process", "from", "to"]) {
    byId(key).onchange = () => update({ [key]: inputById(key).value, zoom: "" });
  }
  for (const key of ["inverted", "runtime"]) {
    byId(key).onchange = () => update({ [key]: inputById(key).checked ? "1" : "", zoom: "" });
  }
  byId("whole").onclick = () => update({ from: "", to: "", zoom: "" });
  byId("unzoom").onclick = () => update({ zoom: "" });
  byId("more").onclick = () => {
    siteLimit *= 4;
    draw();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    inputById("search").select();
  });
  addEventListener("resize", draw);
  prefersDark.onchange = draw;
  listenToFlame();
}

document.title = `memtrace: ${page.subject.at(-1)}`;
byId("subject").textContent = page.subject.join("\n");
byId("warnings").append(...page.warnings.map((warning) => element("li", {}, warning)));
byId("process").hidden = page.processes.length <= 2;
byId("process").append(
  ...page.processes.map(({ key, label }, at) => new Option(at ? label : "All processes", key)),
);
listenToControls();
drawProcesses();
drawSplit();
watchState(draw);
