// The Layers tab: the layers that stand out, and a heat map of one statistic. layer_maps.py makes what it draws.

const MIN_LAYERS_GAP = 2000; // ms between looks for newer records
const LAYERS_SHARE = 0.02; // of the kernel's time

/** Decodes a table of float32 into its rows. */
function unpack(text, columns) {
  const numbers = new Float32Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  return Array.from({ length: numbers.length / columns }, (_, row) => numbers.subarray(row * columns, (row + 1) * columns));
}

function formatStatistic(name, value) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "not measured" : "not finite";
  if (name === "seconds") return `${formatNumber(value * 1000)} ms`;
  return name === "dead" || name === "saturated" ? `${Math.round(value * 100)}%` : formatNumber(value);
}

/** Shows the layers over the whole run. A click on one opens it in the Shapes tab. */
class LayersTab {
  title = "Layers";
  #name = "overview";
  #shown = null;
  #rows = [];
  #summary = el("div");
  #worst = el("ol", { className: "bs-worst" });
  #choices = div("bs-stages");
  #filter = el("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter layers", oninput: () => this.#draw() });
  #legend = div("bs-right bs-faint");
  #nothing = el("div", { className: "bs-faint" }, "No layer has this statistic, or none fits the filter.");
  #map;

  constructor(inspectors, signal) {
    this.inspectors = inspectors;
    this.#map = new HeatMap((row, column) => this.#describe(row, column), (row, column) => this.#open(row, column), signal);
    const parts = [this.#summary, this.#worst, this.#choices, div("bs-toolbar", this.#filter, this.#legend), this.#map.element, this.#nothing];
    this.element = el("div", { className: "bs-layers", hidden: true }, ...parts);
  }

  load() {
    return this.inspectors.ask(this, "layers", { name: this.#name });
  }

  /** Loads the tab again whenever the run has moved on, for as long as `signal` allows. */
  async follow(stepOfRun, signal) {
    let seen = stepOfRun();
    while (!signal.aborted) {
      const started = performance.now();
      if (this.element.isConnected && !document.hidden && !this.inspectors.kernel.isBusy && seen !== stepOfRun()) {
        seen = stepOfRun();
        await this.inspectors.ask(this, "layers", { name: this.#name, known: this.#shown?.steps }, { quietly: true });
      }
      const gap = Math.max((performance.now() - started) / LAYERS_SHARE, MIN_LAYERS_GAP);
      await new Promise((resolve) => setTimeout(resolve, Math.min(gap, 15 * MIN_LAYERS_GAP)));
    }
  }

  paint(shown) {
    if (!shown) return; // there is no newer record
    const { steps, layers, maps, map, worst, canOpen } = (this.#shown = shown);
    this.element.hidden = !layers.length;
    if (!layers.length) return;
    const [levels, values] = [map.levels, map.values ?? ""].map((table) => unpack(table, steps.length));
    this.#rows = map.rows.map((number, i) => ({ ...layers[number], number, levels: levels[i], values: values[i] }));
    this.#summary.textContent = shown.summary;
    const nameOf = (layer) => (canOpen ? link(layer.title, () => this.#open(layer, steps.length - 1)) : bold(layer.title));
    redraw(this.#worst, ...worst.map((number) => el("li", {}, nameOf(layers[number]), `: ${layers[number].problem}`)));
    const choice = ([name, title]) => button(title, () => this.#choose(name), { ariaCurrent: name === map.name });
    redraw(this.#choices, ...Object.entries(maps).map(choice));
    const scale = span("bs-scale");
    scale.style.background = `linear-gradient(to right, ${map.colours})`;
    this.#legend.replaceChildren(map.ends[0], scale, map.ends[1]);
    this.#draw();
  }

  #choose(name) {
    this.#name = name;
    this.load();
  }

  #draw() {
    const { steps, maps, map, worst } = this.#shown;
    const words = this.#filter.value.toLowerCase().split(" ");
    const rows = this.#rows.filter(({ title }) => words.every((word) => title.toLowerCase().includes(word)));
    const newest = rows.map(({ levels }) => levels.at(-1)).filter(Number.isFinite).sort((a, b) => a - b);
    this.#nothing.hidden = rows.length > 0;
    this.#map.show({
      title: maps[map.name],
      rows,
      steps,
      marked: worst.map((marked) => rows.find(({ number }) => number === marked)),
      usual: newest[newest.length >> 1] ?? 0,
      farBelow: map.farBelow,
      colour: colourScale(map.colours, map.notFinite),
    });
  }

  #describe(row, column) {
    const { steps, maps, map, canOpen } = this.#shown;
    const value = row.values ? `, ${maps[map.name]} ${formatStatistic(map.name, row.values[column])}` : "";
    const problem = column === steps.length - 1 ? row.problem : "";
    const lines = [bold(row.title), `step ${formatStep(steps[column])}${value}`, problem].filter(Boolean);
    return [...lines.map((line) => el("div", {}, line)), canOpen ? div("bs-faint", "Click to open it in Shapes") : ""];
  }

  #open({ name, call }, column) {
    if (this.#shown.canOpen) this.inspectors.open("shapes", { step: this.#shown.steps[column], layer: { name, call } });
  }
}
