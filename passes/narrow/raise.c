// The mirror of sink.c. A quantize comes to the same before a concatenation or a max pool as after
// it, and there it meets the product or the arithmetic that can give codes itself.
#include "ir/descriptor.h"
#include "ir/shorthand.h"
#include "passes/narrow/operands.h"

static bool is_concat(const Node *node) { return node && node->primitive == PRIM_CONCAT; }

// Then another copy of it, in codes, repeats no work on floats.
static bool joins_only_codes(const Node *concat) {
  for (int slot = 0; slot < concat->inputs.count; slot++) {
    const Value *part = node_input(concat, slot);
    if (!read_coded(part).codes && !(is_concat(part->producer) && joins_only_codes(part->producer)))
      return false;
  }
  return true;
}

// Whether a quantize of these numbers can go above their node, and gains by it.
static bool lets_pass(const Builder *b, const Value *numbers) {
  const Node *node = numbers->producer;
  if (!node || node->parent != b->region || value_is_foldable(numbers)) return false;
  if (is_concat(node)) return numbers->use_count == 1 || joins_only_codes(node);
  if (numbers->use_count > 1) return false;
  if (node->primitive == PRIM_POOL)
    return node->as.pool.kind == POOL_MAX && node_input(node, 0)->use_count == 1;
  return (node_keeps_elements(node) || (node_is_clamp(node) && numbers->type == TYPE_F32)) &&
         lets_pass(b, node_input(node, 0));
}

static Value *quantized(Builder *b, const Node *quantize, Value *numbers, AcCodes codes) {
  Grid own;
  read_grid(quantize, &own);
  if (codes.low != own.codes.low || codes.high != own.codes.high)
    numbers = clamped(b, numbers, (codes.low - codes.zero) * own.scale,
                      (codes.high - codes.zero) * own.scale);
  b->origins = quantize->origins;
  return build_quantize(b, (Conversion){own.type}, numbers, like(b, numbers, own.scale),
                        build_number(b, own.type, codes.zero));
}

static Value *raised(Builder *b, const Node *quantize, Value *numbers, Grid grid) {
  if (!lets_pass(b, numbers)) return quantized(b, quantize, numbers, grid.codes);
  const Node *node = numbers->producer;
  if (grid_absorb_clamp(&grid, node)) return raised(b, quantize, node_input(node, 0), grid);
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++)
    PUSH(b->graph->cx, &inputs, raised(b, quantize, node_input(node, slot), grid));
  explain_narrow_move(b->graph, node);
  b->origins = node->origins;
  return build_node(b, node->primitive, &node->as, inputs).items[0];
}

void raise_quantizations(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    Grid grid;
    if (!node->parent || node->primitive != PRIM_QUANTIZE || node->as.conversion.bits ||
        !read_grid(node, &grid))
      continue;
    Builder b = builder_at(graph, node, INTEGERS_RULE);
    Value *numbers = node_input(node, CONVERT_X);
    if (lets_pass(&b, numbers))
      rewrite_replace(graph, node_output(node, 0), raised(&b, node, numbers, grid));
  }
}
