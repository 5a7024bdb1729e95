// A panel of queries meets the keys a block at a time, keeping a running maximum and sum for its
// softmax. Everything is held transposed, with a query in each lane. The softmax then needs no sums
// across lanes, and K and V are the operands that the tile kernel reads as they lie.
#include "runtime/cpu/attention.h"

#include "runtime/cpu/strip.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

#include <float.h>

enum { Y, Q, K, V, MASK };
enum { KEY_BLOCK = 48 };

typedef struct {
  const AcAttention *attention;
  float *y;
  const float *q, *k, *v;
  const void *mask;
  float *workspace;
  int64_t panels; // of queries, in one head
  int64_t stride; // between the rows of the workspace
} Job;

// One panel of queries on its way through the keys.
typedef struct {
  const Job *job;
  AcOffsets at;
  int64_t first_query;
  int queries, vectors;
  float *q, *y; // [depth] and [width] rows of the workspace
  Vec largest[AC_PANEL_VECTORS], sum[AC_PANEL_VECTORS];
  Vec scores[KEY_BLOCK][AC_PANEL_VECTORS];
} Panel;

// Rows of K or V that will be read next. They lie too far apart for the processor to guess.
typedef struct {
  const float *rows;
  int64_t stride, length;
} Upcoming;

// C [rows, the panel's lanes] = A x B, or that added to C. Each tile prefetches a column of cache
// lines.
static void multiply(const Panel *p, float *c, int64_t c_stride, bool adds, const float *a,
                     AcStrides a_strides, const float *b, int64_t b_stride, int64_t rows,
                     int64_t depth, Upcoming next) {
  AcTile tile = {
      .segments = &(AcSegment){.depth = depth},
      .segment_count = 1,
      .columns = p->vectors * AC_LANES,
      .a_strides = a_strides,
      .b = b,
      .b_stride = b_stride,
      .addend_stride = c_stride,
      .c_stride = c_stride,
      .bounds = AC_UNBOUNDED,
  };
  for (int64_t row = 0, line = 0, height; row < rows; row += height, line += AC_LINE_FLOATS) {
    tile.prefetch = (uintptr_t)(line < next.length ? next.rows + line : b);
    tile.prefetch_step = line < next.length ? next.stride * (int64_t)sizeof(float) : 0;
    height = ac_tile_height(rows - row);
    tile.a = a + row * a_strides.row;
    tile.c = c + row * c_stride;
    tile.addend = adds ? tile.c : NULL;
    ac_tile(&tile, (int)height);
  }
}

static AcStrides flipped(AcStrides strides) { return (AcStrides){strides.column, strides.row}; }

static float mask_element(const Job *job, int64_t offset) {
  if (job->attention->bool_mask) return ((const uint8_t *)job->mask)[offset] ? 0 : -INFINITY;
  return ((const float *)job->mask)[offset];
}

// What the mask adds for one vector of queries, a key to a vector.
static void load_mask(const Panel *p, int vector, int64_t first_key, int keys, Vec *out) {
  const AcAttention *a = p->job->attention;
  int queries = (int)ac_min(AC_LANES, p->queries - vector * AC_LANES);
  int64_t corner = p->at.of[MASK] + (p->first_query + vector * AC_LANES) * a->mask.row +
                   first_key * a->mask.column;
  if (a->mask.row == 0 || queries < AC_LANES)
    for (int key = 0; key < keys; key++)
      out[key] = vec_splat(mask_element(p->job, corner + key * a->mask.column));
  if (a->mask.row == 0) return;

  AcStrides by_key = {AC_LANES, 1};
  if (!a->bool_mask) {
    const float *mask = p->job->mask;
    ac_copy_matrix((float *)out, by_key, mask + corner, flipped(a->mask), keys, queries);
    return;
  }
  float rows[AC_LANES][KEY_BLOCK];
  for (int query = 0; query < queries; query++) {
    const uint8_t *row = (const uint8_t *)p->job->mask + corner + query * a->mask.row;
    for (int key = 0; key < keys; key++)
      rows[query][key] = row[key * a->mask.column] ? 0 : -INFINITY;
  }
  ac_copy_matrix((float *)out, by_key, rows[0], (AcStrides){1, KEY_BLOCK}, keys, queries);
}

static void apply_masks(Panel *p, int vector, int64_t first_key, int keys) {
  if (p->job->mask) {
    Vec mask[KEY_BLOCK];
    load_mask(p, vector, first_key, keys, mask);
    for (int key = 0; key < keys; key++) p->scores[key][vector] += mask[key];
  }
  if (!p->job->attention->causal) return;
  int64_t diagonal = p->first_query + vector * AC_LANES - first_key;
  for (int64_t key = ac_max(0, diagonal + 1); key < keys; key++)
    p->scores[key][vector] =
        vec_select(vec_lanes_below(key - diagonal), vec_splat(-INFINITY), p->scores[key][vector]);
}

// Turns scores into weights, and brings what was gathered so far to the same maximum.
static void exponentiate(Panel *p, int vector, int keys, bool first_block) {
  Vec even = p->largest[vector], odd = even;
  for (int key = 0; key < keys; key += 2) {
    even = vec_at_least(even, p->scores[key][vector]);
    odd = vec_at_least(odd, p->scores[key + (key + 1 < keys)][vector]);
  }
  Vec largest = vec_at_least(even, odd), fade = vec_exp(p->largest[vector] - largest);
  Vec sum = p->sum[vector] * fade;
  for (int key = 0; key < keys; key++) {
    p->scores[key][vector] = vec_exp(p->scores[key][vector] - largest);
    sum += p->scores[key][vector];
  }
  p->largest[vector] = largest;
  p->sum[vector] = sum;
  if (first_block) return;
  float *y = p->y + vector * AC_LANES;
  for (int64_t i = p->job->attention->width, stride = p->job->stride; i > 0; i--, y += stride)
    vec_store(y, vec_load(y) * fade);
}

static void load_queries(Panel *p) {
  const AcAttention *a = p->job->attention;
  int64_t stride = p->job->stride;
  for (int64_t i = 0; i < a->depth; i++)
    vec_store(p->q + i * stride + (p->vectors - 1) * AC_LANES, (Vec){0});
  ac_copy_matrix(p->q, (AcStrides){stride, 1}, p->job->q + p->at.of[Q] + p->first_query * a->q.row,
                 flipped(a->q), a->depth, p->queries);
  for (int v = 0; v < p->vectors; v++) {
    for (float *q = p->q + v * AC_LANES; q < p->q + a->depth * stride; q += stride)
      vec_store(q, vec_load(q) * a->scale);
    p->largest[v] = vec_splat(-FLT_MAX); // finite, so that a hidden key's weight is 0 and not NaN
    p->sum[v] = (Vec){0};
  }
}

static void store_results(Panel *p) {
  const AcAttention *a = p->job->attention;
  int64_t stride = p->job->stride;
  for (int v = 0; v < p->vectors; v++) {
    Vec factor = 1 / p->sum[v];
    VecMask kept = a->zero_nan ? p->sum[v] > 0 : vec_lanes_below(AC_LANES);
    for (int64_t i = 0; i < a->width; i++) {
      float *y = p->y + i * stride + v * AC_LANES;
      vec_store(y, vec_select(kept, vec_load(y) * factor, (Vec){0}));
    }
  }
  ac_copy_matrix(p->job->y + p->at.of[Y] + p->first_query * a->y.row, a->y, p->y,
                 (AcStrides){1, stride}, p->queries, a->width);
}

static void attend(Panel *p) {
  const Job *job = p->job;
  const AcAttention *a = job->attention;
  float *scores = (float *)p->scores;
  int64_t end = a->causal ? ac_min(a->keys, p->first_query + p->queries) : a->keys;
  load_queries(p);
  for (int64_t key = 0; key < end; key += KEY_BLOCK) {
    int keys = (int)ac_min(KEY_BLOCK, end - key);
    const float *k = job->k + p->at.of[K], *v = job->v + p->at.of[V] + key * a->v.row;
    Upcoming values = {v, a->v.row, a->v.column == 1 ? a->width : 0};
    Upcoming next_keys = {k + (key + keys) % end * a->k.row, a->k.row,
                          a->k.column == 1 ? a->depth : 0};
    multiply(p, scores, AC_PANEL, false, k + key * a->k.row, a->k, p->q, job->stride, keys,
             a->depth, values);
    for (int vector = 0; vector < p->vectors; vector++) {
      apply_masks(p, vector, key, keys);
      exponentiate(p, vector, keys, key == 0);
    }
    multiply(p, p->y, job->stride, key > 0, v, flipped(a->v), scores, AC_PANEL, a->width, keys,
             next_keys);
  }
  store_results(p);
}

static void attend_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcAttention *a = job->attention;
  Panel p;
  p.job = job;
  p.q = job->workspace + share.thread * (a->depth + a->width) * job->stride;
  p.y = p.q + a->depth * job->stride;
  int64_t vectors = ac_ceil_div(a->queries, AC_LANES);
  for (int64_t item = share.first_line; item < share.end_line; item++) {
    // Taking panels from both ends in turn evens out the threads' shares of a causal head.
    int64_t turn = item % job->panels, panel = turn % 2 ? job->panels - 1 - turn / 2 : turn / 2;
    int64_t first_vector = vectors * panel / job->panels;
    p.at = ac_batch_locate(&a->batch, item / job->panels);
    p.vectors = (int)(vectors * (panel + 1) / job->panels - first_vector);
    p.first_query = first_vector * AC_LANES;
    p.queries = (int)ac_min(p.vectors * AC_LANES, a->queries - p.first_query);
    attend(&p);
  }
}

void ac_attention(AcRun *run, const AcAttention *attention, float *y, const float *q,
                  const float *k, const float *v, const void *mask, void *workspace) {
  Job job = {attention,
             y,
             q,
             k,
             v,
             mask,
             workspace,
             .panels = ac_ceil_div(attention->queries, AC_PANEL),
             .stride = ac_min(AC_PANEL, ac_round_up(attention->queries, AC_LANES))};
  double cost =
      (double)attention->keys * (double)((attention->depth + attention->width) * job.stride);
  AcGrid grid = {ac_batch_count(&attention->batch) * job.panels, 1, cost, .least_lines = 1,
                 .most_threads = attention->threads};
  ac_share_grid(run, grid, attend_share, &job);
}
