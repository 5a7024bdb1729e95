// Gather and scatter. Every index is checked as it is used.
#include "codegen/generic/nest.h"

// The layouts over the domain: of the indexed tensor, of the one that is walked in order, and of
// each index.
enum { INDEXED, WALKED, FIRST_INDEX };
enum { GATHER_COST = 8 }; // of an element, in operations: its row is seldom in a near cache

typedef struct {
  Nest n;
  Indexing indexing;
  const Layout *indexed; // under its own shape
  const char *pointers[FIRST_INDEX + MAX_RANK];
  Layout layouts[FIRST_INDEX + MAX_RANK];
  int axes[FIRST_INDEX + MAX_RANK]; // of the indexed tensor, which each index picks along
  int count;
} Walk;

// The axis of the domain whose positions a constant index merely lists, or -1.
static int counted_axis(const Value *index, const Layout *over_domain, Extent extent) {
  const Value *whole = value_at_largest(index);
  const int axis = innermost_axis(over_domain);
  if (!whole || axis < 0) return -1;
  const Extent length = over_domain->shape.dims[axis];
  const int64_t count = tensor_count(whole->constant);
  if (extent_largest(length) != count || !extent_at_most(length, extent)) return -1;
  for (int64_t i = 0; i < count; i++)
    if (tensor_get_int(whole->constant, i) != i) return -1;
  return axis;
}

// An index that only counts becomes a stride, so that whole rows are copied.
static void walk_add_index(Walk *w, int k) {
  const int slot = w->indexing.first_slot + k, axis = w->indexing.axis + k;
  const Operand *index = &w->n.step->inputs[slot];
  const Layout layout = indexing_index_layout(&w->indexing, &index->layout);
  const int counted = counted_axis(index->value, &layout, w->indexed->shape.dims[axis]);
  if (counted >= 0) {
    Extent *stride = &w->layouts[INDEXED].strides[counted];
    *stride = extent_add(*stride, w->indexed->strides[axis]);
    return;
  }
  w->pointers[w->count] = nest_input(&w->n, slot);
  w->layouts[w->count] = layout;
  w->axes[w->count++] = axis;
}

static void walk_declare(Walk *w, const Operand *indexed, const Operand *walked) {
  w->indexing = node_indexing(w->n.cx, w->n.step->node);
  w->indexed = &indexed->layout;
  w->layouts[INDEXED] = indexing_data_layout(&w->indexing, &indexed->layout);
  w->layouts[WALKED] = layout_broadcast(&walked->layout, w->indexing.domain);
  w->count = FIRST_INDEX;
  for (int k = 0; k < w->indexing.count; k++) walk_add_index(w, k);
  if (w->count > FIRST_INDEX) nest_fault(&w->n);
}

// A bad index stands for 0, which an empty axis lacks.
static void refuse_empty_axis(Walk *w, int axis) {
  const Extent extent = w->indexed->shape.dims[axis];
  if (extent_least(extent) > 0) return;
  text_line(&w->n.body, "if (%s == 0) {", nest_extent(&w->n, extent));
  text_line(&w->n.body, "ac_fail(fault);");
  text_line(&w->n.body, "continue;");
  text_line(&w->n.body, "}");
}

// Reads an index, and returns the offset that it picks.
static const char *pick_offset(Walk *w, int i) {
  refuse_empty_axis(w, w->axes[i]);
  const char *index = nest_element(&w->n, w->pointers[i], &w->layouts[i]);
  return nest_pick(&w->n, index, w->indexed, w->axes[i]);
}

// Reads the indices that have no offset yet, and returns the element that they all pick.
static const char *pick_element(Walk *w, const char *const *offsets_or_null) {
  Nest *n = &w->n;
  const Layout *layout = &w->layouts[INDEXED];
  const char *offset = nest_offset(n, 'i', layout, 0, layout->shape.rank);
  for (int i = FIRST_INDEX; i < w->count; i++)
    offset = nest_sum(
        n, offset, offsets_or_null && offsets_or_null[i] ? offsets_or_null[i] : pick_offset(w, i));
  return pool_format(n->cx, "%s[%s]", w->pointers[INDEXED], offset);
}

static void emit_gather(Emitter *e, const Step *step) {
  Walk w = {nest_begin(e, step)};
  w.pointers[INDEXED] = nest_input(&w.n, 0);
  w.pointers[WALKED] = nest_output(&w.n);
  walk_declare(&w, &step->inputs[0], &step->outputs[0]);
  arrange_layouts(w.layouts, w.count, layout_order(&step->outputs[0].layout));
  const Shape domain = w.layouts[WALKED].shape;

  nest_open_rows(&w.n, domain);
  const char *of_row[FIRST_INDEX + MAX_RANK] = {0};
  for (int i = FIRST_INDEX; i < w.count; i++)
    if (w.layouts[i].strides[domain.rank - 1] == 0) of_row[i] = pick_offset(&w, i);
  nest_open_columns(&w.n);
  const char *picked = pick_element(&w, of_row);
  text_line(&w.n.body, "%s = %s;", nest_element(&w.n, w.pointers[WALKED], &w.layouts[WALKED]),
            picked);
  nest_finish(&w.n, extent_mul(shape_count(domain), GATHER_COST));
}

// The plan has put the data into the output. Two indices may pick one element, so the indices' axes
// run in order. Where they pick whole rows, the CPU walks each of those in the innermost loop.
static void emit_scatter(Emitter *e, const Step *step) {
  Walk w = {nest_begin(e, step)};
  Nest *n = &w.n;
  w.pointers[INDEXED] = nest_output(n);
  w.pointers[WALKED] = nest_input(n, 1);
  walk_declare(&w, &step->outputs[0], &step->inputs[1]);
  const Shape domain = w.indexing.domain;
  const int first = w.indexing.axis, end = first + w.indexing.indices.rank;
  Shape independent = domain;
  for (int axis = first; axis < end; axis++) independent.dims[axis] = 1;
  const int last = domain.rank - 1;
  const bool by_rows = !n->on_cuda && last >= end && innermost_axis(&w.layouts[INDEXED]) == last;
  (by_rows ? nest_open_rows : nest_open)(n, independent);
  for (int axis = first; axis < end; axis++)
    nest_open_serial(n, pool_format(n->cx, "i%d", axis), domain.dims[axis]);

  const char *picked = pick_element(&w, NULL),
             *update = nest_element(n, w.pointers[WALKED], &w.layouts[WALKED]);
  if (by_rows) nest_open_columns(n);
  const ScalarOp combine = step->node->as.along.combine;
  const DType type = step->outputs[0].value->type;
  if (combine)
    nest_combine_into(n, combine, type, picked, update);
  else
    text_line(&n->body, "%s = %s;", picked, update);
  nest_finish(n, shape_count(domain));
}

const Kernel generic_gather = {"gather", PRIM_GATHER, .emit = emit_gather};
const Kernel generic_scatter = {"scatter", PRIM_SCATTER, .emit = emit_scatter};
