// Seeded graphs that are dense in chances to share bytes wrongly: views, concatenations, values
// read twice, branches, and loops whose states change places. Each plan must compute what its graph
// does.
#include "codegen/codegen.h"
#include "passes/pipeline.h"
#include "tests/ir/support.h"
#include "tests/plan/simulate.h"

// Every value is [2, 4, 4, 4], so that any can stand wherever another does.
#define CUBE SHAPE(2, 4, 4, 4)

typedef struct {
  Builder b;
  Random *random;
  Values pool;
  int depth;
} Scope;

static int64_t below(const Scope *s, int64_t limit) { return random_below(s->random, limit); }

// Mostly a recent value, so that chains form and values die.
static Value *any(const Scope *s) {
  const int64_t reach = below(s, 3) ? min_i64(s->pool.count, 2) : s->pool.count;
  return s->pool.items[s->pool.count - 1 - below(s, reach)];
}

static Value *weight(Scope *s, Shape shape) {
  return build_constant(&s->b, random_tensor(s->b.graph->cx, s->random, shape));
}

static Value *random_view(Scope *s, Value *x) {
  Builder *b = &s->b;
  const int axis = (int)below(s, 4);
  switch (below(s, 4)) {
  case 0: return build_move_axis(b, x, 1 + (int)below(s, 3), 3);
  case 1: return build_flip(b, x, axis);
  case 2: return build_broadcast(b, build_narrow(b, x, axis, 1, 1), CUBE);
  default: return build_reshape(b, build_transpose(b, x, random_permutation(s->random, 4)), CUBE);
  }
}

static Value *random_concat(Scope *s, Value *x, Value *y) {
  Builder *b = &s->b;
  const int axis = (int)below(s, 4);
  Value *whole = build_concat(b, VALUES(x, y), axis);
  if (below(s, 2)) whole = build_unary(b, OP_TANH, whole);
  if (below(s, 2)) whole = build_concat(b, VALUES(whole, any(s)), axis);
  return build_narrow(b, whole, axis, below(s, shape_number(&CUBE, axis) + 1), CUBE.dims[axis]);
}

static void grow(Scope *s, int count);

static Scope nested(const Scope *s) {
  return (Scope){builder_nested(&s->b), s->random, {s->pool.items, s->pool.count}, s->depth + 1};
}

static Values finish_region(Scope *s, int results) {
  grow(s, (int)below(s, 5));
  Values chosen = {0};
  while (chosen.count < results) PUSH(s->b.graph->cx, &chosen, any(s));
  build_yield(&s->b, chosen);
  return chosen;
}

static Values random_if(Scope *s, Value *x) {
  Value *first = build_reshape(
      &s->b, build_slice(&s->b, x, shape_filled(4, 0), shape_filled(4, 1), shape_filled(4, 1)),
      SCALAR_SHAPE);
  Value *condition = build_with_number(&s->b, OP_LESS, first, 0.0123);
  Scope then = nested(s), otherwise = nested(s);
  finish_region(&then, 2);
  finish_region(&otherwise, 2);
  return build_if(&s->b, condition, then.b.region, otherwise.b.region);
}

static Values random_loop(Scope *s, Value *x, Value *y) {
  Value *rows = build_stack(&s->b, VALUES(any(s), x, weight(s, CUBE)), 0);
  Scope body = nested(s);
  for (int i = 0; i < 3; i++) PUSH(s->b.graph->cx, &body.pool, add_input(&body.b, NULL, CUBE));
  finish_region(&body, 3);
  const Values outputs =
      build_loop(&s->b, (LoopAttributes){3, 2}, VALUES(x, y, rows), body.b.region);
  outputs.items[2] = build_pick(&s->b, outputs.items[2], 0, below(s, 3));
  return outputs;
}

static Value *random_value(Scope *s, Value *x, Value *y) {
  Builder *b = &s->b;
  const ConvAttributes conv = {{2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1};
  switch (below(s, 12)) {
  case 0: return build_unary(b, OP_TANH, x);
  case 1: return build_binary(b, OP_MUL, x, y);
  case 2: return build_softmax(b, x, (int)below(s, 4), false);
  case 3: return build_unary(b, OP_TANH, build_binary(b, OP_ADD, build_matmul(b, x, any(s)), y));
  case 4:
    return build_unary(
        b, OP_TANH,
        build_binary(b, OP_ADD, build_conv(b, conv, x, weight(s, SHAPE(4, 4, 3, 3)), NULL), y));
  case 5: return build_binary(b, OP_SUB, x, build_mean(b, y, axis_bit((int)below(s, 4))));
  case 6:
    return build_scatter(b, OP_MAX, x, 1, VALUES(build_ints(b, (int64_t[]){3, 0, 3, -2}, 4)), y);
  case 7:
  case 8: return random_concat(s, x, y);
  case 9: return build_attention(b, (AttentionAttributes){0.5}, x, y, any(s), NULL);
  default: return random_view(s, x);
  }
}

static void grow(Scope *s, int count) {
  for (int i = 0; i < count; i++) {
    Value *x = any(s), *y = any(s), *single = NULL;
    Values made = {&single, 1};
    const int64_t kind = s->depth < 2 ? below(s, 10) : 2;
    if (kind < 2)
      made = kind ? random_if(s, x) : random_loop(s, x, y);
    else
      single = random_value(s, x, y);
    for (int k = 0; k < made.count; k++) PUSH(s->b.graph->cx, &s->pool, made.items[k]);
  }
}

static void check_seed(uint64_t seed, Device device, const char *disabled) {
  Random random = {seed};
  Scope s = {builder_new(), &random};
  Graph *graph = s.b.graph;
  Tensors inputs = {0};
  for (int i = 0; i < 2; i++) {
    PUSH(graph->cx, &s.pool, add_input(&s.b, i ? "y" : "x", CUBE));
    PUSH(graph->cx, &inputs, random_tensor(graph->cx, &random, CUBE));
  }
  grow(&s, 2 + (int)below(&s, 10));
  finish_region(&s, 1 + (int)below(&s, 3));
  const Tensors expected = evaluate_graph(graph, inputs, NULL);

  graph->cx->disabled = disabled;
  const Target *target = target_create(graph->cx, &(TargetOptions){device, .threads = 1});
  const Plan *plan = pipeline_run(graph, target, &(PipelineOptions){0});
  expect_close(simulate_plan(plan, inputs), expected, seed);
  builder_done(&s.b);
}

Test(random_plans, on_the_cpu) {
  for (uint64_t seed = 0; seed < 300; seed++) check_seed(seed, DEVICE_CPU, NULL);
}

Test(random_plans, on_cuda) {
  for (uint64_t seed = 1000; seed < 1150; seed++) check_seed(seed, DEVICE_CUDA, NULL);
}

Test(random_plans, unfused) {
  for (uint64_t seed = 2000; seed < 2200; seed++)
    check_seed(seed, DEVICE_CPU, "elementwise,simplify");
}
