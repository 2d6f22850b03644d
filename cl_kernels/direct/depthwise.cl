// DIRECT for NHWC with one filter per channel. A tile is TILE_H by TILE_W pixels of one vector of
// channels.
//
// packed: [vector of channels][tap][VEC].

#include "common/load.h"
#include "common/store.h"
#include "direct/cursor.h"

#define TAP_WEIGHTS(filter, tap) ((global const realV*)(filter))[tap]
#include "direct/patch.h"

// Whether rows that are clear of the border have code of their own. Under a wide kernel, each test
// guards many products and keeps the compiler from loading more pixels than there are registers.
#if defined(ANY_GROUPS) && BORDER == ZEROS && KW > 3
#define UNCHECKED_ROWS 0
#else
#define UNCHECKED_ROWS CPU
#endif

// `checked` is compile-time. A CPU branches around padding; a GPU does better to add zeros.
INLINE void add_row(const Conv* conv, realV* tile, global const real* filter, const long index,
                    const int channels, const int left, const int dy, const bool row_exists,
                    const bool checked) {
  UNROLL
  for (int dx = 0; dx < PATCH_W; ++dx) {
    const bool exists = !checked || (row_exists && has_column(conv, left + dx));
    if (CPU && !exists) continue;
    const long column = BORDER && checked ? src_column(conv, left + dx) - left : dx;
#ifdef ANY_GROUPS
    // An index of 64 bits is part of the address, and needs no instructions of its own.
    const realV value = load_lanes(conv, index + column * SRC_X_STEP, true);
#else
    const realV value =
        exists ? load_channels(conv, index + column * SRC_X_STEP, channels, GROUPS) : 0.0f;
#endif
    add_pixel(tile, value, filter, dy, dx);
  }
}

// Adds the patch that plane `z` has under a tile.
INLINE void add_patch(const Conv* conv, realV* tile, sumV* totals, int* pending,
                      global const real* filter, const Cursor at, const int z) {
  const int c = at.part * VEC, top = window_top(conv, at.y), left = window_left(conv, at.x);
#if TILE_H == 1 && (CPU || KH > 5 || KW > 5)
  ROLLED
#else
  UNROLL
#endif
  for (int dy = 0; dy < PATCH_H; dy += TILE_H == 1 ? DH : 1) {
    // Without a branch between the rows, a GPU has all the loads of a small patch under way at
    // once.
    const bool exists = has_row(conv, z, top + dy);
    if ((CPU || PATCH_H * PATCH_W > 48) && !exists) continue;
    if (chunk_is_full(pending, KW)) FLUSH(totals, tile, TILE)
    const long index = src_index(conv, image_of(conv, at.n), c, src_row(conv, z, top + dy), 0) +
                       (long)left * SRC_X_STEP;
    if (UNCHECKED_ROWS && left >= 0 && left + PATCH_W <= conv->layer.width)
      add_row(conv, tile, filter, index, GROUPS - c, left, dy, exists, false);
    else
      add_row(conv, tile, filter, index, GROUPS - c, left, dy, exists, true);
  }
}

#if CPU
// The tiles of one place go through its pixels a vector at a time, which the hardware's prefetcher
// does not follow. So each asks for its share of the next place, in the rows that are new.
INLINE void prefetch_place(const Conv* conv, const Cursor at) {
  if (src_is_far(conv)) {
    const int z = window_front(conv, at.n) + (KD - 1) * DD;
    const long pitch = (long)conv->layer.width * SRC_X_STEP;
    const long next = src_index(conv, image_of(conv, at.n), 0, src_row(conv, z, 0), 0) +
                      (window_top(conv, at.y) + (KH - 1L) * DH) * pitch +
                      ((long)window_left(conv, at.x) + PATCH_W) * SRC_X_STEP +
                      (long)at.part * TILE_W * SW * VEC;
    for (long dy = 1 - min(SH, KH); dy <= (TILE_H - 1) * SH; ++dy)
      for (long i = 0; i < TILE_W * SW * VEC; i += LINE_BYTES / sizeof(src_t))
        PREFETCH(conv->src + next + dy * pitch + i);
  }
  if (dst_is_far(conv)) {
    const long next =
        dst_index(conv, at.n, 0, at.y, at.x) + (DST_X_STEP + at.part * (long)VEC) * TILE_W;
    for (long dy = 0; dy < TILE_H; ++dy)
      for (long i = 0; i < TILE_W * VEC; i += LINE_BYTES / sizeof(dst_t))
        prefetch_output(conv, next + dy * conv->layer.out_width * DST_X_STEP + i);
  }
}
#endif

KERNEL void convolve(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  FOR_EACH_TILE(at, conv, TILE_H, TILE_W, CEIL_DIV(GROUPS, VEC)) {
    const int c = at.part * VEC;
    global const real* filter = packed + (long)at.part * TAPS * VEC;
#if CPU
    prefetch_place(conv, at);
#endif
    realV tile[TILE];
    sumV totals[TILE];
    CLEAR(tile, TILE);
    CLEAR(totals, TILE);
    int pending = 0;
    ROLLED
    for (int kz = 0; kz < KD; ++kz)
      add_patch(conv, tile, totals, &pending, filter + kz * KH * KW * VEC, at,
                window_front(conv, at.n) + kz * DD);
    const Channels channels = channels_from(conv, c);
#ifdef ANY_GROUPS
    UNROLL
    for (int e = 0; e < TILE; ++e) tile[e] = TOTAL(totals, tile, e);
    finish_all(conv, tile, TILE, channels);
#endif
    UNROLL
    for (int i = 0; i < TILE_H; ++i) {
      if (at.y + i >= layer.out_height) continue;
      const int index = dst_index(conv, at.n, c, at.y + i, at.x);
      UNROLL
      for (int j = 0; j < TILE_W; ++j) {
        if (at.x + j >= layer.out_width) continue;
#ifdef ANY_GROUPS
        const sumV value = tile[i * TILE_W + j];
#else
        const sumV value = finish(conv, TOTAL(totals, tile, i * TILE_W + j), channels);
#endif
        store_channels(conv, index + j * DST_X_STEP, value, GROUPS - c, GROUPS);
      }
    }
  }
}
