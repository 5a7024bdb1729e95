// Integer convolutions and matrix products. The loops, from the outside in:
//
//   a block of lines        their input stays in the second-level cache, or the third
//   a slab of the weights   some panels of one group, whole, which stay in the second level
//   a tile of pixels        gathered into rows on the stack, which stay in the first level
//   a panel of the slab     its sums are finished at once
//
// Rows too deep for the stack are gathered a stretch at a time, for each panel. With x and w as
// they are stored, the sum of (x - x_zero) * (w - zero) is that of x * w, less x_zero times the
// column's sum, which is packed with it, less zero times the sum of x - x_zero, where zero is not
// 0.
#include "runtime/cpu/narrow/finish.h"
#include "runtime/cpu/narrow/gather.h"
#include "runtime/cpu/narrow/three_taps.h"
#include "runtime/cpu/tile.h"

enum { BLOCK_BYTES = 384 << 10, LEAST_BLOCK_PIXELS = 384, SLAB_BYTES = 192 << 10 };
enum { Y, X, WEIGHTS, RESIDUAL };

typedef struct Job Job;
typedef struct Tile Tile;

struct Job {
  const AcIntegerForm *form;
  AcIntegerOperands operands;
  int64_t groups, channels, columns;
  int64_t taps[AC_SPATIAL], phases[AC_SPATIAL];
  int64_t line_pixels;
  void (*walk)(const Job *job, int64_t first_line, int64_t end_line, Tile *tile);
  const void *shape;   // what that walks
  int64_t group_bytes; // of the weights
};

struct Tile {
  const Job *job;
  int64_t group, first_column, end_column; // the slab's, within the group
  int64_t phase;
  AcCodeMatrix matrix; // of that phase
  const uint8_t *weights;
  AcGather gather;
  int64_t stretch;     // of the depth that the buffer holds
  int64_t pixels_left; // of the block
  int most_rows, rows, piece_count;
  uintptr_t prefetch;
  int64_t prefetch_step;
  AcPiece pieces[DOT_MOST_ROWS];
  int64_t outputs[DOT_MOST_ROWS], residuals[DOT_MOST_ROWS];
  uint32_t row_sums[DOT_MOST_ROWS];
  _Alignas(VECTOR_BYTES) uint32_t start[AC_PANEL], sums[DOT_MOST_ROWS * AC_PANEL];
  _Alignas(VECTOR_BYTES) uint8_t buffer[DOT_STEPS * DOT_PLANE_BYTES];
};

// Phases

static AcCodeMatrix matrix_of_phase(const Job *job, int64_t phase, int64_t *out_taps) {
  AcCodeMatrix matrix = {AC_LANES, AC_PANEL, job->channels, job->columns, job->form->nibbles, true};
  for (int axis = AC_X; axis >= AC_Z; phase /= job->phases[axis--]) {
    out_taps[axis] = ac_phase_taps(job->taps[axis], job->phases[axis], phase % job->phases[axis]);
    matrix.depth *= out_taps[axis];
  }
  return matrix;
}

static int64_t bytes_before_phase(const Job *job, int64_t phase) {
  int64_t bytes = 0, taps[AC_SPATIAL];
  while (phase--) {
    const AcCodeMatrix matrix = matrix_of_phase(job, phase, taps);
    bytes += ac_code_matrix_bytes(&matrix);
  }
  return bytes;
}

// An odd number of vectors keeps the rows out of each other's cache sets.
static int64_t row_stride(int64_t depth) {
  return (ac_ceil_div(depth, VECTOR_BYTES) | 1) * VECTOR_BYTES;
}

static void enter_phase(Tile *tile, int64_t phase, int64_t pixels) {
  const Job *job = tile->job;
  tile->phase = phase;
  tile->matrix = matrix_of_phase(job, phase, tile->gather.taps);
  tile->weights = (const uint8_t *)job->operands.weights + tile->group * job->group_bytes +
                  bytes_before_phase(job, phase);
  const int64_t depth = tile->matrix.depth, least_rows = ac_min(DOT_LEAST_ROWS, pixels);
  const int64_t held_rows = DOT_LEAST_ROWS == DOT_MOST_ROWS ? DOT_MOST_ROWS : least_rows;
  const int64_t longest = (DOT_PLANE_BYTES / held_rows / VECTOR_BYTES - 1) * VECTOR_BYTES;
  tile->stretch = ac_round_up(ac_even_piece(depth, longest), VECTOR_BYTES);
  tile->gather.stride = row_stride(tile->stretch);
  const int64_t fitting = DOT_PLANE_BYTES / tile->gather.stride / DOT_LEAST_ROWS * DOT_LEAST_ROWS;
  tile->most_rows = (int)ac_min(DOT_MOST_ROWS, ac_max(fitting, least_rows));
}

// A tile

static void gather_stretch(Tile *tile, int64_t first) {
  const Job *job = tile->job;
  tile->gather.first = first;
  tile->gather.length = ac_min(tile->stretch, tile->matrix.depth - first);
  for (int i = 0, row = 0; i < tile->piece_count; row += (int)tile->pieces[i++].pixels)
    ac_gather_piece(&tile->gather, &tile->pieces[i], row);
  if (has_weight_zeros(job->form, &job->operands)) {
    if (first == 0) memset(tile->row_sums, 0, sizeof tile->row_sums);
    ac_add_row_sums(&tile->gather, tile->rows, tile->row_sums);
  }
  ac_split_planes(&tile->gather, tile->rows);
}

static void start_sums(Tile *tile, const uint8_t *column_sums, int64_t at, int64_t columns) {
  const Job *job = tile->job;
  const uint32_t zero = (uint32_t)input_zero(job->form, &job->operands);
  for (int64_t i = 0; i < columns; i += AC_LANES)
    words_store(tile->start + i, integer_bias(job->form, &job->operands, at + i, columns - i) -
                                     zero * words_load(column_sums + i * AC_WORD));
}

static void take_out_weight_zeros(Tile *tile, int64_t at, int64_t columns) {
  for (int64_t i = 0; i < columns; i += AC_LANES) {
    const Words zeros = weight_zeros(tile->job->form, &tile->job->operands, at + i, columns - i);
    for (int64_t row = 0; row < tile->rows; row++) {
      uint32_t *sums = tile->sums + row * AC_PANEL + i;
      words_store(sums, words_load(sums) - zeros * tile->row_sums[row]);
    }
  }
}

static void multiply_panel(Tile *tile, int64_t column) {
  const Job *job = tile->job;
  const int64_t columns = ac_min(AC_PANEL, job->columns - column), depth = tile->matrix.depth;
  const int64_t at = tile->group * job->columns + column, vectors = ac_ceil_div(columns, AC_LANES);
  const uint8_t *panel = tile->weights + column * ac_code_column_bytes(&tile->matrix);
  const bool nibbles = job->form->nibbles;
  start_sums(tile, panel, at, columns);
  for (int64_t first = 0; first < depth; first += tile->stretch) {
    if (tile->stretch < depth || column == tile->first_column) gather_stretch(tile, first);
    AcDotTile dots = {tile->buffer,
                      tile->gather.stride,
                      panel + (1 + ac_code_words(first, nibbles)) * vectors * VECTOR_BYTES,
                      ac_code_words(tile->gather.length, nibbles),
                      tile->rows,
                      (int)vectors,
                      nibbles,
                      first ? tile->sums : tile->start,
                      first ? AC_PANEL : 0,
                      tile->sums,
                      tile->prefetch,
                      tile->prefetch_step};
    ac_dot_tile(&dots);
    tile->prefetch = dots.prefetch;
  }
  if (has_weight_zeros(job->form, &job->operands)) take_out_weight_zeros(tile, at, columns);
  job->form->finish(&(AcSums){job->form, &job->operands, tile->sums, AC_PANEL, tile->rows, at,
                              columns, tile->outputs, tile->residuals});
}

static void flush(Tile *tile) {
  for (int64_t column = tile->first_column; tile->rows && column < tile->end_column;
       column += AC_PANEL)
    multiply_panel(tile, column);
  tile->pixels_left -= tile->rows;
  tile->rows = tile->piece_count = 0;
}

// Finds the strip's box among the taps of its phase. One with no taps suits any phase.
static AcPiece piece_of(Tile *tile, const AcStrip *strip) {
  const Job *job = tile->job;
  AcPiece piece = {.input = strip->input};
  if (!ac_tap_count(&strip->taps)) return piece;
  uint32_t tap = (uint32_t)strip->taps.first;
  int64_t phase = 0, phases = 1;
  for (int axis = AC_X; axis >= AC_Z; phases *= job->phases[axis--]) {
    piece.taps[axis] = (int32_t)strip->taps.count[axis];
    piece.tap_step[axis] = strip->taps.input_step[axis];
    if (!tap) continue;
    const uint32_t own = tap % (uint32_t)job->taps[axis];
    piece.first_tap[axis] = (int32_t)(own / (uint32_t)job->phases[axis]);
    phase += own % (uint32_t)job->phases[axis] * phases;
    tap /= (uint32_t)job->taps[axis];
  }
  if (phase != tile->phase) {
    flush(tile);
    enter_phase(tile, phase, DOT_LEAST_ROWS);
  }
  return piece;
}

// A last tile of very few rows would be slow, so the last two share the shortfall.
static int64_t rows_wanted(const Tile *tile) {
  const int64_t over = tile->pixels_left - tile->most_rows;
  const bool shares = over > 0 && over <= ac_min(AC_TILE_ROWS / 2, tile->most_rows);
  return shares ? (tile->pixels_left + 1) / 2 : tile->most_rows;
}

static void add_strip(void *visitor, const AcStrip *strip) {
  Tile *tile = visitor;
  AcPiece piece = piece_of(tile, strip);
  for (int64_t done = 0; done < strip->pixels; done += piece.pixels) {
    piece.pixels = ac_min(strip->pixels - done, rows_wanted(tile) - tile->rows);
    piece.input.offset = strip->input.offset + done * strip->input.stride;
    tile->pieces[tile->piece_count++] = piece;
    for (int64_t i = done; i < done + piece.pixels; i++, tile->rows++) {
      tile->outputs[tile->rows] = strip->output.offset + i * strip->output.stride;
      tile->residuals[tile->rows] = strip->residual.offset + i * strip->residual.stride;
    }
    if (tile->rows == rows_wanted(tile)) flush(tile);
  }
}

// Slabs and blocks

// While one slab is in use, its tiles take turns at fetching the next.
static void multiply_slab(Tile *tile, int64_t first_line, int64_t end_line) {
  const Job *job = tile->job;
  const int64_t pixels = (end_line - first_line) * job->line_pixels;
  tile->pixels_left = pixels;
  enter_phase(tile, 0, pixels);
  tile->gather.input = (const uint8_t *)job->operands.x + tile->group * job->channels;
  tile->prefetch = (uintptr_t)tile->weights +
                   (uintptr_t)(tile->end_column * ac_code_column_bytes(&tile->matrix));
  tile->prefetch_step =
      ac_prefetch_step(ac_min(AC_PANEL, job->columns), ac_ceil_div(pixels, AC_TILE_ROWS));
  job->walk(job, first_line, end_line, tile);
  flush(tile);
}

static void multiply_block(Tile *tile, AcShare block) {
  const Job *job = tile->job;
  const int64_t panels = ac_ceil_div(job->columns, AC_PANEL);
  const int64_t most = ac_max(AC_SPAN / AC_PANEL, SLAB_BYTES * panels / job->group_bytes);
  for (int64_t unit = block.first_unit, count; unit < block.end_unit; unit += count) {
    const int64_t first = unit % panels;
    count = ac_even_piece(ac_min(panels - first, block.end_unit - unit), most);
    tile->group = unit / panels;
    tile->first_column = first * AC_PANEL;
    tile->end_column = ac_min(job->columns, (first + count) * AC_PANEL);
    multiply_slab(tile, block.first_line, block.end_line);
  }
}

static void multiply_share(const void *argument, AcShare share) {
  const Job *job = argument;
  Tile tile;
  tile.job = job;
  tile.rows = tile.piece_count = 0;
  tile.gather = (AcGather){.channels = job->channels,
                           .flip = input_flip(job->form),
                           .padding = (uint8_t)input_zero(job->form, &job->operands),
                           .buffer = tile.buffer};
  const int64_t pixels = ac_max(LEAST_BLOCK_PIXELS, BLOCK_BYTES / (job->groups * job->channels));
  const int64_t lines =
      ac_even_piece(share.end_line - share.first_line, ac_ceil_div(pixels, job->line_pixels));
  ac_dot_tiles_begin();
  for (AcShare block = share; block.first_line < share.end_line; block.first_line += lines) {
    block.end_line = ac_min(block.first_line + lines, share.end_line);
    multiply_block(&tile, block);
  }
  ac_dot_tiles_end();
}

// Four bytes multiply in the time of one float, and a sum is finished in that of eight.
static void run_job(AcRun *run, Job *job, int64_t lines) {
  const int64_t phase_count = job->phases[AC_Z] * job->phases[AC_Y] * job->phases[AC_X];
  job->group_bytes = bytes_before_phase(job, phase_count);
  const int64_t panels = ac_ceil_div(job->columns, AC_PANEL);
  const int64_t words = job->group_bytes / panels / AC_WORD / phase_count;
  const AcIntegerGrid grid = {
      lines,
      job->groups * panels,
      .cell_cost = job->line_pixels * (words + 8 * ac_min(AC_PANEL, job->columns)),
      .line_cost = job->line_pixels * (job->channels + words / AC_LANES) * AC_READ_COST / AC_WORD,
      .unit_cost = words * AC_READ_COST,
      .least_lines = ac_ceil_div(LEAST_BLOCK_PIXELS, job->line_pixels)};
  ac_share_integer_grid(run, grid, multiply_share, job);
}

// Convolutions

static void walk_window(const Job *job, int64_t first_line, int64_t end_line, Tile *tile) {
  ac_window_walk(job->shape, first_line, end_line, add_strip, tile);
}

void ac_integer_conv(AcRun *run, const AcIntegerConv *conv, const AcIntegerOperands *operands) {
#ifdef AC_HAS_THREE_TAPS
  if (ac_convolve_three_taps(run, conv, operands)) return;
#endif
  const AcWindow *window = &conv->window;
  const AcAxis *axes[AC_SPATIAL] = {&window->z, &window->y, &window->x};
  Job job = {&conv->form,         *operands,      conv->groups,
             conv->channels,      conv->filters,  .line_pixels = ac_window_line_pixels(window),
             .walk = walk_window, .shape = window};
  for (int i = 0; i < AC_SPATIAL; i++) {
    job.taps[i] = ac_max(1, axes[i]->taps);
    job.phases[i] =
        axes[i]->taps ? ac_min(job.taps[i], ac_phase_count(axes[i]->spread, axes[i]->dilation)) : 1;
  }
  run_job(run, &job, ac_window_lines(window));
}

// Matrix products

// So many of a batch's products, which share their weights.
typedef struct {
  const AcIntegerMatmul *matmul;
  int64_t first;
} Products;

static void walk_rows(const Job *job, int64_t line, int64_t end_line, Tile *tile) {
  const Products *products = job->shape;
  const AcIntegerMatmul *m = products->matmul;
  while (line < end_line) {
    const AcOffsets at = ac_batch_locate(&m->batch, products->first + line / m->rows);
    const int64_t row = line % m->rows;
    const AcStrip strip = {.pixels = ac_min(m->rows - row, end_line - line),
                           .input = {at.of[X] + row * m->x, m->x},
                           .output = {at.of[Y] + row * m->y, m->y},
                           .residual = {at.of[RESIDUAL] + row * m->residual, m->residual},
                           .taps = AC_ONE_TAP};
    add_strip(tile, &strip);
    line += strip.pixels;
  }
}

static void pack_weights(const AcIntegerMatmul *m, const uint8_t *weights, uint8_t *packed) {
  const AcCodeMatrix matrix = {AC_LANES, AC_PANEL, m->depth, m->columns, .has_sums = true};
  memset(packed, 0, (size_t)ac_code_matrix_bytes(&matrix));
  ac_pack_codes(&matrix,
                (AcCodeSource){weights, m->weights.row, m->weights.column, .rows = m->depth,
                               .flip = weight_flip(&m->form)},
                packed);
}

void ac_integer_matmul(AcRun *run, const AcIntegerMatmul *m, const AcIntegerOperands *operands,
                       void *workspace) {
  const int64_t count = ac_batch_count(&m->batch);
  Products products = {m};
  Job job = {&m->form,  *operands, 1, m->depth,  m->columns,
             {1, 1, 1}, {1, 1, 1}, 1, walk_rows, &products};
  if (workspace) job.operands.weights = workspace;
  for (int64_t end = count; products.first < count; products.first = end) {
    if (workspace) {
      const int64_t offset = ac_batch_locate(&m->batch, products.first).of[WEIGHTS];
      end = products.first + 1;
      while (end < count && ac_batch_locate(&m->batch, end).of[WEIGHTS] == offset) end++;
      pack_weights(m, (const uint8_t *)operands->weights + offset, workspace);
    }
    run_job(run, &job, (end - products.first) * m->rows);
  }
}
