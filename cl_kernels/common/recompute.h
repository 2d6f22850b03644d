// The last resort of a method that transforms or splits its operands: a plain dot product, for an
// output that overflowed on the way or met a weight that is not finite.

#include "common/load.h"
#include "common/store.h"

// Stands for a sum that is to be recomputed; see nvidia/non_finite.h.
#define UNSURE_SUM 0x1p127f

INLINE void recompute_output(const Conv* conv, const int n, const int channel, const int y,
                             const int x) {
  const Pixel at = {n, y, x};
  const Window window = window_of(conv, at, channel / COUT * CIN);
  real total = 0.0f, sum = 0.0f;
  int pending = 0, index;
  ROLLED
  for (int k = 0; k < DEPTH && !isnan(sum); ++k) {
    if (!locate_tap(conv, window, k / CIN, k % CIN, &index)) continue;
    if (chunk_is_full(&pending, 1)) CARRY_OVER(real, total, sum)
    sum += load_one(conv, index) * load_weight(conv, channel, k % CIN, k / CIN);
  }
  const sumV value = finish(conv, TO_SUM((realV)(total + sum)), channel_alone(conv, channel));
  store_lanes(conv, dst_index(conv, n, channel, y, x), value, 1, false);
}
