// Lets a convolution or matmul do the elementwise work around it while its data is in registers: a
// bias, a residual and an activation after it, and a convolution's scale and shift before it.
//
// Each addition is first tried on a draft of the node, and kept only if the target still picks the
// same kernel for it.
#include "passes/fuse/chain.h"
#include "passes/fuse/fuse.h"

#include <math.h>

#define EPILOGUE "epilogue"
#define PROLOGUE "prologue"

enum { OTHER = FIRST_CAPTURE, ALPHA, BETA, X, SCALE, SHIFT, ACTIVATED, AFFINE };
enum { BIAS = CONV_BIAS, RESIDUAL = CONV_RESIDUAL };
_Static_assert(BIAS == (int)MATMUL_BIAS && RESIDUAL == (int)MATMUL_RESIDUAL, "slots differ");

#define ACTIVATION_OF(x)                                                                           \
  EITHER(MAP(RELU, x), MAP(SIGMOID, x), MAP(TANH, x), MAP(SILU, x), MAP(GELU, x),                  \
         MAP(GELU_TANH, x), MAP(HARD_SWISH, x), MAP(LEAKY_RELU, x, AS(ALPHA, ANY_NUMBER)),         \
         MAP(CLAMP, x, AS(ALPHA, ANY_NUMBER), AS(BETA, ANY_NUMBER)),                               \
         MAP(HARD_SIGMOID, x, AS(ALPHA, ANY_NUMBER), AS(BETA, ANY_NUMBER)),                        \
         MAP(MAX, x, AS(ALPHA, ANY_NUMBER)), MAP(MIN, x, AS(BETA, ANY_NUMBER)))

static const Pattern addition = MAP(ADD, CAPTURE(FED), CAPTURE(OTHER));
static const Pattern activation = ACTIVATION_OF(CAPTURE(FED));

static const Pattern affine =
    AS(AFFINE, MAP(ADD, MAP(MUL, CAPTURE(X), AS(SCALE, CONSTANT)), AS(SHIFT, CONSTANT)));
static const Pattern prologue = EITHER(AS(ACTIVATED, ACTIVATION_OF(USE(affine))), USE(affine));

// A node as it would be, which no value knows of.
typedef struct {
  Attributes as;
  Value *inputs[CONV_INPUTS];
} Draft;

static Draft draft_of(const Node *node) {
  Draft draft = {node->as};
  for (int slot = 0; slot < node->inputs.count; slot++) draft.inputs[slot] = node_input(node, slot);
  return draft;
}

static Activation *draft_activation(Draft *draft, const Node *node) {
  return node->primitive == PRIM_CONV ? &draft->as.conv.activation : &draft->as.matmul.activation;
}

static bool keeps_kernel(const Target *target, const Node *node, Draft *draft) {
  Node trial = *node;
  trial.as = draft->as;
  trial.inputs.items = draft->inputs;
  const Kernel *kernel = target_select(target, &trial);
  return kernel && kernel == target_select(target, node);
}

static Value *draft_build(Builder *b, const Node *node, Draft *draft) {
  return build_node(b, node->primitive, &draft->as, (Values){draft->inputs, node->inputs.count})
      .items[0];
}

static Activation activation_of(const Match *match, const Node *node) {
  Activation result = {node_scalar_op(node),
                       match_get(match, ALPHA) ? match_number(match, ALPHA) : 0,
                       match_get(match, BETA) ? match_number(match, BETA) : 0};
  if (result.op == OP_MIN) return (Activation){OP_CLAMP, -INFINITY, result.beta};
  if (result.op != OP_MAX) return result;
  return result.alpha == 0 ? (Activation){OP_RELU} : (Activation){OP_CLAMP, result.alpha, INFINITY};
}

// Epilogues

// Returns why `other` cannot be added, or NULL.
static const char *draft_add(Draft *draft, const Chain *chain, Node *sum, Value *other) {
  Builder b = builder_at(chain->graph, sum, EPILOGUE);
  Value *bias = draft->inputs[BIAS];
  Shape shape = chain_tip(chain)->shape;
  if (chain_is_per_channel(chain, other->shape) && (!bias || (bias->constant && other->constant))) {
    other = build_reshape(&b, other, SHAPE(shape_count(other->shape)));
    other = build_broadcast(&b, other, SHAPE(chain->channels));
    draft->inputs[BIAS] = bias ? build_binary(&b, OP_ADD, bias, other) : other;
    return NULL;
  }
  if (shape_count(other->shape) != shape_count(shape))
    return "it adds neither a bias nor a tensor of the result's shape";
  if (draft->inputs[RESIDUAL]) return "there is a residual already";
  draft->inputs[RESIDUAL] = chain_pull_back(&b, chain, build_reshape(&b, other, shape));
  return NULL;
}

// Puts the work of `next` into the draft, if it is of a kind that an epilogue does and fits there.
static bool draft_extend(Draft *draft, const Chain *chain, Node *next, const Target *target) {
  const Node *head = chain->nodes.items[0];
  Match match = match_new(chain->graph, EPILOGUE);
  Draft wider = *draft;
  const char *refusal = NULL;
  if (match_user(&match, &addition, next, chain_tip(chain)))
    refusal = draft_add(&wider, chain, next, match_get(&match, OTHER));
  else if (match_user(&match, &activation, next, chain_tip(chain)))
    *draft_activation(&wider, head) = activation_of(&match, next);
  else
    return false;
  if (!refusal && !keeps_kernel(target, head, &wider)) refusal = "its kernel cannot do that";
  if (!refusal) {
    *draft = wider;
    return true;
  }
  for (int slot = BIAS; slot <= RESIDUAL; slot++)
    if (wider.inputs[slot] != draft->inputs[slot])
      node_remove_if_dead(chain->graph, wider.inputs[slot]->producer);
  Remark *said = remark(chain->graph, REMARK_MISSED, EPILOGUE, next, "%s not joined to %s: %s",
                        node_name(next), node_name(head), refusal);
  said->format = refusal;
  remark_about_node(chain->graph, said, head);
  return false;
}

static void add_epilogue(Graph *graph, Node *head, const Target *target) {
  Chain chain = chain_start(graph, head);
  Draft draft = draft_of(head);
  for (Node *next; draft_activation(&draft, head)->op == OP_NONE && (next = chain_next(&chain)) &&
                   draft_extend(&draft, &chain, next, target);)
    chain_take(&chain, next);
  if (chain.taken == 1) return;
  Builder b = chain_builder(&chain, EPILOGUE);
  Value *result = draft_build(&b, head, &draft);
  Origins gains = chain_gains(&chain);
  if (gains.count)
    remark(graph, REMARK_DONE, EPILOGUE, result->producer, "%s also does %s", node_name(head),
           origins_text(graph->cx, gains));
  chain_replace(&b, &chain, result);
}

// Prologues

// One number for each input channel of `conv`, or NULL if the constant varies in some other way.
static Value *per_input_channel(Builder *b, const Node *conv, Value *constant) {
  Shape shape = node_input(conv, CONV_X)->shape;
  Shape channels = shape_with(shape_filled(shape.rank, 1), 1, shape.dims[1]);
  if (!shape_broadcasts_to(constant->shape, channels)) return NULL;
  return build_reshape(b, build_broadcast(b, constant, channels), SHAPE(shape.dims[1]));
}

static void add_prologue(Graph *graph, Node *conv, const Target *target) {
  Value *input = node_input(conv, CONV_X);
  Match match = match_new(graph, PROLOGUE);
  if (node_input(conv, CONV_SCALE) || conv->as.conv.input_activation.op != OP_NONE ||
      input->use_count != 1 || !match_value(&match, &prologue, input) ||
      input->producer->parent != conv->parent)
    return;
  Builder b = builder_at(graph, conv, PROLOGUE);
  Draft draft = draft_of(conv);
  draft.inputs[CONV_X] = match_get(&match, X);
  draft.inputs[CONV_SCALE] = per_input_channel(&b, conv, match_get(&match, SCALE));
  draft.inputs[CONV_SHIFT] = per_input_channel(&b, conv, match_get(&match, SHIFT));
  if (!draft.inputs[CONV_SCALE] || !draft.inputs[CONV_SHIFT] ||
      !shape_equal(draft.inputs[CONV_X]->shape, input->shape))
    return;
  if (match_get(&match, ACTIVATED))
    draft.as.conv.input_activation = activation_of(&match, input->producer);
  b.origins = origins_of(graph->cx, match_nodes(&match));
  const char *work = origins_text(graph->cx, b.origins);
  if (!keeps_kernel(target, conv, &draft)) {
    Remark *said = remark(graph, REMARK_MISSED, PROLOGUE, conv,
                          "%s not joined to %s: its kernel cannot do that", work, node_name(conv));
    remark_about_node(graph, said, match_get(&match, AFFINE)->producer);
    return;
  }
  origins_add(graph->cx, &b.origins, conv->origins);
  Value *result = draft_build(&b, conv, &draft);
  remark(graph, REMARK_DONE, PROLOGUE, result->producer, "%s does %s as it reads its input",
         node_name(conv), work);
  rewrite_replace(graph, node_output(conv, 0), result);
}

void fuse_epilogues(Graph *graph, const Target *target) {
  Context *cx = graph->cx;
  if (context_enabled(cx, EPILOGUE)) {
    // Backwards, so that of two products that one Add sums, the later takes it and neither waits.
    int first_remark = graph->remarks.count;
    Nodes nodes = graph_nodes(graph);
    for (int i = nodes.count - 1; i >= 0; i--)
      if (chain_can_start(nodes.items[i])) add_epilogue(graph, nodes.items[i], target);
    remarks_reverse(graph, first_remark);
  }
  if (context_enabled(cx, PROLOGUE) && target->folds_conv_input) {
    Nodes nodes = graph_nodes(graph);
    for (int i = 0; i < nodes.count; i++)
      if (chain_can_start(nodes.items[i]) && nodes.items[i]->primitive == PRIM_CONV)
        add_prologue(graph, nodes.items[i], target);
  }
}
