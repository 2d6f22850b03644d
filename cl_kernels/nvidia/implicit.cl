// INDIRECT on tensor cores, and with POINTWISE GEMM's plain 1x1. A group's channels must fill whole
// 16-byte pieces.

#include "multiply/gpu_implicit.h"
#include "nvidia/ptx.h"

INLINE bool locate_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k,
                        global const void** address) {
  int index;
  const bool exists = locate(conv, row, k, &index);
  *address = exists || !QUANTIZED ? (global const void*)(conv->src + index)
                                  : own_padding(matrices->padding);
  return exists || QUANTIZED;
}

#ifdef STEP_TAPS
#undef BIND_MATRICES
#define BIND_MATRICES {0, output_planes(&conv) * layer.out_height * (layer.out_width + OVERHANG)}
#endif

#define ROWS_ARE_PIXELS
#define ROWS_ARE_WINDOWS (!POINTWISE)
#include "nvidia/tensor_tiles.h"
