// A box in which to type a sentence, and see the model's prediction.

/** Builds the box, and the function that updates it from the run's status. */
function askModelBox(kernel) {
  const answer = el("div", { role: "status" });
  const line = el("input", { type: "text", ariaLabel: "Ask the model", placeholder: "Type a sentence for the model, then press Enter", onkeydown: onEnter(ask) });
  const options = [el("option", { value: "last" }, "last weights"), el("option", { value: "best" }, "best checkpoint")];
  const weights = el("select", { ariaLabel: "Weights", title: "bs.load_model loads the best checkpoint", onchange: ask }, ...options);
  const element = div("bs-ask", div("bs-top", line, weights), answer);

  async function ask() {
    if (!line.value) return answer.replaceChildren();
    try {
      const shown = await kernel.ask("answer", { text: line.value, which: weights.value });
      answer.replaceChildren(...depiction(shown, "The model's answer"), div("bs-faint", shown.note));
    } catch ({ message }) {
      answer.replaceChildren(div("bs-error", message));
    }
  }

  function update({ answers, bestStep }) {
    [element.hidden, weights.hidden] = [!answers, !bestStep];
  }

  return { element, update };
}
