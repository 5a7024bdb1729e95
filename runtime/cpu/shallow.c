// With so few terms to a sum, starting a tile costs as much as running it. So a kernel here goes
// along a strip by itself, its tile is as tall as the registers allow, and it finds each term by
// one list, however short the runs of adjacent channels are.
#include "runtime/cpu/shallow.h"

#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

#ifdef AC_HAS_SHALLOW

enum { MOST_TERMS = 256, MOST_WEIGHTS = 64 * 1024, LEAST_PIXELS = 24, PIECE_PIXELS = 48 };
enum { ADDRESSES = 6, TALLEST = 2 * ADDRESSES, SUMS = AC_LANES == 8 ? 12 : 24 };

typedef struct {
  int64_t input, weights; // offsets; the latter for a panel of one vector
} Term;

// Some pixels of a strip, and one panel.
typedef struct {
  const Term *terms, *end;
  const float *x, *weights, *bias, *residual;
  float *y;
  int64_t x_stride, residual_stride, y_stride;
  int pixels, columns;
  AcBounds bounds;
} Piece;

typedef Vec Sums[TALLEST][AC_PANEL_VECTORS];
#define EACH_ROW(r) UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < vectors; v++)

INLINE int lanes_of(int v, int vectors, int columns) {
  return v < vectors - 1 ? AC_LANES : columns - v * AC_LANES;
}

INLINE void start_sums(int rows, int vectors, const Piece *p, int64_t pixel, Sums sums) {
  EACH_VECTOR(v) {
    const Vec bias = p->bias
                         ? vec_load_part(p->bias + v * AC_LANES, lanes_of(v, vectors, p->columns))
                         : vec_splat(-0.0f);
    EACH_ROW(r) sums[r][v] = bias;
  }
  if (!p->residual) return;
  const float *residual = p->residual + pixel * p->residual_stride;
  EACH_ROW(r) {
    if (r) residual += p->residual_stride;
    KEEP(residual);
    EACH_VECTOR(v)
    sums[r][v] += vec_load_part(residual + v * AC_LANES, lanes_of(v, vectors, p->columns));
  }
}

// There are too few registers for the addresses of all the rows, so the lower half of a tall tile
// takes those of the upper, with an index of its own.
INLINE void add_terms(int rows, int vectors, const Piece *p, int64_t pixel, Sums sums) {
  const int upper = rows > ADDRESSES ? rows / 2 : rows;
  const float *x[ADDRESSES];
  UNROLLED for (int r = 0; r < upper; r++) {
    x[r] = r ? x[r - 1] + p->x_stride : p->x + pixel * p->x_stride;
    KEEP(x[r]);
  }
  const int64_t to_lower = upper * p->x_stride;
  for (const Term *term = p->terms, *end = p->end; term != end; term++) {
    int64_t at[] = {term->input, term->input + to_lower};
    if (rows > upper) KEEP(at[1]);
    Vec weights[AC_PANEL_VECTORS];
    EACH_VECTOR(v) {
      weights[v] = vec_load(p->weights + term->weights * vectors + v * AC_LANES);
      KEEP_VEC(weights[v]);
    }
    EACH_ROW(r) {
      const Vec element = vec_splat(x[r % upper][at[r / upper]]);
      EACH_VECTOR(v) sums[r][v] = vec_fma_in_place(element, weights[v], sums[r][v]);
    }
  }
}

INLINE void store_sums(int rows, int vectors, const Piece *p, int64_t pixel, int64_t first_new,
                       Sums sums) {
  if (p->bounds.low != -INFINITY)
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vec_at_least(sums[r][v], vec_splat(p->bounds.low));
  if (p->bounds.high != INFINITY)
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vec_at_most(sums[r][v], vec_splat(p->bounds.high));
  const int64_t stride = p->y_stride;
  const int columns = p->columns;
  float *y = p->y + pixel * stride;
  EACH_ROW(r) {
    if (r) y += stride;
    KEEP(y);
    if (__builtin_expect(r < first_new, 0)) continue;
    EACH_VECTOR(v) vec_store_part(y + v * AC_LANES, sums[r][v], lanes_of(v, vectors, columns));
  }
}

// From `pixel` to `end`. A last tile that would overrun starts earlier, and stores only what is
// new.
INLINE void run_tiles(int rows, int vectors, const Piece *p, int64_t pixel, int64_t end) {
  for (; pixel < end; pixel += rows) {
    const int64_t top = ac_min(pixel, end - rows);
    Sums sums;
    start_sums(rows, vectors, p, top, sums);
    add_terms(rows, vectors, p, top, sums);
    store_sums(rows, vectors, p, top, pixel - top, sums);
  }
}

INLINE void run_piece(int vectors, const Piece *p) {
  const int tall = SUMS / vectors < TALLEST ? SUMS / vectors : TALLEST, short_ = tall * 2 / 3,
            left = p->pixels % tall;
  const int64_t most = p->pixels < tall ? 0 : left > short_ ? p->pixels : p->pixels - left;
  run_tiles(tall, vectors, p, 0, most);
  if (p->pixels >= short_ && p->pixels - most > tall / 3)
    run_tiles(short_, vectors, p, most, p->pixels);
  else if (p->pixels >= tall / 3)
    run_tiles(tall / 3, vectors, p, most, p->pixels);
  else
    run_tiles(1, vectors, p, 0, p->pixels);
}

#define DEFINE_KERNEL(vectors)                                                                     \
  static void piece_of_##vectors(const Piece *piece) { run_piece(vectors, piece); }
DEFINE_KERNEL(1)
DEFINE_KERNEL(2)
#if AC_PANEL_VECTORS == 4
DEFINE_KERNEL(3)
DEFINE_KERNEL(4)
static void (*const kernels[])(const Piece *piece) = {piece_of_1, piece_of_2, piece_of_3,
                                                      piece_of_4};
#else
static void (*const kernels[])(const Piece *piece) = {piece_of_1, piece_of_2};
#endif

typedef struct {
  const AcProduct *product;
  const AcWindow *window;
  AcShare share;
  AcTaps listed; // the taps that the terms are of
  Term terms[MOST_TERMS], *end;
} Visitor;

static void list_terms(Visitor *v, const AcTaps *taps) {
  const AcProduct *p = v->product;
  if (v->end && __builtin_memcmp(taps, &v->listed, sizeof *taps) == 0) return;
  v->listed = *taps;
  Term *term = v->terms;
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++)
      for (int64_t x = 0; x < taps->count[AC_X]; x++) {
        const int64_t input = ac_tap_offset(taps, z, y, x),
                      row = ac_tap_number(taps, z, y, x) * p->channels;
        for (int64_t c = 0; c < p->channels; c++)
          *term++ = (Term){input + c * p->input_step, (row + c) * AC_LANES};
      }
  v->end = term;
}

// For an output whose columns are not adjacent.
static __attribute__((noinline)) void run_staged(const AcProduct *p, Piece piece) {
  _Alignas(AC_CACHE_LINE) float stage[PIECE_PIXELS * AC_PANEL];
  float *y = piece.y;
  const AcStrides strides = {piece.y_stride, p->output_step};
  piece.y = stage;
  piece.y_stride = ac_round_up(piece.columns, AC_LANES);
  kernels[(piece.columns - 1) / AC_LANES](&piece);
  ac_activate(p->activation, stage, piece.y_stride, piece.pixels, piece.columns);
  ac_copy_matrix(y, strides, stage, (AcStrides){piece.y_stride, 1}, piece.pixels, piece.columns);
}

// An image in planes is the model's own, and far away. The processor cannot follow so many rows, so
// this asks for those that the pixels a few rows below will be the first to read.
static void prefetch_planes(const Visitor *v, const Piece *piece) {
  enum { ROWS_AHEAD = 2 };
  const AcWindow *w = v->window;
  const int64_t first = (w->y.taps - 1) * w->y.dilation + (ROWS_AHEAD - 1) * w->y.stride + 1;
  for (int64_t c = 0; c < v->product->channels; c++)
    for (int64_t row = first; row < first + w->y.stride; row++)
      for (int64_t i = 0; i < piece->pixels * piece->x_stride + AC_LINE_FLOATS;
           i += AC_LINE_FLOATS) {
        KEEP(i); // or GCC drops a function that only prefetches
        prefetch_at(piece->x, c * w->input.channel + row * w->input.y + i);
      }
}

static void convolve_pixels(const Visitor *v, const AcStrip *strip, int64_t pixel, int pixels) {
  const AcProduct *p = v->product;
  const int64_t first = v->share.first_unit * AC_PANEL,
                end = ac_min(v->share.end_unit * AC_PANEL, p->columns);
  float *y = p->output + strip->output.offset + pixel * strip->output.stride;
  Piece piece = {v->terms,
                 v->end,
                 p->input + strip->input.offset + pixel * strip->input.stride,
                 .x_stride = strip->input.stride,
                 .residual_stride = strip->residual.stride,
                 .y_stride = strip->output.stride,
                 .pixels = pixels,
                 .bounds = ac_bounds_of(p->activation)};
  if (p->input_step != 1 && piece.x_stride < AC_LINE_FLOATS) prefetch_planes(v, &piece);
  for (int64_t column = first; column < end; column += AC_PANEL) {
    piece.columns = (int)ac_min(AC_PANEL, end - column);
    piece.weights = p->weights + column * p->taps * p->channels;
    piece.bias = ac_optional(p->bias, column);
    piece.residual =
        ac_optional(p->residual, strip->residual.offset + pixel * piece.residual_stride + column);
    piece.y = y + column * p->output_step;
    if (p->output_step == 1)
      kernels[(piece.columns - 1) / AC_LANES](&piece);
    else
      run_staged(p, piece);
  }
  if (p->output_step == 1 && !ac_is_only_bounds(p->activation))
    ac_activate(p->activation, y + first, piece.y_stride, pixels, end - first);
}

static void convolve_strip(void *visitor, const AcStrip *strip) {
  list_terms(visitor, &strip->taps);
  for (int64_t pixel = 0, pixels; pixel < strip->pixels; pixel += pixels) {
    const int64_t left = strip->pixels - pixel;
    pixels = left <= PIECE_PIXELS            ? left
             : left < PIECE_PIXELS + TALLEST ? PIECE_PIXELS / 2
                                             : PIECE_PIXELS;
    convolve_pixels(visitor, strip, pixel, (int)pixels);
  }
}

// With narrower vectors a tile takes longer anyway, and the general ones are unrolled.
bool ac_is_shallow(const AcProduct *p, int64_t pixels) {
  const int64_t depth = p->taps * p->channels;
  const bool gains = AC_LANES == 16 || depth <= 32 || p->input_step != 1 || p->output_step != 1;
  return gains && p->packed && p->groups == 1 && !p->scale &&
         p->input_activation.function == AC_IDENTITY && (!p->residual || p->residual_step == 1) &&
         pixels >= LEAST_PIXELS && depth <= MOST_TERMS && depth * p->columns <= MOST_WEIGHTS;
}

void ac_convolve_shallow(const AcProduct *product, const AcWindow *window, AcShare share) {
  Visitor visitor;
  visitor.product = product;
  visitor.window = window;
  visitor.share = share;
  visitor.end = NULL;
  ac_window_walk(window, share.first_line, share.end_line, convolve_strip, &visitor);
}

#endif
