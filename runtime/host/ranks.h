// The processes that share each batch of a training step.
#pragma once

typedef struct {
  int own, count;
} AcRanks;
