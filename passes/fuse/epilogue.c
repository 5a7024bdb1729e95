// Lets a convolution or matmul add a bias and a residual, and apply an activation, while its result
// is in registers. It walks forward from the product for as long as it can take the next node, and
// then asks whether what stopped it was nearly a part of an epilogue.
#include "ir/descriptor.h"
#include "passes/fuse/chain.h"
#include "passes/fuse/draft.h"
#include "passes/fuse/fuse.h"

#define RULE "epilogue"

enum { OTHER = FIRST_DRAFT_CAPTURE };
enum { BIAS = CONV_BIAS, RESIDUAL = CONV_RESIDUAL };
_Static_assert(BIAS == (int)MATMUL_BIAS && RESIDUAL == (int)MATMUL_RESIDUAL, "slots differ");

static const Pattern addition = MAP(ADD, CAPTURE(FED), CAPTURE(OTHER));
static const Pattern activation = ACTIVATION_OF(CAPTURE(FED));

typedef struct {
  Graph *graph;
  const Target *target;
  Table missed; // the ONNX nodes that an earlier rule has spoken of
} Walker;

static Activation *draft_activation(Draft *draft, const Node *node) {
  return node_descriptor(node)->epilogue(&draft->as);
}

// Misses

static void remark_miss(const Walker *walker, const Chain *chain, Node *next, Reason reason) {
  Context *cx = walker->graph->cx;
  Node *head = chain->nodes.items[0];
  miss_remark(walker->graph, RULE,
              pool_format(cx, "%s not joined to %s", node_name(next), node_name(head)), reason,
              (Nodes){(Node *[]){head, next}, 2});
}

static bool is_activation_of(const Walker *walker, Node *user, Value *value) {
  Match match = match_new(walker->graph, RULE);
  match.quiet = true;
  return match_user(&match, &activation, user, value);
}

// The last primitive of the one ONNX node that reads `input`, if all of them are maps;
// or else NULL. `out_is_unary` says whether they read no other computed tensor.
static Node *end_of_operator(const Value *input, bool *out_is_unary) {
  enum { MOST_PRIMITIVES = 16 };
  Node *first = input->first_use->node, *last = first;
  FOR_EACH_USE (use, input)
    if (!nodes_share_origin(use->node, first)) return NULL;
  *out_is_unary = true;
  for (int count = 0; count < MOST_PRIMITIVES && node_descriptor(last)->elementwise; count++) {
    for (int slot = 0; slot < last->inputs.count; slot++) {
      const Value *operand = node_input(last, slot);
      *out_is_unary &= operand == input || value_is_known(operand) ||
                       nodes_share_origin(operand->producer, first);
    }
    const Use *use = node_output(last, 0)->first_use;
    if (!use || !nodes_share_origin(use->node, first)) return last;
    last = use->node;
  }
  return NULL;
}

// An epilogue is nearly there when its activation cannot have the result to itself, or when one
// elementwise node is an activation of another kind or stands before a known one.
static void explain_stop(const Walker *walker, const Chain *chain) {
  Context *cx = walker->graph->cx;
  Value *tip = chain_tip(chain);
  if (!tip->first_use) return;
  // No change to the model would help what a gradient reads or makes.
  FOR_EACH_USE (use, tip)
    if (use->node->phase != PHASE_FORWARD || table_get(&walker->missed, node_name(use->node)))
      return;
  bool is_unary;
  Node *first = tip->first_use->node, *last = end_of_operator(tip, &is_unary);
  if (last) {
    Value *result = node_output(last, 0);
    if (first->parent == tip->producer->parent && result->type == tip->type &&
        shape_equal(result->shape, tip->shape) &&
        (is_unary || is_activation_of(walker, value_only_user(result), result)))
      remark_miss(walker, chain, first,
                  reason_expected(cx, first, "Add, or an activation that a kernel can do",
                                  describe_value(cx, result)));
    return;
  }
  FOR_EACH_USE (use, tip) {
    const Use *other = use == tip->first_use ? tip->last_use : tip->first_use;
    if (other == use || !is_activation_of(walker, use->node, tip)) continue;
    remark_miss(walker, chain, use->node, reason_used_outside(cx, tip, other->node));
    return;
  }
}

// Drafts

// Returns why `other` cannot be added, or NULL.
static const char *draft_add(Draft *draft, const Chain *chain, Node *sum, Value *other) {
  Builder b = builder_at(chain->graph, sum, RULE);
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

// Puts the work of the next node into the draft, if it is of a kind that an epilogue does and fits
// there.
static bool draft_extend(const Walker *walker, Draft *draft, Chain *chain) {
  Node *next = chain_next(chain);
  const Node *head = chain->nodes.items[0];
  Match match = match_new(chain->graph, RULE);
  Draft wider = *draft;
  const char *refusal = NULL;
  if (match_user(&match, &addition, next, chain_tip(chain)))
    refusal = draft_add(&wider, chain, next, match_get(&match, OTHER));
  else if (match_user(&match, &activation, next, chain_tip(chain)))
    *draft_activation(&wider, head) = activation_of(&match, next);
  else {
    explain_stop(walker, chain);
    return false;
  }
  if (!refusal && !draft_keeps_kernel(walker->target, head, &wider))
    refusal = "its kernel cannot do that";
  if (!refusal) {
    *draft = wider;
    chain_take(chain, next);
    return true;
  }
  for (int slot = BIAS; slot <= RESIDUAL; slot++)
    if (wider.inputs[slot] != draft->inputs[slot])
      node_remove_if_dead(chain->graph, wider.inputs[slot]->producer);
  if (next->phase == PHASE_FORWARD) remark_miss(walker, chain, next, reason_because(next, refusal));
  return false;
}

static void add_epilogue(const Walker *walker, Node *head) {
  Graph *graph = walker->graph;
  Chain chain = chain_start(graph, head);
  Draft draft = draft_of(head);
  while (draft_activation(&draft, head)->op == OP_NONE && draft_extend(walker, &draft, &chain)) {
  }
  if (chain.taken == 1) return;
  Builder b = chain_builder(&chain, RULE);
  Value *result = draft_build(&b, head, &draft);
  Origins gains = chain_gains(&chain);
  if (gains.count)
    remark(graph, REMARK_DONE, RULE, result->producer, "%s also does %s", node_name(head),
           origins_text(graph->cx, gains));
  chain_replace(&b, &chain, result);
}

void fuse_epilogues(Graph *graph, const Target *target) {
  if (context_enabled(graph->cx, RULE)) {
    // Backwards, so that of two products that one Add sums, the later takes it and neither waits.
    Walker walker = {graph, target, missed_origins(graph)};
    int first_remark = graph->remarks.count;
    Nodes nodes = graph_nodes(graph);
    for (int i = nodes.count - 1; i >= 0; i--)
      if (chain_can_start(nodes.items[i])) add_epilogue(&walker, nodes.items[i]);
    remarks_reverse(graph, first_remark);
  }
  fuse_prologues(graph, target);
  graph_remove_dead(graph);
}
