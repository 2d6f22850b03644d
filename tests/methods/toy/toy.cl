// The plainest convolution there is: a work-item computes COLUMNS outputs from the plain weights.

#include "common/load.h"
#include "common/store.h"

kernel void toy(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const int first = get_global_id(0) * COLUMNS, outputs = output_pixels(&conv) * DST_CHANNELS;
  for (int e = first; e < min(first + COLUMNS, outputs); ++e) {
    const Pixel at = output_pixel(&conv, e / DST_CHANNELS);
    const int filter = e % DST_CHANNELS;
    float sum = 0.0f;
    for (int k = 0; k < DEPTH; ++k) {
      const int y = window_top(&conv, at.y) + k / CIN / KW * DH;
      const int x = window_left(&conv, at.x) + k / CIN % KW * DW;
      if (inside(&conv, y, x))
        sum += load_one(&conv, src_index(&conv, at.n, filter / COUT * CIN + k % CIN, y, x)) *
               load_weight(&conv, filter, k % CIN, k / CIN);
    }
    const sumV value = finish(&conv, sum, channel_alone(&conv, filter));
    store_lanes(&conv, dst_index(&conv, at.n, filter, at.y, at.x), value, 1, false);
  }
}
