// The widget that shows a run's live dashboard. assets.py lists the scripts that are joined in front of this one.

// What replaces these parts of the status when the kernel has gone.
const DISCONNECTED = {
  ...{ state: "disconnected", label: "disconnected", facts: [], evaluation: null, hint: "", refusal: "" },
  ...{ controls: false, canDismiss: false, inspects: false, answers: false, follows: false, isBlocked: true },
};

const statusOf = (model) => ({ ...model.get("status"), ...(model.get("disconnected") && DISCONNECTED) });

/** Builds a confusion matrix, a picture or a text that an evaluation returned. */
function exhibit({ caption, note, text, picture, table: matrix }, confusion) {
  const content = matrix ? confusion.draw(matrix) : picture ? img(picture, caption) : el("pre", {}, text);
  return figure(caption, div("bs-faint", note), content);
}

/** The horizontal axis of a run's charts. */
const stepAxis = (model) => ({
  end: () => Math.max(statusOf(model).step - 1, 10),
  nameOf: (step) => `step ${formatStep(step)} · epoch ${formatStep(Math.floor(step / statusOf(model).stepsPerEpoch) + 1)}`,
  isWhole: () => true,
});

export default () => {
  const curves = new Curves(); // one copy, however many cells show this run

  function start(model) {
    curves.applyPreview(model.get("preview"));
    model.on("change:preview", () => curves.applyPreview(model.get("preview")));
    model.on("msg:custom", (update, buffers) => {
      if (!update.series) return;
      curves.applyUpdate(update, buffers);
      if (update.status) model.set("status", update.status);
    });
    model.send({ ask: "everything" });
  }

  function build(model, root, signal) {
    const inspectors = new Inspectors(model, signal, ["batch", "shapes", "reader", "layers"], "Click the curve to look inside a step");
    const findings = findingsView(model, inspectors);
    const top = header(model, inspectors, findings.button, signal);
    const charts = new Charts(curves, signal, stepAxis(model), { onPick: (step) => inspectors.canReplay && inspectors.select(step) });
    inspectors.onMove = charts.select.bind(charts);
    const openSample = (sample) => inspectors.canReplay && inspectors.navigateTo("reader", { step: null, sample });
    const exhibits = div("bs-exhibits");
    const [confusion, ask] = [new ConfusionView(openSample), askModelBox(inspectors.kernel)];

    function update() {
      const status = statusOf(model);
      for (const part of [top, findings, ask, inspectors]) part.update(status);
      charts.redraw();
    }

    for (const trait of ["status", "disconnected", "findings", "diagnosis"]) follow(model, trait, update, signal);
    follow(model, "marks", (marks) => charts.showMarks(marks), signal);
    follow(model, "exhibits", (shown) => redraw(exhibits, ...shown.map((each) => exhibit(each, confusion))), signal);
    pollForNews(model, () => statusOf(model).follows && statusOf(model).state !== "finished", signal);
    inspectors.layers.follow(() => statusOf(model).step, signal);
    root.append(top.element, findings.element, charts.element, inspectors.element, charts.smallCharts, ask.element, exhibits);
  }

  return defineWidget(build, start);
};
