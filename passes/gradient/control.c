#include "passes/gradient/sweep.h"

bool sweep_control(Sweep *s, Builder *b, Node *node) {
  (void)s, (void)b, (void)node;
  return false;
}
