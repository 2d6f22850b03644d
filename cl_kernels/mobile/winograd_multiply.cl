// WINOGRAD's middle launch for mobile GPUs: one matrix product for each of PRODUCTS points of the
// groups, over `count` tiles. The buffers are described in mobile/winograd_transforms.cl.

#define TRANSFORMED_OPERANDS
#include "mobile/rows.h"

#define LEFT_PITCH RUN_LENGTH
#define RUN_LENGTH ROUND_UP(KD* CIN, STEP)
#define MULTIPLY_PARAMETERS                                                                \
  , global const left_t *restrict inputs, global real *restrict products, const int count, \
      const int capacity
#define BIND_MATRICES {inputs, 0, count, capacity, 0, 0, products}

INLINE global const left_t* first_row_of(const Conv* conv, const Matrices* matrices,
                                         const Tile tile) {
  return (global const left_t*)matrices->workspace + (size_t)(uint)tile.row * RUN_LENGTH;
}

INLINE void store_tile(const Conv* conv, const Matrices* matrices, const Tile tile, const int c,
                       const real4* sums) {
  const uint vectors = CEIL_DIV(COUT, 4);
  global real4* to = (global real4*)matrices->result + c / 4 + (size_t)(uint)tile.row * vectors;
  UNROLL
  for (int i = 0; i < 4; ++i, to += vectors) *to = sums[i];
}

#include "mobile/matrix.h"
#include "mobile/tiles.h"
