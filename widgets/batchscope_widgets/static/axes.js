// A chart's axes, and the format of the numbers on them.

function formatNumber(value, digits = 4) {
  if (!Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return value.toExponential(digits - 2).replace(/\.?0+e/, "e");
  return String(Number(value.toPrecision(digits)));
}

/** Formats an axis's ticks with as many digits as it takes to give each of them exactly. */
function formatTicks(ticks) {
  const gap = Math.min(...ticks.slice(1).map((tick, i) => tick - ticks[i]));
  for (let digits = 4; ; digits++) {
    const labels = ticks.map((tick) => formatNumber(tick, digits));
    if (digits === 17 || labels.every((text, i) => Math.abs(text - ticks[i]) <= gap / 100)) return labels;
  }
}

const LINEAR = { scaled: (value) => value, unscaled: (place) => place };
const LOG = { scaled: Math.log10, unscaled: (place) => 10 ** place, least: 0 };

/** A scale that is logarithmic on both sides of zero, and linear between -`least` and `least`. */
const symmetricLog = (least) => ({
  scaled: (value) => Math.asinh(value / least) / Math.LN10,
  unscaled: (place) => Math.sinh(place * Math.LN10) * least,
  least,
});

/** Maps values to pixels, and chooses round numbers to label. */
class Axis {
  constructor([low, high], [start, end], scale = LINEAR) {
    Object.assign(this, { low, high, start, end, scale });
    this.origin = scale.scaled(low);
    this.pixelsPerUnit = (end - start) / (scale.scaled(high) - this.origin);
  }

  /** An axis with a little room around the values, also where they are all the same. */
  static around(values, pixels, isLog) {
    const low = values.reduce((least, value) => Math.min(least, value), values[0] ?? 1);
    const high = values.reduce((most, value) => Math.max(most, value), low);
    if (high - low <= Math.abs(high) * 1e-9) {
      const room = Math.abs(high) / 2 || 1;
      return new Axis([high - room, high + room], pixels);
    }
    const size = Math.max(-low, high);
    const least = values.reduce((smallest, value) => (value ? Math.min(smallest, Math.abs(value)) : smallest), size);
    const scale = !isLog ? LINEAR : low > 0 ? LOG : symmetricLog(10 ** Math.floor(Math.log10(Math.max(least, size * 1e-6))));
    const room = (scale.scaled(high) - scale.scaled(low)) * 0.04;
    const [below, above] = [scale.unscaled(scale.scaled(low) - room), scale.unscaled(scale.scaled(high) + room)];
    return new Axis([low >= 0 ? Math.max(below, 0) : below, above], pixels, scale);
  }

  pixel(value) {
    return this.start + (this.scale.scaled(value) - this.origin) * this.pixelsPerUnit;
  }

  value(pixel) {
    return this.scale.unscaled(this.origin + (pixel - this.start) / this.pixelsPerUnit);
  }

  ticks(pixelsApart, minGap = 0) {
    const logarithmic = this.scale === LINEAR ? [] : this.#logTicks(pixelsApart);
    if (logarithmic.length > 2) return logarithmic;
    const rough = Math.max((this.high - this.low) / Math.max(Math.abs(this.end - this.start) / pixelsApart, 2), minGap);
    const power = 10 ** Math.floor(Math.log10(rough));
    const gap = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
    const first = Math.ceil(this.low / gap);
    return Array.from({ length: Math.floor(this.high / gap) - first + 1 }, (_, i) => (first + i) * gap);
  }

  /** Takes zero, the powers of ten, and then their doubles and halves, each if there is still room for it. */
  #logTicks(pixelsApart) {
    const [first, last] = [this.scale.least || this.low, Math.max(-this.low, this.high)].map((size) => Math.floor(Math.log10(size)));
    const powers = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (last - i));
    const ticks = [];
    for (const tick of [0, ...[1, -1, 2, -2, 5, -5].flatMap((factor) => powers.map((power) => factor * power))]) {
      const hasRoom = ticks.every((other) => Math.abs(this.pixel(other) - this.pixel(tick)) >= 0.75 * pixelsApart);
      if (tick >= this.low && tick <= this.high && hasRoom) ticks.push(tick);
    }
    return ticks.sort((a, b) => a - b);
  }
}
