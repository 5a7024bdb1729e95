// Everything that the compiler knows of one primitive. A pass asks the descriptor, and names a
// primitive only in a pattern that is about that primitive.
//
// To add one, give it a line in primitives/list.def and a file beside that. It needs a name,
// `infer`, and either `decompose`, or `evaluate` and a kernel. Every other entry may be left out:
// the zero value is always safe, and merely keeps a pass away.
#pragma once

#include "ir/reach.h"
#include "ir/varying.h"

typedef struct {
  DType type;
  Shape shape;
} ValueType;
typedef VECTOR(ValueType) Signature;
typedef VECTOR(Band) Bands;

// A node seen as a product of matrices: each row of its result is `columns` sums of `terms` terms.
// The figures are those of the largest sizes.
typedef struct {
  int columns_axis;      // of output 0
  int weights_slot;      // the input that holds those columns' weights
  double terms;          // on average
  int64_t rounds;        // the rows come in so many products, each waiting for the one before
  unsigned reread_slots; // one bit each: inputs besides constants that every band reads in full
  bool on_bytes;         // it multiplies 8-bit integers, which is quicker
} ProductForm;

// Each element of a node's output as up to `count` elements of input 0, joined by one operation.
typedef struct {
  ScalarOp op;
  Extent count;
  bool averages; // and then divided by their number
} Combination;

// The loss's gradients around one node. Each has the type and shape of its value.
typedef struct {
  Value *const *of_outputs; // NULL for one that the loss does not depend on
  const bool *wanted;       // by input slot
  Value **of_inputs;        // to fill in; one left NULL is zero
} Gradients;

typedef struct {
  const char *name;
  int slots;    // the fixed number of input slots, or 0 where it varies
  int required; // how many of the first inputs must be present

  // Meaning

  // Checks the inputs and attributes, and lists the outputs.
  void (*infer)(Context *cx, const Node *node, Signature *out);
  // The one output. Where this is NULL or returns NULL, the decomposition is evaluated.
  const Tensor *(*evaluate)(Context *cx, const Node *node, const Tensor *const *inputs);
  Values (*decompose)(Builder *b, const Node *node);
  void (*print)(const Node *node, Text *out); // the attributes, each after a space
  const char *region_names[2];
  // What to tell the user if it fails a run.
  const char *(*fault)(Context *cx, const Node *node);
  bool has_effect;      // it stays even if nothing uses it
  bool has_expression;  // node_expression gives it
  bool elementwise;     // and output 0 is just that expression
  bool widens_codes;    // it is never folded on a tensor of 8-bit codes, which products can read
  bool slides_window;   // it reaches positions in the padding, past the bounds of its operands
  int moved_inputs;     // the output is elements of so many first inputs, unchanged; or ALL_INPUTS
  int first_index_slot; // the inputs from here on are indices into input 0; 0 for none
  // The outputs after the first are states carried along its axis 0, which start from the inputs
  // from here on; 0 for none.
  int first_state_slot;
  bool (*runs_backwards)(const Node *node); // along that axis
  bool only_picks; // it does no arithmetic: it compares its inputs' elements, or passes them on
  Combination (*combination)(const Node *node); // of a node without an expression
  // The axes of an input along which elements are mixed into one, so that no part of the axis is
  // independent of the rest.
  Axes (*mixed_axes)(const Node *node, int slot);

  // Sizes that vary

  // Passes every Extent among the attributes through `map`.
  void (*map_extents)(Attributes *as, const ExtentMap *map);
  // Requires of the sizes what `infer` could not decide.
  void (*require)(Builder *b, const Node *node);

  // Training

  // Builds the wanted gradients. Where this is NULL or returns false, having built nothing, the
  // node's decomposition is differentiated, and a node that has none is refused.
  bool (*gradient)(Builder *b, const Node *node, const Gradients *gradients);
  // The node's outputs once more, from nodes that also give what `gradient` needs kept, such as
  // a batch's statistics. It replaces a node that a gradient passes through. May return no values.
  Values (*for_training)(Builder *b, const Node *node);

  // Views

  // The output's layout over the input's bytes. False where no strides will do.
  bool (*view)(const Attributes *as, const Layout *input, Layout *out);
  // Of a view that keeps every element once: the attributes with which the same primitive undoes
  // it.
  Attributes (*invert)(const Node *node);
  // One view that does to the input of `inner` what both do. They are of one primitive.
  Value *(*merge)(Builder *b, const Node *inner, const Node *outer);

  // Tiling and recomputation

  Reach (*reach)(const Node *node, int axis, int slot); // may be UNSPLITTABLE for slot 0
  // As build_range, where a range needs other attributes than the whole.
  Values (*cut)(Builder *b, const Node *node, int axis, Range range, Values inputs);
  // Where output 0 is cut along `axis`: the axis of a later output that has the same positions;
  // SUMMED_OVER if the ranges' results add up to it; CARRIED_OVER if it is a state that each range
  // hands to the next; or UNSPLITTABLE, as all are without this.
  int (*output_axis)(const Node *node, int axis, int output);
  // For a node that can be cut along what it sums over. The other two are as `reach` and `cut`, for
  // an axis of the terms. The addend's reach is ALL_OF_IT.
  Summation (*summation)(Context *cx, const Node *node);
  Reach (*term_reach)(const Node *node, int axis, int slot);
  Values (*cut_terms)(Builder *b, const Node *node, int axis, Range range, Values inputs);
  Value *(*finish_sum)(Builder *b, const Node *node, Value *total);
  // What `term_reach` and `cut_terms` take for an input, where that is a value behind its views.
  Value *(*term_operand)(const Node *node, int axis, int slot);
  // A reduction as one over each row, which can be tiled, and one over those. May return NULL.
  Value *(*by_rows)(Builder *b, const Node *node);
  bool follows_trips; // its attributes are a Band, which moves with the loop around it
  bool fills_a_whole; // its output is one version of a tensor that is filled band by band

  // Memory

  bool needs_no_kernel; // besides views: the planner's copies and control steps do all its work
  bool updates_input;   // the output is input 0, changed in places
  // Where its last inputs lie within the output, one band each. They can be made there.
  Bands (*parts)(Context *cx, const Node *node);
  bool ignores_input_order; // it gains nothing if the output's axes lie as an input's do
  const Shape *(*output_order)(const Node *node); // the order of axes that the output must have
  const Shape *(*input_order)(const Node *node);  // the input's that makes the output row-major

  // Cost

  // Roughly how many operations go into one output element at most, where that is more than a few.
  int64_t (*depth)(const Node *node);
  ProductForm (*product)(const Node *node); // NULL unless it multiplies matrices
  // A product that takes (x, weights, bias, residual): where its attributes hold its activation.
  Activation *(*epilogue)(Attributes *as);
  bool cheap_to_repeat; // a pass or two over input 0
  bool merges_repeats;  // equal nodes become one; `print` must show all that tells two apart
  bool is_light; // little work on all of its input, as a stray node within a fusion's pattern is
} Descriptor;

enum { ALL_INPUTS = INT32_MAX };

const Descriptor *descriptor_of(Primitive primitive);
static inline const Descriptor *node_descriptor(const Node *node) {
  return descriptor_of(node->primitive);
}
static inline bool node_needs_kernel(const Node *node) {
  return !node_descriptor(node)->view && !node_descriptor(node)->needs_no_kernel;
}
const char *node_fault(Context *cx, const Node *node); // NULL if it cannot fail a run
// Both are for a view with `invert`: the layout of its input that gives its output `wanted`, false
// if there is none; and `y` rearranged as the view's output would have to be to give its input.
bool view_unapply(const Node *view, const Layout *wanted, Layout *out);
Value *build_view_inverse(Builder *b, const Node *view, Value *y);

#define PRIMITIVE(NAME, name) extern const Descriptor name##_descriptor;
#include "ir/primitives/list.def"
#undef PRIMITIVE

// For the descriptors' own use. The checks pass over an absent value, and `role` names it.
void signature_add(Context *cx, Signature *out, DType type, Shape shape);
void expect_type(Context *cx, const Value *value, DType type, const char *role);
void expect_float(Context *cx, const Value *value, const char *role);
void expect_shape(Context *cx, const Value *value, DType type, Shape shape, const char *role);
void expect_broadcast(Context *cx, const Value *value, Shape shape, const char *role);
void expect_axis(Context *cx, const Value *value, int axis);
Values values_of_one(Context *cx, Value *value);
// For a node that works along `as.along.axis`.
Axes axis_attributes_mixed(const Node *node, int slot);
void axis_attributes_print(const Node *node, Text *out);

// Half-precision values are too coarse for sums and variances, so a decomposition takes those in
// float32, and narrows its result to the node's type.
Value *build_widened(Builder *b, Value *x);
Values build_narrowed_result(Builder *b, const Node *node, Value *result);

// The elements in row-major order, and back, for evaluators that want plain arrays.
Scalar *tensor_to_scalars(Context *cx, const Tensor *tensor);
void tensor_from_scalars(const Tensor *tensor, const Scalar *scalars);
// The type that sums of `type` are kept in while they grow.
DType accumulator_type(DType type);
