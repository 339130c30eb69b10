// A heat map with a row for each layer, over the steps of a run.

const MAP_LEFT = 170; // px, for the layers' names
const MAP_BOTTOM = 18;
const MAP_HEIGHT = 360;
const THINNEST_BAND = 3;
const THICKEST_BAND = 18;
const NAME_HEIGHT = 13;

/** Returns a function from a level, between 0 and 1, to a colour on the way through `colours`. */
function colourScale(colours, notFinite) {
  const stops = colours.map((colour) => [1, 3, 5, 7].map((at) => parseInt(colour.slice(at, at + 2), 16)));
  return (level) => {
    if (level === Infinity) return notFinite;
    const place = Math.min(Math.max(level, 0), 1) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    const [red, green, blue, alpha] = stops[below].map((part, i) => Math.round(part + (stops[below + 1][i] - part) * (place - below)));
    return `rgb(${red} ${green} ${blue} / ${alpha / 255})`;
  };
}

/**
 * Draws the rows as bands. Where several share a band, each cell shows the most unusual of them, and the pointer
 * finds that one. So one layer shows among thousands.
 */
class HeatMap {
  #canvas = el("canvas", { role: "img", tabIndex: 0, ariaDescription: "Arrows move, and Enter opens the layer" });
  #readout = el("div", { className: "bs-readout", hidden: true });
  element = div("bs-heat-map", this.#canvas, this.#readout);
  #shown = null;
  #layout = null;
  #keyed = [-1, Infinity]; // the row and the column that the keyboard has moved to

  /** `describe` and `onClick` take a row and a column. */
  constructor(describe, onClick, signal) {
    this.describe = describe;
    this.#canvas.onpointermove = (event) => this.#point(this.#cellAt(event), event.offsetX, event.offsetY);
    this.#canvas.onkeydown = onKeys({
      ArrowUp: () => this.#moveBy(-1, 0),
      ArrowDown: () => this.#moveBy(1, 0),
      ArrowLeft: () => this.#moveBy(0, -1),
      ArrowRight: () => this.#moveBy(0, 1),
      Enter: () => onClick(...this.#moveBy(0, 0)),
    });
    this.#canvas.onpointerleave = this.#canvas.onblur = () => (this.#readout.hidden = true);
    this.#canvas.onclick = (event) => {
      const cell = this.#cellAt(event);
      if (cell) onClick(...cell);
    };
    redrawOnChange(this.#canvas, () => this.#draw(), signal);
  }

  /** Each of `rows` has a `name`, and `levels` by column. Those that are `marked` are named first. `usual` is the typical level. */
  show(shown) {
    this.#shown = shown;
    this.element.hidden = !shown.rows.length;
    this.#canvas.ariaLabel = `${shown.title}, ${shown.rows.length} layers at ${shown.steps.length} steps`;
    this.#draw();
  }

  #draw() {
    const width = this.#canvas.clientWidth;
    if (!this.#shown?.rows.length || width <= MAP_LEFT) return;
    const { rows, steps, colour } = this.#shown;
    const rowsPerBand = Math.ceil(rows.length / (MAP_HEIGHT / THINNEST_BAND));
    const bands = Math.ceil(rows.length / rowsPerBand);
    const thickness = Math.min(Math.floor(MAP_HEIGHT / bands), THICKEST_BAND);
    // A record's column reaches to the next record. The newest gets at least a twentieth of the width.
    const end = steps.at(-1) + Math.max((steps.at(-1) - steps[0]) / 20, (steps.at(-1) - steps.at(-2)) / 2 || 1);
    const axis = new Axis([steps[0], end], [MAP_LEFT, width]);
    const edges = [...steps, end].map((step) => Math.round(axis.pixel(step)));
    this.#layout = { rowsPerBand, bands, thickness, edges };

    const height = bands * thickness + MAP_BOTTOM;
    this.#canvas.style.height = `${height}px`;
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.#canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    for (let band = 0; band < bands; band++) {
      steps.forEach((_, column) => {
        const level = this.#mostUnusual(band, column).levels[column];
        if (Number.isNaN(level)) return;
        context.fillStyle = colour(level);
        context.fillRect(edges[column], band * thickness, edges[column + 1] - edges[column], thickness - (thickness > 9));
      });
    }
    this.#drawLabels(context, axis);
  }

  #drawLabels(context, axis) {
    const { rows, marked } = this.#shown;
    const { rowsPerBand, bands, thickness } = this.#layout;
    const style = getComputedStyle(this.#canvas);
    Object.assign(context, { font: `11px ${style.fontFamily}`, fillStyle: style.color, textBaseline: "middle" });
    for (const step of axis.ticks(90, 1).filter((step) => axis.pixel(step) < axis.end - 40)) {
      context.fillRect(axis.pixel(step), bands * thickness, 1, 12);
      context.fillText(formatStep(step), axis.pixel(step) + 3, bands * thickness + MAP_BOTTOM / 2);
    }
    context.textAlign = "right";
    context.fillText("step", MAP_LEFT - 8, bands * thickness + MAP_BOTTOM / 2);
    const taken = [];
    for (const row of [...marked.filter((row) => rows.includes(row)), ...rows]) {
      const middle = (Math.floor(rows.indexOf(row) / rowsPerBand) + 0.5) * thickness;
      const y = Math.min(Math.max(middle, NAME_HEIGHT / 2), bands * thickness - NAME_HEIGHT / 2);
      const isMarked = marked.includes(row);
      const room = isMarked || thickness >= NAME_HEIGHT ? NAME_HEIGHT - 1 : 2 * NAME_HEIGHT;
      if (taken.some((other) => Math.abs(other - y) < room)) continue;
      taken.push(y);
      context.font = `${isMarked ? "bold " : ""}11px ${style.fontFamily}`;
      context.fillStyle = isMarked ? "#e15759" : style.color;
      let name = row.name;
      while (context.measureText(name).width > MAP_LEFT - 10) name = `…${name.slice(2)}`;
      context.fillText(name, MAP_LEFT - 8, y);
      context.fillRect(MAP_LEFT - 5, Math.floor(middle), 4, 1);
    }
  }

  #mostUnusual(band, column) {
    const { rows, usual, farBelow } = this.#shown;
    const size = this.#layout.rowsPerBand;
    const distance = ({ levels }) => {
      const above = levels[column] - usual;
      return Number.isNaN(above) ? -1 : above < -farBelow ? -above : above;
    };
    return rows.slice(band * size, (band + 1) * size).reduce((most, row) => (distance(row) > distance(most) ? row : most));
  }

  #cellAt({ offsetX, offsetY }) {
    if (!this.#layout) return null;
    const { rowsPerBand, bands, thickness, edges } = this.#layout;
    const band = Math.floor(offsetY / thickness);
    const last = edges.length - 2;
    const column = offsetX < MAP_LEFT ? last : Math.min(edges.findLastIndex((edge) => edge <= offsetX), last);
    if (band < 0 || band >= bands) return null;
    // A thin band is hard to hit, so a marked row draws the pointer from the bands beside it.
    const { rows, marked } = this.#shown;
    const isNear = (row) => row && Math.abs((Math.floor(rows.indexOf(row) / rowsPerBand) + 0.5) * thickness - offsetY) <= 2 * THINNEST_BAND;
    return [(thickness < 2 * THINNEST_BAND && marked.find(isNear)) || this.#mostUnusual(band, column), column];
  }

  #moveBy(down, right) {
    const [{ rows, steps }, { rowsPerBand, thickness, edges }] = [this.#shown, this.#layout];
    const row = clamp(this.#keyed[0] + down, 0, rows.length - 1);
    const column = clamp(Math.min(this.#keyed[1], steps.length - 1) + right, 0, steps.length - 1);
    this.#keyed = [row, column];
    this.#point([rows[row], column], edges[column], Math.floor(row / rowsPerBand) * thickness);
    return [rows[row], column];
  }

  #point(cell, x, y) {
    this.#readout.hidden = !cell;
    if (!cell) return;
    this.#readout.replaceChildren(...this.describe(...cell));
    placeReadout(this.#readout, x, y + 14);
  }
}
