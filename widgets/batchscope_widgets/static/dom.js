// Helpers that build elements. Children that are strings become text, so users' text is never read as HTML.

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const formatStep = (step) => step.toLocaleString("en-US");

const div = (className, ...children) => el("div", { className }, ...children);

const span = (className, ...children) => el("span", { className }, ...children);

const bold = (text) => el("b", {}, text);

const label = (...children) => el("label", {}, ...children);

const figure = (caption, ...children) => el("figure", {}, el("figcaption", {}, caption), ...children);

const img = (src, alt) => el("img", { src, alt });

const checkbox = (onchange = null) => el("input", { type: "checkbox", onchange });

/** Returns a key handler that calls `action` at Enter. An input method's Enter only picks the characters. */
const onEnter = (action) => (event) => {
  if (event.key !== "Enter" || event.isComposing || event.shiftKey) return;
  event.preventDefault();
  action();
};

/** Returns a key handler that calls the function which `actions` has for the key. */
const onKeys = (actions) => (event) => {
  if (!actions[event.key] || event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter")) return;
  event.preventDefault();
  actions[event.key](event);
};

const numberInput = (onchange, value = "") => el("input", { type: "number", min: 0, value, onchange, onkeydown: onEnter(onchange) });

const button = (text, onclick, properties) => el("button", { onclick, ...properties }, text);

/** A button that looks like a link. */
const link = (text, onclick, properties) => button(text, onclick, { className: "bs-source", ...properties });

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Sets an element's text, and hides it if there is none. The same text is left alone, or a selection would be lost. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

/** Replaces an element's children. If one had the keyboard's focus, whatever takes its place gets it. */
function redraw(container, ...children) {
  const controls = () => [...container.querySelectorAll("button, input, summary, [tabindex]")];
  const place = controls().indexOf(document.activeElement);
  container.replaceChildren(...children);
  if (place < 0) return;
  const usable = (control) => !control.disabled && control.offsetParent;
  (controls().slice(place).find(usable) ?? controls().findLast(usable) ?? container.closest(".bs-dashboard"))?.focus({ preventScroll: true });
}

const tableRow = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, cell)));

const table = (heads, rows) => el("table", {}, tableRow("th", heads), ...rows.map((row) => tableRow("td", row)));

/** A table in which the first cell of each row is its heading. */
function labelledTable(rows) {
  const row = ([head, ...cells]) => el("tr", {}, el("th", {}, head), ...cells.map((cell) => el("td", {}, cell)));
  return el("table", {}, ...rows.map(row));
}

/** Puts a hover box beside a point of its parent, and inside the widget, since the notebook clips what is outside. */
function placeReadout(readout, x, y) {
  const [parent, widget] = [readout.parentElement, readout.closest(".bs-dashboard")].map((element) => element.getBoundingClientRect());
  const { offsetWidth: width, offsetHeight: height } = readout;
  const [left, right] = [widget.left - parent.left + 2, widget.right - parent.left - 2];
  readout.style.left = `${Math.max(x + 12 + width <= right ? x + 12 : x - 12 - width, left)}px`;
  readout.style.top = `${Math.max(Math.min(y, widget.bottom - parent.top - height - 2), widget.top - parent.top)}px`;
}

/** Calls `draw` when an element's size or the page's theme changes, until `signal` aborts. A canvas follows neither by itself. */
function redrawOnChange(element, draw, signal) {
  const [resizes, themes] = [new ResizeObserver(draw), new MutationObserver(draw)];
  resizes.observe(element);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-name", "class"] });
  signal.addEventListener("abort", () => [resizes, themes].forEach((observer) => observer.disconnect()));
}
