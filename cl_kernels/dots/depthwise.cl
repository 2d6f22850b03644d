// DIRECT for 8-bit NHWC with one filter per channel, on a CPU's dot-product instructions. A tile is
// TILE_H by TILE_W pixels of up to TILE_CHANNELS channels, which are taken a vector at a time. The
// last vector overlaps the one before.
//
// Along a row of the patch, each pixel is shifted into the low end of a word, which so holds the
// last PER_WORD of them. packed: as dots/pack.cl leaves it, in panels of PANEL_WIDTH channels, with
// ROW_WORDS words for each row of the kernel, in each of which the taps run backwards.
// padding: a pixel whose channels all have the input's offset.

#include "common/store.h"
#include "direct/cursor.h"
#include "dots/fours.h"
#include "dots/words.h"

#define TILE (TILE_H * TILE_W)
#define PATCH_H (TILE_H == 1 ? KH : (TILE_H - 1) * SH + (KH - 1) * DH + 1)
#define PATCH_W ((TILE_W - 1) * SW + KW)
#define ROW_WORDS CEIL_DIV(KW, PER_WORD)
#define WORDS (KERNEL_ROWS * ROW_WORDS)

// Where each pixel under a tile is. All the channels share this, and so test no bounds.
typedef struct {
  global const uchar* pixels[KD][PATCH_H][PATCH_W];
} Patch;

INLINE void locate_patch(const Conv* conv, Patch* patch, const Cursor at,
                         global const uchar* padding) {
  const int left = window_left(conv, at.x);
  const bool clear = left >= 0 && left + PATCH_W <= conv->layer.width;
  ROLLED
  for (int row = 0; row < KD * PATCH_H; ++row) {
    const int z = window_front(conv, at.n) + row / PATCH_H * DD;
    const int y = window_top(conv, at.y) + row % PATCH_H * (TILE_H == 1 ? DH : 1);
    const long start = src_index(conv, image_of(conv, at.n), 0, src_row(conv, z, y), 0);
    global const uchar** pixels = patch->pixels[0][0] + row * PATCH_W;
    if (clear && has_row(conv, z, y)) {
      UNROLL
      for (long dx = 0; dx < PATCH_W; ++dx)
        pixels[dx] = raw_at(conv, start + (left + dx) * SRC_X_STEP);
      continue;
    }
    UNROLL
    for (int dx = 0; dx < PATCH_W; ++dx)
      pixels[dx] = has_pixel(conv, z, y, left + dx)
                       ? raw_at(conv, start + (long)src_column(conv, left + dx) * SRC_X_STEP)
                       : padding;
  }
}

// The row of the kernel through which row `i` of the tile sees row `dy` of the patch, or -1.
INLINE int kernel_row(const int dy, const int i) {
  const int distance = dy - i * SH;
  return distance >= 0 && distance % DH == 0 && distance / DH < KH ? distance / DH : -1;
}

INLINE void add_word(intV* tile, const uintV word, global const uint* filter, const int dy,
                     const int dx) {
  UNROLL
  for (int e = 0; e < TILE; ++e) {
    const int ky = TILE_H == 1 ? dy : kernel_row(dy, e / TILE_W), kx = dx - e % TILE_W * SW;
    if ((TILE_H == 1 || ky >= 0) && kx >= 0 && kx < KW &&
        (kx == KW - 1 || (kx + 1) % PER_WORD == 0))
      tile[e] = dot_words(tile[e], word,
                          LOAD(filter + (long)(ky * ROW_WORDS + kx / PER_WORD) * PANEL_WIDTH));
  }
}

// Adds what plane `kz` of the patch has in the channels from `c` on.
INLINE void add_plane(intV* tile, const Patch* patch, const int kz, global const uint* filter,
                      const long c) {
#if TILE_H == 1 && KH > 3
  ROLLED
#else
  UNROLL
#endif
  for (int dy = 0; dy < PATCH_H; ++dy) {
    uintV word = 0;
    UNROLL
    for (int dx = 0; dx < PATCH_W; ++dx) {
      word = word << ELEMENT_BITS | load_elements(patch->pixels[kz][dy][dx] + c);
      add_word(tile, word, filter, dy, dx);
    }
  }
}

// The tile has `rows` by `columns` pixels that exist, of which the first is at `index`.
INLINE void store_tile(const Conv* conv, const intV* tile, const long index, const int rows,
                       const int columns, const int c) {
  const Channels channels = channels_from(conv, c);
  const long row_step = (long)conv->layer.out_width * DST_X_STEP;
#if STORES_FOURS
  // A pixel that does not exist takes the place of an earlier one, which is stored after it.
  // With a branch, the compiler would put off the later sums, and spill their operands.
  UNROLL
  for (int first = (TILE - 1) / 4 * 4; first >= 0; first -= 4) {
    const Channels alike[4] = {channels, channels, channels, channels};
    intV sums[4];
    long places[4];
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int e = min(first + i, TILE - 1);
      sums[i] = tile[e];
      places[i] = index + min(e / TILE_W, rows - 1) * row_step;
      places[i] += (long)min(e % TILE_W, columns - 1) * DST_X_STEP;
    }
    const ulong4 bytes = finish_four(conv, sums, alike, places);
    UNROLL
    for (int i = 3; i >= 0; --i)
      if (first + i < TILE) vstore8(as_uchar8(bytes[i]), 0, (global uchar*)conv->dst + places[i]);
  }
#else
  intV in_memory[TILE];  // a copy, so that `tile` stays in registers
  UNROLL
  for (int e = 0; e < TILE; ++e) in_memory[e] = tile[e];
  ROLLED
  for (int i = 0; i < rows; ++i) {
    intV values[TILE_W];
    UNROLL
    for (int j = 0; j < TILE_W; ++j) values[j] = in_memory[i * TILE_W + j];
    finish_all(conv, values, TILE_W, channels);
    UNROLL
    for (int j = 0; j < TILE_W; ++j)
      if (j < columns)
        store_channels(conv, index + i * row_step + j * DST_X_STEP, values[j], VEC, VEC);
  }
#endif
}

KERNEL void convolve(CONV_PARAMETERS, global const uchar* restrict padding CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  Patch patch;
  FOR_EACH_TILE(at, &conv, TILE_H, TILE_W, CEIL_DIV(GROUPS, TILE_CHANNELS)) {
    locate_patch(&conv, &patch, at, padding);
    const int rows = min(TILE_H, layer.out_height - at.y);
    const int columns = min(TILE_W, layer.out_width - at.x);
    const long index = dst_index(&conv, at.n, 0, at.y, at.x);
    const long begin = at.part * TILE_CHANNELS, end = min(begin + TILE_CHANNELS, (long)GROUPS);
    ROLLED
    for (long next = begin; next < end; next += VEC) {
      const long c = GROUPS % VEC ? min(next, (long)GROUPS - VEC) : next;
      global const uint* filter =
          (global const uint*)packed + c * (PANEL_WIDTH == VEC ? WORDS + 2 : 1);
      const intV start = starting_sums(&conv, LOAD(filter + (long)WORDS * PANEL_WIDTH));
      intV tile[TILE];
      UNROLL
      for (int e = 0; e < TILE; ++e) tile[e] = start;
      ROLLED
      for (int kz = 0; kz < KD; ++kz, filter += (long)KH * ROW_WORDS * PANEL_WIDTH)
        add_plane(tile, &patch, kz, filter, c);
      store_tile(&conv, tile, index + c, rows, columns, c);
    }
  }
}
