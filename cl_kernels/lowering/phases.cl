// The two ends of a strided convolution that is run as plain ones, one for each size of phase.
//
// Taps PERIOD_H rows apart fall on the same phase of the stride, and likewise along D and W. Such a
// set of taps and its phase of the input make one channel of a plain convolution. Along H, a class
// has the PHASES_H phases, from FIRST_H on, that have TAPS_H taps.
//
// phases: reals as [image][channel][phase][planes][height][width], with the padding in place.
// packed: here a class's weights, reals as [filter][channel][phase][TAPS_D][TAPS_H][TAPS_W].
// sums_0 to sums_7: each class's outputs, reals as NCHW with rows of whole vectors.
// A GPU's work-item takes one vector, and a CPU's many whole rows.

#include "common/load.h"
#include "common/store.h"

#define PHASES (PHASES_D * PHASES_H * PHASES_W)
#define FIRST_PLANE(phase) (FIRST_D + (phase) / (PHASES_H * PHASES_W))
#define FIRST_ROW(phase) (FIRST_H + (phase) / PHASES_W % PHASES_H)
#define FIRST_COLUMN(phase) (FIRST_W + (phase) % PHASES_W)

#if CPU
#define FOR_EACH_VECTOR(row, x, rows, width)       \
  const Share own = own_share(rows, 0);            \
  for (uint row = own.begin; row < own.end; ++row) \
    for (int x = 0; x < (width); x += VEC)
#else
#define FOR_EACH_VECTOR(row, x, rows, width)                                               \
  const uint row = (uint)get_global_id(0) / (width), x = (uint)get_global_id(0) % (width); \
  if (row < (rows))
#endif

#ifdef FIRST_H
kernel void gather_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), plane = id / (TAPS_D * TAPS_H * TAPS_W), phase = plane % PHASES;
  if (plane >= DST_CHANNELS * CIN * PHASES) return;
  const int kz = FIRST_PLANE(phase) + id / (TAPS_H * TAPS_W) % TAPS_D * PERIOD_D;
  const int ky = FIRST_ROW(phase) + id / TAPS_W % TAPS_H * PERIOD_H;
  const int kx = FIRST_COLUMN(phase) + id % TAPS_W * PERIOD_W;
  packed[id] =
      load_weight(&conv, plane / PHASES / CIN, plane / PHASES % CIN, (kz * KH + ky) * KW + kx);
}

KERNEL void gather_input(CONV_PARAMETERS, global real* restrict phases, const int planes,
                         const int height, const int width) {
  const Conv conv = BIND_CONV;
  const uint depth = VOLUME ? planes : 1;
  FOR_EACH_VECTOR(row, next, layer.batch * SRC_CHANNELS * PHASES * depth * height, width) {
    const uint plane = row / height, phase = plane / depth % PHASES, image = plane / depth / PHASES;
    const int x = min((int)next, width - VEC);  // the last vector overlaps the one before
    const int z = plane % depth * SD - layer.pad_front + FIRST_PLANE(phase) * DD;
    const int y = window_top(&conv, row % height) + FIRST_ROW(phase) * DH;
    const int left = window_left(&conv, x) + FIRST_COLUMN(phase) * DW;
    const int index =
        src_index(&conv, image / SRC_CHANNELS, image % SRC_CHANNELS, src_row(&conv, z, y), 0);
    const realV values = has_row(&conv, z, y) ? load_columns(&conv, index, left, SW) : 0.0f;
    STORE(values, phases + row * width + x);
  }
}

#else
KERNEL void add_classes(CONV_PARAMETERS, global const realV* sums_0, global const realV* sums_1,
                        global const realV* sums_2, global const realV* sums_3,
                        global const realV* sums_4, global const realV* sums_5,
                        global const realV* sums_6, global const realV* sums_7) {
  const Conv conv = BIND_CONV;
  const uint height = layer.out_height, width = layer.out_width, planes = planes_per_output(&conv);
  FOR_EACH_VECTOR(row, x, layer.batch * DST_CHANNELS * planes * height, width) {
    const uint e = row * CEIL_DIV(width, VEC) + x / VEC, plane = row / height;
    const uint channel = plane / planes % DST_CHANNELS,
               n = plane / planes / DST_CHANNELS * planes + plane % planes;
    realV sum = sums_0[e];
    if (CLASSES > 1) sum += sums_1[e];
    if (CLASSES > 2) sum += sums_2[e] + sums_3[e];
    if (CLASSES > 4) sum += sums_4[e] + sums_5[e] + sums_6[e] + sums_7[e];
    const int index = dst_index(&conv, n, channel, row % height, x);
    store_columns(&conv, index, finish(&conv, sum, channel_alone(&conv, channel)), width - x);
  }
}
#endif
