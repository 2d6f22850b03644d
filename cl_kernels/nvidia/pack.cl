// What common/pack.cl does, for the tensor cores' formats. One work-item makes 16 bytes, in the
// order of the result, as weights that change are packed at every run.

#include "nvidia/tf32.h"

#define PANELS CEIL_DIV(PACK_FILTERS, NR)
#define WORD_LENGTH (4 / ELEMENT_BYTES)
#define PANEL_PIECES (NR * (PACK_DEPTH / WORD_LENGTH) / 2 / TILES_PER_LOAD)

// The filter whose sums are in one column of a tile; `put_weight` goes the other way.
INLINE uint filter_at(const uint tile, const uint column) {
  return tile / (OUT_VEC / 2) * 4 * OUT_VEC + column / 2 * OUT_VEC + tile % (OUT_VEC / 2) * 2 +
         column % 2;
}

// The filter in one row of a panel for `wgmma`. LANE_FILTERS is the VEC of nvidia/swapped.h.
INLINE uint filter_in_row(const uint row) {
#ifdef LANE_FILTERS
  const uint tiles = LANE_FILTERS / 2, warp = row / (64 * tiles) * 4 + row % 64 / 16;
  return (warp * 8 + row % 8) * LANE_FILTERS + row / 64 % tiles * 2 + row / 8 % 2;
#else
  return filter_at(row / 8, row % 8);
#endif
}

// The bits of one word of a filter's depth, as they are stored.
INLINE uint word_of(const Conv* conv, const uint panel, const uint column, const uint word) {
  const uint own = panel % PANELS * NR + column, filter = panel / PANELS * PACK_FILTERS + own;
  uint bits = 0;
  UNROLL
  for (int i = 0; i < WORD_LENGTH; ++i) {
    const uint k = word * WORD_LENGTH + i, tap = k / PACK_CHANNELS, c = k % PACK_CHANNELS;
    union {
      uint word;
      weights_t weight;
    } each = {0};
    if (own < PACK_FILTERS && tap < TAPS && c < CIN)
      each.weight = conv->weights[weight_index(conv, filter, c, tap)];
    bits |= each.word << 8 * ELEMENT_BYTES * i;
  }
  return bits;
}

kernel void pack_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const uint panel = get_global_id(0) / PANEL_PIECES, piece = get_global_id(0) % PANEL_PIECES;
  if (panel >= DST_CHANNELS / PACK_FILTERS * PANELS) return;
  uint words[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
#if WARPGROUPS
    const uint row = piece / 8 % NR, column = filter_in_row(row);
    const uint word = piece / 8 / NR / (2 / TILES_PER_LOAD) * 32 + (piece ^ row) % 8 * 4 + i;
    const bool is_pair = piece / 8 / NR % 2;
#else
    const uint lane = piece % 32, tile = piece / 32 * TILES_PER_LOAD + i / 2 % TILES_PER_LOAD;
    const uint column = filter_at(tile % (NR / 8), lane / 4);
    const uint word = tile / (NR / 8) * 8 + i % 2 * 4 + lane % 4;
    const bool is_pair = i >= 2;
#endif
    words[i] = word_of(&conv, panel, column, word);
    const float value = as_float(words[i]);
    if (FORMAT == TF32_FRAGMENTS) words[i] = tf32_weight(value);
    if (FORMAT == SPLIT_FRAGMENTS)
      words[i] = is_pair ? split_pair(value) : rounded_to_bits(value, 19);
  }
  ((global uint4*)packed)[get_global_id(0)] = (uint4)(words[0], words[1], words[2], words[3]);
}
