// Attention that never holds the score matrix. Every operand may have any strides.
#ifndef ARENAC_RUNTIME_CPU_ATTENTION_H
#define ARENAC_RUNTIME_CPU_ATTENTION_H

#include "runtime/abi/run.h"
#include "runtime/cpu/operands.h"

// Y [queries, width] = softmax(Q [queries, depth] x K [keys, depth] transposed * scale + mask) x
// V [keys, width]
typedef struct {
  int64_t queries, keys, depth, width; // without keys, which alone may be zero, Y is zeros
  float scale;
  bool causal;    // query i sees only the keys up to past + i
  bool zero_nan;  // a query whose softmax is NaN gets zeros
  bool bool_mask; // the mask is bytes, of which 0 hides a key; otherwise it is floats
  int64_t past;
  int64_t window; // if it is causal: how many of the latest such keys a query sees; 0 for all
  float cap;      // before any mask, a scaled score s becomes cap * tanh(s / cap); 0 for none
  AcStrides y, q, k, v, mask;
  AcBatch batch; // for Y, Q, K, V and the mask
  // Each thread at work holds (depth + width) rows of min(AC_SPAN, queries in whole vectors)
  // floats.
  int threads;
} AcAttention;

// The mask may be NULL, and Y may be Q.
void ac_attention(AcRun *run, const AcAttention *attention, float *y, const float *q,
                  const float *k, const float *v, const void *mask, void *workspace);

// The gradients by Q, K and V, for each item of the batch.
typedef struct {
  // Its Y is the gradient by Y, and its queries may be zero too. It has no past, window or cap.
  // Each of its threads holds ac_attention_gradient_room floats.
  AcAttention attention;
  int64_t dq, dk, dv; // the strides of their rows, whose elements are adjacent
  AcBatch batch;      // for those three
} AcAttentionGradient;

static inline int64_t ac_attention_gradient_room(int64_t queries, int64_t keys, int64_t depth,
                                                 int64_t width) {
  int64_t span = ac_min(AC_SPAN, ac_round_up(queries, 16));
  depth = ac_round_up(depth, 16), width = ac_round_up(width, 16);
  return 2 * span * (keys + depth + width) + keys * depth;
}

// The mask may be NULL, and dq may be Q or dy.
void ac_attention_gradient(AcRun *run, const AcAttentionGradient *gradient, float *dq, float *dk,
                           float *dv, const float *q, const float *k, const float *v,
                           const void *mask, const float *dy, void *workspace);

#endif
