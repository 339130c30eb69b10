// Questions to the kernel, and its answers.

function listen(model, event, listener, signal) {
  model.on(event, listener);
  signal.addEventListener("abort", () => model.off(event, listener));
}

/** Any message tells the kernel that this front end can load these scripts. */
const sayHello = ({ model }) => void model.send({ hello: true });

class Kernel {
  #waiting = new Map();

  constructor(model, signal) {
    this.model = model;
    listen(model, "msg:custom", (message) => this.#waiting.get(message.answer)?.(message), signal);
  }

  get isBusy() {
    return this.#waiting.size > 0;
  }

  ask(question, details = {}) {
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

/** The terminal of a debugger that a button has started. */
class DebugConsole {
  #log = el("pre");
  #line = el("input", { type: "text", ariaLabel: "Debugger command", placeholder: "n, s, p name, l, c or q" });
  element = el("div", { className: "bs-console", hidden: true }, this.#log, this.#line);

  constructor(model, signal) {
    this.#line.onkeydown = ({ key }) => {
      if (key !== "Enter") return;
      model.send({ typed: this.#line.value });
      this.#line.value = "";
    };
    listen(model, "msg:custom", (message) => "console" in message && this.#write(message), signal);
  }

  #write({ console: text, isOpen }) {
    if (this.element.hidden) this.#log.textContent = "";
    this.element.hidden = !isOpen;
    this.#log.append(text);
    this.#log.scrollTop = this.#log.scrollHeight;
    if (isOpen) this.#line.focus();
  }
}
