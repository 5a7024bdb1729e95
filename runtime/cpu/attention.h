// Attention that never holds the score matrix. Every operand may have any strides.
#ifndef ARENAC_RUNTIME_CPU_ATTENTION_H
#define ARENAC_RUNTIME_CPU_ATTENTION_H

#include "runtime/abi/run.h"
#include "runtime/cpu/operands.h"

// What K or V holds. Codes have a scale for each key.
typedef enum { AC_KEYS_FLOAT32, AC_KEYS_FLOAT16, AC_KEYS_BFLOAT16, AC_KEYS_INT8 } AcKeyType;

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
  AcKeyType k_type, v_type;
  int64_t k_scales, v_scales; // their strides from key to key
  AcBatch scale_batch;        // for those two
  // Each thread takes `span` queries at a time, in whole vectors and up to AC_QUERY_SPAN, and holds
  // ac_attention_span_room floats.
  int threads, span;
  // For few queries: the rows that it takes at a time, or 0 to do without that kernel, and its
  // threads. Together they hold ac_attention_few_room floats.
  int few_rows, few_threads;
  // If these queries are a band: how many the whole has, and what cutting it added to `past`. The
  // band then gets the bits that the whole would. Both are 0 otherwise.
  int64_t whole_queries, first_query;
} AcAttention;

typedef struct {
  float *y; // may be Q
  const float *q;
  const void *k, *v;
  const void *mask;                 // may be NULL
  const float *k_scales, *v_scales; // only with codes
  void *workspace;
} AcAttentionOperands;

enum { AC_KEY_BLOCK = 64, AC_QUERY_SPAN = 48 };
enum { AC_FEW_ROWS = 32, AC_FEW_BLOCK = 16, AC_FEW_STRETCHES = 4 };

// Whether the kernel for few queries is the faster, with vectors of so many lanes.
static inline bool ac_attention_is_few(int64_t queries, int64_t keys, int lanes) {
  return queries <= lanes / 2 && keys >= AC_FEW_BLOCK;
}

static inline int64_t ac_attention_whole_queries(const AcAttention *a) {
  return ac_max(a->queries, a->whole_queries);
}

static inline int64_t ac_attention_span_room(int64_t span, int64_t depth, int64_t width,
                                             bool is_narrow, int lanes) {
  return (depth + width) * span +
         (is_narrow ? AC_KEY_BLOCK * ac_round_up(ac_max(depth, width), lanes) : 0);
}

static inline int64_t ac_attention_few_room(int64_t rows, int64_t threads, int64_t depth,
                                            int64_t width, int lanes) {
  depth = ac_round_up(depth, lanes), width = ac_round_up(width, lanes);
  return rows * (depth + AC_FEW_STRETCHES * (width + 2 * (int64_t)lanes)) +
         threads * AC_FEW_BLOCK * ac_max(depth, width);
}

// Runs one of two kernels, by the sizes. The workspace is aligned to a vector, and has the room of
// either.
void ac_attention(AcRun *run, const AcAttention *attention, const AcAttentionOperands *operands);
void ac_attend_few(AcRun *run, const AcAttention *attention, const AcAttentionOperands *operands);

// The gradients by Q, K and V, for each item of the batch.
typedef struct {
  // Its Y is the gradient by Y, and its queries may be zero too. It has floats, and no past, window
  // or cap. Each of its threads holds ac_attention_gradient_room floats.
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
