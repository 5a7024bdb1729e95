// Finds a node's module. The first of these that the node has decides:
//
//   PyTorch's metadata    ['', 'encoder', 'encoder.fc', 'linear_3']   encoder.fc
//   scopes in its name    /layer1/layer1.0/relu_2/Relu                layer1.0.relu
//                         StatefulPartitionedCall/net/dense/MatMul    net.dense
//   a weight's name       features.0.weight                           features.0
#include "frontend/modules.h"

#include "base/words.h"

#include <string.h>

#define DIGITS "0123456789"

static const char *unless_empty(const char *path) { return *path ? path : NULL; }

// `list` is Python's text for a list of strings: the modules, outermost first and each with its
// whole path, and then the operation.
static const char *from_metadata(Context *cx, const char *list) {
  const char *module = "", *last = "";
  for (const char *at = list; (at = strpbrk(at, "'\"")); at++) {
    char quote = *at++;
    Text string = text_new(cx);
    for (; *at != quote; at++) {
      if (*at == '\\') at++;
      if (!*at) return NULL;
      text_append(&string, at, 1);
    }
    module = last;
    last = text_string(&string);
  }
  return unless_empty(module);
}

// The length of `scope` without a suffix such as "_2".
static size_t length_before_count(const char *scope) {
  const char *mark = strrchr(scope, '_');
  bool is_count = mark && mark[1] && !mark[1 + strspn(mark + 1, DIGITS)];
  return is_count ? (size_t)(mark - scope) : strlen(scope);
}

// PyTorch spells a numbered child with its parent's name, as in "layer1/layer1.0".
static const char *without_parent(const char *scope, const char *parent) {
  if (!*parent || !starts_with(scope, parent)) return scope;
  const char *rest = scope + strlen(parent);
  return rest[0] == '.' && strspn(rest + 1, DIGITS) ? rest + 1 : scope;
}

static bool is_tensorflow_wrapper(const char *scope) {
  return starts_with(scope, "StatefulPartitionedCall") || starts_with(scope, "PartitionedCall");
}

static const char *join_scopes(Context *cx, const char *name) {
  // TensorFlow lists the names of the operations that it has fused, with semicolons between them.
  char *scope = pool_format(cx, "%.*s", (int)strcspn(name, ";"), name);
  const char *parent = "";
  Text path = text_new(cx);
  for (char *slash; (slash = strchr(scope, '/')); scope = slash + 1) {
    *slash = '\0';
    if (!*scope || is_tensorflow_wrapper(scope)) continue;
    text_print(&path, "%s%s", path.length ? "." : "", without_parent(scope, parent));
    parent = scope;
  }
  return text_string(&path);
}

// PyTorch, whose names start with a slash, calls the later uses of "relu" "relu_1", "relu_2" and so
// on. Only an earlier "relu" tells them from modules that really have such names.
static const char *from_scopes(Context *cx, Table *known, const char *name) {
  const char *path = join_scopes(cx, name);
  if (name[0] != '/') return unless_empty(path);
  const char *first_use = pool_format(cx, "%.*s", (int)length_before_count(path), path);
  if (table_get(known, first_use)) return unless_empty(first_use);
  table_set(cx, known, path, known);
  return unless_empty(path);
}

static const char *from_weight(Context *cx, const NodeProto *node) {
  for (size_t i = 0; i < node->n_input; i++) {
    const char *input = node->input[i];
    if (ends_with(input, ".weight") || ends_with(input, ".bias"))
      return unless_empty(pool_format(cx, "%.*s", (int)(strrchr(input, '.') - input), input));
  }
  return NULL;
}

const char *module_of_node(Context *cx, Table *known, const NodeProto *node, const char *name) {
  const char *list = wire_node_metadata(cx, node, "pkg.torch.onnx.name_scopes");
  if (list) return from_metadata(cx, list);
  return strchr(name, '/') ? from_scopes(cx, known, name) : from_weight(cx, node);
}
