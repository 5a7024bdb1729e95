// What the suites of the IR and the planner share: a context for each test, and seeded tensors.
#pragma once

#include "ir/build.h"
#include "ir/evaluate.h"

#include <criterion/criterion.h>

typedef struct {
  uint64_t state;
} Random;

static inline int64_t random_below(Random *random, int64_t limit) {
  uint64_t z = random->state += 0x9e3779b97f4a7c15U;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
  z = (z ^ z >> 27) * 0x94d049bb133111ebU;
  return (int64_t)((z ^ z >> 31) % (uint64_t)limit);
}

static inline Shape random_permutation(Random *random, int rank) {
  Shape permutation = permutation_identity(rank);
  for (int i = 1; i < rank; i++)
    permutation =
        shape_permute(permutation, permutation_moving(rank, i, (int)random_below(random, i + 1)));
  return permutation;
}

// Elements between -1 and 1.
static inline const Tensor *random_tensor(Context *cx, Random *random, Shape shape) {
  const Tensor *tensor = tensor_new(cx, TYPE_F32, shape);
  for (int64_t i = 0; i < tensor_count(tensor); i++)
    ((float *)tensor->data)[i] = (float)random_below(random, 2001) / 1000 - 1;
  return tensor;
}

// A builder for the body of a new graph in a new context, which builder_done destroys.
static inline Builder builder_new(void) {
  Graph *graph = graph_new(context_create(), "test");
  return (Builder){graph, graph->body};
}

static inline void builder_done(const Builder *b) { context_destroy(b->graph->cx); }

static inline Value *add_input(Builder *b, const char *name, Shape shape) {
  Value *input = region_add_parameter(b->graph, b->region, TYPE_F32, shape);
  input->name = name;
  return input;
}

static inline Extent add_dimension(Builder *b, const char *name, int64_t least, int64_t largest) {
  Graph *graph = b->graph;
  if (!graph->symbols) graph->symbols = symbols_new(graph->cx);
  return symbols_add(graph->symbols, SYMBOL_DIMENSION, name, least, largest)->extent;
}
