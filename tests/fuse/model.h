// Small models for the fusion tests, and the check that every one of them goes through.
#pragma once

#include "ir/build.h"

#include <criterion/criterion.h>

// A model under construction. Every operation below is one named ONNX node with a named result.
typedef struct Model {
  Context *cx;
  Builder builder;
  DType type;       // of inputs, weights and numbers; a model may change it
  uint64_t numbers; // random state for elements, the same in every copy of the model
  uint64_t choices; // random state for the order of operands; 0 keeps them as written
  bool is_ranged;   // see `ranged`
  Values results;
  int count;
  const char *next_name;
  // Sees each node's result, and may give another value in its place.
  Value *(*intercept)(struct Model *m, Value *result);
  void *intercept_state;
} Model;

// Builds a model, one of whose spellings `variant` selects.
typedef void Spelling(Model *m, const void *variant);

typedef struct {
  const void *variant;
  const char *disabled;
  double tolerance;                 // 0 for that of float32
  bool bare_kernels;                // the target's fast kernels take no epilogue or prologue
  bool may_differ;                  // ranged, it need not fuse as it does pinned
  void (*afterwards)(Graph *graph); // a further pass for the ranged model; it may change types
} Trial;

// Fuses the model and checks that its results, and every tensor that kept its name, are unchanged.
// It does so again with nodes and commutative operands in seeded random orders, the last time after
// simplifying, and checks that the counts are the same. If the model has ranged dimensions, it is
// then fused with those, must fare as well, and is checked at several sizes. Returns the fused
// graph of the model as written and pinned.
Graph *fuse_checked(Spelling *spelling, Trial trial);
#define FUSE(spelling, ...) fuse_checked(spelling, (Trial){__VA_ARGS__})
// The same check, in the one order that `seed` picks, and after simplifying. Odd seeds are ranged.
Graph *fuse_once(Spelling *spelling, const void *variant, uint64_t seed);
// Only the check with ranged dimensions, after simplifying. NULL if the model has none.
Graph *fuse_at_several_sizes(Spelling *spelling, Trial trial);
#define FUSE_RANGED(spelling, ...) fuse_at_several_sizes(spelling, (Trial){__VA_ARGS__})
Graph *model_build(Spelling *spelling, const void *variant);
Graph *model_build_ranged(Spelling *spelling, const void *variant);
void model_release(Graph *graph); // needed only for what its context defers
void model_fuse(Graph *graph, bool bare_kernels);

int64_t fusions(const Graph *graph, const char *rule);
int count_nodes(Graph *graph, Primitive primitive);
int count_steps(Graph *graph); // nodes but for views, yields and work on sizes alone
Node *find_node(Graph *graph, Primitive primitive);
bool remarked(const Graph *graph, const char *part_of_a_line);
#define EXPECT_REMARK(graph, text) cr_expect(remarked(graph, text), "no remark has '%s'", text)

Builder *op(Model *m, const char *op_type); // starts an ONNX node
Value *named(Model *m, Value *result);      // ends one
// Just `largest` in a pinned model, and else the dimension of that name.
Extent ranged_from(Model *m, const char *name, int64_t least, int64_t largest);
static inline Extent ranged(Model *m, const char *name, int64_t largest) {
  return ranged_from(m, name, 0, largest);
}
Value *model_input(Model *m, Shape shape);
Value *flags(Model *m, Shape shape); // a bool input whose first row is all false
Value *weight(Model *m, Shape shape);
Value *number(Model *m, double x);
void output(Model *m, Value *value);

Value *unary(Model *m, ScalarOp operation, Value *x);
Value *binary(Model *m, ScalarOp operation, Value *x, Value *y);
Value *ternary(Model *m, ScalarOp operation, Value *x, Value *y, Value *z);
Value *matmul(Model *m, Value *x, Value *y);
Value *conv(Model *m, Value *x, Value *weights, Value *bias); // square, padded to keep its size
Value *batch_norm(Model *m, Value *x);
Value *reshape(Model *m, Value *x, Shape shape);
Value *transpose(Model *m, Value *x, Shape permutation);
Value *narrow(Model *m, Value *x, int axis, Extent start, Extent extent);
Value *pick(Model *m, Value *x, int axis, int64_t position);
Value *concat(Model *m, Values parts, int axis);
Value *stack(Model *m, Values parts, int axis);

static inline Value *add(Model *m, Value *x, Value *y) { return binary(m, OP_ADD, x, y); }
static inline Value *sub(Model *m, Value *x, Value *y) { return binary(m, OP_SUB, x, y); }
static inline Value *mul(Model *m, Value *x, Value *y) { return binary(m, OP_MUL, x, y); }
static inline Value *plus(Model *m, Value *x, double y) { return add(m, x, number(m, y)); }
static inline Value *times(Model *m, Value *x, double y) { return mul(m, x, number(m, y)); }
static inline Value *over(Model *m, Value *x, double y) {
  return binary(m, OP_DIV, x, number(m, y));
}
