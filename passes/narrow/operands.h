// What the rules of this folder share: reading a float tensor as the codes that it came from.
#pragma once

#include "ir/narrow.h"
#include "ir/remark.h"
#include "passes/fuse/rule.h"

#define INTEGERS_RULE "integers"

// How far from the model's own result, in codes, integers may be before they are rounded.
#define MOST_CODE_ERROR (1.0 / 16)

// The numbers that the codes of a whole tensor stand for.
typedef struct {
  DType type;
  double scale;  // positive and finite
  AcCodes codes; // which may be fewer than the type has, where a clamp has been folded in
} Grid;

typedef struct {
  Value *codes; // NULL where the tensor is not just a dequantisation of bytes on one known grid
  Grid grid;
} Coded;

bool is_dequantized(const Value *value);
// Of a quantize or a dequantize. False unless it has bytes, one known scale and one zero point.
bool read_grid(const Node *conversion, Grid *out);
Coded read_coded(const Value *numbers);
bool grids_agree(const Grid *a, const Grid *b); // in what a code means
int32_t grid_code_of(const Grid *grid, double number);
// If the node is a ReLU or clamps to known bounds, this narrows the grid's codes to do that.
bool grid_absorb_clamp(Grid *grid, const Node *node);
Value *build_grid_quantize(Builder *b, Value *numbers, const Grid *grid);

bool node_is_clamp(const Node *node);       // one that a grid can absorb
bool node_keeps_elements(const Node *node); // a reshape or a transpose
bool node_picks_largest(const Node *node);  // a pool or a reduction
bool node_is_plain_sum(const Node *node);   // a reduction that adds its one input
bool op_combines_codes(ScalarOp op);        // of two tensors

// A product's weights as a narrow product takes them. Only `codes` is there for halves.
typedef struct {
  Value *codes, *scale, *zero;
  int bits;
  int64_t block;
} NarrowWeights;

// Reads input `slot` of a matmul, a convolution or a recurrent layer. Returns why it is not narrow
// in a way that a product can take, or NULL.
const char *read_narrow_weights(Builder *b, const Node *product, int slot, NarrowWeights *out);
bool has_narrow_source(const Value *weights); // whether that is worth asking
const char *narrow_weights_text(Context *cx, const NarrowWeights *weights); // "int4 weights"
// Fills in a narrow product's inputs and attributes.
void give_weights(Builder *b, Primitive product, NarrowWeights weights, Value **inputs,
                  Quantization *quantization);

// sink.c: moves each dequantize past the nodes that only move elements, which then move codes.
void sink_dequantizations(Graph *graph);
void raise_quantizations(Graph *graph);                         // raise.c
void turn_weights_to_the_right(Graph *graph, const char *rule); // turn.c

// Each of these rewrites one node, if it can.
void make_integer_product(Graph *graph, Node *product); // products.c
// dynamic.c
void absorb_dynamic_scale(Graph *graph, Node *product);
void absorb_quantization(Graph *graph, const Target *target, Node *product);
void make_integer_arithmetic(Graph *graph, Node *quantize); // arithmetic.c

// lookup.c: the codes of `numbers` on a grid, by way of a table. Each may return NULL. The first
// adds to `work` the nodes that the table stands for, last first.
Value *build_lookup(Builder *b, Value *numbers, const Grid *grid, Nodes *work);
Value *build_integer_softmax(Builder *b, const Node *softmax, const Grid *grid);

// explain.c
void explain_narrow_move(Graph *graph, const Node *node);
void explain_floats(Graph *graph);
// Why a node's result is not read just by a quantize to one grid, or NULL.
const char *objection_to_reader(Context *cx, const Value *result);
