// A left operand of reals in workspace, in the order of the tensors' layout:
// [slice][capacity][PACK_DEPTH] for NHWC and [slice][PACK_DEPTH][capacity] for NCHW. `capacity`
// is the number of rows that fit, a multiple of 4. Depths past MULTIPLY_DEPTH hold nothing.

#include "common/conv.h"

INLINE size_t matrix_index(const int slice, const int row, const int k, const int capacity,
                           const int depth) {
  return NHWC ? ((size_t)slice * capacity + row) * depth + k
              : ((size_t)slice * depth + k) * capacity + row;
}

#ifdef BM
typedef struct {
  global const real* left;
  global real* result;                // unless the result is the output
  int first, rows, capacity, unused;  // with padding, Mesa would keep it in memory
} Matrices;

typedef global const real* Row;

INLINE Row row_at(const Conv* conv, const Matrices* matrices, const int slice, const int row) {
  return matrices->left +
         matrix_index(slice, min(row, matrices->rows - 1), 0, matrices->capacity, PACK_DEPTH);
}

#ifdef BK
INLINE real4 load_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k) {
  if (MULTIPLY_DEPTH % BK && k >= MULTIPLY_DEPTH) return 0.0f;
  if (NHWC && MULTIPLY_DEPTH % 4 == 0) return *(global const real4*)(*row + k);
  const size_t step = NHWC ? 1 : matrices->capacity;
  real lanes[4];
  UNROLL
  for (int i = 0; i < 4; ++i)
    lanes[i] = MULTIPLY_DEPTH % 4 == 0 || k + i < MULTIPLY_DEPTH ? (*row)[(k + i) * step] : 0.0f;
  return vload4(0, lanes);
}
#endif
#endif
