// A span of queries meets the keys a block at a time, keeping a running maximum and sum for its
// softmax. Everything is held transposed, with a query in each lane. The softmax then needs no sums
// across lanes, and K and V are the operands that the tile reads as they lie.
#include "runtime/cpu/interleave.h"

#include "runtime/cpu/attention.h"

#include "runtime/cpu/keys.h"
#include "runtime/cpu/scores.h"
#include "runtime/cpu/span_tile.h"
#include "runtime/cpu/strip.h"
#include "runtime/cpu/threads.h"

#include <float.h>

enum { Y, Q, K, V, MASK };
enum { SPAN_VECTORS = AC_QUERY_SPAN / AC_LANES, COPIED_COLUMNS = 80 };

typedef struct {
  const AcAttention *attention;
  const AcAttentionOperands *operands;
  int64_t spans; // of queries, in one head
} Job;

// One span of queries on its way through the keys. The rows of its matrices are `vectors` apart.
typedef struct {
  const Job *job;
  AcOffsets at;
  AcHead head;
  int64_t first_query;
  int queries, vectors;
  Vec *q, *y;     // [depth] and [width] rows of the workspace
  float *widened; // a block of narrow K or V as floats
  Vec largest[SPAN_VECTORS], sum[SPAN_VECTORS];
  Vec fades[SPAN_VECTORS]; // bring what was gathered before this block to its maximum
  Vec scores[KEY_BLOCK * SPAN_VECTORS];
} Span;

typedef struct {
  const float *rows;
  AcStrides strides;
} Block;

static AcUpcoming upcoming(const AcKeys *keys, int64_t first, int64_t end) {
  const int64_t bytes = ac_key_element_bytes(keys->type);
  return (AcUpcoming){ac_key_row(keys, first),
                      keys->strides.column == 1 ? ac_min(KEY_BLOCK, end - first) : 0,
                      keys->strides.row * bytes, keys->length * bytes};
}

static Block read_block(const Span *s, const AcKeys *keys, int64_t first, int count) {
  if (keys->type == AC_KEYS_FLOAT32) return (Block){ac_key_row(keys, first), keys->strides};
  ac_widen_keys(s->widened, keys, first, count);
  return (Block){s->widened, {ac_round_up(keys->length, AC_LANES), 1}};
}

static int queries_in(const Span *s, int vector) {
  return (int)ac_min(AC_LANES, s->queries - vector * AC_LANES);
}

static void score_keys(Span *s, int64_t first, int keys) {
  const AcAttention *a = s->job->attention;
  const Block k = read_block(s, &s->head.k, first, keys);
  ac_multiply_span(&(AcSpanProduct){keys, a->depth, s->vectors, k.rows, k.strides, s->q, s->scores,
                                    NULL, upcoming(&s->head.v, first, first + keys)});
  for (int v = 0; v < s->vectors; v++) {
    const ScoreBlock block = {s->first_query + v * AC_LANES, first, queries_in(s, v), keys};
    mask_scores(a, s->job->operands->mask, s->at.of[MASK], block, s->scores + v, s->vectors);
  }
}

static Vec largest_score(const Vec *scores, int64_t step, int keys, Vec so_far) {
  Vec largest[CHAINS];
  EACH_CHAIN(i) largest[i] = so_far;
  for (; keys >= CHAINS; keys -= CHAINS, scores += CHAINS * step)
    EACH_CHAIN(i) largest[i] = vec_at_least(largest[i], scores[i * step]);
  for (; keys > 0; keys--, scores += step) largest[0] = vec_at_least(largest[0], *scores);
  EACH_CHAIN(i) largest[0] = vec_at_least(largest[0], largest[i]);
  return largest[0];
}

// Turns scores into weights.
static void exponentiate(Span *s, int vector, int keys) {
  const int64_t step = s->vectors;
  Vec *scores = s->scores + vector;
  const Vec largest = largest_score(scores, step, keys, s->largest[vector]);
  s->fades[vector] = weight_of(s->largest[vector], largest);
  Vec sum = s->sum[vector] * s->fades[vector];
  for (; keys >= CHAINS; keys -= CHAINS, scores += CHAINS * step) {
    Vec weights[CHAINS];
    EACH_CHAIN(i) weights[i] = weight_of(scores[i * step], largest);
    EACH_CHAIN(i) sum += scores[i * step] = weights[i];
  }
  for (; keys > 0; keys--, scores += step) sum += *scores = weight_of(*scores, largest);
  s->largest[vector] = largest;
  s->sum[vector] = sum;
}

// Y = Y * fades + V transposed x the weights. Each tile reads a little of every key's row, and rows
// of V are often so spaced that they evict each other. Where small tiles would read them, they are
// copied.
static void gather_values(Span *s, Block v, int keys, bool is_first, AcUpcoming next) {
  const int64_t width = s->job->attention->width;
  AcSpanProduct product = {width,
                           keys,
                           s->vectors,
                           v.rows,
                           flipped(v.strides),
                           s->scores,
                           s->y,
                           is_first ? NULL : s->fades,
                           next};
  if ((AC_LANES == 16 && v.strides.column == 1) || v.rows == s->widened) {
    ac_multiply_span(&product);
    return;
  }
  _Alignas(AC_CACHE_LINE) float copy[KEY_BLOCK * COPIED_COLUMNS];
  const AcStrides copied = {COPIED_COLUMNS, 1};
  product.a = copy;
  product.a_strides = flipped(copied);
  for (int64_t first = 0; first < width; first += COPIED_COLUMNS, product.upcoming.count = 0) {
    product.rows = ac_min(COPIED_COLUMNS, width - first);
    product.c = s->y + first * s->vectors;
    ac_copy_matrix(copy, copied, v.rows + first * v.strides.column, v.strides, keys, product.rows);
    ac_multiply_span(&product);
  }
}

static void load_queries(Span *s) {
  const AcAttention *a = s->job->attention;
  const float *q = s->job->operands->q + s->at.of[Q] + s->first_query * a->q.row;
  for (int v = 0; v < s->vectors; v++, q += AC_LANES * a->q.row) {
    for (int64_t i = 0; i < a->depth; i += AC_LANES) {
      const int count = (int)ac_min(AC_LANES, a->depth - i);
      Vec square[AC_LANES];
      load_columns(square, q + i * a->q.column, a->q, queries_in(s, v), count);
      UNROLLED for (int n = 0; n < AC_LANES; n++) {
        if (n < count) s->q[(i + n) * s->vectors + v] = square[n] * a->scale;
      }
    }
    s->largest[v] = vec_splat(-FLT_MAX); // finite, so that a hidden key's weight is 0 and not NaN
    s->sum[v] = (Vec){0};
  }
}

static void store_results(Span *s) {
  const AcAttention *a = s->job->attention;
  float *y = s->job->operands->y + s->at.of[Y] + s->first_query * a->y.row;
  for (int v = 0; v < s->vectors; v++, y += AC_LANES * a->y.row) {
    const Vec factor = 1 / s->sum[v];
    const VecMask kept = a->zero_nan || a->keys == 0 ? s->sum[v] > 0 : vec_lanes_below(AC_LANES);
    for (int64_t i = 0; i < a->width; i += AC_LANES) {
      const int count = (int)ac_min(AC_LANES, a->width - i);
      Vec square[AC_LANES];
      UNROLLED for (int n = 0; n < AC_LANES; n++) {
        const Vec gathered = n < count ? s->y[(i + n) * s->vectors + v] : (Vec){0};
        square[n] = vec_select(kept, gathered * factor, (Vec){0});
      }
      store_columns(y + i * a->y.column, a->y, square, queries_in(s, v), count);
    }
  }
}

static void attend(Span *s) {
  const KeyRange seen = keys_seen(s->job->attention, s->first_query, s->queries);
  // Blocks start at the same keys whatever the span, so that a query's sums keep their order.
  const int64_t first = seen.first - seen.first % KEY_BLOCK, end = seen.end;
  load_queries(s);
  for (int64_t key = first; key < end; key += KEY_BLOCK) {
    const int keys = (int)ac_min(KEY_BLOCK, end - key);
    score_keys(s, key, keys);
    for (int vector = 0; vector < s->vectors; vector++) exponentiate(s, vector, keys);
    gather_values(s, read_block(s, &s->head.v, key, keys), keys, key == first,
                  upcoming(&s->head.k, key + keys < end ? key + keys : first, end));
  }
  store_results(s);
}

static void attend_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcAttention *a = job->attention;
  Span s;
  s.job = job;
  const bool is_narrow = a->k_type != AC_KEYS_FLOAT32 || a->v_type != AC_KEYS_FLOAT32;
  s.q = (Vec *)job->operands->workspace +
        share.thread * ac_attention_span_room(a->span, a->depth, a->width, is_narrow, AC_LANES) /
            AC_LANES;
  s.y = s.q + a->depth * a->span / AC_LANES;
  s.widened = (float *)(s.y + a->width * a->span / AC_LANES);
  const int64_t vectors = ac_ceil_div(a->queries, AC_LANES);
  for (int64_t item = share.first_line; item < share.end_line; item++) {
    // Taking spans from both ends in turn evens out the threads' shares of a causal head.
    const int64_t turn = item % job->spans;
    const int64_t span = !a->causal ? turn : turn % 2 ? job->spans - 1 - turn / 2 : turn / 2;
    int64_t first_vector = vectors * span / job->spans;
    s.at = ac_batch_locate(&a->batch, item / job->spans);
    s.head = ac_attention_head(a, job->operands, item / job->spans);
    s.vectors = (int)(vectors * (span + 1) / job->spans - first_vector);
    s.first_query = first_vector * AC_LANES;
    s.queries = (int)ac_min(s.vectors * AC_LANES, a->queries - s.first_query);
    attend(&s);
  }
}

// The fewest that the workspace allows; or a few more, if the threads then get equal shares.
static int64_t count_spans(const AcRun *run, const AcAttention *a) {
  const int64_t heads = ac_batch_count(&a->batch), fewest = ac_ceil_div(a->queries, a->span);
  const int64_t threads = ac_clamp_i64(a->threads, 1, ac_thread_count(run));
  const int64_t most = ac_min(ac_ceil_div(a->queries, AC_LANES), fewest + threads - 1);
  for (int64_t spans = fewest; spans <= most; spans++)
    if (heads * spans % threads == 0) return spans;
  return fewest;
}

void ac_attention(AcRun *run, const AcAttention *attention, const AcAttentionOperands *operands) {
  if (attention->few_rows &&
      ac_attention_is_few(ac_attention_whole_queries(attention), attention->keys, AC_LANES)) {
    ac_attend_few(run, attention, operands);
    return;
  }
  Job job = {attention, operands, count_spans(run, attention)};
  double cost = (double)attention->keys * (double)(attention->depth + attention->width) *
                (double)ac_min(attention->span, ac_round_up(attention->queries, AC_LANES));
  AcGrid grid = {ac_batch_count(&attention->batch) * job.spans, 1, cost, .least_lines = 1,
                 .most_threads = attention->threads};
  ac_share_grid(run, grid, attend_share, &job);
}
