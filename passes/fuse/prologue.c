// Lets a convolution scale, shift and activate its input as it reads it. That is where a batch norm
// goes that has no product before it, as in DenseNet. A weight gradient does the same, so that a
// training step keeps only what goes into each norm.
#include "ir/descriptor.h"
#include "passes/fuse/chain.h"
#include "passes/fuse/draft.h"

#define RULE "prologue"

enum { X = FIRST_DRAFT_CAPTURE, SCALE, SHIFT, ACTIVATED, AFFINE };

static const char *check_constant(const Match *match, const Value *value) {
  return value_is_known(value) ? NULL : describe_value(match->graph->cx, value);
}

#define CONSTANT_AS(capture) ONLY_IF(check_constant, "a constant", CAPTURE(capture))
static const Pattern scaled = CALLED("Mul by a scale", MAP(MUL, CAPTURE(X), CONSTANT_AS(SCALE)));
static const Pattern affine =
    AS(AFFINE, CALLED("Add of a shift", MAP(ADD, USE(scaled), CONSTANT_AS(SHIFT))));
static const Pattern activated =
    AS(ACTIVATED, CALLED("an activation that a kernel can do", ACTIVATION_OF(USE(affine))));
static const Pattern prologue = EITHER(USE(activated), USE(affine));

static bool has_activation(const Match *match) {
  const Value *value = match_get(match, ACTIVATED);
  for (int i = 0; i < match->progress.differences; i++)
    if (match->differences[i].value == value) return false;
  return value != NULL;
}

// A near miss has the convolution and two of its three parts, and nothing but maps among them.
static const char *check_is_prologue(const Match *match, const Value *result) {
  int parts = !!match_get(match, SCALE) + !!match_get(match, SHIFT) + has_activation(match);
  bool is_likely = result->producer->primitive == PRIM_CONV && parts >= 2;
  for (int i = 0; i < match->progress.differences; i++)
    is_likely &= node_descriptor(match->differences[i].node)->elementwise;
  return is_likely ? NULL : "other layers";
}

static const Pattern conv_with_prologue =
    ONLY_IF(check_is_prologue, "a prologue", OPTIONAL(LANDMARK(NODE(CONV, USE(prologue)))));

// One number for each input channel of `conv`, or NULL if the constant varies in some other way.
static Value *per_input_channel(Builder *b, const Node *conv, Value *constant) {
  Shape shape = node_input(conv, CONV_X)->shape;
  Shape channels = shape_with(shape_filled(shape.rank, 1), 1, shape.dims[1]);
  if (!shape_broadcasts_to(constant->shape, channels)) return NULL;
  return build_reshape(b, build_broadcast(b, constant, channels), SHAPE(shape.dims[1]));
}

static void add_prologue(Graph *graph, Node *conv, const Target *target) {
  Value *input = node_input(conv, CONV_X);
  Match match = match_new(graph, RULE);
  if (input->use_count != 1 || !match_value(&match, &prologue, input) ||
      input->producer->parent != conv->parent)
    return;
  Builder b = builder_at(graph, conv, RULE);
  Draft draft = draft_of(conv);
  draft.inputs[CONV_X] = match_get(&match, X);
  draft.inputs[CONV_SCALE] = per_input_channel(&b, conv, match_get(&match, SCALE));
  draft.inputs[CONV_SHIFT] = per_input_channel(&b, conv, match_get(&match, SHIFT));
  if (match_get(&match, ACTIVATED))
    draft.as.conv.input_activation = activation_of(&match, input->producer);
  Nodes nodes = match_nodes(&match);
  b.origins = origins_of(graph->cx, nodes);
  const char *work = origins_text(graph->cx, b.origins);
  Reason refusal = {0};
  if (!draft.inputs[CONV_SCALE] || !draft.inputs[CONV_SHIFT] ||
      !shape_equal(draft.inputs[CONV_X]->shape, input->shape))
    refusal = reason_because(draft.inputs[CONV_SCALE] ? match_get(&match, AFFINE)->producer
                                                      : nodes.items[0],
                             "its numbers are not one for each input channel");
  else if (!draft_keeps_kernel(target, conv, &draft))
    refusal = reason_because(conv, "its kernel cannot do that");
  if (refusal.node) {
    PUSH(graph->cx, &nodes, conv);
    miss_remark(graph, RULE, pool_format(graph->cx, "%s not joined to %s", work, node_name(conv)),
                refusal, nodes);
    return;
  }
  origins_add(graph->cx, &b.origins, conv->origins);
  Value *result = draft_build(&b, conv, &draft);
  remark(graph, REMARK_DONE, RULE, result->producer, "%s does %s as it reads its input",
         node_name(conv), work);
  rewrite_replace(graph, node_output(conv, 0), result);
}

static const Pattern folded_norm = MAP(ADD, MAP(MUL, CAPTURE(X), CAPTURE(SCALE)), CAPTURE(SHIFT));
static const Pattern trained =
    EITHER(AS(ACTIVATED, ACTIVATION_OF(USE(folded_norm))), USE(folded_norm));

static bool is_read_going_back(const Value *value, bool by_weight_gradients) {
  FOR_EACH_USE (use, value) {
    const bool as_x =
        use->node->primitive == PRIM_CONV_WEIGHT_GRADIENT && use->slot == WEIGHT_GRADIENT_X;
    if (use->node->phase == PHASE_BACKWARD && (by_weight_gradients || !as_x)) return true;
  }
  return false;
}

// The forward pass still needs the maps. This only lets their result die, where nothing else keeps
// it and their input is kept anyway.
static void repeat_prologue(Graph *graph, Node *gradient, const Target *target) {
  Value *input = node_input(gradient, WEIGHT_GRADIENT_X);
  Match match = match_new(graph, RULE);
  if (is_read_going_back(input, false) || !match_value(&match, &trained, input) ||
      !shape_equal(match_get(&match, X)->shape, input->shape) ||
      !is_read_going_back(match_get(&match, X), true))
    return;
  Builder b = builder_at(graph, gradient, RULE);
  Draft draft = draft_of(gradient);
  Value **in = draft.inputs;
  in[WEIGHT_GRADIENT_X] = match_get(&match, X);
  in[WEIGHT_GRADIENT_SCALE] = per_input_channel(&b, gradient, match_get(&match, SCALE));
  in[WEIGHT_GRADIENT_SHIFT] = per_input_channel(&b, gradient, match_get(&match, SHIFT));
  if (match_get(&match, ACTIVATED))
    draft.as.conv.input_activation = activation_of(&match, input->producer);
  if (!in[WEIGHT_GRADIENT_SCALE] || !in[WEIGHT_GRADIENT_SHIFT] ||
      !draft_keeps_kernel(target, gradient, &draft))
    return;
  Value *result = draft_build(&b, gradient, &draft);
  remark(graph, REMARK_DONE, RULE, result->producer, "the weight gradient of %s repeats %s",
         node_name(gradient), origins_text(graph->cx, input->producer->origins));
  rewrite_replace(graph, node_output(gradient, 0), result);
}

void fuse_prologues(Graph *graph, const Target *target) {
  if (!context_enabled(graph->cx, RULE)) return;
  NearMisses misses = {0};
  Match match = match_new(graph, RULE);
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *conv = nodes.items[i];
    if (conv->parent && conv->primitive == PRIM_CONV_WEIGHT_GRADIENT &&
        !weight_gradient_has_prologue(conv))
      repeat_prologue(graph, conv, target);
    if (!target->folds_conv_input || !chain_can_start(conv) || conv->primitive != PRIM_CONV ||
        node_input(conv, CONV_SCALE) || conv->as.conv.input_activation.op != OP_NONE)
      continue;
    add_prologue(graph, conv, target);
    if (conv->parent && !graph_trains(graph) &&
        match_nearly(&match, &conv_with_prologue, node_output(conv, 0), NULL, 0))
      PUSH(graph->cx, &misses, near_miss_of(&match));
  }
  near_misses_report(graph, misses);
}
