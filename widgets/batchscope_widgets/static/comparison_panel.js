// The widget that shows `bs.compare`: several runs' curves on shared charts, and a table.

const X_NAMES = {
  step: (x) => `step ${formatStep(Math.round(x))}`,
  epoch: (x) => `after ${formatNumber(x)} epochs`,
  time: (x) => `after ${formatNumber(x)} s of training`,
};

export default defineWidget((model, root, signal) => {
  const options = [["step", "step"], ["epoch", "epoch"], ["time", "time (s)"]].map(([value, text]) => el("option", { value }, text));
  const by = el("select", { ariaLabel: "By" }, ...options);
  const [curves, rows, problem] = [new Curves(), div("bs-compared"), div("bs-hint")];
  const axis = {
    end: () => Math.max(...model.get("shown").curves.map(({ points }) => points[by.value].at(-1) ?? 0)) || 1,
    nameOf: (x) => X_NAMES[by.value](x),
    isWhole: () => by.value === "step",
  };
  const charts = new Charts(curves, signal, axis, { hasOneLegend: true, tools: [label("By", by)] });

  function seriesOf({ curve, points, means, stride }) {
    const series = new Series(curve).append(points[by.value], points.values);
    return Object.assign(series, means && { trend: new Series(curve, stride).append(means[by.value], means.values) });
  }

  function paint({ curves: shown, rows: [heads, ...others], error = "" }) {
    curves.replace(shown.map(seriesOf));
    const colours = new Map(shown.map(({ curve }) => [curve.name, curve.colour]));
    rows.replaceChildren(table(heads.map((name, i) => (i ? el("span", {}, swatch(colours.get(name)), name) : "")), others));
    setText(problem, error);
  }

  by.onchange = () => {
    paint(model.get("shown"));
    charts.zoomTo(null);
  };
  follow(model, "shown", paint, signal);
  pollForNews(model, () => !model.get("shown").isOver, signal);
  root.append(problem, charts.element, charts.smallCharts, rows);
});
