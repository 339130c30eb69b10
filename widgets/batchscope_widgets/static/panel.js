// An inspector as a cell's value.

export default {
  initialize: sayHello,
  render({ model, el: host }) {
    const life = new AbortController();
    const inspectors = new Inspectors(model, life.signal, model.get("opening").tabs);
    host.append(el("div", { className: "bs-dashboard bs-panel" }, inspectors.element));
    inspectors.show(model.get("opening"));
    listen(model, "change:opening", () => inspectors.show(model.get("opening")), life.signal);
    return () => life.abort();
  },
};
