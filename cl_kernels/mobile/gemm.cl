// GEMM's multiply for mobile GPUs, on output pixels `first_row` to `first_row + rows - 1`.
//
// With POINTWISE the NHWC input is the left operand, of four rows or more. Otherwise that is
// `workspace`, which mobile/im2col.cl has filled.

#include "mobile/rows.h"

#define PRODUCTS GROUPS
#define LEFT_PITCH (POINTWISE ? SRC_X_STEP : RUN_LENGTH)
#define RUN_LENGTH ROUND_UP(DEPTH, STEP)
#define MULTIPLY_PARAMETERS \
  , global const src_t *restrict workspace, const int first_row, const int rows, const int capacity
#define BIND_MATRICES {workspace, first_row, rows, capacity, 0, 0, 0}

INLINE global const src_t* first_row_of(const Conv* conv, const Matrices* matrices,
                                        const Tile tile) {
  if (POINTWISE) return conv->src + (uint)(tile.row * SRC_X_STEP + tile.slice * CIN);
  return (global const src_t*)matrices->workspace +
         ((size_t)tile.slice * matrices->capacity + tile.row) * RUN_LENGTH;
}

#include "mobile/matrix.h"
#include "mobile/tiles.h"
