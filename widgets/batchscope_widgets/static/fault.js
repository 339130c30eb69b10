// A fault, with buttons that lead to its cause.

/** `actions` are buttons of the run's own, which come before those of the inspectors. */
function faultCard(fault, inspectors, actions = []) {
  const { headline, severity, rows, picture, traceback, step, samples, stage, against, inModel } = fault;
  const line = ([label, text], i) => {
    const sample = label === "sample" && inspectors && samples[i];
    const content = sample ? button(text, () => inspectors.leadTo("reader", { step, sample, stage }), { className: "bs-source" }) : text;
    return el("tr", {}, el("th", {}, label), el("td", {}, content));
  };
  const [sample] = samples;
  const looks = [];
  if (inspectors && (sample || step !== null)) {
    looks.push(button("Open in the reader", () => inspectors.leadTo("reader", { step, sample, stage })));
  }
  if (inspectors && inModel && step !== null) {
    looks.push(button("Open in shapes", () => inspectors.leadTo("shapes", { step, against })));
  }
  const image = picture ? [el("img", { src: `data:image/jpeg;base64,${picture}`, alt: "The sample to blame" })] : [];
  const card = el(
    "div",
    { className: "bs-fault", role: "alert" },
    el("b", {}, headline),
    el("div", { className: "bs-fault-body" }, el("table", {}, ...rows.map(line)), ...image),
    toolbar(...actions, ...looks),
    el("details", { hidden: !traceback }, el("summary", {}, "Traceback"), el("pre", {}, traceback)),
  );
  card.dataset.severity = severity;
  return card;
}
