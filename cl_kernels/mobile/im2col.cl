// Lowers output pixels `first_row` to `first_row + rows - 1` for mobile/gemm.cl. One work-item
// copies VEC elements of one window, which are 16 bytes or more.
//
// workspace: [group][capacity][PACK_DEPTH], of the input's type. Padding holds the input's offset.

#include "multiply/gpu_windows.h"

#define PIECES (PACK_DEPTH / VEC)

kernel void im2col(CONV_PARAMETERS, global srcV* restrict workspace, const int first_row,
                   const int rows, const int capacity) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), group = id / PIECES / rows;
  if (group >= GROUPS) return;
  const int row = (NHWC ? id / PIECES : id) % rows, piece = (NHWC ? id : id / rows) % PIECES;
  const Window window = window_at(&conv, group, first_row + row);
  const src_t padding = conv.layer.src_offset;
  int index;
#if NHWC && CIN % VEC == 0
  const srcV values = locate(&conv, &window, piece * VEC, &index)
                          ? *(global const srcV*)(conv.src + index)
                          : padding;
#else
  src_t lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i)
    lanes[i] = locate(&conv, &window, piece * VEC + i, &index) ? conv.src[index] : padding;
  const srcV values = LOAD(lanes);
#endif
  workspace[((size_t)group * capacity + row) * PIECES + piece] = values;
}
