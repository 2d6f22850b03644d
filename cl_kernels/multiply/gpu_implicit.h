// The operands of an implicit GEMM: windows of the input, times the weights, into the output.
//
// padding: a table of the input's offset, which tensor cores read in place of quantized zeros.

#include "common/recompute.h"
#include "multiply/gpu_windows.h"

#define MULTIPLY_DEPTH DEPTH
#define MULTIPLY_PARAMETERS , global const uchar* restrict padding, global sumV* restrict partial
#define BIND_MATRICES {0, output_pixels(&conv), padding, partial}

typedef struct {
  int first, rows;
  global const void* padding;
  global sumV* partial;
} Matrices;
typedef Window Row;

INLINE Row row_at(const Conv* conv, const Matrices* matrices, const int group, const int row) {
  return window_at(conv, group, min(row, matrices->rows - 1));
}

#include "multiply/gpu_output.h"

INLINE void recompute_result(const Conv* conv, const Matrices* matrices, const int group,
                             const int row, const int c) {
  const Pixel at = output_pixel(conv, row);
  recompute_output(conv, at.n, group * COUT + c, at.y, at.x);
}

#define ACROSS_CHANNELS NHWC
#include "multiply/gpu_parts.h"
