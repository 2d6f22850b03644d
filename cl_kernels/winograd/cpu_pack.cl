// Winograd's filter transform on a CPU, into the panels of winograd/pack.cl.
//
// `depth` and `block` count channels, each of which has KH * KW rows. A row's place is
// `channel * KH * KW + tap`, counting channels from the block's first. A block of a whole panel is
// staged, in at most STAGED vectors, so that each point is written in one stretch.

#include "multiply/cpu_weights.h"

#define TAPS (KH * KW)

constant real filter_h[] = {FILTER_H}, filter_w[] = {FILTER_W};

PACKING_KERNEL void pack_weights(PACKING_PARAMETERS, const int group_panels) {
  const Piece piece = own_piece(panels, CEIL_DIV(depth, block), across);
  const int first = piece.block * block, channels = min(block, depth - first),
            vectors = width / VEC;
  realV staged[STAGED];  // [channel][vector][tap]
  for (int j = 0; j < vectors; ++j) {
    Reader reader;
    open_reader(&reader, weights, size, filters, (long)piece.panel * vectors + j);
    for (int k = 0; k < channels * TAPS; ++k) {
      const int2 row = rows[(long)first * TAPS + k];
      const uint place = row.y;
      staged[(place / TAPS * vectors + j) * TAPS + place % TAPS] = read_weights(&reader, row.x);
    }
  }
  const long point = (long)group_panels * depth * vectors;
  global realV* to = (global realV*)packed +
                     piece.panel / group_panels * point * POINTS_H * POINTS_W +
                     ((long)(piece.panel % group_panels) * depth + first) * vectors;
  ROLLED
  for (int i = 0; i < POINTS_H; ++i, to += POINTS_W * point) {
    ROLLED
    for (int k = 0; k < channels * vectors; ++k) {
      realV row[KW];
      UNROLL
      for (int kx = 0; kx < KW; ++kx) {
        row[kx] = 0.0f;
        UNROLL
        for (int ky = 0; ky < KH; ++ky)
          row[kx] += filter_h[i * KH + ky] * staged[k * TAPS + ky * KW + kx];
      }
      UNROLL
      for (int j = 0; j < POINTS_W; ++j) {
        realV sum = 0.0f;
        UNROLL
        for (int kx = 0; kx < KW; ++kx) sum += filter_w[j * KW + kx] * row[kx];
        PREFETCH(to + j * point + k + 8);
        to[j * point + k] = sum;
      }
    }
  }
}
