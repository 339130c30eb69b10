// The charts of a run or of a comparison, and the controls that they share.

/** Holds every chart, and their common zoom, smoothing, scale, marks and selected step. */
class Charts {
  isLog = false;
  smoothing = 0.9;
  selected = null;
  marks = [];
  hidden = new Set(); // the names of the series that the user has hidden
  #charts = new Map();
  #zoom = null;
  #frame = 0;
  #key = span("bs-mark-key");
  #showAll = button("Show all", () => this.zoomTo(null), { hidden: true });
  #zoomHint = el("span", { title: CHART_KEYS }, "Drag to zoom");
  #large = el("div");
  smallCharts = div("bs-small-charts");

  /** `axis` has `end()`, `nameOf(x)` and `isWhole()`. `tools` are more controls. */
  constructor(curves, signal, axis, { onPick = () => {}, hasOneLegend = false, tools = [] }) {
    Object.assign(this, { curves, axis, onPick, hasOneLegend });
    this.element = el("div", {}, this.#large, this.#options(tools));
    curves.addEventListener("change", () => this.redraw(), { signal });
    redrawOnChange(this.element, () => this.redraw(), signal);
  }

  select(step) {
    this.selected = step;
    this.redraw();
  }

  showMarks(marks) {
    this.marks = marks;
    this.#key.replaceChildren(...markKey(marks));
    this.redraw();
  }

  toggle(name) {
    if (!this.hidden.delete(name)) this.hidden.add(name);
    this.redraw();
  }

  range() {
    if (this.#zoom?.[0] >= this.#end) this.zoomTo(null); // the run has gone back
    return this.#zoom ?? [0, this.#end];
  }

  nameOf(x) {
    return this.axis.nameOf(x);
  }

  /** Returns the places on a chart's horizontal axis that get a label, each with that label. */
  ticksOf(x) {
    const ticks = x.ticks(70, this.axis.isWhole() ? 1 : 0);
    const labels = this.axis.isWhole() ? ticks.map(formatStep) : formatTicks(ticks);
    return ticks.map((tick, i) => [tick, labels[i]]);
  }

  zoomTo(range) {
    let [low, high] = range ? [Math.max(range[0], 0), Math.min(range[1], this.#end)] : [0, this.#end];
    if (this.axis.isWhole()) [low, high] = [Math.floor(low), Math.max(Math.ceil(high), Math.floor(low) + 2)];
    this.#zoom = low > 0 || high < this.#end ? [low, Math.max(high, low + this.#end * 1e-6)] : null;
    [this.#showAll.hidden, this.#zoomHint.hidden] = [!this.#zoom, !!this.#zoom];
    this.redraw();
  }

  /** Moves a zoomed view so that it includes `x`. */
  reveal(x) {
    const shift = this.#zoom ? x - clamp(x, ...this.#zoom) : 0;
    if (shift) this.zoomTo(this.#zoom.map((end) => end + shift));
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#arrange();
      for (const chart of this.#charts.values()) chart.draw();
    });
  }

  get #end() {
    return Math.max(this.axis.end(), ...this.marks.map(({ step }) => step));
  }

  /** Makes a chart for each that the curves need. An input size that never varies needs none. */
  #arrange() {
    const wanted = [...this.curves.byChart].filter(([name, [first]]) => name !== "size" || first.values.some((size) => size !== first.values[0]));
    const earlier = this.#charts;
    this.#charts = new Map(wanted.map(([name, series]) => [name, Object.assign(earlier.get(name) ?? new Chart(name, this), { series })]));
    for (const [container, isLarge] of [[this.#large, true], [this.smallCharts, false]]) {
      const elements = [...this.#charts].filter(([name]) => name.includes("/") !== isLarge).map(([, chart]) => chart.element);
      if (elements.length !== container.children.length || elements.some((element, i) => element !== container.children[i])) redraw(container, ...elements);
    }
  }

  #options(tools) {
    // The slider is the logarithm of the number of steps averaged: from 1 to 1,000.
    const smoothing = el("input", { type: "range", min: 0, max: 3, step: 0.1, value: 1 });
    const log = checkbox();
    smoothing.oninput = log.onchange = () => {
      [this.smoothing, this.isLog] = [1 - 10 ** -smoothing.value, log.checked];
      this.redraw();
    };
    return div("bs-options", ...tools, label("Smoothing", smoothing), label(log, "Log scale"), this.#key, span("bs-right", this.#zoomHint, this.#showAll));
  }
}
