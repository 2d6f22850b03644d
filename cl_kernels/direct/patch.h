// A tile of TILE_H by TILE_W pixels whose lanes are channels, and the patch of input under it. Each
// input pixel is loaded once and added to every output of the tile that sees it.
//
// The including file defines TAP_WEIGHTS(filter, tap), the vector of weights of one tap.

#include "common/conv.h"

#define TILE (TILE_H * TILE_W)
#define PATCH_H ((TILE_H - 1) * SH + (KH - 1) * DH + 1)
#define PATCH_W ((TILE_W - 1) * SW + (KW - 1) * DW + 1)

// The tap through which an output sees the input `distance` after its window's start, or -1.
INLINE int tap_at(const int distance, const int dilation, const int taps) {
  return distance >= 0 && distance % dilation == 0 && distance / dilation < taps
             ? distance / dilation
             : -1;
}

INLINE void add_pixel(realV* tile, const realV value, global const real* filter, const int dy,
                      const int dx) {
  UNROLL
  for (int i = 0; i < TILE_H; ++i) {
    const int ky = TILE_H == 1 ? dy / DH : tap_at(dy - i * SH, DH, KH);
    if (TILE_H > 1 && ky < 0) continue;
    UNROLL
    for (int j = 0; j < TILE_W; ++j) {
      const int kx = tap_at(dx - j * SW, DW, KW);
      if (kx >= 0) tile[i * TILE_W + j] += value * TAP_WEIGHTS(filter, ky * KW + kx);
    }
  }
}
