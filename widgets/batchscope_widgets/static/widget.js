// A widget's life cycle: its start, its keyboard, its requests for news, and the end of its kernel.

const KERNEL_GONE = "The kernel has restarted or shut down, so this shows how things stood before. Run the cell again to go on.";

/** Listens to a model's event until `signal` aborts. */
function listen(model, event, listener, signal) {
  model.on(event, listener);
  signal.addEventListener("abort", () => model.off(event, listener));
}

/** Calls `paint` with a trait's value, now and whenever that changes. */
function follow(model, trait, paint, signal) {
  paint(model.get(trait));
  listen(model, `change:${trait}`, () => paint(model.get(trait)), signal);
}

/**
 * Defines an anywidget. `build` fills the element `root`, and `signal` aborts when that is removed.
 * By default it starts with a hello, since any message tells the kernel that this front end can load these scripts.
 */
const defineWidget = (build, start = (model) => model.send({ hello: true })) => ({
  initialize({ model }) {
    keepSavedCopyWhole(model);
    noticeKernelEnd(model);
    start(model);
  },
  render({ model, el: host }) {
    const lifetime = new AbortController();
    const [root, gone] = [el("div", { className: "bs-dashboard", tabIndex: -1 }), el("div", { className: "bs-hint bs-gone", role: "status" })];
    host.append(root);
    root.append(gone);
    keepKeysFromNotebook(root);
    const checkConnection = () => host.classList.contains("jupyter-widgets-disconnected") && model.set("disconnected", true);
    checkConnection();
    listen(model, "comm_live_update", checkConnection, lifetime.signal);
    follow(model, "disconnected", (isGone) => setText(gone, isGone ? KERNEL_GONE : ""), lifetime.signal);
    build(model, root, lifetime.signal);
    return () => lifetime.abort();
  },
});

/** Sets "disconnected", which only the page has. ipywidgets itself notices a restart, but no crash or shutdown. */
function noticeKernelEnd(model) {
  const kernel = model.widget_manager?.kernel;
  const disconnect = () => model.set("disconnected", true);
  kernel?.statusChanged?.connect((_, status) => ["restarting", "autorestarting", "dead"].includes(status) && disconnect());
  kernel?.disposed?.connect(disconnect);
}

/** JupyterLab would take Enter and the arrows for itself. It still gets Escape, and keys such as Shift+Enter. */
function keepKeysFromNotebook(root) {
  const suppress = (isOurs) => root.toggleAttribute("data-lm-suppress-shortcuts", isOurs);
  suppress(true);
  const onKey = ({ key, ctrlKey, metaKey, altKey, shiftKey, type }) =>
    suppress(!(ctrlKey || metaKey || altKey || shiftKey || (key === "Escape" && type === "keydown")));
  // Not as `onkeydown`, whose result of false would cancel the key.
  root.addEventListener("keydown", onKey);
  root.addEventListener("keyup", onKey);
  root.addEventListener("focusin", () => suppress(true));
}

/** Asks for news while `isWanted()`. It waits for each answer, and for longer after a slow one, which training has paid for. */
async function pollForNews(model, isWanted, signal) {
  let onAnswer = null;
  listen(model, "msg:custom", () => onAnswer?.(), signal);
  for (let gap = 1000; !signal.aborted; ) {
    await new Promise((resolve) => setTimeout(resolve, gap));
    if (!isWanted() || document.hidden || model.get("disconnected") || signal.aborted) continue;
    const started = performance.now();
    await new Promise((resolve) => {
      onAnswer = resolve;
      model.send({ ask: "news" });
    });
    gap = clamp(20 * (performance.now() - started), 1000, 5000);
  }
}
