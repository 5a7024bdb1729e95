// If, Loop and Scan. A branch whose condition is known is imported in place, and the other is never
// looked at. Results that differ in size pass through a Room. Loop and Scan only arrange their
// operands for iterate.c.
#include "frontend/flags.h"
#include "frontend/iterate.h"
#include "frontend/sizes/element.h"
#include "frontend/sizes/room.h"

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

static void add_in_room(Call *call, Branch branches[2], int slot, Room *out_room) {
  Value *results[2];
  for (int i = 0; i < 2; i++)
    results[i] = onnx_value_exact(branches[i].outputs.items[slot])->tensor;
  *out_room = room_for(call, output_definition(call, slot)->name, results[0]->shape);
  room_widen(call, out_room, results[1]->shape);
  for (int i = 0; i < 2; i++) {
    Call inside = *call;
    inside.b = &branches[i].b;
    room_pack(&inside, out_room, results[i], &branches[i].results);
  }
}

// Adds one output to the results of both branches. False if they disagree on its type or rank, or
// on its size where a known condition would spare measuring that.
static bool join_output(Call *call, Branch branches[2], int slot, Room *out_room) {
  const OnnxValue **first = &branches[0].outputs.items[slot],
                  **second = &branches[1].outputs.items[slot];
  if (!output_definition(call, slot)->is_operand) {
    widen_stand_in(call, first, *second);
    widen_stand_in(call, second, *first);
  }
  const bool has_flag = (*first)->is_set || (*second)->is_set;
  if (onnx_values_alike(*first, *second)) {
    for (int i = 0; i < 2; i++) add_result(call, &branches[i], slot, has_flag);
    return true;
  }
  if (has_flag || !differ_only_in_size(*first, *second) || can_be_known(call, input(call, 0)))
    return false;
  add_in_room(call, branches, slot, out_room);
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

// A branch for a rare case often asks whether some selection is empty, which a bound can settle.
static const char *empty_size_advice(Call *call, Value *condition) {
  const Symbol *size = dependence_of(call->site->importer, condition).size;
  if (!size || size->kind != SYMBOL_MEASURED || size->least > 0) return "";
  return pool_format(call->cx, " (if '%s' is always 0, say so with %s)", size->name,
                     flag_text(call->cx, "--bound", size->name, "0"));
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
    if (importer->lacks_bound && !can_be_known(call, condition)) fail(cx, "%s", cause);
    return pool_format(cx, "its %s cannot be compiled (%s), so its condition must be known",
                       branch_name(i == 0), cause);
  }
  Room *rooms = NEW_ARRAY(cx, Room, call->output_count);
  for (int slot = 0; slot < call->output_count; slot++) {
    if (!wants_output(call, slot) || join_output(call, branches, slot, &rooms[slot])) continue;
    const char *need = pool_format(
        cx, "its branches give %s and %s%s, so its condition must be known",
        onnx_value_text(cx, branches[0].outputs.items[slot]),
        onnx_value_text(cx, branches[1].outputs.items[slot]), empty_size_advice(call, condition));
    regions_discard(importer, mark);
    return need;
  }
  for (int i = 0; i < 2; i++) build_yield(&branches[i].b, branches[i].results);
  Values outputs = build_if(call->b, condition, branches[0].b.region, branches[1].b.region);
  for (int slot = 0; slot < call->output_count; slot++)
    if (rooms[slot].axes)
      set_output(call, slot, room_unpack(call, &rooms[slot], &outputs));
    else if (wants_output(call, slot))
      set_onnx_output(call, slot, take_output(cx, branches, slot, &outputs));
  return NULL;
}

// A condition on sizes is a constant where their ranges decide it.
static Value *decided(Call *call, Value *condition) {
  Extent truth;
  if (!element_is_formula(call, (Element){condition}, &truth) || extent_varies(truth))
    return condition;
  return build_number(call->b, TYPE_BOOL, truth == 1);
}

static void import_if(Call *call) {
  Value *condition = scalar_from(call->b, input(call, 0), TYPE_BOOL, "its condition");
  const Tensor *known = decided(call, condition)->constant;
  if (!known) {
    const char *need = call->site->node->decides_a_shape && can_be_known(call, condition)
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
  iteration.condition =
      has_input(call, CONDITION)
          ? decided(call, scalar_from(b, input(call, CONDITION), TYPE_BOOL, "its condition"))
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

// Conforms the values to it.
static Extent common_extent(Call *call, Values values, int axis, const char *what) {
  Context *cx = call->cx;
  Extent common = 0;
  for (int i = 0; i < values.count; i++) {
    const Shape *shape = &values.items[i]->shape;
    if (shape->rank <= axis)
      fail(cx, "its input of shape %s has no %s", shape_text(cx, *shape), what);
    const Extent own = shape->dims[axis];
    if (i)
      build_require_equal(call->b, common, own, "its inputs differ in %s: %s and %s", what,
                          extent_text(cx, common), extent_text(cx, own));
    common = i ? extent_preferred(common, own) : own;
  }
  for (int i = 0; i < values.count; i++)
    values.items[i] = build_conform_axis(call->b, values.items[i], axis, common);
  return common;
}

// Scans along axis 0. Returns the last states, then the stacks, of which unwanted ones are NULL.
static Values scan(Call *call, Values states, Values scanned, const int64_t *directions) {
  Context *cx = call->cx;
  Builder *b = call->b;
  const Extent length = common_extent(call, scanned, 0, "sequence length");
  Iteration iteration = {call, attribute_subgraph(call, "body"),
                         .limit = build_extent(b, TYPE_I64, length),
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

static Values scan_member(Call *call, Values operands, int count, int64_t member, Extent length) {
  Context *cx = call->cx;
  Builder *b = call->b;
  const Extent longest = operands.items[operands.count - 1]->shape.dims[1];
  const char *cause = pool_format(cx, "the sequence length %s is outside 0 to %s",
                                  extent_text(cx, length), extent_text(cx, longest));
  build_require_at_most(b, 0, length, "%s", cause);
  build_require_at_most(b, length, longest, "%s", cause);
  Values states = {0}, scanned = {0};
  for (int i = 0; i < operands.count; i++) {
    Value *x = build_pick(b, operands.items[i], 0, member);
    if (i < operands.count - count)
      PUSH(cx, &states, x);
    else
      PUSH(cx, &scanned, build_narrow(b, x, 0, 0, length));
  }
  Values outputs = scan(call, states, scanned, attribute_each(call, "directions", count));
  for (int i = states.count; i < outputs.count && length != longest; i++) {
    Value *y = outputs.items[i];
    if (!y) continue;
    Value *zeros =
        build_filled(b, y->type, shape_with(y->shape, 0, extent_sub(longest, length)), 0);
    outputs.items[i] = build_concat(b, VALUES(y, zeros), 0);
  }
  return outputs;
}

static void import_batched_scan(Call *call) {
  Context *cx = call->cx;
  Values operands = {0};
  for (int i = 1; i < call->input_count; i++) PUSH(cx, &operands, input(call, i));
  int count = scanned_count(call, operands.count);
  const Extent batch_size = common_extent(call, operands, 0, "batch size");
  if (extent_varies(batch_size))
    fail(cx, "its batch size, %s, must be fixed before opset 9", extent_text(cx, batch_size));
  const int64_t batch = extent_number(batch_size);
  Values scanned = {operands.items + operands.count - count, count, 0};
  const Extent longest = common_extent(call, scanned, 1, "sequence length");
  const Value *lengths = optional_input(call, 0);
  if (lengths && shape_count(lengths->shape) != batch_size)
    fail(cx, "it has %s sequence lengths for a batch of %lld",
         extent_text(cx, shape_count(lengths->shape)), (long long)batch);
  importer_spend(call->site->importer, batch);

  Values *members = NEW_ARRAY(cx, Values, call->output_count);
  for (int64_t member = 0; member < batch; member++) {
    const Extent length = lengths ? input_extent(call, 0, (int)member, 0, longest) : longest;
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
