// Reductions. On the CPU neighbouring elements go to neighbouring lanes of a vector. Where they
// belong to one sum, the lanes hold partial sums that are combined at the end; otherwise each lane
// has a sum of its own. On CUDA a thread takes each sum, and long ones have a kernel of their own.
//
// The order of a sum depends only on the shapes and on the order of the operands' axes, never on
// the gaps between them, so that sharing bytes cannot change a result.
#include "codegen/generic/nest.h"

enum {
  PARTIAL_SUMS = 16,
  OWN_SUMS = 128,
  LONG_ROW = 8 * PARTIAL_SUMS,
  // Terms in a row at which a float32 sum of like terms loses too much. A GPU's doubles are dearer.
  LONG_SUM = 1 << 9,
  LONG_GPU_SUM = 1 << 16,
};

// The kept axes have the indices i0, i1, ... and the reduced ones r0, r1, ...
typedef struct {
  Nest n;
  const char **pointers;
  Layout *layouts; // the inputs', then the output's
  Shape kept, reduced;
  bool lanes_reduce;
  ScalarOp combine;
  DType type, wide;
} Reduction;

// The axis along which the most data is read in order or not at all; the last such, on a tie.
static int neighbour_axis(const Layout *inputs, int count, Shape domain) {
  int best = -1, fewest = INT32_MAX;
  for (int axis = 0; axis < domain.rank; axis++) {
    int jumps = 0;
    for (int i = 0; i < count; i++)
      jumps += inputs[i].strides[axis] != 0 && innermost_axis(&inputs[i]) != axis;
    if (domain.dims[axis] > 1 && jumps <= fewest) best = axis, fewest = jumps;
  }
  return best;
}

static Shape axes_in_order(Shape domain, Axes group, int last) {
  Shape axes = {0};
  for (int axis = 0; axis < domain.rank; axis++)
    if (axes_have(group, axis) && axis != last) axes.dims[axes.rank++] = axis;
  if (last >= 0 && axes_have(group, last)) axes.dims[axes.rank++] = last;
  return axes;
}

ReductionLayouts reduction_layouts(Context *cx, const Step *step) {
  const Axes axes = step->node->as.reduce.axes;
  const int count = step->input_count;
  const Shape domain = node_domain(cx, step->node);
  Layout *layouts = NEW_ARRAY(cx, Layout, count + 1);
  for (int i = 0; i <= count; i++)
    layouts[i] =
        layout_broadcast(i < count ? &step->inputs[i].layout : &step->outputs[0].layout, domain);
  const int neighbours = neighbour_axis(layouts, count, domain);
  const Shape kept = axes_in_order(domain, ~axes, neighbours);
  const Shape order = shape_join(cx, kept, axes_in_order(domain, axes, neighbours));
  for (int i = 0; i <= count; i++) layouts[i] = layout_transpose(&layouts[i], order);
  return (ReductionLayouts){layouts, shape_range(layouts->shape, 0, kept.rank),
                            shape_range(layouts->shape, kept.rank, domain.rank),
                            neighbours >= 0 && axes_have(axes, neighbours)};
}

static Reduction reduction_begin(Emitter *e, const Step *step) {
  const ReduceAttributes *how = &step->node->as.reduce;
  const int count = step->input_count;
  const ReductionLayouts arranged = reduction_layouts(e->cx, step);
  Reduction r = {nest_begin(e, step), NEW_ARRAY(e->cx, const char *, count + 1),
                 arranged.layouts,    arranged.kept,
                 arranged.reduced,    arranged.neighbours_are_terms,
                 how->combine,        step->outputs[0].value->type};
  for (int i = 0; i <= count; i++)
    r.pointers[i] = i < count ? nest_input(&r.n, i) : nest_output(&r.n);
  r.wide = total_type(r.type, how->combine);
  const int64_t longest =
      r.n.on_cuda ? LONG_GPU_SUM : LONG_SUM * (r.lanes_reduce ? PARTIAL_SUMS : 1);
  if (r.wide == TYPE_F32 && how->combine == OP_ADD && shape_largest_count(r.reduced) > longest)
    r.wide = TYPE_F64;
  return r;
}

static const char *identity(const Reduction *r) {
  return emit_literal(r->n.cx, r->wide, scalar_identity(r->combine, r->wide));
}

static void combine_into(Reduction *r, const char *total, const char *term) {
  text_line(&r->n.body, "%s = %s;", total,
            print_operation(&r->n, r->combine, r->wide, (const char *[]){total, term, NULL}));
}

static void add_term(Reduction *r, const char *total) {
  Nest *n = &r->n;
  const int count = n->step->input_count, kept = r->kept.rank;
  const char **elements = NEW_ARRAY(n->cx, const char *, count);
  for (int i = 0; i < count; i++) {
    const Layout *layout = &r->layouts[i];
    elements[i] = pool_format(n->cx, "%s[%s]", r->pointers[i],
                              nest_sum(n, nest_offset(n, 'i', layout, 0, kept),
                                       nest_offset(n, 'r', layout, kept, layout->shape.rank)));
  }
  combine_into(r, total, nest_expression(n, elements));
}

static void store_total(Reduction *r, const char *total) {
  const int output = r->n.step->input_count;
  nest_store(&r->n, r->type, nest_element(&r->n, r->pointers[output], &r->layouts[output]), total);
}

static void open_reduced_axes(Reduction *r, int count) {
  for (int axis = 0; axis < count; axis++)
    nest_open_serial(&r->n, pool_format(r->n.cx, "r%d", axis), r->reduced.dims[axis]);
}

static void declare_lanes(Reduction *r, int64_t count) {
  text_line(&r->n.body, "%s totals[%lld];", value_type(r->wide), (long long)count);
  text_line(&r->n.body, "for (int lane = 0; lane < %lld; lane++) totals[lane] = %s;",
            (long long)count, identity(r));
}

// Opens a loop over up to `width` lanes from `first`, giving `index` its value in each.
static void open_lanes(Reduction *r, const char *index, int64_t width, Extent extent) {
  Text *body = &r->n.body;
  if (extent_divides(width, extent, NULL)) {
    if (width == PARTIAL_SUMS && (r->combine == OP_MAX || r->combine == OP_MIN))
      text_line(body, "AC_STAYS_A_LOOP");
    text_line(body, "for (int lane = 0; lane < %lld; lane++) {", (long long)width);
  } else {
    const char *end = nest_extent(&r->n, extent);
    const char *rest = extent_varies(extent) ? pool_format(r->n.cx, "%s - first", end)
                                             : nest_extent(&r->n, extent_mod(extent, width));
    text_line(
        body,
        "for (int64_t lane = 0, lanes = first + %lld <= %s ? %lld : %s; lane < lanes; lane++) {",
        (long long)width, end, (long long)width, rest);
  }
  text_line(body, "const int64_t %s = first + lane;", index);
}

// Adds up the last reduced axis. Where it is long or varies, the full rounds of lanes get a loop of
// their own, in which the sums stay in registers.
static void add_row(Reduction *r, int64_t width) {
  Nest *n = &r->n;
  const int last = r->reduced.rank - 1;
  const Extent extent = r->reduced.dims[last];
  const char *index = pool_format(n->cx, "r%d", last), *end = nest_extent(n, extent);
  const bool is_long = extent_varies(extent) || extent_largest(extent) > LONG_ROW;
  if (is_long && !extent_divides(width, extent, NULL)) {
    const int indent = n->body.indent;
    text_line(&n->body, "int64_t first = 0;");
    text_line(&n->body, "for (; first + %lld <= %s; first += %lld) {", (long long)width, end,
              (long long)width);
    open_lanes(r, index, width, width);
    add_term(r, "totals[lane]");
    nest_close_to(n, indent);
  } else {
    text_line(&n->body, "for (int64_t first = 0; first < %s; first += %lld) {", end,
              (long long)width);
  }
  open_lanes(r, index, width, extent);
  add_term(r, "totals[lane]");
}

static void write_partial_sums(Reduction *r) {
  Nest *n = &r->n;
  const int last = r->reduced.rank - 1;
  const int64_t width = min_i64(extent_largest(r->reduced.dims[last]), PARTIAL_SUMS);
  nest_open(n, r->kept);
  const int indent = n->body.indent;
  declare_lanes(r, width);
  open_reduced_axes(r, last);
  add_row(r, width);
  nest_close_to(n, indent);
  text_line(&n->body, "for (int lane = 1; lane < %lld; lane++) {", (long long)width);
  combine_into(r, "totals[0]", "totals[lane]");
  nest_close_to(n, indent);
  store_total(r, "totals[0]");
}

static void write_own_sums(Reduction *r) {
  Nest *n = &r->n;
  const int last = r->kept.rank - 1;
  const Extent extent = r->kept.dims[last];
  const int64_t width = min_i64(extent_largest(extent), OWN_SUMS);
  const Extent rounds = extent_largest(extent) > width ? extent_ceil_div(extent, width) : 1;
  const char *index = pool_format(n->cx, "i%d", last);
  nest_open(n, shape_with(r->kept, last, rounds));
  const int indent = n->body.indent;
  text_line(&n->body, "const int64_t first = %s;", rounds > 1 ? nest_times(n, index, width) : "0");
  declare_lanes(r, width);
  open_reduced_axes(r, r->reduced.rank);
  open_lanes(r, index, width, extent);
  add_term(r, "totals[lane]");
  nest_close_to(n, indent);
  open_lanes(r, index, width, extent);
  store_total(r, "totals[lane]");
}

static void write_one_sum_a_piece(Reduction *r) {
  nest_open(&r->n, r->kept);
  const int indent = r->n.body.indent;
  text_line(&r->n.body, "%s total = %s;", value_type(r->wide), identity(r));
  open_reduced_axes(r, r->reduced.rank);
  add_term(r, "total");
  nest_close_to(&r->n, indent);
  store_total(r, "total");
}

static void emit_reduce(Emitter *e, const Step *step) {
  Reduction r = reduction_begin(e, step);
  const Extent outputs = shape_count(r.kept), terms = shape_count(r.reduced);
  if (r.n.on_cuda || terms == 0)
    write_one_sum_a_piece(&r);
  else if (r.lanes_reduce)
    write_partial_sums(&r);
  else if (outputs > 1)
    write_own_sums(&r);
  else
    write_one_sum_a_piece(&r);
  nest_finish(&r.n, extent_mul(outputs, terms));
}

const Kernel generic_reduce = {"reduce", PRIM_REDUCE, .emit = emit_reduce};
