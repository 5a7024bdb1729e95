// Intel's tile intrinsics in plain C, as its manual defines them, for processors that lack them.
// It is included ahead of the one file that uses them. What would fault ends the process.
#pragma once

#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TILE_COUNT = 8, TILE_MOST_ROWS = 16, TILE_MOST_BYTES = 64 };
// Where the 64 bytes of a configuration have each field. The rest are reserved.
enum { TILE_PALETTE_AT = 0, TILE_START_ROW_AT = 1, TILE_BYTES_AT = 16, TILE_ROWS_AT = 48 };

typedef struct {
  int rows, bytes;
  uint8_t data[TILE_MOST_ROWS][TILE_MOST_BYTES];
} PlainTile;

// On the heap, since a thread's own variables come out of its stack. NULL until it is configured.
static _Thread_local PlainTile *plain_tiles;

static inline void tiles_require(int condition, const char *fault) {
  if (condition) return;
  fprintf(stderr, "AMX would fault: %s\n", fault);
  abort();
}

static inline void tiles_release(void) {
  free(plain_tiles);
  plain_tiles = NULL;
}

static inline void tiles_configure(const void *configuration) {
  uint8_t left[TILE_MOST_BYTES];
  memcpy(left, configuration, sizeof left);
  tiles_require(left[TILE_PALETTE_AT] == 1 && left[TILE_START_ROW_AT] == 0,
                "not a fresh palette 1");
  left[TILE_PALETTE_AT] = 0;
  tiles_release();
  plain_tiles = calloc(TILE_COUNT, sizeof *plain_tiles);
  tiles_require(plain_tiles != NULL, "no memory for the tiles");
  for (size_t i = 0; i < TILE_COUNT; i++) {
    uint8_t *bytes = &left[TILE_BYTES_AT + 2 * i], *rows = &left[TILE_ROWS_AT + i];
    PlainTile *tile = &plain_tiles[i];
    tile->bytes = bytes[0] | bytes[1] << 8;
    tile->rows = *rows;
    tiles_require(tile->bytes <= TILE_MOST_BYTES && tile->rows <= TILE_MOST_ROWS &&
                      !tile->bytes == !tile->rows,
                  "a tile's shape is not valid");
    bytes[0] = bytes[1] = *rows = 0;
  }
  for (size_t i = 0; i < sizeof left; i++) tiles_require(!left[i], "a reserved byte is not zero");
}

static inline PlainTile *tile_numbered(int number) {
  tiles_require(plain_tiles && number < TILE_COUNT && plain_tiles[number].rows,
                "a tile is not configured");
  tiles_require(plain_tiles[number].bytes % 4 == 0, "a tile's rows are not whole words");
  return &plain_tiles[number];
}

static inline void tile_load(int number, const void *base, int64_t stride) {
  PlainTile *tile = tile_numbered(number);
  for (int row = 0; row < tile->rows; row++)
    memcpy(tile->data[row], (const uint8_t *)base + row * stride, (size_t)tile->bytes);
}

static inline void tile_store(int number, void *base, int64_t stride) {
  const PlainTile *tile = tile_numbered(number);
  for (int row = 0; row < tile->rows; row++)
    memcpy((uint8_t *)base + row * stride, tile->data[row], (size_t)tile->bytes);
}

// The bytes of the first factor are unsigned, and those of the second signed.
static inline void tile_add_products(int sums, int first, int second) {
  PlainTile *c = tile_numbered(sums);
  const PlainTile *a = tile_numbered(first), *b = tile_numbered(second);
  tiles_require(c != a && c != b && a != b, "a product's tiles are not distinct");
  tiles_require(c->rows == a->rows && c->bytes == b->bytes && a->bytes == 4 * b->rows,
                "a product's tiles do not fit each other");
  for (int m = 0; m < c->rows; m++) {
    uint32_t row[TILE_MOST_BYTES / 4];
    memcpy(row, c->data[m], sizeof row);
    for (int k = 0; k < a->bytes; k++)
      for (int n = 0; n < c->bytes / 4; n++)
        row[n] += (uint32_t)(a->data[m][k] * (int8_t)b->data[k / 4][4 * n + k % 4]);
    memcpy(c->data[m], row, sizeof row);
  }
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_dpbusd
#undef _tile_release
#undef _tile_loadconfig
#define _tile_loadconfig tiles_configure
#define _tile_release tiles_release
#define _tile_loadd tile_load
#define _tile_stream_loadd tile_load
#define _tile_stored tile_store
#define _tile_dpbusd tile_add_products
// NOLINTEND(bugprone-reserved-identifier)
