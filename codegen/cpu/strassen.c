// Strassen's matrix product, through runtime/cpu/strassen.h. It enlarges the weights and needs a
// workspace, so it is offered only under --workspace fast. It mixes the rounding errors of two
// rows, so it takes only products in which each sample has several.
#include "codegen/cpu/kernels.h"

#include <inttypes.h>

enum { C, A, RESIDUAL, OPERANDS };
enum { TERMS = 7, STRETCH = 2 * CPU_SPAN };
enum { LEAST_BLOCK = 6, PREFERRED_BLOCK = 144 };
// In vectors, since wider ones make products cheaper and leave the sums as dear. With fewer rows
// the larger weights take too long to read, and with a shorter side the sums outweigh the saving.
enum { LEAST_ROWS = 16, LEAST_SIDE = 64 };
// A sample's odd row costs as much as a pair, which with fewer would take most of the saving.
enum { LEAST_ODD_ROWS = 17 };

typedef struct {
  Extent rows, sample_rows;
  int64_t depth, columns;
} Product;

static Product product_of(const Node *node) {
  const Shape b = node_input(node, MATMUL_B)->shape;
  const Shape c = node_output(node, 0)->shape;
  return (Product){shape_count_of(c, axes_between(0, c.rank - 1)),
                   shape_count_of(c, node->as.matmul.within_sample), shape_number(&b, b.rank - 2),
                   shape_number(&b, b.rank - 1)};
}

// The weights have one arrangement, so it has to pay at every size.
static bool accepts(const Target *target, const Node *node) {
  const Value *b = node_input(node, MATMUL_B);
  if (!target->spends_freely || !b->constant || !cpu_matmul.accepts(target, node)) return false;
  const int64_t lanes = cpu_arch(target)->lanes;
  const Product p = product_of(node);
  return shape_count(b->shape) == p.depth * p.columns && p.depth % 2 == 0 && p.columns % 2 == 0 &&
         (extent_divides(2, p.sample_rows, NULL) ||
          extent_least(p.sample_rows) >= LEAST_ODD_ROWS) &&
         extent_least(p.rows) >= LEAST_ROWS * lanes &&
         min_i64(p.depth, p.columns) >= LEAST_SIDE * lanes;
}

static int64_t workspace_bytes(const Target *target, Product p, int64_t block) {
  return target->threads * block * TERMS * (p.depth / 2 + CPU_SPAN) * (int64_t)sizeof(float);
}

static int64_t preferred_block(Product p) {
  return min_i64(ceil_div(extent_largest(p.rows), 2), PREFERRED_BLOCK);
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const Product p = product_of(node);
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (slot != MATMUL_B) out->inputs[slot].unit_axes = last_axis_of(node_input(node, slot));
  out->outputs[0].unit_axes = last_axis_of(node_output(node, 0));
  out->inputs[MATMUL_RESIDUAL].overwritable = true;
  const Panels quarter = {cpu_arch(target), p.depth / 2, p.columns / 2};
  out->inputs[MATMUL_B].packing = "Strassen's terms";
  out->inputs[MATMUL_B].packed_bytes =
      checked_mul(cx, panels_elements(cx, quarter), TERMS * sizeof(float));
  out->least_workspace = workspace_bytes(target, p, LEAST_BLOCK);
  out->preferred_workspace = workspace_bytes(target, p, preferred_block(p));
}

// The quarters are packed where four of the terms belong, and the terms are then made in place.
static void pack(Context *cx, const Target *target, const Node *node, int slot, void *zeroed_out) {
  const Product product = product_of(node);
  const Tensor *weights = node_input(node, slot)->constant;
  const PanelSource whole = panel_source(weights, weights->layout.shape.rank - 2);
  const int64_t down = whole.row_stride, across = whole.column_stride;
  float *out = zeroed_out;
  for (int64_t first = 0; first < product.columns; first += STRETCH) {
    const Panels quarter = {cpu_arch(target), product.depth / 2,
                            min_i64(STRETCH, product.columns - first) / 2};
    const int64_t floats = panels_elements(cx, quarter);
    for (int i = 0; i < 4; i++) {
      const int64_t corner =
          i / 2 * quarter.rows * down + (first + i % 2 * quarter.columns) * across;
      panels_fill(quarter,
                  (PanelSource){weights, whole.offset + corner, down, across, .rows = quarter.rows},
                  out + (1 + i) * floats);
    }
    for (float *at = out; at < out + floats; at++) {
      const float p = at[floats], q = at[2 * floats], r = at[3 * floats], s = at[4 * floats];
      const float terms[TERMS] = {p + s, p, q - s, r - p, s, p + q, r + s};
      for (int term = 0; term < TERMS; term++) at[term * floats] = terms[term];
    }
    out += TERMS * floats;
  }
}

// The rows of C, A and the residual, in an order that keeps each sample's together.
static Batch rows_by_sample(const Step *step) {
  const Shape shape = step->outputs[0].layout.shape;
  const int last = shape.rank - 1;
  Shape order = {0};
  for (int within = 0; within < 2; within++)
    for (int axis = 0; axis < last; axis++)
      if (axes_have(step->node->as.matmul.within_sample, axis) == within)
        order.dims[order.rank++] = axis;
  order.dims[order.rank++] = last;

  const Layout *a = &step->inputs[MATMUL_A].layout;
  const Operand *residual = &step->inputs[MATMUL_RESIDUAL];
  const Layout whole_a =
      layout_broadcast(a, shape_with(shape, last, a->shape.dims[a->shape.rank - 1]));
  Layout layouts[OPERANDS] = {layout_transpose(&step->outputs[0].layout, order),
                              layout_transpose(&whole_a, order)};
  if (residual->value) layouts[RESIDUAL] = layout_transpose(&residual->layout, order);
  return batch_of(layouts, OPERANDS, last);
}

static void emit(Emitter *e, const Step *step) {
  const Node *node = step->node;
  const Operand *in = step->inputs;
  const Product p = product_of(node);
  const Batch rows = rows_by_sample(step);
  const int64_t block =
      min_i64(preferred_block(p), step_scratch_bytes(step) / workspace_bytes(e->target, p, 1));

  Fields fields = cpu_fields(e, step, "runtime/cpu/strassen.h");
  fields_line(&fields, ".depth = %" PRId64 ", .columns = %" PRId64 ",", p.depth, p.columns);
  fields_batch(&fields, "rows", &rows);
  fields_extent(&fields, "sample_rows", p.sample_rows);
  fields_line(&fields, ".block = %" PRId64 ", .threads = %d,", block, e->target->threads);
  fields_activation(&fields, "activation", node->as.matmul.activation);
  emit_call(e, "ac_strassen(run, &%s, %s, %s, %s, %s, %s, %s)", fields_end(&fields, "AcStrassen"),
            emit_address(e, &step->outputs[0]), emit_address(e, &in[MATMUL_A]),
            emit_address(e, &in[MATMUL_B]), emit_address(e, &in[MATMUL_BIAS]),
            emit_address(e, &in[MATMUL_RESIDUAL]), emit_scratch(e, step));
}

const Kernel cpu_strassen = {"strassen", PRIM_MATMUL, accepts, needs, pack, emit};
