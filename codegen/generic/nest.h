// A loop nest under construction. Its parallel loops become a grid on CUDA and pieces for the
// threads on the CPU; whatever is written inside them is the same text for both.
#pragma once

#include "codegen/generic/generic.h"
#include "codegen/late.h"

typedef struct {
  const char *declaration, *argument; // "const float *x0", and its address in the run
} NestOperand;

typedef struct {
  Context *cx;
  Emitter *emitter;
  const Step *step;
  bool on_cuda;
  bool holds_lengths;     // its kernel cannot add late sizes, so its launch is given whole ones
  const char *index_type; // 32 bits where they suffice, since 64-bit division is slow on a GPU
  Text body;
  VECTOR(NestOperand) operands;
  Extents sizes; // n0, n1, ... On CUDA they are among the operands too
  Text late;     // statements that add late sizes to the operands, before the body
  int variable_count;
  Extent pieces;
  Shape domain; // of nest_open_rows
} Nest;

Nest nest_begin(Emitter *emitter, const Step *step);
// Closes whatever is open, defines the nest and calls it. `work` is roughly how many operations it
// does, which decides whether threads are worth waking.
void nest_finish(Nest *n, Extent work);
// On CUDA: closes and defines it as a function of its operands, and returns that function's name.
const char *nest_define(Nest *n, const char *before);

// map.c
enum { MAP_QUAD = 4 }; // the elements that a CUDA thread takes, where they are aligned
void map_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out);
Nest map_nest(Emitter *e, const Step *step); // all but its nest_finish

// These declare operands, before any loop is opened. Inputs are x0, x1, ... and the output is y.
const char *nest_input(Nest *n, int slot);
const char *nest_output(Nest *n);
const char *nest_fault(Nest *n);
const char *nest_arguments(const Nest *n); // their addresses, with commas between
// Has the kernel add a late size to a variable before all else, unless its number is 0.
void nest_add_late(Nest *n, const char *variable, int number);
// A literal, or for an extent that varies the name of an argument. It may be asked for at any time.
const char *nest_extent(Nest *n, Extent extent);
const char *nest_times(Nest *n, const char *index, Extent stride); // "i0 * 64", or "i0" for 1

// Opens parallel loops over `domain`, with an index for each axis: i0, i1, ...
void nest_open(Nest *n, Shape domain);
// The same in two halves. On the CPU the last axis is a loop of its own that can be vectorised, and
// what is written between the halves runs once a row.
void nest_open_rows(Nest *n, Shape domain);
void nest_open_columns(Nest *n);
// Opens a loop that runs in order, unless the extent is 1.
void nest_open_serial(Nest *n, const char *index, Extent extent);
void nest_close_to(Nest *n, int indent);
// "flat / 64 % 8": one row-major digit of `flat`.
const char *nest_digit(Nest *n, Shape shape, int axis, const char *flat);

// "i0 * 64 + i1", for axes [first, end) of the layout, whose indices count from `letter`0.
const char *nest_offset(Nest *n, char letter, const Layout *layout, int first, int end);
const char *nest_sum(const Nest *n, const char *a, const char *b); // leaves out a "0"
// "pointer[i0 * 64 + i1]", over all axes.
const char *nest_element(Nest *n, const char *pointer, const Layout *layout);
// Permutes layouts of one shape into `order` and merges what axes it can.
void arrange_layouts(Layout *layouts, int count, Shape order);
// The axis whose elements are nearest to each other; -1 if there is only one element.
int innermost_axis(const Layout *layout);
// Checks an index against `fault`, and returns the offset that it picks along an axis.
const char *nest_pick(Nest *n, const char *index, const Layout *layout, int axis);

// A reduction's layouts, permuted so that the kept axes come first and the reduced ones after them.
// The axis along which neighbours are best read is the last of its group.
typedef struct {
  Layout *layouts; // the inputs', then the output's
  Shape kept, reduced;
  bool neighbours_are_terms; // of one result
} ReductionLayouts;
ReductionLayouts reduction_layouts(Context *cx, const Step *step);

// Scalars. Half-precision values are computed with as floats.
const char *value_type(DType type);
DType total_type(DType type, ScalarOp combine); // what a running total of that type is kept in
const char *nest_variable(Nest *n, DType type, const char *value); // a constant; returns its name
const char *print_load(const Nest *n, DType type, const char *element);
void nest_store(Nest *n, DType type, const char *element, const char *value);
const char *print_operation(const Nest *n, ScalarOp op, DType type, const char *const operands[3]);
// element = combine(element, update), both as they are stored.
void nest_combine_into(Nest *n, ScalarOp combine, DType type, const char *element,
                       const char *update);
// The uint64_t by which the step's sort orders an element, least first.
const char *print_sort_key(const Nest *n, const char *element);
// Computes the expression of the step's node from its inputs' elements, and returns the result.
const char *nest_expression(Nest *n, const char *const *elements);
