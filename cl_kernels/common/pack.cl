// Packs the weights into float panels; one work-item writes one row of one panel.
//
// packed: [slice][panel][PACK_DEPTH][NR], zero where a panel overhangs the filters or the depth.
// A slice is PACK_FILTERS consecutive filters, usually one group. The depth runs over (row, column,
// channel) of the kernel, or over (channel, column, row) if PACK_BY_COLUMN.

#include "common/conv.h"

#define PANELS CEIL_DIV(PACK_FILTERS, NR)

kernel void pack_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const size_t row = get_global_id(0);
  const int panel = row / PACK_DEPTH, k = row % PACK_DEPTH;
  if (panel >= DST_CHANNELS / PACK_FILTERS * PANELS) return;
  const int c = PACK_BY_COLUMN ? k / TAPS : k % CIN;
  const int tap = PACK_BY_COLUMN ? k % KH * KW + k % TAPS / KH : k / CIN;
  const int slice = panel / PANELS, first = panel % PANELS * NR;
  ROLLED
  for (int i = 0; i < NR; ++i) {
    const bool exists = first + i < PACK_FILTERS && k < DEPTH;
    packed[row * NR + i] = exists ? load_weight(&conv, slice * PACK_FILTERS + first + i, c, tap) : 0;
  }
}
