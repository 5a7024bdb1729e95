// Softmax and the normalisations, through runtime/cpu/normalize.h.
#include "codegen/cpu/kernels.h"

enum { Y, X, SCALE, SHIFT, OPERANDS };

// Along another axis than the innermost, softmax decomposes, which needs no transposed copy.
static bool softmax_accepts(const Target *target, const Node *node) {
  (void)target;
  Shape shape = node_output(node, 0)->shape;
  return cpu_takes_operands(node) &&
         shape_count_of(shape, axes_between(node->as.along.axis + 1, shape.rank)) == 1;
}

static void softmax_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  out->outputs[0].unit_axes = out->inputs[0].unit_axes = axis_bit(node->as.along.axis);
  out->inputs[0].overwritable = true;
}

static void softmax_emit(Emitter *e, const Step *step) {
  const AxisAttributes *along = &step->node->as.along;
  Layout layouts[] = {step->outputs[0].layout, step->inputs[0].layout};
  Batch rows = batch_of(layouts, COUNT_OF(layouts), along->axis);
  Fields fields = cpu_fields(e, step, "runtime/cpu/normalize.h");
  fields_line(&fields, ".length = %s,%s", emit_argument(e, layouts[Y].shape.dims[along->axis]),
              along->logarithm ? " .logarithm = true," : "");
  fields_batch(&fields, "rows", &rows);
  emit_call(e, "ac_softmax(run, &%s, %s, %s)", fields_end(&fields, "AcSoftmax"),
            emit_address(e, &step->outputs[0]), emit_address(e, &step->inputs[0]));
}

const Kernel cpu_softmax = {"softmax",     PRIM_SOFTMAX, softmax_accepts,
                            softmax_needs, NULL,         softmax_emit};

// The normalised axes of row-major operands. The kernel takes two: pieces, and their elements.
static Batch normalized_axes(const Node *node) {
  Shape whole = node_output(node, 0)->shape;
  int count = whole.rank - node->as.normalize.first_axis;
  Layout layouts[OPERANDS] = {0};
  for (int i = 0; i < OPERANDS; i++) {
    const Value *value = i == Y ? node_output(node, 0) : node_input(node, i - X);
    if (!value) continue;
    int rank = value->shape.rank;
    layouts[i] = layout_row_major(shape_range(value->shape, rank > count ? rank - count : 0, rank));
  }
  return batch_of(layouts, OPERANDS, count);
}

// An instance or group norm, known by a scale that is the same along a row. Its image lies
// channels-last, so it decomposes, which needs no transposed copies.
static bool is_over_pixels(const Node *node) {
  const Value *scale = node_input(node, NORMALIZE_SCALE);
  return node->as.normalize.first_axis == 2 && scale && scale->shape.rank > 1 &&
         scale->shape.dims[scale->shape.rank - 1] == 1;
}

static bool normalize_accepts(const Target *target, const Node *node) {
  (void)target;
  return cpu_takes_operands(node) && !is_over_pixels(node) && normalized_axes(node).rank <= 2;
}

static void normalize_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Value *y = node_output(node, 0);
  OperandNeeds rows = {.dense = true};
  if (node->as.normalize.first_axis == y->shape.rank - 1) rows = (OperandNeeds){last_axis_of(y)};
  out->outputs[0] = out->inputs[NORMALIZE_X] = rows;
  out->inputs[NORMALIZE_X].overwritable = true;
  out->inputs[NORMALIZE_SCALE].dense = out->inputs[NORMALIZE_SHIFT].dense = true;
}

static void emit_rows(Emitter *e, const Step *step, const char *function) {
  const NormalizeAttributes *attributes = &step->node->as.normalize;
  const Operand *in = step->inputs;
  Batch inner = normalized_axes(step->node);
  BatchAxis unit = {1}, pieces = inner.rank > 1 ? inner.axes[0] : unit;
  BatchAxis elements = inner.rank ? inner.axes[inner.rank - 1] : unit;
  Fields fields = cpu_fields(e, step, "runtime/cpu/normalize.h");
  fields_line(&fields, ".pieces = %s, .length = %s, .centered = %s, .epsilon = %s,",
              emit_argument(e, pieces.extent), emit_argument(e, elements.extent),
              attributes->centered ? "true" : "false", float_literal(e->cx, attributes->epsilon));
  Layout layouts[OPERANDS] = {step->outputs[0].layout, in[NORMALIZE_X].layout};
  for (int i = SCALE; i <= SHIFT; i++) {
    if (!in[i - X].value) continue;
    layouts[i] = in[i - X].layout;
    fields_line(&fields, ".%s = {.row = %s, .column = %s},", i == SCALE ? "scale" : "shift",
                emit_argument(e, pieces.strides[i]), emit_argument(e, elements.strides[i]));
  }
  Batch rows = batch_of(layouts, OPERANDS, attributes->first_axis);
  fields_batch(&fields, "rows", &rows);
  const char *parameters = fields_end(&fields, "AcNormalize");
  emit_call(e, "%s(run, &%s, %s)", function, parameters,
            operand_addresses(e, step, NORMALIZE_INPUTS));
}

static void normalize_emit(Emitter *e, const Step *step) { emit_rows(e, step, "ac_normalize"); }

const Kernel cpu_normalize = {"normalize",     PRIM_NORMALIZE, normalize_accepts,
                              normalize_needs, NULL,           normalize_emit};

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  normalize_needs(cx, target, node, out);
  out->inputs[NORMALIZE_DY] = out->inputs[NORMALIZE_X];
}

static void gradient_emit(Emitter *e, const Step *step) {
  emit_rows(e, step, "ac_normalize_gradient");
}

const Kernel cpu_normalize_gradient = {
    "normalize_gradient", PRIM_NORMALIZE_GRADIENT, normalize_accepts, gradient_needs, NULL,
    gradient_emit};
