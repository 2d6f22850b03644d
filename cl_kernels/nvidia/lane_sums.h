// The sums of one lane of a warp that multiplies WARP_M rows by WARP_N output channels on tensor
// cores, and their way to `store_result`. A warp's tiles of 16 rows are neighbours, but with
// WARPGROUPS the other three warps' lie between them.

#include "common/sums.h"
#include "nvidia/ptx.h"

#define PANELS CEIL_DIV(COUT, BN)
#define M_TILES (WARP_M / 16)
#define N_TILES (WARP_N / 8)
#define SUMS (4 * M_TILES * N_TILES)

#if QUANTIZED
typedef int lane_sum;
#else
typedef float lane_sum;
#endif

typedef struct {
  lane_sum products[SUMS];
#if QUANTIZED
  // The hardware multiplies the stored bytes; these sums take the offsets back out.
  int of_rows[4 * M_TILES], of_filters[4 * N_TILES];
#endif
} Sums;

// Which of a lane's sums is in its `r`-th row and its `column`-th column.
INLINE int sum_number(const int r, const int column) {
  return 4 * (r / 2 * N_TILES + column / 2) + r % 2 * 2 + column % 2;
}

#ifndef PLANAR
// A lane's `v`-th vector of channels, which starts at `channel`, in its `r`-th row.
INLINE sumV own_vector(const Conv* conv, const Sums* sums, const int r, const int v,
                       const int channel) {
  lane_sum lanes[VEC];
  UNROLL
  for (int e = 0; e < VEC; ++e) {
    lanes[e] = sums->products[sum_number(r, v * VEC + e)];
#if QUANTIZED
    const uint offset = conv->layer.src_offset;
    lanes[e] -= offset * sums->of_filters[sum_number(0, v * VEC + e)];
    if (HAS_WEIGHT_OFFSETS)
      lanes[e] -= conv->terms[WEIGHT_OFFSETS + channel + e] *
                  (sums->of_rows[2 * r] - PACK_DEPTH / PARTS * offset);
#endif
  }
  return LOAD(lanes);
}

// Rows past the end were given the last row's operands, and so have its sums. A work-group that
// has a compute unit to itself stores those again: with no branch, all its biases load at once.
INLINE void store_sums(const Conv* conv, const Matrices* matrices, const Sums* sums,
                       const int slice, const int first_row, const int first_column) {
  UNROLL
  for (int v = 0; v < 2 * N_TILES / VEC; ++v) {
    const int c = first_column + 4 * VEC * v;
    if (COUT % BN && c >= COUT) continue;
    UNROLL
    for (int r = 0; r < 2 * M_TILES; ++r) {
      const int row = WARPGROUPS ? min(first_row + r / 2 * 64 + r % 2 * 8, matrices->rows - 1)
                                 : first_row + 8 * r;
      if (WARPGROUPS || row < matrices->rows)
        store_result(conv, matrices, slice, row, c,
                     own_vector(conv, sums, r, v, slice / PARTS * COUT + c));
    }
  }
}
#endif
