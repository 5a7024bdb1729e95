// A language model often looks its embeddings up in the matrix that also makes its logits, and its
// file then holds that matrix twice, once transposed. The lookup is made to take columns of the
// product's own weights, so that one copy serves both.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"
#include "ir/remark.h"

#include <string.h>

#define RULE "tie"

enum { FEWEST_BYTES = 4 << 10, BLOCK = 64 };

static bool is_large_matrix(const Value *value) {
  return value && value->constant && value->shape.rank == 2 && value_bytes(value) >= FEWEST_BYTES;
}

static const char *element_of(const Tensor *matrix, int64_t row, int64_t column) {
  return tensor_address(matrix, extent_number(matrix->layout.offset) +
                                    row * tensor_stride(matrix, 0) +
                                    column * tensor_stride(matrix, 1));
}

// In blocks of rows, so that both sides stay in the cache.
static bool is_transpose_of(const Tensor *a, const Tensor *b) {
  const int64_t rows = tensor_dim(a, 0), columns = tensor_dim(a, 1);
  if (a->type != b->type || rows != tensor_dim(b, 1) || columns != tensor_dim(b, 0)) return false;
  const int64_t size = dtype_size(a->type);
  const int64_t a_step = tensor_stride(a, 0) * size, b_step = tensor_stride(b, 1) * size;
  for (int64_t top = 0; top < rows; top += BLOCK)
    for (int64_t column = 0; column < columns; column++) {
      const char *x = element_of(a, top, column), *y = element_of(b, column, top);
      for (int64_t i = min_i64(BLOCK, rows - top); i > 0; i--, x += a_step, y += b_step)
        if (memcmp(x, y, (size_t)size) != 0) return false;
    }
  return true;
}

// The lookup's kernel must read the weights just as the product's stores them.
static bool shares_bytes(Context *cx, const Target *target, const Node *lookup,
                         const Use *weights) {
  const Node *product = weights->node;
  const char *theirs = kernel_needs(cx, target, target_select(target, product), product)
                           .inputs[weights->slot]
                           .packing;
  return !theirs ||
         kernel_needs(cx, target, target_select(target, lookup), lookup).inputs[0].packing;
}

static bool tie_to(Graph *graph, const Target *target, Node *gather, const Use *use) {
  Value *weights = node_input(use->node, use->slot);
  if (!is_large_matrix(weights) ||
      !is_transpose_of(node_input(gather, 0)->constant, weights->constant))
    return false;
  Builder b = builder_at(graph, gather, RULE);
  Value *columns = build_gather(&b, weights, 1, VALUES(node_input(gather, 1)));
  if (!columns->producer || !shares_bytes(graph->cx, target, columns->producer, use)) {
    remark(graph, REMARK_MISSED, RULE, gather,
           "%s keeps a table of its own: no lookup can read the weights of %s as they are packed",
           node_name(gather), node_name(use->node));
    return false;
  }
  remark(graph, REMARK_DONE, RULE, gather, "%s reads its rows from the weights of %s",
         node_name(gather), node_name(use->node));
  value_replace(node_output(gather, 0), build_move_axis(&b, columns, 0, columns->shape.rank - 1));
  return true;
}

static bool is_lookup(const Node *node, int axis) {
  return node->primitive == PRIM_GATHER && node->inputs.count == 2 && node->as.along.axis == axis &&
         is_large_matrix(node_input(node, 0));
}

static void tie_lookup(Graph *graph, const Target *target, Node *gather, Nodes nodes) {
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (node->primitive != PRIM_MATMUL && node->primitive != PRIM_NARROW_MATMUL) continue;
    for (int slot = MATMUL_B; slot < node->inputs.count && target_select(target, node); slot++)
      if (tie_to(graph, target, gather, &(Use){(Node *)node, slot})) return;
  }
}

void tie_embeddings(Graph *graph, const Target *target) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (is_lookup(nodes.items[i], 0)) tie_lookup(graph, target, nodes.items[i], nodes);
  graph_remove_dead(graph);
}

void untie_embedding(Graph *graph, Node *node) {
  if (!is_lookup(node, 1)) return;
  Builder b = builder_at(graph, node, "stream");
  Value *table = build_move_axis(&b, node_input(node, 0), 0, 1);
  Value *rows = build_gather(&b, table, 0, VALUES(node_input(node, 1)));
  value_replace(node_output(node, 0), build_move_axis(&b, rows, rows->shape.rank - 1, 0));
  node_remove(node);
}
