// The Reader tab, which is the reader debugger: one sample, before and after one stage.

/** Steps one sample through reading, each transform and collation. */
class ReaderTab {
  title = "Reader";
  #shown = null;
  #samples = el("select", { ariaLabel: "Sample", onchange: () => this.#ask("go", { sample: this.#samples.selectedIndex }) });
  #index = numberInput(() => this.#ask("go", { step: Number(this.#index.value) }));
  #indexLabel = label("Sample", this.#index);
  #back = button("Back", () => this.#moveBy(-1));
  #next = button("Next", () => this.#moveBy(1));
  #asTrained = button("As trained", () => this.#ask("redraw", { seed: 0 }));
  #stages = div("bs-stages");
  #changes = el("ul", { className: "bs-changes" });
  #sides = div("bs-sides");
  #profile = div("bs-profile");

  constructor(inspectors) {
    this.inspectors = inspectors;
    const tools = span(
      "bs-right",
      this.#asTrained,
      button("Try another seed", () => this.#ask("redraw"), { title: "Augment this sample again, with another seed" }),
      button("Run until error", () => this.#ask("until")),
      button("Step into", () => inspectors.debug("debug"), { title: "Run this stage under pdb" }),
      button("Profile", () => inspectors.ask({ paint: (profile) => this.#paintProfile(profile) }, "profile")),
    );
    const toolbar = div("bs-toolbar", this.#indexLabel, this.#samples, this.#back, this.#next, tools);
    this.element = el("div", {}, toolbar, this.#stages, this.#changes, this.#sides, this.#profile);
  }

  load(place, { step = place.step, sample = null, stage = this.#shown?.stages[this.#shown.position].name } = {}) {
    return this.#ask("reader", { step, sample, stage });
  }

  paint(shown) {
    const { samples, row, index, draws, stages, position, failed, changes, sides } = (this.#shown = shown);
    this.#samples.replaceChildren(...samples.map(([source, name]) => el("option", { title: source }, name)));
    this.#samples.selectedIndex = row;
    [this.#indexLabel.hidden, this.#index.value] = [index === null, index];
    [this.#back.ariaDisabled, this.#next.ariaDisabled] = [position === 0, position === stages.length - 1]; // `disabled` would drop the focus
    this.#asTrained.hidden = !draws;
    redraw(this.#stages, ...stages.map((stage, i) => this.#chip(stage, i, i === position)));
    this.#changes.replaceChildren(...changes.map((line) => el("li", {}, line)));
    this.#changes.classList.toggle("bs-error", failed);
    this.#sides.replaceChildren(...sides.map(([caption, side]) => figure(caption, ...depiction(side, caption))));
  }

  /** It counts from the stage that was asked for last, so that no quick click is lost. */
  #moveBy(stages) {
    if (!this.#shown) return;
    this.#shown.position = clamp(this.#shown.position + stages, 0, this.#shown.stages.length - 1);
    this.#ask("go", { stage: this.#shown.position });
  }

  #ask(question, details) {
    return this.inspectors.ask(this, question, details);
  }

  #chip({ name, title, ms, failed }, index, isCurrent) {
    const chip = button(name, () => this.#ask("go", { stage: index }), { title, ariaCurrent: isCurrent });
    if (ms) chip.append(el("small", {}, ` ${Number(ms.toPrecision(2))} ms`));
    chip.classList.toggle("bs-failed", failed);
    return chip;
  }

  #paintProfile({ stages, summary }) {
    const max = Math.max(...stages.map(([, seconds]) => seconds));
    const row = ([name, value]) => [name, el("progress", { max, value }), `${(value * 1000).toFixed(2)} ms`];
    this.#profile.replaceChildren(labelledTable(stages.map(row)), summary);
  }
}
