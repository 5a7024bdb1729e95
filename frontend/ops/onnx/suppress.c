// NonMaxSuppression. Each round, every class of every image picks its best remaining box and drops
// those that overlap it, until none has a box left. A round is three passes over the scores, all of
// which vectorise, so time grows with the boxes kept times the candidates, and memory with the
// scores alone.
#include "frontend/ops/onnx/select.h"

#include <math.h>

enum { SLOT_BOXES, SLOT_SCORES, SLOT_LIMIT, SLOT_OVERLAP, SLOT_THRESHOLD };
enum { LOW, HIGH = LOW + 2, AREA = HIGH + 2, MEMBERS }; // of a box, with a low and a high an axis

// From [batch, boxes, 4] to [batch, MEMBERS, boxes].
static Value *box_members(Call *call, Value *given) {
  Builder *b = call->b;
  bool centered = attribute_within(call, "center_point_box", 0, 0, 1);
  Value *members[MEMBERS], *sides[2];
  for (int i = 0; i < 2; i++) {
    Value *first = build_pick(b, given, 2, i), *second = build_pick(b, given, 2, 2 + i);
    if (centered) second = scaled_by(b, second, 0.5);
    members[LOW + i] = build_binary(b, centered ? OP_SUB : OP_MIN, first, second);
    members[HIGH + i] = build_binary(b, centered ? OP_ADD : OP_MAX, first, second);
    sides[i] = sub(b, members[HIGH + i], members[LOW + i]);
  }
  members[AREA] = mul(b, sides[0], sides[1]);
  return build_stack(b, (Values){members, MEMBERS}, 1);
}

// Of every box with each class's `chosen` one [batch, classes, 1].
static Value *intersection_over_union(Builder *b, Value *boxes, Value *chosen) {
  Value *item = build_iota(b, 3, 0, extent_of(boxes, 0));
  Value *picked = build_gather(b, boxes, 0, VALUES(item, build_iota(b, 3, 2, MEMBERS), chosen));
  Value *every[MEMBERS], *one[MEMBERS], *shared = NULL;
  for (int i = 0; i < MEMBERS; i++) {
    every[i] = build_narrow(b, boxes, 1, i, 1);
    one[i] = build_narrow(b, picked, 2, i, 1);
  }
  for (int i = 0; i < 2; i++) {
    Value *low = build_binary(b, OP_MAX, every[LOW + i], one[LOW + i]);
    Value *high = build_binary(b, OP_MIN, every[HIGH + i], one[HIGH + i]);
    Value *side = build_unary(b, OP_RELU, sub(b, high, low));
    shared = shared ? mul(b, shared, side) : side;
  }
  return divide(b, shared, sub(b, add(b, every[AREA], one[AREA]), shared));
}

typedef struct {
  Value *boxes;  // [batch, MEMBERS, boxes]
  Value *scores; // [batch, classes, boxes]; minus infinity for a box that is out
  Value *overlap, *limit;
} Contest;

// The picks as int32 [batch, classes, rounds], with -1 for none.
static Value *pick_boxes(Builder *b, const Contest *contest, Extent rounds) {
  Value *out = like(b, contest->scores, -INFINITY), *none = build_number(b, TYPE_I32, -1);
  Value *numbers = build_cast(b, build_iota(b, 3, 2, extent_of(contest->scores, 2)), TYPE_I32);
  Value *starts = less(b, integer(b, 0), contest->limit);
  Values states = VALUES(starts, integer(b, 0), contest->scores);

  Builder body = builder_nested(b), *in = &body;
  state_parameter(in, starts);
  Value *done = offset_by(in, state_parameter(in, states.items[1]), 1);
  Value *left = state_parameter(in, contest->scores);
  Value *peak = build_reduce(in, OP_MAX, left, axis_bit(2)), *found = less(in, out, peak);
  // A choice here would make the load of a number conditional, which does not vectorise.
  Value *barred = scaled_by(in, build_cast(in, less(in, left, peak), TYPE_I32), INT32_MAX);
  Value *best = build_reduce(in, OP_MIN, build_binary(in, OP_BIT_OR, numbers, barred), axis_bit(2));
  Value *too_near = less(in, contest->overlap, intersection_over_union(in, contest->boxes, best));
  left = choose(in, build_binary(in, OP_BIT_OR, too_near, equal(in, numbers, best)), out, left);
  Value *goes_on = both(in, any_true(in, found), less(in, done, contest->limit));
  build_yield(in, VALUES(goes_on, done, left, build_pick(in, choose(in, found, best, none), 2, 0)));

  LoopAttributes loop = {.trips = rounds, .states = states.count, .conditional = true};
  Values results = build_loop(b, loop, states, body.region);
  Value *reached = less(b, build_iota(b, 3, 2, rounds), results.items[1]);
  return choose(b, reached, build_move_axis(b, results.items[3], 0, 2), none);
}

// The boxes that pass the threshold in some class, which are usually few.
static Value *candidates(Call *call, Value *scores, Value *threshold) {
  Builder *b = call->b;
  Value *passes = build_reduce(b, OP_MAX, less(b, threshold, scores), axes_between(0, 2));
  return positions_of_true(call, flattened(b, passes), "candidates");
}

static void import_non_max_suppression(Call *call) {
  Builder *b = call->b;
  Value *scores = require_type(call->cx, "scores", ranked_input(call, SLOT_SCORES, "scores", 3, 3),
                               TYPES_FLOAT);
  const Extent classes = extent_of(scores, 1);
  const Extent count =
      require_extent(call, "the number of boxes", extent_of(scores, 2), 0, INT32_MAX);
  Value *boxes =
      conform_shape(call, "boxes", input(call, SLOT_BOXES), SHAPE(extent_of(scores, 0), count, 4));
  Value *limit = scalar_input(call, SLOT_LIMIT, "max_output_boxes_per_class");
  limit = limit ? build_cast(b, limit, TYPE_I64) : integer(b, 0);
  const Extent *known_limit = value_extents(call->cx, limit);
  const Extent most = known_limit ? extent_max(*known_limit, 0) : count;
  if (most == 0 || shape_count(scores->shape) == 0) {
    set_output(call, 0, build_filled(b, TYPE_I64, SHAPE(0, 3), 0));
    return;
  }
  Value *overlap = scalar_input(call, SLOT_OVERLAP, "iou_threshold");
  Value *threshold = scalar_input(call, SLOT_THRESHOLD, "score_threshold");
  Value *numbers =
      threshold && measures_sizes(call, 1) ? candidates(call, scores, threshold) : NULL;
  if (numbers) {
    boxes = take(b, boxes, 1, numbers);
    scores = take(b, scores, 2, numbers);
  }
  Value *out = like(b, scores, -INFINITY);
  scores = choose(b, less(b, threshold ? threshold : out, scores), scores, out);
  Contest contest = {box_members(call, boxes), scores, overlap ? overlap : like(b, boxes, 0),
                     limit};
  const Extent rounds = extent_min(extent_of(scores, 2), most);
  Value *picks = flattened(b, pick_boxes(b, &contest, rounds));

  Selection kept = select_true(call, at_most(b, like(b, picks, 0), picks), 1, 0);
  Value *list = divide(b, kept.positions, size_value(b, rounds));
  Value *item = divide(b, list, size_value(b, classes));
  Value *category = build_binary(b, OP_REM, list, size_value(b, classes));
  Value *box = build_cast(b, take(b, picks, 0, kept.positions), TYPE_I64);
  if (numbers) box = take(b, numbers, 0, box);
  set_selected_output(call, 0, build_stack(b, VALUES(item, category, box), 1), 0, &kept);
}

const Operator suppress_operators[] = {
    {"NonMaxSuppression", 10, 2, 5, TYPES_FLOAT, import_non_max_suppression},
    {0},
};
