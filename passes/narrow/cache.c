// A key-value cache in a narrow type. A cache is a state that grows by a concatenation, which
// attention reads as keys or values.
//
// --cache-type has it hold halves, or int8 codes beside a second state with a scale for each head
// and position. Rows are rounded as they are appended, and readers see them widened. Attention then
// reads any narrow cache as it is held, where the target has a kernel for that.
#include "passes/narrow/narrow.h"

#include "ir/descriptor.h"
#include "ir/shorthand.h"

#include <float.h>

#define RULE "cache"

enum { LARGEST_CODE = 127 };

typedef struct {
  Value *elements, *scales; // the latter only with codes, and with an extent of 1 along the depth
} Rows;

typedef struct {
  int state;
  Node *append;
  int depth_axis; // of the concatenation
  Rows held;      // with what this run appends
} Cache;

typedef VECTOR(Cache) Caches;

// Finding caches

static bool is_float_cast(const Node *node) {
  return node_scalar_op(node) == OP_CAST && dtype_is_float(node_input(node, 0)->type) &&
         dtype_is_float(node_output(node, 0)->type);
}

// What a value is made from by views and casts alone.
static Value *source_of(Value *value) {
  while (value_lender(value) || is_float_cast(value->producer))
    value = node_input(value->producer, 0);
  return value;
}

// Where `value` lies in its source, supposing that to be row-major. False if no strides say.
static bool layout_in_source(const Value *value, Layout *out) {
  if (is_float_cast(value->producer)) return layout_in_source(node_input(value->producer, 0), out);
  if (!value_lender(value)) {
    *out = layout_row_major(value->shape);
    return true;
  }
  Layout lender;
  return layout_in_source(value_lender(value), &lender) &&
         view_apply(value->producer, &lender, out);
}

// The axis of its source that the rows of K or V run along, or -1.
static int depth_axis_of(Value *operand) {
  const Layout source = layout_row_major(source_of(operand)->shape);
  Layout layout;
  if (!layout_in_source(operand, &layout)) return -1;
  for (int axis = source.shape.rank - 1; axis >= 0; axis--)
    if (source.shape.dims[axis] != 1 &&
        source.strides[axis] == layout.strides[layout.shape.rank - 1])
      return axis;
  return -1;
}

static bool is_whole_of(const Value *value, const Value *root) {
  while (value->producer &&
         (value->producer->primitive == PRIM_TRANSPOSE || is_float_cast(value->producer)))
    value = node_input(value->producer, 0);
  return value == root;
}

static bool is_appended_by(const Graph *graph, const GraphState *state, const Node *node) {
  return state->length && node && node->primitive == PRIM_CONCAT &&
         is_whole_of(node_input(node, 0), graph->body->parameters.items[state->input]) &&
         is_whole_of(region_results(graph->body).items[state->result], node_output(node, 0));
}

static const Cache *cache_behind(Caches caches, Value *operand) {
  const Node *maker = source_of(operand)->producer;
  for (int i = 0; i < caches.count; i++)
    if (caches.items[i].append == maker) return &caches.items[i];
  return NULL;
}

static void note_cache(const Graph *graph, Caches *caches, Value *operand) {
  Value *source = source_of(operand);
  const int axis = depth_axis_of(operand);
  if (axis < 0 || operand->type == TYPE_F64 || cache_behind(*caches, operand)) return;
  for (int i = 0; i < graph->states.count; i++)
    if (is_appended_by(graph, &graph->states.items[i], source->producer) &&
        axis != source->producer->as.along.axis) {
      PUSH(graph->cx, caches, ((Cache){i, source->producer, axis, {source}}));
      return;
    }
}

// `value` once more, by its views alone, from something in place of its source.
static Value *same_views(Builder *b, const Value *value, Value *source) {
  const Node *node = value->producer;
  if (is_float_cast(node)) return same_views(b, node_input(node, 0), source);
  if (!value_lender(value)) return source;
  Value *lender = same_views(b, value_lender(value), source);
  return build_node(b, node->primitive, &node->as, VALUES(lender)).items[0];
}

// Narrowing

static DType type_to_hold(DType stored, CacheFormat wanted) {
  if (wanted == CACHE_INT8) return TYPE_I8;
  return wanted == CACHE_FP16 && !dtype_is_half(stored) ? TYPE_F16 : stored;
}

static Rows round_rows(Builder *b, Value *x, DType type, int depth_axis) {
  if (type != TYPE_I8) return (Rows){build_cast(b, x, type)};
  x = build_cast(b, x, TYPE_F32);
  Value *largest = build_reduce(b, OP_MAX, build_unary(b, OP_ABS, x), axis_bit(depth_axis));
  Value *scales = build_with_number(b, OP_MAX, scaled_by(b, largest, 1.0 / LARGEST_CODE), FLT_MIN);
  return (Rows){build_cast(b, build_unary(b, OP_ROUND, divide(b, x, scales)), type), scales};
}

static Value *widen_rows(Builder *b, Rows rows, DType type) {
  if (!rows.scales) return build_cast(b, rows.elements, type);
  return build_cast(b, mul(b, build_cast(b, rows.elements, TYPE_F32), rows.scales), type);
}

const char *cache_scales_name(Context *cx, const char *state) {
  return pool_format(cx, "%s:scale", state);
}

// The state of a cache's scales, which has no result yet.
static Value *add_scales(Graph *graph, const Cache *cache) {
  GraphState state = graph->states.items[cache->state];
  const Value *codes = graph->body->parameters.items[state.input];
  const int axis = state.order.rank
                       ? (int)extent_number(permutation_invert(state.order).dims[cache->depth_axis])
                       : cache->depth_axis;
  return graph_add_state(graph, cache_scales_name(graph->cx, value_name(codes)), TYPE_F32,
                         shape_with(codes->shape, axis, 1), state);
}

// Gives a parameter its narrow type, and its readers the widening of it.
static void retype_parameter(Builder *b, Rows held, DType type) {
  const DType wide = held.elements->type;
  VECTOR(Use) readers = {0};
  FOR_EACH_USE (use, held.elements) PUSH(b->graph->cx, &readers, *use);
  held.elements->type = type;
  Value *numbers = widen_rows(b, held, wide);
  for (int i = 0; i < readers.count; i++)
    node_set_input(readers.items[i].node, readers.items[i].slot, numbers);
}

static void add_result(Graph *graph, Value *result) {
  Values results = {0};
  Node *yield = graph->body->last;
  for (int i = 0; i < yield->inputs.count; i++) PUSH(graph->cx, &results, node_input(yield, i));
  PUSH(graph->cx, &results, result);
  node_remove(yield);
  build_yield(&(Builder){graph, graph->body}, results);
}

// Builds the narrow concatenation beside the old one, which keeps its readers for now.
static void narrow_state(Graph *graph, Cache *cache, DType type) {
  Context *cx = graph->cx;
  const GraphState state = graph->states.items[cache->state];
  const Node *append = cache->append;
  const Rows old = {graph->body->parameters.items[state.input],
                    type == TYPE_I8 ? add_scales(graph, cache) : NULL};
  Builder b = builder_at(graph, cache->append, RULE);
  retype_parameter(&(Builder){graph, graph->body, graph->body->first, b.origins, RULE}, old, type);

  Values elements = {0}, scales = {0};
  PUSH(cx, &elements, same_views(&b, node_input(append, 0), old.elements));
  if (old.scales) PUSH(cx, &scales, same_views(&b, node_input(append, 0), old.scales));
  for (int slot = 1; slot < append->inputs.count; slot++) {
    const Rows rows = round_rows(&b, node_input(append, slot), type, cache->depth_axis);
    PUSH(cx, &elements, rows.elements);
    PUSH(cx, &scales, rows.scales);
  }
  const Value *next = region_results(graph->body).items[state.result];
  cache->held.elements = build_concat(&b, elements, append->as.along.axis);
  node_set_input(graph->body->last, state.result, same_views(&b, next, cache->held.elements));
  value_derive_piece(cx, cache->held.elements, node_output(append, 0), "the rounding of ");
  if (!old.scales) return;
  cache->held.scales = build_concat(&b, scales, append->as.along.axis);
  value_derive_piece(cx, cache->held.scales, node_output(append, 0), "the scales of ");
  graph->states.items[graph->states.count - 1].result = region_results(graph->body).count;
  add_result(graph, same_views(&b, next, cache->held.scales));
}

// Reading

// An operand of attention as its cache holds it. It stays as it is if attention cannot take that.
static Rows rows_as_held(Builder *b, Caches caches, Value *operand) {
  const Cache *cache = cache_behind(caches, operand);
  if (!cache || depth_axis_of(operand) != cache->depth_axis) return (Rows){operand};
  const Rows held = cache->held;
  if (!held.scales) {
    const bool is_readable = held.elements->type == operand->type ||
                             (dtype_is_half(held.elements->type) && operand->type == TYPE_F32);
    return (Rows){is_readable ? same_views(b, operand, held.elements) : operand};
  }
  Value *scales = same_views(b, operand, build_broadcast(b, held.scales, held.elements->shape));
  const int last = operand->shape.rank - 1;
  if (value_likely_layout(scales).strides[last] != 0) return (Rows){operand};
  return (Rows){same_views(b, operand, held.elements), build_narrow(b, scales, last, 0, 1)};
}

static void read_as_held(Graph *graph, const Target *target, Caches caches, Node *attention) {
  Builder b = builder_at(graph, attention, attention->rule);
  Value *const *in = attention->inputs.items;
  const Rows k = rows_as_held(&b, caches, in[ATTENTION_K]);
  const Rows v = rows_as_held(&b, caches, in[ATTENTION_V]);
  Value *y = build_node(&b, PRIM_ATTENTION, &attention->as,
                        VALUES(in[ATTENTION_Q], k.elements, v.elements, in[ATTENTION_MASK],
                               k.scales, v.scales))
                 .items[0];
  if (y->producer && target_select(target, y->producer))
    value_replace(node_output(attention, 0), y);
}

static _Noreturn void refuse(const Graph *graph) {
  fail_with(graph->cx, STATUS_BAD_USAGE, "--cache-type: %s",
            graph->states.count
                ? "no state is a cache: one that grows by appending, and that attention reads as "
                  "keys or values"
                : "the model has no state; name its cache, as in --state "
                  "'present.*=past_key_values.*'");
}

void narrow_caches(Graph *graph, const Target *target) {
  Nodes attentions = {0};
  Caches caches = {0};
  FOR_EACH_NODE (node, graph->body) {
    if (node->primitive != PRIM_ATTENTION) continue;
    PUSH(graph->cx, &attentions, node);
    note_cache(graph, &caches, node_input(node, ATTENTION_K));
    note_cache(graph, &caches, node_input(node, ATTENTION_V));
  }
  if (target->cache_format != CACHE_AS_STORED && !caches.count) refuse(graph);

  bool any_is_narrow = false;
  for (int i = 0; i < caches.count; i++) {
    Cache *cache = &caches.items[i];
    const DType stored =
        graph->body->parameters.items[graph->states.items[cache->state].input]->type;
    const DType type = type_to_hold(stored, target->cache_format);
    if (type != stored || dtype_size(type) < dtype_size(cache->held.elements->type))
      narrow_state(graph, cache, type);
    any_is_narrow |= dtype_size(cache->held.elements->type) < dtype_size(TYPE_F32);
  }
  if (!any_is_narrow) return;
  for (int i = 0; i < attentions.count; i++)
    read_as_held(graph, target, caches, attentions.items[i]);
  for (const Cache *cache = caches.items; cache < caches.items + caches.count; cache++) {
    Builder b = builder_at(graph, cache->append, RULE);
    Value *whole = node_output(cache->append, 0);
    if (whole != cache->held.elements)
      value_replace(whole, widen_rows(&b, cache->held, whole->type));
  }
  graph_remove_dead(graph);
}
