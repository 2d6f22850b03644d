// A result that is the convolution's output. Row 0 is output pixel `matrices->first`.

#include "common/store.h"

INLINE void store_output(const Conv* conv, const Matrices* matrices, const int group, const int row,
                         const int c, const sumV sums) {
  const int channel = group * COUT + c;
  const uint pixel = matrices->first + row;
#if NHWC
  const sumV value = finish(conv, sums, channels_from(conv, channel));
  store_channels(conv, pixel * DST_X_STEP + channel, value, COUT - c, COUT);
#else
  const sumV value = finish(conv, sums, channel_alone(conv, channel));
  const uint plane = dst_channel_step(conv);
  int index = (pixel / plane * DST_CHANNELS + channel) * plane + pixel % plane;
  if (plane % 4 == 0) {
    store_lanes(conv, index, value, 4, true);
    return;
  }
  int indices[4];
  uint position = pixel % plane;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    indices[i] = row + i < matrices->rows ? index : -1;
    const bool next_image = ++position == plane;
    index += next_image ? (DST_CHANNELS - 1) * plane + 1 : 1;
    position = next_image ? 0 : position;
  }
  store_at(conv, vload4(0, indices), value);
#endif
}
