// The property behind near misses: change, insert or remove one node anywhere in a rule's pattern,
// and the result is either fused, with the right answer, or is told once, by the right node.
//
// Every node of every pattern gets every kind of mutation. The seed picks what the new node is, and
// the order of nodes and operands.
#include "ir/activation.h"
#include "ir/remark.h"
#include "passes/fuse/fuse.h"
#include "tests/fuse/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MUTANT "mutant"
enum { N = 4, TICKS = 3, MOST_NEIGHBOURS = 64 };
typedef enum { NONE, CHANGE, CHANGE_NUMBER, INSERT_AFTER, INSERT_BEFORE, REMOVE, KINDS } Kind;

typedef struct Mutation Mutation;
typedef struct {
  const char *rule;
  Value *(*build)(Model *m, int form);
  int form;
} Subject;

struct Mutation {
  const Subject *subject;
  Kind kind;
  int position; // among the nodes of the pattern
  unsigned choice;

  int seen;
  const char *what;    // NULL if this node cannot be mutated so
  const Value *bypass; // that stands for a removed node
  char neighbours[MOST_NEIGHBOURS][32];
  int neighbour_count;
};

// Mutating

static bool is_computed(const Value *value) { return value && !value_at_largest(value); }

// The inputs of the ONNX node that made `result`.
static Values inputs_of(const Value *result) {
  const Node *node = result->producer, *inner = node_input(node, 0)->producer;
  bool is_mean = inner && inner->origins.items[0] == node->origins.items[0];
  return is_mean ? inner->inputs : node->inputs;
}

static Builder *mutant(Model *m, const char *op_type) {
  Mutation *mutation = m->intercept_state;
  mutation->what = op_type;
  m->next_name = MUTANT;
  return op(m, op_type);
}

static Value *inserted(Model *m, Value *x, unsigned choice) {
  switch (choice % 6) {
  case 0: return build_unary(mutant(m, "Sin"), OP_SIN, x);
  case 1: return build_activation(mutant(m, "Clip"), (Activation){OP_CLAMP, 0.1, 0.9}, x);
  case 2: return build_with_number(mutant(m, "Mul"), OP_MUL, x, 1.25);
  case 3: return build_binary(mutant(m, "Max"), OP_MAX, x, weight(m, x->shape));
  case 4: return activation_by_name("Celu")->function.apply(mutant(m, "Celu"), x, 0.5, 0);
  default: return build_with_number(mutant(m, "Sub"), OP_SUB, x, -0.375);
  }
}

static Value *changed(Model *m, Value *result, unsigned choice) {
  const Node *node = result->producer;
  Values inputs = inputs_of(result);
  Value *x = inputs.items[0], *y = inputs.count > 1 ? inputs.items[1] : NULL;
  ScalarOp old = node_scalar_op(node);
  if (inputs.items != node->inputs.items || node->primitive == PRIM_REDUCE)
    return build_reduce(mutant(m, "ReduceMin"), OP_MIN, x, axis_bit(x->shape.rank - 1));
  if (node->primitive == PRIM_MATMUL)
    return shape_equal(x->shape, y->shape) ? build_binary(mutant(m, "Max"), OP_MAX, x, y) : result;
  if (old == OP_SELECT || old == OP_IS_NAN || node->primitive == PRIM_CONV ||
      node->primitive == PRIM_BATCH_NORM || primitive_is_view(node->primitive))
    return result;
  if (node->primitive == PRIM_MAP && inputs.count == 2)
    return choice % 2 && old != OP_SUB ? build_binary(mutant(m, "Sub"), OP_SUB, x, y)
                                       : build_binary(mutant(m, "Min"), OP_MIN, x, y);
  // In a pattern of two nodes, only another activation leaves most of it.
  const Mutation *mutation = m->intercept_state;
  bool is_half = !strcmp(mutation->subject->rule, "silu") || old == OP_HARD_SIGMOID;
  return choice % 2 || is_half ? build_unary(mutant(m, "Gelu"), OP_GELU, x)
                               : build_unary(mutant(m, "Cos"), OP_COS, x);
}

static Value *renumbered(Model *m, Value *result, unsigned choice) {
  Node *node = result->producer;
  for (int i = 0; i < node->inputs.count; i++) {
    int slot = (int)((choice + (unsigned)i) % (unsigned)node->inputs.count);
    double x;
    if (!value_is_number(node_input(node, slot), &x) ||
        inputs_of(result).items != node->inputs.items)
      continue;
    node_set_input(node, slot, number(m, x + 1));
    node->origins = mutant(m, "number")->origins;
    break;
  }
  return result;
}

static Value *with_inserted_input(Model *m, Value *result, unsigned choice) {
  Node *node = result->producer;
  int slot = (int)(choice % (unsigned)node->inputs.count);
  Value *input = node_input(node, slot);
  if (!is_computed(input) || input->type != m->type ||
      inputs_of(result).items != node->inputs.items)
    return result;
  m->builder.before = node;
  node_set_input(node, slot, inserted(m, input, choice / 8));
  m->builder.before = NULL;
  return result;
}

// How many nodes would go if `value` lost this one use.
static int count_sole_makers(const Value *value) {
  const Node *node = value ? value->producer : NULL;
  if (!node || value->use_count > 1) return 0;
  int count = 1;
  for (int slot = 0; slot < node->inputs.count; slot++)
    count += count_sole_makers(node_input(node, slot));
  return count;
}

static void add_neighbour(Mutation *mutation, const Node *node) {
  if (node && mutation->neighbour_count < MOST_NEIGHBOURS)
    snprintf(mutation->neighbours[mutation->neighbour_count++], sizeof *mutation->neighbours, "%s",
             node_name(node));
}

// Keeps the input with the most behind it.
static Value *removed(Model *m, Value *result) {
  Mutation *mutation = m->intercept_state;
  Values inputs = inputs_of(result);
  Value *kept = NULL;
  for (int i = 0; i < inputs.count; i++) {
    Value *input = inputs.items[i];
    if (is_computed(input) && input->type == result->type &&
        (!kept || count_sole_makers(input) > count_sole_makers(kept)))
      kept = input;
  }
  if (!kept || primitive_is_view(result->producer->primitive) ||
      !shape_broadcasts_to(result->shape, kept->shape))
    return result;
  mutation->what = result->producer->origins.items[0]->op_type;
  mutation->bypass = kept;
  return kept;
}

static Value *intercept(Model *m, Value *result) {
  Mutation *mutation = m->intercept_state;
  if (mutation->seen++ != mutation->position || result->type != m->type) return result;
  switch (mutation->kind) {
  case CHANGE: return changed(m, result, mutation->choice);
  case CHANGE_NUMBER: return renumbered(m, result, mutation->choice);
  case INSERT_AFTER: return inserted(m, result, mutation->choice);
  case INSERT_BEFORE: return with_inserted_input(m, result, mutation->choice);
  case REMOVE: return removed(m, result);
  default: return result;
  }
}

// The patterns. Only what lies between these two is mutated.

static void begin(Model *m) { m->intercept = intercept; }
static Value *end(Model *m, Value *result) {
  m->intercept = NULL;
  return result;
}

#define ROWS ranged_from(m, "length", 1, N)
static Value *square_input(Model *m) { return model_input(m, SHAPE(ROWS, N)); }
static Value *power(Model *m, Value *x, double y) { return binary(m, OP_POW, x, number(m, y)); }

static Value *sigmoids(Model *m, int form) {
  Value *x = square_input(m);
  begin(m);
  if (form == 3) return mul(m, x, unary(m, OP_SIGMOID, x));
  Value *sum = plus(m, unary(m, OP_EXP, form ? times(m, x, -1) : unary(m, OP_NEG, x)), 1);
  return form ? binary(m, OP_DIV, form == 1 ? number(m, 1) : x, sum) : unary(m, OP_RECIPROCAL, sum);
}

static Value *gelus(Model *m, int form) {
  Value *x = square_input(m);
  begin(m);
  if (form == 0) return times(m, mul(m, x, plus(m, unary(m, OP_ERF, over(m, x, M_SQRT2)), 1)), 0.5);
  Value *cube = form == 1 ? power(m, x, 3) : mul(m, mul(m, x, x), x);
  Value *inner = times(m, add(m, x, times(m, cube, 0.044715)), sqrt(2 / M_PI));
  Value *curve = plus(m, unary(m, OP_TANH, inner), 1);
  return mul(m, times(m, x, 0.5), curve);
}

static Value *hard_swishes(Model *m, int form) {
  Value *x = square_input(m);
  begin(m);
  if (form) return mul(m, x, ternary(m, OP_HARD_SIGMOID, x, number(m, 1.0 / 6), number(m, 0.5)));
  return over(m, mul(m, x, ternary(m, OP_CLAMP, plus(m, x, 3), number(m, 0), number(m, 6))), 6);
}

static Value *mean(Model *m, Value *x) {
  return named(m, build_mean(op(m, "ReduceMean"), x, axis_bit(1)));
}

static Value *norms(Model *m, int form) {
  enum { CENTERED = 1, BY_RECIPROCAL = 2 };
  Value *x = model_input(m, SHAPE(ROWS, ROWS));
  begin(m);
  if (form & CENTERED) x = sub(m, x, mean(m, x));
  Value *square = form & BY_RECIPROCAL ? mul(m, x, x) : power(m, x, 2);
  Value *root = unary(m, OP_SQRT, plus(m, mean(m, square), 0.01));
  return form & BY_RECIPROCAL ? mul(m, x, unary(m, OP_RECIPROCAL, root))
                              : binary(m, OP_DIV, x, root);
}

static Value *softmax(Model *m, int form) {
  Value *x = square_input(m);
  begin(m);
  Value *top = named(m, build_reduce(op(m, "ReduceMax"), OP_MAX, x, axis_bit(form)));
  Value *e = unary(m, OP_EXP, sub(m, x, top));
  return binary(m, OP_DIV, e,
                named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, e, axis_bit(form))));
}

static Value *attention(Model *m, int form) {
  Shape shape = SHAPE(ranged(m, "batch", 2), ROWS, ROWS);
  Value *q = model_input(m, shape), *k = model_input(m, shape), *v = model_input(m, shape);
  Value *mask = form == 2 ? flags(m, shape) : model_input(m, shape);
  begin(m);
  Value *scores = matmul(m, q, k);
  if (form) scores = over(m, scores, 2);
  if (form == 1) scores = add(m, scores, mask);
  if (form == 2) scores = ternary(m, OP_SELECT, mask, scores, number(m, -1e9));
  return matmul(m, named(m, build_softmax(op(m, "Softmax"), scores, 2, false)), v);
}

typedef struct {
  Value *w[4], *r[4], *x, *h, *c;
} Cells;

static Value *gate_sum(Model *m, const Cells *cells, int gate, Value *h) {
  Value *from_input = matmul(m, cells->x, cells->w[gate]);
  return add(m, from_input, matmul(m, h, cells->r[gate]));
}

static Value *gate_of(Model *m, Value *sum, bool is_hard) {
  if (!is_hard) return unary(m, OP_SIGMOID, sum);
  return ternary(m, OP_HARD_SIGMOID, sum, number(m, 0.2), number(m, 0.5));
}

enum { JOINT = 1, HARD = 2, ALONE = 4, RESET_FIRST = 8, GRU = 16 };

static void lstm_tick(Model *m, Cells *cells, int form) {
  Value *all = form & JOINT ? gate_sum(m, cells, 0, cells->h) : NULL, *gates[4];
  for (int gate = 0; gate < 4; gate++) {
    Value *sum = all ? narrow(m, all, 1, gate * N, N) : gate_sum(m, cells, gate, cells->h);
    gates[gate] = gate == 3 ? unary(m, OP_TANH, sum) : gate_of(m, sum, form & HARD);
  }
  Value *kept = mul(m, gates[1], cells->c);
  cells->c = add(m, mul(m, gates[0], gates[3]), kept);
  cells->h = mul(m, gates[2], unary(m, OP_TANH, cells->c));
}

static void gru_tick(Model *m, Cells *cells, int form) {
  Value *h = cells->h, *z = gate_of(m, gate_sum(m, cells, 0, h), form & HARD);
  Value *r = gate_of(m, gate_sum(m, cells, 1, h), form & HARD), *n;
  if (form & RESET_FIRST) {
    n = gate_sum(m, cells, 2, mul(m, r, h));
  } else {
    n = matmul(m, cells->x, cells->w[2]);
    n = add(m, n, mul(m, r, matmul(m, h, cells->r[2])));
  }
  Value *fresh = mul(m, unary(m, OP_TANH, n), sub(m, number(m, 1), z));
  cells->h = add(m, fresh, mul(m, z, h));
}

// One cell, as in a Loop's body, or the middle one of an unrolled layer.
static Value *recurrent(Model *m, int form) {
  Cells cells = {.h = square_input(m), .c = square_input(m)};
  for (int gate = 0; gate < 4; gate++) {
    cells.w[gate] = weight(m, SHAPE(N + 1, form & JOINT ? 4 * N : N));
    cells.r[gate] = weight(m, SHAPE(N, form & JOINT ? 4 * N : N));
  }
  for (int tick = 0; tick < (form & ALONE ? 1 : TICKS); tick++) {
    cells.x = model_input(m, SHAPE(ROWS, N + 1));
    if (form & ALONE || tick == 1) begin(m);
    (form & GRU ? gru_tick : lstm_tick)(m, &cells, form);
    end(m, NULL);
  }
  return cells.h;
}

static Value *products(Model *m, int form) {
  enum { FOLDED_NORM, EPILOGUE, PROLOGUE };
  Shape image = SHAPE(1, N, ranged_from(m, "height", 1, 2), 2), channels = SHAPE(N, 1, 1);
  Value *x = model_input(m, image), *residual = model_input(m, image);
  Value *filter = weight(m, SHAPE(N, N, 1, 1));
  if (form != PROLOGUE) x = conv(m, x, filter, NULL);
  begin(m);
  if (form == FOLDED_NORM) return batch_norm(m, add(m, x, weight(m, channels)));
  if (form == EPILOGUE) return unary(m, OP_RELU, add(m, add(m, x, weight(m, channels)), residual));
  x = mul(m, x, weight(m, channels));
  x = unary(m, OP_RELU, add(m, x, weight(m, channels)));
  return conv(m, end(m, x), filter, NULL);
}

// The property

static void spell(Model *m, const void *variant) {
  Mutation *mutation = *(Mutation *const *)variant;
  mutation->seen = mutation->neighbour_count = 0;
  m->intercept_state = mutation;
  output(m, end(m, mutation->subject->build(m, mutation->subject->form)));
  if (!mutation->bypass) return;
  // A removed node has no name, so any that lies around the gap will do.
  const Node *maker = mutation->bypass->producer;
  add_neighbour(mutation, maker);
  if (maker && primitive_is_view(maker->primitive))
    add_neighbour(mutation, node_input(maker, 0)->producer);
  FOR_EACH_USE (use, mutation->bypass) {
    add_neighbour(mutation, use->node);
    for (int slot = 0; slot < use->node->inputs.count; slot++)
      if (node_input(use->node, slot))
        add_neighbour(mutation, node_input(use->node, slot)->producer);
    FOR_EACH_USE (next, use->node->outputs.count ? node_output(use->node, 0) : mutation->bypass)
      add_neighbour(mutation, next->node);
  }
}

static bool names_the_mutation(const Remark *miss, const Mutation *mutation) {
  // A Mul beside a Tanh is fused as a part of it, and the cell then differs from its fellows.
  if (miss->found && !strncmp(miss->found, "ScaledTanh", strlen("ScaledTanh")))
    return !strcmp(mutation->what, "Mul");
  for (int i = 0; i < mutation->neighbour_count; i++)
    if (!strcmp(miss->differing, mutation->neighbours[i])) return true;
  // Of two factors, masks, unlike gates or activations in a row, either may be the wrong one.
  const char *pairs[] = {"together with " MUTANT, MUTANT " as well", "where " MUTANT " is",
                         "and " MUTANT ", found Relu"};
  for (int i = 0; i < COUNT_OF(pairs); i++)
    if (strstr(miss->text, pairs[i])) return true;
  return !strcmp(miss->differing, MUTANT);
}

static const char *log_of(const Graph *graph) {
  Text text = text_new(graph->cx);
  for (int i = 0; i < graph->remarks.count; i++)
    text_print(&text, "\n  %s: %s", graph->remarks.items[i]->rule, graph->remarks.items[i]->text);
  return text_string(&text);
}

typedef struct {
  int fused, told;
} Tally;

static void check(Mutation *mutation, uint64_t seed, int64_t whole_count, Tally *tally) {
  Graph *graph = fuse_once(spell, &mutation, seed);
  const char *rule = mutation->subject->rule;
  int misses = 0, right = 0;
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *said = graph->remarks.items[i];
    if (said->kind != REMARK_MISSED || !strcmp(said->rule, "elementwise")) continue;
    misses++;
    right += names_the_mutation(said, mutation) && said->cost.known;
  }
  bool is_fused = fusions(graph, rule) == whole_count;
  if (mutation->what) {
    cr_expect(misses ? misses == 1 && right == 1 : is_fused,
              "%s, form %d, seed %d: kind %d with %s at node %d%s", rule, mutation->subject->form,
              (int)seed, mutation->kind, mutation->what, mutation->position, log_of(graph));
    ++*(misses ? &tally->told : &tally->fused);
  }
  model_release(graph);
}

static void check_all(const Subject *subject) {
  const char *rounds = getenv("MUTATION_ROUNDS");
  Mutation none = {subject, NONE}, *pointer = &none;
  Graph *whole = fuse_once(spell, &pointer, 0);
  int64_t count = fusions(whole, subject->rule);
  cr_assert_gt(count, 0, "%s, form %d, is not fused as it is", subject->rule, subject->form);
  Tally tally = {0};
  uint64_t seed = 0;
  for (long round = rounds ? strtol(rounds, NULL, 10) : 2; round > 0; round--)
    for (int position = 0; position < none.seen; position++)
      // Half of a pattern is not most of it.
      for (Kind kind = CHANGE; kind < (none.seen > 2 ? KINDS : REMOVE); kind++) {
        seed++;
        check(&(Mutation){subject, kind, position, (unsigned)(seed * 2654435761U >> 7)}, seed,
              count, &tally);
      }
  cr_expect_gt(tally.told, 0, "%s, form %d: no mutation was a near miss", subject->rule,
               subject->form);
}

#define CHECK_ALL(...)                                                                             \
  const Subject subjects[] = {__VA_ARGS__};                                                        \
  for (int i = 0; i < COUNT_OF(subjects); i++) check_all(&subjects[i])

Test(mutations, of_activations) {
  CHECK_ALL({"sigmoid", sigmoids, 0}, {"sigmoid", sigmoids, 1}, {"silu", sigmoids, 2},
            {"silu", sigmoids, 3}, {"gelu", gelus, 0}, {"gelu", gelus, 1}, {"gelu", gelus, 2},
            {"hardswish", hard_swishes, 0}, {"hardswish", hard_swishes, 1});
}

Test(mutations, of_norms_and_softmax) {
  CHECK_ALL({"rmsnorm", norms, 0}, {"layernorm", norms, 1}, {"rmsnorm", norms, 2},
            {"layernorm", norms, 3}, {"softmax", softmax, 1});
}

Test(mutations, of_attention) {
  CHECK_ALL({"attention", attention, 0}, {"attention", attention, 1}, {"attention", attention, 2});
}

Test(mutations, of_lstm_cells) {
  CHECK_ALL({"lstm", recurrent, 0}, {"lstm", recurrent, JOINT}, {"lstm", recurrent, JOINT | HARD},
            {"lstm", recurrent, JOINT | ALONE});
}

Test(mutations, of_gru_cells) {
  CHECK_ALL({"gru", recurrent, GRU}, {"gru", recurrent, GRU | RESET_FIRST | HARD},
            {"gru", recurrent, GRU | ALONE});
}

Test(mutations, around_products) {
  CHECK_ALL({"batchnorm", products, 0}, {"epilogue", products, 1}, {"prologue", products, 2});
}
