// Reads the data, fills in the page, and connects the pointer and the keyboard to the map.

const ZOOM_STEP = 1.6, KEY_MOVE = 80, LEAST_DRAG = 5;

function pointerPlace(map, event) {
  const corner = map.canvas.getBoundingClientRect();
  return { x: event.clientX - corner.left, y: event.clientY - corner.top };
}

function connectHover(map) {
  const hover = (event) => {
    const { x, y } = pointerPlace(map, event);
    const looking = event.type === "pointermove" && !event.buttons;
    const buffer = looking ? map.bufferAt(x, y) : null;
    if (buffer !== map.marked) map.redraw();
    map.marked = buffer;
    showTooltip(event, looking && (buffer ? map.describeBuffer(buffer) : map.describeStepAt(x)));
  };
  map.canvas.addEventListener("pointermove", hover);
  map.canvas.addEventListener("pointerleave", hover);
}

// A drag that is flat, or that starts above the arena, chooses steps and keeps the offsets.
function draggedArea(map, from, to) {
  const flat = from.y < map.top || Math.abs(to.y - from.y) < 4 * LEAST_DRAG;
  const span = (a, b, low, high) =>
    [Math.min(a, b), Math.max(a, b)].map((v) => clamp(v, low, high));
  const [left, right] = span(from.x, to.x, map.left, map.right);
  const [top, bottom] = flat ? [map.top, map.bottom] : span(from.y, to.y, map.top, map.bottom);
  return right - left < LEAST_DRAG ? null : { left, right, top, bottom };
}

function connectDrag(map) {
  const canvas = map.canvas, selection = byId("selection");
  let from = null, moves = false, area = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    [from, moves] = [pointerPlace(map, event), event.shiftKey];
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!from) return;
    const to = pointerPlace(map, event);
    if (moves) {
      map.move(from.x - to.x, to.y - from.y);
      from = to;
      return;
    }
    area = draggedArea(map, from, to);
    selection.hidden = !area;
    if (area)
      Object.assign(selection.style, {
        left: `${area.left}px`, width: `${area.right - area.left}px`,
        top: `${area.top}px`, height: `${area.bottom - area.top}px`,
      });
  });
  const finish = (event) => {
    if (area && event.type === "pointerup")
      map.show({
        left: map.stepAt(area.left), right: map.stepAt(area.right),
        bottom: map.offsetAt(area.bottom), top: map.offsetAt(area.top),
      });
    from = area = null;
    selection.hidden = true;
  };
  canvas.addEventListener("pointerup", finish);
  canvas.addEventListener("pointercancel", finish);
}

function connectZoom(map) {
  const zoomIn = () => map.zoom(ZOOM_STEP), zoomOut = () => map.zoom(1 / ZOOM_STEP);
  const showAll = () => {
    if (!byId("search").value) map.matches = null; // those of a module
    map.showAll();
  };
  const keys = {
    "+": zoomIn, "=": zoomIn, "-": zoomOut, Escape: showAll,
    ArrowLeft: () => map.move(-KEY_MOVE, 0), ArrowRight: () => map.move(KEY_MOVE, 0),
    ArrowDown: () => map.move(0, -KEY_MOVE), ArrowUp: () => map.move(0, KEY_MOVE),
  };
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("zoom-reset").addEventListener("click", showAll);
  map.canvas.addEventListener("dblclick", showAll);
  map.canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  // A pinch on a touchpad comes as a wheel with Ctrl. A plain wheel is left to scroll the page.
  map.canvas.addEventListener("wheel", (event) => {
    const { x, y } = pointerPlace(map, event);
    const notches = clamp(-event.deltaY / 40, -1, 1);
    if (event.ctrlKey || event.metaKey) map.zoom(ZOOM_STEP ** notches, x, y);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) map.move(event.deltaX, 0);
    else return;
    event.preventDefault();
  }, { passive: false });
}

function connectSearch(map) {
  const search = byId("search"), status = byId("matches");
  let found = [], position = 0;
  search.addEventListener("input", () => {
    const wanted = search.value.toLowerCase();
    const matches = (name) => wanted && name?.toLowerCase().includes(wanted);
    found = map.plan.buffers.filter(({ name, module, tensors }) =>
      [name, module, ...tensors].some(matches));
    position = 0;
    const hint = found.length ? "; Enter visits each" : "";
    status.textContent = wanted ? counted(found.length, "buffer") + hint : "";
    map.matches = wanted ? new Set(found) : null;
    map.marked = null;
    map.redraw();
  });
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !found.length) return;
    position = (position % found.length) + 1;
    status.textContent = `${position} of ${counted(found.length, "buffer")}`;
    map.showBuffer(found[position - 1]);
  });
}

// The bytes of each kind at each step. In a training step a tensor's kind is its category.
function liveBytes({ plan, live_kinds, live_categories }) {
  const none = plan.steps.map(() => 0), total = plan.steps.map((step) => step.live_bytes);
  if (!live_categories)
    return { total, ...live_kinds, activation_gradients: none, weight_gradients: none };
  for (const buffer of plan.buffers)
    if (buffer.category in live_categories)
      buffer.kind = buffer.category === "activations" ? "activation" : buffer.category;
  const { activations, ...gradients } = live_categories;
  return { total, ...live_kinds, state: none, activation: activations, ...gradients };
}

function start() {
  const report = JSON.parse(byId("data").textContent);
  const live = liveBytes(report);
  const map = new ArenaMap(byId("map"), report, live);
  showHeading(report);
  showFigures(report);
  showColours(report, map);
  showCategories(report, live);
  showPhases(report, live, map);
  showSavings(report);
  showPeak(report, map);
  showTradeoffs(report);
  showBudgets(report);
  showGrowth(report);
  showWeights(report);
  showModules(report, map);
  showLayers(report, live, map);
  showRemarks(byId("fusions"), report.rewrites, "Nothing was fused.");
  showRemarks(byId("misses"), report.plan.near_misses, "No rule came close without applying.");
  for (const connect of [connectHover, connectDrag, connectZoom, connectSearch]) connect(map);

  const refresh = () => {
    map.measure();
    map.draw();
  };
  new ResizeObserver(refresh).observe(map.canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
  return map;
}

const arenaMap = start();
