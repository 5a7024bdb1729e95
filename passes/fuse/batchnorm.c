// Folds batch norms into the weights of the convolution or matmul before them.
//
// Everything after the product that is affine in each channel (a bias, Gemm's alpha, batch norms,
// or the Mul and Add that one was exported as) is composed first, so the weights are copied only
// once. A batch norm that cannot fold is left as x * scale + shift, for a neighbour to take.
//
//   at each product, fold_after
//     gather_affine       walks forward (chain.c), composing one scale and one shift a channel
//     scaled_weights      copies the weights, or finds the copy that an earlier use made
//   at each batch norm that is still there
//     explain_refusal     walks back to a product, and then forward again to where the chain broke
//     lower_to_scale_and_shift
//     take_bounds         instead of both, where it is trained
#include "passes/fuse/chain.h"

#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "passes/fuse/draft.h"

#include <math.h>
#include <string.h>

#define RULE "batchnorm"
// One number is not worth a private copy of more weights than this.
#define MAX_WEIGHTS_FOR_A_NUMBER ((int64_t)1 << 22)

enum { OPERAND = FIRST_DRAFT_CAPTURE };

static const Pattern affine_link = EITHER(
    NODE(BATCH_NORM, CAPTURE(FED), CONSTANT, CONSTANT, CONSTANT, CONSTANT),
    MAP(MUL, CAPTURE(FED), AS(OPERAND, CONSTANT)), MAP(ADD, CAPTURE(FED), AS(OPERAND, CONSTANT)),
    MAP(SUB, CAPTURE(FED), AS(OPERAND, CONSTANT)), MAP(DIV, CAPTURE(FED), AS(OPERAND, CONSTANT)));

// x * scale[channel] + shift[channel]
typedef struct {
  int64_t channels;
  double *scale, *shift;
  int norms;                        // how many BatchNormalization nodes it holds
  bool scales, scales_each_channel; // whether there is more to it than a bias
  Value *first_shift;               // the weight that a folded bias is named after
} Affine;

// The last scaled copy of some weights, for a layer that is applied more than once.
typedef struct {
  const Tensor *original;
  const double *scale;
  int64_t channels, groups;
  Value *scaled;
} Copy;

typedef struct {
  Graph *graph;
  Table copies;    // by the identity of the original's bytes
  bool *overflows; // by the id of a batch norm: the chain that reached it would not fit its type
} Folder;

static Affine affine_identity(Context *cx, int64_t channels) {
  Affine affine = {channels, NEW_ARRAY(cx, double, channels), NEW_ARRAY(cx, double, channels)};
  for (int64_t c = 0; c < channels; c++) affine.scale[c] = 1;
  return affine;
}

static double channel_number(const Value *constant, int64_t channel) {
  return tensor_get_float(constant->constant, shape_count(constant->shape) == 1 ? 0 : channel);
}

static void affine_then_norm(Affine *affine, const Node *norm) {
  for (int64_t c = 0; c < affine->channels; c++) {
    double variance = channel_number(node_input(norm, BATCH_NORM_VARIANCE), c);
    double gain = channel_number(node_input(norm, BATCH_NORM_SCALE), c) /
                  sqrt(variance + norm->as.batch_norm.epsilon);
    affine->scale[c] *= gain;
    affine->shift[c] =
        (affine->shift[c] - channel_number(node_input(norm, BATCH_NORM_MEAN), c)) * gain +
        channel_number(node_input(norm, BATCH_NORM_SHIFT), c);
  }
  affine->norms++;
  if (!affine->first_shift) affine->first_shift = node_input(norm, BATCH_NORM_SHIFT);
  affine->scales = true;
}

static void affine_then_map(Affine *affine, ScalarOp op, Value *operand) {
  bool scales = op == OP_MUL || op == OP_DIV;
  for (int64_t c = 0; c < affine->channels; c++) {
    double number = channel_number(operand, c);
    if (scales) {
      affine->scale[c] *= op == OP_MUL ? number : 1 / number;
      affine->shift[c] *= op == OP_MUL ? number : 1 / number;
    } else {
      affine->shift[c] += op == OP_ADD ? number : -number;
    }
  }
  if (!scales && !affine->first_shift) affine->first_shift = operand;
  affine->scales |= scales;
  affine->scales_each_channel |= scales && shape_count(operand->shape) > 1;
}

static bool numbers_fit(DType type, const double *numbers, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (!isfinite(scalar_of(type, numbers[i]).f)) return false;
  return true;
}

static Value *build_numbers(Builder *b, DType type, Shape shape, const double *numbers,
                            Value *source) {
  Tensor *tensor = tensor_new(b->graph->cx, type, shape);
  for (int64_t i = 0; i < tensor_count(tensor); i++)
    tensor_set(tensor, i, scalar_of(type, numbers[i]));
  return value_derive(b->graph->cx, build_constant(b, tensor), VALUES(source));
}

// The shape in which a batch norm's numbers broadcast to its input: [C, 1, ...].
static Shape norm_shape(const Node *norm) {
  Shape shape = node_output(norm, 0)->shape;
  return shape_with(shape_filled(shape.rank - 1, 1), 0, shape.dims[1]);
}

// Weights

// Multiplies `count` row-major elements from `first` on. False if one is not finite afterwards.
static bool scale_run(const Tensor *tensor, int64_t first, int64_t count, double scale) {
  bool finite = true;
  if (tensor->type == TYPE_F32) {
    float *run = tensor_address(tensor, first);
    for (int64_t i = 0; i < count; i++) {
      run[i] = (float)(run[i] * scale);
      finite &= isfinite(run[i]) != 0;
    }
    return finite;
  }
  for (int64_t i = first; i < first + count; i++) {
    void *address = tensor_address(tensor, i);
    Scalar scaled = scalar_of(tensor->type, scalar_load(tensor->type, address).f * scale);
    scalar_store(tensor->type, address, scaled);
    finite &= isfinite(scaled.f) != 0;
  }
  return finite;
}

// How many sets of channels share the channel axis of the weights; 0 if that is their first axis.
static int64_t weight_groups(const Node *head) {
  if (head->primitive == PRIM_MATMUL) return 1;
  return head->as.conv.transposed ? head->as.conv.groups : 0;
}

static const Tensor *scale_weights(Context *cx, const Node *head, const double *scale) {
  const Tensor *weights = node_input(head, 1)->constant;
  Shape shape = weights->layout.shape;
  int axis = head->primitive == PRIM_MATMUL ? shape.rank - 1 : head->as.conv.transposed;
  int64_t rows = extent_number(shape_count(shape_range(shape, 0, axis)));
  int64_t width = tensor_dim(weights, axis), run = tensor_count(weights) / (rows * width);
  int64_t rows_per_group = rows / max_i64(weight_groups(head), 1);
  Tensor *scaled = tensor_new(cx, weights->type, shape);
  tensor_copy(scaled, weights);
  bool finite = true;
  for (int64_t row = 0; row < rows; row++) {
    const double *group_scale = scale + row / rows_per_group * width;
    for (int64_t c = 0; c < width; c++)
      finite &= scale_run(scaled, (row * width + c) * run, run, group_scale[c]);
  }
  return finite ? scaled : NULL;
}

static bool copy_serves(const Copy *copy, const Node *head, const Affine *affine) {
  return layout_equal(&copy->original->layout, &node_input(head, 1)->constant->layout) &&
         copy->channels == affine->channels && copy->groups == weight_groups(head) &&
         !memcmp(copy->scale, affine->scale, (size_t)affine->channels * sizeof(double));
}

// NULL when they overflow, or when a mere Mul does not justify the copy.
static Value *scaled_weights(Folder *folder, const Node *head, const Affine *affine) {
  Context *cx = folder->graph->cx;
  Value *weights = node_input(head, 1);
  const char *key = pool_format(cx, "%p", weights->constant->data);
  Copy *copy = table_get(&folder->copies, key);
  if (copy && copy_serves(copy, head, affine)) return copy->scaled;
  bool is_large = tensor_count(weights->constant) > MAX_WEIGHTS_FOR_A_NUMBER;
  if (!affine->norms &&
      (copy || weights->use_count > 1 || (is_large && !affine->scales_each_channel)))
    return NULL;
  const Tensor *scaled = scale_weights(cx, head, affine->scale);
  if (!scaled) return NULL;
  copy = NEW(cx, Copy);
  *copy = (Copy){weights->constant, affine->scale, affine->channels, weight_groups(head),
                 value_derive(cx, graph_constant(folder->graph, scaled), VALUES(weights))};
  table_set(cx, &folder->copies, key, copy);
  return copy->scaled;
}

// Folding

static bool is_plain(const Node *head) {
  Attributes as = head->as;
  return !node_input(head, CONV_RESIDUAL) && node_descriptor(head)->epilogue(&as)->op == OP_NONE;
}

// Both primitives keep their weights in slot 1 and their bias in slot 2.
static bool has_constant_weights(const Node *head) {
  const Value *weights = node_input(head, 1), *bias = node_input(head, 2);
  return !node_is_narrow_product(head) && weights->constant &&
         tensor_count(weights->constant) > 0 && (!bias || bias->constant);
}

static Affine gather_affine(Chain *chain) {
  const Node *head = chain->nodes.items[0];
  Affine affine = affine_identity(chain->graph->cx, extent_number(chain->channels));
  if (node_input(head, 2)) affine_then_map(&affine, OP_ADD, node_input(head, 2));
  Match match = match_new(chain->graph, RULE);
  for (Node *next; (next = chain_next(chain)); chain_take(chain, next)) {
    if (!match_user(&match, &affine_link, next, chain_tip(chain))) break;
    Value *operand = match_get(&match, OPERAND);
    if (!chain_is_per_channel(chain, operand ? operand->shape : norm_shape(next))) break;
    if (operand)
      affine_then_map(&affine, node_scalar_op(next), operand);
    else
      affine_then_norm(&affine, next);
  }
  return affine;
}

static Value *build_scaled_product(Builder *b, const Node *head, Value *weights,
                                   const Affine *affine) {
  Value *bias =
      build_numbers(b, weights->type, SHAPE(affine->channels), affine->shift, affine->first_shift);
  if (head->primitive == PRIM_CONV) {
    Values inputs = {pool_copy(b->graph->cx, head->inputs.items, CONV_INPUTS, sizeof(Value *)),
                     CONV_INPUTS};
    inputs.items[CONV_WEIGHTS] = weights;
    inputs.items[CONV_BIAS] = bias;
    return build_node(b, PRIM_CONV, &head->as, inputs).items[0];
  }
  Value *product = build_matmul(b, node_input(head, MATMUL_A), weights);
  double number;
  bool is_zero = value_is_number(bias, &number) && number == 0;
  return is_zero ? product : build_binary(b, OP_ADD, product, bias);
}

static void fold_after(Folder *folder, Node *head) {
  Graph *graph = folder->graph;
  Chain chain = chain_start(graph, head);
  if (!chain_next(&chain)) return;
  Affine affine = gather_affine(&chain);
  if (!affine.scales) return;
  bool fits = numbers_fit(node_output(head, 0)->type, affine.shift, affine.channels);
  Value *weights = fits ? scaled_weights(folder, head, &affine) : NULL;
  if (!weights) {
    for (int i = 1; i < chain.taken; i++) folder->overflows[chain.nodes.items[i]->id] = true;
    return;
  }
  Builder b = chain_builder(&chain, RULE);
  Value *result = build_scaled_product(&b, head, weights, &affine);
  Origins gains = chain_gains(&chain);
  if (gains.count || affine.norms) {
    Remark *said = remark(graph, REMARK_DONE, RULE, result->producer, "folded %s into %s",
                          origins_text(graph->cx, gains), node_name(head));
    said->count = affine.norms;
    remark_about_value(graph, said, node_output(head, 0));
  }
  chain_replace(&b, &chain, result);
}

// Those that did not fold

static bool has_constant_statistics(const Node *norm) {
  for (int slot = BATCH_NORM_SCALE; slot <= BATCH_NORM_VARIANCE; slot++)
    if (!node_input(norm, slot)->constant) return false;
  return true;
}

// The input from which a chain might have come to `node`, whether or not it could then take it.
static Value *link_input(const Node *node) {
  if (node_descriptor(node)->invert) return node_input(node, 0);
  ScalarOp op = node_scalar_op(node);
  if (op != OP_ADD && op != OP_MUL && op != OP_SUB && op != OP_DIV) return NULL;
  if (value_is_known(node_input(node, 1))) return node_input(node, 0);
  return value_is_known(node_input(node, 0)) ? node_input(node, 1) : NULL;
}

// Follows the chain from `head` again, to where it stops short of `norm`.
static Reason broken_chain(const Folder *folder, Node *head, const Node *norm, Nodes path) {
  Context *cx = folder->graph->cx;
  if (!has_constant_weights(head))
    return reason_because(
        head,
        pool_format(cx, "the weights of %s are not floating-point constants", node_name(head)));
  if (!is_plain(head))
    return reason_because(head, pool_format(cx, "%s has an epilogue already", node_name(head)));
  if (folder->overflows[norm->id])
    return reason_because(norm, "the folded weights would not be finite");
  Chain chain = chain_start(folder->graph, head);
  gather_affine(&chain);
  const Value *tip = chain_tip(&chain);
  const Node *next = norm;
  FOR_EACH_USE (use, tip) {
    if (!nodes_have(path, use->node)) return reason_used_outside(cx, tip, use->node);
    next = use->node;
  }
  if (next->parent != head->parent)
    return reason_because(next, pool_format(cx, "%s is outside its subgraph", node_name(head)));
  if (next == norm)
    return reason_because(
        norm, pool_format(cx, "it does not follow the output channels of %s", node_name(head)));
  return reason_expected(cx, next, "a scale or shift by one number for each output channel",
                         pool_format(cx, "another %s", describe_value(cx, node_output(next, 0))));
}

// The product that one elementwise ONNX node, the maker of `value`, keeps from a batch norm; or
// NULL.
static Node *product_behind(Context *cx, const Value *value) {
  Nodes nodes = nodes_behind(cx, value, NULL, false);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (!nodes_share_origin(node, value->producer) || !node_descriptor(node)->elementwise) continue;
    for (int slot = 0; slot < node->inputs.count; slot++) {
      Node *maker = node_input(node, slot)->producer;
      if (maker && chain_can_start(maker)) return maker;
    }
  }
  return NULL;
}

static void explain_refusal(const Folder *folder, Node *norm) {
  enum { MOST_LINKS = 16 };
  Context *cx = folder->graph->cx;
  Nodes path = {0};
  PUSH(cx, &path, norm);
  const Value *value = node_input(norm, BATCH_NORM_X);
  for (; path.count < MOST_LINKS && value->producer && link_input(value->producer);
       value = link_input(value->producer))
    PUSH(cx, &path, value->producer);
  Node *maker = value->producer, *head = maker && chain_can_start(maker) ? maker : NULL;

  Reason reason;
  if (!has_constant_statistics(norm))
    reason = reason_because(norm, "its statistics are not constant");
  else if (head && node_is_narrow_product(head))
    reason = reason_because(head, "the product before it has quantised weights");
  else if (head)
    reason = broken_chain(folder, head, norm, path);
  else
    reason = reason_expected(cx, maker ? maker : norm, "Conv, ConvTranspose, Gemm or MatMul",
                             describe_value(cx, value));
  if (!head) {
    head = product_behind(cx, value);
    if (head) PUSH(cx, &path, maker);
  }
  if (head) PUSH(cx, &path, head);
  const char *lead = pool_format(cx, "not folded at %s", node_name(norm));
  if (reason.expected && reason.node != norm)
    reason.text = pool_format(cx, "%s at %s", reason.text, node_name(reason.node));
  Remark *said = miss_remark(folder->graph, RULE, lead, reason, path);
  said->joins_a_neighbour = !head;
  remark_about_value(folder->graph, said, value);
}

// Half precision keeps its batch norm, which subtracts the mean before it rounds.
static void lower_to_scale_and_shift(Graph *graph, Node *norm) {
  Value *x = node_input(norm, BATCH_NORM_X);
  if (!has_constant_statistics(norm) || dtype_is_half(x->type)) return;
  Affine affine = affine_identity(graph->cx, shape_number(&x->shape, 1));
  affine_then_norm(&affine, norm);
  if (!numbers_fit(x->type, affine.scale, affine.channels) ||
      !numbers_fit(x->type, affine.shift, affine.channels))
    return;
  Builder b = builder_at(graph, norm, RULE);
  Value *scale = build_numbers(&b, x->type, norm_shape(norm), affine.scale,
                               node_input(norm, BATCH_NORM_SCALE));
  Value *shift = build_numbers(&b, x->type, norm_shape(norm), affine.shift, affine.first_shift);
  Value *result = build_binary(&b, OP_ADD, build_binary(&b, OP_MUL, x, scale), shift);
  rewrite_replace(graph, node_output(norm, 0), result);
}

static const Pattern bounded = EITHER(
    MAP(RELU, CAPTURE(FED)), MAP(CLAMP, CAPTURE(FED), AS(ALPHA, ANY_NUMBER), AS(BETA, ANY_NUMBER)));

// A norm that holds its ReLU tells from its input what that clips, so its result need not be kept.
static void take_bounds(Graph *graph, Node *norm) {
  Value *y = node_output(norm, 0);
  Node *next = value_only_user(y);
  Match match = match_new(graph, RULE);
  if (!next || next->parent != norm->parent || !match_user(&match, &bounded, next, y) ||
      !shape_equal(node_output(next, 0)->shape, y->shape))
    return;
  Attributes as = norm->as;
  as.batch_norm.activation = activation_of(&match, next);
  Builder b = builder_at(graph, next, RULE);
  b.origins = origins_of(graph->cx, (Nodes){(Node *[]){norm, next}, 2});
  Value *result = build_node(&b, PRIM_BATCH_NORM, &as, norm->inputs).items[0];
  remark(graph, REMARK_DONE, RULE, result->producer, "%s also does %s", node_name(norm),
         node_name(next));
  rewrite_replace(graph, node_output(next, 0), result);
}

void fold_batch_norms(Graph *graph) {
  if (!context_enabled(graph->cx, RULE)) return;
  Folder folder = {graph, .overflows = NEW_ARRAY(graph->cx, bool, graph->node_count)};
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (chain_can_start(node) && is_plain(node) && has_constant_weights(node)) {
      fold_after(&folder, node);
    } else if (node->parent && node->primitive == PRIM_BATCH_NORM) {
      if (graph_trains(graph) && !has_constant_statistics(node)) {
        take_bounds(graph, node);
        continue;
      }
      explain_refusal(&folder, node);
      lower_to_scale_and_shift(graph, node);
    }
  }
}
