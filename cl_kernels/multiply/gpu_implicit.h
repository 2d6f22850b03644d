// The operands of an implicit GEMM: windows of the input, times the weights, into the output.
//
// A small output leaves most of a GPU idle, so PARTS work-groups may each take a part of the depth.
// They write `partial`, as [group][part] and then rows and channels in the order of the layout, and
// `add_parts` adds those in a fixed order; one of its work-items finishes one vector.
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

// Vectors run across channels in NHWC, and across rows in NCHW.
#define FAST_VECTORS_OF(rows) CEIL_DIV(NHWC ? COUT : (rows), VEC)
#define PART_VECTORS(rows) (FAST_VECTORS_OF(rows) * (NHWC ? (rows) : COUT))

INLINE void store_result(const Conv* conv, const Matrices* matrices, const int slice, const int row,
                         const int c, const sumV sums) {
  const int rows = matrices->rows;
  const int place = (NHWC ? row : c) * FAST_VECTORS_OF(rows) + (NHWC ? c : row) / VEC;
  if (PARTS == 1)
    store_output(conv, matrices, slice, row, c, sums);
  else
    matrices->partial[slice * PART_VECTORS(rows) + place] = sums;
}

#if PARTS > 1
kernel void add_parts(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  const uint vectors = PART_VECTORS(matrices.rows), across = FAST_VECTORS_OF(matrices.rows);
  const uint group = get_global_id(0) / vectors, place = get_global_id(0) % vectors;
  if (group >= GROUPS) return;
  sumV total = 0;
  UNROLL
  for (int part = 0; part < PARTS; ++part)
    total += partial[(group * PARTS + part) * vectors + place];
  const int slow = place / across, fast = place % across * VEC;
  store_output(&conv, &matrices, group, NHWC ? slow : fast, NHWC ? fast : slow, total);
#if defined(FORMAT) && SRC_TYPE == F32
  // See `repair` in nvidia/warp_tiles.h.
  bool unsure = false;
  if (!all(fabs(total) < 0.5f * UNSURE_SUM)) {
    ROLLED
    for (int part = 0; part < PARTS; ++part)
      unsure |= any(partial[(group * PARTS + part) * vectors + place] == UNSURE_SUM);
  }
  if (unsure)
    for (int c = fast; c < min(fast + VEC, COUT); ++c)
      recompute_result(&conv, &matrices, group, slow, c);
#endif
}
#endif
