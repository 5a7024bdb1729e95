// A span of queries meets all its keys at once, so its softmax is simply done again, and neither
// the result nor a log-sum has to be kept from the forward pass. The five products are:
//
//   P  = softmax(K x Q')       dV += P x dY
//   dP = V x dY'               dK += dS x Q          where dS = P * (dP - sum(P * dP))
//                              dQ  = dS' x K
//
// A prime transposes, so P and dS have a query in each lane. One thread does all of a head, and its
// spans add to dK and dV in order.
#include "runtime/cpu/interleave.h"

#include "runtime/cpu/scores.h"
#include "runtime/cpu/strip.h"

#include <float.h>

enum { DY, Q, K, V, MASK };
enum { DQ, DK, DV };

typedef struct {
  const AcAttentionGradient *gradient;
  float *dq, *dk, *dv;
  const float *q, *k, *v, *dy;
  const void *mask;
  float *workspace;
} Job;

// Rows of adjacent elements. Those in the workspace are whole vectors.
typedef struct {
  float *data;
  int64_t stride;
} Rows;

// One span of queries of one head.
typedef struct {
  const Job *job;
  const AcAttention *attention;
  AcOffsets at, gradients_at;
  int64_t first_query, queries, keys;
  Rows k, q, dy, q_transposed, dy_transposed;
  Rows weights, by_weights; // P, and dP which becomes dS
} Span;

// C [rows, columns] = A x B, or that added to C.
static void multiply(Rows c, bool adds, const float *a, AcStrides a_strides, Rows b, int64_t rows,
                     int64_t depth, int64_t columns) {
  AcTile tile = {.segments = &(AcSegment){.depth = depth},
                 .segment_count = 1,
                 .a_strides = a_strides,
                 .b_stride = b.stride,
                 .addend_stride = c.stride,
                 .c_stride = c.stride,
                 .bounds = AC_UNBOUNDED,
                 .prefetch = (uintptr_t)b.data};
  for (int64_t row = 0, height; row < rows; row += height) {
    height = ac_tile_height(rows - row);
    tile.a = a + row * a_strides.row;
    for (int64_t column = 0; column < columns; column += AC_PANEL) {
      tile.columns = (int)ac_min(AC_PANEL, columns - column);
      tile.b = b.data + column;
      tile.c = c.data + row * c.stride + column;
      tile.addend = adds ? tile.c : NULL;
      ac_tile(&tile, (int)height);
    }
  }
}

static AcStrides strides_of(Rows rows) { return (AcStrides){rows.stride, 1}; }

static void clear(Rows matrix, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++)
    for (int64_t i = 0; i < columns; i += AC_LANES)
      vec_store_part(matrix.data + row * matrix.stride + i, (Vec){0}, columns - i);
}

static Vec largest_of(const Vec *scores, int64_t step, int64_t keys) {
  Vec largest[CHAINS];
  EACH_CHAIN(i) largest[i] = vec_splat(-FLT_MAX); // finite, so that a hidden key's weight is 0
  int64_t key = 0;
  for (; key + CHAINS <= keys; key += CHAINS)
    EACH_CHAIN(i) largest[i] = vec_at_least(largest[i], scores[(key + i) * step]);
  for (; key < keys; key++) largest[0] = vec_at_least(largest[0], scores[key * step]);
  EACH_CHAIN(i) largest[0] = vec_at_least(largest[0], largest[i]);
  return largest[0];
}

// For one vector of queries, turns their scores into P and dP into dS.
static void through_softmax(const Span *s, int64_t lane) {
  Vec *p = (Vec *)(s->weights.data + lane), *d = (Vec *)(s->by_weights.data + lane);
  const int64_t step = s->weights.stride / AC_LANES, keys = s->keys;
  for (int64_t key = 0; key < keys; key += KEY_BLOCK) {
    const ScoreBlock block = {s->first_query + lane, key, (int)ac_min(AC_LANES, s->queries - lane),
                              (int)ac_min(KEY_BLOCK, keys - key)};
    mask_scores(s->attention, s->job->mask, s->at.of[MASK], block, p + key * step, step);
  }

  Vec largest = largest_of(p, step, keys), sum = {0}, weighted_sum = {0};
  int64_t key = 0;
  for (; key + CHAINS <= keys; key += CHAINS) {
    Vec weights[CHAINS];
    EACH_CHAIN(i) weights[i] = weight_of(p[(key + i) * step], largest);
    EACH_CHAIN(i) {
      sum += p[(key + i) * step] = weights[i];
      weighted_sum += weights[i] * d[(key + i) * step];
    }
  }
  for (; key < keys; key++) {
    sum += p[key * step] = weight_of(p[key * step], largest);
    weighted_sum += p[key * step] * d[key * step];
  }

  const VecMask kept = s->attention->zero_nan ? sum > 0 : vec_lanes_below(AC_LANES);
  const Vec factor = 1 / sum, mean = vec_select(kept, weighted_sum * factor, (Vec){0});
  for (key = 0; key < keys; key++) {
    p[key * step] = vec_select(kept, p[key * step] * factor, (Vec){0});
    d[key * step] = p[key * step] * (d[key * step] - mean) * s->attention->scale;
  }
}

static void load_span(const Span *s) {
  const AcAttention *a = s->attention;
  const float *q = s->job->q + s->at.of[Q] + s->first_query * a->q.row;
  const float *dy = s->job->dy + s->at.of[DY] + s->first_query * a->y.row;
  ac_copy_padded(s->q.data, s->q.stride, q, a->q, s->queries, a->depth);
  ac_copy_padded(s->dy.data, s->dy.stride, dy, a->y, s->queries, a->width);
  const int64_t stride = s->q_transposed.stride;
  ac_copy_padded(s->q_transposed.data, stride, s->q.data, flipped(strides_of(s->q)), a->depth,
                 s->queries);
  ac_copy_padded(s->dy_transposed.data, stride, s->dy.data, flipped(strides_of(s->dy)), a->width,
                 s->queries);
  for (int64_t i = 0; i < a->depth; i++)
    for (int64_t lane = 0; lane < s->queries; lane += AC_LANES)
      *(Vec *)(s->q_transposed.data + i * stride + lane) *= a->scale;
}

static void differentiate_span(const Span *s, Rows dq, Rows dk, Rows dv) {
  const AcAttention *a = s->attention;
  const int64_t lanes = ac_round_up(s->queries, AC_LANES);
  const AcStrides by_key = strides_of(s->weights);
  load_span(s);
  multiply(s->weights, false, s->k.data, strides_of(s->k), s->q_transposed, s->keys, a->depth,
           lanes);
  multiply(s->by_weights, false, s->job->v + s->at.of[V], a->v, s->dy_transposed, s->keys, a->width,
           lanes);
  for (int64_t lane = 0; lane < lanes; lane += AC_LANES) through_softmax(s, lane);
  multiply(dv, true, s->weights.data, by_key, s->dy, s->keys, s->queries, a->width);
  multiply(dk, true, s->by_weights.data, by_key, s->q, s->keys, s->queries, a->depth);
  for (int64_t key = 0; key < s->keys; key += KEY_BLOCK) // so that both factors stay near
    multiply(dq, key > 0, s->by_weights.data + key * by_key.row, flipped(by_key),
             (Rows){s->k.data + key * s->k.stride, s->k.stride}, s->queries,
             ac_min(KEY_BLOCK, s->keys - key), a->depth);
}

static void differentiate_head(Span *s) {
  const Job *job = s->job;
  const AcAttention *a = s->attention;
  const Rows dq = {job->dq + s->gradients_at.of[DQ], job->gradient->dq};
  const Rows dk = {job->dk + s->gradients_at.of[DK], job->gradient->dk};
  const Rows dv = {job->dv + s->gradients_at.of[DV], job->gradient->dv};
  if (a->keys == 0) {
    clear(dq, a->queries, a->depth);
    return;
  }
  ac_copy_padded(s->k.data, s->k.stride, job->k + s->at.of[K], a->k, a->keys, a->depth);
  clear(dk, a->keys, a->depth);
  clear(dv, a->keys, a->width);
  for (s->first_query = 0; s->first_query < a->queries; s->first_query += AC_SPAN) {
    s->queries = ac_min(AC_SPAN, a->queries - s->first_query);
    s->keys = a->causal ? ac_min(a->keys, s->first_query + s->queries) : a->keys;
    differentiate_span(s, (Rows){dq.data + s->first_query * dq.stride, dq.stride}, dk, dv);
  }
}

static Rows take_rows(float **room, int64_t rows, int64_t columns) {
  const Rows taken = {*room, ac_round_up(columns, AC_LANES)};
  *room += rows * taken.stride;
  return taken;
}

static void differentiate_heads(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcAttention *a = &job->gradient->attention;
  const int64_t span = ac_min(AC_SPAN, a->queries);
  float *room = job->workspace +
                share.thread * ac_attention_gradient_room(a->queries, a->keys, a->depth, a->width);
  Span s = {job, a};
  s.k = take_rows(&room, a->keys, a->depth);
  s.q = take_rows(&room, span, a->depth);
  s.dy = take_rows(&room, span, a->width);
  s.q_transposed = take_rows(&room, a->depth, span);
  s.dy_transposed = take_rows(&room, a->width, span);
  s.weights = take_rows(&room, a->keys, span);
  s.by_weights = take_rows(&room, a->keys, span);
  for (int64_t head = share.first_line; head < share.end_line; head++) {
    s.at = ac_batch_locate(&a->batch, head);
    s.gradients_at = ac_batch_locate(&job->gradient->batch, head);
    differentiate_head(&s);
  }
}

void ac_attention_gradient(AcRun *run, const AcAttentionGradient *gradient, float *dq, float *dk,
                           float *dv, const float *q, const float *k, const float *v,
                           const void *mask, const float *dy, void *workspace) {
  const AcAttention *a = &gradient->attention;
  const double cost = (double)a->queries * (double)a->keys * (double)(3 * a->depth + 2 * a->width);
  const AcGrid grid = {ac_batch_count(&a->batch), 1, cost, .least_lines = 1,
                       .most_threads = a->threads};
  ac_share_grid(run, grid, differentiate_heads,
                &(Job){gradient, dq, dk, dv, q, k, v, dy, mask, workspace});
}
