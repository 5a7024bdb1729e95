// The figures, bars and lists around the map. Long lists are built a page at a time.

const ROWS_AT_FIRST = 10, ROWS_AT_A_CLICK = 200;
const NOT_COMPARED = "The model is too large for this, or the other plans could not be made.";

// `parts` are [colour, bytes], laid end to end; `full` bytes fill the width.
function bar(parts, full) {
  const pieces = parts.filter(([, bytes]) => bytes > 0).map(([colour, bytes]) => {
    const piece = swatch(colour);
    piece.style.width = `${(100 * bytes) / full}%`;
    return piece;
  });
  const bytes = sum(parts.map(([, amount]) => amount));
  return [element("div", "bar", ...pieces), element("div", "number", sizeText(bytes))];
}

function row(label, ...cells) {
  const name = element("div", "clipped", label);
  name.title = label;
  return element("div", "row", name, ...cells);
}

// A name such as val_55 says nothing by itself, so its module goes under it.
function withModule(made, name, module) {
  if (module === null || name.includes("/") || name.includes(module)) return made;
  made.append(element("div", "clipped quiet whose", `in ${module}`));
  made.lastChild.title = module;
  return made;
}

function tensorRow(buffer, colour, full) {
  const shape = element("div", "clipped quiet", tensorText(buffer));
  shape.title = shape.textContent;
  const made = row(buffer.name, shape, ...bar([[colour, buffer.size]], full));
  return withModule(made, buffer.name, buffer.module);
}

function leadingToMap(made, show) {
  const follow = () => {
    show();
    byId("arena").scrollIntoView({ block: "nearest" });
  };
  made.tabIndex = 0;
  made.addEventListener("click", follow);
  made.addEventListener("keydown", (event) => event.key === "Enter" && follow());
  return made;
}

function appendInPages(parent, items, make, count = ROWS_AT_FIRST) {
  parent.append(...items.slice(0, count).map(make));
  if (items.length <= count) return;
  const more = element("button", "more", `${(items.length - count).toLocaleString("en")} more`);
  more.addEventListener("click", () => {
    more.remove();
    appendInPages(parent, items.slice(count), make, ROWS_AT_A_CLICK);
  });
  parent.append(more);
}

const nothing = (text) => element("p", "quiet", text);

function showHeading({ model, plan }) {
  document.title = `${model}: memory plan`;
  byId("model").textContent = model;
  const threads = plan.threads > 1 ? `, ${plan.threads} threads` : "";
  byId("target").textContent =
    `Planned by arenac for ${plan.target} (${plan.arch ?? "any card"}${threads}): ` +
    `${counted(plan.steps.length, "step")}, ${counted(plan.buffers.length, "buffer")} in the arena`;
}

function showFigures({ plan, advice }) {
  const figure = (label, bytes, comment) =>
    element("div", "figure", label, element("strong", "", sizeText(bytes)),
            element("span", "quiet", comment));
  const excess = plan.arena_bytes - plan.live_peak_bytes;
  const verdict = excess ? `${sizeText(excess)} over the live peak` : "equals the live peak";
  const total = plan.arena_bytes + plan.resident_weight_bytes + plan.io_bytes + plan.reserved_bytes +
    (plan.trained_bytes ?? 0) + (plan.optimizer_bytes ?? 0);
  const rest = plan.carried_bytes ? "state, io" : "inputs, outputs";
  byId("figures").append(
    figure("Memory to run it", total,
           plan.reserved_bytes ? "all that the budget covers" : `arena, weights, ${rest}`),
    figure("Arena", plan.arena_bytes, plan.optimal ? `optimal: ${verdict}` : verdict),
    figure("Live peak", plan.live_peak_bytes, "the most that is alive at one step"),
    figure("All tensors", plan.total_tensor_bytes, "if no two shared any bytes"));
  if (!advice) return;
  byId("figures").append(element("p", "quiet", `To use less, try ${advice}.`));
  byId("figures").lastChild.id = "advice";
}

function showCategories({ plan }, live) {
  const categories = [
    ["weights", "weights", plan.resident_weight_bytes + (plan.trained_bytes ?? 0)],
    ["optimizer state", "optimizer", plan.optimizer_bytes],
    ["state from run to run", "state", plan.carried_bytes],
    ["inputs and outputs", "io", plan.io_bytes - plan.carried_bytes],
    ...LIVE_KINDS.map((kind) => [KIND_NAMES[kind], kind, live[kind][plan.peak_step]]),
    ["rest of the arena", "other", plan.arena_bytes - plan.live_peak_bytes],
    ["set aside", "other", plan.reserved_bytes],
  ].filter(([, , bytes]) => bytes);
  const full = largest(categories.map(([, , bytes]) => bytes));
  for (const [name, ...part] of categories)
    byId("categories").append(row(name, ...bar([part], full)));
}

function showPhases({ plan }, live, map) {
  byId("by-phase").hidden = !plan.phases;
  for (const { name, fullest_step: step } of plan.phases ?? []) {
    const alive = LIVE_KINDS.map((kind) => [kind, live[kind][step]]);
    const made = row(name, ...bar(alive, plan.live_peak_bytes));
    byId("phases").append(leadingToMap(made, () => map.showSteps(step, step)));
  }
}

function showSavings({ savings }) {
  if (!savings.length) return byId("savings").append(nothing(NOT_COMPARED));
  const change = (bytes) =>
    !bytes ? "no change" : `${bytes > 0 ? "saved" : "cost"} ${sizeText(Math.abs(bytes))}`;
  const stages = [
    ["none", savings[0].before, ""],
    ...savings.map(({ name, before, bytes }) => [`+ ${name}`, before - bytes, change(bytes)]),
  ];
  const full = largest(stages.map(([, bytes]) => bytes));
  for (const [name, bytes, comment] of stages)
    byId("savings").append(
      row(name, ...bar([["activation", bytes]], full), element("div", "number quiet", comment)));
  byId("savings").lastChild.classList.add("chosen");
}

function showPeak({ plan }, map) {
  const step = plan.peak_step;
  const alive = plan.buffers
    .filter(({ kind, first, last }) => kind !== "spare" && first <= step && step <= last)
    .sort((a, b) => b.size - a.size);
  const title = alive.length ? `Step ${step}: ${plan.steps[step].name}` : "The arena is empty.";
  byId("peak-step").textContent = byId("peak-step").title = title;
  appendInPages(byId("peak"), alive, (buffer) =>
    leadingToMap(tensorRow(buffer, buffer.kind, alive[0].size), () => map.showBuffer(buffer)));
}

// A long list is thinned evenly, so that both of its ends show.
function showChoices(parent, choices, { flag, parts, isChosen }) {
  if (!choices.length) return parent.append(nothing(NOT_COMPARED));
  const usual = choices[0], full = sum(parts(usual).map(([, bytes]) => bytes));
  const count = Math.min(choices.length, ROWS_AT_FIRST);
  const pitch = (choices.length - 1) / Math.max(count - 1, 1);
  const shown = new Set(Array.from({ length: count }, (_, i) => Math.round(i * pitch)));
  choices.forEach((choice, i) => {
    if (!shown.has(i) && !isChosen(choice)) return;
    const time = usual.estimated_ns ? choice.estimated_ns / usual.estimated_ns : 1;
    const made = row(choice.default ? "the default" : flag(choice), ...bar(parts(choice), full),
                     element("div", "number", `${time.toFixed(2)}× the time`));
    made.firstChild.title = [
      counted(choice.tiled_chains, "tiled chain"), choice.recomputes && "recomputes",
      choice.drops_cudnn && "no cuDNN", choice.drops_cublas && "no cuBLAS",
    ].filter(Boolean).join("; ");
    made.classList.toggle("chosen", isChosen(choice));
    parent.append(made);
  });
}

function showTradeoffs({ plan, choices }) {
  const streams = plan.resident_weight_bytes < plan.weight_bytes;
  showChoices(byId("tradeoffs"), choices.tradeoffs, {
    flag: ({ arena_bytes }) => `--max-arena ${arena_bytes}`,
    parts: ({ arena_bytes }) => [["activation", arena_bytes]],
    isChosen: ({ arena_bytes }) => !streams && arena_bytes === plan.arena_bytes,
  });
}

function showBudgets({ plan, choices }) {
  showChoices(byId("budgets"), choices.budgets, {
    flag: ({ total_bytes }) => `--budget ${total_bytes}`,
    parts: ({ total_bytes, arena_bytes, resident_weight_bytes: weights }) => [
      ["activation", arena_bytes], ["weights", weights],
      ["other", total_bytes - arena_bytes - weights],
    ],
    isChosen: ({ arena_bytes, resident_weight_bytes }) =>
      arena_bytes === plan.arena_bytes && resident_weight_bytes === plan.resident_weight_bytes,
  });
}

function showGrowth({ plan }) {
  byId("sizes-that-vary").hidden = !plan.sizes.length;
  const total = ({ arena_bytes, io_bytes }) => arena_bytes + io_bytes;
  const full = largest(plan.sizes.flatMap(({ growth = [] }) => growth.map(total)));
  const upTo = (most) => most ? `up to ${most}` : "none";
  for (const size of plan.sizes) {
    const { largest_that_fits: fits, largest_with_weights_resident: resident } = size;
    const notes = [`${size.name}: ${size.least}..${size.largest}`];
    if (size.position_bytes) notes.push(`${sizeText(size.position_bytes)} of state a position`);
    if (fits !== undefined) notes.push(`the limit allows ${upTo(fits)}`);
    if (resident !== undefined) notes.push(`${upTo(resident)} with all weights resident`);
    byId("growth").append(element("p", "clipped", notes.join("; ")));
    for (const { largest: most, arena_bytes, io_bytes, carried_bytes } of size.growth ?? [])
      byId("growth").append(row(upTo(most), ...bar(
        [["activation", arena_bytes], ["state", carried_bytes], ["other", io_bytes - carried_bytes]],
        full)));
  }
}

function showWeights({ plan }) {
  const trained = plan.io.filter(({ category }) => category === "weights");
  const weights = [...plan.weights, ...trained].sort((a, b) => b.size - a.size);
  if (!weights.length) return byId("weights").append(nothing("The model has no weights."));
  appendInPages(byId("weights"), weights, (weight) =>
    tensorRow(weight, weight.streamed ? "window" : "weights", weights[0].size));
}

// A layer may run in several steps.
function gatherLayers({ step_layers }, live) {
  const layers = new Map();
  step_layers.forEach(({ layer: name, weight_bytes }, step) => {
    if (name === null) return;
    if (!layers.has(name)) layers.set(name, { name, fullest: step, weights: 0 });
    const layer = layers.get(name);
    if (live.total[step] > live.total[layer.fullest]) layer.fullest = step;
    layer.weights += weight_bytes;
  });
  return [...layers.values()];
}

function showLayers(report, live, map) {
  const layers = gatherLayers(report, live);
  const mostWeights = largest(layers.map((layer) => layer.weights));
  const orders = {
    live: (a, b) => live.total[b.fullest] - live.total[a.fullest],
    weights: (a, b) => b.weights - a.weights,
    run: () => 0,
  };
  const layerRow = ({ name, fullest, weights }) => {
    const alive = LIVE_KINDS.map((kind) => [kind, live[kind][fullest]]);
    const made = row(name, ...bar(alive, report.plan.live_peak_bytes),
                     ...bar([["weights", weights]], mostWeights));
    withModule(made, name, report.plan.steps[fullest].module);
    return leadingToMap(made, () => map.showSteps(fullest, fullest));
  };
  const list = () => {
    byId("layers").replaceChildren();
    appendInPages(byId("layers"), [...layers].sort(orders[byId("layer-order").value]), layerRow);
  };
  byId("layer-order").addEventListener("change", list);
  list();
}

function remarkLine({ text, cost }) {
  return element("p", "", text, cost ? element("span", "quiet", `; costs ${cost.text}`) : "");
}

function showRemarks(parent, remarks, whenNone) {
  const rules = new Map();
  for (const remark of remarks) {
    if (!rules.has(remark.rule)) rules.set(remark.rule, []);
    rules.get(remark.rule).push(remark);
  }
  for (const [rule, group] of rules) {
    const count = sum(group.map((remark) => remark.count ?? 1));
    const summary = element("summary", "", `${rule} `, element("span", "quiet", `×${count}`));
    const details = element("details", "", summary);
    details.open = rules.size <= 3;
    appendInPages(details, group, remarkLine, 3);
    parent.append(details);
  }
  if (!rules.size) parent.append(nothing(whenNone));
}
