// Packs the weights into panels of NR filters; one work-item packs one weight.
//
// packed: [slice][panel] as in multiply/panel_formats.h, zero where a panel overhangs.
// A slice is PACK_FILTERS consecutive filters, usually one group. The depth runs over (plane, row,
// column, channel) of the kernel, or over (channel, plane, column, row) if PACK_BY_COLUMN. Channels
// are padded to PACK_CHANNELS.

#include "multiply/panel_formats.h"

#define PANELS CEIL_DIV(PACK_FILTERS, NR)

kernel void pack_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const size_t row = get_global_id(0) / NR;
  const int panel = row / PACK_DEPTH, k = row % PACK_DEPTH;
  if (panel >= DST_CHANNELS / PACK_FILTERS * PANELS) return;
  const int c = PACK_BY_COLUMN ? k / TAPS : k % PACK_CHANNELS;
  const int tap =
      PACK_BY_COLUMN ? (k / (KH * KW) % KD * KH + k % KH) * KW + k / KH % KW : k / PACK_CHANNELS;
  const int column = get_global_id(0) % NR, own = panel % PANELS * NR + column;
  const int filter = panel / PANELS * PACK_FILTERS + own;
  real value = 0.0f;
  if (own < PACK_FILTERS && tap < TAPS && c < CIN) {
    value = load_weight(&conv, filter, c, tap);
    if (FORMAT == WORD_ROWS)
      value += terms[WEIGHT_OFFSETS + filter] - (WEIGHTS_TYPE == U8 ? 128 : 0);
  }
  put_weight(packed, panel, NR, k, column, value);
}
