// Activations that exporters spell out, as the single operations that an epilogue can apply.
#include "ir/descriptor.h"
#include "passes/fuse/chain.h"

#include <math.h>

enum { X = FIRST_CAPTURE };
#define SQRT_2_OVER_PI 0.7978845608028654
#define GELU_CUBIC 0.044715

// 1 / (1 + exp(-x))
static const Pattern negated =
    EITHER(MAP(NEG, CAPTURE(X)), MAP(MUL, NUMBER(-1), CAPTURE(X)), MAP(SUB, NUMBER(0), CAPTURE(X)));
static const Pattern one_plus_exp = MAP(ADD, LANDMARK(MAP(EXP, USE(negated))), NUMBER(1));
static const Pattern sigmoid =
    EITHER(MAP(RECIPROCAL, USE(one_plus_exp)),
           MAP(DIV, CALLED("a numerator of 1", NUMBER(1)), USE(one_plus_exp)),
           MAP(POW, USE(one_plus_exp), NUMBER(-1)));

static const Pattern silu = EITHER(MAP(MUL, CAPTURE(X), LANDMARK(MAP(SIGMOID, CAPTURE(X)))),
                                   MAP(DIV, CAPTURE(X), USE(one_plus_exp)));

// x / 2 * (1 + curve), or x * (1 / 2 + curve / 2)
#define GELU_OF(curve)                                                                             \
  EITHER(PRODUCT(0.5, MAP(ADD, NUMBER(1), USE(curve)), CAPTURE(X)),                                \
         PRODUCT(1, MAP(ADD, NUMBER(0.5), MAP(MUL, NUMBER(0.5), USE(curve))), CAPTURE(X)))

static const Pattern erf_curve = LANDMARK(MAP(ERF, PRODUCT(M_SQRT1_2, CAPTURE(X))));
static const Pattern gelu = GELU_OF(erf_curve);

static const Pattern cubic = PRODUCT(GELU_CUBIC, CAPTURE(X), CAPTURE(X), CAPTURE(X));
static const Pattern quadratic = PRODUCT(GELU_CUBIC, CAPTURE(X), CAPTURE(X));
static const Pattern multiplied_out =
    OPTIONAL(MAP(ADD, PRODUCT(SQRT_2_OVER_PI, CAPTURE(X)),
                 PRODUCT((SQRT_2_OVER_PI * GELU_CUBIC), CAPTURE(X), CAPTURE(X), CAPTURE(X))));
static const Pattern tanh_curve = LANDMARK(
    MAP(TANH, EITHER(PRODUCT(SQRT_2_OVER_PI, MAP(ADD, CAPTURE(X), USE(cubic))),
                     PRODUCT(SQRT_2_OVER_PI, MAP(ADD, NUMBER(1), USE(quadratic)), CAPTURE(X)),
                     USE(multiplied_out))));
static const Pattern gelu_tanh = GELU_OF(tanh_curve);

static const Pattern x_plus_3 = MAP(ADD, CAPTURE(X), LANDMARK(NUMBER(3)));
static const Pattern ramp = MAP(ADD, PRODUCT(1.0 / 6, CAPTURE(X)), NUMBER(0.5));
static const Pattern any_hard_swish = EITHER(
    OPTIONAL(MAP(MUL, OPTIONAL(MAP(CLAMP, USE(ramp), NUMBER(0), NUMBER(1))), CAPTURE(X))),
    MAP(MUL, CAPTURE(X), LANDMARK(MAP(HARD_SIGMOID, CAPTURE(X), NUMBER(1.0 / 6), NUMBER(0.5)))),
    PRODUCT(1.0 / 6,
            EITHER(MAP(CLAMP, USE(x_plus_3), NUMBER(0), NUMBER(6)),
                   MAP(MIN, MAP(MAX, USE(x_plus_3), NUMBER(0)), NUMBER(6))),
            CAPTURE(X)));

// A hard sigmoid that scales a larger tensor is the gate of a squeeze-and-excitation block.
static const char *check_not_a_gate(const Match *match, const Value *result) {
  const Value *x = match_get(match, X);
  if (!match->near || !x) return NULL;
  const Node *user = value_only_user(result);
  const Value *product = node_scalar_op(user) == OP_MUL ? node_output(user, 0) : result;
  int64_t gate = min_i64(shape_largest_count(x->shape), shape_largest_count(result->shape));
  return shape_largest_count(product->shape) > gate ? "a gate" : NULL;
}

static const Pattern hard_swish = ONLY_IF(check_not_a_gate, "a hard swish", USE(any_hard_swish));

static Value *rewrite_sigmoid(Builder *b, Match *match) {
  return build_unary(b, OP_SIGMOID, match_get(match, X));
}

static Value *rewrite_silu(Builder *b, Match *match) {
  return build_unary(b, OP_SILU, match_get(match, X));
}

static Value *rewrite_gelu(Builder *b, Match *match) {
  return build_unary(b, OP_GELU, match_get(match, X));
}

static Value *rewrite_gelu_tanh(Builder *b, Match *match) {
  return build_unary(b, OP_GELU_TANH, match_get(match, X));
}

static Value *rewrite_hard_swish(Builder *b, Match *match) {
  return build_unary(b, OP_HARD_SWISH, match_get(match, X));
}

// The product whose epilogue the activation would have been, if nothing else reads its result.
static void add_product(const Match *match, NearMiss *miss) {
  enum { MOST_HOPS = 8 };
  const Value *x = match_get(match, X);
  if (!x) return;
  FOR_EACH_USE (use, x)
    if (!nodes_have(miss->work, use->node)) return;
  Node *node = x->producer;
  for (int hops = 0; hops < MOST_HOPS && node && node->parent == match->root->producer->parent;
       hops++) {
    if (chain_can_start(node)) {
      PUSH(match->graph->cx, &miss->work, node);
      return;
    }
    bool adds = node_scalar_op(node) == OP_ADD;
    int slot = adds && value_is_known(node_input(node, 0));
    bool is_passed = adds ? value_is_known(node_input(node, 1 - slot))
                          : node_descriptor(node)->invert || node->primitive == PRIM_BATCH_NORM;
    if (!is_passed || node_input(node, slot)->use_count > 1) return;
    node = node_input(node, slot)->producer;
  }
}

static bool reads_a_number_or_is_exp(const Graph *graph, const Node *node) {
  (void)graph;
  if (!node_descriptor(node)->elementwise) return false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (value_is_number(node_input(node, slot), NULL)) return true;
  return node_scalar_op(node) == OP_EXP;
}

void recognise_activations(Recogniser *recogniser) {
  static const Rule rules[] = {
      {"sigmoid", "a sigmoid", &sigmoid, rewrite_sigmoid, add_product, reads_a_number_or_is_exp},
      {"silu", "a SiLU", &silu, rewrite_silu, add_product},
      {"gelu", "a GELU", &gelu, rewrite_gelu, add_product, reads_a_number_or_is_exp},
      {"gelu", "a GELU in its tanh form", &gelu_tanh, rewrite_gelu_tanh, add_product,
       reads_a_number_or_is_exp},
      {"hardswish", "a hard swish", &hard_swish, rewrite_hard_swish, add_product,
       reads_a_number_or_is_exp},
  };
  rules_apply(recogniser, rules, COUNT_OF(rules));
}
