// If, Loop and Scan. A branch whose condition is known is imported in place, and the other is never
// looked at. Loop and Scan only arrange their operands for iterate.c.
#include "frontend/iterate.h"

// If.

static const char *branch_name(bool condition) { return condition ? "then_branch" : "else_branch"; }

static Subgraph branch_of(Call *call, bool condition) {
  const char *name = branch_name(condition);
  Subgraph branch = attribute_subgraph(call, name);
  if (branch.body->results.count != call->output_count)
    fail(call->cx, "it has %d outputs, but its %s gives %d", call->output_count, name,
         branch.body->results.count);
  return branch;
}

static OnnxValues import_branch(Call *call, Builder *b, bool condition) {
  return import_subgraph(call, branch_of(call, condition), b, (OnnxValues){0}, -1, AS_BRANCH);
}

typedef struct {
  Call *call;
  bool condition;
  Builder b;
  OnnxValues outputs;
  Values results;
} Branch;

// For a `break`, `continue` or early `return`, PyTorch has one branch give a scalar zero in place
// of a tensor that nothing will read, and sorts that out in a later If. Such a stand-in takes the
// other branch's shape, and a flag travels with it so that reading it after all fails the run.
static bool is_stand_in(const OnnxValue *value, const OnnxValue *other) {
  double number;
  return value->kind == ONNX_TENSOR && other->kind == ONNX_TENSOR &&
         value->tensor->shape.rank == 0 && other->tensor->shape.rank > 0 &&
         value->tensor->type == other->tensor->type && value_is_number(value->tensor, &number) &&
         number == 0;
}

static void widen_stand_in(Call *call, const OnnxValue **value, const OnnxValue *other) {
  if (!is_stand_in(*value, other)) return;
  OnnxValue *widened = NEW(call->cx, OnnxValue);
  *widened =
      (OnnxValue){ONNX_TENSOR, build_broadcast(call->b, (*value)->tensor, other->tensor->shape),
                  build_number(call->b, TYPE_BOOL, false)};
  *value = widened;
}

static void add_result(Call *call, Branch *branch, int slot, bool with_flag) {
  const OnnxValue *value = branch->outputs.items[slot];
  if (with_flag)
    PUSH(call->cx, &branch->results,
         value->is_set ? value->is_set : build_number(call->b, TYPE_BOOL, true));
  onnx_value_flatten(call->cx, value, &branch->results);
}

// Adds one output to the results of both branches. False if they disagree on its type or shape.
static bool join_output(Call *call, Branch branches[2], int slot) {
  const OnnxValue **first = &branches[0].outputs.items[slot],
                  **second = &branches[1].outputs.items[slot];
  if (!output_definition(call, slot)->is_operand) {
    widen_stand_in(call, first, *second);
    widen_stand_in(call, second, *first);
  }
  if (!onnx_values_alike(*first, *second)) return false;
  for (int i = 0; i < 2; i++)
    add_result(call, &branches[i], slot, (*first)->is_set || (*second)->is_set);
  return true;
}

static const OnnxValue *take_output(Context *cx, const Branch branches[2], int slot,
                                    Values *outputs) {
  const OnnxValue *first = branches[0].outputs.items[slot],
                  *second = branches[1].outputs.items[slot];
  if (!first->is_set && !second->is_set) return onnx_value_rebuild(cx, first, outputs);
  OnnxValue *flagged = NEW(cx, OnnxValue);
  flagged->is_set = onnx_value_rebuild(cx, first, outputs)->tensor;
  flagged->tensor = onnx_value_rebuild(cx, first, outputs)->tensor;
  return flagged;
}

static void build_branch(Context *cx, void *argument) {
  (void)cx;
  Branch *branch = argument;
  branch->b = region_open(branch->call);
  branch->outputs = import_branch(branch->call, &branch->b, branch->condition);
}

// Why the choice cannot wait for run time, or NULL once it is built to. A branch that is meant for
// inputs of other shapes may be ill-formed at these.
static const char *try_both_branches(Call *call, Value *condition) {
  Context *cx = call->cx;
  Importer *importer = call->site->importer;
  int mark = importer->regions.count;
  Branch branches[2];
  for (int i = 0; i < 2; i++) {
    branches[i] = (Branch){call, i == 0};
    const char *cause = import_on_trial(call, build_branch, &branches[i]);
    if (!cause) continue;
    regions_discard(importer, mark);
    return pool_format(cx, "its %s cannot be compiled (%s), so its condition must be known",
                       branch_name(i == 0), cause);
  }
  for (int slot = 0; slot < call->output_count; slot++) {
    if (!wants_output(call, slot) || join_output(call, branches, slot)) continue;
    regions_discard(importer, mark);
    return pool_format(cx, "its branches give %s and %s, so its condition must be known",
                       onnx_value_text(cx, branches[0].outputs.items[slot]),
                       onnx_value_text(cx, branches[1].outputs.items[slot]));
  }
  for (int i = 0; i < 2; i++) build_yield(&branches[i].b, branches[i].results);
  Values outputs = build_if(call->b, condition, branches[0].b.region, branches[1].b.region);
  for (int slot = 0; slot < call->output_count; slot++)
    if (wants_output(call, slot))
      set_onnx_output(call, slot, take_output(cx, branches, slot, &outputs));
  return NULL;
}

static void import_if(Call *call) {
  Value *condition = scalar_from(call->b, input(call, 0), TYPE_BOOL, "its condition");
  const Tensor *known = condition->constant;
  if (!known) {
    const char *need = call->site->node->decides_a_shape
                           ? "its result decides a shape, so its condition must be known"
                           : try_both_branches(call, condition);
    if (!need) return;
    known = known_value(call, condition, need);
  }
  OnnxValues results = import_branch(call, call->b, tensor_get_int(known, 0));
  for (int i = 0; i < results.count; i++) set_onnx_output(call, i, results.items[i]);
}

// Loop.

static void import_loop(Call *call) {
  enum { LIMIT, CONDITION, FIRST_STATE };
  Builder *b = call->b;
  Iteration iteration = {call, attribute_subgraph(call, "body"), .is_loop = true};
  if (has_input(call, LIMIT))
    iteration.limit = scalar_from(b, input(call, LIMIT), TYPE_I64, "its trip count");
  iteration.condition = has_input(call, CONDITION)
                            ? scalar_from(b, input(call, CONDITION), TYPE_BOOL, "its condition")
                            : build_number(b, TYPE_BOOL, true);
  for (int i = FIRST_STATE; i < call->input_count; i++)
    PUSH(call->cx, &iteration.states, onnx_input(call, i));

  Outcome outcome = iterate(iteration);
  for (int i = 0; i < outcome.states.count; i++) set_onnx_output(call, i, outcome.states.items[i]);
  for (int i = 0; i < outcome.stacks.count; i++) {
    int slot = outcome.states.count + i;
    if (outcome.trips)
      set_bounded_output(call, slot, outcome.stacks.items[i], 0, outcome.trips);
    else
      set_output(call, slot, outcome.stacks.items[i]);
  }
}

// Scan.

// One number for each of `count` tensors. They default to zero.
static const int64_t *attribute_each(Call *call, const char *name, int count) {
  Ints given = attribute_ints(call, name);
  if (given.count == 0) return NEW_ARRAY(call->cx, int64_t, count);
  if (given.count != count)
    fail(call->cx, "its %s has %d entries, and should have %d", name, given.count, count);
  return given.items;
}

static int scanned_count(Call *call, int operands) {
  require_attribute(call, "num_scan_inputs");
  int64_t count = attribute_int(call, "num_scan_inputs", 0);
  if (count < 1 || count > operands)
    fail(call->cx, "num_scan_inputs is %lld, with %d inputs to choose from", (long long)count,
         operands);
  return (int)count;
}

static int64_t common_extent(Context *cx, Values values, int axis, const char *what) {
  for (int i = 0; i < values.count; i++) {
    Shape shape = values.items[i]->shape, first = values.items[0]->shape;
    if (shape.rank <= axis)
      fail(cx, "its input of shape %s has no %s", shape_text(cx, shape), what);
    if (shape.dims[axis] != first.dims[axis])
      fail(cx, "its inputs differ in %s: %lld and %lld", what, (long long)first.dims[axis],
           (long long)shape.dims[axis]);
  }
  return values.items[0]->shape.dims[axis];
}

// Scans along axis 0. Returns the last states, then the stacks, of which unwanted ones are NULL.
static Values scan(Call *call, Values states, Values scanned, const int64_t *directions) {
  Context *cx = call->cx;
  Builder *b = call->b;
  int64_t length = common_extent(cx, scanned, 0, "sequence length");
  Iteration iteration = {call, attribute_subgraph(call, "body"),
                         .limit = build_scalar(b, TYPE_I64, (Scalar){.i = length}),
                         .condition = build_number(b, TYPE_BOOL, true)};
  for (int i = 0; i < states.count; i++)
    PUSH(cx, &iteration.states, onnx_tensor(cx, states.items[i]));
  for (int i = 0; i < scanned.count; i++)
    PUSH(cx, &iteration.scanned,
         directions[i] ? build_flip(b, scanned.items[i], 0) : scanned.items[i]);

  Outcome outcome = iterate(iteration);
  Values outputs = {0};
  for (int i = 0; i < states.count; i++)
    PUSH(cx, &outputs,
         expect_tensor(cx, outcome.states.items[i], iteration.subgraph.body->results.items[i]));
  for (int i = 0; i < outcome.stacks.count; i++) PUSH(cx, &outputs, outcome.stacks.items[i]);
  return outputs;
}

static void import_scan(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  int count = scanned_count(call, call->input_count);
  const int64_t *axes = attribute_each(call, "scan_input_axes", count);
  Values states = {0}, scanned = {0};
  for (int i = 0; i < call->input_count - count; i++) PUSH(cx, &states, input(call, i));
  for (int i = 0; i < count; i++) {
    Value *x = input(call, states.count + i);
    PUSH(cx, &scanned, build_move_axis(b, x, resolve_axis(cx, axes[i], x->shape.rank), 0));
  }
  Values outputs =
      scan(call, states, scanned, attribute_each(call, "scan_input_directions", count));

  int stacks = outputs.count - states.count;
  const int64_t *directions = attribute_each(call, "scan_output_directions", stacks);
  axes = attribute_each(call, "scan_output_axes", stacks);
  for (int i = 0; i < states.count; i++) set_output(call, i, outputs.items[i]);
  for (int i = 0; i < stacks; i++) {
    Value *y = outputs.items[states.count + i];
    if (!y) continue;
    if (directions[i]) y = build_flip(b, y, 0);
    set_output(call, states.count + i,
               build_move_axis(b, y, 0, resolve_axis(cx, axes[i], y->shape.rank)));
  }
}

// Opset 8's Scan has a batch axis first, and a sequence length for each member of the batch.

static Values scan_member(Call *call, Values operands, int count, int64_t member, int64_t length) {
  Context *cx = call->cx;
  Builder *b = call->b;
  int64_t longest = operands.items[operands.count - 1]->shape.dims[1];
  if (length < 0 || length > longest)
    fail(cx, "the sequence length %lld is outside 0 to %lld", (long long)length,
         (long long)longest);
  Values states = {0}, scanned = {0};
  for (int i = 0; i < operands.count; i++) {
    Value *x = build_pick(b, operands.items[i], 0, member);
    if (i < operands.count - count)
      PUSH(cx, &states, x);
    else
      PUSH(cx, &scanned, build_narrow(b, x, 0, 0, length));
  }
  Values outputs = scan(call, states, scanned, attribute_each(call, "directions", count));
  for (int i = states.count; i < outputs.count && length < longest; i++) {
    Value *y = outputs.items[i];
    if (!y) continue;
    Value *zeros = build_filled(b, y->type, shape_with(y->shape, 0, longest - length), 0);
    outputs.items[i] = build_concat(b, VALUES(y, zeros), 0);
  }
  return outputs;
}

static void import_batched_scan(Call *call) {
  Context *cx = call->cx;
  Values operands = {0};
  for (int i = 1; i < call->input_count; i++) PUSH(cx, &operands, input(call, i));
  int count = scanned_count(call, operands.count);
  int64_t batch = common_extent(cx, operands, 0, "batch size");
  Values scanned = {operands.items + operands.count - count, count, 0};
  int64_t longest = common_extent(cx, scanned, 1, "sequence length");
  const Tensor *lengths = has_input(call, 0) ? known_input(call, 0) : NULL;
  if (lengths && tensor_count(lengths) != batch)
    fail(cx, "it has %lld sequence lengths for a batch of %lld", (long long)tensor_count(lengths),
         (long long)batch);
  importer_spend(call->site->importer, batch);

  Values *members = NEW_ARRAY(cx, Values, call->output_count);
  for (int64_t member = 0; member < batch; member++) {
    int64_t length = lengths ? tensor_get_int(lengths, member) : longest;
    Values outputs = scan_member(call, operands, count, member, length);
    for (int i = 0; i < outputs.count; i++)
      if (wants_output(call, i)) PUSH(cx, &members[i], outputs.items[i]);
  }
  for (int i = 0; i < call->output_count; i++)
    if (members[i].count) set_output(call, i, build_stack(call->b, members[i], 0));
}

const Operator control_operators[] = {
    {"If", 1, 1, 1, TYPES_BOOL, import_if},
    {"Loop", 1, 0, VARIADIC, 1 << TYPE_I64, import_loop},
    {"Scan", 8, 2, VARIADIC, 1 << TYPE_I64, import_batched_scan},
    {"Scan", 9, 1, VARIADIC, TYPES_ANY, import_scan},
    {0},
};
