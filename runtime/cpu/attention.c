// A span of queries meets the keys a block at a time, keeping a running maximum and sum for its
// softmax. Everything is held transposed, with a query in each lane. The softmax then needs no sums
// across lanes, and K and V are the operands that the tile kernel reads as they lie.
#include "runtime/cpu/interleave.h"

#include "runtime/cpu/attention.h"

#include "runtime/cpu/keys.h"
#include "runtime/cpu/scores.h"
#include "runtime/cpu/strip.h"

#include <float.h>

enum { Y, Q, K, V, MASK };
enum { SPAN_VECTORS = AC_SPAN / AC_LANES, COPIED_COLUMNS = 80 };

typedef struct {
  const AcAttention *attention;
  const AcAttentionOperands *operands;
  int64_t spans;  // of queries, in one head
  int64_t stride; // between the rows of the workspace
} Job;

// One span of queries on its way through the keys.
typedef struct {
  const Job *job;
  AcOffsets at;
  AcHead head;
  int64_t first_query;
  int queries, vectors;
  float *q, *y;   // [depth] and [width] rows of the workspace
  float *widened; // a block of narrow K or V as floats
  Vec largest[SPAN_VECTORS], sum[SPAN_VECTORS];
  Vec scores[KEY_BLOCK][SPAN_VECTORS];
} Span;

// Rows of K or V that will be read next. They lie too far apart for the processor to guess.
typedef struct {
  const char *rows;
  int64_t stride, length; // in bytes
} Upcoming;

typedef struct {
  const float *rows;
  AcStrides strides;
} Block;

static Upcoming upcoming(const AcKeys *keys, int64_t first) {
  const int64_t bytes = ac_key_element_bytes(keys->type);
  return (Upcoming){ac_key_row(keys, first), keys->strides.row * bytes,
                    keys->strides.column == 1 ? keys->length * bytes : 0};
}

static Block read_block(const Span *s, const AcKeys *keys, int64_t first, int count) {
  if (keys->type == AC_KEYS_FLOAT32) return (Block){ac_key_row(keys, first), keys->strides};
  ac_widen_keys(s->widened, keys, first, count);
  return (Block){s->widened, {ac_round_up(keys->length, AC_LANES), 1}};
}

// C [rows, the span's lanes] = A x B, or that added to C. Each tile prefetches a column of cache
// lines.
static void multiply(const Span *s, float *c, int64_t c_stride, bool adds, const float *a,
                     AcStrides a_strides, const float *b, int64_t b_stride, int64_t rows,
                     int64_t depth, Upcoming next) {
  AcTile tile = {
      .segments = &(AcSegment){.depth = depth},
      .segment_count = 1,
      .a_strides = a_strides,
      .b_stride = b_stride,
      .addend_stride = c_stride,
      .c_stride = c_stride,
      .bounds = AC_UNBOUNDED,
  };
  int64_t lanes = s->vectors * AC_LANES, line = 0;
  for (int64_t row = 0, height; row < rows; row += height) {
    height = ac_tile_height(rows - row);
    tile.a = a + row * a_strides.row;
    for (int64_t lane = 0; lane < lanes; lane += AC_PANEL, line += AC_CACHE_LINE) {
      tile.prefetch = line < next.length ? (uintptr_t)(next.rows + line) : (uintptr_t)b;
      tile.prefetch_step = line < next.length ? next.stride : 0;
      tile.columns = (int)ac_min(AC_PANEL, lanes - lane);
      tile.b = b + lane;
      tile.c = c + row * c_stride + lane;
      tile.addend = adds ? tile.c : NULL;
      ac_tile(&tile, (int)height);
    }
  }
}

static void apply_masks(Span *s, int vector, int64_t first_key, int keys) {
  const ScoreBlock block = {s->first_query + vector * AC_LANES, first_key,
                            (int)ac_min(AC_LANES, s->queries - vector * AC_LANES), keys};
  mask_scores(s->job->attention, s->job->operands->mask, s->at.of[MASK], block,
              &s->scores[0][vector], SPAN_VECTORS);
}

static Vec largest_score(const Span *s, int vector, int keys) {
  Vec largest[CHAINS];
  EACH_CHAIN(i) largest[i] = s->largest[vector];
  int key = 0;
  for (; key + CHAINS <= keys; key += CHAINS)
    EACH_CHAIN(i) largest[i] = vec_at_least(largest[i], s->scores[key + i][vector]);
  for (; key < keys; key++) largest[0] = vec_at_least(largest[0], s->scores[key][vector]);
  EACH_CHAIN(i) largest[0] = vec_at_least(largest[0], largest[i]);
  return largest[0];
}

// Turns scores into weights, and brings what was gathered so far to the same maximum.
static void exponentiate(Span *s, int vector, int keys, bool first_block) {
  Vec largest = largest_score(s, vector, keys), fade = weight_of(s->largest[vector], largest);
  Vec sum = s->sum[vector] * fade;
  int key = 0;
  for (; key + CHAINS <= keys; key += CHAINS) {
    Vec weights[CHAINS];
    EACH_CHAIN(i) weights[i] = weight_of(s->scores[key + i][vector], largest);
    EACH_CHAIN(i) sum += s->scores[key + i][vector] = weights[i];
  }
  for (; key < keys; key++)
    sum += s->scores[key][vector] = weight_of(s->scores[key][vector], largest);
  s->largest[vector] = largest;
  s->sum[vector] = sum;
  if (first_block) return;
  float *y = s->y + vector * AC_LANES;
  for (int64_t i = s->job->attention->width, stride = s->job->stride; i > 0; i--, y += stride)
    vec_store(y, vec_load(y) * fade);
}

static void load_queries(Span *s) {
  const AcAttention *a = s->job->attention;
  int64_t stride = s->job->stride;
  for (int64_t i = 0; i < a->depth; i++)
    vec_store(s->q + i * stride + (s->vectors - 1) * AC_LANES, (Vec){0});
  ac_copy_matrix(s->q, (AcStrides){stride, 1},
                 s->job->operands->q + s->at.of[Q] + s->first_query * a->q.row, flipped(a->q),
                 a->depth, s->queries);
  for (int v = 0; v < s->vectors; v++) {
    for (float *q = s->q + v * AC_LANES; q < s->q + a->depth * stride; q += stride)
      vec_store(q, vec_load(q) * a->scale);
    s->largest[v] = vec_splat(-FLT_MAX); // finite, so that a hidden key's weight is 0 and not NaN
    s->sum[v] = (Vec){0};
  }
}

static void store_results(Span *s) {
  const AcAttention *a = s->job->attention;
  int64_t stride = s->job->stride;
  for (int v = 0; v < s->vectors; v++) {
    Vec factor = 1 / s->sum[v];
    VecMask kept = a->zero_nan || a->keys == 0 ? s->sum[v] > 0 : vec_lanes_below(AC_LANES);
    for (int64_t i = 0; i < a->width; i++) {
      float *y = s->y + i * stride + v * AC_LANES;
      vec_store(y, vec_select(kept, vec_load(y) * factor, (Vec){0}));
    }
  }
  ac_copy_matrix(s->job->operands->y + s->at.of[Y] + s->first_query * a->y.row, a->y, s->y,
                 (AcStrides){1, stride}, s->queries, a->width);
}

// Y (+)= V transposed x the weights. Each tile reads a little of every key's row, and rows of V are
// often so spaced that they evict each other. Where several panels would read them, they are
// copied.
static void gather_values(Span *s, Block v, int keys, bool adds, Upcoming next) {
  const AcAttention *a = s->job->attention;
  const float *weights = (const float *)s->scores;
  int64_t stride = s->job->stride;
  if (s->vectors <= AC_PANEL_VECTORS || v.rows == s->widened) {
    multiply(s, s->y, stride, adds, v.rows, flipped(v.strides), weights, AC_SPAN, a->width, keys,
             next);
    return;
  }
  _Alignas(AC_CACHE_LINE) float copy[KEY_BLOCK * COPIED_COLUMNS];
  AcStrides copied = {COPIED_COLUMNS, 1};
  for (int64_t first = 0; first < a->width; first += COPIED_COLUMNS, next.length = 0) {
    int64_t columns = ac_min(COPIED_COLUMNS, a->width - first);
    ac_copy_matrix(copy, copied, v.rows + first * v.strides.column, v.strides, keys, columns);
    multiply(s, s->y + first * stride, stride, adds, copy, flipped(copied), weights, AC_SPAN,
             columns, keys, next);
  }
}

static void attend(Span *s) {
  const Job *job = s->job;
  const AcAttention *a = job->attention;
  float *scores = (float *)s->scores;
  const KeyRange seen = keys_seen(a, s->first_query, s->queries);
  // Blocks start at the same keys whatever the span, so that a query's sums keep their order.
  const int64_t first = seen.first - seen.first % KEY_BLOCK, end = seen.end;
  load_queries(s);
  for (int64_t key = first; key < end; key += KEY_BLOCK) {
    int keys = (int)ac_min(KEY_BLOCK, end - key);
    const Block k = read_block(s, &s->head.k, key, keys);
    multiply(s, scores, AC_SPAN, false, k.rows, k.strides, s->q, job->stride, keys, a->depth,
             upcoming(&s->head.v, key));
    for (int vector = 0; vector < s->vectors; vector++) {
      apply_masks(s, vector, key, keys);
      exponentiate(s, vector, keys, key == first);
    }
    gather_values(s, read_block(s, &s->head.v, key, keys), keys, key > first,
                  upcoming(&s->head.k, key + keys < end ? key + keys : first));
  }
  store_results(s);
}

static void attend_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcAttention *a = job->attention;
  Span s;
  s.job = job;
  const bool is_narrow = a->k_type != AC_KEYS_FLOAT32 || a->v_type != AC_KEYS_FLOAT32;
  s.q = (float *)job->operands->workspace +
        share.thread * ac_attention_span_room(a->queries, a->depth, a->width, is_narrow, AC_LANES);
  s.y = s.q + a->depth * job->stride;
  s.widened = s.y + a->width * job->stride;
  int64_t vectors = ac_ceil_div(a->queries, AC_LANES);
  for (int64_t item = share.first_line; item < share.end_line; item++) {
    // Taking spans from both ends in turn evens out the threads' shares of a causal head.
    int64_t turn = item % job->spans, span = turn % 2 ? job->spans - 1 - turn / 2 : turn / 2;
    int64_t first_vector = vectors * span / job->spans;
    s.at = ac_batch_locate(&a->batch, item / job->spans);
    s.head = ac_attention_head(a, job->operands, item / job->spans);
    s.vectors = (int)(vectors * (span + 1) / job->spans - first_vector);
    s.first_query = first_vector * AC_LANES;
    s.queries = (int)ac_min(s.vectors * AC_LANES, a->queries - s.first_query);
    attend(&s);
  }
}

void ac_attention(AcRun *run, const AcAttention *attention, const AcAttentionOperands *operands) {
  if (attention->few_rows &&
      ac_attention_is_few(ac_attention_whole_queries(attention), attention->keys, AC_LANES)) {
    ac_attend_few(run, attention, operands);
    return;
  }
  Job job = {attention, operands, .spans = ac_ceil_div(attention->queries, AC_SPAN),
             .stride = ac_min(AC_SPAN, ac_round_up(attention->queries, AC_LANES))};
  double cost =
      (double)attention->keys * (double)((attention->depth + attention->width) * job.stride);
  AcGrid grid = {ac_batch_count(&attention->batch) * job.spans, 1, cost, .least_lines = 1,
                 .most_threads = attention->threads};
  ac_share_grid(run, grid, attend_share, &job);
}
