#include "passes/fuse/mask.h"

#include "ir/descriptor.h"
#include "passes/fuse/known.h"
#include "passes/fuse/view.h"

#include <math.h>

enum { MOST_HOPS = 8 };

// Simpler forms

static Value *without_repeats(Graph *graph, Value *x, int hops) {
  Node *node = x->producer;
  if (hops && value_is_number(x, NULL) && shape_count(x->shape) != 1)
    return build_scalar(&(Builder){graph}, x->type, tensor_get(value_at_largest(x)->constant, 0));
  if (!node || hops == MOST_HOPS) return x;
  if (node->primitive == PRIM_BROADCAST)
    return without_repeats(graph, node_input(node, 0), hops + 1);
  if (!node_descriptor(node)->elementwise) return x;
  Values inputs = {0};
  Shape shape = SCALAR_SHAPE;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    PUSH(graph->cx, &inputs, without_repeats(graph, node_input(node, slot), hops + 1));
    shape = shape_broadcast(graph->cx, shape, inputs.items[slot]->shape);
  }
  if (shape_count(shape) == shape_count(x->shape)) return x;
  Builder b = builder_at(graph, node, node->rule ? node->rule : "attention");
  Value *smaller = build_node(&b, node->primitive, &node->as, inputs).items[0];
  value_replace(x, build_broadcast(&b, smaller, x->shape));
  return smaller;
}

Value *mask_without_repeats(Graph *graph, Value *x) { return without_repeats(graph, x, 0); }

static bool hides_nothing(const Mask *mask) {
  const Node *node = mask->condition->producer;
  double left, right;
  if (value_is_number(mask->condition, &left)) return (left != 0) != mask->hides_when_true;
  return node_scalar_op(node) == OP_EQUAL && value_is_number(node_input(node, 0), &left) &&
         value_is_number(node_input(node, 1), &right) && left == right && fabs(left) <= INT32_MAX &&
         !mask->hides_when_true;
}

static void add_conjuncts(Graph *graph, Mask mask, int hops, Masks *out) {
  mask.condition = mask_without_repeats(graph, mask.condition);
  const Node *node = mask.condition->producer;
  const ScalarOp op = hops < MOST_HOPS ? node_scalar_op(node) : OP_NONE;
  if (op == OP_NOT || op == (mask.hides_when_true ? OP_BIT_OR : OP_BIT_AND)) {
    mask.hides_when_true ^= op == OP_NOT;
    for (int slot = 0; slot < node->inputs.count; slot++) {
      mask.condition = node_input(node, slot);
      add_conjuncts(graph, mask, hops + 1, out);
    }
  } else if (!hides_nothing(&mask)) {
    PUSH(graph->cx, out, mask);
  }
}

Masks mask_conjuncts(Graph *graph, const Mask *mask) {
  Masks conjuncts = {0};
  add_conjuncts(graph, *mask, 0, &conjuncts);
  return conjuncts;
}

// Tables

typedef struct {
  const Mask *mask;
  Extent queries, keys;
  Tensor elements;
  Shape rows; // an index for each that may differ from the others
} MaskTable;

static bool read_table(const Mask *mask, MaskTable *out) {
  Value *value = mask->condition ? mask->condition : mask->term;
  const int rank = value->shape.rank;
  if (rank < 2) return false;
  *out = (MaskTable){mask, value->shape.dims[rank - 2], value->shape.dims[rank - 1]};
  const View view = view_resolve(view_of(value, value->shape));
  if (!view_at_largest(&view, &out->elements)) return false;
  out->rows = shape_with(layout_unbroadcast(&out->elements.layout).shape, rank - 1, 1);
  out->rows.dims[rank - 2] = extent_largest(out->queries);
  return true;
}

// What the mask adds to each score of one row.
typedef struct {
  const MaskTable *table;
  int64_t query, start, stride;
} Row;

static Row row_at(const MaskTable *table, const Shape *index) {
  return (Row){table, shape_number(index, index->rank - 2),
               layout_locate(&table->elements.layout, index),
               tensor_stride(&table->elements, index->rank - 1)};
}

static double added_at(const Row *row, int64_t key) {
  const Mask *mask = row->table->mask;
  const Tensor *elements = &row->table->elements;
  const Scalar element =
      scalar_load(elements->type, tensor_address(elements, row->start + key * row->stride));
  if (!mask->condition) return element.f;
  return (element.u != 0) == mask->hides_when_true ? mask->fill : 0;
}

static bool table_is_causal(const Mask *mask, Extent queries, Extent keys, double hidden) {
  MaskTable table;
  if (!read_table(mask, &table) || table.queries != queries || table.keys != keys) return false;
  const int64_t most_keys = extent_largest(keys);
  FOR_EACH_INDEX (index, table.rows) {
    const Row row = row_at(&table, &index);
    for (int64_t key = 0; key < most_keys; key++)
      if (key <= row.query ? added_at(&row, key) != 0 : !(added_at(&row, key) <= hidden))
        return false;
  }
  return true;
}

// The key must be among those that every run with this query has.
bool mask_spares_every_row(const Mask *mask) {
  MaskTable table;
  if (!read_table(mask, &table)) return false;
  const bool has_diagonal = extent_at_most(table.queries, table.keys);
  FOR_EACH_INDEX (index, table.rows) {
    const Row row = row_at(&table, &index);
    int64_t key = max_i64(extent_least(table.keys) - 1, has_diagonal ? row.query : 0);
    while (key >= 0 && added_at(&row, key) != 0) key--;
    if (key < 0) return false;
  }
  return true;
}

// Masks too large to fold

// Whether `x` counts up in ones along the axis that is `place` from the end, of that extent, and
// has no other axis.
static bool is_ramp(const Value *x, int place, Extent extent, int64_t *out_first) {
  const Value *whole = value_at_largest(x);
  if (!whole || dtype_is_float(x->type) || x->shape.rank < place ||
      x->shape.dims[x->shape.rank - place] != extent || shape_count(x->shape) != extent)
    return false;
  *out_first = tensor_get_int(whole->constant, 0);
  for (int64_t i = 0; i < tensor_count(whole->constant); i++)
    if (tensor_get_int(whole->constant, i) != *out_first + i) return false;
  return *out_first >= -1 && *out_first <= INT32_MAX;
}

// key <= query is seen, or query < key is hidden, with any offsets that come to the same.
static bool comparison_is_causal(const Mask *mask, Extent queries, Extent keys) {
  const Node *node = mask->condition->producer;
  const ScalarOp op = node_scalar_op(node);
  const bool hides = mask->hides_when_true;
  int64_t query, key;
  return (op == OP_LESS || op == OP_LESS_EQUAL) &&
         is_ramp(node_input(node, !hides), 2, queries, &query) &&
         is_ramp(node_input(node, hides), 1, keys, &key) &&
         query - key == ((op == OP_LESS) != hides);
}

bool mask_as_choice(const Value *term, Mask *out) {
  const Node *node = term->producer;
  double yes, no;
  if (node_scalar_op(node) != OP_SELECT || !value_is_number(node_input(node, 1), &yes) ||
      !value_is_number(node_input(node, 2), &no) || (yes != 0 && no != 0))
    return false;
  *out = (Mask){node_input(node, 0), no == 0, no == 0 ? yes : no};
  return true;
}

Mask mask_of_term(Value *term) {
  Mask choice;
  return mask_as_choice(term, &choice) && choice.fill == -INFINITY ? choice : (Mask){.term = term};
}

bool mask_is_causal(const Mask *mask, Extent queries, Extent keys, double hidden) {
  Mask choice;
  if (mask->term && mask_as_choice(mask->term, &choice)) mask = &choice;
  return table_is_causal(mask, queries, keys, hidden) ||
         (mask->condition && mask->fill <= hidden && comparison_is_causal(mask, queries, keys));
}
