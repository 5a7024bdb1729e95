// Convolution, pooling and their gradients, one output element a piece. The output's indices are i0
// for the batch, i1 for the channel and i2... in space; a tap is k0, k1, ... and reads position p0,
// p1,
// ...
#include "codegen/generic/nest.h"

static const char *output_index(const Nest *n, int axis) {
  return n->step->outputs[0].layout.shape.dims[axis] > 1 ? pool_format(n->cx, "i%d", axis) : "0";
}

// Opens the loop over one axis of the window, as far as knowing the position that it reads.
static void open_tap(Nest *n, const Window *window, int i, bool transposed) {
  const char *at = output_index(n, 2 + i);
  const long long stride = window->stride[i], dilation = window->dilation[i];
  const char *pad = nest_extent(n, window->pad_begin[i]);
  text_line(&n->body, "for (int64_t k%d = 0; k%d < %lld; k%d++) {", i, i,
            (long long)window->size[i], i);
  if (!transposed) {
    text_line(&n->body, "const int64_t p%d = %s * %lld + k%d * %lld - %s;", i, at, stride, i,
              dilation, pad);
    return;
  }
  text_line(&n->body, "const int64_t spread%d = %s + %s - k%d * %lld, p%d = spread%d / %lld;", i,
            at, pad, i, dilation, i, i, stride);
  text_line(&n->body, "if (p%d * %lld != spread%d) continue;", i, stride, i);
}

static void open_taps(Nest *n, const Window *window, bool transposed) {
  for (int i = 0; i < window->rank; i++) {
    open_tap(n, window, i, transposed);
    text_line(&n->body, "if (p%d < 0 || p%d >= %s) continue;", i, i,
              nest_extent(n, n->step->inputs[0].layout.shape.dims[2 + i]));
  }
}

// pointer[first * strides[0] + second * strides[1] + the spatial indices, which count from
// `letter`0]
static const char *load_element(Nest *n, const char *pointer, int slot, const char *first,
                                const char *second, char letter) {
  const Operand *operand = &n->step->inputs[slot];
  const Layout *layout = &operand->layout;
  first = nest_times(n, first, layout->strides[0]);
  second = nest_times(n, second, layout->strides[1]);
  const char *element = pool_format(n->cx, "%s[%s + %s + %s]", pointer, first, second,
                                    nest_offset(n, letter, layout, 2, layout->shape.rank));
  return nest_variable(n, operand->value->type, print_load(n, operand->value->type, element));
}

static void update(Nest *n, ScalarOp op, DType type, const char *term) {
  text_line(&n->body, "total = %s;",
            print_operation(n, op, total_type(type, op), (const char *[]){"total", term, NULL}));
}

static bool conv_accepts(const Target *target, const Node *node) {
  (void)target;
  return conv_is_plain(node);
}

static void emit_conv(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand *bias = &step->inputs[CONV_BIAS], *output = &step->outputs[0];
  const DType type = output->value->type;
  const Extent channels = extent_div(step->inputs[CONV_X].layout.shape.dims[1], conv->groups);
  const char *depth = nest_extent(&n, channels);
  const char *width = nest_extent(&n, extent_div(output->layout.shape.dims[1], conv->groups));
  const char *x = nest_input(&n, CONV_X), *weights = nest_input(&n, CONV_WEIGHTS);
  const char *biases = bias->value ? nest_input(&n, CONV_BIAS) : NULL, *y = nest_output(&n);

  nest_open(&n, output->layout.shape);
  const int indent = n.body.indent;
  const char *m = output_index(&n, 1);
  const char *start = biases ? print_load(&n, type,
                                          pool_format(n.cx, "%s[%s]", biases,
                                                      nest_times(&n, m, bias->layout.strides[0])))
                             : "0";
  text_line(&n.body, "%s total = %s;", value_type(total_type(type, OP_ADD)), start);
  open_taps(&n, &conv->window, conv->transposed);
  text_line(&n.body, "for (int64_t c = 0; c < %s; c++) {", depth);
  text_line(&n.body, "const int64_t channel = %s / %s * %s + c;", m, width, depth);
  const char *factors[3] = {load_element(&n, x, CONV_X, output_index(&n, 0), "channel", 'p')};
  factors[1] = conv->transposed ? load_element(&n, weights, CONV_WEIGHTS, "channel",
                                               pool_format(n.cx, "(%s %% %s)", m, width), 'k')
                                : load_element(&n, weights, CONV_WEIGHTS, m, "c", 'k');
  update(&n, OP_ADD, type, nest_variable(&n, type, print_operation(&n, OP_MUL, type, factors)));
  nest_close_to(&n, indent);
  nest_store(&n, type, nest_element(&n, y, &output->layout), "total");
  nest_finish(&n, extent_mul(shape_count(output->layout.shape), channels));
}

// Counts the taps that fall on the input or its padding, one axis at a time.
static const char *count_padded_taps(Nest *n, const Window *window) {
  const int indent = n->body.indent;
  const Extent *extents = n->step->inputs[0].layout.shape.dims;
  Text product = text_new(n->cx);
  for (int i = 0; i < window->rank; i++) {
    text_line(&n->body, "int64_t taps%d = 0;", i);
    open_tap(n, window, i, false);
    text_line(&n->body, "taps%d += p%d < %s;", i, i,
              nest_extent(n, extent_add(extents[2 + i], window->pad_end[i])));
    nest_close_to(n, indent);
    text_print(&product, "%staps%d", i ? " * " : "", i);
  }
  return text_string(&product);
}

// "k0 * 3 + k1"
static const char *tap_number(Nest *n, const Window *window) {
  Shape size = {window->rank};
  for (int i = 0; i < window->rank; i++) size.dims[i] = window->size[i];
  const Layout taps = layout_row_major(size);
  return nest_offset(n, 'k', &taps, 0, window->rank);
}

static void emit_pool(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const PoolAttributes *pool = &step->node->as.pool;
  const Operand *input = &step->inputs[0], *output = &step->outputs[0];
  const DType type = (pool->kind == POOL_SUM ? output : input)->value->type;
  const ScalarOp combine = pool->kind < POOL_SUM ? OP_MAX : OP_ADD;
  const bool locates = pool->kind == POOL_ARGMAX || pool->kind == POOL_TAP;
  const bool counts = locates || pool->kind == POOL_AVERAGE;
  const char *x = nest_input(&n, 0), *y = nest_output(&n);

  nest_open(&n, output->layout.shape);
  const int indent = n.body.indent;
  text_line(&n.body, "%s total = %s;", value_type(total_type(type, combine)),
            emit_literal(n.cx, type, scalar_identity(combine, type)));
  if (counts) text_line(&n.body, "int64_t count = 0%s;", locates ? ", best = 0" : "");
  open_taps(&n, &pool->window, false);
  const char *term = load_element(&n, x, 0, output_index(&n, 0), output_index(&n, 1), 'p');
  const Layout flat = layout_row_major(input->layout.shape);
  if (locates)
    text_line(&n.body, "if (count == 0 || total < %s) best = %s;", term,
              pool->kind == POOL_TAP ? tap_number(&n, &pool->window)
                                     : nest_offset(&n, 'p', &flat, 2, flat.shape.rank));
  if (counts) text_line(&n.body, "count++;");
  update(&n, combine, type, term);
  nest_close_to(&n, indent);

  if (pool->kind == POOL_AVERAGE_PADDED)
    text_line(&n.body, "const int64_t count = %s;", count_padded_taps(&n, &pool->window));
  if (pool->kind > POOL_SUM) text_line(&n.body, "if (count) total /= count;");
  nest_store(&n, output->value->type, nest_element(&n, y, &output->layout),
             locates ? "best" : "total");
  nest_finish(&n, shape_count(input->layout.shape));
}

static void emit_unpool(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const Window *window = &step->node->as.unpool;
  const Operand *output = &step->outputs[0];
  const DType type = output->value->type;
  const char *x = nest_input(&n, UNPOOL_X);
  const char *taps = step->inputs[UNPOOL_TAPS].value ? nest_input(&n, UNPOOL_TAPS) : NULL;
  const char *y = nest_output(&n), *sample = output_index(&n, 0), *channel = output_index(&n, 1);

  nest_open(&n, output->layout.shape);
  const int indent = n.body.indent;
  text_line(&n.body, "%s total = 0;", value_type(total_type(type, OP_ADD)));
  open_taps(&n, window, true);
  if (taps)
    text_line(&n.body, "if (%s != %s) continue;",
              load_element(&n, taps, UNPOOL_TAPS, sample, channel, 'p'), tap_number(&n, window));
  update(&n, OP_ADD, type, load_element(&n, x, UNPOOL_X, sample, channel, 'p'));
  nest_close_to(&n, indent);
  nest_store(&n, type, nest_element(&n, y, &output->layout), "total");
  nest_finish(&n, shape_count(output->layout.shape));
}

static bool weight_gradient_accepts(const Target *target, const Node *node) {
  (void)target;
  return !weight_gradient_has_prologue(node);
}

static void weight_gradient_needs(Context *cx, const Target *target, const Node *node,
                                  KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->inputs[WEIGHT_GRADIENT_ADDEND].overwritable = true;
}

// Here the output's indices are the filter, the channel within its group and the tap. The sum runs
// over the samples and the positions o0, o1, ... of dy, and is long enough to need doubles.
static void emit_weight_gradient(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const ConvAttributes *conv = &step->node->as.conv;
  const Operand *addend = &step->inputs[WEIGHT_GRADIENT_ADDEND], *output = &step->outputs[0];
  const Shape coarse = step->inputs[WEIGHT_GRADIENT_DY].layout.shape,
              fine = step->inputs[WEIGHT_GRADIENT_X].layout.shape;
  const DType type = output->value->type;
  const char *x = nest_input(&n, WEIGHT_GRADIENT_X), *dy = nest_input(&n, WEIGHT_GRADIENT_DY);
  const char *start = addend->value ? nest_input(&n, WEIGHT_GRADIENT_ADDEND) : NULL;
  const char *y = nest_output(&n), *filter = output_index(&n, 0);

  nest_open(&n, output->layout.shape);
  const int indent = n.body.indent;
  text_line(&n.body, "double total = %s;",
            start ? print_load(&n, type, nest_element(&n, start, &addend->layout)) : "0");
  text_line(&n.body, "const int64_t channel = %s / %s * %s + %s;", filter,
            nest_extent(&n, extent_div(coarse.dims[1], conv->groups)),
            nest_extent(&n, output->layout.shape.dims[1]), output_index(&n, 1));
  text_line(&n.body, "for (int64_t sample = 0; sample < %s; sample++) {",
            nest_extent(&n, coarse.dims[0]));
  for (int i = 0; i < conv->window.rank; i++) {
    text_line(&n.body, "for (int64_t o%d = 0; o%d < %s; o%d++) {", i, i,
              nest_extent(&n, coarse.dims[2 + i]), i);
    text_line(&n.body, "const int64_t p%d = o%d * %lld + %s * %lld - %s;", i, i,
              (long long)conv->window.stride[i], output_index(&n, 2 + i),
              (long long)conv->window.dilation[i], nest_extent(&n, conv->window.pad_begin[i]));
    text_line(&n.body, "if (p%d < 0 || p%d >= %s) continue;", i, i,
              nest_extent(&n, fine.dims[2 + i]));
  }
  const char *under_tap = load_element(&n, x, WEIGHT_GRADIENT_X, "sample", "channel", 'p');
  text_line(&n.body, "total += %s * %s;", under_tap,
            load_element(&n, dy, WEIGHT_GRADIENT_DY, "sample", filter, 'o'));
  nest_close_to(&n, indent);
  nest_store(&n, type, nest_element(&n, y, &output->layout),
             pool_format(n.cx, "(%s)total", value_type(type)));
  nest_finish(&n, extent_mul(shape_count(coarse), output->layout.shape.dims[1]));
}

const Kernel generic_conv = {"plain_conv", PRIM_CONV, conv_accepts, .emit = emit_conv,
                             .last_resort = true};
const Kernel generic_pool = {"plain_pool", PRIM_POOL, .emit = emit_pool};
const Kernel generic_unpool = {"plain_unpool", PRIM_UNPOOL, .emit = emit_unpool};
const Kernel generic_weight_gradient = {"plain_weight_gradient",      PRIM_CONV_WEIGHT_GRADIENT,
                                        weight_gradient_accepts,      weight_gradient_needs,
                                        .emit = emit_weight_gradient, .last_resort = true};
