// A confusion matrix whose cells open their examples, and the scores of each class.

const MOST_NUMBERED = 16; // classes; with more, a cell is too small for its count
const MOST_DRAWN = 120;
const MOST_LISTED = 12;

class ConfusionView {
  #examples = el("div", { className: "bs-examples" });
  #chosen = null; // by name, so that it outlasts an evaluation

  constructor(inspectors) {
    this.inspectors = inspectors;
  }

  draw({ classes, cells, scores }) {
    const titleOf = ({ actual, predicted }) => `${classes[actual]} ${actual === predicted ? "recognised" : `taken for ${classes[predicted]}`}`;
    const named = cells.map((cell) => ({ ...cell, title: titleOf(cell) }));
    this.#open(named.find(({ title }) => title === this.#chosen));
    const parts = [
      ...(classes.length <= MOST_DRAWN ? [this.#grid(classes, named)] : []),
      ...(classes.length > MOST_NUMBERED ? [this.#commonest(named)] : []),
      scoresTable(scores),
    ];
    return el("div", {}, el("div", { className: "bs-confusion" }, ...parts), this.#examples);
  }

  #grid(classes, cells) {
    const isSmall = classes.length <= MOST_NUMBERED;
    const totals = classes.map(() => 0);
    for (const { actual, count } of cells) totals[actual] += count;
    const grid = el("div", { className: isSmall ? "bs-matrix" : "bs-matrix bs-dense" });
    grid.style.setProperty("--classes", classes.length);
    const put = (element, row, column) => {
      element.style.gridArea = `${row + 2} / ${column + 2}`;
      grid.append(element);
    };
    if (isSmall) {
      put(el("small", {}, "actual ↓ predicted →"), -1, -1);
      classes.forEach((name, place) => {
        put(el("span", { title: name }, name), place, -1);
        put(el("span", { title: name, className: "bs-upright" }, name), -1, place);
      });
    }
    for (const cell of cells) {
      const label = `${cell.title}: ${cell.count}`;
      const square = button(isSmall ? cell.count : "", () => this.#open(cell), { title: label, ariaLabel: label });
      const strength = 0.12 + 0.6 * Math.sqrt(cell.count / totals[cell.actual]);
      square.style.background = `rgb(${cell.actual === cell.predicted ? "44 168 107" : "225 87 89"} / ${strength})`;
      put(square, cell.actual, cell.predicted);
    }
    return grid;
  }

  #commonest(cells) {
    const wrong = cells.filter(({ actual, predicted }) => actual !== predicted).sort((a, b) => b.count - a.count);
    const row = (cell) => tableRow("td", [cell.count, button(cell.title, () => this.#open(cell), { className: "bs-source" })]);
    return el("table", {}, tableRow("th", ["", "commonest mistakes"]), ...wrong.slice(0, MOST_LISTED).map(row));
  }

  #open(cell) {
    this.#chosen = cell?.title;
    if (!cell) return this.#examples.replaceChildren(el("span", { className: "bs-faint" }, "Click a cell to see its examples."));
    const row = ({ sample, text }) => {
      const open = () => this.inspectors.element.hidden || this.inspectors.leadTo("reader", { step: null, sample });
      return tableRow("td", [button(shortSource(sample.source), open, { className: "bs-source", title: sample.source }), text]);
    };
    const shown = cell.examples.length < cell.count ? `the first ${cell.examples.length} of ${cell.count}` : cell.count;
    this.#examples.replaceChildren(el("b", {}, `${cell.title}: ${shown}`), el("table", {}, ...cell.examples.map(row)));
  }
}

const tableRow = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, cell)));

function scoresTable(scores) {
  const rows = Object.entries(scores).map(([name, { precision, recall, f1, support }]) =>
    tableRow("td", [name, ...[precision, recall, f1].map((score) => score.toFixed(2)), support]),
  );
  return el("div", { className: "bs-scores" }, el("table", {}, tableRow("th", ["", "precision", "recall", "F1", "count"]), ...rows));
}
