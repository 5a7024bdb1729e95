// The list of rules, and the order in which recognition runs them.
#include "passes/fuse/fuse.h"
#include "passes/fuse/rule.h"

const char *const *fuse_rule_names(Context *cx) {
  (void)cx;
  static const char *const names[] = {"batchnorm", "lstm",     "gru",      "attention",   "softmax",
                                      "layernorm", "rmsnorm",  "sigmoid",  "silu",        "gelu",
                                      "hardswish", "epilogue", "prologue", "elementwise", NULL};
  return names;
}

// Small composites come first, because cells and attention are made of them. Folding comes last,
// because it would hide attention's scale in a copy of the weights.
void fuse_recognise(Graph *graph, const Target *target) {
  (void)target; // what it has no kernel for is decomposed again, into a regular form
  Recogniser recogniser = {.graph = graph};
  recognise_activations(&recogniser);
  recognise_norms(&recogniser);
  recognise_attention(&recogniser);
  recognise_layers(&recogniser, CELL_LSTM);
  recognise_layers(&recogniser, CELL_GRU);
  near_misses_report(&recogniser);
  fold_batch_norms(graph);
}
