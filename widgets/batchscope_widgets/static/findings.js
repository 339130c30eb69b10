// What `bs.check` found.

export default {
  render({ model, el: host }) {
    const life = new AbortController();
    const inspectors = new Inspectors(model, life.signal, ["reader"]);
    const cards = model.get("faults").map((fault) => faultCard(fault, inspectors));
    inspectors.element.hidden = true;
    host.append(el("div", { className: "bs-dashboard" }, el("b", {}, model.get("title")), ...cards, inspectors.element));
    inspectors.addEventListener("lead", () => (inspectors.element.hidden = false));
    return () => life.abort();
  },
};
