// A matmul or a convolution of two dequantised tensors becomes a product of their codes.
//
// What follows it is read as sums * factor + offset for each column, then a clamp, and then a
// quantize. If all of that is there, the result is codes. Otherwise it is floats, and the epilogue
// rule goes on from there.
#include "ir/descriptor.h"
#include "passes/fuse/chain.h"
#include "passes/narrow/operands.h"

#include <math.h>

enum { MOST_CLAMPS = 4 };

typedef struct {
  Builder b;
  Node *node;
  Coded x;
  NarrowWeights weights;
  int64_t columns;
  double *factors, *offsets;
  double largest_sum;
} Product;

static double number_at(const Value *constant, int64_t column) {
  return tensor_get_float(constant->constant, tensor_count(constant->constant) > 1 ? column : 0);
}

static double farthest_from(double zero, AcCodes codes) {
  return fmax(fabs(codes.high - zero), fabs(codes.low - zero));
}

static double largest_sum(const Product *p) {
  const AcCodes codes = codes_of_type(p->weights.codes->type, p->weights.bits, 0);
  double weight = 0;
  for (int64_t i = 0; i < p->columns; i++)
    weight = fmax(weight, farthest_from(number_at(p->weights.zero, i), codes));
  return weight * farthest_from(p->x.grid.codes.zero, p->x.grid.codes) *
         (double)node_descriptor(p->node)->depth(p->node);
}

// Returns why it cannot be done in integers, or NULL.
static const char *read_product(Product *p) {
  Context *cx = p->b.graph->cx;
  const Node *node = p->node;
  if (!p->x.codes) return "its input is not quantised to 8 bits with one known scale";
  const char *objection = read_narrow_weights(&p->b, node, MATMUL_B, &p->weights);
  if (objection || !p->weights.scale) return objection ? objection : "its weights are halves";
  if (p->weights.block) return "its weights have a scale for each block";
  Value *bias = node_input(node, MATMUL_BIAS);
  if (!p->weights.scale->constant || !p->weights.zero->constant ||
      (bias && !value_is_foldable(bias)))
    return "its weights' scale, their zero point or its bias is not known";

  const int axis = node_descriptor(node)->product(node).columns_axis;
  const bool is_uniform = !bias && shape_count(p->weights.scale->shape) == 1;
  const Extent columns = node_output(node, 0)->shape.dims[axis];
  if (extent_varies(columns) && !is_uniform) return "the number of its columns varies";
  p->columns = extent_varies(columns) ? 1 : extent_number(columns);
  p->largest_sum = largest_sum(p);
  if (p->largest_sum > INT32_MAX) return "its sums could pass 32 bits";
  p->factors = NEW_ARRAY(cx, double, p->columns);
  p->offsets = NEW_ARRAY(cx, double, p->columns);
  if (bias) bias = build_folded(&p->b, bias);
  for (int64_t i = 0; i < p->columns; i++) {
    p->factors[i] = (float)(p->x.grid.scale * number_at(p->weights.scale, i));
    p->offsets[i] = bias ? number_at(bias, i) : 0;
  }
  return NULL;
}

// What follows the product

static bool take_batch_norm(Product *p, const Chain *chain, const Node *norm) {
  const Shape shape = chain_tip(chain)->shape;
  if (!chain_is_per_channel(chain, shape_with(shape_filled(shape.rank, 1), 1, shape.dims[1])) ||
      shape.dims[1] != p->columns || norm->as.batch_norm.own_statistics)
    return false;
  Value *in[BATCH_NORM_VARIANCE + 1];
  for (int slot = BATCH_NORM_SCALE; slot <= BATCH_NORM_VARIANCE; slot++) {
    in[slot] = build_folded(&p->b, node_input(norm, slot));
    if (!in[slot]) return false;
  }
  for (int64_t i = 0; i < p->columns; i++) {
    const double factor = number_at(in[BATCH_NORM_SCALE], i) /
                          sqrt(number_at(in[BATCH_NORM_VARIANCE], i) + norm->as.batch_norm.epsilon);
    p->factors[i] *= factor;
    p->offsets[i] = (p->offsets[i] - number_at(in[BATCH_NORM_MEAN], i)) * factor +
                    number_at(in[BATCH_NORM_SHIFT], i);
  }
  return true;
}

static bool take_affine(Product *p, const Chain *chain, const Node *next) {
  const ScalarOp op = node_scalar_op(next);
  const bool scales = op == OP_MUL || op == OP_DIV;
  if (!scales && extent_varies(chain->channels)) return false; // a bias is a constant
  if (next->primitive == PRIM_BATCH_NORM) return take_batch_norm(p, chain, next);
  if (!scales && op != OP_ADD && op != OP_SUB) return false;
  const bool is_first = node_input(next, 0) == chain_tip(chain);
  Value *other = node_input(next, is_first);
  if ((!is_first && !scalar_op_commutes(op)) || !chain_is_per_channel(chain, other->shape) ||
      !value_is_foldable(other))
    return false;
  other = build_folded(&p->b, other);
  for (int64_t i = 0; scales && i < p->columns; i++)
    if (!isfinite(op == OP_DIV ? 1 / number_at(other, i) : number_at(other, i))) return false;
  for (int64_t i = 0; i < p->columns; i++) {
    const Scalar number = {.f = number_at(other, i)};
    p->offsets[i] = scalar_apply(op, TYPE_F64, (Scalar){.f = p->offsets[i]}, number, number).f;
    if (scales)
      p->factors[i] = scalar_apply(op, TYPE_F64, (Scalar){.f = p->factors[i]}, number, number).f;
  }
  return true;
}

// The same bound from the column's own weights, which costs reading them.
static double largest_sum_in(const Product *p, int64_t column) {
  const Tensor *all = p->weights.codes->constant;
  const bool is_conv = p->node->primitive == PRIM_CONV;
  if (!all || (is_conv && p->node->as.conv.transposed)) return p->largest_sum;
  const int axis = is_conv ? 0 : all->layout.shape.rank - 1;
  const Tensor weights = {all->type, layout_pick(&all->layout, axis, column), all->data};
  double sum = 0;
  for (int64_t i = 0; i < tensor_count(&weights); i++)
    sum += fabs(tensor_get_float(&weights, i) - number_at(p->weights.zero, column));
  return sum * farthest_from(p->x.grid.codes.zero, p->x.grid.codes);
}

static double bias_in_sums(double offset, double factor) {
  return offset == 0 ? 0 : offset / factor;
}

static bool has_whole_biases(const Product *p, const Grid *grid) {
  for (int64_t i = 0; i < p->columns; i++) {
    const double bias = bias_in_sums(p->offsets[i], p->factors[i]);
    if (fabs((bias - rint(bias)) * p->factors[i]) > MOST_CODE_ERROR * grid->scale) return false;
  }
  return true;
}

// Quantisers give a column of tiny weights a scale at which its bias only just fits 32 bits. A
// slightly larger factor makes room for the sums, which hardly count there.
static bool fit_to_grid(Product *p, const Grid *grid) {
  static const double MOST_ERROR = 1.0 / 1024; // of a code
  double *factors = pool_copy(p->b.graph->cx, p->factors, p->columns, sizeof *factors);
  for (int64_t i = 0; i < p->columns; i++) {
    const double bias = fabs(bias_in_sums(p->offsets[i], factors[i]));
    if (!isfinite(bias) || !isfinite((float)(factors[i] / grid->scale))) return false;
    if (bias + p->largest_sum < INT32_MAX) continue;
    const double sum = largest_sum_in(p, i), growth = fmax(1, bias / (INT32_MAX - 1 - sum));
    if (!((growth - 1) * sum * fabs(factors[i]) / grid->scale < MOST_ERROR) || sum >= INT32_MAX - 1)
      return false;
    factors[i] *= growth;
  }
  p->factors = factors;
  return true;
}

// Takes the clamps and the quantize that end the chain. Returns why not, or NULL.
static const char *take_quantization(Product *p, Chain *chain, Grid *out_grid) {
  Chain rest = *chain;
  Node *clamps[MOST_CLAMPS], *next;
  int count = 0;
  while ((next = chain_next(&rest)) && count < MOST_CLAMPS && node_is_clamp(next))
    chain_take(&rest, clamps[count++] = next);
  const char *objection = objection_to_reader(p->b.graph->cx, chain_tip(&rest));
  if (objection) return objection;
  Node *user = value_only_user(chain_tip(&rest));
  read_grid(user, out_grid);
  if (!has_whole_biases(p, out_grid)) return "its sums are too coarse to hold its bias";
  if (!fit_to_grid(p, out_grid)) return "its bias is too large for 32-bit sums";
  while (count) grid_absorb_clamp(out_grid, clamps[--count]);
  chain_take(&rest, user);
  *chain = rest;
  return NULL;
}

// Building

static Value *column_vector(Product *p, DType type, const double *numbers, Value *source) {
  Context *cx = p->b.graph->cx;
  Tensor *tensor = tensor_new(cx, type, SHAPE(p->columns));
  for (int64_t i = 0; i < p->columns; i++) tensor_set(tensor, i, scalar_of(type, numbers[i]));
  return value_derive(cx, build_constant(&p->b, tensor), VALUES(source));
}

static Value *build_product(Product *p, const Grid *grid_or_null) {
  const Node *node = p->node;
  Quantization q = {TYPE_F32, .input_zero = p->x.grid.codes.zero};
  bool has_bias = false;
  for (int64_t i = 0; i < p->columns; i++) {
    if (grid_or_null) {
      p->offsets[i] = rint(bias_in_sums(p->offsets[i], p->factors[i]));
      p->factors[i] /= grid_or_null->scale;
    }
    has_bias |= p->offsets[i] != 0;
  }
  if (grid_or_null) q.type = grid_or_null->type, q.codes = grid_or_null->codes;

  Value *in[NARROW_INPUTS] = {p->x.codes};
  give_weights(&p->b, node->primitive, p->weights, in, &q);
  in[NARROW_SCALE] = column_vector(p, TYPE_F32, p->factors, p->weights.scale);
  if (has_bias)
    in[NARROW_BIAS] = column_vector(p, grid_or_null ? TYPE_I32 : TYPE_F32, p->offsets,
                                    node_input(node, MATMUL_BIAS));
  if (node->primitive == PRIM_MATMUL)
    return build_narrow_matmul(&p->b, (MatmulAttributes){.quantization = q}, in);
  ConvAttributes conv = node->as.conv;
  conv.quantization = q;
  return build_narrow_conv(&p->b, conv, in);
}

void make_integer_product(Graph *graph, Node *node) {
  Context *cx = graph->cx;
  const Value *x = node_input(node, MATMUL_A);
  if (!is_dequantized(x) || (value_is_foldable(x) && !is_dequantized(node_input(node, MATMUL_B))))
    return;
  Product p = {builder_at(graph, node, INTEGERS_RULE), node, read_coded(x)};
  const char *objection = read_product(&p);
  if (objection) {
    remark(graph, REMARK_MISSED, INTEGERS_RULE, node, "%s stays float: %s", node_name(node),
           objection);
    return;
  }
  Chain chain = chain_start(graph, node);
  for (Node *next; (next = chain_next(&chain)) && take_affine(&p, &chain, next);)
    chain_take(&chain, next);
  Grid grid;
  objection = take_quantization(&p, &chain, &grid);

  p.b = chain_builder(&chain, INTEGERS_RULE);
  Value *result = build_product(&p, objection ? NULL : &grid);
  const char *work = origins_text(cx, p.b.origins), *weights = narrow_weights_text(cx, &p.weights);
  if (objection) {
    remark(graph, REMARK_DONE, INTEGERS_RULE, result->producer,
           "%s: an integer product with %s that gives floats, since %s", work, weights, objection);
    result = build_cast(&p.b, result, node_output(node, 0)->type);
  } else {
    remark(graph, REMARK_DONE, INTEGERS_RULE, result->producer,
           "%s: an integer product with %s, from %s to %s", work, weights,
           dtype_name(p.x.grid.type), dtype_name(grid.type));
  }
  chain_replace(&p.b, &chain, result);
}
