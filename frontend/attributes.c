// The attributes of the node being imported. Within a function, one may refer to an attribute of
// the call, which may in turn be left to the function's default.
#include "frontend/importer.h"
#include "frontend/tensors.h"

#include <string.h>

#define KIND(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name
typedef Onnx__AttributeProto__AttributeType Kind;

typedef struct {
  const AttributeProto *proto; // NULL when absent
  Subgraph subgraph;
} Attribute;

static Attribute find_default(const Function *function, const char *name) {
  for (int i = 0; function && i < function->defaults.count; i++)
    if (strcmp(or_empty(function->defaults.items[i]->name), name) == 0)
      return (Attribute){function->defaults.items[i]};
  return (Attribute){0};
}

static Attribute find(const CallSite *site, const char *name) {
  const NodeProto *file_node = site->node->proto;
  for (size_t i = 0; i < file_node->n_attribute; i++) {
    const AttributeProto *proto = file_node->attribute[i];
    if (strcmp(or_empty(proto->name), name) != 0) continue;
    if (!*or_empty(proto->ref_attr_name))
      return (Attribute){proto, {site->node->subgraphs[i], site->scope}};
    if (!site->scope->caller) break;
    Attribute passed = find(site->scope->caller, proto->ref_attr_name);
    if (passed.proto) return passed;
  }
  return find_default(site->node->function, name);
}

// The oldest files leave the kind to be told from the field that is set.
static Kind kind_of(const AttributeProto *proto) {
  if (proto->type != KIND(UNDEFINED)) return proto->type;
  if (proto->has_f) return KIND(FLOAT);
  if (proto->has_i) return KIND(INT);
  if (proto->has_s) return KIND(STRING);
  if (proto->t) return KIND(TENSOR);
  if (proto->g) return KIND(GRAPH);
  if (proto->n_floats) return KIND(FLOATS);
  return proto->n_strings ? KIND(STRINGS) : KIND(INTS);
}

static const char *kind_text(Kind kind) {
  switch (kind) {
  case KIND(FLOAT): return "a float";
  case KIND(INT): return "an integer";
  case KIND(STRING): return "a string";
  case KIND(TENSOR): return "a tensor";
  case KIND(GRAPH): return "a graph";
  case KIND(FLOATS): return "a list of floats";
  case KIND(INTS): return "a list of integers";
  case KIND(STRINGS): return "a list of strings";
  default: return "something else";
  }
}

static bool is_list(Kind kind) {
  return kind == KIND(FLOATS) || kind == KIND(INTS) || kind == KIND(STRINGS);
}

static const AttributeProto *find_of_kind(Call *call, const char *name, Kind kind) {
  const AttributeProto *proto = find(call->site, name).proto;
  if (!proto || kind_of(proto) == kind) return proto;
  // Python's helpers have to guess the kind of an empty list.
  bool is_empty = !proto->n_floats && !proto->n_ints && !proto->n_strings;
  if (is_list(kind) && is_list(kind_of(proto)) && is_empty) return proto;
  fail(call->cx, "its attribute '%s' is %s, and should be %s", name, kind_text(kind_of(proto)),
       kind_text(kind));
}

bool has_attribute(const Call *call, const char *name) { return find(call->site, name).proto; }

void require_attribute(Call *call, const char *name) {
  if (!has_attribute(call, name))
    fail(call->cx, "its attribute '%s' is required, and is missing", name);
}

int64_t attribute_int(Call *call, const char *name, int64_t fallback) {
  const AttributeProto *proto = find_of_kind(call, name, KIND(INT));
  return proto ? proto->i : fallback;
}

double attribute_float(Call *call, const char *name, double fallback) {
  const AttributeProto *proto = find_of_kind(call, name, KIND(FLOAT));
  return proto ? proto->f : fallback;
}

const char *attribute_string(Call *call, const char *name, const char *fallback) {
  const AttributeProto *proto = find_of_kind(call, name, KIND(STRING));
  return proto ? wire_string(call->cx, (Bytes){proto->s.data, proto->s.len}) : fallback;
}

const Tensor *attribute_tensor(Call *call, const char *name) {
  ExternalFiles *external = &call->site->importer->external;
  const AttributeProto *proto = find(call->site, name).proto;
  if (!proto) return NULL;
  if (proto->t) return tensor_from_proto(call->cx, external, proto->t);
  if (proto->sparse_tensor) return tensor_from_sparse(call->cx, external, proto->sparse_tensor);
  fail(call->cx, "its attribute '%s' holds no tensor", name);
}

void set_attribute_output(Call *call, int slot, const char *name) {
  const AttributeProto *proto = find(call->site, name).proto;
  ExternalFiles *external = &call->site->importer->external;
  if (proto && proto->t && holds_nibbles(proto->t))
    set_onnx_output(call, slot, nibbles_from_proto(call->b->graph, external, proto->t));
  else
    set_output(call, slot, build_constant(call->b, attribute_tensor(call, name)));
}

// A forest's lists have millions of entries, so each is allocated once, at its size.

Ints attribute_ints(Call *call, const char *name) {
  const AttributeProto *proto = find_of_kind(call, name, KIND(INTS));
  int count = proto ? (int)proto->n_ints : 0;
  Ints list = {NEW_ARRAY(call->cx, int64_t, count), count, count};
  for (int i = 0; i < count; i++) list.items[i] = proto->ints[i];
  return list;
}

Floats attribute_floats(Call *call, const char *name) {
  const AttributeProto *proto = find_of_kind(call, name, KIND(FLOATS));
  int count = proto ? (int)proto->n_floats : 0;
  Floats list = {NEW_ARRAY(call->cx, double, count), count, count};
  for (int i = 0; i < count; i++) list.items[i] = proto->floats[i];
  return list;
}

Strings attribute_strings(Call *call, const char *name) {
  const AttributeProto *proto = find_of_kind(call, name, KIND(STRINGS));
  int count = proto ? (int)proto->n_strings : 0;
  Strings list = {NEW_ARRAY(call->cx, const char *, count), count, count};
  for (int i = 0; i < count; i++)
    list.items[i] = wire_string(call->cx, (Bytes){proto->strings[i].data, proto->strings[i].len});
  return list;
}

Subgraph attribute_subgraph(Call *call, const char *name) {
  require_attribute(call, name);
  Subgraph subgraph = find(call->site, name).subgraph;
  if (!subgraph.body) fail(call->cx, "its attribute '%s' holds no graph", name);
  return subgraph;
}
