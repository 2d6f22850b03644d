// GEMM for GPUs: `im2col` lowers output pixels `first` to `first + rows - 1` into workspace, four
// elements of one window per work-item, and the tiled multiply turns them into outputs.
//
// lowered: a matrix as in multiply/gpu_matrix.h, with a slice per group.

#define MULTIPLY_DEPTH DEPTH
#define MULTIPLY_PARAMETERS \
  , global real *restrict lowered, const int first, const int count, const int capacity
#define store_result store_output
#define BIND_MATRICES {lowered, 0, first, count, capacity, 0}

#include "multiply/gpu_matrix.h"
#include "multiply/gpu_output.h"
#include "multiply/gpu_tiles.h"
#include "multiply/gpu_windows.h"

#define QUADS CEIL_DIV(DEPTH, 4)

kernel void im2col(CONV_PARAMETERS, global real* restrict lowered, const int first, const int rows,
                   const int capacity) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), group = id / QUADS / rows;
  if (group >= GROUPS) return;
  const int row = (NHWC ? id / QUADS : id) % rows, k = (NHWC ? id : id / rows) % QUADS * 4;
  const Window window = window_at(&conv, group, first + row);
  const real4 four = load_window(&conv, &window, k);
  global real* to = lowered + matrix_index(group, row, k, capacity, PACK_DEPTH);
#if NHWC
  *(global real4*)to = four;
#else
  to[0] = four.x;
  to[capacity] = four.y;
  to[2 * capacity] = four.z;
  to[3 * capacity] = four.w;
#endif
}
