// A model's graphs and functions, studied once: which nodes matter, in what order, and what each
// one calls. A body may then be imported many times, for each call or each unrolled trip.
#pragma once

#include "frontend/domain.h"
#include "frontend/wire.h"

enum { MAX_NESTING = 64 }; // of subgraphs and function calls together

typedef struct Body Body;
typedef struct Function Function;

typedef struct {
  const NodeProto *proto;
  const char *name;     // its first output's where it has none
  const char *place;    // "node 'conv1' (Conv)"
  const char *module;   // or NULL
  const Domain *domain; // NULL for one that arenac does not know
  int opset;            // of that domain, as the file declares it
  const Operator *op;   // one of these two, unless it is unsupported
  Function *function;
  Body **subgraphs; // for each attribute, its graph or NULL
  Strings reads;    // its inputs, then what its subgraphs capture
  enum { NODE_DEAD, NODE_LIVE, NODE_VISITING, NODE_ORDERED } state;

  // What importing an If, Loop or Scan has taught.
  bool decides_a_shape; // so it must not be left to run time
  bool cannot_unroll;   // the data decides when it stops
  const char *obstacle; // why it could not stay a loop, the last time
} OnnxNode;

// What a tensor is to a training step: any of these, or none.
typedef unsigned Purposes;
enum {
  PURPOSE_DATA = 1,      // its elements flow into the result
  PURPOSE_STATISTIC = 2, // a batch norm's running mean or variance
  PURPOSE_MOVING = 4,    // of one in training mode
  PURPOSE_VARIANCE = 8,
};

// A name that a body defines: as a parameter, an initializer or a node's output.
typedef struct {
  const char *name;
  int index;
  OnnxNode *producer;
  const TensorProto *dense;
  const SparseTensorProto *sparse;
  const struct OnnxValue *weight; // the initializer, once something has read it
  bool is_live;
  bool is_result;
  bool is_operand;  // of a node of this body, or an output of the model
  bool is_read;     // by more than the results of this body
  bool is_consumed; // by more than the outputs of the model
  Purposes purposes;
  bool is_trained;
} Definition;

// The opsets that a model or a function imports.
typedef struct {
  Onnx__OperatorSetIdProto *const *imports;
  size_t count;
} Opsets;

struct Body {
  Opsets opsets;
  Table definitions;
  Strings names; // of the definitions, in order
  Strings parameters, results;
  VECTOR(const ValueInfoProto *) declared; // for each parameter, unless it is a function's
  VECTOR(OnnxNode *) nodes;                // the live ones, each after those it reads
  Strings captures;                        // the names that it takes from around it
  int64_t size;                            // in nodes, with each call expanded
  bool lacks_operator;                     // outside of subgraphs, which may never be imported
  bool has_purposes;
};

struct Function {
  const FunctionProto *proto;
  AttributeProtos defaults;
  Body *body; // NULL until something calls it
  bool is_being_studied, is_surveyed;
};

// The body of the model's graph. Fails on a cycle, on recursion, and past the limits.
// `results`, unless there are none, take the place of its outputs.
Body *body_of_model(Context *cx, const ModelProto *model, Strings results);
// Whether a result is just one of the parameters, at most through Identity nodes.
bool body_passes_through(const Body *body, int parameter, int result);

bool is_identity(const OnnxNode *node);
// What to tell the user when a node fails in an opset that is too old; NULL for any other node.
const char *old_opset_advice(Context *cx, const OnnxNode *node);

// From unsupported.c: the refusal that names every operator that arenac lacks. Ask at most once.
const char *unsupported_operators_text(Context *cx, const Body *model);
