// The two ends of a strided convolution that is run as plain ones, one for each size of phase.
//
// Taps PERIOD_H rows apart fall on the same phase of the stride, and likewise along a row. Such a
// set of taps and its phase of the input make one channel of a plain convolution. A class is the
// PHASES_H by PHASES_W phases, from FIRST_H and FIRST_W on, that have TAPS_H by TAPS_W taps.
//
// phases: floats as [image][channel][phase][height][width], with the padding in place.
// packed: here a class's weights, floats as [filter][channel][phase][TAPS_H][TAPS_W].
// sums_0 to sums_3: each class's outputs, floats as NCHW with rows of whole vectors.
// A GPU's work-item takes one vector, and a CPU's many whole rows.

#include "common/load.h"
#include "common/store.h"

#define PHASES (PHASES_H * PHASES_W)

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
  const uint id = get_global_id(0), plane = id / (TAPS_H * TAPS_W), phase = plane % PHASES;
  if (plane >= DST_CHANNELS * CIN * PHASES) return;
  const int ky = FIRST_H + phase / PHASES_W + id / TAPS_W % TAPS_H * PERIOD_H;
  const int kx = FIRST_W + phase % PHASES_W + id % TAPS_W * PERIOD_W;
  packed[id] = load_weight(&conv, plane / PHASES / CIN, plane / PHASES % CIN, ky * KW + kx);
}

KERNEL void gather_input(CONV_PARAMETERS, global float* restrict phases, const int height,
                         const int width) {
  const Conv conv = BIND_CONV;
  FOR_EACH_VECTOR(row, next, layer.batch * SRC_CHANNELS * PHASES * height, width) {
    const uint plane = row / height, phase = plane % PHASES, image = plane / PHASES;
    const int x = min((int)next, width - VEC);  // the last vector overlaps the one before
    const int y = window_top(&conv, row % height) + (FIRST_H + phase / PHASES_W) * DH;
    const int left = window_left(&conv, x) + (FIRST_W + phase % PHASES_W) * DW;
    const int index = src_index(&conv, image / SRC_CHANNELS, image % SRC_CHANNELS, y, 0);
    const floatV values = row_inside(&conv, y) ? load_columns(&conv, index, left, SW) : 0.0f;
    STORE(values, phases + row * width + x);
  }
}

#else
KERNEL void add_classes(CONV_PARAMETERS, global const floatV* sums_0, global const floatV* sums_1,
                        global const floatV* sums_2, global const floatV* sums_3) {
  const Conv conv = BIND_CONV;
  const uint height = layer.out_height, width = layer.out_width;
  FOR_EACH_VECTOR(row, x, layer.batch * DST_CHANNELS * height, width) {
    const uint e = row * CEIL_DIV(width, VEC) + x / VEC, channel = row / height % DST_CHANNELS;
    floatV sum = sums_0[e];
    if (CLASSES > 1) sum += sums_1[e];
    if (CLASSES > 2) sum += sums_2[e] + sums_3[e];
    const int index = dst_index(&conv, row / height / DST_CHANNELS, channel, row % height, x);
    store_columns(&conv, index, finish(&conv, sum, channel_alone(&conv, channel)), width - x);
  }
}
#endif
