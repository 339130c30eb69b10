// The dashboard's findings, and its Diagnose button with the report.

/** Builds the button and the area beneath the run's status, and the function that updates them. */
function findingsView(model, inspectors) {
  const diagnose = button("Diagnose", () => model.send({ diagnosis: model.get("diagnosis").progress ? "stop" : "start" }), {
    title: "Look for why the model does not learn, with experiments that leave the run as it was",
  });
  const close = button("Close the report", () => model.send({ diagnosis: "close" }));
  const hint = el("div", { className: "bs-hint", role: "status" });
  const [cards, reportArea] = [div("bs-findings"), el("div")];
  const shown = new Map();

  /** Draws an area again only if its content has changed, or it would fold and lose a selection. */
  function draw(area, content, build) {
    const key = JSON.stringify(content);
    if (shown.get(area) !== key) redraw(area, ...build());
    shown.set(area, key);
  }

  function update({ canDismiss, inspects, isBlocked, step }) {
    const { progress, note, report } = model.get("diagnosis");
    const [findings, links] = [model.get("findings"), inspects ? inspectors : null];
    setText(diagnose, isBlocked ? "" : progress ? "Stop diagnosing" : "Diagnose");
    diagnose.disabled = !step;
    setText(hint, isBlocked ? "" : progress || note);
    const dismiss = ({ kind }) => button("Dismiss", () => model.send({ press: "dismiss", value: kind }), { title: `Stop looking for findings of the kind "${kind}"` });
    draw(cards, [findings, canDismiss, inspects], () => findings.map((each) => faultCard(each, links, canDismiss ? [dismiss(each)] : [])));
    draw(reportArea, [report, inspects, isBlocked], () => (report ? [reportView(report, links, isBlocked ? [] : [close])] : []));
  }

  return { button: diagnose, element: el("div", {}, hint, cards, reportArea), update };
}
