// INDIRECT on tensor cores, and with POINTWISE GEMM's plain 1x1. A group's channels must fill whole
// 16-byte pieces.
//
// padding: 16 bytes of the input's offset, which quantized data reads in place of zeros.

#include "common/recompute.h"
#include "multiply/gpu_windows.h"

#define MULTIPLY_DEPTH DEPTH
#define MULTIPLY_PARAMETERS , global const uchar* restrict padding
#define BIND_MATRICES {0, output_pixels(&conv), padding}

typedef struct {
  int first, rows;
  global const void* padding;
} Matrices;
typedef Window Row;

INLINE Row row_at(const Conv* conv, const Matrices* matrices, const int group, const int row) {
  return window_at(conv, group, min(row, matrices->rows - 1));
}

INLINE bool locate_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k,
                        global const void** address) {
  int index;
  const bool exists = locate(conv, row, k, &index);
  *address = exists || !QUANTIZED ? conv->src + index : matrices->padding;
  return exists || QUANTIZED;
}

INLINE void recompute_result(const Conv* conv, const int group, const int row, const int c) {
  const Pixel at = output_pixel(conv, row);
  recompute_output(conv, at.n, group * COUT + c, at.y, at.x);
}

#include "multiply/gpu_output.h"
#include "nvidia/tensor_tiles.h"
