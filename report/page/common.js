"use strict";
// What the map and the panels share: the plan's figures, and ways to put them on the page.
// The model's names may hold anything, so they only ever become text nodes or canvas text.

// The kinds of buffer in the arena. Spare room is only lent, and never counts as alive.
const KIND_NAMES = {
  activation: "activations",
  activation_gradients: "activation gradients",
  weight_gradients: "weight gradients",
  state: "carried state",
  workspace: "workspace",
  window: "streamed weights",
  spare: "spare room lent to kernels",
};
const LIVE_KINDS = Object.keys(KIND_NAMES).filter((kind) => kind !== "spare");

// Rounds as printf does, so that the page and the text report agree.
const HUNDREDTHS = new Intl.NumberFormat("en", {
  minimumFractionDigits: 2, maximumFractionDigits: 2, roundingMode: "halfEven", useGrouping: false,
});

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("i");
  made.style.background = `var(--${colour})`;
  return made;
}

function sizeText(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; unit < units.length - 1 && bytes >= 1024; unit++) bytes /= 1024;
  return `${unit ? HUNDREDTHS.format(bytes) : bytes} ${units[unit]}`;
}

// "float32[1,64,56,56]", or nothing for a buffer that holds no tensor.
const tensorText = ({ type, shape, extents }) =>
  (type ? `${type}[${(extents ?? shape).join(",")}]` : "");

const isWithin = (module, outer) => module === outer || Boolean(module?.startsWith(`${outer}.`));

function showTooltip(event, lines) {
  const LONGEST_LINE = 300, GAP = 14;
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  const cut = (line) => (line.length > LONGEST_LINE ? line.slice(0, LONGEST_LINE) + "…" : line);
  tooltip.replaceChildren(...lines.map((line) => element("div", "", cut(line))));
  const place = (at, size, room) =>
    `${at + size + 2 * GAP < room ? at + GAP : Math.max(0, at - GAP - size)}px`;
  tooltip.style.left = place(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = place(event.clientY, tooltip.offsetHeight, innerHeight);
}
