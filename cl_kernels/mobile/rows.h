// Tiles of four consecutive rows of a matrix, for mobile/tiles.h. Workspace holds whole tiles.
// Row 0 is output pixel `first`, or for WINOGRAD a round's first tile.

#include "mobile/units.h"

// The input has no rows to spare, so its last tile overlaps the one before, and stores the rest.
#if defined(POINTWISE) && POINTWISE
#define IN_PLACE 1
#else
#define IN_PLACE 0
#endif

typedef struct {
  global const void* workspace;
  int first, rows, capacity, unused;
  global const left_t* padding;
  global real* result;  // unless the result is the output
} Matrices;

typedef struct {
  int slice, row;
} Tile;

INLINE int tile_count(const Conv* conv, const Matrices* matrices) {
  return CEIL_DIV(matrices->rows, 4);
}

INLINE Tile tile_at(const Conv* conv, const Matrices* matrices, const int slice, const int index) {
#ifdef TRANSFORMED_OPERANDS  // all slices are one tall matrix, which saves a register
  const Tile tile = {0, slice * matrices->capacity + 4 * index};
#else
  const Tile tile = {slice, IN_PLACE ? min(4 * index, matrices->rows - 4) : 4 * index};
#endif
  return tile;
}

#ifndef TRANSFORMED_OPERANDS
#include "mobile/output.h"
#include "multiply/gpu_output.h"

INLINE void store_tile(const Conv* conv, const Matrices* matrices, const Tile tile, const int c,
                       const sumV* sums) {
#if NHWC
  const int index = (matrices->first + tile.row) * DST_X_STEP + tile.slice * COUT;
  store_rows(conv, index, tile.slice, c, IN_PLACE ? -tile.row & 3 : 0, matrices->rows - tile.row,
             sums);
#else
#define STORE_FILTER(j, lane)                               \
  if (COUT % 4 == 0 || c + j < COUT)                        \
  store_output(conv, matrices, tile.slice, tile.row, c + j, \
               (sumV)(sums[0].lane, sums[1].lane, sums[2].lane, sums[3].lane))
  STORE_FILTER(0, x);
  STORE_FILTER(1, y);
  STORE_FILTER(2, z);
  STORE_FILTER(3, w);
#endif
}
#endif
