// Transposes in registers. Seen as one flat array, `count` vectors (a power of two) hold either
// [count][VEC] or [VEC][count] elements. Each perfect shuffle rotates the index by one bit, so
// log2(count) of them turn one order into the other.

#include "common/quads.h"

#if VEC > 1
// From a vector per row to each lane's `count` values side by side. For `count` equal to VEC this
// is the square transpose.
INLINE void interleave(sumV* v, const int count) {
#if BY_QUADS
  if (count == VEC) {
    transpose_by_quads(v, VEC);
    return;
  }
#endif
  UNROLL
  for (int pass = 1; pass < 16; pass *= 2) {
    if (pass >= count) continue;
    sumV next[16];
    UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i >= count / 2) continue;
      sumV low = 0, high = 0;
      low.even = v[i].lo;
      low.odd = v[i + count / 2].lo;
      high.even = v[i].hi;
      high.odd = v[i + count / 2].hi;
      next[2 * i] = low;
      next[2 * i + 1] = high;
    }
    UNROLL
    for (int i = 0; i < 16; ++i)
      if (i < count) v[i] = next[i];
  }
}
#else
#define interleave(v, count)
#endif
