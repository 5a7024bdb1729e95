// The arrays that --epochs trains on. The first axis of the first counts the samples. They are read
// straight into the inputs, a batch at a time.
#pragma once

#include "runtime/exe/session.h"

typedef struct {
  AcMapping file;
  AcStoredTensor stored;
  int64_t rows; // of each sample; 0 if every step takes the whole array
} AcArray;

typedef struct {
  AcSession *session;
  AcArray *arrays; // by input
  int64_t count;
  int64_t batch, least_batch; // of one rank
} AcSamples;

// `samples` starts with its session alone, and is to be closed even if this fails.
bool ac_samples_open(AcSamples *samples);
void ac_samples_close(AcSamples *samples);

typedef struct {
  int64_t first, count; // places in the order of the epoch
  bool is_shuffled;
  uint64_t key;
} AcBatch;

bool ac_samples_load(AcSamples *samples, AcBatch batch);
