// The top of the dashboard: the run's state, its buttons, its progress and its fault.

const LONG_WAIT = 10; // seconds

/** A box for the learning rate. What is typed stays in it until a press takes it along. */
class RateBox {
  #isTyped = false;
  #rate = null;
  input = el("input", { type: "text", inputMode: "decimal", title: "Type a learning rate. Enter, Step and Resume set it, and Escape drops it." });

  constructor(onSubmit) {
    this.input.oninput = () => this.input.classList.toggle("bs-typed", (this.#isTyped = true));
    this.input.onkeydown = onKeys({ Enter: onSubmit, Escape: () => this.take() });
  }

  show(rate) {
    this.#rate = rate;
    const text = rate === null ? "" : formatNumber(rate);
    if (this.#isTyped || this.input.value === text) return;
    const { selectionStart, selectionEnd, value } = this.input;
    this.input.value = text;
    if (selectionEnd && selectionEnd - selectionStart === value.length && this.input.matches(":focus")) this.input.select(); // it is about to be typed over
  }

  take() {
    const typed = this.#isTyped ? this.input.value : "";
    this.input.classList.toggle("bs-typed", (this.#isTyped = false));
    this.show(this.#rate);
    return typed;
  }
}

/** Builds the line that shows an evaluation's progress, or how long a step has taken if that is long. */
function waitLine(signal) {
  const [text, bar, seconds] = [el("span"), el("progress"), span("bs-faint")];
  const element = div("bs-evaluation", text, bar, seconds);
  let [status, since] = [{}, 0];

  function draw() {
    const [words = "", done = 0, batches = 0] = status.evaluation ?? [];
    const waited = Math.round((performance.now() - since) / 1000);
    element.hidden = status.state !== "running" || !(words || waited >= LONG_WAIT);
    setText(text, words);
    Object.assign(bar, { hidden: !batches, max: batches || 1, value: done });
    setText(seconds, waited >= (words ? 2 : LONG_WAIT) ? `${waited} s since the last step` : "");
  }

  const timer = setInterval(draw, 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
  function update(next) {
    if (next.step !== status.step || next.state !== status.state) since = performance.now();
    status = next;
    draw();
  }
  return { element, update };
}

/** Builds the state, the buttons, the progress bar and the fault card, and the function that updates them. */
function header(model, inspectors, diagnoseButton, signal) {
  const rate = new RateBox(() => press(""));
  const press = (name) => model.send(name === "pause" ? { press: name } : { press: name, rate: rate.take() });
  const [state, name, place] = [span("bs-state"), el("b", { className: "bs-name" }), span("bs-place")];
  const toggle = el("button", { className: "bs-primary", onclick: () => press(toggle.textContent === "Pause" ? "pause" : "resume") });
  const step = button("Step", () => press("step"), { title: "Train one step" });
  const controls = span("bs-controls", label("Learning rate", rate.input), step, toggle);
  const [bar, facts, wait] = [el("progress"), div("bs-facts"), waitLine(signal)];
  const [refusal, hint, news] = ["alert", "status", null].map((role) => el("div", { className: "bs-hint", role }));
  const [fault, ranks] = [el("div"), el("table", { className: "bs-ranks" })];
  let shownFault = "";

  function showFault({ fault: found, controls, isDriven, inspects }) {
    const canAct = controls && isDriven; // a loop that has raised is over
    const key = JSON.stringify([found, canAct, inspects]);
    if (key === shownFault) return; // or an unfolded traceback would fold
    shownFault = key;
    if (!found) return redraw(fault);
    const actions = [
      button("Skip and carry on", () => press("skip"), { className: "bs-primary", hidden: !found.samples.length }),
      button("Retry", () => press("resume")),
      button("Debug", () => inspectors.debug("debug_fault"), { hidden: found.isLethal }),
    ];
    redraw(fault, faultCard(found, inspects ? inspectors : null, canAct ? actions : []));
  }

  function update(status) {
    state.dataset.state = status.state;
    [name.title, controls.hidden] = [status.folder, !status.controls];
    rate.input.disabled = status.state === "finished" || !status.setsLr;
    [toggle.disabled, step.disabled] = [!status.canToggle, !status.canStep];
    rate.show(status.lr);
    wait.update(status);
    Object.assign(bar, { hidden: !status.hasEnd, max: status.steps, value: status.step });
    facts.replaceChildren(
      ...status.facts.map(([number, meaning]) => el("span", {}, bold(number), ` ${meaning}`)),
      span("bs-hardware", status.hardware),
    );
    ranks.replaceChildren(...status.ranks.map((row, i) => Object.assign(tableRow(i ? "td" : "th", row), { className: row[6] ? "bs-error" : "" })));
    showFault(status);
    for (const [key, element] of Object.entries({ label: state, name, place, toggle, refusal, hint, news })) setText(element, status[key]);
  }

  const top = div("bs-top", state, name, place, span("bs-buttons", diagnoseButton, controls));
  return { element: el("div", {}, top, bar, facts, wait.element, ranks, refusal, hint, news, fault), update };
}
