// Pages of pictures, with filters and perhaps a confidence slider and scores.

function scoresOf({ rows: [heads, ...rows], picture }) {
  const table = el("table", {}, tableRow("th", heads.map((head) => head.replace("AP_", ""))), ...rows.map((row) => tableRow("td", row)));
  return [el("div", { className: "bs-scores" }, table), el("img", { src: picture, alt: "Precision–recall curves" })];
}

export default {
  initialize: sayHello,
  render({ model, el: host }) {
    const life = new AbortController();
    const { title, filters, confidence, opens, result, error } = model.get("opening");
    const inspectors = new Inspectors(model, life.signal, ["reader"]);
    const reader = el("div", { hidden: true }, inspectors.element);
    inspectors.element.hidden = !opens;
    inspectors.addEventListener("lead", () => (reader.hidden = false));

    const selects = Object.entries(filters).map(([name, choices]) =>
      el("select", { ariaLabel: name, onchange: () => turnTo(0) }, ...choices.map((choice) => el("option", { value: choice }, choice))),
    );
    const level = el("span");
    const slider = el("input", { type: "range", min: 0, max: 1, step: 0.01, onchange: () => turnTo(0) });
    slider.value = confidence ?? 0;
    (slider.oninput = () => (level.textContent = Number(slider.value).toFixed(2)))();
    const sureness = el("label", { hidden: confidence === null }, "Confidence", slider, level);
    const [scores, matrix, grid] = ["bs-confusion", "", "bs-grid"].map((className) => el("div", { className }));
    const [pager, notice] = [el("span", { className: "bs-right" }), el("div", { className: "bs-error" }, error ?? "")];
    const confusion = new ConfusionView(inspectors);
    let newest = null;

    async function turnTo(page) {
      const choices = Object.fromEntries(selects.map((select) => [select.ariaLabel, select.value]));
      const asked = (newest = inspectors.kernel.ask("album", { choices, confidence: Number(slider.value), page }));
      grid.ariaBusy = true;
      const answer = await asked.catch(({ message }) => void (notice.textContent = message));
      if (asked !== newest) return;
      grid.ariaBusy = false;
      if (answer) paint(answer);
    }

    function card({ sample, ...shown }) {
      const open = () => inspectors.leadTo("reader", { step: null, sample });
      const name = button(shortSource(sample.source), open, { className: "bs-source", title: sample.source, disabled: !opens });
      const figure = el("figure", { className: "bs-card" }, el("figcaption", {}, name), ...depiction(shown, sample.source));
      figure.querySelector("img")?.addEventListener("click", () => name.click());
      return figure;
    }

    function paint({ cards, count, page, pages, summary }) {
      notice.textContent = "";
      grid.replaceChildren(...cards.map(card));
      pager.replaceChildren(`${formatStep(count)} ${count === 1 ? "image" : "images"} `, ...(pages > 1 ? pageButtons(page, pages, turnTo) : []));
      if (!summary) return;
      scores.replaceChildren(...scoresOf(summary));
      matrix.replaceChildren(confusion.draw(summary.confusion));
    }

    if (result) paint(result);
    const controls = toolbar(...selects, sureness, pager);
    host.append(el("div", { className: "bs-dashboard" }, scores, matrix, el("b", {}, title), controls, notice, grid, reader));
    return () => life.abort();
  },
};
