// WINOGRAD's middle launch on tensor cores.

#include "winograd/gpu_products.h"

INLINE bool locate_left(const Conv* conv, const Matrices* matrices, const Row* row, const int k,
                        global const void** address) {
  *address = *row + k;
  return STACKED == PACK_DEPTH || k < STACKED;
}

// The output transform repairs non-finite values.
INLINE void recompute_result(const Conv* conv, const Matrices* matrices, const int slice,
                             const int row, const int c) {}

#define ROWS_ARE_WINDOWS 0
#include "nvidia/tensor_tiles.h"
