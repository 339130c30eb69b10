// The Batch tab: a grid of samples. Other views draw samples with its helpers.

/** Builds the elements for a sample's pictures, tokens and text. */
function depiction({ pictures, text, chips, tokens }, alt) {
  return [
    ...pictures.map((src) => img(src, alt)),
    chips.length ? div("bs-chips", ...chips.map(tokenChip)) : "",
    tokens ? runningText(tokens) : "",
    ...text.map((line) => div("bs-field", line)),
  ];
}

/** Builds a token above its id or its tag and, where that differs, the model's. */
function tokenChip({ text, mark, note, guess }) {
  const chip = el("span", { className: "bs-chip", title: mark }, text.trim() || "␣");
  chip.dataset.mark = mark;
  if (note) chip.append(el("small", {}, note));
  if (guess && guess !== note) chip.append(el("small", { className: note && "bs-error", title: "The model's tag" }, guess));
  return chip;
}

/** Builds a sequence as text. The line below it tells of the token that is hovered, or reached by the arrow keys. */
function runningText(tokens) {
  const spans = tokens.map(([text, className, shade]) => {
    const token = el("span", { className }, text);
    if (shade) token.style.setProperty("--shade", shade);
    return token;
  });
  const text = div("bs-tokens");
  for (const token of spans) text.append(token);
  const places = [...tokens.keys()].filter((place) => tokens[place][3]);
  if (!places.length) return text;
  const readout = el("div", { className: "bs-token-readout", role: "status" }, "Underlined tokens are trained, and redder for a higher loss. Hover over one.");
  let current = -1;
  const show = (index) => {
    if (!(index in places)) return;
    spans[places[current]]?.classList.remove("bs-current");
    const [word, , , tooltip] = tokens[places[(current = index)]];
    spans[places[index]].classList.add("bs-current");
    readout.replaceChildren(bold(word.trim() || "␣"), ` ${tooltip.replaceAll("\n", " · ")}`);
  };
  const move = (by) => () => {
    show(current + by);
    spans[places[current]]?.scrollIntoView({ block: "nearest" });
  };
  Object.assign(text, { tabIndex: 0, ariaLabel: "Tokens", onkeydown: onKeys({ ArrowRight: move(1), ArrowLeft: move(-1) }) });
  text.addEventListener("mouseover", ({ target }) => show(places.indexOf(spans.indexOf(target))));
  return el("div", {}, text, readout);
}

/** A file's name, or its name and line, without its folders. */
const shortSource = (source) => source.split(/[\\/]/).at(-1);

/** A sample's name, as a link that calls `open` with the sample. */
const sampleLink = ({ sample, name = shortSource(sample.source) }, open, properties) =>
  link(name, () => open(sample), { title: sample.source, ...properties });

/** Builds a sample's loss over the epochs. */
const lossHistory = ({ picture, text }) => div("bs-history", picture ? img(picture, "Its loss over the epochs") : "", div("bs-field", text));

/** Builds a button that asks the kernel for a sample's history, and adds that to its card. */
function historyButton(kernel, sample) {
  async function toggle({ currentTarget }) {
    const card = currentTarget.closest(".bs-card");
    const shown = card.querySelector(".bs-history");
    if (shown) return shown.remove();
    const history = await kernel.ask("history", { sample }).catch(({ message }) => ({ text: message }));
    if (!card.querySelector(".bs-history")) card.append(lossHistory(history));
  }
  return button("history", toggle, { className: "bs-history-button", title: "Its loss over the epochs" });
}

/** Builds a sample's card in a grid. `name` is its link, and `tool` goes beside that. */
function sampleCard(name, { sample, loss, drawn = [], ...shown }, tool = "") {
  const mixed = el("div", { className: "bs-field", title: drawn.join("\n") }, `+ ${drawn.map(shortSource).join(", ")}`);
  const caption = el("figcaption", {}, name, tool, loss ? el("b", { title: "This sample's loss" }, loss) : "");
  return el("figure", { className: "bs-card" }, caption, ...depiction(shown, sample.source), drawn.length ? mixed : "");
}

const pageButtons = (page, pages, showPage) => [
  button("‹", () => showPage(page - 1), { disabled: page === 0, ariaLabel: "Previous page" }),
  ` page ${page + 1} of ${pages} `,
  button("›", () => showPage(page + 1), { disabled: page + 1 === pages, ariaLabel: "Next page" }),
];

/** Shows one page of a batch or a ranking. A sample's name opens it in the reader. */
class BatchTab {
  title = "Batch";
  #about = span("bs-faint");
  #byLoss = el("input", { type: "checkbox", checked: true, onchange: () => this.#showPage(0) });
  #pager = span("bs-right");
  #grid = div("bs-grid");
  element = el("div", {}, div("bs-toolbar", label(this.#byLoss, "Highest loss first"), this.#about, this.#pager), this.#grid);

  constructor(inspectors) {
    this.inspectors = inspectors;
  }

  load(place) {
    return this.inspectors.ask(this, "batch", { ...place, weights: this.inspectors.weights, by_loss: this.#byLoss.checked });
  }

  paint({ about, cards, page, pages, lossesPending, hasHistories, step = null }) {
    const open = (sample) => this.inspectors.open("reader", { step, sample });
    const name = (card) => sampleLink(card, open, { title: `Step through ${card.sample.source}` });
    const tool = ({ sample }) => (hasHistories && sample.split === "train" ? historyButton(this.inspectors.kernel, sample) : "");
    this.#about.textContent = lossesPending ? "Computing each sample's loss…" : about;
    redraw(this.#grid, ...cards.map((card) => sampleCard(name(card), card, tool(card))));
    this.#pager.hidden = pages < 2;
    redraw(this.#pager, ...pageButtons(page, pages, (other) => this.#showPage(other)));
    if (lossesPending) return this.#showPage(page, { quietly: true });
  }

  #showPage(page, options) {
    return this.inspectors.ask(this, "page", { page, by_loss: this.#byLoss.checked, with_losses: true }, options);
  }
}
