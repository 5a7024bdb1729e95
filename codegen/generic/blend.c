// Blends, walked in the order that the output lies in memory. The taps are written out, and their
// offsets and weights are found once a row, but for those of the axis that the row runs along.
#include "codegen/generic/nest.h"

typedef struct {
  Nest n;
  const Window *window;
  const char *pointers[BLEND_INPUTS];
  const char *indices[2 + MAX_SPATIAL]; // by axis of the output
} Blend;

static void declare_taps(Blend *blend, int i) {
  Nest *n = &blend->n;
  const Layout *x = &n->step->inputs[BLEND_X].layout;
  const Operand *weights = &n->step->inputs[BLEND_WEIGHTS + i];
  const char *place = blend->indices[2 + i], *pad = nest_extent(n, blend->window->pad_begin[i]);
  const char *last = nest_extent(n, extent_sub(x->shape.dims[2 + i], 1));
  for (int tap = 0; tap < blend->window->size[i]; tap++) {
    const char *inside =
        pool_format(n->cx, "ac_clamp_i64(%s + %d - %s, 0, %s)", place, tap, pad, last);
    text_line(&n->body, "const int64_t at%d_%d = %s;", i, tap,
              nest_times(n, inside, x->strides[2 + i]));
    if (!weights->value) continue;
    const char *weight = pool_format(n->cx, "%s[%s + %s]", blend->pointers[BLEND_WEIGHTS + i],
                                     nest_extent(n, extent_mul(tap, weights->layout.strides[0])),
                                     nest_times(n, place, weights->layout.strides[1]));
    text_line(&n->body, "const %s w%d_%d = %s;", value_type(weights->value->type), i, tap,
              print_load(n, weights->value->type, weight));
  }
}

// The sum over the spatial axes from `i` on, of the elements from `offset`.
static const char *print_sum(Blend *blend, int i, const char *offset) {
  Nest *n = &blend->n;
  const DType type = n->step->outputs[0].value->type, wide = total_type(type, OP_ADD);
  if (i == blend->window->rank)
    return nest_variable(
        n, wide,
        print_load(n, type, pool_format(n->cx, "%s[%s]", blend->pointers[BLEND_X], offset)));
  const char *sum = "0";
  for (int tap = 0; tap < blend->window->size[i]; tap++) {
    const char *term = print_sum(blend, i + 1, pool_format(n->cx, "%s + at%d_%d", offset, i, tap));
    if (blend->pointers[BLEND_WEIGHTS + i])
      term = pool_format(n->cx, "w%d_%d * (w%d_%d != 0 ? %s : 0)", i, tap, i, tap, term);
    sum = nest_sum(n, sum, term);
  }
  return nest_variable(n, wide, sum);
}

static void emit_blend(Emitter *e, const Step *step) {
  Blend blend = {nest_begin(e, step), &step->node->as.blend};
  Nest *n = &blend.n;
  for (int slot = 0; slot < BLEND_INPUTS; slot++)
    if (step->inputs[slot].value) blend.pointers[slot] = nest_input(n, slot);
  const char *y = nest_output(n);
  const Shape order = layout_order(&step->outputs[0].layout);
  const Layout output = layout_transpose(&step->outputs[0].layout, order);
  for (int k = 0; k < order.rank; k++)
    blend.indices[permutation_axis(&order, k)] =
        output.shape.dims[k] > 1 ? pool_format(n->cx, "i%d", k) : "0";
  const int along = permutation_axis(&order, order.rank - 1) - 2;

  nest_open_rows(n, output.shape);
  for (int i = 0; i < blend.window->rank; i++)
    if (i != along) declare_taps(&blend, i);
  nest_open_columns(n);
  if (along >= 0) declare_taps(&blend, along);
  const Extent *strides = step->inputs[BLEND_X].layout.strides;
  const char *plane = nest_times(n, blend.indices[0], strides[0]);
  plane = nest_sum(n, plane, nest_times(n, blend.indices[1], strides[1]));
  const char *sum = print_sum(&blend, 0, plane);
  nest_store(n, step->outputs[0].value->type, nest_element(n, y, &output), sum);
  nest_finish(n, extent_mul(shape_count(output.shape), 4));
}

const Kernel generic_blend = {"blend", PRIM_BLEND, .emit = emit_blend};
