// Splitting an infinite input leaves NaN, whatever the true product. So a warp that ends with a sum
// that is not finite goes over its depth once more, and adds the plain TF32 products of only the
// inputs that are not finite. Those are NaN and infinities in the right places, and zero elsewhere.
//
// Meanwhile UNSURE_SUM stands in for each such sum. One that stays so has another cause.

#include "common/recompute.h"

// Whether any lane of the warp has a sum that is not finite.
INLINE bool doubt_sums(Sums* sums) {
  float probe = 0.0f;
  UNROLL
  for (int e = 0; e < SUMS; ++e) probe += sums->products[e];
  uint any_lane;
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p; }"
      : "=r"(any_lane)
      : "r"((uint)!isfinite(probe)));
  if (!any_lane) return false;
  UNROLL
  for (int e = 0; e < SUMS; ++e)
    if (!isfinite(sums->products[e])) sums->products[e] = UNSURE_SUM;
  return true;
}

// TF32 would not see a NaN that is told from an infinity by its low bits alone.
INLINE uint only_non_finite(const uint bits) {
  const uint magnitude = bits & INT_MAX, infinity = as_uint(INFINITY);
  return magnitude < infinity ? 0 : magnitude > infinity ? INT_MAX : bits;
}

INLINE uint only_finite(const uint bits) { return isfinite(as_float(bits)) ? bits : 0; }

// 32 bytes of depth, with the operands of `multiply_fragments`.
INLINE void add_non_finite(Sums* sums, uint4* left, global const uint4* right) {
  UNROLL
  for (int i = 0; i < M_TILES; ++i)
    left[i] = (uint4)(only_non_finite(left[i].x), only_non_finite(left[i].y),
                      only_non_finite(left[i].z), only_non_finite(left[i].w));
  UNROLL
  for (int j = 0; j < N_TILES; ++j) {
    const uint2 high = *(global const uint2*)(right + 32 * j);
    UNROLL
    for (int i = 0; i < M_TILES; ++i)
      multiply_add(sums->products + 4 * (i * N_TILES + j), left[i],
                   (uint2)(only_finite(high.x), only_finite(high.y)));
  }
}

// Whether this lane needs `repair`, for which its unsure sums become NaN again. With PARTS above 1,
// `add_parts` sees to them.
INLINE bool still_unsure(Sums* sums) {
  bool unsure = false;
  UNROLL
  for (int e = 0; e < SUMS; ++e) {
    if (PARTS > 1 || sums->products[e] != UNSURE_SUM) continue;
    sums->products[e] = NAN;
    unsure = true;
  }
  return unsure;
}
