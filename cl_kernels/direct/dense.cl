// DIRECT for any problem, without workspace or local memory. A tile is MR neighbouring pixels of
// one row by NV vectors of output channels. RUN is the power of two that holds MR.
//
// packed: [group][panel][DEPTH][NR].

#include "common/load.h"
#include "common/store.h"
#include "direct/cursor.h"
#include "multiply/register_tile.h"

// From column `x` to the one that the tile's `i`-th pixel reads.
INLINE long columns_to(const Conv* conv, const int x, const int i, const bool checked) {
  return BORDER && checked ? src_column(conv, x + i * SW) - (long)x : (long)i * SW;
}

// Adds one tap. `checked` is compile-time: a tile away from the sides tests no column.
INLINE void add_tap(const Conv* conv, realV* tile, sumV* totals, int* pending, const long index,
                    const int x, global const realV* right, const bool checked) {
  const long step = src_channel_step(conv);
  for (int c0 = 0; c0 < CIN; c0 += CHUNK) {
    const int count = min(CIN - c0, CHUNK);
    if (chunk_is_full(pending, count)) FLUSH(totals, tile, TILE)
    for (long c = c0; c < c0 + count; ++c)
      TILE_STEP(
          tile,
          !checked || has_column(conv, x + i * SW)
              ? load_one(conv, index + columns_to(conv, x, i, checked) * SRC_X_STEP + c * step)
              : 0.0f,
          right + c * NV)
  }
}

KERNEL void convolve(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  FOR_EACH_TILE(at, &conv, 1, MR, GROUPS * PANELS) {
    const int group = at.part / PANELS, first = at.part % PANELS * NR;
    const int top = window_top(&conv, at.y), left = window_left(&conv, at.x);
    const int image = image_of(&conv, at.n), front = window_front(&conv, at.n);
    const bool clear = left >= 0 && left + (long)(MR - 1) * SW + (KW - 1) * DW < layer.width;
    const int index = dst_index(&conv, at.n, group * COUT + first, at.y, at.x);
    if (NHWC) prefetch_tile(&conv, index);
    realV tile[TILE];
    sumV totals[TILE];
    CLEAR(tile, TILE);
    CLEAR(totals, TILE);
    int pending = 0;
    ROLLED
    for (int ky = 0; ky < KERNEL_ROWS; ++ky) {
      const int z = front + planes_to_row(ky), y = top + rows_to_row(ky);
      if (!has_row(&conv, z, y)) continue;
      const long row = src_index(&conv, image, group * CIN, src_row(&conv, z, y), 0);
      global const realV* right =
          (global const realV*)packed + ((long)at.part * DEPTH + ky * KW * CIN) * NV;
      if (CPU && clear) {
        for (long kx = 0; kx < KW; ++kx)
          add_tap(&conv, tile, totals, &pending, row + (left + kx * DW) * SRC_X_STEP, 0,
                  right + kx * CIN * NV, false);
      } else {
        ROLLED
        for (long kx = 0; kx < KW; ++kx)
          add_tap(&conv, tile, totals, &pending, row + (left + kx * DW) * SRC_X_STEP,
                  left + kx * DW, right + kx * CIN * NV, true);
      }
    }
    UNROLL
    for (int j = 0; j < NV; ++j) {
      const int c = first + j * VEC;
      if (COUT % NR && c >= COUT) continue;
      const Channels channels = channels_from(&conv, group * COUT + c);
      sumV values[RUN];
      CLEAR(values, RUN);
      UNROLL
      for (int i = 0; i < MR; ++i)
        values[i] = finish(&conv, TOTAL(totals, tile, i * NV + j), channels);
      store_pixels(&conv, index + j * VEC * dst_channel_step(&conv), values, RUN,
                   min(MR, layer.out_width - at.x), COUT - c, COUT);
    }
  }
}
