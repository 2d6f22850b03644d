// DIRECT for 8-bit NHWC with one filter per channel, on a CPU's dot-product instructions. A tile is
// TILE_H by TILE_W pixels of one vector of channels.
//
// Along a row of the patch, each pixel is shifted into the low end of a word, which so holds the
// last PER_WORD of them. packed: as dots/pack.cl leaves it, with ROW_WORDS words for each row of
// the kernel, in each of which the taps run backwards. padding: a vector of the input's offset.

#include "common/store.h"
#include "direct/cursor.h"
#include "dots/words.h"

#define TILE (TILE_H * TILE_W)
#define PATCH_H ((TILE_H - 1) * SH + (KH - 1) * DH + 1)
#define PATCH_W ((TILE_W - 1) * SW + KW)
#define ROW_WORDS CEIL_DIV(KW, PER_WORD)
#define WORDS (KERNEL_ROWS * ROW_WORDS)

// The row of the kernel through which row `i` of the tile sees row `dy` of the patch, or -1.
INLINE int kernel_row(const int dy, const int i) {
  const int distance = dy - i * SH;
  return distance >= 0 && distance % DH == 0 && distance / DH < KH ? distance / DH : -1;
}

INLINE void add_word(intV* tile, const uintV word, global const uintV* filter, const int dy,
                     const int dx) {
  UNROLL
  for (int e = 0; e < TILE; ++e) {
    const int ky = TILE_H == 1 ? dy / DH : kernel_row(dy, e / TILE_W), kx = dx - e % TILE_W * SW;
    if ((TILE_H == 1 || ky >= 0) && kx >= 0 && kx < KW &&
        (kx == KW - 1 || (kx + 1) % PER_WORD == 0))
      tile[e] = dot_words(tile[e], word, filter[ky * ROW_WORDS + kx / PER_WORD]);
  }
}

SELDOM uintV load_last_elements(global const uchar* from, const int count) {
  uint lanes[VEC];
  ROLLED
  for (int i = 0; i < VEC; ++i) lanes[i] = i < count ? from[i] ^ SIGN_FLIP : 0;
  return LOAD(lanes);
}

// Adds the patch that plane `z` has under a tile. `checked` is compile-time.
INLINE void add_patch(const Conv* conv, intV* tile, global const uintV* filter, const Cursor at,
                      const int z, global const uchar* padding, const bool checked) {
  const int c = at.part * VEC, top = window_top(conv, at.y), left = window_left(conv, at.x);
#if TILE_H == 1
  ROLLED
#else
  UNROLL
#endif
  for (int dy = 0; dy < PATCH_H; dy += TILE_H == 1 ? DH : 1) {
    const bool exists = !checked || has_row(conv, z, top + dy);
    const long row = src_index(conv, image_of(conv, at.n), c, src_row(conv, z, top + dy), 0);
    uintV word = 0;
    UNROLL
    for (int dx = 0; dx < PATCH_W; ++dx) {
      const long index = row + (checked ? src_column(conv, left + dx) : (long)left + dx) * GROUPS;
      const bool padded = checked && !(exists & has_column(conv, left + dx));
      const bool last = checked && GROUPS % VEC && !padded && index > src_size(conv) - VEC;
      word = word << ELEMENT_BITS | (last ? load_last_elements(raw_at(conv, index), GROUPS - c)
                                          : load_elements(padded ? padding : raw_at(conv, index)));
      add_word(tile, word, filter, dy, dx);
    }
  }
}

KERNEL void convolve(CONV_PARAMETERS, global const uchar* restrict padding CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  FOR_EACH_TILE(at, &conv, TILE_H, TILE_W, CEIL_DIV(GROUPS, VEC)) {
    const int c = at.part * VEC, top = window_top(&conv, at.y), left = window_left(&conv, at.x);
    global const uintV* filter = (global const uintV*)packed + (long)at.part * (WORDS + 2);
    intV tile[TILE];
    UNROLL
    for (int e = 0; e < TILE; ++e) tile[e] = starting_sums(&conv, filter + WORDS);
    // A vector that overhangs the channels needs another row after it.
    const bool clear = top >= 0 && top + PATCH_H + (c + VEC > GROUPS) <= layer.height &&
                       left >= 0 && left + PATCH_W <= layer.width;
    ROLLED
    for (int kz = 0; kz < KD; ++kz, filter += KH * ROW_WORDS) {
      const int z = window_front(&conv, at.n) + kz * DD;
      if (clear && plane_inside(&conv, z))
        add_patch(&conv, tile, filter, at, z, padding, false);
      else
        add_patch(&conv, tile, filter, at, z, padding, true);
    }
    intV in_memory[TILE];  // a copy, so that `tile` stays in registers
    UNROLL
    for (int e = 0; e < TILE; ++e) in_memory[e] = tile[e];
    const Channels channels = channels_from(&conv, c);
    ROLLED
    for (int i = 0; i < min(TILE_H, layer.out_height - at.y); ++i) {
      const int index = dst_index(&conv, at.n, c, at.y + i, at.x);
      intV values[TILE_W];
      UNROLL
      for (int j = 0; j < TILE_W; ++j) values[j] = in_memory[i * TILE_W + j];
      finish_all(&conv, values, TILE_W, channels);
      UNROLL
      for (int j = 0; j < TILE_W; ++j)
        if (at.x + j < layer.out_width)
          store_channels(&conv, index + j * GROUPS, values[j], GROUPS - c, GROUPS);
    }
  }
}
