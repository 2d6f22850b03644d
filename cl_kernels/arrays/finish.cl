// Makes a layer's output from the sums of the kernels for arrays: the bias, the residual, the
// activation and the layout. A sum that is not finite is computed again, since FFT spreads NaN over
// a block and direct sums multiply every weight by the padding. A work-item takes one output.
//
// sums: [image][channel][z][y][x].

#include "common/recompute.h"

kernel void finish_sums(CONV_PARAMETERS, global const real* restrict sums) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), planes = planes_per_output(&conv);
  if (id >= (uint)output_pixels(&conv) * DST_CHANNELS) return;
  const Pixel at = pixel_at(id, layer.out_height, layer.out_width);
  const int channel = at.n / planes % DST_CHANNELS;
  const int n = at.n / planes / DST_CHANNELS * planes + at.n % planes;
  if (!isfinite(sums[id])) return recompute_output(&conv, n, channel, at.y, at.x);
  const sumV value = finish(&conv, sums[id], channel_alone(&conv, channel));
  store_lanes(&conv, dst_index(&conv, n, channel, at.y, at.x), value, 1, false);
}
