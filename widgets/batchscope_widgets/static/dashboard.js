// The dashboard. widget.py joins the scripts that it needs into one module, this one last.

const POLL_EVERY = 1000; // ms, for a run that another process trains

function header(model, inspectors) {
  const press = (name, value) => model.send({ press: name, value });
  const state = el("span", { className: "bs-state" });
  const place = el("span", { className: "bs-place" });
  const toggle = el("button", { className: "bs-primary", onclick: () => press(toggle.textContent === "Pause" ? "pause" : "resume") });
  const step = el("button", { onclick: () => press("step"), title: "Train one step" }, "Step");
  const rate = el("input", { type: "text", inputMode: "decimal", title: "Type a rate, then press Enter" });
  rate.onkeydown = ({ key }) => {
    if (key === "Enter") press("rate", rate.value);
    if (key === "Enter" || key === "Escape") rate.blur();
  };
  rate.onblur = () => update(model.get("status"));
  const controls = el("span", { className: "bs-controls" }, el("label", {}, "Rate", rate), step, toggle);
  const bar = el("progress");
  const facts = el("div", { className: "bs-facts" });
  const hint = el("div", { className: "bs-hint", role: "status" });
  const news = el("div", { className: "bs-hint" });
  const [fault, ranks] = [el("div"), el("table", { className: "bs-ranks" })];
  let shownFault = "";

  function showFault({ fault: found, controls, isDriven, inspects }) {
    const canAct = controls && isDriven; // a loop that has raised is over
    const key = JSON.stringify([found, canAct]);
    if (key === shownFault) return; // or an unfolded traceback would fold
    shownFault = key;
    if (!found) return fault.replaceChildren();
    const actions = [
      button("Skip and carry on", () => press("skip"), { className: "bs-primary", hidden: !found.samples.length }),
      button("Retry", () => press("resume")),
      button("Debug", () => inspectors.debug("debug_fault"), { hidden: found.isLethal }),
    ];
    fault.replaceChildren(faultCard(found, inspects ? inspectors : null, canAct ? actions : []));
  }

  function update(status) {
    state.textContent = status.label;
    state.dataset.state = status.state;
    place.textContent = status.place;
    controls.hidden = !status.controls;
    toggle.textContent = { running: "Pause", ready: "Start" }[status.state] ?? "Resume";
    rate.disabled = status.state === "finished" || !status.isDriven;
    toggle.disabled = status.state === "finished" || status.state === "faulted";
    step.disabled = toggle.disabled || status.state === "running";
    if (!rate.matches(":focus")) rate.value = status.lr === null ? "" : formatNumber(status.lr);
    Object.assign(bar, { max: status.steps, value: status.step });
    facts.replaceChildren(
      ...status.facts.map(([figure, meaning]) => el("span", {}, el("b", {}, figure), ` ${meaning}`)),
      el("span", { className: "bs-hardware" }, status.hardware),
    );
    ranks.replaceChildren(...status.ranks.map((row, i) => Object.assign(tableRow(i ? "td" : "th", row), { className: row[6] ? "bs-error" : "" })));
    showFault(status);
    for (const [element, text] of [[hint, status.hint], [news, status.news]]) {
      if (element.textContent !== text) element.textContent = text; // or a selection would be lost
      element.hidden = !text;
    }
  }

  const top = el("div", { className: "bs-top" }, state, place, controls);
  return { element: el("div", {}, top, bar, facts, ranks, hint, news, fault), update };
}

function exhibit({ caption, text, png, table }, confusion) {
  const picture = () => el("img", { src: `data:image/png;base64,${png}`, alt: caption });
  const content = table ? confusion.draw(table) : png ? picture() : el("pre", {}, text);
  return el("figure", {}, el("figcaption", {}, caption), content);
}

/** Asks again only once it has had an answer, so that questions don't pile up behind a busy kernel. */
function poll(model, signal) {
  let isAnswered = true;
  listen(model, "msg:custom", () => (isAnswered = true), signal);
  const timer = setInterval(() => {
    const { follows, state } = model.get("status");
    if (!follows || !isAnswered || state === "finished" || document.hidden) return;
    isAnswered = false;
    model.send({ ask: "news" });
  }, POLL_EVERY);
  signal.addEventListener("abort", () => clearInterval(timer));
}

export default () => {
  const curves = new Curves(); // one copy, however many cells show this run

  function initialize({ model }) {
    curves.takeOutline(model.get("outline"));
    model.on("change:outline", () => curves.takeOutline(model.get("outline")));
    model.on("msg:custom", (parcel, buffers) => {
      if (!parcel.series) return;
      curves.takeParcel(parcel, buffers);
      if (parcel.status) model.set("status", parcel.status);
    });
    model.send({ ask: "everything" });
  }

  function render({ model, el: host }) {
    const life = new AbortController();
    const inspectors = new Inspectors(model, life.signal, undefined, "Click the curve to look inside a step");
    const top = header(model, inspectors);
    const charts = new Charts(curves, life.signal, (step) => inspectors.element.hidden || inspectors.select(step));
    inspectors.addEventListener("select", () => charts.mark(inspectors.place.step));
    const exhibits = el("div", { className: "bs-exhibits" });
    const [confusion, ask] = [new ConfusionView(inspectors), askBox(inspectors.kernel)];
    const painters = {
      status: (status) => {
        top.update(status);
        charts.follow(status);
        inspectors.element.hidden = !status.inspects;
        ask.hidden = !status.answers;
      },
      exhibits: (shown) => exhibits.replaceChildren(...shown.map((each) => exhibit(each, confusion))),
    };
    for (const [name, paint] of Object.entries(painters)) {
      paint(model.get(name));
      listen(model, `change:${name}`, () => paint(model.get(name)), life.signal);
    }
    poll(model, life.signal);
    const parts = [top.element, charts.element, inspectors.element, charts.smallOnes, ask, exhibits];
    host.append(el("div", { className: "bs-dashboard" }, ...parts));
    return () => life.abort();
  }

  return { initialize, render };
};
