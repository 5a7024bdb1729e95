// What the importer's files share. Operators on plain tensors need only operator.h.
#pragma once

#include "frontend/body.h"
#include "frontend/import.h"
#include "frontend/onnx_value.h"

// What is known of a Value from the sample.
typedef struct {
  const Tensor *tensor;
  const Region *checked_in; // where the run last compares it with `tensor`
} Sampled;

typedef struct {
  Context *cx;
  Graph *graph;
  const Body *model;
  const ImportOptions *options;
  ExternalFiles external;
  VECTOR(Sampled) sampled;  // by value id
  VECTOR(Region *) regions; // every nested one, in order of opening
  int64_t spent;            // nodes imported, counting each call and trip
  const char *unsupported;  // the refusal for missing operators, once it is needed
  const OnnxNode *current;  // the node that is being imported
  bool should_retry;        // the failure came from a node that is now marked decides_a_shape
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
// Counts work that the size of the file does not bound against the limit on nodes.
void importer_spend(Importer *importer, int64_t nodes);

// A region may be built on trial. Discarding removes every trace of the regions opened since
// `importer->regions.count` was `mark`.
Builder region_open(Call *call);
void regions_discard(Importer *importer, int mark);
// Runs `work`, which builds only in regions that it opens. If it fails they are discarded, and the
// cause is returned; otherwise NULL.
const char *import_on_trial(Call *call, void (*work)(Context *, void *), void *argument);

// call.c
const char *input_name(const Call *call, int slot);
const OnnxValue *onnx_input(Call *call, int slot); // fails when absent
void set_onnx_output(Call *call, int slot, const OnnxValue *value);
const Definition *output_definition(const Call *call, int slot); // NULL when it has no name
bool output_is_consumed(const Call *call, int slot);

// attributes.c
Subgraph attribute_subgraph(Call *call, const char *name);

// inputs.c
OnnxValues import_inputs(Importer *importer);
const Tensor *sample_of_input(Importer *importer, const Value *input);

// pin.c. As known_input, for any value. `need` is a clause that says why it must be known.
const Tensor *known_value(Call *call, Value *value, const char *need);
