// The outputs of a transposed convolution that no tap reaches, which get the epilogue of a zero.
// It runs before the phases. In NCHW they overwrite part of what it stores, in the same lines.
//
// reached: a byte for each plane, then for each row, then for each column of one output.
// A GPU's work-item takes one vector, and a CPU's many whole runs: pixels in NHWC, rows in NCHW.

#include "common/store.h"

KERNEL void fill_unreached(CONV_PARAMETERS, global const uchar* restrict reached) {
  const Conv conv = BIND_CONV;
  const uint planes = planes_per_output(&conv), height = layer.out_height;
  const uint length = NHWC ? DST_CHANNELS : layer.out_width, vectors = CEIL_DIV(length, VEC);
  const uint runs = output_planes(&conv) * height * (NHWC ? layer.out_width : DST_CHANNELS);
#if CPU
  const Share own = own_share(runs, 0), along = {0, vectors};
#else
  const uint id = get_global_id(0);
  const Share own = {id / vectors, min(id / vectors + 1, runs)};
  const Share along = {id % vectors, id % vectors + 1};
#endif
  for (uint run = own.begin; run < own.end; ++run) {
    const Pixel at = pixel_at(run, height, NHWC ? layer.out_width : 1);
    if (NHWC && reached[at.n % planes] & reached[planes + at.y] & reached[planes + height + at.x])
      continue;
    for (uint i = along.begin * VEC; i < along.end * VEC; i += VEC) {
      if (NHWC)
        store_channels(&conv, run * length + i, finish(&conv, 0, channels_from(&conv, i)),
                       length - i, DST_CHANNELS);
      else
        store_columns(&conv, run * length + i,
                      finish(&conv, 0, channel_alone(&conv, at.n / planes % DST_CHANNELS)),
                      length - i);
    }
  }
}
