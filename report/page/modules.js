// The model's own modules: a tree of their memory, and the colours that they give the map.

const MODULE_COLOURS = 8; // as many as page.css has

function showColours({ plan, main_modules }, map) {
  const kinds = new Set(plan.buffers.map((buffer) => buffer.kind));
  const largestFew = main_modules.slice(0, MODULE_COLOURS);
  const coloured = plan.modules.map(({ name }) => name).filter((name) => largestFew.includes(name));
  const moduleColour = ({ kind, module }) => {
    const index = coloured.findIndex((outer) => isWithin(module, outer));
    return kind === "spare" ? kind : index < 0 ? "no-module" : `module-${index}`;
  };
  const schemes = {
    kind: {
      colourOf: ({ kind }) => kind,
      legend: Object.entries(KIND_NAMES).filter(([kind]) => kinds.has(kind)),
    },
    module: {
      colourOf: moduleColour,
      legend: [...coloured.map((name, i) => [`module-${i}`, name]), ["no-module", "the rest"]],
    },
  };
  const choice = byId("colours");
  const apply = () => {
    const { colourOf, legend } = schemes[choice.value];
    map.colourOf = colourOf;
    map.redraw();
    byId("legend").replaceChildren(
      ...legend.map(([colour, name]) => element("span", "clipped", swatch(colour), name)));
  };
  choice.hidden = !coloured.length;
  choice.addEventListener("change", apply);
  apply();
}

// Shows its steps, and dims the buffers of all other modules.
function showModuleOnMap(name, map) {
  const runs = map.plan.steps.map((step) => isWithin(step.module, name));
  map.matches = new Set(map.plan.buffers.filter(({ module }) => isWithin(module, name)));
  map.marked = null;
  if (runs.includes(true)) map.showSteps(runs.indexOf(true), runs.lastIndexOf(true));
  map.redraw();
}

// A module's parts are built when it is opened. Those that only wrap the main modules begin so.
function showModules({ plan, main_modules }, map) {
  const ROWS_OF_A_MODULE = 16, INDENT = 16;
  byId("by-module").hidden = !plan.modules.length;
  const parts = new Map();
  for (const module of plan.modules) {
    if (!parts.has(module.parent)) parts.set(module.parent, []);
    parts.get(module.parent).push(module);
  }
  const mostWeights = largest(plan.modules.map((module) => module.weight_bytes));

  const listParts = (parent, name, depth) =>
    appendInPages(parent, parts.get(name) ?? [], (part) => branch(part, depth), ROWS_OF_A_MODULE);
  const branch = ({ name, weight_bytes, peak_bytes, live_bytes }, depth) => {
    const made = row(name, ...bar([["weights", weight_bytes]], mostWeights),
                     ...bar([["activation", peak_bytes]], plan.live_peak_bytes),
                     ...bar([["activation", live_bytes]], plan.live_peak_bytes));
    const toggle = element("button", parts.has(name) ? "toggle" : "toggle leaf");
    const inside = element("div");
    const setOpen = (open) => {
      toggle.textContent = open ? "▾" : "▸";
      toggle.ariaExpanded = open;
      inside.replaceChildren();
      if (open) listParts(inside, name, depth + 1);
    };
    toggle.ariaLabel = `The parts of ${name}`;
    toggle.style.marginLeft = `${depth * INDENT}px`;
    toggle.addEventListener("keydown", (event) => event.stopPropagation());
    toggle.addEventListener("click", (event) => {
      event.stopPropagation();
      setOpen(!inside.childElementCount);
    });
    made.firstChild.prepend(toggle);
    setOpen(main_modules.some((main) => main !== name && isWithin(main, name)));
    return element("div", "", leadingToMap(made, () => showModuleOnMap(name, map)), inside);
  };
  listParts(byId("modules"), null, 0);
}
