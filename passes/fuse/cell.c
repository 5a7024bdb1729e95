// Recognises one LSTM or GRU cell. A pattern finds the gates by what they multiply, and then each
// gate's argument is taken apart into sums and products through whatever views lie between.
#include "passes/fuse/cell.h"

enum {
  GATE = FIRST_CAPTURE, // and one more for each further gate
  PREVIOUS = GATE + MAX_GATES,
  CELL,
  INVERTED,
  RESET_OPERAND,
};

// One sigmoid may serve several gates, and be split afterwards.
#define SIGMOID_GATE(gate, name)                                                                   \
  AS(GATE + (gate), CALLED("Sigmoid for the " name " gate", THROUGH_VIEWS(MAP(SIGMOID, ANY))))
#define TANH_GATE(gate)                                                                            \
  AS(GATE + (gate), CALLED("Tanh for the candidate state", THROUGH_VIEWS(MAP(TANH, ANY))))

// h = o * tanh(c), where c = f * previous + i * g, or only i * g in a first step.
static const Pattern kept_cell =
    CALLED("Mul of the forget gate and the old cell state",
           MAP(MUL, SIGMOID_GATE(LSTM_FORGET, "forget"), CAPTURE(PREVIOUS)));
static const Pattern new_cell =
    CALLED("Mul of the input gate and the candidate state",
           MAP(MUL, SIGMOID_GATE(LSTM_INPUT, "input"), TANH_GATE(LSTM_CANDIDATE)));
static const Pattern cell_state = EITHER(
    CALLED("Add of the kept and the new cell state", MAP(ADD, USE(new_cell), USE(kept_cell))),
    USE(new_cell));
static const Pattern lstm =
    MAP(MUL, CALLED("Tanh of the cell state", MAP(TANH, AS(CELL, SHARED(USE(cell_state))))),
        SIGMOID_GATE(LSTM_OUTPUT, "output"));
// Its outline, which a cell with one wrong operator still has.
static const Pattern gated = SHARED(MAP(MUL, SHARED(THROUGH_VIEWS(MAP(SIGMOID, ANY))), ANY));
static const Pattern lstm_outline =
    MAP(NONE, SHARED(MAP(NONE, SHARED(MAP(NONE, USE(gated), SHARED(MAP(NONE, ANY, ANY)))))),
        SHARED(THROUGH_VIEWS(MAP(NONE, ANY))));

// h = z * previous + (1 - z) * n, in the ways it can be rearranged, and with z the other way round.
static const Pattern update = SHARED(SIGMOID_GATE(GRU_UPDATE, "update"));
static const Pattern candidate = TANH_GATE(GRU_CANDIDATE);
static const Pattern rest = CALLED("1 minus the update gate", MAP(SUB, NUMBER(1), USE(update)));
static const Pattern new_state = MAP(MUL, USE(rest), LANDMARK(USE(candidate)));
static const Pattern gru = EITHER(
    MAP(ADD, USE(new_state), MAP(MUL, USE(update), CAPTURE(PREVIOUS))),
    MAP(ADD, MAP(MUL, MAP(SUB, CAPTURE(PREVIOUS), LANDMARK(USE(candidate))), USE(update)),
        USE(candidate)),
    AS(INVERTED, EITHER(MAP(ADD, MAP(MUL, USE(rest), CAPTURE(PREVIOUS)),
                            MAP(MUL, USE(update), USE(candidate))),
                        MAP(ADD, MAP(MUL, MAP(SUB, USE(candidate), CAPTURE(PREVIOUS)), USE(update)),
                            CAPTURE(PREVIOUS)))),
    // A first step, without its zero state.
    MAP(MUL, USE(rest), USE(candidate)),
    MAP(ADD, MAP(MUL, MAP(NEG, USE(candidate)), USE(update)), USE(candidate)),
    MAP(SUB, USE(candidate), MAP(MUL, USE(update), USE(candidate))),
    AS(INVERTED, MAP(MUL, USE(update), USE(candidate))));
static const Pattern reset =
    MAP(MUL, SHARED(SIGMOID_GATE(GRU_RESET, "reset")), CAPTURE(RESET_OPERAND));

bool cell_match(Match *match, Cell kind, Value *h, Value **out_previous) {
  if (!match_value(match, kind == CELL_LSTM ? &lstm : &gru, h)) return false;
  *out_previous = match_get(match, PREVIOUS);
  return true;
}

bool cell_is_near(const Match *failed, Cell kind) {
  if (failed->failure.near || kind != CELL_LSTM) return failed->failure.near;
  Match outline = match_new(failed->graph, failed->rule);
  outline.quiet = true;
  return match_value(&outline, &lstm_outline, failed->root);
}

// Sums and products

// input x weights, or just `input` where the weights have no base.
typedef struct {
  View input, weights;
} Summand;

enum { MAX_SUMMANDS = 16, MAX_SUM_DEPTH = 8 };

typedef struct {
  Context *cx;
  CellStep *cell;
  Summand items[MAX_SUMMANDS];
  int count;
  bool overflowed;
} Sum;

static void sum_push(Sum *sum, Summand summand) {
  if (sum->count == MAX_SUMMANDS)
    sum->overflowed = true;
  else
    sum->items[sum->count++] = summand;
}

// Resolves a view, noting the view nodes on the way as the cell's.
static View sum_resolve(Sum *sum, View view) {
  View resolved = view_resolve(view);
  for (Value *at = view.base; at != resolved.base; at = node_input(at->producer, 0))
    PUSH(sum->cx, &sum->cell->nodes, at->producer);
  return resolved;
}

static View matrix_view(Value *base, Shape shape, int64_t row_stride, int64_t offset) {
  return view_make(base, (Layout){shape, {row_stride, 1}, offset});
}

// A product with a concatenation is a sum of products with its parts.
static void sum_add_product(Sum *sum, View input, View weights, int depth) {
  input = view_resolve(input);
  Node *concat = input.base->producer;
  int64_t batch = input.layout.shape.dims[0], width = input.layout.shape.dims[1];
  Shape shape = input.base->shape;
  if (!concat || concat->primitive != PRIM_CONCAT || concat->as.along.axis != shape.rank - 1 ||
      shape.dims[shape.rank - 1] != width || !view_is_whole(&input) || depth == MAX_SUM_DEPTH ||
      concat->inputs.count > MAX_SUMMANDS / 4) {
    sum_push(sum, (Summand){input, view_resolve(weights)});
    return;
  }
  PUSH(sum->cx, &sum->cell->nodes, concat);
  for (int i = 0; i < concat->inputs.count; i++) {
    Value *part = node_input(concat, i);
    int64_t rows = part->shape.dims[shape.rank - 1];
    View block = weights;
    block.layout.shape.dims[0] = rows;
    if (rows)
      sum_add_product(sum, view_of(part, SHAPE(batch, rows)), view_make(block.base, block.layout),
                      depth + 1);
    weights.layout.offset += rows * weights.layout.strides[0];
  }
}

// Takes `view` of a matmul's result as some rows of its left operand times some columns of its
// right.
static bool sum_add_matmul(Sum *sum, const View *view) {
  const Node *node = view->base->producer;
  Value *left = node_input(node, MATMUL_A), *right = node_input(node, MATMUL_B);
  int64_t depth = right->shape.dims[right->shape.rank - 2];
  int64_t columns = right->shape.dims[right->shape.rank - 1];
  const Layout *layout = &view->layout;
  int64_t batch = layout->shape.dims[0], hidden = layout->shape.dims[1];
  if (node_input(node, MATMUL_BIAS) || node_input(node, MATMUL_RESIDUAL) ||
      node->as.matmul.activation.op != OP_NONE || depth == 0 ||
      shape_count(right->shape) != depth * columns || layout->strides[1] != (hidden > 1) ||
      layout->strides[0] % columns || layout->offset % columns + hidden > columns)
    return false;
  sum_add_product(sum,
                  matrix_view(left, SHAPE(batch, depth), layout->strides[0] / columns * depth,
                              layout->offset / columns * depth),
                  matrix_view(right, SHAPE(depth, hidden), columns, layout->offset % columns), 0);
  return true;
}

static void sum_add(Sum *sum, View view, int depth) {
  view = sum_resolve(sum, view);
  Node *node = view.base->producer;
  View left, right;
  if (node_scalar_op(node) == OP_ADD && depth < MAX_SUM_DEPTH && !sum->overflowed &&
      view_of_operand(&view, node_input(node, 0), &left) &&
      view_of_operand(&view, node_input(node, 1), &right)) {
    sum_add(sum, left, depth + 1);
    sum_add(sum, right, depth + 1);
  } else if (!node || node->primitive != PRIM_MATMUL || !sum_add_matmul(sum, &view)) {
    sum_push(sum, (Summand){view});
    return;
  }
  PUSH(sum->cx, &sum->cell->nodes, node);
}

// `value`, broadcast to the cell's shape, as [B, H].
static bool cell_view(const CellStep *cell, Value *value, View *out) {
  View whole = view_of(cell->h, SHAPE(cell->batch, cell->hidden));
  if (!view_of_operand(&whole, value, out)) return false;
  *out = view_resolve(*out);
  return true;
}

// The summands of `value`, or with `is_gate` those of the argument of its Sigmoid or Tanh.
static bool sum_of(Context *cx, CellStep *cell, Value *value, bool is_gate, Sum *out) {
  out->cx = cx;
  out->cell = cell;
  out->count = 0;
  out->overflowed = false;
  View view;
  if (!cell_view(cell, value, &view)) return false;
  if (is_gate) {
    if (node_scalar_op(view.base->producer) == OP_NONE) return false;
    view.base = node_input(view.base->producer, 0);
  }
  sum_add(out, view, 0);
  return !out->overflowed;
}

// Gates

// Adds a constant to the bias of a gate, unless it differs from row to row.
static bool add_to_bias(Context *cx, CellStep *cell, int gate, const View *view) {
  const Tensor *tensor = view->base->constant;
  const Layout *layout = &view->layout;
  if (!tensor) return false;
  for (int64_t row = 1; layout->strides[0] && row < cell->batch; row++)
    for (int64_t i = 0; i < cell->hidden; i++) {
      int64_t first = layout->offset + i * layout->strides[1];
      if (tensor_get_float(tensor, first) !=
          tensor_get_float(tensor, first + row * layout->strides[0]))
        return false;
    }
  for (int64_t i = 0; i < cell->hidden; i++)
    cell->bias[gate * cell->hidden + i] +=
        tensor_get_float(tensor, layout->offset + i * layout->strides[1]);
  PUSH(cx, &cell->biases, view->base);
  return true;
}

static bool product_takes(Product *product, int gate, const Summand *summand) {
  if (product->weights[gate].base || !view_equal(&product->input, &summand->input)) return false;
  product->weights[gate] = summand->weights;
  return true;
}

static void add_to_gate(Context *cx, CellStep *cell, int gate, const Summand *summand) {
  if (!summand->weights.base) {
    if (!add_to_bias(cx, cell, gate, &summand->input)) PUSH(cx, &cell->terms[gate], summand->input);
    return;
  }
  bool is_reset = cell->kind == CELL_GRU && gate == GRU_CANDIDATE;
  if (!is_reset && product_takes(&cell->state, gate, summand)) return;
  for (int i = 0; i < cell->inputs.count; i++)
    if (product_takes(&cell->inputs.items[i], gate, summand)) return;
  PUSH(cx, &cell->inputs, (Product){summand->input});
  cell->inputs.items[cell->inputs.count - 1].weights[gate] = summand->weights;
}

static bool read_gate(Context *cx, CellStep *cell, int gate, Value *value) {
  Sum sum;
  if (!sum_of(cx, cell, value, true, &sum)) return false;
  for (int i = 0; i < sum.count; i++) add_to_gate(cx, cell, gate, &sum.items[i]);
  cell->has_gate[gate] = true;
  return true;
}

static void add_matched_nodes(CellStep *cell, const Match *match) {
  Nodes nodes = match_nodes(match);
  for (int i = 0; i < nodes.count; i++) PUSH(match->graph->cx, &cell->nodes, nodes.items[i]);
}

// What a GRU's reset gate multiplies in r * (h x R + bias). The product is absent from a first
// step.
static bool read_reset_operand(Context *cx, CellStep *cell, Value *operand) {
  Sum sum;
  if (!sum_of(cx, cell, operand, false, &sum)) return false;
  for (int i = 0; i < sum.count; i++) {
    const Summand *summand = &sum.items[i];
    if (summand->weights.base ? !product_takes(&cell->state, GRU_CANDIDATE, summand)
                              : !add_to_bias(cx, cell, GRU_RESET_BIAS, &summand->input))
      return false;
  }
  cell->linear_before_reset = true;
  return true;
}

// A summand of a GRU's candidate is r * (h x R + bias), or (r * h) x R, or has no r in it.
static const char *read_candidate_summand(Match *match, CellStep *cell, Summand summand) {
  Context *cx = match->graph->cx;
  if (cell->has_gate[GRU_RESET] || !view_is_whole(&summand.input) ||
      !shape_equal(summand.input.base->shape, cell->h->shape) ||
      !match_value(match, &reset, summand.input.base)) {
    add_to_gate(cx, cell, GRU_CANDIDATE, &summand);
    return NULL;
  }
  Value *operand = match_get(match, RESET_OPERAND);
  if (summand.weights.base ? !cell_view(cell, operand, &summand.input) ||
                                 !product_takes(&cell->state, GRU_CANDIDATE, &summand)
                           : !read_reset_operand(cx, cell, operand))
    return "its reset gate multiplies something other than the old state";
  add_matched_nodes(cell, match);
  bool is_read = read_gate(cx, cell, GRU_RESET, match_get(match, GATE + GRU_RESET));
  return is_read ? NULL : "its reset gate is not a short sum of slices";
}

static const char *read_gru(const Match *match, CellStep *cell) {
  Context *cx = match->graph->cx;
  // A zero state that is gone from the blend may still be in the gates.
  Value *previous =
      cell->previous ? cell->previous : build_number(&(Builder){match->graph}, cell->h->type, 0);
  Sum sum;
  if (!cell_view(cell, previous, &cell->state.input) ||
      !read_gate(cx, cell, GRU_UPDATE, match_get(match, GATE + GRU_UPDATE)) ||
      !sum_of(cx, cell, match_get(match, GATE + GRU_CANDIDATE), true, &sum))
    return "a gate is not a short sum of slices";
  cell->has_gate[GRU_CANDIDATE] = true;
  Match inner = match_new(match->graph, match->rule);
  for (int i = 0; i < sum.count; i++) {
    const char *refusal = read_candidate_summand(&inner, cell, sum.items[i]);
    if (refusal) return refusal;
  }
  bool needs_reset = !view_is_zero(&cell->state.input);
  return cell->has_gate[GRU_RESET] || !needs_reset ? NULL : "its candidate state has no reset gate";
}

static const char *read_lstm(const Match *match, CellStep *cell) {
  if (!shape_equal(cell->c->shape, cell->h->shape)) return "its two states differ in shape";
  for (int gate = 0; gate < MAX_GATES; gate++) {
    Value *value = match_get(match, GATE + gate);
    if (value && !read_gate(match->graph->cx, cell, gate, value))
      return "a gate is not a short sum of slices";
  }
  return NULL;
}

const char *cell_read(const Match *match, Cell kind, CellStep *out) {
  Value *h = match->root;
  int64_t hidden = h->shape.rank ? h->shape.dims[h->shape.rank - 1] : 1;
  *out = (CellStep){.kind = kind,
                    .h = h,
                    .c = match_get(match, CELL),
                    .previous = match_get(match, PREVIOUS),
                    .batch = shape_count(h->shape) / hidden,
                    .hidden = hidden,
                    .inverted = match_get(match, INVERTED) != NULL,
                    .bias = NEW_ARRAY(match->graph->cx, double, MAX_GATES *hidden)};
  const char *refusal = kind == CELL_LSTM ? read_lstm(match, out) : read_gru(match, out);
  add_matched_nodes(out, match);
  return refusal;
}
