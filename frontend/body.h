// A model's graphs and functions, studied once: which nodes matter, in what order, and what each
// one calls. A body may then be imported many times, for each call or each unrolled trip.
#pragma once

#include "frontend/operator.h"
#include "frontend/wire.h"

enum { OLDEST_OPSET = 6, NEWEST_OPSET = 26 };
enum { MAX_NESTING = 64 }; // of subgraphs and function calls together

typedef struct Body Body;
typedef struct Function Function;

typedef struct {
  const NodeProto *proto;
  const char *name;   // its first output's where it has none
  const char *place;  // "node 'conv1' (Conv)"
  const char *module; // or NULL
  const Operator *op; // one of these two, unless it is unsupported
  Function *function;
  Body **subgraphs; // for each attribute, its graph or NULL
  Strings reads;    // its inputs, then what its subgraphs capture
  enum { STEP_DEAD, STEP_LIVE, STEP_VISITING, STEP_ORDERED } state;

  // What importing an If, Loop or Scan has taught.
  bool decides_a_shape; // so it must not be left to run time
  const char *obstacle; // why it could not stay a loop, the last time
} Step;

// A name that a body defines: as a parameter, an initializer or a node's output.
typedef struct {
  const char *name;
  int index;
  Step *producer;
  const TensorProto *dense;
  const SparseTensorProto *sparse;
  const struct Item *weight; // the initializer, once something has read it
  bool is_live;
  bool is_result;
  bool is_operand;  // of a node of this body, or an output of the model
  bool is_consumed; // by more than the outputs of the model
} Definition;

struct Body {
  int opset; // of the default domain; 0 when none is imported
  Table definitions;
  Strings parameters, results;
  VECTOR(const ValueInfoProto *) declared; // for each parameter, unless it is a function's
  VECTOR(Step *) steps;                    // the live ones, each after those it reads
  Strings captures;                        // the names that it takes from around it
  int64_t size;                            // in nodes, with each call expanded
  bool lacks_operator;                     // outside of subgraphs, which may never be imported
};

struct Function {
  const FunctionProto *proto;
  AttributeProtos defaults;
  Body *body; // NULL until something calls it
  bool is_being_studied, is_surveyed;
};

// The body of the model's graph. Fails on a cycle, on recursion, and past the limits.
Body *body_of_model(Context *cx, const ModelProto *model);
// Whether a result is just one of the parameters, at most through Identity nodes.
bool body_passes_through(const Body *body, int parameter, int result);

bool step_is_identity(const Step *step);
bool is_default_domain(const char *domain);

// The operators by name, from registry.c.
Table registry_create(Context *cx);
const Operator *registry_find(const Table *registry, const char *name, int opset);
const char *type_set_text(Context *cx, TypeSet types);
// The refusal that names every operator of the model that arenac lacks. Ask at most once.
const char *unsupported_operators_text(Context *cx, const Body *model);
