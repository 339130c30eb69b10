// The widget that shows an inspector as a cell's value.

export default defineWidget((model, root, signal) => {
  const inspectors = new Inspectors(model, signal, model.get("initial").tabs);
  root.classList.add("bs-panel");
  root.append(inspectors.element);
  follow(model, "initial", (initial) => inspectors.show(initial), signal);
});
