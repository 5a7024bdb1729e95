// The update phase. The gradients pass through these stages, and each may be absent:
//
//   average      over the ranks that share a batch (parallel.c)
//   accumulate   into states of their own, so that only every Nth run changes the weights
//   clip         by the norm of them all, which holds each until the last is known
//   the rule     of sgd.c or adamw.c
//
// Whatever a run changes depends on one guard, so that a run that fails changes nothing.
#include "passes/train/update.h"

#include <math.h>

static Value *build_guard(Builder *b, Value *condition, Value *earlier, const char *message) {
  return build_node(b, PRIM_GUARD, &(Attributes){.message = message}, VALUES(condition, earlier))
      .items[0];
}

static Value *guard_finite(Builder *b, Value *x, Value *earlier, const char *message) {
  Value *size = build_unary(b, OP_ABS, build_reshape(b, x, SCALAR_SHAPE));
  return build_guard(b, less(b, size, like(b, x, INFINITY)), earlier, message);
}

// Whatever else can fail lies on the way to the loss. Nothing waits for a check, so each becomes a
// guard that the next one waits for.
static Value *guard_checks(Graph *graph) {
  Value *last = NULL;
  FOR_EACH_NODE (node, graph->body) {
    if (node->primitive != PRIM_CHECK) continue;
    Builder b = builder_at(graph, node, "optimizer");
    Value *each = node_input(node, 0);
    Value *all = build_reduce(&b, OP_MIN, each, axes_between(0, each->shape.rank));
    last = build_guard(&b, build_reshape(&b, all, SCALAR_SHAPE), last, node->as.message);
    node_remove(node);
  }
  return last;
}

// The accumulators hold the mean so far. The first run of a round overwrites them, so that nothing
// has to clear them. Returns whether this run is the last of its round.
static Value *accumulate_gradients(Update *u, WeightGradients gradients, Value *is_sound) {
  Builder *b = &u->b;
  const int64_t runs = u->options->accumulate;
  Value *done = update_add_counter(u, "accumulated"), *count = add(b, done, integer(b, 1));
  Value *goes_on = less(b, integer(b, 0), done), *is_last = at_most(b, integer(b, runs), count);
  update_set(u, done, choose(b, is_sound, choose(b, is_last, integer(b, 0), count), done));
  u->applies = is_sound;
  for (int i = 0; i < gradients.count; i++) {
    Gradient *gradient = &gradients.items[i].gradient;
    const Value *weight = update_state(u, gradients.items[i].state);
    update_turn_to(u, weight);
    Value *old = update_add_moment(u, weight, "grad"), *share = like(b, old, 1.0 / (double)runs);
    Value *mean = zero_unless(b, goes_on, old);
    if (gradient->dense) mean = add(b, mean, mul(b, gradient->dense, share));
    mean = update_select(u, mean, old);
    for (int k = 0; k < gradient->rows.count; k++)
      mean =
          update_add_rows(u, mean, &gradient->rows.items[k], gradient->rows.items[k].rows, share);
    update_set(u, old, mean);
    *gradient = (Gradient){mean};
  }
  update_turn_to(u, NULL);
  return is_last;
}

// The one tensor of a gradient without repeats.
static Value **elements_of(Gradient *gradient) {
  return gradient->dense ? &gradient->dense : &gradient->rows.items[0].rows;
}

static Value *norm_of_all(Update *u, WeightGradients gradients) {
  Builder *b = &u->b;
  Values squares = {0};
  for (int i = 0; i < gradients.count; i++) {
    Gradient *gradient = &gradients.items[i].gradient;
    const Value *weight = update_state(u, gradients.items[i].state);
    update_turn_to(u, weight);
    *gradient = gradient_without_repeats(b, weight, *gradient);
    Value *g = build_cast(b, *elements_of(gradient), TYPE_F64);
    Value *sum = build_reduce(b, OP_ADD, mul(b, g, g), axes_between(0, g->shape.rank));
    PUSH(u->graph->cx, &squares, build_reshape(b, sum, SHAPE(1)));
  }
  update_turn_to(u, NULL);
  Value *total = build_reduce(b, OP_ADD, build_concat(b, squares, 0), axis_bit(0));
  return build_unary(b, OP_SQRT, build_reshape(b, total, SCALAR_SHAPE));
}

// As torch.nn.utils.clip_grad_norm_. Returns the norm.
static Value *clip_gradients(Update *u, WeightGradients gradients) {
  Builder *b = &u->b;
  Value *norm = norm_of_all(u, gradients), *padded = offset_by(b, norm, 1e-6);
  Value *ratio = divide(b, like(b, norm, u->options->clip_norm.value), padded);
  Value *factor = build_with_number(b, OP_MIN, ratio, 1);
  for (int i = 0; i < gradients.count; i++) {
    update_turn_to(u, update_state(u, gradients.items[i].state));
    Value **g = elements_of(&gradients.items[i].gradient);
    *g = mul(b, *g, factor_for(b, factor, *g));
  }
  update_turn_to(u, NULL);
  return norm;
}

// Those that the model itself moves, such as running statistics, are the first `count` states.
static void hold_back_states(Update *u, int count, Value *is_sound) {
  for (int i = 0; i < count; i++) {
    Value *old = update_state(u, i), *next = u->results.items[u->graph->states.items[i].result];
    if (next == old) continue;
    update_turn_to(u, old);
    update_set(u, old, choose(&u->b, is_sound, next, old));
  }
  update_turn_to(u, NULL);
}

static Update update_begin(Graph *graph, const TrainingOptions *options) {
  Context *cx = graph->cx;
  Update u = {graph, options};
  Origin *origin = NEW(cx, Origin);
  *origin = (Origin){"optimizer", options->optimizer == OPTIMIZER_SGD ? "SGD" : "AdamW"};
  PUSH(cx, &u.common, origin);
  u.b = (Builder){graph, graph->body, graph->body->last, u.common, "optimizer", PHASE_UPDATE};
  const Values results = region_results(graph->body);
  for (int i = 0; i < results.count; i++) PUSH(cx, &u.results, results.items[i]);
  return u;
}

static void update_finish(Update *u) {
  node_remove(u->graph->body->last);
  build_yield(&(Builder){u->graph, u->graph->body, .phase = PHASE_UPDATE}, u->results);
  graph_remove_dead(u->graph);
}

static Value *meet_other_ranks(Update *u, WeightGradients gradients, Value *is_sound) {
  Value *all_are = ranks_agree(u, &u->results.items[u->graph->outputs.items[0].result], is_sound);
  ranks_average(u, gradients);
  return build_guard(&u->b, all_are, is_sound,
                     "the step failed on another rank, so nothing was updated");
}

void add_optimizer(Graph *graph, WeightGradients gradients, const TrainingOptions *options) {
  const int own_states = graph->states.count;
  Value *is_sound = guard_checks(graph);
  Update u = update_begin(graph, options);
  Builder *b = &u.b;
  is_sound = guard_finite(b, u.results.items[graph->outputs.items[0].result], is_sound,
                          "the loss is not finite, so nothing was updated; check the data, or "
                          "lower the learning rate");
  if (options->parallel) is_sound = meet_other_ranks(&u, gradients, is_sound);
  for (int i = 0; i < gradients.count; i++) {
    const Value *weight = update_state(&u, gradients.items[i].state);
    update_turn_to(&u, weight);
    gradients.items[i].gradient = gradient_in_one_form(b, weight, gradients.items[i].gradient);
  }
  update_turn_to(&u, NULL);

  Value *is_last = options->accumulate > 1 ? accumulate_gradients(&u, gradients, is_sound) : NULL;
  if (options->clip_norm.is_given)
    is_sound = guard_finite(b, clip_gradients(&u, gradients), is_sound,
                            "the norm of the gradients is not finite, so no weight was updated");
  hold_back_states(&u, own_states, is_sound);
  u.applies = both(b, is_sound, is_last);
  Value *done = update_add_counter(&u, "step"), *step = add(b, done, integer(b, 1));
  if (options->optimizer == OPTIMIZER_SGD)
    update_by_sgd(&u, gradients);
  else
    update_by_adamw(&u, gradients, step);
  update_turn_to(&u, NULL);
  update_set(&u, done, update_select(&u, step, done));
  update_finish(&u);
}
