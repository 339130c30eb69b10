// One chart on a canvas, with its legend.

const MARGIN = { left: 50, right: 12, top: 6, bottom: 20 };
const MAX_DOTS = 60;

/** Draws the series of one chart. */
class Chart {
  series = [];
  x = null;
  #legendOf = "";
  #canvas = el("canvas", { role: "img" });
  #legend = span("bs-legend");
  #cursor;

  /** `name` is a `Curve`'s chart. `view` is shared by all charts: the range of steps, the smoothing and the scale. */
  constructor(name, view) {
    const [group, ...title] = name.split("/");
    Object.assign(this, { group, view, title: { loss: "Loss", size: "Input size" }[name] ?? title.join("/") });
    this.#cursor = new ChartCursor(this, this.#canvas);
    this.#legend.hidden = group === "size" || (group !== "loss" && view.hasOneLegend);
    const head = div("bs-chart-head", el("b", { title: this.title }, this.title), this.#legend);
    this.element = div(`bs-chart bs-chart-${group}`, head, div("bs-plot", this.#canvas, ...this.#cursor.elements));
  }

  get shown() {
    return this.series.filter(({ curve }) => !this.view.hidden.has(curve.name));
  }

  get marks() {
    return this.view.marks.filter(({ kind }) => this.group === "loss" || (this.group === "scores" && kind === "best"));
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    this.#describe();
    if (!width) return;
    const context = this.#blankCanvas(width, height);
    const [isStrip, range] = [this.group === "size", this.view.range()];
    const lines = this.shown.map((series) => this.#line(series, range, width));
    const values = lines.flatMap(({ raw }) => raw.filter(({ step }) => step >= range[0] && step <= range[1]).flatMap(({ low, high }) => [low, high]));
    const y = Axis.around(values, [height - (isStrip ? MARGIN.top : MARGIN.bottom), MARGIN.top], this.view.isLog && this.group === "loss");
    const ticks = isStrip ? [...new Set([Math.min(...values), Math.max(...values)])].filter(Number.isFinite) : y.ticks(22);
    const labels = formatTicks(ticks);
    this.x = new Axis(range, [Math.max(MARGIN.left, ...labels.map((text) => context.measureText(text).width + 8)), width - MARGIN.right]);

    this.#drawGrid(context, y, ticks, labels);
    if (this.view.selected !== null && this.view.selected >= range[0] && this.view.selected <= range[1]) {
      context.fillRect(Math.round(this.x.pixel(this.view.selected)), y.end, 1, y.start - y.end);
    }
    drawMarks(context, this.marks, this.x, y);
    context.beginPath();
    context.rect(this.x.start - 3, 0, this.x.end - this.x.start + 6, y.start + 3);
    context.clip();
    // The first line lies on top of the other noisy ones, and a validation loss on top of all.
    for (const { colour, raw, smooth } of lines.reverse().filter(({ isNoisy }) => isNoisy)) {
      this.#drawLine(context, raw, y, colour, smooth ? 0.3 : 1, 1);
      if (smooth) this.#drawLine(context, smooth, y, colour, 1, 1);
    }
    for (const { colour, raw } of lines.filter(({ isNoisy }) => !isNoisy)) {
      this.#drawLine(context, raw, y, colour, 1, ["loss", "scores"].includes(this.group) ? MAX_DOTS : 1);
    }
    this.#cursor.draw();
  }

  #blankCanvas(width, height) {
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const [context, style] = [this.#canvas.getContext("2d"), getComputedStyle(this.#canvas)];
    context.scale(devicePixelRatio, devicePixelRatio);
    return Object.assign(context, { font: `11px ${style.fontFamily}`, fillStyle: style.color, textBaseline: "middle" });
  }

  #line(series, range, width) {
    const [{ colour, is_noisy: isNoisy }, { trend }] = [series.curve, series];
    const smooth = isNoisy && this.view.smoothing ? columnsOf(trend, trend.smoothed(this.view.smoothing), range, width) : null;
    return { colour, isNoisy, smooth, raw: columnsOf(series, series.values, range, width) };
  }

  #drawLine(context, columns, y, colour, opacity, maxDots) {
    Object.assign(context, { strokeStyle: colour, fillStyle: colour, globalAlpha: opacity, lineJoin: "round" });
    context.lineWidth = opacity < 1 ? 1 : 1.5;
    context.beginPath();
    for (const { step, first, low, high, last } of columns) {
      for (const value of low === high ? [low] : [first, low, high, last]) context.lineTo(this.x.pixel(step), y.pixel(value));
    }
    context.stroke();
    for (const { step, last } of columns.length > maxDots ? [] : columns) {
      context.beginPath();
      context.arc(this.x.pixel(step), y.pixel(last), 2.5, 0, 2 * Math.PI);
      context.fill();
    }
  }

  #drawGrid(context, y, ticks, labels) {
    context.textAlign = "right";
    ticks.forEach((tick, i) => {
      context.globalAlpha = 0.2;
      context.fillRect(this.x.start, Math.round(y.pixel(tick)), this.x.end - this.x.start, 1);
      context.globalAlpha = 1;
      context.fillText(labels[i], this.x.start - 6, y.pixel(tick));
    });
    this.#canvas.dataset.ticks = labels.join(" ");
    context.textAlign = "center";
    for (const [tick, text] of this.group === "size" ? [] : this.view.ticksOf(this.x)) {
      const furthest = this.x.end + MARGIN.right - context.measureText(text).width / 2;
      context.fillText(text, Math.min(this.x.pixel(tick), furthest), y.start + 12);
    }
  }

  /** Updates the legend, and the canvas's label for screen readers. */
  #describe() {
    const counts = this.series.map(({ curve, steps }) => `${curve.name}, ${steps.length} points`);
    const marks = this.marks.map(({ kind, step }) => `a ${MARK_STYLES[kind].name} at step ${step}`);
    this.#canvas.ariaLabel = `${this.title}: ${[...counts, ...marks].join("; ")}`;
    const curves = JSON.stringify(this.series.map(({ curve }) => curve));
    if (curves !== this.#legendOf) redraw(this.#legend, ...this.series.map(({ curve }) => this.#legendEntry(curve)));
    this.#legendOf = curves;
    this.series.forEach(({ curve, trend, values }, i) => {
      const entry = this.#legend.children[i];
      entry.ariaPressed = entry.onclick ? !this.view.hidden.has(curve.name) : null;
      entry.lastChild.textContent = formatNumber((curve.is_noisy ? trend.smoothed(this.view.smoothing) : values).at(-1));
    });
  }

  #legendEntry({ name, colour }) {
    if (this.group !== "loss" && this.series.length === 1) return el("span", {}, el("span"));
    return el("button", { title: "Show or hide", onclick: () => this.view.toggle(name) }, swatch(colour), name, el("span"));
  }
}

/** Returns the lowest and highest value in each column of pixels, so that no spike is lost in a long run. */
function columnsOf(series, values, [start, stop], width) {
  const columns = [];
  const end = Math.min(series.find(stop) + 1, values.length);
  let column = null;
  for (let i = Math.max(series.find(start) - 1, 0); i < end; i++) {
    const [step, value] = [series.steps[i], values[i]];
    const isNew = !column || step - column.step >= (stop - start) / width || column.step < start;
    if (isNew) columns.push((column = { step, first: value, low: value, high: value }));
    column.low = Math.min(column.low, value);
    column.high = Math.max(column.high, value);
    column.last = value;
  }
  return columns;
}
