// A left operand that is never stored: each row is one output's window, read from the input.
// POINTWISE promises a 1x1 kernel with no stride or padding, whose windows need no checks.

#include "common/load.h"

typedef struct {
  int top, left, index;
} Window;

INLINE Window window_at(const Conv* conv, const int group, const int pixel) {
  if (POINTWISE && NHWC) {
    const Window window = {0, 0, pixel * SRC_CHANNELS + group * CIN};
    return window;
  }
  const Pixel at = output_pixel(conv, pixel);
  const int top = window_top(conv, at.y), left = window_left(conv, at.x);
  const Window window = {top, left, src_index(conv, at.n, group * CIN, top, left)};
  return window;
}

// Whether element `k` of a window is in the image, and if so its index.
INLINE bool locate(const Conv* conv, const Window* window, const uint k, int* index) {
  const uint tap = TAPS == 1 ? 0 : k / CIN, dy = tap / KW * DH, dx = tap % KW * DW;
  *index = (uint)window->index + src_index(conv, 0, k - tap * CIN, dy, dx);
  return k < DEPTH && (POINTWISE || inside(conv, window->top + dy, window->left + dx));
}

#ifdef BK
// Elements `k` to `k + 3` of a window, for `k` a multiple of 4.
INLINE float4 load_window(const Conv* conv, const Window* window, const int k) {
  int index;
  if (CIN % 4 == 0)
    return locate(conv, window, k, &index) ? load_channels(conv, index, 4, 4) : 0.0f;
  float lanes[4];
  UNROLL
  for (int i = 0; i < 4; ++i)
    lanes[i] = locate(conv, window, k + i, &index) ? load_one(conv, index) : 0.0f;
  return vload4(0, lanes);
}
#endif
