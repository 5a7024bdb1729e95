// A byte has only 256 values, so any function of one quantised tensor is a table. The table is the
// model's own float operations, folded on every code.
#include "ir/descriptor.h"
#include "ir/shorthand.h"
#include "passes/narrow/operands.h"

#include <math.h>

enum { CODES = 256, MOST_NODES = 32 };

// A signed code counts from the table's end, as any negative index does.
static Value *every_code(Builder *b, DType type) {
  return build_cast(b, build_iota(b, 1, 0, CODES), type);
}

typedef struct {
  Builder *b;
  Value *argument; // the codes that it is a function of
  int nodes_left;
  Nodes *work;
} Tabulation;

static bool is_lookup(const Node *node) {
  if (!node || node->primitive != PRIM_GATHER || node->inputs.count != 2) return false;
  const Value *table = node_input(node, 0);
  return table->constant && shape_equal(table->shape, SHAPE(CODES)) &&
         dtype_is_byte(node_input(node, 1)->type);
}

// The value for each code of the argument, or NULL if it depends on more than that.
static Value *tabulate(Tabulation *t, const Value *value) {
  Builder *b = t->b;
  double number = 0;
  if (value_is_number(value, &number)) return like(b, value, number);
  const Node *node = value->producer;
  if (dtype_is_byte(value->type)) {
    Value *argument = is_lookup(node) ? node_input(node, 1) : (Value *)value;
    if (t->argument && t->argument != argument) return NULL;
    t->argument = argument;
    return is_lookup(node) ? node_input(node, 0) : every_code(b, value->type);
  }
  if (!node || --t->nodes_left < 0 ||
      !(node_descriptor(node)->elementwise || read_coded(value).codes))
    return NULL;
  if (!is_dequantized(value)) PUSH(b->graph->cx, t->work, value->producer);
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    PUSH(b->graph->cx, &inputs, tabulate(t, node_input(node, slot)));
    if (!inputs.items[slot]) return NULL;
  }
  Attributes as = node->as;
  if (node->primitive == PRIM_DEQUANTIZE) as.conversion.block = 0;
  return build_folded(b, build_node(b, node->primitive, &as, inputs).items[0]);
}

Value *build_lookup(Builder *b, Value *numbers, const Grid *grid, Nodes *work) {
  Tabulation t = {b, .nodes_left = MOST_NODES, work};
  const int known = work->count;
  Value *table = tabulate(&t, numbers);
  if (table && t.argument && shape_equal(t.argument->shape, numbers->shape))
    return build_gather(b, build_grid_quantize(b, table, grid), 0, VALUES(t.argument));
  work->count = known;
  return NULL;
}

// A classifier's last softmax, so that it needs no floating point. Each term is exp(x - max) from a
// table, and the quotients keep FRACTION_BITS for their rounding.
Value *build_integer_softmax(Builder *b, const Node *softmax, const Grid *grid) {
  enum { MOST_ELEMENTS = 4096, TERM_BITS = 24, FRACTION_BITS = 14 };
  const Coded x = read_coded(node_input(softmax, 0));
  const double codes_in_one = ldexp(1 / grid->scale, FRACTION_BITS);
  if (!x.codes || softmax->as.along.logarithm || codes_in_one > INT32_MAX ||
      shape_largest_count(x.codes->shape) > MOST_ELEMENTS)
    return NULL;
  Tensor *powers = tensor_new(b->graph->cx, TYPE_I32, SHAPE(CODES));
  for (int i = 0; i < CODES; i++)
    tensor_set(powers, i, scalar_of(TYPE_I32, rint(ldexp(exp(-i * x.grid.scale), TERM_BITS))));

  const Axes axis = axis_bit(softmax->as.along.axis);
  Value *below = build_cast(b, sub(b, build_reduce(b, OP_MAX, x.codes, axis), x.codes), TYPE_U8);
  Value *terms =
      build_cast(b, build_gather(b, build_constant(b, powers), 0, VALUES(below)), TYPE_I64);
  Value *shares =
      divide(b, scaled_by(b, terms, rint(codes_in_one)), build_reduce(b, OP_ADD, terms, axis));
  return build_requantized(b, build_cast(b, shares, TYPE_I32),
                           build_number(b, TYPE_F32, ldexp(1, -FRACTION_BITS)), grid->codes,
                           grid->type);
}
