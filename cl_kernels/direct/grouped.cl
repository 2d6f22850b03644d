// DIRECT on a CPU for NHWC groups of so few filters that one vector holds those of BUNDLE groups.
//
// A tile is TILE_H by TILE_W pixels of one bundle. Its patch is copied to private memory, and for
// each channel of a group, a shuffle brings every lane that channel of its own group.
//
// patch: [row][column][PIXEL_VECTORS]. With TILE_H of 1, it has only the rows under the kernel's.
// packed: [bundle][PACK_DEPTH][FILTERS], with room after the last row for a vector to overhang.

#include "common/load.h"
#include "common/store.h"
#include "direct/cursor.h"

#define FILTERS (BUNDLE * COUT)
#define TAP_WEIGHTS(filter, tap) LOAD((filter) + (tap) * (CIN * FILTERS))
#include "direct/patch.h"

#define PIXEL_VECTORS CEIL_DIV(BUNDLE* CIN, VEC)
#define ROW_STEP (TILE_H == 1 ? DH : 1)
#define ROWS CEIL_DIV(PATCH_H, ROW_STEP)
#define LAST_FILTERS (DST_CHANNELS % FILTERS)

// Lanes past the bundle's channels are left as they come, since no shuffle takes them.
INLINE void stage_patch(const Conv* conv, realV* patch, const Cursor at, const int z) {
  const int top = window_top(conv, at.y), left = window_left(conv, at.x);
  const int last = src_size(conv) - PIXEL_VECTORS * VEC;
  ROLLED
  for (int row = 0; row < ROWS; ++row, patch += PATCH_W * PIXEL_VECTORS) {
    const int y = top + row * ROW_STEP;
    const long start =
        src_index(conv, image_of(conv, at.n), at.part * BUNDLE * CIN, src_row(conv, z, y), 0);
    if (!has_row(conv, z, y)) {
      CLEAR(patch, PATCH_W * PIXEL_VECTORS);
    } else if (start + (conv->layer.width - 1L) * SRC_CHANNELS <= last) {
      UNROLL
      for (int dx = 0; dx < PATCH_W; ++dx) {
        const bool exists = has_column(conv, left + dx);
        const long index = start + (long)src_column(conv, left + dx) * SRC_CHANNELS;
        UNROLL
        for (int e = 0; e < PIXEL_VECTORS; ++e)
          patch[dx * PIXEL_VECTORS + e] = exists ? load_lanes(conv, index + e * VEC, false) : 0.0f;
      }
    } else {
      ROLLED
      for (int e = 0; e < PATCH_W * PIXEL_VECTORS; ++e) {
        const int x = left + e / PIXEL_VECTORS;
        const int index =
            start + (long)src_column(conv, x) * SRC_CHANNELS + e % PIXEL_VECTORS * VEC;
        patch[e] =
            has_column(conv, x) ? load_line(conv, index, 1, 0, src_size(conv) - index) : 0.0f;
      }
    }
  }
}

// For each lane, the channel at `first` in the first group, of the lane's own group.
INLINE realV spread(const real* first) {
  realV lines[PIXEL_VECTORS];
  UNROLL
  for (int e = 0; e < PIXEL_VECTORS; ++e) lines[e] = LOAD(first + e * VEC);
  real lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = ((real*)lines)[i < FILTERS ? i / COUT * CIN : 0];
  return LOAD(lanes);
}

INLINE void add_channel(realV* tile, sumV* totals, int* pending, const real* patch,
                        global const real* filter) {
#if TILE_H == 1
  ROLLED
#else
  if (chunk_is_full(pending, KH * KW)) FLUSH(totals, tile, TILE)
  UNROLL
#endif
  for (int row = 0; row < ROWS; ++row) {
    if (TILE_H == 1 && chunk_is_full(pending, KW)) FLUSH(totals, tile, TILE)
    UNROLL
    for (int dx = 0; dx < PATCH_W; ++dx)
      add_pixel(tile, spread(patch + (row * PATCH_W + dx) * PIXEL_VECTORS * VEC), filter,
                row * ROW_STEP, dx);
  }
}

KERNEL void convolve(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  realV patch[(ROWS * PATCH_W + 1) * PIXEL_VECTORS];
  CLEAR(patch + ROWS * PATCH_W * PIXEL_VECTORS, PIXEL_VECTORS);
  FOR_EACH_TILE(at, &conv, TILE_H, TILE_W, CEIL_DIV(GROUPS, BUNDLE)) {
    realV tile[TILE];
    sumV totals[TILE];
    CLEAR(tile, TILE);
    CLEAR(totals, TILE);
    int pending = 0;
    ROLLED
    for (int kz = 0; kz < KD; ++kz) {
      const int z = window_front(&conv, at.n) + kz * DD;
      if (!has_plane(&conv, z)) continue;
      stage_patch(&conv, patch, at, z);
      global const real* filter =
          packed + ((long)at.part * PACK_DEPTH + kz * KH * KW * CIN) * FILTERS;
      ROLLED
      for (long c = 0; c < CIN; ++c)
        add_channel(tile, totals, &pending, (const real*)patch + c, filter + c * FILTERS);
    }
    const int first = at.part * FILTERS;
    const Channels channels = channels_from(&conv, first);
    UNROLL
    for (int i = 0; i < TILE_H; ++i) {
      if (at.y + i >= layer.out_height) continue;
      const int index = dst_index(&conv, at.n, first, at.y + i, at.x);
      UNROLL
      for (int j = 0; j < TILE_W; ++j) {
        if (at.x + j >= layer.out_width) continue;
        const sumV value = finish(&conv, TOTAL(totals, tile, i * TILE_W + j), channels);
        if (LAST_FILTERS && first + FILTERS > DST_CHANNELS)
          store_channels(&conv, index + j * DST_CHANNELS, value, LAST_FILTERS, LAST_FILTERS);
        else
          store_channels(&conv, index + j * DST_CHANNELS, value, FILTERS, FILTERS);
      }
    }
  }
}
