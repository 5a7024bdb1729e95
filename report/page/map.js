// The picture: the curve of live bytes, a strip of loops, and the arena with a box for each buffer.
// It is one canvas, which keeps it quick however many buffers there are. Step N spans N to N + 1.

const FONT = "12px system-ui, Helvetica, Arial, sans-serif";
const MARGIN = { left: 74, right: 10, top: 26, bottom: 38 };
const PHASE_COLOURS = {
  forward: "activation", backward: "activation_gradients", update: "weight_gradients",
};
const CURVE_HEIGHT = 110, STRIP_HEIGHT = 30, LEAST_BYTES_SHOWN = 64;

// Round positions from `low` to `high`: `unit` times a power of `base`, and at most `most` of them.
function ticks(low, high, most, base, units) {
  for (let power = 1; ; power *= base) {
    const pitch = units.map((unit) => unit * power).find((size) => (high - low) / size <= most);
    if (!pitch) continue;
    const found = [];
    for (let at = Math.ceil(low / pitch) * pitch; at <= high; at += pitch) found.push(at);
    return found;
  }
}

function loopText({ tiled, trips, trips_vary, may_stop_early }) {
  const most = `${trips_vary ? "up to " : ""}${counted(trips, "trip")}`;
  const count = may_stop_early ? "until its condition fails" : most;
  return `${tiled ? "tiled loop" : "loop"}, ${count}`;
}

class ArenaMap {
  constructor(canvas, report, live) {
    Object.assign(this, { canvas, live, plan: report.plan, loops: report.loops });
    this.pen = canvas.getContext("2d");
    this.stepCount = Math.max(this.plan.steps.length, 1);
    this.byteCount = Math.max(this.plan.arena_bytes, LEAST_BYTES_SHOWN);
    this.view = { left: 0, right: this.stepCount, bottom: 0, top: this.byteCount };
    this.matches = null; // a Set of buffers while something is searched for
    this.marked = null;
    this.colourOf = (buffer) => buffer.kind;
    this.measure();
  }

  // Geometry, in CSS pixels from the canvas's corner

  measure() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    this.left = MARGIN.left;
    this.right = Math.max(width - MARGIN.right, this.left + 1);
    this.curveBottom = MARGIN.top + CURVE_HEIGHT;
    this.top = this.curveBottom + STRIP_HEIGHT;
    this.bottom = height - MARGIN.bottom;
    const style = getComputedStyle(this.canvas), known = {};
    this.colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
  }

  get stepWidth() { return (this.right - this.left) / (this.view.right - this.view.left); }
  get byteHeight() { return (this.bottom - this.top) / (this.view.top - this.view.bottom); }
  x(step) { return this.left + (step - this.view.left) * this.stepWidth; }
  y(offset) { return this.bottom - (offset - this.view.bottom) * this.byteHeight; }
  stepAt(x) { return this.view.left + (x - this.left) / this.stepWidth; }
  offsetAt(y) { return this.view.bottom + (this.bottom - y) / this.byteHeight; }
  curveY(bytes) { return this.curveBottom - (CURVE_HEIGHT * bytes) / this.byteCount; }

  // The part of a buffer's box that is in view, at least a pixel each way; null if there is none.
  box({ first, last, offset, size }) {
    const { view } = this;
    if (last + 1 <= view.left || first >= view.right) return null;
    if (offset + size <= view.bottom || offset >= view.top) return null;
    // Whole pixels are both sharper and quicker to fill.
    const across = (step) => Math.round(clamp(this.x(step), this.left, this.right));
    const up = (bytes) => Math.round(clamp(this.y(bytes), this.top, this.bottom));
    const x = across(first), right = across(last + 1), y = up(offset + size), bottom = up(offset);
    return { x, y, width: Math.max(right - x, 1), height: Math.max(bottom - y, 1) };
  }

  // The smallest, since one thinner than a pixel is drawn over its neighbour.
  bufferAt(x, y) {
    let found = null;
    for (const buffer of this.plan.buffers) {
      const box = this.box(buffer);
      if (!box || x < box.x || x > box.x + box.width || y < box.y || y > box.y + box.height)
        continue;
      if (!found || buffer.size < found.size) found = buffer;
    }
    return found;
  }

  // The view

  show({ left, right, bottom = 0, top = this.byteCount }) {
    const fit = (low, high, least, end) => {
      const span = clamp(high - low, least, end);
      const start = clamp((low + high - span) / 2, 0, end - span);
      return [start, start + span];
    };
    [left, right] = fit(left, right, 1, this.stepCount);
    [bottom, top] = fit(bottom, top, LEAST_BYTES_SHOWN, this.byteCount);
    this.view = { left, right, bottom, top };
    this.redraw();
  }

  showAll() { this.show({ left: 0, right: this.stepCount }); }

  showSteps(first, last) {
    const margin = Math.max(8, (last - first) / 4);
    this.show({ left: first - margin, right: last + 1 + margin });
  }

  showBuffer(buffer) {
    const MOST_TIMES_ITS_SIZE = 30;
    this.marked = buffer;
    this.showSteps(buffer.first, buffer.last);
    const reach = (buffer.size * MOST_TIMES_ITS_SIZE) / 2;
    this.show({ ...this.view, bottom: buffer.offset - reach, top: buffer.offset + reach });
  }

  // Zooms along the steps, and once few are left, along the offsets too.
  zoom(factor, x = (this.left + this.right) / 2, y = (this.top + this.bottom) / 2) {
    const FEW_STEPS = 12;
    const { left, right, bottom, top } = this.view;
    const inOffsets =
      factor > 1 ? right - left <= FEW_STEPS : top - bottom < this.byteCount * 0.999;
    const about = (centre, end) => centre + (end - centre) / factor;
    const step = this.stepAt(x), offset = this.offsetAt(clamp(y, this.top, this.bottom));
    if (inOffsets)
      this.show({ left, right, bottom: about(offset, bottom), top: about(offset, top) });
    else this.show({ left: about(step, left), right: about(step, right), bottom, top });
  }

  move(pixelsRight, pixelsUp) {
    const { left, right, bottom, top } = this.view;
    const steps = pixelsRight / this.stepWidth, bytes = pixelsUp / this.byteHeight;
    this.show({
      left: left + steps, right: right + steps, bottom: bottom + bytes, top: top + bytes,
    });
  }

  // What the tooltip says

  describeBuffer(buffer) {
    const MOST_NAMED = 3;
    const { name, kind, size, offset, first, last, module, tensors } = buffer;
    const steps = this.plan.steps, others = tensors.filter((tensor) => tensor !== name);
    const more = others.length > MOST_NAMED ? ` and ${others.length - MOST_NAMED} more` : "";
    return [
      name,
      `${kind}, ${sizeText(size)} (${counted(size, "byte")}) at offset ${offset}`,
      tensorText(buffer) + (module === null ? "" : `${buffer.type ? ", " : ""}in ${module}`),
      others.length ? `holds ${others.slice(0, MOST_NAMED).join(", ")}${more}` : "",
      `${first === last ? "only at" : "from"} step ${first}: ${steps[first].name}`,
      first === last ? "" : `to step ${last}: ${steps[last].name}`,
    ].filter(Boolean);
  }

  describeStepAt(x) {
    const index = Math.floor(this.stepAt(x)), step = this.plan.steps[index];
    if (!step || x < this.left || x > this.right) return null;
    const kinds = LIVE_KINDS.filter((kind) => this.live[kind][index]);
    return [
      `Step ${index}${step.kernel ? ` (${step.kernel})` : ""}: ${step.name}`,
      ...(step.module === null ? [] : [`in ${step.module}`]),
      ...(step.phase ? [`in the ${step.phase} phase`] : []),
      `${sizeText(this.live.total[index])} alive`,
      ...kinds.map((kind) => `${KIND_NAMES[kind]}: ${sizeText(this.live[kind][index])}`),
      ...this.loops
        .filter(({ first, last }) => first <= index && index <= last)
        .map((loop) => `in a ${loopText(loop)}: steps ${loop.first} to ${loop.last}`),
    ];
  }

  // Drawing

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const { pen, canvas } = this;
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.fill("card", 0, 0, canvas.clientWidth, canvas.clientHeight);
    pen.font = FONT;
    pen.textBaseline = "middle";
    this.drawLoops();
    this.drawAxes();
    this.drawCurve();
    this.drawPhases();
    this.drawBuffers();
    this.drawPeak();
  }

  fill(colour, x, y, width, height) {
    this.pen.fillStyle = this.colour(colour);
    this.pen.fillRect(x, y, width, height);
  }

  write(colour, text, x, y, align = "center") {
    this.pen.fillStyle = this.colour(colour);
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  drawLoops() {
    const outermostFirst = [...this.loops].sort((a, b) => a.depth - b.depth);
    for (const loop of outermostFirst) {
      const x = Math.max(this.x(loop.first), this.left);
      const width = Math.min(this.x(loop.last + 1), this.right) - x;
      if (width <= 0) continue;
      if (!loop.depth) this.fill("loop", x, MARGIN.top, width, this.bottom - MARGIN.top);
      this.fill("loop-ink", x, this.top - 9 + 3 * Math.min(loop.depth, 2), width, 2);
      const fitting = [loopText(loop), loop.may_stop_early ? "loop" : `×${loop.trips}`].find(
        (text) => this.pen.measureText(text).width < width);
      if (fitting && !loop.depth) this.write("loop-ink", fitting, x + width / 2, this.top - 18);
    }
  }

  drawAxes() {
    const { view, pen } = this;
    const level = (bytes, y) => {
      this.fill("rule", this.left, Math.round(y), this.right - this.left, 1);
      this.write("quiet", sizeText(bytes).replace(/\.?0+ (?=.iB)/, " "), this.left - 6, y, "right");
    };
    for (const bytes of ticks(0, this.byteCount, 3, 2, [1])) level(bytes, this.curveY(bytes));
    for (const bytes of ticks(view.bottom, view.top, 8, 2, [1])) level(bytes, this.y(bytes));
    const most = (this.right - this.left) / 70;
    for (const step of ticks(view.left - 0.5, view.right - 0.5, most, 10, [1, 2, 5])) {
      this.fill("quiet", Math.round(this.x(step + 0.5)), this.bottom, 1, 4);
      this.write("quiet", step, this.x(step + 0.5), this.bottom + 14);
    }
    this.write("quiet", "step", (this.left + this.right) / 2, this.bottom + 30);
    pen.save();
    pen.rotate(-Math.PI / 2);
    this.write("quiet", "live bytes", -(MARGIN.top + this.curveBottom) / 2, 7);
    this.write("quiet", "offset in the arena", -(this.top + this.bottom) / 2, 7);
    pen.restore();
  }

  // Each column of pixels shows the fullest of its steps, so that no peak is lost.
  drawCurve() {
    const total = this.live.total;
    for (let x = this.left; x < this.right; x++) {
      let step = Math.floor(this.stepAt(x));
      for (let next = step + 1; next < this.stepAt(x + 1) && next < this.stepCount; next++)
        if (total[next] > total[step]) step = next;
      let bytes = 0;
      for (const kind of LIVE_KINDS) {
        const bottom = Math.round(this.curveY(bytes));
        bytes += this.live[kind][step];
        const top = Math.round(this.curveY(bytes));
        const colour = this.colourOf({ kind, module: null }); // it is no one module's
        if (top < bottom) this.fill(colour, x, top, 1, bottom - top);
      }
    }
  }

  // A line under the curve, in the colour of what each step of training makes.
  drawPhases() {
    for (let x = this.left; x < this.right; x++) {
      const phase = this.plan.steps[Math.floor(this.stepAt(x))]?.phase;
      if (phase) this.fill(PHASE_COLOURS[phase], x, this.curveBottom + 2, 1, 3);
    }
  }

  drawBuffers() {
    const { pen } = this;
    for (const buffer of this.plan.buffers) {
      const box = this.box(buffer);
      if (!box) continue;
      const { x, y, width, height } = box;
      pen.globalAlpha = !this.matches || this.matches.has(buffer) ? 1 : 0.18;
      const inset = (length) => (length > 3 ? length - 1 : length);
      this.fill(this.colourOf(buffer), x, y, inset(width), inset(height));
      if (width > 40 && height > 16) this.drawLabel(buffer, box);
    }
    pen.globalAlpha = 1;
    const box = this.marked && this.box(this.marked);
    if (!box) return;
    pen.strokeStyle = this.colour("ink");
    pen.lineWidth = 2;
    pen.strokeRect(box.x, box.y, box.width - 1, box.height - 1);
  }

  drawLabel(buffer, box) {
    const LINE = 15, shape = tensorText(buffer);
    const { x, y, width, height } = box;
    const fits = shape && height > 2 * LINE + 4 && this.pen.measureText(shape).width < width - 10;
    this.drawName(buffer.name, { ...box, y: y - (fits ? LINE / 2 : 0) });
    if (fits) this.write("on-buffer", shape, x + width / 2, y + (height + LINE) / 2);
  }

  // Exporters' names differ at their ends, so a long one keeps its tail.
  drawName(name, { x, y, width, height }) {
    const room = width - 10, NARROWEST_LETTER = 3, SHORTEST_TAIL = 14;
    let tail = name.slice(-Math.floor(room / NARROWEST_LETTER));
    const shown = () => (tail.length < name.length ? "…" + tail.replace(/^\./, "") : tail);
    for (let needed; tail && (needed = this.pen.measureText(shown()).width) > room; )
      tail = tail.slice(Math.ceil((tail.length * (needed - room)) / needed));
    if (tail.length < Math.min(name.length, SHORTEST_TAIL)) return;
    this.write("on-buffer", shown(), x + width / 2, y + height / 2);
  }

  drawPeak() {
    const { pen, plan } = this;
    const x = Math.round(this.x(plan.peak_step + 0.5)), y = this.curveY(plan.live_peak_bytes);
    if (!plan.live_peak_bytes || x < this.left || x > this.right) return;
    for (let at = y; at < this.bottom - 4; at += 7)
      if (at < this.curveBottom || at > this.top - 4) this.fill("peak", x - 0.5, at, 1.5, 4);
    pen.beginPath();
    pen.arc(x, y, 4, 0, 2 * Math.PI);
    pen.fill();
    pen.font = `bold ${FONT}`;
    const text = `peak: ${sizeText(plan.live_peak_bytes)} at step ${plan.peak_step}`;
    const half = pen.measureText(text).width / 2;
    this.write("peak", text, clamp(x, this.left + half, this.right - half), y - 14);
  }
}
