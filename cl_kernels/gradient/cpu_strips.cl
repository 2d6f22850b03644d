// gradient/strips.h on a CPU. A work-item sums one part of the strips for a block of UNITS units.
// It takes BAND strips at a time, which stay in its cache while the units take turns.

#include "gradient/cpu_totals.h"
#include "gradient/strips.h"

#define BLOCKS CEIL_DIV(PAIRS* TAP_TILES, UNITS)
#define TOTALS (UNITS * TAP_TILE)
#define LINE (LINE_BYTES / (int)sizeof(src_t))

// The units of an NHWC band go through it in strides, so meanwhile they ask for the next in order:
// these many lines for each strip.
#define AHEAD (NHWC && BLOCKS == 1)
#define GRADIENT_LINES CEIL_DIV(STRIP* DST_CHANNELS, LINE* UNITS)
#define INPUT_LINES min(CEIL_DIV((long)STRIP * SH * SW * SRC_CHANNELS, LINE * UNITS), 32L)

typedef struct {
  global const src_t *input, *gradient;
} Ahead;

INLINE Ahead band_at(const Conv* conv, const int strip) {
  const Pixel at = strip_at(conv, strip);
  int row;
  find_row(conv, unit_at(0, 0), at, max(KERNEL_ROWS - SH, 0), &row);
  const Ahead ahead = {conv->src + row + (long)at.x * STRIP * SW * SRC_X_STEP,
                       conv->weights + dst_index(conv, at.n, 0, at.y, at.x * STRIP)};
  return ahead;
}

INLINE void ask_ahead(Ahead* ahead) {
  UNROLL
  for (int i = 0; i < INPUT_LINES; ++i, ahead->input += LINE) PREFETCH(ahead->input);
  UNROLL
  for (int i = 0; i < GRADIENT_LINES; ++i, ahead->gradient += LINE) PREFETCH(ahead->gradient);
}

KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Part part = BIND_PART(group_index() / BLOCKS, strip_count(&conv));
  const int first = group_index() % BLOCKS * UNITS, units = min(UNITS, PAIRS * TAP_TILES - first);
  const int bands = CEIL_DIV(part.end - part.begin, BAND), across = strips_across(&conv);
  realV totals[TOTALS], carried[TOTALS];
  CLEAR_MANY(totals, TOTALS);
  for (int band = 0; band < bands; ++band) {
    const int strip = part.begin + band * BAND, strips = min(BAND, part.end - strip);
    const Pixel start = strip_at(&conv, strip);
    Ahead ahead = band_at(&conv, min(strip + BAND, part.end - 1));
    if (band) CARRY_TOTALS(carried, totals, TOTALS, band)
    for (int u = 0; u < units; ++u) {
      const Unit unit = unit_at((first + u) / TAP_TILES, (first + u) % TAP_TILES);
      realV sums[TAP_TILE];
      CLEAR(sums, TAP_TILE);
      Pixel at = start;
      ROLLED
      for (int i = 0; i < strips; ++i, step_pixel(&at, 1, conv.layer.out_height, across)) {
        if (AHEAD) ask_ahead(&ahead);
        add_strip(&conv, unit, at, sums);
      }
      UNROLL
      for (int e = 0; e < TAP_TILE; ++e) totals[u * TAP_TILE + e] += sums[e];
    }
  }
  GATHER_TOTALS(carried, totals, TOTALS, bands)
  ROLLED
  for (int e = 0; e < units * TAP_TILE; ++e) {
    const int u = first + e / TAP_TILE;
    store_tap(&conv, part, unit_at(u / TAP_TILES, u % TAP_TILES), e % TAP_TILE, totals[e]);
  }
}
