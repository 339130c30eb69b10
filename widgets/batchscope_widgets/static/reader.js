// The reader debugger: one sample, before and after one stage.

class ReaderTab {
  title = "Reader";
  #shown = null;
  #samples = el("select", { ariaLabel: "Sample", onchange: () => this.#ask("go", { sample: this.#samples.selectedIndex }) });
  #index = el("input", { type: "number", min: 0, onchange: () => this.#ask("go", { step: Number(this.#index.value) }) });
  #indexLabel = el("label", {}, "Sample", this.#index);
  #back = button("Back", () => this.#ask("go", { stage: this.#shown.position - 1 }));
  #next = button("Next", () => this.#ask("go", { stage: this.#shown.position + 1 }));
  #asTrained = button("As trained", () => this.#ask("redraw", { seed: 0 }));
  #stages = el("div", { className: "bs-stages" });
  #changes = el("ul", { className: "bs-changes" });
  #sides = el("div", { className: "bs-sides" });
  #profile = el("div", { className: "bs-profile" });

  constructor(inspectors) {
    this.inspectors = inspectors;
    const tools = el(
      "span",
      { className: "bs-right" },
      this.#asTrained,
      button("Draw again", () => this.#ask("redraw"), { title: "Read this sample under another seed" }),
      button("Run until error", () => this.#ask("until")),
      button("Step into", () => inspectors.debug("debug"), { title: "Run this stage under pdb" }),
      button("Profile", () => inspectors.ask({ paint: (profile) => this.#paintProfile(profile) }, "profile")),
    );
    this.element = el(
      "div",
      {},
      toolbar(this.#indexLabel, this.#samples, this.#back, this.#next, tools),
      this.#stages,
      this.#changes,
      this.#sides,
      this.#profile,
    );
  }

  load(place, { step = place.step, sample = null, stage = this.#shown?.stages[this.#shown.position].name } = {}) {
    return this.#ask("reader", { step, sample, stage });
  }

  paint(shown) {
    const { samples, row, index, draws, stages, position, changes, note, before, after } = (this.#shown = shown);
    this.#samples.replaceChildren(...samples.map((source) => el("option", { title: source }, shortSource(source))));
    this.#samples.selectedIndex = row;
    [this.#indexLabel.hidden, this.#index.value] = [index === null, index];
    [this.#back.disabled, this.#next.disabled] = [position === 0, position === stages.length - 1];
    this.#asTrained.hidden = !draws;
    this.#stages.replaceChildren(...stages.map((stage, place) => this.#chip(stage, place, place === position)));
    this.#changes.replaceChildren(...[...(note ? [note] : []), ...changes].map((line) => el("li", {}, line)));
    this.#changes.classList.toggle("bs-error", stages[position].failed);
    const side = (name, value) => el("figure", {}, el("figcaption", {}, name), ...depiction(value, name));
    const { title } = stages[position];
    this.#sides.replaceChildren(...(position ? [side(`Before ${title}`, before)] : []), side(`After ${title}`, after));
  }

  #ask(question, details) {
    return this.inspectors.ask(this, question, details);
  }

  #chip({ name, title, ms, failed }, place, isCurrent) {
    const chip = button(name, () => this.#ask("go", { stage: place }), { title, ariaCurrent: isCurrent });
    if (ms) chip.append(el("small", {}, ` ${Number(ms.toPrecision(2))} ms`));
    chip.classList.toggle("bs-failed", failed);
    return chip;
  }

  #paintProfile({ stages, verdict }) {
    const max = Math.max(...stages.map(([, seconds]) => seconds));
    const row = ([name, value]) =>
      el("tr", {}, el("th", {}, name), el("td", {}, el("progress", { max, value })), el("td", {}, `${(value * 1000).toFixed(2)} ms`));
    this.#profile.replaceChildren(el("table", {}, ...stages.map(row)), verdict);
  }
}
