// One step of a warp's multiply with `mma.sync`, in every format. PANEL_MEMORY is the address space
// that the weights are read from.

#include "nvidia/lane_sums.h"

#if FORMAT == SPLIT_FRAGMENTS
INLINE uint remainder_pair(const uint bits) {
  const float high = as_float(bits & 0xffffe000u);
  return bf16_pair(as_float(bits) - high, high);
}
#endif

// 32 bytes of depth.
INLINE void multiply_fragments(Sums* sums, const uint4* left, PANEL_MEMORY const uint4* right) {
#if FORMAT == SPLIT_FRAGMENTS
  uint4 pairs[M_TILES];
  UNROLL
  for (int i = 0; i < M_TILES; ++i)
    pairs[i] = (uint4)(remainder_pair(left[i].x), remainder_pair(left[i].y),
                       remainder_pair(left[i].z), remainder_pair(left[i].w));
#endif
  UNROLL
  for (int j = 0; j < N_TILES; j += TILES_PER_LOAD) {
    const uint4 both = right[j / TILES_PER_LOAD * 32];
    UNROLL
    for (int i = 0; i < M_TILES; ++i)
      multiply_add(sums->products + 4 * (i * N_TILES + j), left[i], both.lo);
    UNROLL
    for (int i = 0; i < M_TILES; ++i) {
#if FORMAT == SPLIT_FRAGMENTS
      multiply_add_bf16(sums->products + 4 * (i * N_TILES + j), pairs[i], both.hi);
#else
      multiply_add(sums->products + 4 * (i * N_TILES + j + 1), left[i], both.hi);
#endif
    }
#if QUANTIZED
    multiply_add(sums->of_filters + 4 * j, (uint4)0x01010101, both.lo);
    multiply_add(sums->of_filters + 4 * j + 4, (uint4)0x01010101, both.hi);
#endif
  }
#if QUANTIZED && HAS_WEIGHT_OFFSETS
  UNROLL
  for (int i = 0; i < M_TILES; ++i) multiply_add(sums->of_rows + 4 * i, left[i], (uint2)0x01010101);
#endif
}

// Splitting Inf leaves NaN, whatever the true product. A lane recomputes its outputs in each row
// that has one. The other rows may be of other images, whose bits must not change.
INLINE void repair(const Conv* conv, const Matrices* matrices, const Sums* sums, const int slice,
                   const int first_row, const int first_column) {
#if FORMAT == SPLIT_FRAGMENTS && PARTS == 1
  uint non_finite_rows = 0;
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) {
    float probe = 0.0f;
    UNROLL
    for (int own = 0; own < 2 * N_TILES; ++own) probe += sums->products[sum_number(r, own)] * 0.0f;
    if (probe != 0.0f) non_finite_rows |= 1u << r;
  }
  if (!non_finite_rows) return;
  ROLLED
  for (int e = 0; e < SUMS; ++e) {
    const int r = e / (2 * N_TILES), own = e % (2 * N_TILES);
    const int row = first_row + r * 8, c = first_column + own / VEC * 4 * VEC + own % VEC;
    if ((non_finite_rows >> r & 1) && row < matrices->rows && c < COUT)
      recompute_result(conv, matrices, slice, row, c);
  }
#endif
}
