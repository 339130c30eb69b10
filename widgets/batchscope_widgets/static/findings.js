// What `bs.check` found.

export default {
  initialize: sayHello,
  render({ model, el: host }) {
    const life = new AbortController();
    const inspectors = new Inspectors(model, life.signal, ["reader"]);
    const cards = model.get("faults").map((fault) => faultCard(fault, inspectors));
    const figures = model.get("figures").map((shown) => el("div", { className: "bs-figure" }, ...depiction(shown, "Box sizes against the anchors")));
    inspectors.element.hidden = true;
    host.append(el("div", { className: "bs-dashboard" }, el("b", {}, model.get("title")), ...cards, ...figures, inspectors.element));
    inspectors.addEventListener("lead", () => (inspectors.element.hidden = false));
    return () => life.abort();
  },
};
