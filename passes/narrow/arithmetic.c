// The codes of a quantize, worked out from the codes that its input was dequantised from, with no
// float between. Each operation is an exact sum and one rescale (runtime/abi/narrow.h).
#include "ir/descriptor.h"
#include "ir/shorthand.h"
#include "passes/fuse/view.h"
#include "passes/narrow/operands.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_DEPTH = 8, MOST_AVERAGED = INT32_MAX / 256 };

typedef struct {
  Builder b;
  Nodes work; // the nodes that the codes stand for, last first
} Rewrite;

static Value *codes_of(Rewrite *r, Value *numbers, Grid grid, int depth);

static Value *rescaled(Builder *b, Value *sums, double scale, const Grid *grid) {
  const float factor = (float)(scale / grid->scale);
  if (!isfinite(factor)) return NULL;
  return build_requantized(b, sums, build_number(b, TYPE_F32, factor), grid->codes, grid->type);
}

static Value *centered(Builder *b, Coded x) {
  return build_centered(b, x.codes, x.grid.codes.zero);
}

// Work that a maker of codes can take on

static bool makes_codes(const Node *node) {
  return node_is_narrow_product(node) || node->primitive == PRIM_CODE_SUM;
}

// The product or the sum whose codes are read only as these numbers, which have one reader.
static Node *sole_maker(const Rewrite *r, const Value *numbers) {
  const Value *codes = read_coded(numbers).codes;
  Node *maker = codes->producer;
  const bool suits = maker && maker->parent == r->b.region && numbers->use_count == 1 &&
                     codes->use_count == 1 && makes_codes(maker);
  return suits ? maker : NULL;
}

static Quantization *quantization_in(Attributes *as, const Node *product) {
  return product->primitive == PRIM_NARROW_CONV ? &as->conv.quantization : &as->matmul.quantization;
}

static Value *remade(Rewrite *r, Node *maker, const Attributes *as, Values inputs) {
  PUSH(r->b.graph->cx, &r->work, maker);
  return build_node(&r->b, maker->primitive, as, inputs).items[0];
}

static Value *with_clamp(Rewrite *r, Node *maker, AcCodes bounds) {
  Attributes as = maker->as;
  AcCodes *codes = maker->primitive == PRIM_CODE_SUM    ? &as.code_sum.sum.codes
                   : node_input(maker, NARROW_RESIDUAL) ? &quantization_in(&as, maker)->sum.codes
                                                        : &quantization_in(&as, maker)->codes;
  codes->low = (int32_t)min_i64(max_i64(codes->low, bounds.low), bounds.high);
  codes->high = (int32_t)min_i64(max_i64(codes->high, bounds.low), bounds.high);
  return remade(r, maker, &as, maker->inputs);
}

static Value *with_residual(Rewrite *r, Node *product, Value *residual, AcCodeSum sum) {
  Attributes as = product->as;
  quantization_in(&as, product)->sum = sum;
  Values inputs = {pool_copy(r->b.graph->cx, product->inputs.items, NARROW_INPUTS, sizeof(Value *)),
                   NARROW_INPUTS};
  inputs.items[NARROW_RESIDUAL] = residual;
  return remade(r, product, &as, inputs);
}

// With symmetric codes, quantisers leave each ReLU between two conversions on one grid.
static Value *regridded(Rewrite *r, const Value *numbers, const Grid *grid) {
  const Coded x = read_coded(numbers);
  const AcCodeSum alone = {
      {1}, -x.grid.codes.zero, (float)(x.grid.scale / grid->scale), grid->codes};
  if (!isfinite(alone.factor)) return NULL;
  if (!grids_agree(&x.grid, grid)) return build_code_sum(&r->b, x.codes, NULL, &alone, grid->type);
  if (x.grid.codes.low >= grid->codes.low && x.grid.codes.high <= grid->codes.high) return x.codes;
  Node *maker = sole_maker(r, numbers);
  return maker ? with_clamp(r, maker, grid->codes)
               : clamped(&r->b, x.codes, grid->codes.low, grid->codes.high);
}

// Sums

// The last convergent of a ratio of at most 1 whose terms fit 16 bits. It is usually within 2^-30.
static void approximate(double ratio, int32_t *out_numerator, int32_t *out_denominator) {
  double before[2] = {1, 0}, now[2] = {floor(ratio), 1}, rest = ratio - floor(ratio);
  while (rest > 0) {
    const double whole = floor(1 / rest);
    const double next[2] = {whole * now[0] + before[0], whole * now[1] + before[1]};
    if (next[1] > INT16_MAX) break;
    for (int i = 0; i < 2; i++) before[i] = now[i], now[i] = next[i];
    rest = 1 / rest - whole;
  }
  *out_numerator = (int32_t)now[0];
  *out_denominator = (int32_t)now[1];
}

static AcCodeSum code_sum(const Coded terms[2], const int signs[2], const Grid *grid) {
  const int larger = terms[1].grid.scale > terms[0].grid.scale;
  AcCodeSum sum = {.codes = grid->codes};
  approximate(terms[!larger].grid.scale / terms[larger].grid.scale, &sum.weights[!larger],
              &sum.weights[larger]);
  sum.factor = (float)(terms[larger].grid.scale / sum.weights[larger] / grid->scale);
  for (int i = 0; i < 2; i++) {
    sum.weights[i] *= signs[i];
    sum.offset -= sum.weights[i] * terms[i].grid.codes.zero;
  }
  return sum;
}

// Scales that are nearly, but not quite, in a simple ratio have no good one of 16 bits.
static bool is_faithful(const AcCodeSum *sum, const Coded terms[2], const Grid *grid) {
  double error = 0;
  for (int i = 0; i < 2; i++)
    error += fabs(abs(sum->weights[i]) * (double)sum->factor - terms[i].grid.scale / grid->scale);
  return error * UINT8_MAX <= MOST_CODE_ERROR;
}

// The integer product that makes a term only for this sum, and can add the other itself; or NULL.
static Node *product_behind(const Rewrite *r, const Node *sum, int slot, const Grid *grid) {
  const Value *codes = read_coded(node_input(sum, slot)).codes;
  const Value *other = read_coded(node_input(sum, !slot)).codes;
  Node *product = sole_maker(r, node_input(sum, slot));
  const bool suits = product && node_is_narrow_product(product) &&
                     !node_input(product, NARROW_RESIDUAL) && codes->type == grid->type &&
                     other->type == grid->type && shape_equal(codes->shape, other->shape);
  return suits ? product : NULL;
}

static Value *summed(Rewrite *r, const Node *node, const Grid *grid) {
  Node *products[2] = {product_behind(r, node, 0, grid), product_behind(r, node, 1, grid)};
  // Of two products the later takes the sum, so that neither waits.
  const int first = products[1] && (!products[0] || products[1]->id > products[0]->id);
  const Coded terms[2] = {read_coded(node_input(node, first)),
                          read_coded(node_input(node, !first))};
  const int sign = node_scalar_op(node) == OP_SUB ? -1 : 1;
  const AcCodeSum sum = code_sum(terms, (int[]){first ? sign : 1, first ? 1 : sign}, grid);
  if (!is_faithful(&sum, terms, grid)) return NULL;
  return products[first] ? with_residual(r, products[first], terms[1].codes, sum)
                         : build_code_sum(&r->b, terms[0].codes, terms[1].codes, &sum, grid->type);
}

static Value *combined(Rewrite *r, const Node *node, const Grid *grid) {
  const Coded x = read_coded(node_input(node, 0)), y = read_coded(node_input(node, 1));
  if (!x.codes || !y.codes) return NULL;
  Builder *b = &r->b;
  const ScalarOp op = node_scalar_op(node);
  if (op == OP_ADD || op == OP_SUB) return summed(r, node, grid);
  if (op == OP_MUL)
    return rescaled(b, mul(b, centered(b, x), centered(b, y)), x.grid.scale * y.grid.scale, grid);
  Value *first = regridded(r, node_input(node, 0), grid);
  Value *second = regridded(r, node_input(node, 1), grid);
  return first && second ? build_binary(b, op, first, second) : NULL;
}

// Averages

// `count` is how many terms each sum has, and `divisor` what it is divided by. Both are int32.
static Value *averaged(Builder *b, Value *sums, Value *count, Value *divisor, Coded x,
                       const Grid *grid) {
  const double scale = x.grid.scale / grid->scale;
  if (!isfinite((float)scale)) return NULL;
  divisor = build_cast(b, build_with_number(b, OP_MAX, divisor, 1), TYPE_F32);
  return build_requantized(b, sub(b, sums, scaled_by(b, count, x.grid.codes.zero)),
                           divide(b, like(b, divisor, scale), divisor), grid->codes, grid->type);
}

static Value *reduced(Builder *b, Coded x, Axes axes, bool averages, const Grid *grid) {
  const Extent terms = shape_count_of(x.codes->shape, axes);
  if (extent_largest(terms) > MOST_AVERAGED) return NULL;
  Value *count = build_extent(b, TYPE_I32, terms);
  Value *sums = build_reduce(b, OP_ADD, build_cast(b, x.codes, TYPE_I32), axes);
  return averaged(b, sums, count, averages ? count : like(b, count, 1), x, grid);
}

static Value *total_of(Builder *b, const Node *sum, const Grid *grid) {
  const Coded x = read_coded(node_input(sum, 0));
  return x.codes ? reduced(b, x, sum->as.reduce.axes, false, grid) : NULL;
}

static Value *mean(Rewrite *r, const Node *division, const Grid *grid) {
  Node *total = node_input(division, 0)->producer;
  if (!node_is_plain_sum(total)) return NULL;
  const Coded x = read_coded(node_input(total, 0));
  if (!x.codes) return NULL;
  const Value *divisor = node_input(division, 1);
  if (node_scalar_op(divisor->producer) == OP_CAST) divisor = node_input(divisor->producer, 0);
  const Extent terms = shape_count_of(x.codes->shape, total->as.reduce.axes);
  const Extent *extents = value_extents(r->b.graph->cx, divisor);
  double number = 0;
  if (shape_count(divisor->shape) != 1 ||
      !(extent_varies(terms)
            ? extents && extents[0] == terms
            : value_is_number(divisor, &number) && number == (double)extent_number(terms)))
    return NULL;
  return reduced(&r->b, x, total->as.reduce.axes, true, grid);
}

static bool is_padded(const PoolAttributes *pool) {
  for (int i = 0; i < pool->window.rank; i++)
    if (pool->window.pad_begin[i] != 0 || pool->window.pad_end[i] != 0 || pool->overhang[i] != 0)
      return true;
  return false;
}

// How many of each window's taps lie on the image, or else on it and its padding.
static Value *taps_counted(Builder *b, PoolAttributes sum, Shape image, bool with_padding) {
  if (!is_padded(&sum)) return build_number(b, TYPE_I32, (double)window_taps(&sum.window));
  image.dims[0] = image.dims[1] = 1;
  for (int i = 0; with_padding && i < sum.window.rank; i++) {
    const Extent padding = extent_add(sum.window.pad_begin[i], sum.window.pad_end[i]);
    image.dims[2 + i] = extent_add(image.dims[2 + i], padding);
    sum.window.pad_begin[i] = sum.window.pad_end[i] = 0;
  }
  return build_pool(b, sum, build_filled(b, TYPE_U8, image, 1));
}

static Value *pooled(Builder *b, const Node *node, const Grid *grid) {
  const Coded x = read_coded(node_input(node, 0));
  PoolAttributes sum = node->as.pool;
  if (!x.codes || sum.kind <= POOL_SUM || window_taps(&sum.window) > MOST_AVERAGED) return NULL;
  const Shape image = x.codes->shape;
  const Axes spatial = axes_between(2, image.rank);
  if (!is_padded(&sum) && shape_count_of(image, spatial) == window_taps(&sum.window))
    return reduced(b, x, spatial, true, grid);
  sum.kind = POOL_SUM;
  return averaged(b, build_pool(b, sum, x.codes), taps_counted(b, sum, image, false),
                  taps_counted(b, sum, image, node->as.pool.kind == POOL_AVERAGE_PADDED), x, grid);
}

// The walk back from the quantize

// The padding is quantised with the rest, so the grid need not hold it exactly.
static Value *padded(Rewrite *r, const Node *pad, Grid grid, int depth) {
  double fill = 0;
  if (!value_is_number(node_input(pad, 1), &fill) || isnan(fill)) return NULL;
  Value *codes = codes_of(r, node_input(pad, 0), grid, depth);
  return codes ? build_pad(&r->b, codes, pad->as.pad.before, pad->as.pad.after,
                           like(&r->b, codes, grid_code_of(&grid, fill)))
               : NULL;
}

static Value *codes_of_node(Rewrite *r, const Node *node, Grid grid, int depth) {
  if (grid_absorb_clamp(&grid, node)) return codes_of(r, node_input(node, 0), grid, depth);
  if (node_descriptor(node)->view) {
    Value *codes = codes_of(r, node_input(node, 0), grid, depth);
    return codes ? view_node_replay(&r->b, node, codes) : NULL;
  }
  if (node->primitive == PRIM_PAD) return padded(r, node, grid, depth);
  if (node_is_plain_sum(node)) return total_of(&r->b, node, &grid);
  if (node->primitive == PRIM_POOL) return pooled(&r->b, node, &grid);
  if (node->primitive == PRIM_SOFTMAX) return build_integer_softmax(&r->b, node, &grid);
  Value *looked_up = build_lookup(&r->b, node_output(node, 0), &grid, &r->work);
  if (looked_up) return looked_up;
  const ScalarOp op = node_scalar_op(node);
  if (op_combines_codes(op)) return combined(r, node, &grid);
  return op == OP_DIV ? mean(r, node, &grid) : NULL;
}

static Value *codes_of(Rewrite *r, Value *numbers, Grid grid, int depth) {
  if (read_coded(numbers).codes) return regridded(r, numbers, &grid);
  Node *node = numbers->producer;
  const int known = r->work.count;
  Value *codes = NULL;
  if (node && node->parent == r->b.region && numbers->use_count == 1 && depth < MOST_DEPTH) {
    PUSH(r->b.graph->cx, &r->work, node);
    codes = codes_of_node(r, node, grid, depth + 1);
  }
  if (!codes) r->work.count = known;
  return codes;
}

static void explain_done(Graph *graph, Nodes work, const Node *result) {
  Context *cx = graph->cx;
  if (!makes_codes(work.items[0])) {
    remark(graph, REMARK_DONE, INTEGERS_RULE, result, "%s: done in integers",
           origins_text(cx, origins_of(cx, work)));
    return;
  }
  remark(graph, REMARK_DONE, INTEGERS_RULE, result, "%s also does %s, in integers",
         node_name(work.items[0]),
         origins_text(cx, origins_of(cx, (Nodes){work.items + 1, work.count - 1})));
}

void make_integer_arithmetic(Graph *graph, Node *quantize) {
  Context *cx = graph->cx;
  Grid grid;
  if (!read_grid(quantize, &grid)) return;
  Rewrite r = {builder_at(graph, quantize, INTEGERS_RULE)};
  const Node *before = quantize->previous;
  Value *codes = codes_of(&r, node_input(quantize, CONVERT_X), grid, 0);
  if (!codes) return;

  Nodes in_order = {0};
  for (int i = r.work.count - 1; i >= 0; i--) PUSH(cx, &in_order, r.work.items[i]);
  PUSH(cx, &in_order, quantize);
  const Origins origins = origins_of(cx, in_order);
  for (Node *made = quantize->previous; made != before; made = made->previous)
    made->origins = origins;
  if (r.work.count) explain_done(graph, in_order, codes->producer);
  rewrite_replace(graph, node_output(quantize, 0), codes);
}
