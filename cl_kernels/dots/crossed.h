// Two words' products for one pmaddwd, by Winograd's inner product of 1968:
//
//   x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//
// The last two terms each belong to one operand, so they are summed once for a whole row or filter.
// An addition then stands in for every other multiply, and a core has more adders than multipliers.
// The caller sees to it that x + w fits 16 bits. Vectors have 8 lanes.

#include "dots/instructions.h"
#include "dots/prefetches.h"

INLINE intV crossed_words(const intV sums, const uintV x0, const uintV x1, const uintV w0,
                          const uintV w1) {
  return dot_words(sums, as_uint8(as_ushort16(x0) + as_ushort16(w1)),
                   as_uint8(as_ushort16(x1) + as_ushort16(w0)));
}

// Adds the x0 x1 of the four pairs in a row's next words.
INLINE intV add_own_products(const intV sums, const uintV words) {
  return dot_words(sums, words, as_uint8(as_ulong4(words) >> 32));
}

// As TILE_STEPS of multiply/register_tile.h, for an even `count` of words. The words of `left` are
// `step` apart, and its rows `pitch`. Unrolled, the loop spills.
// The last three arguments are for dots/prefetches.h.
INLINE void crossed_steps(intV* tile, LEFT_SPACE const uint* left, const int step, const int pitch,
                          global const uintV* right, const int count, global const realV* next,
                          const int turn, const uint turns) {
  Prefetches ahead = prefetches_of(next, 2 * NV, count / 2, turn, turns);
  ROLLED
  for (global const uintV* end = right + count * NV; right < end;
       right += 2 * NV, left += 2 * step) {
    prefetch_next(&ahead);
    UNROLL
    for (int i = 0; i < MR; ++i) {
      const uintV x0 = left[i * pitch], x1 = left[i * pitch + step];
      UNROLL
      for (int j = 0; j < NV; ++j)
        tile[i * NV + j] = crossed_words(tile[i * NV + j], x0, x1, right[j], right[NV + j]);
    }
  }
}
