// Matrix products, through runtime/cpu/matmul.h and unpacked.h. A and B may have any strides.
#include "codegen/cpu/kernels.h"

#include "runtime/cpu/unpacked.h"

#include <inttypes.h>

enum { C = PRODUCT_C, A = PRODUCT_A, B = PRODUCT_B, RESIDUAL = PRODUCT_RESIDUAL };
// Filling up a narrow matrix's panel may add this many floats, or else a quarter of its size.
enum { FREE_PADDING = 16 * 1024 };

static Panels panels_of(const Target *target, const Value *constant) {
  const Shape *shape = &constant->shape;
  return (Panels){cpu_arch(target), shape_number(shape, shape->rank - 2),
                  shape_number(shape, shape->rank - 1)};
}

static Shape matrices_of(const Value *b) { return shape_range(b->shape, 0, b->shape.rank - 2); }

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  return cpu_takes_operands(node) && kernels_take_activation(node->as.matmul.activation);
}

bool matmul_packs(const Target *target, const Value *b) {
  if (!b->constant) return false;
  const Panels panels = panels_of(target, b);
  const double padded = (double)tensor_count(b->constant) *
                        (double)round_up(panels.columns, panels.arch->lanes) /
                        (double)panels.columns;
  const double padding = padded - (double)tensor_count(b->constant);
  return padding <= FREE_PADDING || padding <= padded / 4;
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const Value *b = node_input(node, MATMUL_B);
  out->outputs[0].unit_axes = last_axis_of(node_output(node, 0));
  out->inputs[MATMUL_BIAS].unit_axes = last_axis_of(node_input(node, MATMUL_BIAS));
  out->inputs[MATMUL_RESIDUAL].overwritable = true;
  if (!matmul_packs(target, b)) return;
  int64_t floats = checked_mul(cx, shape_largest_count(matrices_of(b)),
                               panels_elements(cx, panels_of(target, b)));
  out->inputs[MATMUL_B].packing = "panels";
  out->inputs[MATMUL_B].packed_bytes = checked_mul(cx, floats, sizeof(float));
}

static void pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  const Value *b = node_input(node, slot);
  const Layout *layout = &b->constant->layout;
  Panels panels = panels_of(target, b);
  Shape matrices = matrices_of(b);
  float *out = zeroed_out;
  FOR_EACH_INDEX (index, matrices) {
    PanelSource source = panel_source(b->constant, matrices.rank);
    for (int axis = 0; axis < matrices.rank; axis++)
      source.offset += shape_number(&index, axis) * extent_number(layout->strides[axis]);
    panels_fill(panels, source, out);
    out += panels_elements(cx, panels);
  }
}

// Makes the rows of as many products as it can into those of one.
static BatchAxis take_rows(Batch *batch, const Layout *layouts) {
  int axis = layouts[C].shape.rank - 2;
  BatchAxis rows = {layouts[C].shape.dims[axis],
                    {[C] = stride_of(&layouts[C], axis),
                     [A] = stride_of(&layouts[A], layouts[A].shape.rank - 2),
                     [RESIDUAL] = stride_of(&layouts[RESIDUAL], axis)}};
  for (; batch->rank; batch->rank--) {
    const BatchAxis *outer = &batch->axes[batch->rank - 1];
    if (rows.extent == 1 && outer->strides[B] == 0)
      rows = *outer;
    else if (batch_axis_continues(outer, &rows))
      rows.extent = extent_mul(rows.extent, outer->extent);
    else
      break;
  }
  return rows;
}

MatmulShape matmul_shape(Emitter *e, const Step *step) {
  const Operand *in = step->inputs;
  MatmulShape m = {{step->outputs[0].layout, in[MATMUL_A].layout, in[MATMUL_B].layout}};
  Layout *layouts = m.layouts;
  if (in[MATMUL_RESIDUAL].value) layouts[RESIDUAL] = in[MATMUL_RESIDUAL].layout;
  const Shape b = layouts[B].shape;
  m.depth = layouts[A].shape.dims[layouts[A].shape.rank - 1];
  m.columns = b.dims[b.rank - 1];
  if (step->needs.inputs[MATMUL_B].packing)
    layouts[B] = layout_row_major(
        shape_with(b, b.rank - 1, extent_round_up(m.columns, cpu_arch(e->target)->lanes)));
  m.batch = batch_of(layouts, PRODUCT_OPERANDS, layouts[C].shape.rank - 2);
  m.rows = take_rows(&m.batch, layouts);
  return m;
}

const char *define_matmul(Emitter *e, const Step *step, const char *runtime_header) {
  MatmulShape m = matmul_shape(e, step);
  const bool is_rearranged = step->needs.inputs[MATMUL_B].packing;
  const bool packed = is_rearranged && step->node->primitive == PRIM_MATMUL;
  Fields fields = cpu_fields(e, step, runtime_header);
  fields_line(&fields, ".rows = %s, .depth = %s, .columns = %s,%s", emit_argument(e, m.rows.extent),
              emit_argument(e, m.depth), emit_argument(e, m.columns),
              packed ? " .packed = true," : "");
  static const char *const names[PRODUCT_OPERANDS] = {"c", "a", "b", "residual"};
  for (int i = 0; i < PRODUCT_OPERANDS; i++) {
    Layout *layout = &m.layouts[i];
    if (layout->shape.rank == 0 || (i == B && is_rearranged)) continue;
    if (i != B) {
      layout->shape.dims[layout->shape.rank - 2] = m.rows.extent;
      layout->strides[layout->shape.rank - 2] = m.rows.strides[i];
    }
    fields_matrix(&fields, names[i], layout);
  }
  fields_batch(&fields, "batch", &m.batch);
  fields_activation(&fields, "activation", step->node->as.matmul.activation);
  return fields_end(&fields, "AcMatmul");
}

// The arguments that both functions of the runtime start with.
static const char *arguments_of(Emitter *e, const Step *step, const char *runtime_header) {
  const char *fields = define_matmul(e, step, runtime_header);
  return pool_format(e->cx, "run, &%s, %s", fields, operand_addresses(e, step, MATMUL_INPUTS));
}

static void emit(Emitter *e, const Step *step) {
  emit_call(e, "ac_matmul(%s)", arguments_of(e, step, "runtime/cpu/matmul.h"));
}

const Kernel cpu_matmul = {"matmul", PRIM_MATMUL, accepts, needs, pack, emit};

// It takes workspace, which only a training step's large products are worth.
static bool unpacked_accepts(const Target *target, const Node *node) {
  enum { FEWEST_ROWS = 30, FEWEST_WEIGHTS = 4096 }; // of one B
  const Value *b = node_input(node, MATMUL_B);
  if (!target->trains || b->constant || !accepts(target, node)) return false;
  const Shape c = node_output(node, 0)->shape;
  const int64_t matrices = shape_largest_count(matrices_of(b));
  return shape_largest_count(shape_range(c, 0, c.rank - 1)) >= FEWEST_ROWS * matrices &&
         shape_largest_count(b->shape) >= FEWEST_WEIGHTS * matrices;
}

static void unpacked_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  needs(cx, target, node, out);
  out->inputs[MATMUL_RESIDUAL].unit_axes = last_axis_of(node_input(node, MATMUL_RESIDUAL));
  const Shape b = shape_largest(node_input(node, MATMUL_B)->shape);
  const int64_t room = ac_unpacked_room(shape_number(&b, b.rank - 2), shape_number(&b, b.rank - 1));
  const int64_t unit = target->threads * (int64_t)sizeof(float);
  out->least_workspace = min_i64(room, AC_UNPACKED_LEAST_ROOM) * unit;
  out->preferred_workspace = room * unit;
}

static void unpacked_emit(Emitter *e, const Step *step) {
  enum { CACHE_LINE = 64 };
  const int64_t lines = step_scratch_bytes(step) / e->target->threads / CACHE_LINE;
  const char *arguments = arguments_of(e, step, "runtime/cpu/unpacked.h");
  emit_call(e, "ac_matmul_unpacked(%s, %s, %" PRId64 ", %d)", arguments, emit_scratch(e, step),
            lines * CACHE_LINE / (int64_t)sizeof(float), e->target->threads);
}

const Kernel cpu_unpacked_matmul = {"unpacked_matmul", PRIM_MATMUL, unpacked_accepts,
                                    unpacked_needs,    NULL,        unpacked_emit};
