// The gradient is a matrix product whose depth is the pixels. Its rows are the taps' channels and
// its columns the filters. From the outside in:
//
//   a block of pixels      the sums rest in dw between blocks, so each is taken in order of pixels
//   some panels of dy      copied, to stay in the second-level cache
//   some rows of x         copied through the prologue, with zeros for the padding
//   a panel                which stays in the first level
//   a tile of rows
#include "runtime/cpu/weight_gradient.h"

#include "runtime/cpu/prologue.h"
#include "runtime/cpu/tile.h"

// The copy's pixels are an odd number of cache lines apart, so that a tile finds them in all sets.
enum {
  MOST_ROWS = AC_GRADIENT_ROWS - AC_LINE_FLOATS,
  PANEL_FLOATS = AC_GRADIENT_PIXELS * AC_PANEL
};
// The copy of an image in planes has adjacent pixels instead.
enum { PLANAR_STRIDE = AC_GRADIENT_PIXELS + AC_LINE_FLOATS };
_Static_assert(MOST_ROWS *PLANAR_STRIDE <= AC_GRADIENT_ROWS * AC_GRADIENT_PIXELS, "it must fit");
// Of the next block's operands, as many as the second-level cache has room for.
enum { MOST_FLOATS_AHEAD = 96 * 1024 };
enum { FEW_CHANNELS = 4 };

typedef struct {
  const AcWeightGradient *gradient;
  AcWindow window; // with all three axes, and a signal along X
  AcGradientOperands at;
  Prologue prologue;
  float *workspace;
  int64_t pixels, depth;
  AcStrides copy;    // from one row of x's copy to the next, and from one pixel
  int64_t even_rows; // so many lie evenly in dw and the addend: all of them, or those of a tap
} Job;

// Pixels that follow each other along X.
typedef struct {
  int64_t image;
  int32_t z, y, x, count;
} Run;

typedef struct {
  uintptr_t next, end;
} Stretch;

typedef struct {
  const Job *job;
  int64_t group, pixels;
  bool is_first;
  float *x_copy, *dy_copy;
  Stretch ahead[2]; // of x and dy, for the tiles to prefetch
  int64_t prefetch_step;
  int run_count;
  Run runs[AC_GRADIENT_PIXELS];
} Block;

static AcWindow with_all_axes(AcWindow w) {
  const AcAxis unit = {1, 1, 1, .stride = 1, .dilation = 1, .spread = 1};
  if (!w.z.taps) w.z = unit;
  if (w.x.taps) return w;
  w.x = w.y, w.input.x = w.input.y, w.output.x = w.output.y;
  w.y = unit;
  return w;
}

static Run run_from(const AcWindow *w, int64_t pixel, int64_t end) {
  int64_t row = pixel / w->x.output, x = pixel % w->x.output, plane = row / w->y.output;
  return (Run){plane / w->z.output, (int32_t)(plane % w->z.output), (int32_t)(row % w->y.output),
               (int32_t)x, (int32_t)ac_min(w->x.output - x, end - pixel)};
}

static int64_t offset_in(const AcImage *image, int64_t n, int64_t z, int64_t y, int64_t x) {
  return n * image->image + z * image->z + y * image->y + x * image->x;
}

static int64_t under_tap(const AcAxis *axis, int64_t output, int64_t tap) {
  return output * axis->stride + tap * axis->dilation - axis->pad;
}

// The first output at which a tap has reached `input`.
static int64_t first_reaching(const AcAxis *axis, int64_t tap, int64_t input) {
  return ac_ceil_div(input - under_tap(axis, 0, tap), axis->stride);
}

static bool is_planar(const Job *job) { return job->copy.column == 1; }

static void clear_pixels(const Job *job, float *to, int64_t pixels, int64_t channels) {
  int64_t lines = is_planar(job) ? channels : pixels, length = is_planar(job) ? pixels : channels;
  for (int64_t i = 0; length > 0 && i < lines; i++, to += ac_max(job->copy.row, job->copy.column))
    for (int64_t j = 0; j < length; j += AC_LANES) vec_store_part(to + j, (Vec){0}, length - j);
}

INLINE void copy_line(float *restrict to, const float *restrict from, int64_t step, int64_t count) {
  for (int64_t i = 0; i < count; i++) to[i] = from[i * step];
}

// The usual steps are constants, which lets the compiler vectorise.
static void copy_planes(const Job *job, float *to, const float *from, int64_t pixels, int64_t first,
                        int64_t channels) {
  const AcWindow *w = &job->window;
  int64_t step = w->x.stride * w->input.x;
  for (int64_t c = 0; c < channels; c++, to += PLANAR_STRIDE) {
    const float *line = from + c * w->input.channel;
    if (step == 1)
      copy_line(to, line, 1, pixels);
    else if (step == 2)
      copy_line(to, line, 2, pixels);
    else
      copy_line(to, line, step, pixels);
    if (!job->prologue.scale) continue;
    VecPrologue prologue = prologue_at(&job->prologue, first + c, 1);
    prologue.scale = vec_splat(prologue.scale[0]), prologue.shift = vec_splat(prologue.shift[0]);
    for (int64_t i = 0; i < pixels; i += AC_LANES)
      vec_store_part(to + i, prologue_apply(&prologue, vec_load_part(to + i, pixels - i)),
                     pixels - i);
  }
}

static void copy_pixels(const Job *job, float *to, const float *from, int64_t pixels, int64_t first,
                        int64_t channels) {
  int64_t stride = job->window.x.stride * job->window.input.x;
  if (!job->prologue.scale) {
    ac_copy_matrix(to, (AcStrides){AC_GRADIENT_ROWS, 1}, from, (AcStrides){stride, 1}, pixels,
                   channels);
    return;
  }
  for (int64_t c = 0; c < channels; c += AC_LANES) {
    VecPrologue prologue = prologue_at(&job->prologue, first + c, channels - c);
    for (int64_t i = 0; i < pixels; i++) {
      Vec x = prologue_apply(&prologue, vec_load_part(from + i * stride + c, channels - c));
      vec_store_part(to + i * AC_GRADIENT_ROWS + c, x, channels - c);
    }
  }
}

static void copy_tap(const Block *block, float *to, int64_t tap, int64_t first, int64_t channels) {
  const Job *job = block->job;
  const AcWindow *w = &job->window;
  int64_t x_tap = tap % w->x.taps, y_tap = tap / w->x.taps % w->y.taps,
          z_tap = tap / w->x.taps / w->y.taps;
  int64_t enters = first_reaching(&w->x, x_tap, 0),
          leaves = first_reaching(&w->x, x_tap, w->x.input);
  for (const Run *run = block->runs; run < block->runs + block->run_count; run++) {
    int64_t z = under_tap(&w->z, run->z, z_tap), y = under_tap(&w->y, run->y, y_tap);
    bool is_inside = z >= 0 && z < w->z.input && y >= 0 && y < w->y.input;
    int64_t begin = ac_clamp_i64(enters - run->x, 0, run->count),
            end = is_inside ? ac_clamp_i64(leaves - run->x, begin, run->count) : begin;
    clear_pixels(job, to, begin, channels);
    if (begin < end) {
      int64_t x = under_tap(&w->x, run->x + begin, x_tap);
      (is_planar(job) ? copy_planes : copy_pixels)(
          job, to + begin * job->copy.column,
          job->at.x + offset_in(&w->input, run->image, z, y, x) + first * w->input.channel,
          end - begin, first, channels);
    }
    clear_pixels(job, to + end * job->copy.column, run->count - end, channels);
    to += run->count * job->copy.column;
  }
}

static void copy_x(const Block *block, int64_t first_row, int64_t end_row) {
  int64_t channels = block->job->gradient->channels;
  for (int64_t row = first_row, count; row < end_row; row += count) {
    count = ac_min(channels - row % channels, end_row - row);
    copy_tap(block, block->x_copy + (row - first_row) * block->job->copy.row, row / channels,
             block->group * channels + row % channels, count);
  }
}

static void copy_dy(const Block *block, int64_t first, int64_t end) {
  const Job *job = block->job;
  const AcImage *dy = &job->window.output;
  float *to = block->dy_copy;
  for (const Run *run = block->runs; run < block->runs + block->run_count; run++) {
    const float *from = job->at.dy + offset_in(dy, run->image, run->z, run->y, run->x) +
                        block->group * job->gradient->filters * dy->channel;
    for (int64_t column = first; column < end; column += AC_PANEL)
      ac_pack_panel(to + (column - first) * AC_GRADIENT_PIXELS, from + column * dy->channel,
                    (AcStrides){dy->x, dy->channel}, run->count,
                    (int)ac_min(AC_PANEL, end - column));
    to += (int64_t)run->count * AC_PANEL;
  }
}

static int64_t row_offset(const Block *block, const AcFilters *filters, int64_t row) {
  const AcWeightGradient *g = block->job->gradient;
  return block->group * filters->group + ac_filters_tap(filters, &g->window, row / g->channels) +
         row % g->channels * filters->channel;
}

static void aim_ahead(Block *block, AcTile *tile) {
  Stretch *stretch = &block->ahead[block->ahead[0].next >= block->ahead[0].end];
  bool any = stretch->next < stretch->end;
  tile->prefetch = any ? stretch->next : (uintptr_t)tile->b;
  tile->prefetch_step = any ? block->prefetch_step : 0;
  stretch->next += (uintptr_t)(tile->prefetch_step * block->pixels);
}

// For rows that lie evenly, whose copy starts at `x`.
static void multiply(Block *block, const float *x, int64_t first_row, int64_t rows, int64_t first,
                     int64_t end) {
  const Job *job = block->job;
  const AcWeightGradient *g = job->gradient;
  const AcFilters *added = block->is_first ? &g->addend : &g->dw;
  const float *addend = ac_optional(block->is_first ? job->at.addend : job->at.dw,
                                    row_offset(block, added, first_row));
  float *dw = job->at.dw + row_offset(block, &g->dw, first_row);
  AcTile tile = {.segments = &(AcSegment){.depth = block->pixels},
                 .segment_count = 1,
                 .a_strides = job->copy,
                 .b = block->dy_copy,
                 .b_stride = AC_PANEL,
                 .addend_stride = added->channel,
                 .c_stride = g->dw.channel,
                 .bounds = AC_UNBOUNDED};
  for (int64_t column = first; column < end; column += AC_PANEL, tile.b += PANEL_FLOATS) {
    tile.columns = (int)ac_min(AC_PANEL, end - column);
    for (int64_t row = 0, height; row < rows; row += height) {
      height = ac_tile_height_for(rows - row, tile.columns);
      tile.a = x + row * job->copy.row;
      tile.addend = ac_optional(addend, row * tile.addend_stride + column);
      tile.c = dw + row * tile.c_stride + column;
      aim_ahead(block, &tile);
      ac_tile(&tile, (int)height);
    }
  }
}

static void add_block(Block *block, int64_t first_row, int64_t end_row, int64_t first,
                      int64_t end) {
  int64_t even = block->job->even_rows;
  for (int64_t left = first; left < end; left += AC_GRADIENT_COLUMNS) {
    int64_t right = ac_min(left + AC_GRADIENT_COLUMNS, end);
    copy_dy(block, left, right);
    for (int64_t top = first_row; top < end_row; top += MOST_ROWS) {
      int64_t bottom = ac_min(top + MOST_ROWS, end_row);
      copy_x(block, top, bottom);
      for (int64_t row = top, rows; row < bottom; row += rows) {
        rows = ac_min(even - row % even, bottom - row);
        multiply(block, block->x_copy + (row - top) * block->job->copy.row, row, rows, left, right);
      }
    }
  }
}

// The memory from one pixel to another, under the window's last tap.
static Stretch stretch_of(const Job *job, bool of_x, int64_t first, int64_t end) {
  const AcWindow *w = &job->window;
  uintptr_t ends[2];
  for (int i = 0; i < 2; i++) {
    Run at = run_from(w, i ? end : first, INT64_MAX);
    int64_t offset = of_x ? offset_in(&w->input, at.image, under_tap(&w->z, at.z, w->z.taps - 1),
                                      under_tap(&w->y, at.y, w->y.taps - 1), at.x * w->x.stride)
                          : offset_in(&w->output, at.image, at.z, at.y, at.x);
    ends[i] = (uintptr_t)(of_x ? job->at.x : job->at.dy) + (uintptr_t)offset * sizeof(float);
  }
  bool fits = ends[1] - ends[0] <= MOST_FLOATS_AHEAD * sizeof(float);
  return (Stretch){ends[0], fits ? ends[1] : ends[0]};
}

static void begin_block(Block *block, int64_t first, int64_t end, int64_t tiles) {
  const Job *job = block->job;
  block->is_first = first == 0;
  block->pixels = end - first;
  block->run_count = 0;
  for (int64_t pixel = first; pixel < end; pixel += block->runs[block->run_count++].count)
    block->runs[block->run_count] = run_from(&job->window, pixel, end);
  int64_t bytes = 0;
  for (int i = 0; i < 2; i++) {
    block->ahead[i] = stretch_of(job, i == 0, end, ac_min(end + block->pixels, job->pixels));
    bytes += (int64_t)(block->ahead[i].end - block->ahead[i].next);
  }
  block->prefetch_step =
      ac_min((int64_t)2 * AC_CACHE_LINE, ac_ceil_div(bytes, ac_max(1, tiles - 1) * block->pixels));
}

// Its lines are vectors of rows, and its units are panels, numbered through all the groups.
static void do_share(const void *argument, AcShare share) {
  const Job *job = argument;
  int64_t filters = job->gradient->filters, panels = ac_ceil_div(filters, AC_PANEL);
  int64_t floats = AC_GRADIENT_ROWS + ac_min(panels * AC_PANEL, AC_GRADIENT_COLUMNS);
  int64_t first_row = share.first_line * AC_LANES,
          end_row = ac_min(share.end_line * AC_LANES, job->depth);
  int64_t tiles = (share.end_unit - share.first_unit) * (end_row - first_row) / AC_TILE_ROWS;
  Block block = {job, .x_copy = job->workspace + share.thread * floats * AC_GRADIENT_PIXELS};
  block.dy_copy = block.x_copy + (int64_t)AC_GRADIENT_ROWS * AC_GRADIENT_PIXELS;
  int64_t piece = ac_even_piece(job->pixels, AC_GRADIENT_PIXELS);
  for (int64_t pixel = 0; pixel < job->pixels; pixel += piece) {
    begin_block(&block, pixel, ac_min(pixel + piece, job->pixels), tiles);
    for (block.group = share.first_unit / panels; block.group * panels < share.end_unit;
         block.group++)
      add_block(&block, first_row, end_row,
                ac_max(0, share.first_unit - block.group * panels) * AC_PANEL,
                ac_min(filters, (share.end_unit - block.group * panels) * AC_PANEL));
  }
}

static bool rows_are_even(const AcWeightGradient *g, const AcFilters *filters) {
  for (int64_t tap = 0; tap < ac_window_taps(&g->window); tap++)
    if (ac_filters_tap(filters, &g->window, tap) != tap * g->channels * filters->channel)
      return false;
  return true;
}

void ac_start_gradient(const AcWeightGradient *g, AcGradientOperands at, int64_t first_group,
                       int64_t end_group) {
  for (int64_t tap = 0; tap < ac_window_taps(&g->window); tap++) {
    float *dw = at.dw + ac_filters_tap(&g->dw, &g->window, tap);
    const float *addend = ac_optional(at.addend, ac_filters_tap(&g->addend, &g->window, tap));
    for (int64_t channel = 0; channel < g->channels; channel++)
      for (int64_t i = first_group * g->filters; i < end_group * g->filters; i++)
        dw[channel * g->dw.channel + i] = addend ? addend[channel * g->addend.channel + i] : 0;
  }
}

void ac_weight_gradient(AcRun *run, const AcWeightGradient *gradient, AcGradientOperands operands,
                        void *workspace) {
  Job job = {gradient,  with_all_axes(gradient->window),
             operands,  {operands.scale, operands.shift, ac_bounds_of(gradient->input_activation)},
             workspace, .depth = ac_window_taps(&gradient->window) * gradient->channels};
  job.pixels = job.window.images * job.window.z.output * job.window.y.output * job.window.x.output;
  if (job.pixels == 0) {
    ac_start_gradient(gradient, operands, 0, gradient->groups);
    return;
  }
  bool has_planes = job.window.input.channel != 1 || gradient->channels < FEW_CHANNELS;
  job.copy = has_planes ? (AcStrides){PLANAR_STRIDE, 1} : (AcStrides){1, AC_GRADIENT_ROWS};
  bool is_even = rows_are_even(gradient, &gradient->dw) &&
                 (!operands.addend || rows_are_even(gradient, &gradient->addend));
  job.even_rows = is_even ? job.depth : gradient->channels;
  double pixels = (double)job.pixels, width = (double)ac_min(AC_PANEL, gradient->filters);
  AcGrid grid = {ac_ceil_div(job.depth, AC_LANES),
                 gradient->groups * ac_ceil_div(gradient->filters, AC_PANEL),
                 .cell_cost = pixels * AC_LANES * width,
                 .line_cost = pixels * AC_LANES * AC_READ_COST,
                 .unit_cost = pixels * width * AC_READ_COST,
                 .most_threads = gradient->threads};
  ac_share_grid(run, grid, do_share, &job);
}
