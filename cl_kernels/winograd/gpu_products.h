// The operands of WINOGRAD's middle launch: one matrix product for each point, over `count` tiles.
// The buffers are described in winograd/gpu_transforms.cl.

#include "winograd/stacked.h"

#define TRANSFORMED_OPERANDS
#define MULTIPLY_DEPTH STACKED
#define MULTIPLY_PARAMETERS                                                              \
  , global const real *restrict inputs, global real *restrict products, const int count, \
      const int capacity
#define BIND_MATRICES {inputs, products, 0, count, capacity, 0}

#include "multiply/gpu_matrix.h"

INLINE void store_result(const Conv* conv, const Matrices* matrices, const int slice, const int row,
                         const int c, const real4 sums) {
  const size_t index = matrix_index(slice, row, c, matrices->capacity, ROUND_UP(COUT, 4));
  *(global real4*)(matrices->result + index) = sums;
}
