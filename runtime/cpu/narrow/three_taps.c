// A piece of columns goes down the image. Each row of its input is copied once, into a ring, where
// the general way copies it for every tap. And each word that a tile loads serves three pixels.
#include "runtime/cpu/narrow/three_taps.h"

#include "runtime/cpu/narrow/finish.h"
#include "runtime/cpu/tile.h"

#ifdef AC_HAS_THREE_TAPS

enum { TAPS = 3, TALLEST = 12, TILE_VECTORS = 2, PIECE_PIXELS = 3 * TALLEST, LEAST_PIXELS = 14 };
// The ring, and the weights, which are read again for each row of a piece.
enum { RING_LINES = 12, MOST_WEIGHT_BYTES = 320 << 10, MOST_FILTERS = 512 };

// One vector of channels of each pixel. A row of the ring has as many lines as its channels take.
typedef Words Line[PIECE_PIXELS + TAPS - 1];

typedef struct {
  const AcIntegerConv *conv;
  const AcIntegerOperands *operands;
  int64_t row_lines, column_bytes;
} Job;

typedef struct {
  const Line *rows[RING_LINES]; // under each tap along Y
  int64_t y_taps, words;        // the latter of one tap
  const uint8_t *weights;
  int64_t word_bytes; // from one word of the weights to the next
  const uint32_t *start;
  uint32_t *sums; // AC_PANEL apart
} Tile;

typedef Words Sums[TALLEST][TILE_VECTORS];

INLINE void add_word(int rows, int vectors, const uint8_t *x, const uint8_t *weights,
                     int64_t tap_bytes, Sums sums) {
  Words w[TAPS][TILE_VECTORS];
  EACH(t, TAPS) EACH(v, vectors) {
    w[t][v] = words_load(weights + t * tap_bytes + v * VECTOR_BYTES);
    KEEP_VEC(w[t][v]);
  }
  EACH(i, rows + TAPS - 1) {
    const Words word = word_spread(x + i * VECTOR_BYTES);
    EACH(t, TAPS) EACH(v, vectors) {
      if (i >= t && i - t < rows)
        sums[i - t][v] = dot(sums[i - t][v], word, w[t][v], SIGNED_WEIGHTS);
    }
  }
}

INLINE void multiply(int rows, int vectors, const Tile *tile, int64_t pixel) {
  Sums sums;
  EACH(r, rows) EACH(v, vectors) sums[r][v] = words_load(tile->start + v * AC_LANES);
  const int64_t step = tile->word_bytes, tap_bytes = tile->words * step;
  const uint8_t *weights = tile->weights;
  for (int64_t y = 0; y < tile->y_taps; y++, weights += (TAPS - 1) * tap_bytes) {
    const Line *line = tile->rows[y];
    for (int64_t left = tile->words; left > 0; left -= AC_LANES, line++) {
      const uint8_t *x = (const uint8_t *)&(*line)[pixel],
                    *end = x + ac_min(left, AC_LANES) * AC_WORD;
      for (; x != end; x += AC_WORD, weights += step) {
        KEEP(x);
        add_word(rows, vectors, x, weights, tap_bytes, sums);
      }
    }
  }
  uint32_t *to = tile->sums + pixel * AC_PANEL;
  EACH(r, rows) EACH(v, vectors) words_store(to + r * AC_PANEL + v * AC_LANES, sums[r][v]);
}

// A tile of fewer pixels runs as the shortest, since a piece has room for the rest.
enum { SHORTEST = 7 };
#define HEIGHTS(X, n) X(7, n) X(8, n) X(9, n) X(10, n) X(11, n) X(12, n)
#define DEFINE(rows, vectors)                                                                      \
  static void tile_##rows##x##vectors(const Tile *tile, int64_t pixel) {                           \
    multiply(rows, vectors, tile, pixel);                                                          \
  }
#define NAME(rows, vectors) tile_##rows##x##vectors,
HEIGHTS(DEFINE, 1)
HEIGHTS(DEFINE, 2)
static void (*const kernels[TILE_VECTORS][TALLEST - SHORTEST + 1])(const Tile *tile,
                                                                   int64_t pixel) = {
    {HEIGHTS(NAME, 1)}, {HEIGHTS(NAME, 2)}};

// Some columns of one image.
typedef struct {
  int64_t image, column, pixels;
} Piece;

static void copy_row(const Job *job, Piece piece, int64_t row, Line *to) {
  const AcIntegerForm *form = &job->conv->form;
  const AcWindow *w = &job->conv->window;
  const Words flip = bytes_splat(input_flip(form)),
              padding = bytes_splat((uint32_t)input_zero(form, job->operands));
  const int64_t left = piece.column - w->x.pad,
                count = ac_max(piece.pixels, 2 * SHORTEST) + TAPS - 1, step = w->input.x;
  const int64_t end = row >= 0 && row < w->y.input ? ac_clamp_i64(w->x.input - left, 0, count) : 0;
  const int64_t first = ac_clamp_i64(-left, 0, end),
                corner = piece.image * w->input.image + row * w->input.y + left * step;
  const uint8_t *x = job->operands->x;
  for (int64_t c = 0, channels = job->conv->channels; c < channels; c += VECTOR_BYTES, to++) {
    for (int64_t i = 0; i < first; i++) (*to)[i] = padding;
    for (int64_t i = first; i < end; i++)
      (*to)[i] = bytes_load_part(x + (corner + i * step + c), channels - c) ^ flip;
    for (int64_t i = end; i < count; i++) (*to)[i] = padding;
  }
}

static void multiply_row(const Job *job, Piece piece, int64_t row, AcShare share,
                         const uint32_t *start, Tile *tile) {
  const AcIntegerConv *conv = job->conv;
  const AcWindow *w = &conv->window;
  _Alignas(VECTOR_BYTES) uint32_t sums[PIECE_PIXELS * AC_PANEL];
  int64_t outputs[PIECE_PIXELS], residuals[PIECE_PIXELS];
  for (int64_t i = 0; i < piece.pixels; i++) {
    outputs[i] =
        piece.image * w->output.image + row * w->output.y + (piece.column + i) * w->output.x;
    residuals[i] =
        piece.image * w->residual.image + row * w->residual.y + (piece.column + i) * w->residual.x;
  }
  for (int64_t first = share.first_unit * AC_PANEL; first < share.end_unit * AC_PANEL;
       first += AC_PANEL) {
    const int64_t columns = ac_min(AC_PANEL, conv->filters - first),
                  vectors = (columns + AC_LANES - 1) / AC_LANES;
    tile->word_bytes = vectors * VECTOR_BYTES;
    for (int64_t v = 0; v < vectors; v += TILE_VECTORS) {
      tile->weights = (const uint8_t *)job->operands->weights + first * job->column_bytes +
                      tile->word_bytes + v * VECTOR_BYTES;
      tile->start = start + first + v * AC_LANES;
      tile->sums = sums + v * AC_LANES;
      for (int64_t pixel = 0, rows; pixel < piece.pixels; pixel += rows) {
        rows = ac_max(SHORTEST, ac_even_height(piece.pixels - pixel, TALLEST));
        kernels[v + 1 < vectors][rows - SHORTEST](tile, pixel);
      }
    }
    conv->form.finish(&(AcSums){&conv->form, job->operands, sums, AC_PANEL, piece.pixels, first,
                                columns, outputs, residuals});
  }
}

static void convolve_piece(const Job *job, Piece piece, int64_t first_row, int64_t end_row,
                           AcShare share, const uint32_t *start) {
  const AcAxis *y = &job->conv->window.y;
  Line ring[RING_LINES];
  Tile tile = {.y_taps = y->taps, .words = job->conv->channels / AC_WORD};
  Line *rows[RING_LINES];
  for (int64_t i = 0; i < y->taps; i++) rows[i] = ring + i * job->row_lines;
  for (int64_t row = first_row - y->taps + 1; row < end_row; row++) {
    Line *oldest = rows[0];
    copy_row(job, piece, row + y->taps - 1 - y->pad, oldest);
    for (int64_t i = 0; i < y->taps; i++)
      tile.rows[i] = rows[i] = i + 1 < y->taps ? rows[i + 1] : oldest;
    if (row >= first_row) multiply_row(job, piece, row, share, start, &tile);
  }
}

// The bias, less what the input's zero point adds to a column's sum.
static void start_sums(const Job *job, uint32_t *start) {
  const AcIntegerForm *form = &job->conv->form;
  const uint32_t zero = (uint32_t)input_zero(form, job->operands);
  for (int64_t i = 0; i < job->conv->filters; i += AC_LANES) {
    const uint8_t *panel =
        (const uint8_t *)job->operands->weights + (i & -AC_PANEL) * job->column_bytes;
    words_store(start + i, integer_bias(form, job->operands, i, job->conv->filters - i) -
                               zero * words_load(panel + i % AC_PANEL * AC_WORD));
  }
}

static void convolve_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcWindow *w = &job->conv->window;
  _Alignas(VECTOR_BYTES) uint32_t start[MOST_FILTERS];
  start_sums(job, start);
  const bool by_columns = ac_window_lines_are_columns(w);
  const int64_t height = w->y.output, top = by_columns ? 0 : share.first_line,
                bottom = by_columns ? w->images * height : share.end_line;
  const int64_t left = by_columns ? share.first_line : 0,
                right = by_columns ? share.end_line : w->x.output;
  for (int64_t image = top / height; image * height < bottom; image++)
    for (Piece piece = {image, left}; piece.column < right; piece.column += piece.pixels) {
      piece.pixels = ac_even_piece(right - piece.column, PIECE_PIXELS);
      convolve_piece(job, piece, ac_max(0, top - image * height),
                     ac_min(height, bottom - image * height), share, start);
    }
}

static bool steps_by_one(const AcAxis *axis) {
  return axis->stride == 1 && axis->dilation == 1 && axis->spread == 1;
}

bool ac_convolve_three_taps(AcRun *run, const AcIntegerConv *conv,
                            const AcIntegerOperands *operands) {
  const AcWindow *w = &conv->window;
  const AcCodeMatrix matrix = {AC_LANES, AC_PANEL, w->y.taps * TAPS * conv->channels, conv->filters,
                               .has_sums = true};
  const Job job = {conv, operands, ac_ceil_div(conv->channels, VECTOR_BYTES),
                   ac_code_column_bytes(&matrix)};
  if (w->z.taps || w->x.taps != TAPS || !steps_by_one(&w->x) || !steps_by_one(&w->y) ||
      w->x.output < LEAST_PIXELS || conv->groups > 1 || conv->channels % AC_WORD ||
      conv->filters > MOST_FILTERS || conv->form.nibbles ||
      has_weight_zeros(&conv->form, operands) || w->y.taps * job.row_lines > RING_LINES ||
      ac_code_matrix_bytes(&matrix) > MOST_WEIGHT_BYTES)
    return false;
  const int64_t pixels = ac_window_line_pixels(w),
                words = matrix.depth / AC_WORD * ac_min(AC_PANEL, conv->filters);
  const AcIntegerGrid grid = {ac_window_lines(w),
                              ac_ceil_div(conv->filters, AC_PANEL),
                              .cell_cost = pixels * words,
                              .line_cost = pixels * conv->channels * AC_READ_COST,
                              .unit_cost = words * AC_READ_COST,
                              .least_lines = PIECE_PIXELS};
  ac_share_integer_grid(run, grid, convolve_share, &job);
  return true;
}

#endif
