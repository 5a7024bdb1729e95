// States a training step to the solver. Any task may be repeated, in the backward pass too, but
// for:
//
//   a reduction to a small result   such as a batch norm's sums. Keeping that costs little, and
//                                   leaves the repeats around it local to one sample
//   small change                    which would save nothing
//   an update, a loop or a branch, a task with an effect, and the maker of a result
#include "passes/recompute/step.h"

#include "passes/memory/updates.h"
#include "passes/tile/cost.h"

enum {
  REDUCTION_RATIO = 16,    // of a task's largest input to its outputs
  SMALL_CHANGE = 1024,     // the ratio of the largest tensor to such
  LONGEST_GIANT_LIFE = 32, // tasks
};

static int64_t made_bytes(const RepeatProblem *problem, const RepeatTask *task) {
  int64_t bytes = 0;
  for (int i = 0; i < task->makes.count; i++)
    bytes += problem->blocks.items[task->makes.items[i]].size;
  return bytes;
}

// Of those that are computed or come with the batch, and so are not weights. May be NULL.
static const Value *largest_input(const Graph *graph, const Node *node) {
  const Value *largest = NULL;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot), *root = input ? value_root(input) : NULL;
    if (!root || root->constant || (!root->producer && graph_state_of_value(graph, root))) continue;
    if (!largest || value_bytes(root) > value_bytes(value_root(largest))) largest = input;
  }
  return largest;
}

static bool is_reduction(const StepProblem *step, int index) {
  const Value *input = largest_input(step->sequence.graph, step->sequence.tasks.items[index].node);
  return input && made_bytes(&step->problem, &step->problem.tasks.items[index]) <=
                      min_i64(value_bytes(input), value_bytes(value_root(input))) / REDUCTION_RATIO;
}

// One that reads only constants has not been folded for some reason, and a repeat might be.
static bool may_run_twice(const Node *node) {
  bool reads_variable = false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    reads_variable |= node_input(node, slot) && !value_at_largest(node_input(node, slot));
  return reads_variable && node->phase != PHASE_UPDATE && node->outputs.count &&
         !node->regions[0] && !node_descriptor(node)->has_effect && !node_measures(node);
}

static void add_once(Context *cx, Indices *indices, int index) {
  for (int i = 0; i < indices->count; i++)
    if (indices->items[i] == index) return;
  PUSH(cx, indices, index);
}

static bool may_overwrite(const Task *task, int slot) {
  const Node *node = task->node;
  const bool is_allowed = node_descriptor(node)->updates_input
                              ? slot == 0
                              : task->needs.inputs[slot].overwritable || slot < loop_states(node);
  return is_allowed && node->outputs.count &&
         value_bytes(value_root(node_input(node, slot))) == value_bytes(node_output(node, 0));
}

// `block_of` is by the id of a root. The yield reads nothing, since results lie outside the arena.
static void add_task(StepProblem *step, int index, const bool *lies_outside, int *block_of) {
  const Sequence *s = &step->sequence;
  Context *cx = s->graph->cx;
  const Task *source = &s->tasks.items[index];
  const Node *node = source->node;
  RepeatTask task = {.workspace = source->needs.least_workspace,
                     .cost = whole_task_ns(s, source),
                     .repeatable = may_run_twice(node)};
  const Values reads = node_is_yield(node) ? (Values){0} : node_reads(cx, node);
  for (int i = 0; i < reads.count; i++)
    if (sequence_source(s, reads.items[i]) != NO_TASK)
      add_once(cx, &task.reads, block_of[value_root(reads.items[i])->id]);
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && sequence_source(s, input) != NO_TASK && may_overwrite(source, slot))
      add_once(cx, &task.overwritable, block_of[value_root(input)->id]);
  }
  for (int i = 0; i < node->outputs.count; i++) {
    const Value *made = node_output(node, i);
    task.repeatable &= !lies_outside[made->id];
    block_of[made->id] = step->problem.blocks.count;
    PUSH(cx, &task.makes, block_of[made->id]);
    PUSH(cx, &step->problem.blocks,
         (RepeatBlock){lies_outside[made->id] ? 0 : value_bytes(made), index});
  }
  PUSH(cx, &step->problem.tasks, task);
}

StepProblem step_problem_new(Graph *graph, const Target *target) {
  StepProblem step = {sequence_new(graph, target)};
  bool *lies_outside = find_overwrites(graph).lies_in_state;
  const Values results = region_results(graph->body);
  for (int i = 0; i < results.count; i++) lies_outside[value_root(results.items[i])->id] = true;
  int *block_of = NEW_ARRAY(graph->cx, int, graph->value_count);
  for (int i = 0; i < step.sequence.tasks.count; i++) add_task(&step, i, lies_outside, block_of);

  int64_t largest = 0;
  for (int i = 0; i < step.problem.blocks.count; i++)
    largest = max_i64(largest, step.problem.blocks.items[i].size);
  for (int i = 0; i < step.problem.tasks.count; i++) {
    RepeatTask *task = &step.problem.tasks.items[i];
    if (made_bytes(&step.problem, task) <= largest / SMALL_CHANGE || is_reduction(&step, i))
      task->repeatable = false;
  }
  return step;
}

// What tiling will do

static void set_all(StepProblem *step, Banding banding) {
  for (int i = 0; i < step->problem.tasks.count; i++)
    step->problem.tasks.items[i].banding = banding;
}

void expect_no_bands(StepProblem *step) { set_all(step, RUNS_WHOLE); }

static bool loses_leading_axis(const StepProblem *step, int index) {
  const Node *node = step->sequence.tasks.items[index].node;
  const Shape from = largest_input(step->sequence.graph, node)->shape,
              to = node_output(node, 0)->shape;
  return !node_splits(node, 0) || to.dims[0] == 1 ||
         !extent_divides(to.dims[0], from.dims[0], NULL);
}

// A sum that only updates wait for, as they do for a weight's gradient, can grow band by band.
bool expect_bands_between_sums(StepProblem *step) {
  enum { FEWEST_SUMS = 3 }; // a loss has a sum or two of its own
  const RepeatProblem *problem = &step->problem;
  int64_t *largest_heir = NEW_ARRAY(step->sequence.graph->cx, int64_t, problem->tasks.count);
  int sums = 0;
  set_all(step, RUNS_IN_BANDS);
  for (int i = problem->tasks.count - 1; i >= 0; i--) {
    RepeatTask *task = &problem->tasks.items[i];
    const Node *node = step->sequence.tasks.items[i].node;
    if (node->phase == PHASE_UPDATE || !node->outputs.count) continue;
    const int64_t made = made_bytes(problem, task);
    for (int k = 0; k < task->reads.count; k++) {
      int64_t *heir = &largest_heir[problem->blocks.items[task->reads.items[k]].maker];
      *heir = max_i64(*heir, max_i64(made, largest_heir[i]));
    }
    if (node->regions[0]) {
      task->banding = RUNS_WHOLE;
    } else if (largest_heir[i] / REDUCTION_RATIO > made && is_reduction(step, i) &&
               (!node_output(node, 0)->shape.rank || loses_leading_axis(step, i))) {
      task->banding = ENDS_BANDS;
      sums++;
    }
  }
  return sums >= FEWEST_SUMS;
}

bool expect_bands_around_giants(StepProblem *step, int64_t limit) {
  const RepeatProblem *problem = &step->problem;
  int *last_reader = NEW_ARRAY(step->sequence.graph->cx, int, problem->blocks.count);
  for (int i = 0; i < problem->tasks.count; i++)
    for (int k = 0; k < problem->tasks.items[i].reads.count; k++)
      last_reader[problem->tasks.items[i].reads.items[k]] = i;
  bool has_giant = false;
  set_all(step, RUNS_WHOLE);
  for (int b = 0; b < problem->blocks.count; b++) {
    const RepeatBlock *block = &problem->blocks.items[b];
    if (block->size <= limit / 3 || last_reader[b] - block->maker > LONGEST_GIANT_LIFE) continue;
    for (int i = block->maker; i <= last_reader[b]; i++)
      problem->tasks.items[i].banding = RUNS_IN_BANDS;
    has_giant = true;
  }
  return has_giant;
}
