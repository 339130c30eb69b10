// The batch view: a grid of samples.

function depiction({ pictures, text, chips }, alt) {
  return [
    ...pictures.map((src) => el("img", { src, alt })),
    ...(chips.length ? [el("div", { className: "bs-chips" }, ...chips.map(tokenChip))] : []),
    ...text.map((line) => el("div", { className: "bs-field" }, line)),
  ];
}

/** Beneath a token stands its id or its tag and, where that differs, the model's. */
function tokenChip({ text, mark, note, guess }) {
  const chip = el("span", { className: "bs-chip", title: mark }, text.trim() || "␣");
  chip.dataset.mark = mark;
  if (note) chip.append(el("small", {}, note));
  if (guess && guess !== note) chip.append(el("small", { className: note && "bs-error", title: "The model's tag" }, guess));
  return chip;
}

/** A file's name, or its name and line, without its folders. */
const shortSource = (source) => source.split(/[\\/]/).at(-1);

const pageButtons = (page, pages, turnTo) => [
  button("‹", () => turnTo(page - 1), { disabled: page === 0, ariaLabel: "Previous page" }),
  ` page ${page + 1} of ${pages} `,
  button("›", () => turnTo(page + 1), { disabled: page + 1 === pages, ariaLabel: "Next page" }),
];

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
    this.#pager.replaceChildren(...pageButtons(page, pages, (other) => this.#turnTo(other)));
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
