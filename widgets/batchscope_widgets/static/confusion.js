// A confusion matrix whose cells open their examples, and the scores of each class.

const MAX_NUMBERED = 16; // classes; with more, a cell is too small for its count
const MAX_DRAWN = 200;
const MAX_LISTED = 12;

/** Draws the matrix, and remembers which cell is open. */
class ConfusionView {
  #examples = div("bs-examples");
  #scrolled = [0, 0];
  #chosen = null; // by name, so that it outlasts an evaluation

  constructor(openSample) {
    this.openSample = openSample;
  }

  draw({ classes, cells, scores }) {
    const titleOf = ({ actual, predicted }) => `${classes[actual]} ${actual === predicted ? "predicted correctly" : `predicted as ${classes[predicted]}`}`;
    const named = cells.map((cell) => ({ ...cell, title: titleOf(cell) }));
    this.#open(named.find(({ title }) => title === this.#chosen));
    const grid = classes.length <= MAX_DRAWN ? this.#matrix(classes, named) : span("bs-faint", `${formatStep(classes.length)} classes are too many to draw.`);
    const mistakes = classes.length > MAX_NUMBERED ? this.#commonMistakes(named) : "";
    return el("div", {}, div("bs-confusion", grid, mistakes, scoresTable(scores)), this.#examples);
  }

  /** Builds the matrix. One with many classes scrolls beneath its labels, and the list of mistakes serves the keyboard. */
  #matrix(classes, cells) {
    const isSmall = classes.length <= MAX_NUMBERED;
    const totals = classes.map(() => 0);
    for (const { actual, count } of cells) totals[actual] += count;
    const square = (cell) => {
      const title = `${cell.title}: ${cell.count}`;
      const element = button(isSmall ? cell.count : "", () => this.#choose(cell), { title, ariaLabel: title, tabIndex: isSmall ? 0 : -1 });
      const strength = 0.12 + 0.6 * Math.sqrt(cell.count / totals[cell.actual]);
      element.style.background = `rgb(${cell.actual === cell.predicted ? "44 168 107" : "225 87 89"} / ${strength})`;
      element.style.gridArea = `${cell.actual + 1} / ${cell.predicted + 1}`;
      return element;
    };
    const labels = (side) => div(`bs-${side}`, ...classes.map((name) => el("span", { title: name }, name)));
    const inOrder = cells.toSorted((a, b) => a.actual - b.actual || a.predicted - b.predicted);
    const top = el("div", {}, el("small", {}, "actual ↓ predicted →"), labels("predicted"));
    const matrix = div(isSmall ? "bs-matrix" : "bs-matrix bs-dense", top, el("div", {}, labels("actual"), div("bs-cells", ...inOrder.map(square))));
    matrix.style.setProperty("--classes", classes.length);
    matrix.onscroll = () => (this.#scrolled = [matrix.scrollLeft, matrix.scrollTop]);
    requestAnimationFrame(() => matrix.scrollTo(...this.#scrolled));
    return matrix;
  }

  #commonMistakes(cells) {
    const wrong = cells.filter(({ actual, predicted }) => actual !== predicted).sort((a, b) => b.count - a.count);
    const row = (cell) => [cell.count, link(cell.title, () => this.#choose(cell))];
    return table(["", "most common mistakes"], wrong.slice(0, MAX_LISTED).map(row));
  }

  #choose(cell) {
    this.#open(cell);
    this.#examples.scrollIntoView({ block: "nearest" });
  }

  #open(cell) {
    this.#chosen = cell?.title;
    if (!cell) return this.#examples.replaceChildren(span("bs-faint", "Click a cell to see its examples."));
    const row = ({ sample, text }) => tableRow("td", [sampleLink({ sample }, this.openSample), text]);
    const shown = cell.examples.length < cell.count ? `the first ${cell.examples.length} of ${cell.count}` : cell.count;
    this.#examples.replaceChildren(bold(`${cell.title}: ${shown}`), el("table", {}, ...cell.examples.map(row)));
  }
}

function scoresTable(scores) {
  const row = ([name, { precision, recall, f1, support }]) => [name, ...[precision, recall, f1].map((score) => score.toFixed(2)), support];
  return div("bs-scores", table(["", "precision", "recall", "F1", "count"], Object.entries(scores).map(row)));
}
