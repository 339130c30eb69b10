// The browser's copy of a run's curves.

/** The finite points of one curve. In a comparison, `steps` may hold epochs or seconds. */
class Series {
  steps = [];
  values = [];
  trend = this; // the series to smooth in place of this one
  #smooth = [];
  #weight = 0;

  /** `curve` is a `Curve` of curves.py. Each point stands for `stride` steps. */
  constructor(curve, stride = 1) {
    Object.assign(this, { curve, stride });
  }

  /** Returns the index of the first point at or after `step`. */
  find(step) {
    let [low, high] = [0, this.steps.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.steps[middle] < step) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  nearest(step) {
    const after = Math.min(this.find(step), this.steps.length - 1);
    return after > 0 && step - this.steps[after - 1] < this.steps[after] - step ? after - 1 : after;
  }

  dropFrom(step) {
    this.steps.length = this.values.length = this.find(step);
    this.#smooth.length = Math.min(this.#smooth.length, this.steps.length);
  }

  append(steps, values) {
    for (let i = 0; i < steps.length; i++) {
      if (!Number.isFinite(values[i])) continue;
      this.steps.push(steps[i]);
      this.values.push(values[i]);
    }
    return this;
  }

  /** Returns a bias-corrected exponential moving average (EMA). Only new points cost time. */
  smoothed(smoothing) {
    const weight = smoothing ** this.stride;
    if (weight !== this.#weight) [this.#weight, this.#smooth] = [weight, []];
    const smooth = this.#smooth;
    for (let i = smooth.length; i < this.values.length; i++) {
      const share = (1 - weight) / (1 - weight ** (i + 1));
      smooth.push(i ? smooth[i - 1] + share * (this.values[i] - smooth[i - 1]) : this.values[0]);
    }
    return smooth;
  }
}

/** Every series of a run or of a comparison. It fires "change" when points arrive. */
class Curves extends EventTarget {
  #series = [];
  #hasAllPoints = false;

  /** The series that have points, by chart. */
  get byChart() {
    const charts = new Map([["loss", []]]);
    for (const series of this.#series.filter(({ steps }) => steps.length)) {
      charts.set(series.curve.chart, [...(charts.get(series.curve.chart) ?? []), series]);
    }
    return charts;
  }

  replace(series) {
    this.#series = series;
    this.dispatchEvent(new Event("change"));
  }

  /** Takes a few points of each curve, unless all of them have come already. */
  applyPreview(preview) {
    if (!this.#hasAllPoints) this.replace(preview.map(([curve, steps, values]) => new Series(curve).append(steps, values)));
  }

  /** Replaces the points from step `from` on with those that `SeriesSender` sent. */
  applyUpdate({ from, series: curves }, buffers) {
    this.#hasAllPoints ||= from === 0;
    const known = new Map(this.#series.map((series) => [series.curve.name, series]));
    const columns = buffers.map(({ buffer, byteOffset, byteLength }) => new Float64Array(buffer.slice(byteOffset, byteOffset + byteLength)));
    const updated = (curve, i) => {
      const series = Object.assign(known.get(curve.name) ?? new Series(curve), { curve });
      series.dropFrom(from);
      return series.append(columns[2 * i], columns[2 * i + 1]);
    };
    this.replace(curves.map(updated));
  }
}
