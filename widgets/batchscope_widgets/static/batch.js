// The batch view: a grid of samples.

function depiction({ pictures, text }, alt) {
  return [...pictures.map((src) => el("img", { src, alt })), ...text.map((line) => el("div", { className: "bs-field" }, line))];
}

/** A file's name, or its name and line, without its folders. */
const shortSource = (source) => source.split(/[\\/]/).at(-1);

class BatchTab {
  title = "Batch";
  #about = el("span", { className: "bs-faint" });
  #byLoss = el("input", { type: "checkbox", checked: true, onchange: () => this.#turnTo(0) });
  #pager = el("span", { className: "bs-right" });
  #grid = el("div", { className: "bs-grid" });
  element = el("div", {}, toolbar(el("label", {}, this.#byLoss, "Highest loss first"), this.#about, this.#pager), this.#grid);

  constructor(inspectors) {
    this.inspectors = inspectors;
  }

  load(place) {
    return this.inspectors.ask(this, "batch", { ...place, by_loss: this.#byLoss.checked });
  }

  paint({ about, cards, page, pages, lacksLosses, step }) {
    this.#about.textContent = lacksLosses ? "Working out each sample's loss…" : about;
    this.#grid.replaceChildren(...cards.map((card) => this.#card(card, step)));
    this.#pager.hidden = pages < 2;
    this.#pager.replaceChildren(
      button("‹", () => this.#turnTo(page - 1), { disabled: page === 0, ariaLabel: "Previous page" }),
      ` page ${page + 1} of ${pages} `,
      button("›", () => this.#turnTo(page + 1), { disabled: page + 1 === pages, ariaLabel: "Next page" }),
    );
    if (lacksLosses) return this.#turnTo(page, { quietly: true });
  }

  #turnTo(page, options) {
    return this.inspectors.ask(this, "page", { page, by_loss: this.#byLoss.checked, with_losses: true }, options);
  }

  #card({ sample, loss, drawn, ...shown }, step = null) {
    const open = () => this.inspectors.open("reader", { step, sample });
    const name = button(shortSource(sample.source), open, { className: "bs-source", title: `Step through ${sample.source}` });
    const mixed = el("div", { className: "bs-field", title: drawn.join("\n") }, `+ ${drawn.map(shortSource).join(", ")}`);
    const caption = el("figcaption", {}, name, el("b", { title: "This sample's loss" }, loss ?? ""));
    return el("figure", { className: "bs-card" }, caption, ...depiction(shown, sample.source), ...(drawn.length ? [mixed] : []));
  }
}
