// The CUDA kernels on rows without gaps: softmax and normalisation.
#include "codegen/cuda/kernels.h"
#include "codegen/cuda/workspace.h"

static void need_rows(const Node *node, Axes axes, int innermost, KernelNeeds *out) {
  const Shape shape = node_output(node, 0)->shape;
  out->inputs[0] = out->outputs[0] =
      (OperandNeeds){.unit_axes = axis_bit(innermost), .dense = true};
  out->inputs[0].overwritable = true;
  out->least_workspace = out->preferred_workspace =
      most_rows_workspace(shape_count_of(shape, ~axes), shape_count_of(shape, axes));
}

static Fields rows_fields(Emitter *e, const Step *step, Axes axes) {
  int alignment = cuda_alignment(step->outputs);
  for (int slot = 0; slot < step->input_count; slot++)
    if (step->inputs[slot].buffer)
      alignment = (int)min_i64(alignment, cuda_alignment(&step->inputs[slot]));
  Shape shape = step->outputs->layout.shape;
  Fields fields = cuda_fields(e, step);
  fields_line(&fields, ".rows = {");
  cuda_print_type(&fields, cuda_type(step->node));
  fields_line(&fields, ".count = %s, .length = %s, .alignment = %d,",
              cuda_int(e, shape_count_of(shape, ~axes)), cuda_int(e, shape_count_of(shape, axes)),
              alignment);
  fields_line(&fields, "},");
  return fields;
}

// Softmax

static bool softmax_accepts(const Target *target, const Node *node) {
  (void)target;
  return cuda_takes_operands(node);
}

static void softmax_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  need_rows(node, axis_bit(node->as.along.axis), node->as.along.axis, out);
}

static void softmax_emit(Emitter *e, const Step *step) {
  Fields fields = rows_fields(e, step, axis_bit(step->node->as.along.axis));
  fields_flag(&fields, "logarithm", step->node->as.along.logarithm);
  const char *name = fields_end(&fields, "AcCudaSoftmax");
  emit_call(e, "%s, %s)", cuda_open_call(e, step, "ac_cuda_softmax", name, 1),
            emit_scratch(e, step));
}

const Kernel cuda_softmax_kernel = {"cuda_softmax", PRIM_SOFTMAX, softmax_accepts,
                                    softmax_needs,  NULL,         softmax_emit};

// Normalisation

typedef struct {
  Extent repeat, period; // as in AcCudaSpread
} Spread;

// False unless a scale or shift varies along one unbroken run of x's axes, or is absent.
static bool find_spread(const Node *node, int slot, Spread *out_spread) {
  const Value *x = node_input(node, NORMALIZE_X), *value = node_input(node, slot);
  *out_spread = (Spread){1, 1};
  if (!value) return true;
  int skipped = x->shape.rank - value->shape.rank, first = 0, end = value->shape.rank;
  while (end > 0 && value->shape.dims[end - 1] == 1) end--;
  while (first < end && value->shape.dims[first] == 1) first++;
  out_spread->repeat = shape_count_of(x->shape, axes_between(skipped + end, x->shape.rank));
  out_spread->period = shape_count_of(x->shape, axes_between(skipped + first, skipped + end));
  return value->type == x->type && out_spread->period == shape_count(value->shape);
}

static bool normalize_accepts(const Target *target, const Node *node) {
  (void)target;
  Spread spread;
  return cuda_takes_operands(node) && node_input(node, NORMALIZE_X)->shape.rank > 0 &&
         find_spread(node, NORMALIZE_SCALE, &spread) && find_spread(node, NORMALIZE_SHIFT, &spread);
}

static void normalize_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const int rank = node_input(node, NORMALIZE_X)->shape.rank;
  need_rows(node, axes_between(node->as.normalize.first_axis, rank), rank - 1, out);
  for (int slot = NORMALIZE_SCALE; slot <= NORMALIZE_SHIFT; slot++) {
    const Value *value = node_input(node, slot);
    if (value && value->shape.rank > 0)
      out->inputs[slot] = (OperandNeeds){axis_bit(value->shape.rank - 1), .dense = true};
  }
}

static void print_spread(Fields *fields, const char *name, const Node *node, int slot) {
  Spread spread;
  if (node_input(node, slot) && find_spread(node, slot, &spread))
    fields_line(fields, ".%s = {.repeat = %s, .period = %s},", name,
                cuda_int(fields->emitter, spread.repeat), cuda_int(fields->emitter, spread.period));
}

static const char *define_normalize(Emitter *e, const Step *step) {
  const NormalizeAttributes *normalize = &step->node->as.normalize;
  int rank = step->outputs->layout.shape.rank;
  Fields fields = rows_fields(e, step, axes_between(normalize->first_axis, rank));
  print_spread(&fields, "scale", step->node, NORMALIZE_SCALE);
  if (step->node->primitive == PRIM_NORMALIZE)
    print_spread(&fields, "shift", step->node, NORMALIZE_SHIFT);
  fields_flag(&fields, "centered", normalize->centered);
  fields_float(&fields, "epsilon", normalize->epsilon);
  return fields_end(&fields, "AcCudaNormalize");
}

static void normalize_emit(Emitter *e, const Step *step) {
  const char *name = define_normalize(e, step);
  emit_call(e, "%s, %s)", cuda_open_call(e, step, "ac_cuda_normalize", name, NORMALIZE_INPUTS),
            emit_scratch(e, step));
}

const Kernel cuda_normalize_kernel = {"cuda_normalize", PRIM_NORMALIZE, normalize_accepts,
                                      normalize_needs,  NULL,           normalize_emit};

// Its gradient. A row has a block at most, so longer ones are left to reductions, which share them.

static bool gradient_accepts(const Target *target, const Node *node) {
  enum { LONGEST_ROW = 1 << 13 };
  (void)target;
  const Shape shape = node_input(node, NORMALIZE_X)->shape;
  const Axes axes = axes_between(node->as.normalize.first_axis, shape.rank);
  Spread spread;
  return cuda_takes_gradient(node) && shape.rank > 0 &&
         find_spread(node, NORMALIZE_SCALE, &spread) &&
         extent_largest(shape_count_of(shape, axes)) <= LONGEST_ROW;
}

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  normalize_needs(cx, target, node, out);
  out->inputs[NORMALIZE_DY] = out->inputs[NORMALIZE_X];
  out->least_workspace = out->preferred_workspace = 0;
}

static void gradient_emit(Emitter *e, const Step *step) {
  const char *name = define_normalize(e, step);
  emit_include(e, CUDA_GRADIENT_HEADER);
  emit_call(e, "%s)", cuda_open_call(e, step, "ac_cuda_norm_gradient", name, NORMALIZE_INPUTS));
}

const Kernel cuda_norm_gradient_kernel = {"cuda_norm_gradient", PRIM_NORMALIZE_GRADIENT,
                                          gradient_accepts, gradient_needs, .emit = gradient_emit};
