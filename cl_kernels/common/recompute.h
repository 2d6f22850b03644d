// The last resort of a method that transforms or splits its operands: a plain dot product, for an
// output that overflowed on the way or met a weight that is not finite.

#include "common/load.h"
#include "common/store.h"

// Stands for a sum that is to be recomputed; see nvidia/non_finite.h.
#define UNSURE_SUM 0x1p127f

INLINE void recompute_output(const Conv* conv, const int n, const int channel, const int y,
                             const int x) {
  const int top = window_top(conv, y), left = window_left(conv, x);
  float total = 0.0f, sum = 0.0f;
  int pending = 0;
  ROLLED
  for (int k = 0; k < DEPTH && !isnan(sum); ++k) {
    const int tap = k / CIN, row = top + tap / KW * DH, column = left + tap % KW * DW;
    if (!inside(conv, row, column)) continue;
    if (chunk_is_full(&pending, 1)) CARRY_OVER(float, total, sum)
    sum += load_one(conv, src_index(conv, n, channel / COUT * CIN + k % CIN, row, column)) *
           load_weight(conv, channel, k % CIN, tap);
  }
  const sumV value = finish(conv, TO_SUM((floatV)(total + sum)), channel_alone(conv, channel));
  store_lanes(conv, dst_index(conv, n, channel, y, x), value, 1, false);
}
