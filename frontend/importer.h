// What the importer's files share. Operators on plain tensors need only operator.h.
#pragma once

#include "frontend/body.h"
#include "frontend/import.h"
#include "frontend/onnx_value.h"

// What is known of a Value from the sample.
typedef struct {
  const Tensor *tensor;
  const Region *checked_in; // where the run last compares it with `tensor`
  int64_t last_walk;        // of dependence_of that came by
} Sampled;

// A region that is being built has no owner yet to tell where it is.
typedef struct {
  Region *region;
  const Region *outer;
  bool must_loop; // it is the body of a loop that cannot be unrolled
} Nesting;

// One element of a value, which is a symbol within `region`.
typedef struct {
  Value *value;
  int64_t index;
  const Region *region;
  Extent extent;
} Measured;

typedef struct {
  Context *cx;
  Graph *graph;
  const Body *model;
  const ImportOptions *options;
  ExternalFiles external;
  VECTOR(Sampled) sampled;   // by value id
  VECTOR(Nesting) regions;   // every nested one, in order of opening
  VECTOR(Measured) measured; // in the order of their symbols
  Strings size_names;        // all that --bound may name
  int64_t walks;             // by dependence_of
  int64_t spent;             // nodes imported, counting each call and trip
  const char *unsupported;   // the refusal for missing operators, once it is needed
  const OnnxNode *current;   // the node that is being imported
  bool should_retry;         // the failure came from a node that has learned from it
  bool lacks_bound;          // the failure asks for a --bound
  // Of a training step.
  Values next_states;                 // as the nodes so far have left them
  Value *random_seed, *random_offset; // NULL until something draws
  int random_streams;
} Importer;

// Every Origin that the importer makes is the head of one of these.
typedef struct {
  Origin origin;
  OnnxNode *node;
} NodeOrigin;

// One import of one body.
typedef struct Scope {
  Importer *importer;
  const Body *body;
  const OnnxValue **values;  // by Definition.index
  const struct Scope *outer; // whose names a subgraph sees
  const CallSite *caller;    // whose attributes a function sees
  const char *prefix;        // keeps the names of calls and trips apart
  const char *module;        // of the node that it is imported for, or NULL
  int depth;
  bool is_branch;
  bool repeats; // it is within the body of a loop that stays a loop
} Scope;

struct CallSite {
  Importer *importer;
  const Scope *scope;
  OnnxNode *node;
  const char *name; // the node's, with the scope's prefix
  const char *module;
  const OnnxValue **inputs, **outputs;
};

// A graph attribute, with the scope that it was written in.
typedef struct {
  const Body *body;
  const Scope *scope;
} Subgraph;

typedef enum { AS_BRANCH, AS_TRIP, AS_LOOP_BODY } Role; // a trip is unrolled

// scope.c
OnnxValues import_model_body(Importer *importer, Builder *b, OnnxValues arguments);
// Builds with `b`, and returns the results. `trip` numbers the names of an unrolled trip, or is -1.
OnnxValues import_subgraph(Call *call, Subgraph subgraph, Builder *b, OnnxValues arguments,
                           int64_t trip, Role role);
const OnnxValue *scope_lookup(const Scope *scope, const char *name); // NULL for an omitted argument
const Tensor *initializer_tensor(Importer *importer, const Definition *definition,
                                 Strings *out_labels);
// Counts work that the size of the file does not bound against the limit on nodes.
void importer_spend(Importer *importer, int64_t nodes);

// A region may be built on trial. Discarding removes every trace of the regions opened since
// `importer->regions.count` was `mark`.
Builder region_open(Call *call);
void regions_discard(Importer *importer, int mark);
Nesting *nesting_of(const Importer *importer, const Region *region); // NULL for the graph's body
bool region_is_within(const Importer *importer, const Region *inner,
                      const Region *outer); // or is it
// Runs `work`, which builds only in regions that it opens. If it fails they are discarded, and the
// cause is returned; otherwise NULL.
const char *import_on_trial(Call *call, void (*work)(Context *, void *), void *argument);

// call.c
const char *input_name(const Call *call, int slot);
const OnnxValue *onnx_input(Call *call, int slot); // fails when absent
void set_onnx_output(Call *call, int slot, const OnnxValue *value);
const Definition *output_definition(const Call *call, int slot); // NULL when it has no name
bool output_is_consumed(const Call *call, int slot);             // by another node of the same body

// attributes.c
Subgraph attribute_subgraph(Call *call, const char *name);

// inputs.c
OnnxValues import_inputs(Importer *importer);
const Tensor *sample_of_input(Importer *importer, const Value *input);

// states.c
void import_weights(Importer *importer); // as parameters, those that a step changes
void forget_next_states(Importer *importer);
void yield_states(Importer *importer, Builder *b, Values *results);

// pin.c

// What keeps a value from being a constant. Each member is one example, or NULL.
typedef struct {
  const Value *input;
  const Value *state; // of a training step
  const Symbol *size;
  const Value *trip;   // a parameter of a loop that might be unrolled
  const Node *control; // a branch or a loop that might be folded away
  // The same two, where that has proved impossible.
  const Value *lasting_trip;
  const Node *lasting_control;
} Dependence;

Dependence dependence_of(Importer *importer, Value *value);
// Whether known_value is worth asking: it gives the value, or fails in order to unroll a loop.
bool can_be_known(Call *call, Value *value);
// As known_input, for any value. `need` is a clause that says why it must be known.
const Tensor *known_value(Call *call, Value *value, const char *need);

// sizes/measure.c
const char *size_name(Context *cx, const char *tensor_name); // fit to be typed after --bound
const char *output_size_name(const Call *call, int slot);
int64_t bound_for(Importer *importer, const char *name); // NO_CEILING without a flag
_Noreturn void refuse_unbounded(Importer *importer, const char *cause, const char *name,
                                bool offers_sample);
void refuse_unused_bounds(const Importer *importer);
void forget_removed_measures(Importer *importer);
// What is measured inside a region counts as its largest where the call builds, outside it.
Extent extent_seen_from(const Call *call, Extent extent);
bool extent_is_known_in(const Importer *importer, Extent extent, const Region *region);
