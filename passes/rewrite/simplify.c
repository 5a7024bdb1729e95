// Local clean-ups of what exporters write, in one walk from the inputs to the outputs. Each rule
// returns a value to use in place of a node's output, or NULL.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"
#include "passes/rewrite/settle.h"
#include "passes/rewrite/shorten.h"
#include "passes/rewrite/unify.h"

typedef struct {
  Graph *graph;
  int old_values;       // those with higher ids were made by this walk
  Table computed;       // from a description of a computation to the node that first did it
  VECTOR(bool) visited; // by node id
} Simplifier;

static Node *produced_by(const Value *value, Primitive primitive) {
  return value->producer && value->producer->primitive == primitive ? value->producer : NULL;
}

// What replaces two nodes does the work of both.
static void absorb(Builder *b, const Node *inner) {
  enum { MOST_ORIGINS = 16 }; // keeps a very long chain of views linear
  Origins origins = {inner->origins.items, (int)min_i64(inner->origins.count, MOST_ORIGINS)};
  origins_add(b->graph->cx, &origins, b->origins);
  b->origins = origins;
}

// The builder makes none, but unifying two sizes leaves some.
static Value *drop_idle_view(const Node *node) {
  if (!node_descriptor(node)->merge) return NULL;
  Value *x = node_input(node, 0);
  if (!shape_equal(x->shape, node_output(node, 0)->shape)) return NULL;
  const Layout before = layout_row_major(x->shape);
  Layout after;
  return view_apply(node, &before, &after) && layout_equal(&before, &after) ? x : NULL;
}

static bool slice_lies_within(const SliceAttributes *slice, int axis, Extent extent) {
  const Extent first = slice->starts.dims[axis], step = slice->steps.dims[axis];
  const Extent last = extent_mul_add(extent_sub(slice->extents.dims[axis], 1), step, first);
  const bool falls = stride_is_negative(step);
  return extent_at_most(0, falls ? last : first) && extent_below(falls ? first : last, extent);
}

// Only a requirement vouches for such a slice. In a branch that no run takes, merging two of them
// might give one that is plainly out of bounds.
static bool may_overreach(const Node *node) {
  if (node->primitive != PRIM_SLICE) return false;
  const SliceAttributes *slice = &node->as.slice;
  const Shape *whole = &node_input(node, 0)->shape;
  for (int axis = 0; axis < whole->rank; axis++)
    if (!slice_lies_within(slice, axis, whole->dims[axis])) return true;
  return false;
}

static Value *merge_views(Builder *b, const Node *node) {
  if (!node_descriptor(node)->merge) return NULL;
  const Node *inner = produced_by(node_input(node, 0), node->primitive);
  if (!inner || may_overreach(inner)) return NULL;
  absorb(b, inner);
  return node_descriptor(node)->merge(b, inner, node);
}

// PyTorch transposes keys with their leading axes joined, and parts those again. Joining them may
// take a copy, and the transposition does as well without.
static Value *transpose_without_joining(Builder *b, const Node *node) {
  if (node->primitive != PRIM_RESHAPE) return NULL;
  const Node *transpose = produced_by(node_input(node, 0), PRIM_TRANSPOSE);
  const Node *join = transpose ? produced_by(node_input(transpose, 0), PRIM_RESHAPE) : NULL;
  if (!join) return NULL;
  Value *x = node_input(join, 0);
  const Shape joined = join->as.shape, *inner = &transpose->as.permutation;
  const int added = x->shape.rank - joined.rank;
  int kept = 0;
  while (kept < joined.rank && permutation_axis(inner, kept) == kept) kept++;
  if (kept + added < 0 || !shape_equal(shape_range(joined, kept, joined.rank),
                                       shape_range(x->shape, kept + added, x->shape.rank)))
    return NULL;
  Shape permutation = permutation_identity(x->shape.rank);
  for (int axis = kept; axis < joined.rank; axis++)
    permutation.dims[axis + added] = permutation_axis(inner, axis) + added;
  if (!shape_equal(shape_permute(x->shape, permutation), node->as.shape)) return NULL;
  absorb(b, transpose);
  return build_transpose(b, x, permutation);
}

static Value *slice_of_one_part(Builder *b, const Node *node) {
  if (node->primitive != PRIM_SLICE) return NULL;
  const Node *concat = produced_by(node_input(node, 0), PRIM_CONCAT);
  if (!concat) return NULL;
  const int axis = concat->as.along.axis;
  SliceAttributes slice = node->as.slice;
  Extent *first = &slice.starts.dims[axis];
  int slot = 0;
  for (; slot + 1 < concat->inputs.count &&
         extent_at_most(node_input(concat, slot)->shape.dims[axis], *first);
       slot++)
    *first = extent_sub(*first, node_input(concat, slot)->shape.dims[axis]);
  Value *part = node_input(concat, slot);
  if (!slice_lies_within(&slice, axis, part->shape.dims[axis])) return NULL;
  return build_slice(b, part, slice.starts, slice.steps, slice.extents);
}

// Whether each element is its own position along `axis`.
static bool counts_along(const Value *indices, int axis) {
  const Value *known = value_at_largest(indices);
  if (!known) return false;
  const Layout layout = known->constant->layout;
  FOR_EACH_INDEX (index, layout.shape) {
    const void *element = tensor_address(known->constant, layout_locate(&layout, &index));
    if (scalar_load(known->type, element).i != shape_number(&index, axis)) return false;
  }
  return true;
}

// PyTorch exports `x[:, :n] = y` as a scatter, even where that is all of x.
static Value *drop_whole_scatter(const Node *node) {
  enum { FIRST_INDEX = 2 };
  if (node->primitive != PRIM_SCATTER || node->as.along.combine != OP_NONE) return NULL;
  const Shape shape = node_output(node, 0)->shape;
  Value *updates = node_input(node, 1);
  if (node->inputs.count != FIRST_INDEX + shape.rank || !shape_equal(updates->shape, shape))
    return NULL;
  for (int axis = 0; axis < shape.rank; axis++) {
    const Value *indices = node_input(node, FIRST_INDEX + axis);
    if (!shape_equal(indices->shape, shape) || !counts_along(indices, axis)) return NULL;
  }
  return updates;
}

static Value *drop_neutral_operand(const Node *node) {
  const ScalarOp op = node_scalar_op(node);
  if (op != OP_ADD && op != OP_SUB && op != OP_MUL && op != OP_DIV) return NULL;
  for (int slot = scalar_op_commutes(op) ? 0 : 1; slot < 2; slot++) {
    Value *other = node_input(node, 1 - slot);
    double number;
    if (shape_equal(other->shape, node_output(node, 0)->shape) &&
        value_is_number(node_input(node, slot), &number) &&
        number == (op == OP_MUL || op == OP_DIV))
      return other;
  }
  return NULL;
}

static Value *fold_padding(Builder *b, const Node *node) {
  if (node->primitive != PRIM_CONV) return NULL;
  const Node *pad = produced_by(node_input(node, CONV_X), PRIM_PAD);
  Attributes as = node->as;
  double fill;
  if (!pad || as.conv.transposed || node_input(node, CONV_SCALE) || as.conv.input_activation.op ||
      !value_is_number(node_input(pad, 1), &fill) || fill != 0)
    return NULL;
  const Extent *before = pad->as.pad.before.dims, *after = pad->as.pad.after.dims;
  if (before[0] || before[1] || after[0] || after[1]) return NULL;
  for (int i = 0; i < as.conv.window.rank; i++) {
    as.conv.window.pad_begin[i] = extent_add(as.conv.window.pad_begin[i], before[2 + i]);
    as.conv.window.pad_end[i] = extent_add(as.conv.window.pad_end[i], after[2 + i]);
  }
  absorb(b, pad);
  Values inputs = {pool_copy(b->graph->cx, node->inputs.items, CONV_INPUTS, sizeof(Value *)),
                   CONV_INPUTS};
  inputs.items[CONV_X] = node_input(pad, 0);
  return build_node(b, PRIM_CONV, &as, inputs).items[0];
}

static bool is_pointwise(const Node *conv) {
  const Window *w = &conv->as.conv.window;
  for (int i = 0; i < w->rank; i++)
    if (w->size[i] != 1 || w->stride[i] != 1 || w->pad_begin[i] || w->pad_end[i]) return false;
  return true;
}

// A mean over pixels commutes with a pointwise convolution, which then has fewer of them to do
// (DenseNet). With padding it would not, because of the bias.
static Value *average_first(Builder *b, const Node *node) {
  if (node->primitive != PRIM_POOL) return NULL;
  const PoolAttributes *pool = &node->as.pool;
  const Value *wide = node_input(node, 0);
  const Node *conv = produced_by(wide, PRIM_CONV);
  if ((pool->kind != POOL_AVERAGE && pool->kind != POOL_AVERAGE_PADDED) || !conv ||
      wide->use_count != 1 || conv->parent != node->parent || !conv_is_plain(conv) ||
      !is_pointwise(conv) || !node_input(conv, CONV_WEIGHTS)->constant ||
      2 * value_bytes(node_output(node, 0)) > value_bytes(wide))
    return NULL;
  for (int i = 0; i < pool->window.rank; i++)
    if (pool->window.pad_begin[i] || pool->window.pad_end[i]) return NULL;
  Value *means = build_pool(b, *pool, node_input(conv, CONV_X));
  b->origins = conv->origins;
  return build_conv(b, conv->as.conv, means, node_input(conv, CONV_WEIGHTS),
                    node_input(conv, CONV_BIAS));
}

static bool was_visited(const Simplifier *s, const Node *node) {
  return node->id < s->visited.count && s->visited.items[node->id];
}

static bool is_prefix(const Node *shorter, const Node *node) {
  if (shorter->primitive != PRIM_CONCAT || shorter->parent != node->parent ||
      shorter->as.along.axis != node->as.along.axis || shorter->inputs.count >= node->inputs.count)
    return false;
  for (int slot = 0; slot < shorter->inputs.count; slot++)
    if (node_input(shorter, slot) != node_input(node, slot)) return false;
  return true;
}

// concat(a, b, c) after concat(a, b) extends it, so that both can lie in one buffer (DenseNet).
static Value *extend_earlier_concat(const Simplifier *s, Builder *b, const Node *node) {
  enum { MOST_TRIED = 16 };
  if (node->primitive != PRIM_CONCAT) return NULL;
  int tried = 0;
  FOR_EACH_USE (use, node_input(node, 0)) {
    const Node *earlier = use->node;
    if (++tried > MOST_TRIED) break;
    if (!was_visited(s, earlier) || !is_prefix(earlier, node)) continue;
    Values parts = values_of_one(s->graph->cx, node_output(earlier, 0));
    for (int slot = earlier->inputs.count; slot < node->inputs.count; slot++)
      PUSH(s->graph->cx, &parts, node_input(node, slot));
    return build_concat(b, parts, node->as.along.axis);
  }
  return NULL;
}

// The tensor that the parts from `slot` on are all of, in order, or NULL. It takes `*out_count`.
static Value *whole_of_parts(const Node *concat, int slot, int *out_count) {
  const int axis = concat->as.along.axis;
  const Node *first = produced_by(node_input(concat, slot), PRIM_SLICE);
  if (!first) return NULL;
  Value *whole = node_input(first, 0);
  const Shape origin = shape_filled(whole->shape.rank, 0);
  Extent end = 0;
  for (*out_count = 0; end != whole->shape.dims[axis]; ++*out_count) {
    if (slot + *out_count == concat->inputs.count) return NULL;
    const Node *slice = produced_by(node_input(concat, slot + *out_count), PRIM_SLICE);
    if (!slice || node_input(slice, 0) != whole) return NULL;
    const SliceAttributes *part = &slice->as.slice;
    if (!shape_equal(part->starts, shape_with(origin, axis, end)) ||
        !shape_equal(part->steps, shape_filled(origin.rank, 1)) ||
        !shape_equal(shape_with(part->extents, axis, 0), shape_with(whole->shape, axis, 0)))
      return NULL;
    end = extent_add(end, part->extents.dims[axis]);
  }
  return *out_count ? whole : NULL;
}

// A tensor that is split and joined again can be made in its place, which its halves cannot (YOLO).
static Value *rejoin_split(Builder *b, const Node *node) {
  if (node->primitive != PRIM_CONCAT) return NULL;
  Values parts = {0};
  for (int slot = 0, count = 1; slot < node->inputs.count; slot += count) {
    Value *whole = whole_of_parts(node, slot, &count);
    if (!whole) count = 1;
    PUSH(b->graph->cx, &parts, whole ? whole : node_input(node, slot));
  }
  return parts.count < node->inputs.count ? build_concat(b, parts, node->as.along.axis) : NULL;
}

static Value *settle(const Simplifier *s, Builder *b, const Node *node) {
  if (!s->graph->symbols) return NULL;
  bool has_new_input = false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    has_new_input |= node_input(node, slot) && node_input(node, slot)->id >= s->old_values;
  Value *known = has_new_input ? settle_known_inputs(b, node) : NULL;
  return known ? known : settle_full_mask(b, node);
}

static Value *rewrite(const Simplifier *s, Node *node) {
  Builder b = builder_at(s->graph, node, "simplify");
  Value *simpler = drop_idle_view(node);
  if (!simpler) simpler = settle(s, &b, node);
  if (!simpler) simpler = merge_views(&b, node);
  if (!simpler) simpler = transpose_without_joining(&b, node);
  if (!simpler) simpler = slice_of_one_part(&b, node);
  if (!simpler) simpler = drop_whole_scatter(node);
  if (!simpler) simpler = shorten_product(&b, node);
  if (!simpler) simpler = fold_padding(&b, node);
  if (!simpler) simpler = rejoin_split(&b, node);
  if (!simpler) simpler = average_first(&b, node);
  if (!simpler) simpler = extend_earlier_concat(s, &b, node);
  return simpler ? simpler : drop_neutral_operand(node);
}

enum { SMALL_BYTES = 4096 };

// Sharing a result keeps it alive for longer, which is a loss where it outweighs its inputs. Work
// on indices is shared all the same where sizes vary, since that shows two measures to be of one
// count.
static bool worth_sharing(const Graph *graph, const Node *node) {
  if (!node_descriptor(node)->merges_repeats) return false;
  if (primitive_is_view(node->primitive) ||
      (graph->symbols && node_output(node, 0)->type == TYPE_I64))
    return true;
  int64_t input_bytes = 0;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (!value_at_largest(node_input(node, slot)))
      input_bytes += value_bytes(node_input(node, slot));
  return value_bytes(node_output(node, 0)) <= max_i64(input_bytes, SMALL_BYTES);
}

// What a later phase computes again was meant not to be kept until then.
static const char *describe_computation(Context *cx, const Node *node) {
  const Value *output = node_output(node, 0);
  Text key = text_new(cx);
  text_print(&key, "%p %d %d%s", (void *)node->parent, node->primitive, output->type,
             shape_text(cx, output->shape));
  if (node->phase && !primitive_is_view(node->primitive) && value_bytes(output) > SMALL_BYTES)
    text_print(&key, " phase %d", node->phase);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input->constant && !input->unrounded && shape_count(input->shape) == 1)
      text_print(&key, " %d:%llx", input->type,
                 (unsigned long long)tensor_get(input->constant, 0).u);
    else
      text_print(&key, " %d", input->id);
  }
  if (node_descriptor(node)->print) node_descriptor(node)->print(node, &key);
  return key.chars;
}

static Value *find_repeat(Simplifier *s, Node *node) {
  if (!worth_sharing(s->graph, node)) return NULL;
  const char *key = describe_computation(s->graph->cx, node);
  const Node *first = table_get(&s->computed, key);
  if (first && first->parent) return node_output(first, 0);
  table_set(s->graph->cx, &s->computed, key, node);
  return NULL;
}

static void simplify_node(Simplifier *s, Node *node) {
  while (node && !was_visited(s, node) && node->outputs.count == 1) {
    Value *replacement = rewrite(s, node);
    if (!replacement) replacement = find_repeat(s, node);
    while (s->visited.count <= node->id) PUSH(s->graph->cx, &s->visited, false);
    s->visited.items[node->id] = true;
    if (!replacement) return;
    value_replace(node_output(node, 0), replacement);
    node_remove(node);
    node = replacement->producer; // which may be new, and allow more
  }
}

static void simplify_nodes(Graph *graph) {
  graph_remove_dead(graph);
  Simplifier s = {graph, graph->value_count};
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->parent) simplify_node(&s, nodes.items[i]);
  graph_remove_dead(graph);
}

void share_sizes(Graph *graph) {
  Simplifier s = {graph};
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    Value *earlier = node->primitive == PRIM_SIZES ? find_repeat(&s, node) : NULL;
    if (!earlier) continue;
    value_replace(node_output(node, 0), earlier);
    node_remove(node);
  }
}

// Sharing work shows which measures are of one value, and unifying those lets more be shared.
void simplify(Graph *graph, const Target *target) {
  enum { MOST_ROUNDS = 8 };
  (void)target;
  unify_dimensions(graph);
  if (graph->symbols) share_equal_constants(graph);
  simplify_nodes(graph);
  for (int round = 0; round < MOST_ROUNDS && unify_measures(graph); round++) simplify_nodes(graph);
}
