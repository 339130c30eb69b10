// The widget that shows pages of detection images, with filters and perhaps a confidence slider and scores.

export default defineWidget((model, root, signal) => {
  const { title, filters, confidence, hasReader, result, error } = model.get("initial");
  const inspectors = new Inspectors(model, signal, ["reader"]);
  inspectors.element.hidden = true; // until a sample is opened

  const selects = Object.entries(filters).map(([name, choices]) =>
    el("select", { ariaLabel: name, onchange: () => showPage(0) }, ...choices.map((choice) => el("option", { value: choice }, choice))),
  );
  const level = el("span");
  const slider = el("input", { type: "range", min: 0, max: 1, step: 0.01, onchange: () => showPage(0) });
  slider.value = confidence ?? 0;
  slider.oninput = () => (level.textContent = Number(slider.value).toFixed(2));
  slider.oninput();
  const sliderLabel = el("label", { hidden: confidence === null }, "Confidence", slider, level);
  const [scores, matrix, grid] = [div("bs-confusion"), el("div"), div("bs-grid")];
  const [pager, notice] = [span("bs-right"), div("bs-error", error ?? "")];
  const enlarged = el("div", { className: "bs-enlarged", hidden: true, tabIndex: -1 });
  const confusion = new ConfusionView(openSample);
  let newest = null;

  const settings = () => ({
    choices: Object.fromEntries(selects.map((select) => [select.ariaLabel, select.value])),
    confidence: Number(slider.value),
  });
  const report = ({ message }) => void (notice.textContent = message);

  /** Shows an image at a larger size with all its boxes named, and beneath it how it is read. */
  async function openSample(sample) {
    const shown = await inspectors.kernel.ask("enlarged", { ...settings(), index: sample.index }).catch(report);
    if (!shown) return;
    notice.textContent = "";
    enlarged.replaceChildren(figure(shown.name, ...depiction(shown, shown.name)), button("Close", closeSample));
    [enlarged.hidden, inspectors.element.hidden] = [false, !hasReader];
    enlarged.focus();
    if (hasReader) inspectors.open("reader", { step: null, sample });
  }

  function closeSample() {
    if (enlarged.contains(document.activeElement)) grid.querySelector("button")?.focus();
    enlarged.hidden = inspectors.element.hidden = true;
  }

  async function showPage(page) {
    const asked = (newest = inspectors.kernel.ask("gallery", { ...settings(), page }));
    closeSample();
    grid.ariaBusy = true;
    const answer = await asked.catch(report);
    if (asked !== newest) return;
    grid.ariaBusy = false;
    if (answer) paint(answer);
  }

  function card(shown) {
    const element = sampleCard(sampleLink(shown, openSample), shown);
    element.querySelector("img")?.addEventListener("click", () => openSample(shown.sample));
    return element;
  }

  function paint({ cards, about, page, pages, summary }) {
    notice.textContent = "";
    grid.replaceChildren(...cards.map(card));
    redraw(pager, el("span", { role: "status" }, about), ...(pages > 1 ? pageButtons(page, pages, showPage) : []));
    if (!summary) return;
    const [heads, ...rows] = summary.rows;
    const curves = img(summary.picture, "Precision–recall curves");
    scores.replaceChildren(div("bs-scores", table(heads.map((head) => head.replace("AP_", "")), rows)), curves);
    matrix.replaceChildren(confusion.draw(summary.confusion));
  }

  if (result) paint(result);
  const controls = div("bs-toolbar", ...selects, sliderLabel, pager);
  root.append(scores, matrix, bold(title), controls, notice, grid, enlarged, inspectors.element);
});
