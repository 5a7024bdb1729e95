// The Graph IR: pure values in SSA form, whose shapes are known as extents. It knows nothing of
// memory.
//
// A region lists its nodes in an order that defines values before their uses, and may use the
// values of the regions around it. Constants belong to no region. Nodes are made by ir/build.h.
#pragma once

#include "base/text.h"
#include "ir/primitive.h"
#include "ir/tensor.h"

typedef struct Node Node;
typedef struct Region Region;

typedef VECTOR(Value *) Values;
#define VALUES(...) ((Values){(Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})), 0})

// An ONNX node, for speaking to the user in the model's own names.
typedef struct {
  const char *name; // its first output's where it has none
  const char *op_type;
  const char *module; // the model's own, such as "encoder.layer.0.attention", or NULL
} Origin;
typedef VECTOR(const Origin *) Origins;

typedef struct Use {
  Node *node;
  int slot;
  struct Use *previous, *next;
} Use;

// The model's tensors that a value stands for without being any of them: the initializers that a
// constant was computed from, or the tensor that a value is a piece or a repetition of.
typedef struct {
  VECTOR(const char *) tensors;
  const char *part;      // which piece of a weight, such as "[0:64]", or NULL
  const char *role;      // which piece of another tensor, such as "the halo of ", or NULL
  const Band *band;      // where tiling computes exactly these rows of the first tensor, or NULL
  const Node *joined_by; // the folded concatenation that it is the result of, or NULL
} Lineage;

// What holds for a list of indices at every size: the one at position p lies from
// (p * scale + low) / divisor to (p * scale + high) / divisor, both rounded down.
typedef struct {
  int64_t scale, divisor, low, high;
} Course;

struct Value {
  int id;
  const char *name; // the ONNX tensor with exactly these elements, or NULL
  DType type;
  Shape shape;
  const Tensor *constant; // its elements, when they are known
  Node *producer;         // NULL for a constant or a parameter
  Region *parameter_of;
  int slot; // among the producer's outputs or the region's parameters
  Use *first_use, *last_use;
  int use_count;
  const Lineage *lineage;  // or NULL
  const Tensor *unrounded; // of a folded half-precision constant: in float32; or NULL
  const Course *course;    // or NULL
};

// The part of a training step that a node belongs to. A repeat keeps that of its original.
typedef enum { PHASE_FORWARD, PHASE_BACKWARD, PHASE_UPDATE } Phase;

struct Node {
  int id;
  Primitive primitive;
  Attributes as;
  Values inputs, outputs; // change inputs only through node_set_input
  Use *uses;              // one for each input
  Region *regions[2];
  Region *parent; // NULL once removed
  Node *previous, *next;
  Node *next_measure; // in its region's list of them
  Origins origins;    // the ONNX nodes that it does the work of
  const char *rule;   // the last rule or pass that made it; NULL for the importer
  Phase phase;
};

// What the sizes must satisfy for some nodes to make sense, where that could not be proved. It is
// tested as its region is entered, or else as soon as the last of its symbols has been measured.
// A run that fails it ends there.
typedef struct {
  Extent left, right;
  bool equal;          // or else left <= right
  const char *message; // the cause, after the place of the node that asks for it
} Requirement;
typedef VECTOR(Requirement) Requirements;

struct Region {
  Node *owner; // NULL for the graph's body
  Values parameters;
  Requirements requirements;
  Node *measures;     // in no order
  Node *first, *last; // `last` is the yield, once the region is finished
};

// An output of the model. One whose size depends on the data is held at its upper bound, and
// another result of the body, an int64 scalar, says how much of one axis is filled.
typedef struct {
  const char *name;
  int result;
  int extent_result; // -1 for a static size
  int extent_axis;
} GraphOutput;

typedef enum {
  STATE_CARRIED,   // by --state
  STATE_WEIGHT,    // an initializer that is trained
  STATE_STATISTIC, // one that moves without a gradient, as a batch norm's running mean does
  STATE_OPTIMIZER, // a moment, an accumulated gradient, or the count of steps
  STATE_SETTING,   // such as the learning rate: the host writes it, and a run only reads it
} StateRole;

// A result of the body that becomes one of its parameters in the next run. They share their bytes.
// The parameter's name is the state's in a checkpoint. Only a carried one is among the outputs.
typedef struct {
  int input, result;
  StateRole role;
  const Tensor *initial; // in the parameter's shape; NULL for zeros
  // The parameter is the model's tensor transposed by this, into the order that kernels read
  // fastest. The rank is 0 where it is not.
  Shape order;
  // The dimension that is the parameter's axis 0, if the result has another extent there, which the
  // dimension then takes for the next run. NULL for a state that keeps its shape.
  const Symbol *length;
} GraphState;

// A tensor of the model's file, even one that was folded, is another's second name or is not used.
typedef struct {
  const char *name;
  const Origin *maker; // NULL for an input, an initializer or a loop's parameter
  const Value *value;  // as imported; NULL if it is unused or no tensor
} FileTensor;

typedef struct Remark Remark;

typedef struct {
  Context *cx;
  const char *name;
  Region *body;     // its parameters are the model's inputs
  Symbols *symbols; // NULL where nothing varies
  VECTOR(GraphOutput) outputs;
  VECTOR(GraphState) states;
  uint64_t fingerprint;        // of the file's weights, by which a saved state knows its model
  bool has_last_only;          // --last has cut an output short
  int value_count, node_count; // ids are dense and never reused
  int64_t folded_bytes;        // allocated by constant folding so far
  VECTOR(Remark *) remarks;
  VECTOR(FileTensor) file_tensors;
} Graph;

// Safe against removing the current node.
#define FOR_EACH_NODE(node, region)                                                                \
  for (Node *node = (region)->first, *node##_next; (node) && (node##_next = (node)->next, true);   \
       (node) = node##_next)
#define FOR_EACH_USE(use, value) for (Use *use = (value)->first_use; use; (use) = (use)->next)

Graph *graph_new(Context *cx, const char *name);
Value *graph_constant(Graph *graph, const Tensor *tensor);
// A copy that shares only tensors, names and origins with the original.
Graph *graph_clone(const Graph *graph);
const GraphState *graph_state_of_input(const Graph *graph, int input); // both NULL for none
const GraphState *graph_state_of_result(const Graph *graph, int result);
const GraphState *graph_state_of_value(const Graph *graph, const Value *value);
// A new parameter of the body, which is returned. This fills in the state's `input`, and fails if
// the name is taken.
Value *graph_add_state(Graph *graph, const char *name, DType type, Shape shape, GraphState state);
// What a dimension is in the next run, if it is a state's length. Otherwise the dimension itself.
Extent graph_next_length(const Graph *graph, const Symbol *dimension);
bool graph_carries(const Graph *graph); // whether it has a state by --state
bool graph_grows(const Graph *graph);   // whether such a state has a length
// Of the carried states, or of those among them that grow along `length`.
int64_t graph_carried_bytes(const Graph *graph, const Symbol *length_or_null);
// What one more position adds to those states; 0 for a dimension that is no length.
int64_t graph_position_bytes(const Graph *graph, const Symbol *length);
bool graph_trains(const Graph *graph); // whether it has a weight among its states
Region *region_new(Graph *graph);
Value *region_add_parameter(Graph *graph, Region *region, DType type, Shape shape);
static inline Values region_results(const Region *region) { return region->last->inputs; }

typedef VECTOR(Node *) Nodes;
// Every node as it stands now, each before those of its regions. A pass that rewrites as it walks
// skips the ones that it has since removed, whose `parent` is NULL.
Nodes graph_nodes(Graph *graph);

static inline Value *node_input(const Node *node, int slot) { return node->inputs.items[slot]; }
static inline Value *node_output(const Node *node, int slot) { return node->outputs.items[slot]; }
// Regions are the graph's own structure, so these two primitives concern every pass.
static inline bool node_is_yield(const Node *node) { return node->primitive == PRIM_YIELD; }
static inline bool node_is_loop(const Node *node) { return node->primitive == PRIM_LOOP; }
// How many of a loop's first inputs, parameters, results and outputs are states; 0 for other nodes.
static inline int loop_states(const Node *node) {
  return node_is_loop(node) ? node->as.loop.states : 0;
}
// The operation of a map that applies just one to its inputs in order, as every map does until
// elementwise fusion; OP_NONE for any other node, and for NULL.
ScalarOp node_scalar_op(const Node *node);
const char *node_name(const Node *node);               // of its first origin
const char *value_name(const Value *value);            // its own, or else its producer's
const char *node_title(Context *cx, const Node *node); // "conv1 + bn1 + relu1", unescaped
const char *node_place(Context *cx, const Node *node); // "node 'conv1' (Conv)", for messages
const char *node_module(const Node *node);             // of its first origin with one, or NULL
Region *value_region(const Value *value);              // NULL for a constant
int64_t value_bytes(const Value *value);               // at the largest sizes
bool value_is_result(const Value *value);              // of the graph or of a region
Node *value_only_user(const Value *value);             // NULL unless one node makes all its uses
// Whether its elements are all one known number. It is then a constant, or a prefix of one.
bool value_is_number(const Value *value, double *out);
// A constant whose shape would vary, such as the positions 0 to length - 1, is a slice from the
// start of the constant at the largest sizes. This gives that constant, a constant itself, or else
// NULL.
Value *value_at_largest(const Value *value);

// A root is a value with bytes of its own: a constant, a graph input, a loop's state, or the output
// of any node but a view. Every other value borrows its lender's bytes under other strides.
Value *value_lender(const Value *value); // NULL for a root
Value *value_root(const Value *value);
// The layout of `value` within the root behind its views, supposing that to be row-major.
Layout value_likely_layout(const Value *value);
bool value_is_state(const Value *value); // a loop's parameter that is carried between trips

// Records that `value` was made from `sources`, and returns it. Sources that are NULL or have no
// name in the model are passed over. Folding does this itself; a pass that computes a constant's
// elements by hand calls it, so that the weight keeps its initializer's name.
Value *value_derive(Context *cx, Value *value, Values sources);
void value_derive_folded(Context *cx, Value *result, const Node *node);
// The same for a piece of one source: of a weight, of any other tensor, and a band of its rows.
void value_derive_part(Context *cx, Value *value, Value *source, const char *part);
void value_derive_piece(Context *cx, Value *value, Value *source, const char *role);
void value_derive_band(Context *cx, Value *value, Value *source, Band band);
// An operator often ends in a reshape or a transpose, which takes its output's name. This has the
// root behind it stand for that tensor too, since the view may be merged away.
void graph_derive_nameless_roots(Graph *graph);
// What a plan calls a constant: "conv1.weight", "W_ih+W_hh" or "fc.weight[0:64]". NULL for one that
// owes nothing to a named tensor.
const char *weight_name(Context *cx, const Value *constant);
// The nearest value with a name or a lineage, back through views and loops' states, or else the
// furthest.
const Value *value_known_as(const Value *value);
// What a sentence calls a value: "x", "part of x", "a band of x" or "a result of conv1".
const char *value_phrase(Context *cx, const Value *value);

// Of a map or a reduction: what it computes, and the shape that its inputs broadcast to.
const Expression *node_expression(const Node *node);
Shape node_domain(Context *cx, const Node *node);
// Whether a convolution has no more than a bias fused into it.
bool conv_is_plain(const Node *node);
bool weight_gradient_has_prologue(const Node *node);
// The layout of a view's result, given its input's. False for a reshape that needs a copy.
bool view_apply(const Node *view, const Layout *input, Layout *out);

// Where a band lies within `whole` on one trip. view_apply gives a slide's first.
Layout band_layout(const Band *band, const Layout *whole, Extent trip);

// How a gather or scatter walks its operands.
typedef struct {
  int first_slot, count; // of the index inputs
  int axis;              // the first that they index
  Shape indices;         // what they broadcast to
  Shape domain;          // the data's shape, with that in place of the indexed axes
} Indexing;
Indexing node_indexing(Context *cx, const Node *node);
// Operands' layouts over the domain. The data's stands still along the indices' axes.
Layout indexing_data_layout(const Indexing *indexing, const Layout *data);
Layout indexing_index_layout(const Indexing *indexing, const Layout *index);

// For the builder.
Value *node_add_output(Graph *graph, Node *node, DType type, Shape shape);
void region_insert(Region *region, Node *node, Node *before_or_null);

void node_set_input(Node *node, int slot, Value *value);
void node_move_before(Node *node, Node *anchor);
// Redirects every use. A nameless `replacement` takes over the name.
void value_replace(Value *value, Value *replacement);
void node_remove(Node *node); // its outputs must be unused
// Removes `node` if nothing uses it, and then whatever only it used.
void node_remove_if_dead(Graph *graph, Node *node);
void graph_remove_dead(Graph *graph);
void origins_add(Context *cx, Origins *origins, Origins more); // skips those it has
// The values from outside `node` that it reads, in its regions too. May repeat one. A node that
// mentions a measured symbol reads the result of its measure.
Values node_reads(Context *cx, const Node *node);
// Restores the order of a region after rewrites, moving as little as it can. Fails on a cycle.
void region_sort(Graph *graph, Region *region);

void graph_print(Graph *graph, Text *out);
// What a pass has decided, to be printed after each value that is defined and after each node.
typedef struct {
  const void *state;
  void (*value)(const void *state, const Value *value, Text *out);
  void (*node)(const void *state, const Node *node, Text *out);
} Annotator;
void graph_print_annotated(Graph *graph, const Annotator *annotator_or_null, Text *out);
// Fails on any broken invariant, blaming `after`, the pass that ran last.
void graph_verify(Graph *graph, const char *after);
