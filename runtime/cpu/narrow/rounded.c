// A product of floats that may round its input. A few rows at a time become signed bytes on the
// stack, with a scale for each block of the weights. The loops, from the outside in:
//
//   a slab of the weights   some panels by a stretch of the depth; it stays in the second cache
//   a tile of rows          rounded once for the slab
//   a panel
//   a segment of a block    its integer sums are scaled, and added to totals in the first cache
#include "runtime/cpu/narrow/dots.h"
#include "runtime/cpu/narrow/floats.h"
#include "runtime/cpu/narrow/panel.h"
#include "runtime/cpu/one_row.h"
#include "runtime/cpu/tile.h"

#include "runtime/abi/narrow.h"

#ifdef AC_PORTABLE
enum { ROWS = 2, STRETCH = 256 };
#elif AC_LANES == 8
enum { ROWS = 4, STRETCH = 2048 };
#else
enum { ROWS = 5 + (DOT_STEPS == 1 && AC_LANES == 16), STRETCH = 4096 / DOT_STEPS };
#endif
enum { SLAB_BYTES = 320 << 10, STRIDE = STRETCH + 3 * VECTOR_BYTES, PLANE = ROWS * STRIDE };

// A segment's inputs add up to 16 bits. Where x86 has no dot product, it multiplies nibbles by
// bytes into sums of 16 bits, and those hold no more than a short segment's.
enum { LONGEST_SEGMENT = 256, SHORT_SEGMENT = 32, MOST_SEGMENTS = 128 };
#define SUMS_SHORTS(nibbles) (DOT_STEPS == 2 && (nibbles))

typedef struct {
  const AcProduct *product;
  const AcNarrowFormat *format;
  int64_t block, segment, stretch; // rows of the depth
  int64_t first, end;              // the stretch
  int64_t first_block;
  int segment_count;
  float scales[ROWS][MOST_SEGMENTS];
  uint32_t less_sums[ROWS][MOST_SEGMENTS]; // minus those of the codes, in their lower halves
  _Alignas(VECTOR_BYTES) float totals[ROWS][AC_PANEL];
  _Alignas(VECTOR_BYTES) uint8_t codes[DOT_STEPS * PLANE];
} Tile;

// Rounding

// Magnitudes are compared as bits, which have the same order, and keep a NaN.
INLINE Words larger(Words a, Words b) {
  Words result;
  for (int i = 0; i < AC_LANES; i++) result[i] = a[i] > b[i] ? a[i] : b[i];
  return result;
}

INLINE Words peaks_of(const float *x, int64_t count) {
  Words peaks = (Words)vec_splat(AC_LEAST_PEAK);
  for (int64_t i = 0; i < count; i += AC_LANES)
    peaks = larger(peaks, (Words)vec_load_part(x + i, count - i) & INT32_MAX);
  return peaks;
}

// Lane i of the result is the sum or the largest of the lanes of vector i.
INLINE Words reduce_each(Words v[AC_LANES], bool adds) {
  UNROLLED for (int half = AC_LANES / 2; half > 0; half /= 2) EACH(i, half) {
    const Words low = (Words)vec_zip_low((Vec)v[i], (Vec)v[i + half]);
    const Words high = (Words)vec_zip_high((Vec)v[i], (Vec)v[i + half]);
    v[i] = adds ? low + high : larger(low, high);
  }
  return v[0];
}

// So many segments from `first` on, one for each lane of the scales. It writes whole vectors.
INLINE void round_segments(Tile *tile, int row, const float *x, int64_t first, int count,
                           int64_t length) {
  const int64_t start = tile->first + first * length, depth = tile->product->channels;
  const int64_t block = tile->block, end = tile->end;
  Words each[AC_LANES] = {{0}};
  for (int64_t i = 0, block_end = start / block * block; i < count; i++) {
    const bool is_new = start + i * length >= block_end;
    each[i] = is_new ? peaks_of(x + block_end, ac_min(block, depth - block_end)) : each[i - 1];
    if (is_new) block_end += block;
  }
  const Vec peaks = (Vec)reduce_each(each, false), factors = AC_LARGEST_ROUNDED / peaks;
  vec_store(&tile->scales[row][first], peaks / AC_LARGEST_ROUNDED);
  uint8_t *codes = tile->codes + row * STRIDE + first * length;
  for (int i = 0; i < count; i++) {
    const int64_t at = start + i * length, left = ac_min(length, end - at);
    Words sum = {0};
    for (int64_t k = 0; k < left; k += AC_LANES) {
      const Words rounded = (Words)(vec_load_part(x + at + k, left - k) * factors[i] + AC_ROUNDER);
      lanes_store_bytes(codes + i * length + k, rounded, AC_LANES);
      sum -= rounded;
    }
    each[i] = sum;
  }
  words_store(&tile->less_sums[row][first], reduce_each(each, true));
}

static void round_row(Tile *tile, int row, const float *x) {
  uint8_t *codes = tile->codes + row * STRIDE;
  const int64_t length = tile->end - tile->first;
  words_store(codes + length, (Words){0}); // the rest of the last word
  for (int first = 0; first < tile->segment_count; first += AC_LANES) {
    const int count = (int)ac_min(AC_LANES, tile->segment_count - first);
    if (tile->segment == SHORT_SEGMENT)
      round_segments(tile, row, x, first, count, SHORT_SEGMENT);
    else
      round_segments(tile, row, x, first, count, tile->segment);
  }
  for (int64_t i = 0; DOT_STEPS > 1 && !tile->format->nibbles && i < length; i += VECTOR_BYTES) {
    const Words bytes = words_load(codes + i);
    EACH(step, DOT_STEPS) words_store(codes + i + step * PLANE, dot_plane(bytes, step, true));
  }
}

// Multiplying

typedef Words Sums[ROWS][AC_PANEL_VECTORS];

INLINE Words add_products(Words sum, Words x, Words w, bool nibbles) {
#if DOT_STEPS == 2
  if (nibbles) {
    Words products;
    __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(w), "v"(x));
    return sum;
  }
#endif
  (void)nibbles;
  return dot(sum, x, w, SIGNED_INPUTS);
}

// Where both operands must be signed, so are weights of 8 bits, and their zero points move.
INLINE uint32_t weight_flip(bool nibbles) {
  return DOT_IS_ALL_SIGNED && !nibbles ? AC_SIGN_BIT : 0;
}

INLINE void add_word(Sums sums, const uint8_t *codes, const uint8_t *weights, int rows, int vectors,
                     bool nibbles) {
  const int parts = nibbles ? 2 : DOT_STEPS;
  EACH(part, parts) {
    Words w[AC_PANEL_VECTORS];
    EACH(v, vectors) {
      const Words word = words_load(weights + v * VECTOR_BYTES) ^ bytes_splat(weight_flip(nibbles));
      w[v] = nibbles ? dot_operand(nibbles_of(word, part)) : dot_weights(word, part, SIGNED_INPUTS);
    }
    EACH(r, rows) {
      const Words x =
          dot_operand(word_spread(codes + r * STRIDE + part * (nibbles ? AC_WORD : PLANE)));
      EACH(v, vectors) sums[r][v] = add_products(sums[r][v], x, w[v], nibbles);
    }
  }
}

INLINE Words whole_sums(Words sums, bool nibbles) {
#if DOT_STEPS == 2
  if (nibbles) return (Words)X86(madd_epi16, (Register)sums, (Register)words_splat(0x10001));
#endif
  (void)nibbles;
  return sums;
}

INLINE void add_segment(Tile *tile, const Panel *panel, int64_t segment, int64_t block, Sums sums,
                        float *totals, int rows, int vectors, bool nibbles) {
  KEEP(totals); // or they would take the sums' registers
  EACH(v, vectors) {
    const Vec scales = panel_scales(panel, tile->format, block, v);
    const Words zeros = panel_zeros(panel, tile->format, block, v) - weight_flip(nibbles);
    EACH(r, rows) {
      const Words sum = add_short_products(whole_sums(sums[r][v], nibbles),
                                           words_splat(tile->less_sums[r][segment]), zeros);
      float *total = totals + r * AC_PANEL + v * AC_LANES;
      vec_store(total,
                vec_fma(words_to_floats(sum), scales * tile->scales[r][segment], vec_load(total)));
    }
  }
}

// Some segments of the stretch, the first of which lies in `block`.
typedef struct {
  int64_t first, end, block;
} Segments;

// Adds them to totals whose rows are AC_PANEL apart.
INLINE void multiply(Tile *tile, const Panel *panel, Segments segments, float *totals, int rows,
                     int vectors, bool nibbles) {
  const int64_t in_word = ac_codes_in_word(nibbles), length = tile->end - tile->first;
  int64_t at = segments.first * tile->segment;
  const uint8_t *weights = panel->weights + (tile->first + at) / in_word * vectors * VECTOR_BYTES;
  int64_t block = segments.block, block_end = (block + 1) * tile->block - tile->first;
  for (int64_t i = segments.first; i < segments.end; i++) {
    Sums sums;
    EACH(r, rows) EACH(v, vectors) sums[r][v] = (Words){0};
    const int64_t end = ac_min(at + tile->segment, length);
    do {
      if (rows <= 2) prefetch_weights(panel, weights, vectors);
      add_word(sums, tile->codes + at, weights, rows, vectors, nibbles);
      weights += vectors * VECTOR_BYTES;
    } while ((at += in_word) < end);
    EACH(r, rows) EACH(v, vectors) KEEP_VEC(sums[r][v]);
    add_segment(tile, panel, i, block, sums, totals, rows, vectors, nibbles);
    if (at >= block_end) block++, block_end += tile->block;
  }
}

INLINE void multiply_stretch(Tile *tile, const Panel *panel, int rows, int vectors, bool nibbles) {
  multiply(tile, panel, (Segments){0, tile->segment_count, tile->first_block}, tile->totals[0],
           rows, vectors, nibbles);
}

typedef void Kernel(Tile *tile, const Panel *panel);

#define DEFINE(rows, vectors, nibbles)                                                             \
  static void tile_##rows##x##vectors##_##nibbles(Tile *tile, const Panel *panel) {                \
    if (rows <= ROWS) multiply_stretch(tile, panel, rows <= ROWS ? rows : 1, vectors, nibbles);    \
  }
#define NAME(rows, vectors, nibbles)                                                               \
  [nibbles][rows - 1][vectors - 1] = tile_##rows##x##vectors##_##nibbles,
#define FORMS(X, rows, vectors) X(rows, vectors, 0) X(rows, vectors, 1)
#define HEIGHTS(X, vectors)                                                                        \
  FORMS(X, 1, vectors)                                                                             \
  FORMS(X, 2, vectors)                                                                             \
  FORMS(X, 3, vectors) FORMS(X, 4, vectors) FORMS(X, 5, vectors) FORMS(X, 6, vectors)
#if AC_PANEL_VECTORS == 4
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4)
#else
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2)
#endif

SHAPES(DEFINE)
static Kernel *const kernels[2][AC_TILE_ROWS][AC_PANEL_VECTORS] = {SHAPES(NAME)};

// Tiles and slabs

// Some rows of a strip, from the first column of a group.
typedef struct {
  int count;
  const float *bias, *addend;
  float *y;
  int64_t addend_stride, y_stride;
} Rows;

// Between stretches the totals rest in the output.
static void multiply_panel(Tile *tile, const Panel *panel, const Rows *rows, int64_t column) {
  const bool is_last = tile->end == tile->product->channels || !tile->segment_count;
  const AcBounds bounds = is_last ? ac_bounds_of(tile->product->activation) : AC_UNBOUNDED;
  for (int64_t i = 0; i < panel->columns; i += AC_LANES) {
    const int64_t left = panel->columns - i;
    const Vec bias = rows->bias ? vec_load_part(rows->bias + column + i, left) : (Vec){0};
    for (int r = 0; r < rows->count; r++) {
      const float *addend = ac_optional(rows->addend, r * rows->addend_stride + column + i);
      vec_store(&tile->totals[r][i], addend ? bias + vec_load_part(addend, left) : bias);
    }
  }
  if (tile->segment_count)
    kernels[tile->format->nibbles][rows->count - 1][panel->width / AC_LANES - 1](tile, panel);
  if (is_last)
    ac_activate(tile->product->activation, tile->totals[0], AC_PANEL, rows->count, panel->width);
  for (int r = 0; r < rows->count; r++)
    for (int64_t i = 0; i < panel->columns; i += AC_LANES)
      vec_store_part(
          rows->y + r * rows->y_stride + column + i,
          vec_clamp(vec_load(&tile->totals[r][i]), vec_splat(bounds.low), vec_splat(bounds.high)),
          panel->columns - i);
}

// A strip with no tap has a zero input, and is done with the first stretch.
static void multiply_strip(Tile *tile, const AcStrip *strip, int64_t group, int64_t begin,
                           int64_t end) {
  const AcProduct *p = tile->product;
  const bool starts = tile->first == 0, has_input = ac_tap_count(&strip->taps);
  if (!starts && !has_input) return;
  tile->segment_count = has_input ? (int)ac_ceil_div(tile->end - tile->first, tile->segment) : 0;
  const AcLine addend = starts ? strip->residual : strip->output;
  const int64_t base = group * p->columns;
  const Panel first = panel_at(p, group, begin);
  for (int64_t row = 0; row < strip->pixels;) {
    const Rows rows = {
        ac_even_height(strip->pixels - row, ROWS),
        ac_optional(starts ? p->bias : NULL, base),
        ac_optional(starts ? p->residual : p->output, addend.offset + row * addend.stride + base),
        p->output + strip->output.offset + row * strip->output.stride + base,
        addend.stride,
        strip->output.stride};
    for (int r = 0; has_input && r < rows.count; r++)
      round_row(tile, r, p->input + strip->input.offset + (row + r) * strip->input.stride);
    Panel panel = first;
    for (int64_t column = begin; column < end;
         column += AC_PANEL, panel_advance(&panel, end - column))
      multiply_panel(tile, &panel, &rows, column);
    row += rows.count;
  }
}

static void enter_stretch(Tile *tile, int64_t first) {
  tile->first = first;
  tile->first_block = first / tile->block;
  tile->end = ac_min(first + tile->stretch, tile->product->channels);
}

INLINE void multiply_abreast(Tile *tile, AcAbreast *a, bool nibbles) {
  enum { CODES_A_VISIT = 2048 };
  const Panel first = first_panel_abreast(a);
  const int64_t together = ac_ceil_div(CODES_A_VISIT, tile->segment * AC_PANEL);
  for (int64_t at = 0; at < tile->segment_count; at += together) {
    const Segments segments = {at, ac_min(at + together, tile->segment_count),
                               (tile->first + at * tile->segment) / tile->block};
    Panel panel = first;
    for (int i = 0; i < a->panels; i++, panel_move(&panel, a->spacing, AC_PANEL))
      multiply(tile, &panel, segments, (float *)a->sums[i], 1, AC_PANEL_VECTORS, nibbles);
  }
}

// A row that is one stretch is rounded only once.
static void add_abreast(AcAbreast *abreast, void *state) {
  Tile *tile = state;
  for (int64_t first = 0; first < tile->product->channels; first = tile->end) {
    if (first || tile->first || !tile->segment_count) {
      enter_stretch(tile, first);
      tile->segment_count = (int)ac_ceil_div(tile->end - first, tile->segment);
      round_row(tile, 0, abreast->x);
    }
    if (tile->format->nibbles)
      multiply_abreast(tile, abreast, true);
    else
      multiply_abreast(tile, abreast, false);
  }
}

// The longest that divides the block, or for a whole row any.
static int64_t segment_length(const AcNarrowFormat *format) {
  int64_t length = SUMS_SHORTS(format->nibbles) ? SHORT_SEGMENT : LONGEST_SEGMENT;
  while (format->block % length) length /= 2;
  return length;
}

void ac_multiply_rounded(const AcBlock *block, int64_t group, int64_t begin, int64_t end) {
  const AcProduct *p = block->product;
  const Panel first = panel_at(p, group, begin);
  Tile tile;
  tile.product = p;
  tile.format = p->narrow->format;
  tile.block = first.block;
  tile.segment = segment_length(tile.format);
  tile.stretch = ac_min(STRETCH, MOST_SEGMENTS * tile.segment);
  tile.first = tile.segment_count = 0;
  begin = ac_multiply_one_row(block, begin, end, add_abreast, &tile);
  if (begin == end) return;
  const int64_t slab_bytes = first.column_bytes / ac_ceil_div(p->channels, tile.stretch) * AC_SPAN;
  const int64_t spans = ac_ceil_div(end - begin, AC_SPAN);
  const int64_t columns =
      AC_SPAN *
      (block->pixels <= ROWS ? spans : ac_even_piece(spans, ac_max(1, SLAB_BYTES / slab_bytes)));
  for (int64_t column = begin; column < end; column += columns)
    for (int64_t top = 0; top < p->channels; top = tile.end) {
      enter_stretch(&tile, top);
      for (int i = 0; i < block->strip_count; i++)
        multiply_strip(&tile, &block->strips[i], group, column, ac_min(column + columns, end));
    }
}
