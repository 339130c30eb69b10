// Talks to the Python kernel: questions and their answers, and the pdb console.

const NO_ANSWER = "That needs the kernel that showed this. Run the cell again.";

/** Asks questions of `InspectorBackend` in the kernel, and returns its answers as promises. */
class Kernel {
  #waiting = new Map();

  constructor(model, signal) {
    this.model = model;
    listen(model, "msg:custom", (message) => this.#waiting.get(message.answer)?.(message), signal);
    listen(model, "change:disconnected", () => this.#waiting.forEach((answer) => answer({ error: NO_ANSWER })), signal);
  }

  /** Whether a question that the user didn't ask should wait. It would close the debugger. */
  get isBusy() {
    return this.#waiting.size > 0 || this.model.get("console") !== null || Boolean(this.model.get("disconnected"));
  }

  ask(question, details = {}) {
    if (this.model.get("disconnected")) return Promise.reject(new Error(NO_ANSWER));
    const id = Math.random().toString(36); // other views of this widget hear the answer too
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, ({ result, error }) => {
        this.#waiting.delete(id);
        error ? reject(new Error(error)) : resolve(result);
      });
      this.model.send({ question, details, id });
    });
  }
}

/** Builds the terminal of a debugger that a button has started. */
function debugConsole(model, signal) {
  const log = el("pre");
  const line = el("input", { type: "text", ariaLabel: "Debugger command", placeholder: "n, s, p name, l, c or q" });
  const element = el("div", { className: "bs-console", hidden: true }, log, line);
  line.onkeydown = onEnter(() => {
    model.send({ typed: line.value });
    line.value = "";
  });

  function show() {
    const text = model.get("disconnected") ? null : model.get("console");
    const opens = element.hidden && text !== null;
    if (text === null && line.matches(":focus")) element.closest(".bs-dashboard").focus({ preventScroll: true });
    [element.hidden, log.textContent] = [text === null, text];
    log.scrollTop = log.scrollHeight;
    if (opens) line.focus();
  }

  follow(model, "console", show, signal);
  listen(model, "change:disconnected", show, signal);
  return element;
}
