// A left operand that is never stored: each row is one output's window, read from the input.
// POINTWISE promises a 1x1 kernel with no stride or padding, whose windows need no checks.

#include "common/load.h"

INLINE Window window_at(const Conv* conv, const int group, const int pixel) {
  if (POINTWISE && NHWC) {
    const Window window = {0, 0, 0, pixel * SRC_X_STEP + group * CIN, 0};
    return window;
  }
  return window_of(conv, output_pixel(conv, pixel), group * CIN);
}

// Whether element `k` of a window has a value, and if so its index.
INLINE bool locate(const Conv* conv, const Window* window, const uint k, int* index) {
  const uint tap = TAPS == 1 ? 0 : k / CIN;
  const bool exists = locate_tap(conv, *window, tap, k - tap * CIN, index);
  return (PACK_DEPTH == DEPTH || k < DEPTH) && (POINTWISE || exists);
}

#ifdef BK
// Elements `k` to `k + 3` of a window, for `k` a multiple of 4.
INLINE real4 load_window(const Conv* conv, const Window* window, const int k) {
  int index;
  if (CIN % 4 == 0)
    return locate(conv, window, k, &index) ? load_channels(conv, index, 4, 4) : 0.0f;
  real lanes[4];
  UNROLL
  for (int i = 0; i < 4; ++i)
    lanes[i] = locate(conv, window, k + i, &index) ? load_one(conv, index) : 0.0f;
  return vload4(0, lanes);
}
#endif
