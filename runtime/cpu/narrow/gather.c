#include "runtime/cpu/narrow/gather.h"

typedef struct {
  uint8_t *to;
  const uint8_t *from;
  int64_t to_stride, from_stride, rows, length;
  uint8_t flip;
} Copy;

// In pieces of one size, the last of which overlaps the one before.
#define DEFINE_COPY(name, size)                                                                    \
  INLINE void name(Copy c) {                                                                       \
    typedef uint8_t Piece __attribute__((vector_size(size), aligned(1), may_alias));               \
    const int64_t last = c.length - (size);                                                        \
    for (int64_t row = 0; row < c.rows; row++) {                                                   \
      const uint8_t *from = c.from + row * c.from_stride;                                          \
      uint8_t *to = c.to + row * c.to_stride;                                                      \
      for (int64_t i = 0; i < last; i += (size)) {                                                 \
        *(Piece *)(to + i) = *(const Piece *)(from + i) ^ c.flip;                                  \
        KEEP(i); /* or it is vectorised again */                                                   \
      }                                                                                            \
      *(Piece *)(to + last) = *(const Piece *)(from + last) ^ c.flip;                              \
    }                                                                                              \
  }

DEFINE_COPY(copy_by_vectors, VECTOR_BYTES)
DEFINE_COPY(copy_by_16, 16)
DEFINE_COPY(copy_by_8, 8)
DEFINE_COPY(copy_by_1, 1)

static void copy_rows(Copy c) {
#ifdef AC_PORTABLE
  copy_by_1(c);
#else
  if (c.length >= VECTOR_BYTES)
    copy_by_vectors(c);
  else if (AC_LANES == 16)
    for (int64_t row = 0; row < c.rows; row++) {
      const Words bytes = bytes_load_part(c.from + row * c.from_stride, c.length);
      bytes_store_part(c.to + row * c.to_stride, bytes ^ bytes_splat(c.flip), c.length);
    }
  else if (c.length >= 16)
    copy_by_16(c);
  else if (c.length >= 8)
    copy_by_8(c);
  else
    copy_by_1(c);
#endif
}

// Copies what the stretch has of `length` bytes, which start at `place` in a whole row.
static void copy_segment(const AcGather *g, const AcPiece *piece, uint8_t *rows, int64_t offset,
                         int64_t place, int64_t length) {
  const int64_t begin = ac_max(place, g->first), end = ac_min(place + length, g->first + g->length);
  if (begin >= end) return;
  copy_rows((Copy){rows + (begin - g->first), g->input + (offset + begin - place), g->stride,
                   piece->input.stride, piece->pixels, end - begin, g->flip});
}

void ac_gather_piece(const AcGather *g, const AcPiece *piece, int64_t first_row) {
  uint8_t *rows = g->buffer + first_row * g->stride;
  bool is_padded = false;
  for (int axis = 0; axis < AC_SPATIAL; axis++) is_padded |= piece->taps[axis] != g->taps[axis];
  // What follows the stretch in its last vector is padding too.
  for (int64_t i = is_padded ? 0 : g->length & -VECTOR_BYTES; i < g->length; i += VECTOR_BYTES)
    for (int64_t row = 0; row < piece->pixels; row++)
      words_store(rows + row * g->stride + i, bytes_splat(g->padding));

  const int64_t abreast = piece->tap_step[AC_X] == g->channels ? piece->taps[AC_X] : 1;
  for (int64_t z = 0; z < piece->taps[AC_Z]; z++)
    for (int64_t y = 0; y < piece->taps[AC_Y]; y++)
      for (int64_t x = 0; x < piece->taps[AC_X]; x += abreast) {
        const int64_t line =
            (piece->first_tap[AC_Z] + z) * g->taps[AC_Y] + piece->first_tap[AC_Y] + y;
        const int64_t tap = line * g->taps[AC_X] + piece->first_tap[AC_X] + x;
        const int64_t offset = piece->input.offset + z * piece->tap_step[AC_Z] +
                               y * piece->tap_step[AC_Y] + x * piece->tap_step[AC_X];
        copy_segment(g, piece, rows, offset, tap * g->channels, abreast * g->channels);
      }
}

void ac_add_row_sums(const AcGather *g, int64_t rows, uint32_t *sums) {
  const Words of_padding = add_inputs((Words){0}, bytes_splat(g->padding), SIGNED_WEIGHTS);
  for (int64_t row = 0; row < rows; row++) {
    Words sum = {0};
    for (int64_t i = 0; i < g->length; i += VECTOR_BYTES)
      sum =
          add_inputs(sum - of_padding, words_load(g->buffer + row * g->stride + i), SIGNED_WEIGHTS);
    sums[row] += words_sum(sum);
  }
}

void ac_split_planes(const AcGather *g, int64_t rows) {
  for (int64_t row = 0; DOT_STEPS > 1 && row < rows; row++)
    for (int64_t i = 0; i < g->length; i += VECTOR_BYTES) {
      uint8_t *at = g->buffer + row * g->stride + i;
      const Words bytes = words_load(at);
      EACH(step, DOT_STEPS) words_store(at + step * DOT_PLANE_BYTES, dot_plane(bytes, step, false));
    }
}
