// Builds elements. Children that are strings become text, so users' words are never read as HTML.

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function formatNumber(value) {
  if (!Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return value.toExponential(2).replace(/\.?0+e/, "e");
  return String(Number(value.toPrecision(4)));
}

const formatStep = (step) => step.toLocaleString("en-US");

const button = (label, onclick, properties = {}) => el("button", { onclick, ...properties }, label);

const toolbar = (...children) => el("div", { className: "bs-toolbar" }, ...children);
