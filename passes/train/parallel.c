// Data parallelism. Each rank runs this same step on its share of a batch. Before anything is
// updated they agree on whether the step is sound, and take the mean of their gradients and running
// statistics, so their states stay equal to the bit.
#include "passes/train/update.h"

#include <stdlib.h>

// Small tensors travel together, since each exchange has a latency. A bucket holds its tensors
// until the last is made, so it is kept far smaller than a model.
enum { BUCKET_BYTES = 1 << 20 };

typedef struct {
  Value **value;
  int made_at, number;
} Member;
typedef VECTOR(Member) Members;

static Value *build_all_reduce(Builder *b, Value *x) {
  return build_node(b, PRIM_ALL_REDUCE, &(Attributes){0}, VALUES(x)).items[0];
}

static Value *flattened(Builder *b, Value *x, DType type) {
  return build_reshape(b, build_cast(b, x, type), SHAPE(shape_count(x->shape)));
}

// The part of a vector from `start` on, in the type and shape of `original`.
static Value *restored(Builder *b, Value *bucket, int64_t start, const Value *original) {
  Value *part = build_narrow(b, bucket, 0, start, shape_count(original->shape));
  return build_cast(b, build_reshape(b, part, original->shape), original->type);
}

Value *ranks_agree(Update *u, Value **loss, Value *is_sound) {
  Builder *b = &u->b;
  Value *failed = choose(b, is_sound, build_number(b, TYPE_F64, 0), build_number(b, TYPE_F64, 1));
  Value *own =
      build_concat(b, VALUES(flattened(b, *loss, TYPE_F64), flattened(b, failed, TYPE_F64)), 0);
  Value *means = build_all_reduce(b, own);
  *loss = restored(b, means, 0, *loss);
  Value *failures = restored(b, means, 1, failed);
  return at_most(b, failures, like(b, failures, 0));
}

static DType carrier_of(Member member) {
  return (*member.value)->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
}

static int64_t count_of(Member member) { return shape_largest_count((*member.value)->shape); }
static int64_t bytes_of(Member member) { return count_of(member) * dtype_size(carrier_of(member)); }

static void exchange(Update *u, Members bucket, int number) {
  Context *cx = u->graph->cx;
  Origin *origin = NEW(cx, Origin);
  *origin = (Origin){pool_format(cx, "bucket.%d", number), "AllReduce"};
  Builder b = u->b;
  b.origins = (Origins){0};
  PUSH(cx, &b.origins, origin);
  Values parts = {0};
  for (int i = 0; i < bucket.count; i++)
    PUSH(cx, &parts, flattened(&b, *bucket.items[i].value, carrier_of(bucket.items[i])));
  Value *means =
      build_all_reduce(&b, parts.count > 1 ? build_concat(&b, parts, 0) : parts.items[0]);
  int64_t start = 0;
  for (int i = 0; i < bucket.count; start += count_of(bucket.items[i++]))
    *bucket.items[i].value = restored(&b, means, start, *bucket.items[i].value);
}

static int earlier_first(const void *a, const void *b) {
  const Member *x = a, *y = b;
  return x->made_at != y->made_at ? x->made_at - y->made_at : x->number - y->number;
}

static void sort_by_birth(const Graph *graph, Members members) {
  int *places = NEW_ARRAY(graph->cx, int, graph->node_count), place = 0;
  FOR_EACH_NODE (node, graph->body) places[node->id] = ++place;
  for (int i = 0; i < members.count; i++) {
    const Node *maker = value_root(*members.items[i].value)->producer;
    members.items[i].made_at = maker ? places[maker->id] : 0;
    members.items[i].number = i;
  }
  qsort(members.items, (size_t)members.count, sizeof(Member), earlier_first);
}

// Each rank has rows of its own in an embedding's gradient, so that travels as a whole table.
static Members list_members(Update *u, WeightGradients gradients) {
  const Graph *graph = u->graph;
  Members members = {0};
  for (int i = 0; i < gradients.count; i++) {
    Gradient *gradient = &gradients.items[i].gradient;
    const Value *weight = update_state(u, gradients.items[i].state);
    update_turn_to(u, weight);
    *gradient = (Gradient){build_dense_gradient(&u->b, weight, gradient)};
    PUSH(graph->cx, &members, (Member){&gradient->dense});
  }
  update_turn_to(u, NULL);
  for (int i = 0; i < graph->states.count; i++) {
    Value **next = &u->results.items[graph->states.items[i].result];
    if (graph->states.items[i].role == STATE_STATISTIC && *next != update_state(u, i))
      PUSH(graph->cx, &members, (Member){next});
  }
  sort_by_birth(graph, members);
  return members;
}

// A tensor that would fill a bucket goes alone, in place, and the small ones around it stay
// together.
void ranks_average(Update *u, WeightGradients gradients) {
  const Members members = list_members(u, gradients);
  Members bucket = {0};
  int64_t bytes = 0;
  int number = 0;
  for (Member *member = members.items; member < members.items + members.count; member++) {
    if (!count_of(*member)) continue;
    if (bytes_of(*member) > BUCKET_BYTES / 2) {
      exchange(u, (Members){member, 1}, number++);
      continue;
    }
    if (bucket.count && (bytes + bytes_of(*member) > BUCKET_BYTES ||
                         carrier_of(*member) != carrier_of(bucket.items[0]))) {
      exchange(u, bucket, number++);
      bucket.count = 0;
      bytes = 0;
    }
    PUSH(u->graph->cx, &bucket, *member);
    bytes += bytes_of(*member);
  }
  if (bucket.count) exchange(u, bucket, number);
}
