// Attention for a few queries on many keys, as when a language model makes a token. That is bound
// by memory, so K and V are read once, in the order in which a cache holds them: a block of keys
// for every head, and then the next block. Here the lanes hold a key's elements, or a block's
// scores.
//
// A row is one query of one head. Rows that share K and V make a group, which one reading serves.
// The keys are cut into stretches, by their number alone, and threads take stretches and groups.
// Each row keeps a running softmax for each stretch, and those are joined in order.
#include "runtime/cpu/keys.h"
#include "runtime/cpu/scores.h"
#include "runtime/cpu/strip.h"

#include <float.h>

enum { Y, Q, K, V, MASK };
enum { BLOCK = AC_FEW_BLOCK, BLOCK_VECTORS = BLOCK / AC_LANES };
enum { SHORTEST_STRETCH = 2 * BLOCK };
// The sums that stay in registers: so many rows, by so many keys or vectors of V's columns.
enum { TILE_ROWS = AC_PANEL_VECTORS == 4 ? 4 : 3, TILE_WIDTH = 4 };

typedef struct {
  int64_t query;
  AcOffsets at; // of its head
} Row;

typedef struct {
  AcHead head;
  int first_row, end_row;
} Group;

// What a row has gathered from one stretch.
typedef struct {
  Vec sum; // of the weights, across its lanes
  Vec largest;
  Vec y[];
} Partial;

// As many rows as the workspace holds.
typedef struct {
  const AcAttention *attention;
  const AcAttentionOperands *operands;
  int64_t depth, width; // in whole vectors
  KeyRange keys;
  int stretches, row_count, group_count;
  float *queries, *partials, *copies; // the parts of the workspace
  Row rows[AC_FEW_ROWS];
  Group groups[AC_FEW_ROWS];
} Round;

typedef Vec Scores[BLOCK_VECTORS]; // of one row in one block, and then its weights

// A block of one head's K or V, in whole vectors. Codes are not yet scaled.
typedef struct {
  const char *rows;
  AcKeyType type;
  int64_t stride; // in bytes
  int64_t ahead;  // the bytes to the same place in the next block
} Block;

// It leaves no row alone that could share a tile.
static int tile_height(int left) {
  return left == TILE_ROWS + 1 ? left / 2 : (int)ac_min(left, TILE_ROWS);
}

static int64_t partial_floats(int64_t width) {
  return (int64_t)(sizeof(Partial) / sizeof(float)) + width;
}

static Partial *partial_of(const Round *r, int64_t stretch, int row) {
  return (Partial *)(r->partials + (stretch * r->row_count + row) * partial_floats(r->width));
}

// Most blocks are read where they lie. The others are widened into `copy`.
INLINE Block read_block(const AcKeys *keys, int64_t first, int count, float *copy) {
  if (keys->type != AC_KEYS_BFLOAT16 && keys->strides.column == 1 && keys->length % AC_LANES == 0 &&
      count == BLOCK) {
    const int64_t stride = keys->strides.row * ac_key_element_bytes(keys->type);
    return (Block){ac_key_row(keys, first), keys->type, stride, BLOCK * stride};
  }
  AcKeys unscaled = *keys;
  unscaled.scales = NULL;
  ac_widen_keys(copy, &unscaled, first, count);
  const int64_t length = ac_round_up(keys->length, AC_LANES);
  for (int64_t i = count * length; i < BLOCK * length; i += AC_LANES) vec_store(copy + i, (Vec){0});
  return (Block){(const char *)copy, AC_KEYS_FLOAT32, length * (int64_t)sizeof(float)};
}

INLINE Vec load_and_look_ahead(const char *from, int64_t ahead, AcKeyType type) {
  __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)ahead));
  return ac_load_key_vector(from, type);
}

INLINE void apply_scales(Scores *scores, int rows, const AcKeys *keys, int64_t first, int count) {
  if (!keys->scales) return;
  const float *from = keys->scales + first * keys->scale_stride;
  float scales[BLOCK] = {0};
  for (int key = 0; key < count; key++) scales[key] = from[key * keys->scale_stride];
  for (int row = 0; row < rows; row++)
    for (int v = 0; v < BLOCK_VECTORS; v++) scores[row][v] *= vec_load(scales + v * AC_LANES);
}

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

INLINE void score_tile(Scores *scores, const float *queries, Block k, int64_t depth, int rows,
                       AcKeyType type) {
  Vec products[TILE_ROWS][BLOCK];
  for (int first = 0; first < BLOCK; first += TILE_WIDTH, k.rows += TILE_WIDTH * k.stride) {
    Vec sums[TILE_ROWS][TILE_WIDTH];
    EACH(row, rows) EACH(key, TILE_WIDTH) sums[row][key] = (Vec){0};
    for (int64_t i = 0; i < depth; i += AC_LANES) {
      const char *from = k.rows + i * ac_key_element_bytes(type);
      EACH(key, TILE_WIDTH) {
        KEEP(from);
        Vec x = load_and_look_ahead(from, k.ahead, type);
        KEEP_VEC(x);
        from += k.stride;
        EACH(row, rows) {
          sums[row][key] = vec_fma_in_place(vec_load(queries + row * depth + i), x, sums[row][key]);
        }
      }
    }
    EACH(row, rows) EACH(key, TILE_WIDTH) products[row][first + key] = sums[row][key];
  }
  for (int row = 0; row < rows; row++)
    EACH(v, BLOCK_VECTORS) scores[row][v] = vec_sums(&products[row][v * AC_LANES]);
}

// The rows' sums lie `step` vectors apart.
INLINE void gather_columns(Vec *y, int64_t step, Scores *weights, Block v, int rows, int vectors,
                           AcKeyType type) {
  Vec sums[TILE_ROWS][TILE_WIDTH];
  EACH(row, rows) EACH(i, vectors) sums[row][i] = y[row * step + i];
  _Pragma("GCC unroll 2") for (int key = 0; key < BLOCK; key++, v.rows += v.stride) {
    EACH(i, vectors) {
      Vec x =
          load_and_look_ahead(v.rows + i * AC_LANES * ac_key_element_bytes(type), v.ahead, type);
      KEEP_VEC(x);
      EACH(row, rows) {
        const Vec weight = vec_splat(((const float *)weights[row])[key]);
        sums[row][i] = vec_fma_in_place(weight, x, sums[row][i]);
      }
    }
  }
  EACH(row, rows) EACH(i, vectors) y[row * step + i] = sums[row][i];
}

INLINE void gather_tile(Partial *first, Scores *weights, Block v, int64_t width, int rows,
                        AcKeyType type) {
  const int64_t step = partial_floats(width) / AC_LANES;
  const int64_t bytes = AC_LANES * ac_key_element_bytes(type);
  Vec *y = first->y, *end = y + width / AC_LANES;
  for (; end - y >= TILE_WIDTH; y += TILE_WIDTH, v.rows += TILE_WIDTH * bytes)
    gather_columns(y, step, weights, v, rows, TILE_WIDTH, type);
  for (; y < end; y++, v.rows += bytes) gather_columns(y, step, weights, v, rows, 1, type);
}

// Calls a tile with its last two arguments as constants.
#define WITH_ROWS(rows, type, tile, ...)                                                           \
  ((rows) == 1          ? tile(__VA_ARGS__, 1, type)                                               \
   : (rows) == 2        ? tile(__VA_ARGS__, 2, type)                                               \
   : (rows) < TILE_ROWS ? tile(__VA_ARGS__, TILE_ROWS - 1, type)                                   \
                        : tile(__VA_ARGS__, TILE_ROWS, type))
#define SPECIALISED(rows, type, ...)                                                               \
  ((type) == AC_KEYS_INT8      ? WITH_ROWS(rows, AC_KEYS_INT8, __VA_ARGS__)                        \
   : (type) == AC_KEYS_FLOAT16 ? WITH_ROWS(rows, AC_KEYS_FLOAT16, __VA_ARGS__)                     \
                               : WITH_ROWS(rows, AC_KEYS_FLOAT32, __VA_ARGS__))

static void find_scores(const Round *r, const Group *g, Block k, Scores *scores) {
  for (int row = g->first_row, rows; row < g->end_row; row += rows) {
    rows = tile_height(g->end_row - row);
    SPECIALISED(rows, k.type, score_tile, scores + row, r->queries + row * r->depth, k, r->depth);
  }
}

static void gather_values(const Round *r, const Group *g, Block v, Scores *weights,
                          int64_t stretch) {
  for (int row = g->first_row, rows; row < g->end_row; row += rows) {
    rows = tile_height(g->end_row - row);
    SPECIALISED(rows, v.type, gather_tile, partial_of(r, stretch, row), weights + row, v, r->width);
  }
}

// What the mask adds to a vector of scores, of which `count` are those of keys.
INLINE Vec mask_terms(const AcAttention *a, const void *mask, int64_t offset, int64_t count) {
  if (a->mask.column == 1 && count >= AC_LANES) {
    if (!a->bool_mask) return vec_load((const float *)mask + offset);
    const VecMask is_hidden = vec_load_bytes((const uint8_t *)mask + offset, AC_LANES) == 0;
    return vec_select(is_hidden, vec_splat(-INFINITY), (Vec){0});
  }
  float terms[AC_LANES] = {0};
  for (int64_t i = 0; i < ac_min(count, AC_LANES); i++)
    terms[i] = mask_element(a, mask, offset + i * a->mask.column);
  return vec_load(terms);
}

// The scores of the keys from `key` on, capped and masked. The block ends at `end`.
INLINE Vec masked(const Round *r, const Row *row, Vec scores, int64_t key, int64_t end) {
  const AcAttention *a = r->attention;
  if (a->cap > 0) scores = capped(scores, a->cap);
  if (r->operands->mask)
    scores +=
        mask_terms(a, r->operands->mask,
                   row->at.of[MASK] + row->query * a->mask.row + key * a->mask.column, end - key);
  const int64_t unseen = a->causal ? a->past + row->query + 1 : end;
  const int64_t oldest = a->causal && a->window ? unseen - a->window : 0;
  end = ac_min(end, unseen);
  if (key >= oldest && key + AC_LANES <= end) return scores;
  return vec_select(vec_lanes_below(end - key) & ~vec_lanes_below(oldest - key), scores,
                    vec_splat(-INFINITY));
}

// Turns scores into weights, and brings what was gathered so far to the same maximum.
INLINE void exponentiate(Scores scores, Partial *p, int64_t width) {
  Vec largest = p->largest;
  for (int v = 0; v < BLOCK_VECTORS; v++) largest = vec_at_least(largest, scores[v]);
  largest = vec_largest(largest);
  if (largest[0] > p->largest[0]) {
    const Vec fade = weight_of(p->largest, largest);
    p->largest = largest;
    p->sum *= fade;
    for (int64_t i = 0; i < width / AC_LANES; i++) p->y[i] *= fade;
  }
  for (int v = 0; v < BLOCK_VECTORS; v++) p->sum += scores[v] = weight_of(scores[v], p->largest);
}

static void attend_block(const Round *r, AcShare share, int64_t stretch, int64_t key, int count) {
  const Group *first = &r->groups[share.first_unit], *end = &r->groups[share.end_unit];
  float *copy = r->copies + share.thread * BLOCK * ac_max(r->depth, r->width);
  Scores scores[AC_FEW_ROWS];
  for (const Group *g = first; g < end; g++) {
    find_scores(r, g, read_block(&g->head.k, key, count, copy), scores);
    apply_scales(scores + g->first_row, g->end_row - g->first_row, &g->head.k, key, count);
  }
  for (int row = first->first_row; row < end[-1].end_row; row++) {
    for (int v = 0; v < BLOCK_VECTORS; v++)
      scores[row][v] = masked(r, &r->rows[row], scores[row][v], key + v * AC_LANES, key + count);
    exponentiate(scores[row], partial_of(r, stretch, row), r->width);
  }
  for (const Group *g = first; g < end; g++) {
    apply_scales(scores + g->first_row, g->end_row - g->first_row, &g->head.v, key, count);
    gather_values(r, g, read_block(&g->head.v, key, count, copy), scores, stretch);
  }
}

static void attend_share(const void *argument, AcShare share) {
  const Round *r = argument;
  const int64_t blocks = ac_ceil_div(r->keys.end - r->keys.first, BLOCK);
  const int first_row = r->groups[share.first_unit].first_row;
  for (int64_t stretch = share.first_line; stretch < share.end_line; stretch++) {
    for (int row = first_row; row < r->groups[share.end_unit - 1].end_row; row++) {
      Partial *p = partial_of(r, stretch, row);
      p->sum = (Vec){0};
      p->largest = vec_splat(-FLT_MAX); // finite, so that a hidden key's weight is 0 and not NaN
      for (int64_t i = 0; i < r->width / AC_LANES; i++) p->y[i] = (Vec){0};
    }
    const int64_t end = blocks * (stretch + 1) / r->stretches;
    for (int64_t block = blocks * stretch / r->stretches; block < end; block++) {
      const int64_t key = r->keys.first + block * BLOCK;
      attend_block(r, share, stretch, key, (int)ac_min(BLOCK, r->keys.end - key));
    }
  }
}

static void join_stretches(const Round *r, int row) {
  const AcAttention *a = r->attention;
  Vec largest = vec_splat(-FLT_MAX), sums = {0}, fades[AC_FEW_STRETCHES];
  for (int i = 0; i < r->stretches; i++)
    largest = vec_at_least(largest, partial_of(r, i, row)->largest);
  for (int i = 0; i < r->stretches; i++) {
    fades[i] = weight_of(partial_of(r, i, row)->largest, largest);
    sums += partial_of(r, i, row)->sum * fades[i];
  }
  const float sum = vec_sum(sums);
  const bool is_kept = !a->zero_nan || sum > 0;
  Vec *y = partial_of(r, 0, row)->y;
  for (int64_t v = 0; v < r->width / AC_LANES; v++) {
    Vec total = {0};
    for (int i = 0; i < r->stretches; i++) total += partial_of(r, i, row)->y[v] * fades[i];
    y[v] = is_kept ? total * (1 / sum) : (Vec){0};
  }
  ac_copy_matrix(r->operands->y + r->rows[row].at.of[Y] + r->rows[row].query * a->y.row, a->y,
                 (const float *)y, (AcStrides){r->width, 1}, 1, a->width);
}

static bool same_keys(const AcKeys *a, const AcKeys *b) {
  return a->elements == b->elements && a->scales == b->scales;
}

static void add_row(Round *r, int64_t item, int64_t query) {
  const AcAttention *a = r->attention;
  const int row = r->row_count++;
  r->rows[row] = (Row){query, ac_batch_locate(&a->batch, item)};
  float *q = r->queries + row * r->depth;
  ac_copy_padded(q, r->depth, r->operands->q + r->rows[row].at.of[Q] + query * a->q.row, a->q, 1,
                 a->depth);
  for (int64_t i = 0; i < r->depth; i += AC_LANES) vec_store(q + i, vec_load(q + i) * a->scale);

  const AcHead head = ac_attention_head(a, r->operands, item);
  const AcHead *last = row ? &r->groups[r->group_count - 1].head : NULL;
  if (!last || !same_keys(&last->k, &head.k) || !same_keys(&last->v, &head.v))
    r->groups[r->group_count++] = (Group){head, row};
  r->groups[r->group_count - 1].end_row = row + 1;
}

static void attend_round(AcRun *run, const Round *r) {
  const double elements =
      (double)(r->keys.end - r->keys.first) / r->stretches * (double)(r->depth + r->width);
  const double cost = elements * (AC_READ_COST + (double)r->row_count / r->group_count);
  // Threads that share a stretch each read a part of every key, which is slower.
  const AcGrid grid = {
      r->stretches,          r->group_count,   cost,
      .line_cost = cost / 4, .least_lines = 1, .most_threads = r->attention->few_threads};
  ac_share_grid(run, grid, attend_share, r);
  for (int row = 0; row < r->row_count; row++) join_stretches(r, row);
}

void ac_attend_few(AcRun *run, const AcAttention *a, const AcAttentionOperands *operands) {
  Round r;
  r.attention = a, r.operands = operands;
  r.depth = ac_round_up(a->depth, AC_LANES), r.width = ac_round_up(a->width, AC_LANES);
  r.keys = (KeyRange){keys_seen(a, -a->first_query, 1).first, a->keys};
  r.stretches = 1;
  while (r.stretches < AC_FEW_STRETCHES &&
         2 * r.stretches * SHORTEST_STRETCH <= r.keys.end - r.keys.first)
    r.stretches *= 2;
  r.queries = operands->workspace;
  r.copies = r.queries + a->few_rows * r.depth;
  r.partials = r.copies + a->few_threads * BLOCK * ac_max(r.depth, r.width);

  const int64_t rows = ac_batch_count(&a->batch) * a->queries;
  for (int64_t first = 0; first < rows; first += a->few_rows) {
    r.row_count = r.group_count = 0;
    for (int64_t row = first; row < ac_min(rows, first + a->few_rows); row++)
      add_row(&r, row / a->queries, row % a->queries);
    attend_round(run, &r);
  }
}
