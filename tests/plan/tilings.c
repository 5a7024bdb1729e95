#include "tests/plan/tilings.h"

#include "codegen/codegen.h"
#include "ir/remark.h"
#include "passes/memory/memory.h"
#include "passes/pipeline.h"
#include "passes/tile/ladder.h"
#include "passes/tile/menu.h"
#include "tests/plan/simulate.h"

#include <stdlib.h>
#include <string.h>

Extent size_up_to(Model *m, const char *name, int64_t largest) {
  const Symbols *symbols = m->b.graph->symbols;
  if (!symbols || largest < 2 || (symbols_list(symbols).count && below(m, 2))) return largest;
  return add_dimension(&m->b, name, below(m, 3) ? below(m, 3) % largest : below(m, largest),
                       largest);
}

Value *table(Model *m, Shape shape) {
  return build_slice(&m->b, weight(m, shape_largest(shape), 1), shape_filled(shape.rank, 0),
                     shape_filled(shape.rank, 1), shape);
}

Value *roll(Builder *b, Value *x, int axis, int64_t shift) {
  Value *tail = build_narrow(b, x, axis, shift, shape_number(&x->shape, axis) - shift);
  return build_concat(b, VALUES(tail, build_narrow(b, x, axis, 0, shift)), axis);
}

typedef struct {
  Graph *graph;
  Tensors inputs, expected;
} Case;
typedef VECTOR(Case) Cases;

static void evaluate_case(Context *cx, void *argument) {
  (void)cx;
  Case *c = argument;
  c->expected = evaluate_graph(c->graph, c->inputs, NULL);
}

static bool is_finite(const Tensor *tensor) {
  for (int64_t i = 0; i < tensor_count(tensor); i++)
    if (!isfinite(tensor_get_float(tensor, i))) return false;
  return true;
}

// The first dimension at each of its sizes, and the others at random. Those that are too small for
// the model's windows, or that take the maximum of nothing, are left out.
static Cases ranged_cases(Model *m) {
  Graph *graph = m->b.graph;
  const SymbolList symbols = symbols_list(graph->symbols);
  Cases cases = {0};
  for (int64_t length = symbols.items[0]->largest; length >= symbols.items[0]->least; length--) {
    int64_t sizes[MAX_RANK] = {length};
    for (int i = 1; i < symbols.count && symbols.items[i]->kind == SYMBOL_DIMENSION; i++) {
      const Symbol *symbol = symbols.items[i];
      sizes[i] =
          symbol->largest - (cases.count ? below(m, symbol->largest - symbol->least + 1) : 0);
    }
    const Shape shape = shape_at(graph->body->parameters.items[0]->shape, (RunSizes){sizes});
    Case c = {graph};
    PUSH(graph->cx, &c.inputs, random_tensor(graph->cx, &m->random, shape));
    if (context_try(graph->cx, evaluate_case, &c) == STATUS_OK && is_finite(c.expected.items[0]))
      PUSH(graph->cx, &cases, c);
  }
  cr_assert_gt(cases.count, 0, "seed %d: %s", (int)m->seed, graph->cx->message);
  return cases;
}

typedef struct {
  const Family *family;
  Sizing sizing;
  Model model;
  const Target *target;
  Cases cases;
  int looped, looped_as_sizes_vary; // how many loops tiling has made
  bool was_said[COUNT_OF(((Family *)0)->remarks)];
} Check;

static void note_remarks(Check *check, const Graph *graph) {
  for (int k = 0; k < COUNT_OF(check->was_said) && check->family->remarks[k]; k++)
    for (int i = 0; i < graph->remarks.count; i++)
      check->was_said[k] |= !!strstr(graph->remarks.items[i]->text, check->family->remarks[k]);
}

static void check_tiling(Check *check, const Tiling *tiling) {
  Context *cx = tiling->graph->cx;
  const PoolMark mark = pool_mark(cx);
  Graph *tiled = tiling_apply(tiling, check->target);
  graph_verify(tiled, "tiling");
  Plan *plan = lower_to_plan(schedule_and_place(choose_layouts(tiled, check->target)));
  assign_offsets(plan, 0, true);
  plan_verify(plan);
  for (int k = 0; k < check->cases.count; k++) {
    const Case *c = &check->cases.items[k];
    const PoolMark before_run = pool_mark(cx);
    expect_close(simulate_plan(plan, c->inputs), c->expected, check->model.seed);
    pool_rewind(cx, before_run);
  }
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind != STEP_LOOP || !step->node->rule) continue;
    check->looped++;
    check->looped_as_sizes_vary += extent_varies(step->node->as.loop.trips);
  }
  note_remarks(check, tiled);
  pool_rewind(cx, mark);
}

// Most chains are on no rung of a ladder in so small a network. Some of these become panes.
static void check_any_chain(Check *check, Graph *graph) {
  Model *m = &check->model;
  const Sequences sequences = sequences_of(graph, check->target);
  const int region = (int)below(m, sequences.count);
  Chain chain = chain_new(sequences.items[region]);
  Options options = {0};
  for (int last = 0; last < chain.sequence->tasks.count; last++)
    add_chains_ending_at(&chain, last, ALL_CHAINS, &options);
  if (options.count == 0) return;
  Cut cut = options.items[below(m, options.count)].cut;
  cut.region = region;
  cut.overlaps = region == 0 && below(m, 2);
  if (!chain_grow_to(&chain, cut) || chain_unrolled_trips(&chain) > MOST_UNROLLED_AT_ALL / 2)
    cut.overlaps = false;
  Tiling tiling = {graph, .cuts = {&cut, 1}};
  if (cut.overlaps) {
    const Tilings within =
        ladder_new(tiling_apply(&tiling, check->target), check->target, ALL_CHAINS);
    tiling = within.items[within.count - 1];
  }
  check_tiling(check, &tiling);
}

// What is safe must not rest on what is worth doing: a tuning file can ask for any chain.
static void check_wild_chain(Check *check, Graph *graph) {
  enum { MOST_TRIES = 30, LONGEST = 12 };
  Model *m = &check->model;
  const Sequences sequences = sequences_of(graph, check->target);
  const int region = below(m, 2) ? 0 : (int)below(m, sequences.count);
  Chain chain = chain_new(sequences.items[region]);
  for (int i = 0; i < MOST_TRIES; i++) {
    Cut cut = {.last = (int)below(m, chain.sequence->tasks.count),
               .region = region,
               .overlaps = region == 0 && below(m, 6) == 0};
    const Task *last = chain_task(&chain, cut.last);
    cut.axis = below(m, 5) ? (int)below(m, 4) : FIRST_SUMMED_AXIS;
    if (!last->links[cut.axis] || last->last_reader == cut.last) continue;
    cut.rows = round_up(1 + below(m, last->rows[cut.axis] / 2 + 1), last->grains[cut.axis]);
    if (cut.rows >= last->rows[cut.axis]) continue;
    chain_restart(&chain, cut);
    cut.first = NO_TASK;
    for (int64_t left = 1 + below(m, LONGEST);
         left && chain_grow(&chain) && chain_unrolled_trips(&chain) <= MOST_UNROLLED_AT_ALL; left--)
      cut.first = chain.cut.first;
    if (cut.first == NO_TASK) continue;
    check_tiling(check, &(Tiling){graph, .cuts = {&cut, 1}});
    return;
  }
}

static void check_tilings(Check *check) {
  enum { RUNGS_CHECKED = 3 };
  Model *m = &check->model;
  Graph *graph = m->b.graph;
  TargetOptions options = {m->seed % 3 ? DEVICE_CPU : DEVICE_CUDA, .threads = 1};
  if (check->family->narrows_weights) options.weight_format = (WeightFormat)(m->seed % 4);
  check->target = target_create(graph->cx, &options);
  pipeline_optimise(graph, check->target, &(PipelineOptions){0});
  for (int i = 0; options.weight_format && i < check->cases.count; i++)
    evaluate_case(graph->cx, &check->cases.items[i]);
  const Tilings tilings = tilings_list(graph, check->target, true);
  for (int i = 0; i < RUNGS_CHECKED && i < tilings.count; i++)
    check_tiling(check, &tilings.items[i ? below(m, tilings.count) : tilings.count - 1]);
  check_any_chain(check, (Graph *)tilings.items[below(m, tilings.count)].graph);
  for (int i = 0; i < check->family->wild_chains; i++)
    check_wild_chain(check, (Graph *)tilings.items[below(m, tilings.count)].graph);
}

static void check_model(Context *cx, void *argument) {
  Check *check = argument;
  Model *m = &check->model;
  Graph *graph = m->b.graph;
  if (check->sizing == RANGED) graph->symbols = symbols_new(cx);
  const Shape shape = check->family->shape_of(m);
  Value *x = check->sizing == RANGED ? add_input(&m->b, "x", shape) : model_input(m, shape);
  for (int64_t layers = 2 + below(m, check->family->most_layers - 1); layers > 0; layers--)
    x = check->family->layer(m, x);
  PUSH(cx, &m->outputs, x);
  build_yield(&m->b, m->outputs);
  check->cases = (Cases){0};
  if (check->sizing == RANGED)
    check->cases = ranged_cases(m);
  else
    PUSH(cx, &check->cases, (Case){graph, m->inputs, evaluate_graph(graph, m->inputs, NULL)});
  check_tilings(check);
}

void check_models(const Family *family, Sizing sizing, int count) {
  const char *rounds = getenv("TILING_ROUNDS");
  if (rounds) count *= (int)strtol(rounds, NULL, 10);
  Check check = {family, sizing};
  for (int seed = 0; seed < count; seed++) {
    check.model = (Model){builder_new(), {(uint64_t)seed}, (uint64_t)seed};
    Context *cx = check.model.b.graph->cx;
    const Status status = context_try(cx, check_model, &check);
    cr_expect_eq(status, STATUS_OK, "seed %d: %s", seed, cx->message);
    builder_done(&check.model.b);
  }
  cr_assert_geq(check.looped, count / 2);
  cr_assert(sizing == PINNED || check.looped_as_sizes_vary > 0);
  for (int k = 0; k < COUNT_OF(family->remarks) && family->remarks[k]; k++)
    cr_expect(check.was_said[k], "no tiling said '%s'", family->remarks[k]);
}
