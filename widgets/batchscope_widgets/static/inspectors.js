// The inspectors, as tabs. Three of them share one step, and the Layers tab shows the whole run.

const MIN_FOLLOW_GAP = 1000; // ms
const FOLLOW_SHARE = 0.1; // of the kernel's time, which training would otherwise have

/** The tab bar and the step selector. */
class Inspectors {
  place = { step: null, part: 0 };
  onMove = null; // is called with the step when that changes
  #current = null;
  #canReplay = true;
  #questions = 0;
  #tabs;
  #buttons = {};
  #loaded = new Map(); // for each tab, its place and the kernel's answer
  #revision = null;
  #step = numberInput(() => this.#step.value !== "" && this.select(Number(this.#step.value)));
  #part = el("select", { ariaLabel: "Micro-batch", hidden: true, onchange: () => this.select(this.place.step, this.#part.selectedIndex) });
  #follow = checkbox();
  #ownWeights = checkbox();
  #weightsChoice = el("label", { title: "Replay from the checkpoint before this step, in place of using the current weights", hidden: true }, this.#ownWeights, "Weights of this step");
  #stepper = el(
    "span",
    { className: "bs-right", hidden: true },
    button("‹", () => this.select(Math.max(this.place.step - 1, 0)), { ariaLabel: "Previous step" }),
    label("Step", this.#step),
    button("›", () => this.select(this.place.step + 1), { ariaLabel: "Next step" }),
    this.#part,
    this.#weightsChoice,
    el("label", { title: "Show the newest step while the run trains" }, this.#follow, "Follow"),
  );
  #notices = el("div", { role: "status" });
  #error = el("div", { className: "bs-hint bs-failure", role: "alert", hidden: true });
  #body = el("div", { className: "bs-tab", role: "tabpanel" });

  constructor(model, signal, names = ["batch", "shapes", "reader"], hint = "") {
    [this.kernel, this.layers] = [new Kernel(model, signal), new LayersTab(this, signal)];
    this.#tabs = { batch: new BatchTab(this), shapes: new ShapesTab(this), reader: new ReaderTab(this), layers: this.layers };
    for (const name of names) {
      const toggle = () => (hint && this.#current === name ? this.#switchTo(null) : this.open(name));
      this.#buttons[name] = button(this.#tabs[name].title, toggle, { role: "tab" });
    }
    this.hint = span("bs-faint bs-right", hint);
    const bar = el("div", { className: "bs-tabs", role: "tablist" }, ...Object.values(this.#buttons), this.hint, this.#stepper);
    this.element = div("bs-inspectors", bar, this.#error, this.#notices, debugConsole(model, signal), this.#body);
    this.#step.onfocus = () => (this.#follow.checked = false); // or what is typed would be overwritten
    this.#follow.onchange = () => this.#followNewestStep(signal);
    this.#ownWeights.onchange = () => {
      this.#loaded.clear();
      this.select(this.place.step, this.place.part);
    };
    listen(model, "msg:custom", ({ progress }) => progress && this.#notices.replaceChildren(div("bs-hint", progress)), signal);
  }

  /** The weights with which the kernel is to run the model. */
  get weights() {
    return this.#ownWeights.checked && !this.#weightsChoice.hidden ? "step" : "current";
  }

  /** Takes in a run's status. Rebuilding a step takes the run's task, and only the Layers tab does without. */
  update({ inspects, replays, isBlocked, revision }) {
    [this.#canReplay, this.element.hidden, this.#weightsChoice.hidden] = [inspects, isBlocked, !replays];
    for (const [name, tab] of Object.entries(this.#buttons)) tab.hidden = !inspects && name !== "layers";
    this.hint.hidden = !inspects || this.#current !== null;
    if (this.#revision === String(revision)) return;
    this.#revision = String(revision);
    this.#loaded.clear();
    if (this.#current) this.open(this.#current);
  }

  get canReplay() {
    return this.#canReplay;
  }

  select(step, part = 0) {
    this.#follow.checked = false;
    this.#moveTo({ step, part });
    this.open(this.#current === "layers" ? "batch" : (this.#current ?? "batch"));
  }

  /** Opens a tab. With `details`, such as a sample or a step, it is loaded anew. */
  open(name, details = null) {
    if (details || name === "layers") this.#follow.checked = false;
    if (details?.step != null && details.step !== this.place.step) this.#moveTo({ step: details.step, part: 0 });
    const tab = this.#tabs[name];
    const { place, result } = this.#loaded.get(tab) ?? {};
    this.#switchTo(name);
    if (details || name === "layers" || place !== JSON.stringify(this.place)) return tab.load(this.place, details ?? {});
    this.#frame(result);
  }

  /** Opens a tab from elsewhere on the page, and brings it into view. */
  async navigateTo(name, details) {
    this.element.hidden = false;
    await this.open(name, details);
    this.element.scrollIntoView({ block: "nearest" });
  }

  /** Starts pdb in the kernel. */
  debug(question) {
    return this.ask({ paint() {} }, question, {}, { quietly: true });
  }

  /** Shows an answer that came without a question. */
  show({ tab, result, error }) {
    this.#switchTo(tab);
    setText(this.#error, error ?? "");
    if (!error) this.#paint(this.#tabs[tab], result);
  }

  /** Asks the kernel, and has `painter` paint the answer unless a newer question has been asked. */
  async ask(painter, question, details, { quietly = false } = {}) {
    const number = ++this.#questions;
    this.#body.ariaBusy = !quietly;
    setText(this.#error, "");
    try {
      const result = await this.kernel.ask(question, details);
      if (number !== this.#questions) return void this.#loaded.delete(painter); // the kernel's side of it has moved on
      this.#body.ariaBusy = false;
      await this.#paint(painter, result);
    } catch (error) {
      if (number !== this.#questions) return;
      this.#body.ariaBusy = this.#follow.checked = false;
      setText(this.#error, error.message);
      const shown = this.#loaded.get(this.#tabs[this.#current]);
      if (shown) this.#moveTo(JSON.parse(shown.place)); // the tab still shows that step
    }
  }

  #paint(painter, result) {
    if (result?.warnings) {
      const { step, part = step === this.place.step ? this.place.part : 0 } = result;
      if (step !== undefined) this.#moveTo({ step, part });
      this.#loaded.set(painter, { place: JSON.stringify(this.place), result });
      this.#frame(result);
    }
    return painter.paint(result);
  }

  /** Shows the step selector and the warnings that go with a tab's content. */
  #frame({ step, parts, warnings }) {
    [this.#stepper.hidden, this.#part.hidden] = [step === undefined, !(parts > 1)];
    this.#part.replaceChildren(...Array.from({ length: parts }, (_, i) => el("option", { selected: i === this.place.part }, `micro-batch ${i}`)));
    this.#notices.replaceChildren(...warnings.map((line) => div("bs-hint", line)));
  }

  #switchTo(name) {
    if (name !== this.#current) {
      const hadFocus = this.#body.contains(document.activeElement);
      this.#body.replaceChildren(name ? this.#tabs[name].element : "");
      if (hadFocus) this.#buttons[name]?.focus({ preventScroll: true });
      this.#questions++; // an answer for the tab that was open is of no use now
      this.#body.ariaBusy = false;
      this.#notices.replaceChildren();
      setText(this.#error, "");
    }
    this.#current = name;
    for (const [each, tab] of Object.entries(this.#buttons)) tab.ariaSelected = each === name;
    this.hint.hidden = name !== null || !this.#canReplay;
    if (name) return;
    [this.#stepper.hidden, this.#follow.checked] = [true, false];
    this.#loaded.clear();
  }

  #moveTo(place) {
    if (place.step !== this.place.step || !this.#step.matches(":focus")) this.#step.value = place.step;
    this.place = place;
    this.onMove?.(place.step);
  }

  async #followNewestStep(signal) {
    const loop = (this.following = {});
    this.#ownWeights.checked = false; // or each step would be replayed
    while (this.#follow.checked && this.following === loop && !signal.aborted) {
      const started = performance.now();
      const step = document.hidden || this.kernel.isBusy ? this.place.step : await this.kernel.ask("newest").catch(() => this.place.step);
      if (this.#follow.checked && step !== this.place.step) await this.#tabs[this.#current].load({ step, part: 0 });
      const gap = Math.max((performance.now() - started) / FOLLOW_SHARE, MIN_FOLLOW_GAP);
      await new Promise((resolve) => setTimeout(resolve, gap));
    }
  }
}
