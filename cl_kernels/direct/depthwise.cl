// DIRECT for NHWC with one filter per channel. A tile is TILE_H by TILE_W pixels of one vector of
// channels. Each input pixel is loaded once and added to every output of the tile that sees it.
//
// packed: [vector of channels][tap][VEC].

#include "common/load.h"
#include "common/store.h"
#include "direct/cursor.h"

#define TILE (TILE_H * TILE_W)
#define PATCH_H ((TILE_H - 1) * SH + (KH - 1) * DH + 1)
#define PATCH_W ((TILE_W - 1) * SW + (KW - 1) * DW + 1)

// The tap through which an output sees the input `distance` after its window's start, or -1.
INLINE int tap_at(const int distance, const int dilation, const int taps) {
  return distance >= 0 && distance % dilation == 0 && distance / dilation < taps
             ? distance / dilation
             : -1;
}

INLINE void add_pixel(floatV* tile, const floatV value, global const floatV* filter, const int dy,
                      const int dx) {
  UNROLL
  for (int i = 0; i < TILE_H; ++i) {
    const int ky = TILE_H == 1 ? dy / DH : tap_at(dy - i * SH, DH, KH);
    if (TILE_H > 1 && ky < 0) continue;
    UNROLL
    for (int j = 0; j < TILE_W; ++j) {
      const int kx = tap_at(dx - j * SW, DW, KW);
      if (kx >= 0) tile[i * TILE_W + j] += value * filter[ky * KW + kx];
    }
  }
}

// `checked` is compile-time. A CPU branches around padding; a GPU does better to add zeros.
INLINE void add_row(const Conv* conv, floatV* tile, global const floatV* filter, const long index,
                    const int channels, const int left, const int dy, const bool has_row,
                    const bool checked) {
  UNROLL
  for (int dx = 0; dx < PATCH_W; ++dx) {
    const bool exists = !checked || (has_row && column_inside(conv, left + dx));
    if (CPU && !exists) continue;
    const floatV value = exists ? load_channels(conv, index + dx * GROUPS, channels, GROUPS) : 0.0f;
    add_pixel(tile, value, filter, dy, dx);
  }
}

KERNEL void convolve(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  FOR_EACH_TILE(at, &conv, TILE_H, TILE_W, CEIL_DIV(GROUPS, VEC)) {
    const int c = at.part * VEC, top = window_top(&conv, at.y), left = window_left(&conv, at.x);
    global const floatV* filter = (global const floatV*)packed + at.part * TAPS;
    floatV tile[TILE];
    sumV totals[TILE];
    CLEAR(tile, TILE);
    CLEAR(totals, TILE);
    int pending = 0;
#if TILE_H == 1 && (CPU || KH > 5 || KW > 5)
    ROLLED
#else
    UNROLL
#endif
    for (int dy = 0; dy < PATCH_H; dy += TILE_H == 1 ? DH : 1) {
      // Without a branch between the rows, a GPU has all the loads of a small patch under way at
      // once.
      const bool has_row = row_inside(&conv, top + dy);
      if ((CPU || PATCH_H * PATCH_W > 48) && !has_row) continue;
      if (chunk_is_full(&pending, KW)) FLUSH(totals, tile, TILE)
      const long index = src_index(&conv, at.n, c, top + dy, 0) + (long)left * GROUPS;
      if (CPU && left >= 0 && left + PATCH_W <= layer.width)
        add_row(&conv, tile, filter, index, GROUPS - c, left, dy, has_row, false);
      else
        add_row(&conv, tile, filter, index, GROUPS - c, left, dy, has_row, true);
    }
    const Channels channels = channels_from(&conv, c);
    UNROLL
    for (int i = 0; i < TILE_H; ++i) {
      if (at.y + i >= layer.out_height) continue;
      const int index = dst_index(&conv, at.n, c, at.y + i, at.x);
      UNROLL
      for (int j = 0; j < TILE_W; ++j) {
        if (at.x + j >= layer.out_width) continue;
        const sumV value = finish(&conv, TOTAL(totals, tile, i * TILE_W + j), channels);
        store_channels(&conv, index + j * GROUPS, value, GROUPS - c, GROUPS);
      }
    }
  }
}
