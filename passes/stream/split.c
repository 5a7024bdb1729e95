// A product whose weights are larger than a window becomes a loop. Each trip makes some of the
// output's columns, straight into their place, from a part of the weights that is packed and loaded
// by itself.
#include "passes/stream/split.h"
#include "ir/descriptor.h"
#include "ir/part.h"
#include "ir/remark.h"
#include "passes/memory/memory.h"
#include "passes/stream/runs.h"
#include "passes/stream/stream.h"

// Kernels pack weights in panels of up to this many columns, and fill up a narrower one.
enum { PANEL = 64, NARROWEST = 16 };
enum { NO_PRODUCT = -1 };

typedef struct {
  Node *node;
  ProductForm form;
  bool by_groups;       // of a convolution; or else by columns
  int64_t units, width; // how many of those there are, and in one part
  Nodes parts;
} Split;

// The axis of an input that follows the output's columns, or ALL_OF_IT.
static int axis_to_split(const Split *split, int slot) {
  const Value *input = node_input(split->node, slot);
  if (!input || input->shape.rank == 0) return ALL_OF_IT;
  if (split->by_groups) return slot != CONV_WEIGHTS && input->shape.rank > 1;
  return node_reach(split->node, split->form.columns_axis, slot).axis;
}

// `units` counts in the split's own, and this in positions along an axis of `value`.
static Band band_of(const Split *split, const Value *value, int axis, Band units) {
  const int64_t each = shape_number(&value->shape, axis) / split->units;
  return (Band){axis, extent_mul(units.start, each), units.advance * each,
                extent_mul(units.extent, each)};
}

static int residual_slot(const Node *node) {
  switch (node->primitive) {
  case PRIM_MATMUL: return MATMUL_RESIDUAL;
  case PRIM_CONV: return CONV_RESIDUAL;
  case PRIM_NARROW_MATMUL:
  case PRIM_NARROW_CONV: return NARROW_RESIDUAL;
  default: return NO_PRODUCT;
  }
}

// The residual, if the result can be made over it part by part.
static Value *overwritten_input(const Node *node) {
  Value *residual = node_input(node, residual_slot(node));
  const Value *output = node_output(node, 0);
  return residual && !value_root(residual)->constant && residual->type == output->type &&
                 shape_equal(residual->shape, output->shape)
             ? residual
             : NULL;
}

static Value *build_room(Builder *b, const Split *split) {
  const Value *output = node_output(split->node, 0);
  const int rank = output->shape.rank;
  Value *residual = overwritten_input(split->node);
  return residual ? residual
                  : build_blank(b, output->type, output->shape,
                                permutation_moving(rank, split->form.columns_axis, rank - 1));
}

static Value *build_product(Builder *b, const Split *split, Extent units, Values inputs) {
  const Node *node = split->node;
  if (!split->by_groups)
    return build_range(b, node, split->form.columns_axis, (Range){0, units}, inputs).items[0];
  Attributes as = node->as;
  as.conv.groups = extent_number(units);
  return build_node(b, node->primitive, &as, inputs).items[0];
}

// Returns `whole` with those units made.
static Value *build_part(Builder *b, Split *split, Value *whole, Band units) {
  Context *cx = b->graph->cx;
  const Node *node = split->node;
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const bool is_overwritten = slot == residual_slot(node) && overwritten_input(node);
    Value *input = is_overwritten ? whole : node_input(node, slot);
    const int axis = axis_to_split(split, slot);
    PUSH(cx, &inputs,
         axis == ALL_OF_IT ? input : build_slide(b, input, band_of(split, input, axis, units)));
  }
  Value *part = build_product(b, split, units.extent, inputs), *output = node_output(node, 0);
  if (part->producer) PUSH(cx, &split->parts, part->producer);
  value_derive_piece(cx, part, output, "a slice of ");
  whole = build_update(b, whole, part, band_of(split, output, split->form.columns_axis, units));
  value_derive_piece(cx, whole, output, NULL);
  return whole;
}

static Value *build_loop_of_parts(Builder *b, Split *split, Value *room) {
  Builder body = builder_nested(b);
  Value *whole = region_add_parameter(b->graph, body.region, room->type, room->shape);
  const Band units = {.advance = split->width, .extent = split->width};
  build_yield(&body, VALUES(build_part(&body, split, whole, units)));
  const LoopAttributes loop = {split->units / split->width, 1};
  return build_loop(b, loop, VALUES(room), body.region).items[0];
}

static void replace_by_parts(Graph *graph, Split *split, SplitForm form) {
  Node *node = split->node;
  Builder b = builder_at(graph, node, "stream");
  Value *whole = build_room(&b, split);
  int64_t done = 0;
  if (form == INTO_A_LOOP && split->units / split->width > 1) {
    whole = build_loop_of_parts(&b, split, whole);
    done = split->units - split->units % split->width;
  }
  for (; done < split->units; done += split->width)
    whole = build_part(&b, split, whole,
                       (Band){.start = done, .extent = min_i64(split->width, split->units - done)});
  remark(graph, REMARK_DONE, "stream", node, "the weights of %s are cut into %lld parts",
         node_name(node), (long long)ceil_div(split->units, split->width));
  value_replace(node_output(node, 0), whole);
  node_remove(node);
}

int64_t part_width(int64_t count, int64_t most, int64_t unit) {
  const int64_t widest = max_i64(most / unit, 1) * unit;
  for (int64_t width = widest; 3 * width >= 2 * widest; width -= unit)
    if (count % width == 0) return width;
  return round_up(ceil_div(count, ceil_div(count, widest)), unit);
}

// Of its weights, which packing may pad or transform. 0 for a node that is no such product.
static int64_t product_bytes(const Splitter *s, const Node *node) {
  if (residual_slot(node) == NO_PRODUCT) return 0;
  const int slot = node_descriptor(node)->product(node).weights_slot;
  if (!value_is_weight(node_input(node, slot))) return 0;
  const KernelNeeds needs =
      kernel_needs(s->graph->cx, s->target, target_select(s->target, node), node);
  return needs.inputs[slot].packing ? needs.inputs[slot].packed_bytes
                                    : value_bytes(node_input(node, slot));
}

// Each part reads all of the input again, which a narrow one gets little work out of.
static double cost_of_split(const Splitter *s, const Split *split) {
  enum { COLUMNS_FOR_A_PASS = 8 }; // that take as long as one more pass over the input
  const Speeds *speeds = &s->target->speeds;
  const Value *output = node_output(split->node, 0);
  const double rows = (double)shape_largest_count(output->shape) / (double)split->units;
  const double pass_ns =
      split->by_groups ? 0 : COLUMNS_FOR_A_PASS * rows * split->form.terms / speeds->macs_per_ns;
  return node_runs(split->node) * (double)(ceil_div(split->units, split->width) - 1) *
         (pass_ns + speeds->step_ns);
}

void split_product(Splitter *s, Node *node, int64_t bytes, SplitForm form) {
  const int64_t stored = node->parent ? product_bytes(s, node) : 0;
  if (stored <= bytes) return;
  const bool by_groups = node_descriptor(node)->slides_window && node->as.conv.groups > 1;
  Split split = {node, node_descriptor(node)->product(node), by_groups};
  const int axis = split.form.columns_axis;
  if (!by_groups && !node_splits(node, axis)) return;
  split.units = by_groups ? node->as.conv.groups : shape_number(&node_output(node, 0)->shape, axis);
  const int64_t most = bytes / ceil_div(stored, split.units);
  split.width = part_width(split.units, most, by_groups ? 1 : most >= PANEL ? PANEL : NARROWEST);
  if (split.width >= split.units) return;
  s->added_ns += cost_of_split(s, &split);
  replace_by_parts(s->graph, &split, form);
  for (int i = 0; i < split.parts.count && by_groups; i++) // one group may be too large still
    split_product(s, split.parts.items[i], bytes, INTO_A_LOOP);
}

// By node id: what the activations leave of the room there. NULL if that cannot matter.
static int64_t *room_at_nodes(const Splitter *s, Nodes nodes, int64_t staging, int64_t room) {
  Context *cx = s->graph->cx;
  bool matters = false;
  for (int i = 0; i < nodes.count && room > 0 && !matters; i++)
    matters = layer_exceeds(nodes.items[i], staging) || product_bytes(s, nodes.items[i]) > staging;
  if (!matters) return NULL;
  int64_t *spare = NEW_ARRAY(cx, int64_t, s->graph->node_count);
  const PoolMark mark = pool_mark(cx);
  const Plan *plan = lower_to_plan(place_values(choose_layouts(graph_clone(s->graph), s->target)));
  const int64_t *live = least_live_bytes(plan);
  for (int i = 0; i < plan->steps.count; i++)
    if (plan->steps.items[i]->node->id < s->graph->node_count)
      spare[plan->steps.items[i]->node->id] = room - live[i];
  pool_rewind(cx, mark);
  return spare;
}

int64_t window_for(int64_t spare) {
  const int64_t half = spare / 2;
  return min_i64(half - half / 8, LARGEST_WINDOW);
}

double split_large_weights(Graph *graph, const Target *target, int64_t staging, int64_t room) {
  Splitter s = {graph, target};
  Nodes nodes = graph_nodes(graph);
  const int64_t *spare_at = room_at_nodes(&s, nodes, staging, room);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    const int64_t spare = spare_at ? spare_at[node->id] : 0;
    fetch_by_rows(graph, node, staging);
    split_layer(&s, node, staging, spare);
    split_product(&s, node, max_i64(staging, window_for(spare)), INTO_A_LOOP);
  }
  return s.added_ns;
}
