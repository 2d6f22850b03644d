// Winograd's filter transform; one work-item transforms one channel of one filter.
//
// packed: [group][point][panel] as in multiply/panel_formats.h, zero where a panel overhangs.
// FILTER_H and FILTER_W list the transform's matrices row by row.

#include "multiply/panel_formats.h"
#include "winograd/stacked.h"

#define PANELS CEIL_DIV(COUT, NR)
#define POINT_SIZE ((size_t)PANELS * PACK_DEPTH * NR)

constant real filter_h[] = {FILTER_H}, filter_w[] = {FILTER_W};

kernel void pack_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const size_t group = get_global_id(0) / POINT_SIZE, place = get_global_id(0) % POINT_SIZE;
  if (group >= GROUPS) return;
  const int c = place / NR % PACK_DEPTH, filter = place / NR / PACK_DEPTH * NR + place % NR;
  real taps[PLANE_TAPS];
  UNROLL
  for (int tap = 0; tap < PLANE_TAPS; ++tap)
    taps[tap] = filter < COUT ? stacked_weight(&conv, group * COUT + filter, c, tap) : 0.0f;
  ROLLED
  for (int i = 0; i < POINTS_H; ++i) {
    real row[KW];
    UNROLL
    for (int kx = 0; kx < KW; ++kx) {
      row[kx] = 0.0f;
      UNROLL
      for (int ky = 0; ky < KH; ++ky) row[kx] += filter_h[i * KH + ky] * taps[ky * KW + kx];
    }
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) {
      real sum = 0.0f;
      UNROLL
      for (int kx = 0; kx < KW; ++kx) sum += filter_w[j * KW + kx] * row[kx];
      const size_t point = (group * POINTS_H + i) * POINTS_W + j;
      put_weight(packed, point * PANELS + filter / NR, NR, c, filter % NR, sum);
    }
  }
}
