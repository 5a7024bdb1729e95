#include "tests/fuse/model.h"

#include "ir/evaluate.h"
#include "ir/remark.h"
#include "ir/varying.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/known.h"
#include "passes/rewrite/rewrite.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { PERMUTATIONS = 4, MAX_CONTEXTS = 2048 };

// Graphs live until the test's process ends, so that a test can keep looking at them.
static Context *contexts[MAX_CONTEXTS];
static int context_count;

static uint64_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return *state >> 33;
}

static Tensor *random_tensor(Context *cx, uint64_t *state, DType type, Shape shape) {
  Tensor *tensor = tensor_new(cx, type, shape);
  for (int64_t i = 0; i < tensor_count(tensor); i++) {
    double x = (double)(next_random(state) % 2001) / 1000 - 1;
    if (type == TYPE_BOOL)
      x = shape.rank == 0 || (i >= tensor_dim(tensor, shape.rank - 1) && x > -0.3);
    tensor_set(tensor, i, scalar_of(type, x));
  }
  return tensor;
}

// Building

Builder *op(Model *m, const char *op_type) {
  Origin *origin = NEW(m->cx, Origin);
  *origin = (Origin){m->next_name ? m->next_name : pool_format(m->cx, "%s_%d", op_type, m->count),
                     op_type};
  m->count++;
  m->next_name = NULL;
  m->builder.origins = (Origins){pool_copy(m->cx, &origin, 1, sizeof(Origin *)), 1};
  return &m->builder;
}

Value *named(Model *m, Value *result) {
  if (!result->name) result->name = pool_format(m->cx, "t%d", m->count);
  return m->intercept && result->producer ? m->intercept(m, result) : result;
}

Extent ranged_from(Model *m, const char *name, int64_t least, int64_t largest) {
  Graph *graph = m->builder.graph;
  if (!m->is_ranged) return largest;
  if (!graph->symbols) graph->symbols = symbols_new(m->cx);
  const SymbolList known = symbols_list(graph->symbols);
  for (int i = 0; i < known.count; i++)
    if (!strcmp(known.items[i]->name, name)) return known.items[i]->extent;
  return symbols_add(graph->symbols, SYMBOL_DIMENSION, name, least, largest)->extent;
}

static Value *parameter(Model *m, DType type, Shape shape) {
  m->count++;
  return named(m, region_add_parameter(m->builder.graph, m->builder.region, type, shape));
}

Value *model_input(Model *m, Shape shape) { return parameter(m, m->type, shape); }
Value *flags(Model *m, Shape shape) { return parameter(m, TYPE_BOOL, shape); }
Value *number(Model *m, double x) { return build_number(&m->builder, m->type, x); }
void output(Model *m, Value *value) { PUSH(m->cx, &m->results, value); }

Value *weight(Model *m, Shape shape) {
  const Tensor *whole = random_tensor(m->cx, &m->numbers, m->type, shape_largest(shape));
  return build_slice(&m->builder, build_constant(&m->builder, whole), shape_filled(shape.rank, 0),
                     shape_filled(shape.rank, 1), shape);
}

static Builder *scalar_node(Model *m, ScalarOp operation) {
  char *op_type = pool_format(m->cx, "%s", scalar_op_info(operation)->name);
  for (char *c = op_type + 1; *c; c++) *c = (char)tolower(*c);
  return op(m, op_type);
}

Value *unary(Model *m, ScalarOp operation, Value *x) {
  return named(m, build_unary(scalar_node(m, operation), operation, x));
}

Value *binary(Model *m, ScalarOp operation, Value *x, Value *y) {
  bool swaps = m->choices && scalar_op_commutes(operation) && next_random(&m->choices) % 2;
  return named(m, build_binary(scalar_node(m, operation), operation, swaps ? y : x, swaps ? x : y));
}

Value *ternary(Model *m, ScalarOp operation, Value *x, Value *y, Value *z) {
  return named(m, build_ternary(scalar_node(m, operation), operation, x, y, z));
}

Value *matmul(Model *m, Value *x, Value *y) {
  return named(m, build_matmul(op(m, "MatMul"), x, y));
}

Value *conv(Model *m, Value *x, Value *weights, Value *bias) {
  int64_t size = weights->shape.dims[2], pad = size / 2;
  ConvAttributes how = {{2, {size, size}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}},
                        x->shape.dims[1] / weights->shape.dims[1]};
  return named(m, build_conv(op(m, "Conv"), how, x, weights, bias));
}

Value *batch_norm(Model *m, Value *x) {
  Shape channels = SHAPE(x->shape.dims[1]);
  Value *scale = weight(m, channels), *shift = weight(m, channels), *mean = weight(m, channels);
  Value *variance = build_with_number(&m->builder, OP_ADD, weight(m, channels), 1.5);
  return named(m, build_batch_norm(op(m, "BatchNormalization"),
                                   VALUES(x, scale, shift, mean, variance), 0.01));
}

Value *reshape(Model *m, Value *x, Shape shape) {
  return named(m, build_reshape(op(m, "Reshape"), x, shape));
}

Value *transpose(Model *m, Value *x, Shape permutation) {
  return named(m, build_transpose(op(m, "Transpose"), x, permutation));
}

Value *narrow(Model *m, Value *x, int axis, Extent start, Extent extent) {
  return named(m, build_narrow(op(m, "Slice"), x, axis, start, extent));
}

Value *pick(Model *m, Value *x, int axis, int64_t position) {
  return named(m, build_pick(op(m, "Gather"), x, axis, position));
}

Value *concat(Model *m, Values parts, int axis) {
  return named(m, build_concat(op(m, "Concat"), parts, axis));
}

Value *stack(Model *m, Values parts, int axis) {
  return named(m, build_stack(op(m, "Concat"), parts, axis));
}

static void shuffle_nodes(Graph *graph, uint64_t *state) {
  Nodes nodes = {0};
  FOR_EACH_NODE (node, graph->body)
    if (node != graph->body->last) PUSH(graph->cx, &nodes, node);
  for (; nodes.count; nodes.count--) {
    Node **chosen = &nodes.items[next_random(state) % (uint64_t)nodes.count];
    node_move_before(*chosen, graph->body->last);
    *chosen = nodes.items[nodes.count - 1];
  }
  region_sort(graph, graph->body);
}

typedef struct {
  Spelling *spelling;
  const void *variant;
  uint64_t seed;
  bool is_ranged;
  Graph *graph;
} Construction;

static void construct(Context *cx, void *argument) {
  Construction *job = argument;
  Graph *graph = job->graph = graph_new(cx, "test");
  Model m = {cx, {graph, graph->body}, TYPE_F32, 1, job->seed, job->is_ranged};
  job->spelling(&m, job->variant);
  m.builder.origins = (Origins){0};
  build_yield(&m.builder, m.results);
  for (int i = 0; i < m.results.count; i++)
    PUSH(cx, &graph->outputs, (GraphOutput){value_name(m.results.items[i]), i, -1});
  graph_remove_dead(graph);
  if (job->seed) shuffle_nodes(graph, &job->seed);
}

static void must(Context *cx, void (*work)(Context *, void *), void *argument) {
  cr_assert_eq(context_try(cx, work, argument), STATUS_OK, "%s", cx->message);
}

static Graph *build(Construction job) {
  while (context_count && !contexts[context_count - 1]) context_count--;
  cr_assert_lt(context_count, MAX_CONTEXTS);
  Context *cx = contexts[context_count++] = context_create();
  must(cx, construct, &job);
  return job.graph;
}

static Graph *build_permuted(Spelling *spelling, const void *variant, uint64_t seed) {
  return build((Construction){spelling, variant, seed});
}

Graph *model_build(Spelling *spelling, const void *variant) {
  return build_permuted(spelling, variant, 0);
}

Graph *model_build_ranged(Spelling *spelling, const void *variant) {
  return build((Construction){spelling, variant, .is_ranged = true});
}

void model_release(Graph *graph) {
  Context *cx = graph->cx;
  for (int i = 0; i < context_count; i++)
    if (contexts[i] == cx) contexts[i] = NULL;
  context_destroy(cx);
}

// Fusing

static bool accepts_bare(const Target *target, const Node *node) {
  (void)target;
  if (node->primitive == PRIM_MATMUL)
    return !node_input(node, MATMUL_RESIDUAL) && node->as.matmul.activation.op == OP_NONE;
  return !node_input(node, CONV_RESIDUAL) && !node_input(node, CONV_SCALE) &&
         node->as.conv.activation.op == OP_NONE;
}

static const Kernel kernels[] = {{"bare matmul", PRIM_MATMUL, accepts_bare},
                                 {"bare conv", PRIM_CONV, accepts_bare},
                                 {"matmul", PRIM_MATMUL},
                                 {"conv", PRIM_CONV}};

typedef struct {
  Graph *graph;
  bool bare_kernels;
} Fusion;

static void run_passes(Context *cx, void *argument) {
  const Fusion *job = argument;
  Target target = {.folds_conv_input = true};
  for (int i = job->bare_kernels ? 0 : 2; i < COUNT_OF(kernels); i++)
    PUSH(cx, &target.kernels, &kernels[i]);
  fuse_recognise(job->graph, &target);
  graph_verify(job->graph, "recognise");
  fuse_epilogues(job->graph, &target);
  graph_verify(job->graph, "epilogues");
  fuse_elementwise(job->graph, &target);
  graph_verify(job->graph, "elementwise");
}

static void run_simplify(Context *cx, void *graph) {
  (void)cx;
  simplify(graph, &(Target){0});
}

void model_fuse(Graph *graph, bool bare_kernels) {
  must(graph->cx, run_passes, &(Fusion){graph, bare_kernels});
}

// Comparing

typedef struct {
  Graph *graph;
  Context *keeper;      // holds the copies, since the evaluator frees as it goes
  const int64_t *sizes; // by symbol
  Table by_name;
  VECTOR(const char *) names;
  Tensors results;
} Run;

static void keep_tensor(void *state, const Value *value, const Tensor *tensor) {
  Run *run = state;
  if (!value->name) return;
  Tensor *copy = tensor_new(run->keeper, tensor->type, tensor->layout.shape);
  tensor_copy(copy, tensor);
  table_set(run->keeper, &run->by_name, value->name, copy);
  PUSH(run->keeper, &run->names, value->name);
}

static void evaluate(Context *cx, void *argument) {
  Run *run = argument;
  uint64_t state = 7;
  Tensors inputs = {0};
  for (int i = 0; i < run->graph->body->parameters.count; i++) {
    const Value *value = run->graph->body->parameters.items[i];
    PUSH(cx, &inputs,
         random_tensor(cx, &state, value->type, shape_at(value->shape, (RunSizes){run->sizes})));
  }
  run->results = evaluate_graph(run->graph, inputs, &(Watcher){keep_tensor, run});
}

static Run run_graph(Graph *graph) {
  Run run = {graph, graph->cx};
  must(graph->cx, evaluate, &run);
  return run;
}

static void assert_close(const Tensor *found, const Tensor *wanted, double tolerance,
                         const char *name) {
  cr_assert(found->type == wanted->type && shape_equal(found->layout.shape, wanted->layout.shape),
            "%s changed its type or shape", name);
  for (int64_t i = 0; i < tensor_count(wanted); i++) {
    double a = tensor_get_float(found, i), b = tensor_get_float(wanted, i);
    if (a != b && !(isnan(a) && isnan(b)) &&
        !(isfinite(b) && fabs(a - b) <= tolerance * (1 + fabs(b))))
      cr_assert_fail("element %d of %s is %g, not %g", (int)i, name, a, b);
  }
}

static void assert_same_run(const Run *fused, const Run *plain, double tolerance) {
  for (int i = 0; i < fused->names.count; i++) {
    const char *name = fused->names.items[i];
    const Tensor *wanted = table_get(&plain->by_name, name);
    if (wanted) assert_close(table_get(&fused->by_name, name), wanted, tolerance, name);
  }
  for (int i = 0; i < plain->results.count; i++)
    assert_close(fused->results.items[i], plain->results.items[i], tolerance, "a result");
}

// Ranges

enum { MAX_DIMENSIONS = 8, SIZE_ROUNDS = 6 };

// Both ends of every range, 1, and sizes within. Batches are empty in one round, and the rest in
// another.
static int64_t size_in_round(const Symbol *symbol, int round) {
  const bool is_batch = strstr(symbol->name, "batch");
  const int64_t most = symbol->largest;
  const int64_t sizes[SIZE_ROUNDS] = {most, 1, most - 1, most - 2, is_batch ? 0 : 2, is_batch};
  return max_i64(sizes[round], symbol->least);
}

// Where the sizes fail a requirement, they must fail the same one. Returns whether they passed.
static bool assert_same_at(Graph *graph, Graph *original, const int64_t *sizes, Trial trial) {
  Run plain = {original, original->cx, sizes}, fused = {graph, graph->cx, sizes};
  if (requirement_unmet_on_entry(original, sizes)) {
    cr_assert(context_try(original->cx, evaluate, &plain) &&
              context_try(graph->cx, evaluate, &fused));
    cr_assert_str_eq(graph->cx->message, original->cx->message);
    return false;
  }
  must(original->cx, evaluate, &plain);
  must(graph->cx, evaluate, &fused);
  if (trial.afterwards) fused.names.count = 0;
  assert_same_run(&fused, &plain, trial.tolerance ? trial.tolerance : 2e-5);
  return true;
}

static Graph *fuse_ranged(Spelling *spelling, Trial trial, uint64_t seed) {
  const Construction job = {spelling, trial.variant, seed, .is_ranged = true};
  Graph *graph = build(job);
  if (!graph->symbols) {
    model_release(graph);
    return NULL;
  }
  Graph *original = build(job);
  graph->cx->disabled = trial.disabled;
  must(graph->cx, run_simplify, graph);
  model_fuse(graph, trial.bare_kernels);
  if (trial.afterwards) trial.afterwards(graph);
  graph_verify(graph, "the passes");
  const SymbolList symbols = symbols_list(graph->symbols);
  bool ran = false;
  for (int round = 0; round < SIZE_ROUNDS; round++) {
    int64_t sizes[MAX_DIMENSIONS];
    for (int i = 0; i < symbols.count; i++) sizes[i] = size_in_round(symbols.items[i], round);
    ran |= assert_same_at(graph, original, sizes, trial);
  }
  cr_assert(ran, "no sizes meet the model's requirements");
  model_release(original);
  return graph;
}

Graph *fuse_at_several_sizes(Spelling *spelling, Trial trial) {
  return fuse_ranged(spelling, trial, PERMUTATIONS);
}

static int64_t count_weights(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  bool *is_counted = NEW_ARRAY(graph->cx, bool, graph->value_count);
  int64_t count = 0;
  for (int i = 0; i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->inputs.count; slot++) {
      const Value *input = node_input(nodes.items[i], slot);
      if (!input || !input->constant || is_counted[input->id] || value_is_number(input, NULL))
        continue;
      is_counted[input->id] = true;
      count += tensor_stored_count(input->constant);
    }
  return count;
}

static const char *graph_text(Graph *graph) {
  Text text = text_new(graph->cx);
  graph_print(graph, &text);
  for (int i = 0; i < graph->remarks.count; i++)
    text_print(&text, "%s\n", graph->remarks.items[i]->text);
  return text_string(&text);
}

static bool fares_as_well(Graph *graph, Graph *pinned) {
  for (const char *const *rule = fuse_rule_names(graph->cx); *rule; rule++)
    if (strcmp(*rule, "elementwise") != 0 &&
        (fusions(graph, *rule) != fusions(pinned, *rule) ||
         remarks_count(graph, REMARK_MISSED, *rule) != remarks_count(pinned, REMARK_MISSED, *rule)))
      return false;
  return count_steps(graph) <= count_steps(pinned) && count_weights(graph) <= count_weights(pinned);
}

Graph *fuse_checked(Spelling *spelling, Trial trial) {
  Run plain = run_graph(model_build(spelling, trial.variant));
  Graph *written = NULL, *graph = NULL;
  for (uint64_t seed = 0; seed <= PERMUTATIONS; seed++) {
    graph = build_permuted(spelling, trial.variant, seed);
    graph->cx->disabled = trial.disabled;
    if (seed == PERMUTATIONS) must(graph->cx, run_simplify, graph);
    model_fuse(graph, trial.bare_kernels);
    Run fused = run_graph(graph);
    assert_same_run(&fused, &plain, trial.tolerance ? trial.tolerance : 2e-5);
    if (!written) written = graph;
    for (const char *const *rule = fuse_rule_names(graph->cx); *rule; rule++)
      if (strcmp(*rule, "elementwise") != 0 && strcmp(*rule, "epilogue") != 0) // these may tie
        cr_assert_eq(fusions(graph, *rule), fusions(written, *rule), "%s depends on order", *rule);
  }
  Graph *varying = fuse_at_several_sizes(spelling, trial);
  if (!varying) return written;
  if (!trial.may_differ && !fares_as_well(varying, graph))
    cr_assert_fail("ranged:\n%s\npinned:\n%s", graph_text(varying), graph_text(graph));
  model_release(varying);
  return written;
}

Graph *fuse_once(Spelling *spelling, const void *variant, uint64_t seed) {
  Graph *graph = seed % 2 ? fuse_ranged(spelling, (Trial){variant, .tolerance = 1e-3}, seed) : NULL;
  if (graph) return graph;
  graph = build_permuted(spelling, variant, seed);
  Graph *original = build_permuted(spelling, variant, seed);
  must(graph->cx, run_simplify, graph);
  model_fuse(graph, false);
  Run plain = run_graph(original), fused = run_graph(graph);
  assert_same_run(&fused, &plain, 1e-3);
  model_release(original);
  return graph;
}

// Looking

int64_t fusions(const Graph *graph, const char *rule) {
  return remarks_count(graph, REMARK_DONE, rule);
}

int count_nodes(Graph *graph, Primitive primitive) {
  Nodes nodes = graph_nodes(graph);
  int count = 0;
  for (int i = 0; i < nodes.count; i++) count += nodes.items[i]->primitive == primitive;
  return count;
}

int count_steps(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  int count = 0;
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    count += node->primitive >= PRIM_MAP && node->primitive < PRIM_YIELD &&
             !(node->outputs.count && value_follows_sizes(node_output(node, 0)));
  }
  return count;
}

Node *find_node(Graph *graph, Primitive primitive) {
  Nodes nodes = graph_nodes(graph);
  int i = 0;
  while (i < nodes.count && nodes.items[i]->primitive != primitive) i++;
  cr_assert_lt(i, nodes.count, "there is no %s", primitive_name(primitive));
  return nodes.items[i];
}

bool remarked(const Graph *graph, const char *part_of_a_line) {
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (strstr(pool_format(graph->cx, "%s: %s", remark->rule, remark->text), part_of_a_line))
      return true;
  }
  return false;
}
