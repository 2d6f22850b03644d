// INDIRECT for GPUs, an implicit GEMM: the tiled multiply fetches each window straight from the
// input. With POINTWISE this is also GEMM's plain 1x1, where the input is the matrix.

#include "multiply/gpu_windows.h"

#define MULTIPLY_DEPTH DEPTH
#define MULTIPLY_PARAMETERS
#define BIND_MATRICES {0, output_pixels(&conv)}

typedef struct {
  int first, rows;
} Matrices;
typedef Window Row;

INLINE Row row_at(const Conv* conv, const Matrices* matrices, const int group, const int row) {
  return window_at(conv, group, min(row, matrices->rows - 1));
}

INLINE float4 load_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k) {
  return load_window(conv, row, k);
}

#include "multiply/gpu_output.h"
#include "multiply/gpu_tiles.h"
