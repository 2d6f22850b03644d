// INDIRECT for GPUs, an implicit GEMM: the tiled multiply fetches each window straight from the
// input. With POINTWISE this is also GEMM's plain 1x1, where the input is the matrix.

#include "multiply/gpu_implicit.h"

#ifdef DOT_EXTENSION
#include "multiply/gpu_words.h"

INLINE uint4 load_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k) {
  return load_words(conv, row, k);
}
#else
INLINE real4 load_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k) {
  return load_window(conv, row, k);
}
#endif

#include "multiply/gpu_tiles.h"
