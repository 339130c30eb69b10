// A chart's cursor and its read-out, which the pointer or the keyboard moves.

const NEAR = 5; // px
const MOST_READOUT_ROWS = 12;
const CHART_KEYS = "Arrows move, Shift+arrows go from peak to peak, Page Up and Down from mark to mark, + and - zoom, Enter opens the step";

const swatch = (colour) => el("i", { style: `background: ${colour}` });

/** Points at a step of a chart. A drag zooms, and a click or Enter picks the step. */
class ChartCursor {
  #line = el("div", { className: "bs-cursor", hidden: true });
  #readout = el("div", { className: "bs-readout", hidden: true, role: "status" });
  elements = [this.#line, this.#readout];
  #pointer = null;
  #dragStart = null;
  #keyed = null; // the step that the keyboard has moved to

  constructor(chart, canvas) {
    Object.assign(this, { chart, view: chart.view });
    this.#followPointer(canvas);
    this.#followKeys(canvas);
  }

  draw() {
    const [{ x }, isDragging] = [this.chart, this.#dragStart !== null];
    const step = this.#step;
    this.#line.hidden = step === null;
    this.#readout.hidden = step === null || isDragging;
    if (step === null) return;
    const edges = isDragging ? [this.#dragStart, this.#pointer] : [clamp(x.pixel(step), x.start, x.end)];
    const left = Math.min(...edges);
    Object.assign(this.#line.style, { left: `${left}px`, width: `${Math.max(...edges) - left}px` });
    this.#readout.replaceChildren(bold(this.view.nameOf(step)), ...this.#rows(step));
    placeReadout(this.#readout, left, 6);
  }

  get #step() {
    if (!this.chart.x || !this.chart.shown.length) return null;
    return this.#pointer === null ? this.#keyed : this.#stepUnderPointer();
  }

  #rows(step) {
    const isNear = (other) => Math.abs(this.chart.x.pixel(other) - this.chart.x.pixel(step)) <= NEAR;
    const values = this.chart.shown.flatMap((series) => {
      const [{ name, colour }, index] = [series.curve, series.nearest(step)];
      return isNear(series.steps[index]) ? [el("div", {}, swatch(colour), name, span("bs-value", formatNumber(series.values[index], 5)))] : [];
    });
    const marks = this.chart.marks.filter((mark) => isNear(mark.step)).map(({ kind, text }) => el("div", {}, markSymbol(kind), text));
    const rows = [...marks.slice(-MOST_READOUT_ROWS / 2), ...values];
    return rows.length > MOST_READOUT_ROWS ? [...rows.slice(0, MOST_READOUT_ROWS), div("bs-faint", `and ${rows.length - MOST_READOUT_ROWS} more`)] : rows;
  }

  /** Returns the nearest step or, where steps lie close together, the highest nearby: one points at a spike. */
  #stepUnderPointer() {
    const { x, shown, marks } = this.chart;
    const nearest = (series) => series.steps[series.nearest(x.value(this.#pointer))];
    const distance = (step) => Math.abs(x.pixel(step) - this.#pointer);
    const series = shown.find((each) => distance(nearest(each)) <= NEAR);
    if (!series) return [...shown.map(nearest), ...marks.map(({ step }) => step)].reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const [first, end] = [-3, 3].map((side) => series.find(x.value(this.#pointer + side)));
    return end - first > 1 ? this.#peak(series, first, end) : nearest(series);
  }

  #peak({ steps, values }, first, end) {
    let best = first;
    for (let i = first; i < end; i++) if (values[i] > values[best]) best = i;
    return steps[best];
  }

  #followPointer(canvas) {
    const point = (event) => {
      const { x } = this.chart;
      this.#pointer = event && x ? clamp(event.offsetX, x.start, x.end) : null;
      this.draw();
    };
    canvas.onpointermove = point;
    canvas.onpointerleave = () => point(null);
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      point(event);
      [this.#dragStart, this.#keyed] = [this.#pointer, null];
    };
    canvas.onpointerup = canvas.onpointercancel = ({ type }) => {
      const [start, end] = [this.#dragStart, this.#pointer];
      this.#dragStart = null;
      this.draw();
      if (start === null || end === null || type === "pointercancel" || this.#step === null) return;
      if (Math.abs(end - start) < NEAR) this.view.onPick(this.#step);
      else this.view.zoomTo([Math.min(start, end), Math.max(start, end)].map((pixel) => this.chart.x.value(pixel)));
    };
    canvas.ondblclick = () => this.view.zoomTo(null);
  }

  #followKeys(canvas) {
    const { chart, view } = this;
    const moving = (to) => (event) => {
      const [series] = chart.shown;
      if (!series) return;
      const from = this.#keyed ?? this.#step ?? series.steps[series.nearest(view.selected ?? chart.x.high)];
      [this.#pointer, this.#keyed] = [null, to(series, from, event) ?? from];
      view.reveal(this.#keyed);
      this.draw();
    };
    const by = (direction) => moving((series, from, { shiftKey }) => {
      const last = series.steps.length - 1;
      const next = clamp(series.nearest(from) + direction, 0, last);
      const far = shiftKey ? clamp(series.find(from + (direction * (chart.x.high - chart.x.low)) / 20), 0, last) : next;
      return this.#peak(series, Math.min(next, far), Math.max(next, far) + 1);
    });
    const marked = () => chart.marks.map(({ step }) => step).sort((a, b) => a - b);
    const zoom = (factor) => moving((_, from) => void view.zoomTo([chart.x.low, chart.x.high].map((end) => from + (end - from) * factor)));
    Object.assign(canvas, { tabIndex: 0, ariaDescription: CHART_KEYS });
    canvas.onkeydown = onKeys({
      ArrowLeft: by(-1),
      ArrowRight: by(1),
      Home: moving(({ steps }) => steps[0]),
      End: moving(({ steps }) => steps.at(-1)),
      PageUp: moving((_, from) => marked().findLast((step) => step < from)),
      PageDown: moving((_, from) => marked().find((step) => step > from)),
      "+": zoom(0.5),
      "=": zoom(0.5),
      "-": zoom(2),
      Enter: moving((_, from) => void view.onPick(from)),
    });
    canvas.onblur = () => {
      this.#keyed = null;
      this.draw();
    };
  }
}
