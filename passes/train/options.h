// What a training step is asked to be.
#pragma once

#include "base/words.h"

typedef enum { LOSS_NONE, LOSS_CROSS_ENTROPY, LOSS_MSE, LOSS_BCE, LOSS_GIVEN } Loss;
typedef enum { OPTIMIZER_SGD, OPTIMIZER_ADAMW } OptimizerKind;

typedef enum { PARALLEL_NONE, PARALLEL_MPI, PARALLEL_NCCL } Parallel;

// A number that has a default of its own for each optimizer.
typedef struct {
  bool is_given;
  double value;
} Hyperparameter;

static inline double hyperparameter_or(Hyperparameter number, double fallback) {
  return number.is_given ? number.value : fallback;
}

// The zero value asks for inference.
typedef struct {
  Loss loss;
  OptimizerKind optimizer;
  Hyperparameter learning_rate, momentum, weight_decay, betas[2], epsilon;
  Hyperparameter clip_norm; // of all the gradients together
  int64_t accumulate;       // how many runs make one update; 0 stands for 1
  bool initializes;
  int64_t seed; // of the weights, if it initializes them
  Parallel parallel;
} TrainingOptions;
