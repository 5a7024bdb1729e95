// The loops around the tile kernel, from the outside in:
//
//   a block of pixels       their input stays in the second-level cache, or the third
//   a slab of the weights   some panels by some depth, which stays in the second level
//   a tile of pixels        its input stays in the first level
//   a panel of the slab
//
// While one slab is in use, the tiles take turns at fetching the next, so that weights arrive from
// main memory at a steady trickle and are never waited for.
#include "runtime/cpu/product.h"

#include "runtime/cpu/one_row.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/tuning.h"
#include "runtime/cpu/vector.h"

enum {
  SHALLOW_TILE = 192,
  MOST_IN_STACK = 6,
  SEGMENT_LIMIT = 64,
  PIXEL_LEAD = 24,
  PAGE_FLOATS = 1024,
  SHALLOW_SLAB = 256,
  COPY_FLOATS = 100 * 64, // of weights that are not packed, copied to the stack
};

_Static_assert(AC_PRODUCT_ROWS >= 4 && AC_PRODUCT_ROWS <= AC_TILE_ROWS, "there is no such tile");

typedef struct {
  const AcProduct *product;
  int64_t group;
  int64_t first_column, end_column; // within the group
  int64_t first_row, end_row;       // of the weights
  const float *weights;             // the group's packed matrix, or the slab's only panel
  int64_t weight_stride;            // of that panel
  int64_t next_row, next_columns;   // where the next slab starts, and how far to the right
  uintptr_t next_weights;           // the same, where they are not packed
  int64_t prefetch_step, tiles_done;
  bool takes_spans; // for tiles of one or two rows
} Slab;

static int64_t depth_of(const AcProduct *p) { return p->taps * p->channels; }

static bool transforms_input(const AcProduct *p) {
  return p->scale || p->input_activation.function != AC_IDENTITY;
}

// Rows that lie whole pages apart share a set of the cache, which a tall tile's would overfill.
static bool has_tall_tiles(const AcProduct *p, const AcStrip *strip) {
  return AC_TALL_COLUMNS > 0 && p->columns <= AC_TALL_COLUMNS && !transforms_input(p) &&
         strip->input.stride % PAGE_FLOATS != 0;
}

// The parts of the slab's rows that belong to these taps.
static int list_segments(const Slab *slab, const AcTaps *taps, AcSegment *out) {
  const AcProduct *p = slab->product;
  bool may_join = !transforms_input(p);
  int count = 0;
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++)
      for (int64_t x = 0; x < taps->count[AC_X]; x++) {
        int64_t top = ac_tap_number(taps, z, y, x) * p->channels;
        int64_t begin = ac_max(top, slab->first_row),
                end = ac_min(top + p->channels, slab->end_row);
        if (begin >= end) continue;
        AcSegment next = {ac_tap_offset(taps, z, y, x) + (begin - top) * p->input_step,
                          begin - slab->first_row, end - begin};
        AcSegment *last = count ? &out[count - 1] : NULL;
        if (may_join && last && last->b + last->depth == next.b &&
            last->a + last->depth * p->input_step == next.a)
          last->depth += next.depth;
        else
          out[count++] = next;
      }
  return count;
}

// Points `tile` at a scaled, shifted and activated copy of its input.
static void transform_input(const Slab *slab, AcTile *tile, int rows, float *copy,
                            AcSegment *out_segments) {
  const AcProduct *p = slab->product;
  AcBounds bounds = ac_bounds_of(p->input_activation);
  Vec low = vec_splat(bounds.low), high = vec_splat(bounds.high);
  AcStrides strides = {AC_SLAB_DEPTH + AC_LANES, 1};
  for (int s = 0; s < tile->segment_count; s++) {
    AcSegment segment = tile->segments[s];
    int64_t channel = slab->group * p->group_channels + (slab->first_row + segment.b) % p->channels;
    const float *from = tile->a + segment.a;
    int64_t from_stride = tile->a_strides.row;
    float *to = copy + segment.b;
    if (p->input_step != 1) {
      ac_copy_matrix(to, strides, from, tile->a_strides, rows, segment.depth);
      from = to, from_stride = strides.row;
    }
    for (int64_t i = 0; i < segment.depth; i += AC_LANES) {
      int64_t left = segment.depth - i;
      Vec scale = p->scale ? vec_load_part(p->scale + channel + i, left) : vec_splat(1);
      Vec shift = p->shift ? vec_load_part(p->shift + channel + i, left) : vec_splat(0);
      for (int r = 0; r < rows; r++) {
        Vec x = vec_fma(vec_load_part(from + r * from_stride + i, left), scale, shift);
        vec_store_part(to + r * strides.row + i, vec_clamp(x, low, high), left);
      }
    }
    ac_activate(p->input_activation, to, strides.row, rows, segment.depth);
    out_segments[s] = (AcSegment){segment.b, segment.b, segment.depth};
  }
  tile->a = copy;
  tile->a_strides = strides;
  tile->segments = out_segments;
}

static void aim_at_weights(const Slab *slab, int64_t column, AcTile *tile) {
  const AcProduct *p = slab->product;
  int64_t fetched = slab->tiles_done * (slab->end_row - slab->first_row) * slab->prefetch_step;
  tile->columns = (int)ac_min(AC_PANEL, p->columns - column);
  if (!p->packed) {
    tile->b = slab->weights;
    tile->b_stride = slab->weight_stride;
    tile->prefetch = slab->next_weights + (uintptr_t)fetched;
    return;
  }
  tile->b_stride = (tile->columns + AC_LANES - 1) & -AC_LANES;
  tile->b = slab->weights + column * depth_of(p) + slab->first_row * tile->b_stride;
  int64_t next = (column + slab->next_columns) * depth_of(p) + slab->next_row * tile->b_stride;
  tile->prefetch = (uintptr_t)slab->weights + (uintptr_t)(next * (int64_t)sizeof(float) + fetched);
}

// The panels of a tile take turns at asking for the input of a later one, under its last tap.
static void aim_at_input(const Slab *slab, const AcStrip *strip, int64_t pixel, int64_t column,
                         AcTile *tile) {
  const int64_t *n = strip->taps.count;
  int64_t later = strip->input.offset + (pixel + PIXEL_LEAD) * strip->input.stride +
                  ac_tap_offset(&strip->taps, n[AC_Z] - 1, n[AC_Y] - 1, n[AC_X] - 1);
  int64_t fetched = (column - slab->first_column) / AC_PANEL * (slab->end_row - slab->first_row);
  tile->prefetch = (uintptr_t)slab->product->input +
                   (uintptr_t)(later * (int64_t)sizeof(float) + fetched * tile->prefetch_step);
}

static int64_t input_prefetch_step(const Slab *slab, const AcStrip *strip, int64_t rows) {
  int64_t panels = ac_ceil_div(slab->end_column - slab->first_column, AC_PANEL);
  return ac_prefetch_step(rows * strip->input.stride, panels * (slab->end_row - slab->first_row));
}

// For an output or addend whose columns are not adjacent.
static void run_staged(AcTile tile, int rows, int64_t addend_step, int64_t output_step,
                       AcActivation activation) {
  float stage[AC_TILE_ROWS * AC_PANEL];
  AcStrides staged = {(tile.columns + AC_LANES - 1) & -AC_LANES, 1},
            output = {tile.c_stride, output_step};
  float *c = tile.c;
  if (tile.addend) {
    AcStrides addend = {tile.addend_stride, addend_step};
    ac_copy_matrix(stage, staged, tile.addend, addend, rows, tile.columns);
    tile.addend = stage;
  }
  tile.c = stage;
  tile.c_stride = tile.addend_stride = staged.row;
  ac_tile(&tile, rows);
  ac_activate(activation, stage, staged.row, rows, tile.columns);
  ac_copy_matrix(c, output, stage, staged, rows, tile.columns);
}

// Tiles of one height, one below the other. Where they are shallow, aiming each costs a tenth of
// running it, so a few are aimed together.
typedef struct {
  int rows, tiles;
} Stack;

// Short tiles are slow, so the last few share the shortfall.
static Stack next_stack(int64_t left, bool is_tall, int most_tiles) {
  const unsigned tallest = is_tall ? AC_TALL_ROWS : AC_PRODUCT_ROWS;
  if (left >= (most_tiles + AC_TILE_ROWS) * tallest) return (Stack){(int)tallest, most_tiles};
  const unsigned tiles = is_tall ? ((unsigned)left + AC_TALL_ROWS - 1) / AC_TALL_ROWS
                                 : ((unsigned)left + AC_PRODUCT_ROWS - 1) / AC_PRODUCT_ROWS;
  const unsigned rows = left == tiles * tallest ? tallest : ((unsigned)left + tiles - 1) / tiles;
  return (Stack){(int)rows, (int)ac_min(most_tiles, left - tiles * (rows - 1))};
}

INLINE void run_stack(AcTile *tile, Stack stack, int64_t prefetch_advance) {
  AcTileKernel *kernel = ac_tile_kernel(tile, stack.rows);
  const float *a = tile->a;
  kernel(tile);
  for (int i = 1; i < stack.tiles; i++) {
    tile->a += stack.rows * tile->a_strides.row;
    tile->addend = ac_optional(tile->addend, stack.rows * tile->addend_stride);
    tile->c += stack.rows * tile->c_stride;
    tile->prefetch += (uintptr_t)prefetch_advance;
    kernel(tile);
  }
  tile->a = a;
}

// Which part of a strip's sums a slab holds. Between slabs the sums rest in the output.
typedef struct {
  bool any, starts, ends;
} Part;

static Part part_of(const Slab *slab, const AcTaps *taps) {
  int64_t channels = slab->product->channels, first = 0, last = 0;
  if (ac_tap_count(taps)) {
    const int64_t *n = taps->count;
    first = taps->first * channels;
    last = (ac_tap_number(taps, n[AC_Z] - 1, n[AC_Y] - 1, n[AC_X] - 1) + 1) * channels - 1;
  }
  return (Part){first < slab->end_row && last >= slab->first_row, first >= slab->first_row,
                last < slab->end_row};
}

static void multiply_strip(Slab *slab, const AcStrip *strip, float *copy) {
  const AcProduct *p = slab->product;
  Part part = part_of(slab, &strip->taps);
  if (!part.any) return;

  AcSegment segments[SEGMENT_LIMIT], copy_segments[SEGMENT_LIMIT];
  AcActivation activation = part.ends ? p->activation : (AcActivation){AC_IDENTITY};
  const float *bias = part.starts ? p->bias : NULL, *addend = part.starts ? p->residual : p->output;
  AcLine addend_line = part.starts ? strip->residual : strip->output;
  int64_t addend_step = part.starts ? p->residual_step : p->output_step;
  bool is_tall = has_tall_tiles(p, strip);
  bool staged = p->output_step != 1 || (addend && addend_step != 1);
  const float *input = p->input + slab->group * p->group_channels * p->input_step;
  int64_t base = slab->group * p->columns;
  AcTile tile;
  tile.segment_count = list_segments(slab, &strip->taps, segments);
  tile.addend_stride = addend_line.stride;
  tile.c_stride = strip->output.stride;
  tile.bounds = ac_bounds_of(activation);
  tile.prefetch_step = slab->prefetch_step;
  bool fetches_input = p->fetches_input && slab->first_row == 0;
  if (fetches_input)
    tile.prefetch_step = input_prefetch_step(slab, strip, is_tall ? AC_TALL_ROWS : AC_TILE_ROWS);
  tile.is_planar = p->input_step != 1 && !transforms_input(p);
  const int64_t depth = slab->end_row - slab->first_row;
  const int most_tiles = staged || transforms_input(p) || depth > SHALLOW_TILE ? 1 : MOST_IN_STACK;

  for (int64_t pixel = 0; pixel < strip->pixels;) {
    const Stack stack = next_stack(strip->pixels - pixel, is_tall, most_tiles);
    const int rows = stack.rows;
    const int64_t prefetch_advance = fetches_input
                                         ? rows * strip->input.stride * (int64_t)sizeof(float)
                                         : depth * slab->prefetch_step;
    tile.segments = segments;
    tile.a = input + strip->input.offset + pixel * strip->input.stride;
    tile.a_strides = (AcStrides){strip->input.stride, p->input_step};
    if (transforms_input(p)) transform_input(slab, &tile, rows, copy, copy_segments);
    float *output = p->output + strip->output.offset + pixel * strip->output.stride;
    const float *addend_row = ac_optional(addend, addend_line.offset + pixel * addend_line.stride);
    for (int64_t column = slab->first_column; column < slab->end_column; column += AC_PANEL) {
      aim_at_weights(slab, column, &tile);
      if (fetches_input) aim_at_input(slab, strip, pixel, column, &tile);
      tile.bias = ac_optional(bias, base + column);
      tile.addend = ac_optional(addend_row, (base + column) * addend_step);
      tile.c = output + (base + column) * p->output_step;
      bool spans = rows <= 2 && slab->takes_spans && column + AC_SPAN <= slab->end_column;
      if (staged) {
        run_staged(tile, rows, addend_step, p->output_step, activation);
      } else if (spans) {
        ac_tile_span(&tile, rows, depth_of(p) * AC_PANEL);
        column += AC_SPAN - AC_PANEL;
      } else {
        run_stack(&tile, stack, prefetch_advance);
      }
    }
    if (!staged && !ac_is_only_bounds(activation))
      ac_activate(activation, output + base + slab->first_column, tile.c_stride, rows * stack.tiles,
                  slab->end_column - slab->first_column);
    pixel += rows * stack.tiles;
    slab->tiles_done += stack.tiles;
  }
}

// Weights that are not packed are copied into a panel, unless they are one as they lie and too few
// tiles would read the copy.
static void fetch_panel(Slab *slab, int64_t tiles, float *copy) {
  const AcProduct *p = slab->product;
  AcStrides strides = p->weight_strides;
  int columns = (int)(slab->end_column - slab->first_column);
  slab->weights = p->weights + slab->first_row * strides.row +
                  (slab->group * p->columns + slab->first_column) * strides.column;
  slab->weight_stride = strides.row;
  slab->next_weights = (uintptr_t)slab->weights;
  if (strides.column == 1 && strides.row > 0 && columns % AC_LANES == 0 && tiles <= 4) return;
  slab->weight_stride = ac_round_up(columns, AC_LANES);
  ac_copy_padded(copy, slab->weight_stride, slab->weights, strides, slab->end_row - slab->first_row,
                 columns);
  slab->weights = copy;
  slab->next_weights = (uintptr_t)copy;
}

static void fetch_narrow_panel(Slab *slab, AcFetchPanel *fetch, int64_t tiles, float *copy) {
  const AcNextWeights next =
      fetch(slab->product, slab->group, slab->first_column, slab->first_row, slab->end_row, copy);
  slab->weights = copy;
  slab->weight_stride = AC_PANEL;
  slab->next_weights = (uintptr_t)next.start;
  slab->prefetch_step = ac_prefetch_step(ac_ceil_div(next.row_bytes, sizeof(float)), tiles);
}

void ac_multiply_by_panels(const AcBlock *block, int64_t group, int64_t begin, int64_t end,
                           AcFetchPanel *fetch) {
  const AcProduct *p = block->product;
  _Alignas(AC_CACHE_LINE) float copy[COPY_FLOATS]; // of the weights or of the input, never both
  _Static_assert(COPY_FLOATS >= AC_TILE_ROWS * (AC_SLAB_DEPTH + AC_LANES),
                 "a tile's input must fit");
  int64_t tiles = 0, depth = depth_of(p);
  for (int i = 0; i < block->strip_count; i++)
    tiles += ac_ceil_div(block->strips[i].pixels, AC_PRODUCT_ROWS);

  int64_t limit = p->packed ? AC_SLAB_DEPTH : COPY_FLOATS / AC_PANEL / AC_LANES * AC_LANES;
  // The input is transformed again for each slab across, so those had better be wide than deep.
  if (transforms_input(p))
    limit = ac_min(limit, ac_max(SHALLOW_SLAB, AC_SLAB_FLOATS / (end - begin)));
  int64_t rows = ac_even_piece(depth, ac_min(limit, (SEGMENT_LIMIT - 2) * p->channels));
  if (rows < depth && p->channels >= AC_LANES) rows = ac_round_up(rows, AC_LANES);
  int64_t columns = p->packed ? ac_max(1, AC_SLAB_FLOATS / (rows * AC_SPAN)) * AC_SPAN : AC_PANEL;

  Slab slab = {p, group};
  if (p->packed) {
    slab.weights = p->weights + group * depth * ac_round_up(p->columns, AC_LANES);
    // A span prefetches nothing. Where there is only one tile, that is quicker even for one panel.
    slab.takes_spans = AC_SPAN > AC_PANEL || tiles == 1;
    if (!p->is_repeated)
      slab.prefetch_step =
          ac_prefetch_step(ac_min(AC_PANEL, ac_round_up(p->columns, AC_LANES)), tiles);
  }
  for (slab.first_column = begin; slab.first_column < end; slab.first_column += columns)
    for (slab.first_row = 0; slab.first_row < depth; slab.first_row += rows) {
      slab.end_column = ac_min(slab.first_column + columns, end);
      slab.end_row = ac_min(slab.first_row + rows, depth);
      slab.next_row = slab.end_row < depth ? slab.end_row : 0;
      slab.next_columns = slab.end_row < depth ? 0 : slab.end_column - slab.first_column;
      slab.tiles_done = 0;
      if (fetch)
        fetch_narrow_panel(&slab, fetch, tiles, copy);
      else if (!p->packed)
        fetch_panel(&slab, tiles, copy);
      for (int i = 0; i < block->strip_count; i++) multiply_strip(&slab, &block->strips[i], copy);
    }
}

static void multiply_floats(const AcBlock *block, int64_t group, int64_t begin, int64_t end) {
  if (block->product->packed && !block->product->is_repeated && end - begin > 2 * AC_SPAN)
    begin = ac_multiply_one_row(block, begin, end, ac_add_packed_floats, NULL);
  if (begin < end) ac_multiply_by_panels(block, group, begin, end, NULL);
}

void ac_block_flush(AcBlock *block) {
  if (!block->strip_count) return;
  const AcNarrowWeights *narrow = block->product->narrow;
  AcMultiplyGroup *multiply_group = narrow ? narrow->format->multiply : multiply_floats;
  int64_t columns = block->product->columns, panels = ac_ceil_div(columns, AC_PANEL);
  for (int64_t group = block->first_panel / panels; group * panels < block->end_panel; group++)
    multiply_group(block, group, ac_max(0, block->first_panel - group * panels) * AC_PANEL,
                   ac_min(columns, (block->end_panel - group * panels) * AC_PANEL));
  block->strip_count = 0;
  block->pixels = 0;
}

void ac_block_begin(AcBlock *block, const AcProduct *product, int64_t first_panel,
                    int64_t end_panel, int64_t pixels) {
  block->product = product;
  block->first_panel = first_panel;
  block->end_panel = end_panel;
  block->pixels = 0;
  block->pixel_limit = ac_even_piece(pixels, AC_BLOCK_PIXELS);
  block->strip_count = 0;
}

void ac_block_add(AcBlock *block, const AcStrip *strip) {
  for (int64_t done = 0; done < strip->pixels;) {
    AcStrip *piece = &block->strips[block->strip_count++];
    int64_t left = block->pixel_limit - block->pixels;
    int64_t room = has_tall_tiles(block->product, strip) ? ac_round_up(left, AC_TALL_ROWS)
                                                         : ac_round_up(left, AC_TILE_ROWS);
    *piece = *strip;
    piece->pixels -= done;
    if (piece->pixels >= room + 2 * AC_TILE_ROWS) piece->pixels = room;
    piece->input.offset += done * strip->input.stride;
    piece->output.offset += done * strip->output.stride;
    piece->residual.offset += done * strip->residual.stride;
    done += piece->pixels;
    block->pixels += piece->pixels;
    if (block->pixels >= block->pixel_limit || block->strip_count == AC_BLOCK_STRIPS)
      ac_block_flush(block);
  }
}

// One row wants many panels abreast, and a narrow product may round its input again for each piece.
static int64_t least_panels(const AcProduct *p, int64_t pixels) {
  const int64_t in_slab =
      ac_max(1, AC_SLAB_FLOATS / (ac_min(AC_SLAB_DEPTH, depth_of(p)) * AC_PANEL));
  if (pixels > 1 && !p->narrow) return in_slab;
  return ac_max(in_slab, (int64_t)AC_MOST_ABREAST * AC_SPAN / AC_PANEL);
}

AcGrid ac_product_grid(const AcProduct *p, int64_t lines, int64_t line_pixels) {
  double panel = (double)depth_of(p) * (double)ac_min(AC_PANEL, ac_round_up(p->columns, AC_LANES));
  return (AcGrid){.lines = lines,
                  .units = ac_product_panels(p),
                  .cell_cost = panel * (double)line_pixels,
                  .line_cost = (double)line_pixels * (double)p->channels * AC_READ_COST,
                  .unit_cost = panel * AC_READ_COST,
                  .least_lines = ac_ceil_div(AC_BLOCK_PIXELS * 2 / 3, line_pixels),
                  .least_units = least_panels(p, lines * line_pixels)};
}
