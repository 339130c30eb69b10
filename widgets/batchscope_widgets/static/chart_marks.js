// The marks on a curve: faults, findings, changes of settings and the best checkpoint.

const MARK_STYLES = {
  change: { symbol: "●", colour: "#8a8a8a", name: "change" },
  best: { symbol: "★", colour: "#2ca86b", name: "best checkpoint" },
  finding: { symbol: "◆", colour: "#e8a100", name: "finding" },
  fault: { symbol: "▼", colour: "#e5383b", name: "fault" },
};

const markSymbol = (kind) => el("span", { className: "bs-mark", style: `color: ${MARK_STYLES[kind].colour}` }, MARK_STYLES[kind].symbol);

/** Draws a line and a symbol for each mark. Symbols of different kinds that would overlap are stacked. */
function drawMarks(context, marks, x, y) {
  const drawn = [];
  for (const [kind, { symbol, colour }] of Object.entries(MARK_STYLES).reverse()) {
    const pixels = marks.filter((mark) => mark.kind === kind && mark.step >= x.low && mark.step <= x.high).map(({ step }) => Math.round(x.pixel(step)));
    for (const pixel of pixels) {
      const above = drawn.filter((others) => others.some((other) => Math.abs(other - pixel) < 10)).length;
      Object.assign(context, { fillStyle: colour, globalAlpha: 0.55 });
      context.fillRect(pixel, y.end, 1, y.start - y.end);
      context.globalAlpha = 1;
      context.fillText(symbol, pixel + 0.5, y.end + 11 * above);
    }
    drawn.push(pixels);
  }
}

/** Builds the key to the kinds of mark that there are. */
function markKey(marks) {
  const kinds = Object.keys(MARK_STYLES).filter((kind) => marks.some((mark) => mark.kind === kind));
  return kinds.map((kind) => el("span", {}, markSymbol(kind), MARK_STYLES[kind].name));
}
