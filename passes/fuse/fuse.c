// The list of rules, and the order in which recognition runs them.
#include "passes/fuse/fuse.h"
#include "passes/fuse/rule.h"

#include <string.h>

static const struct {
  const char *name, *title;
} rules[] = {
    {"batchnorm", "folds a batch norm into the weights of the convolution or matmul before it"},
    {"lstm", "makes one step of the unrolled cells of an LSTM layer"},
    {"gru", "makes one step of the unrolled cells of a GRU layer"},
    {"attention", "makes one step of softmax(Q K' * scale + mask) V, which never holds the scores"},
    {"rotary", "makes one loop of a rotary embedding, with no concatenation of its halves"},
    {"softmax", "finds exp(x - max) / sum along one axis"},
    {"layernorm", "finds (x - mean) / sqrt(variance + epsilon) over the last axes"},
    {"rmsnorm", "finds x / sqrt(mean(x * x) + epsilon) over the last axes"},
    {"sigmoid", "finds 1 / (1 + exp(-x))"},
    {"silu", "finds x * sigmoid(x)"},
    {"gelu", "finds GELU, in its erf and tanh forms"},
    {"hardswish", "finds x * clip(x + 3, 0, 6) / 6"},
    {"integers", "computes on quantised tensors' codes, with no floats between"},
    {"weights", "has a product read quantised or half-precision weights as they are stored"},
    {"epilogue", "has a convolution or matmul do the bias, residual and activation after it"},
    {"prologue", "has a convolution do the scale, shift and activation before it"},
    {"elementwise", "makes one loop of a chain of elementwise operators"},
};

const char *const *fuse_rule_names(Context *cx) {
  const char **names = NEW_ARRAY(cx, const char *, COUNT_OF(rules) + 1);
  for (int i = 0; i < COUNT_OF(rules); i++) names[i] = rules[i].name;
  return names;
}

const char *fuse_rule_title(const char *name) {
  for (int i = 0; i < COUNT_OF(rules); i++)
    if (!strcmp(rules[i].name, name)) return rules[i].title;
  return NULL;
}

// Small composites come first, because cells and attention are made of them. Folding comes last,
// because it would hide attention's scale in a copy of the weights.
void fuse_recognise(Graph *graph, const Target *target) {
  (void)target; // what it has no kernel for is decomposed again, into a regular form
  Recogniser recogniser = {.graph = graph};
  recognise_activations(&recogniser);
  recognise_norms(&recogniser);
  recognise_rotations(&recogniser);
  recognise_attention(&recogniser);
  recognise_layers(&recogniser, CELL_LSTM);
  recognise_layers(&recogniser, CELL_GRU);
  rules_report_near_misses(&recogniser);
  fold_batch_norms(graph);
  graph_remove_dead(graph); // such as the prefixes of constants that a rewrite has folded further
}
