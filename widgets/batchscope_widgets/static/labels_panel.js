// The widget in which samples with doubtful labels are kept, skipped or relabelled.

const LABEL_KEYS = "Keys: K keeps, S skips, A accepts the suggestion, L chooses a label, and the arrows move.";

export default defineWidget((model, root, signal) => {
  const inspectors = new Inspectors(model, signal, ["reader"]);
  inspectors.element.hidden = true; // until a sample is opened
  const [about, pager, notices, grid] = [bold(""), span("bs-right"), el("div", { role: "status" }), div("bs-grid bs-suspects")];
  let shown = null;

  const report = ({ message }) => void notices.replaceChildren(div("bs-hint bs-failure", message));

  function paintDecisions({ decided, warnings }) {
    notices.replaceChildren(...warnings.map((line) => div("bs-hint", line)));
    for (const [place, { sample }] of shown.cards.entries()) {
      const card = grid.children[place];
      card.querySelector(".bs-decision").textContent = decided[sample.index] ?? "";
      card.toggleAttribute("data-decided", sample.index in decided);
    }
  }

  async function showPage(page, focused = null) {
    grid.ariaBusy = true;
    const answer = await inspectors.kernel.ask("suspects", { page }).catch(report);
    grid.ariaBusy = false;
    if (!answer) return;
    paint(answer);
    if (focused !== null) [...grid.children].at(focused).focus();
  }

  function moveTo(place) {
    if (place in shown.cards) return grid.children[place].focus();
    const page = shown.page + Math.sign(place);
    if (page >= 0 && page < shown.pages) showPage(page, place < 0 ? -1 : 0);
  }

  function card(suspect, place) {
    const { row, sample, finding, score, history, choices, suggested } = suspect;
    function decide(action, label = null) {
      if (grid.ariaBusy === "true") return; // this card is about to be replaced
      inspectors.kernel.ask("decide", { row, action, label }).then(paintDecisions, report);
      moveTo(place + 1);
    }
    const [keep, skip, accept] = [() => decide("keep"), () => decide("skip"), () => suggested !== null && decide("relabel", suggested)];
    const options = ["Other label…", ...choices].map((choice) => el("option", {}, choice));
    const chooser = el("select", { ariaLabel: "Another label", hidden: !choices.length }, ...options);
    const choose = () => chooser.selectedIndex && decide("relabel", choices[chooser.selectedIndex - 1]);
    // By keyboard, a choice changes with each letter or arrow, so it counts only at Enter.
    let isByKeyboard = false;
    chooser.onpointerdown = () => (isByKeyboard = false);
    chooser.onchange = () => isByKeyboard || choose();
    chooser.addEventListener("keydown", (event) => {
      isByKeyboard = true;
      onKeys({ Enter: choose })(event);
    });

    const open = () => inspectors.navigateTo("reader", { step: null, sample });
    const element = sampleCard(sampleLink(suspect, open), suspect, el("b", { title: "Higher is likelier to be wrong" }, score));
    const accepting = button(`Use ${suggested}`, accept, { hidden: suggested === null });
    element.append(div("bs-finding", finding), lossHistory(history), div("bs-toolbar", button("Keep", keep), button("Skip", skip), accepting, chooser), div("bs-decision"));
    const [back, forward] = [() => moveTo(place - 1), () => moveTo(place + 1)];
    const onKey = onKeys({ k: keep, s: skip, a: accept, l: () => chooser.focus(), ArrowLeft: back, ArrowUp: back, ArrowRight: forward, ArrowDown: forward });
    element.addEventListener("keydown", (event) => event.target === chooser || event.defaultPrevented || onKey(event));
    return Object.assign(element, { tabIndex: 0 });
  }

  function paint(answer) {
    shown = answer;
    about.textContent = answer.about;
    grid.replaceChildren(...answer.cards.map(card));
    redraw(pager, ...(answer.pages > 1 ? pageButtons(answer.page, answer.pages, showPage) : []));
    paintDecisions(answer);
  }

  const { result, error } = model.get("initial");
  result ? paint(result) : report({ message: error });
  root.append(about, div("bs-toolbar", span("bs-faint", LABEL_KEYS), pager), notices, grid, inspectors.element);
  if (result) inspectors.kernel.ask("decisions").then(paintDecisions, () => {}); // a reloaded page has missed some
});
