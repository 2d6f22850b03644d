// The last resort for a tile whose sums overflowed: plain dot products.

#include "common/recompute.h"
#include "winograd/tiles.h"

INLINE void recompute_tile(const Conv* conv, const Pixel origin, const int channel,
                           const int channels) {
  ROLLED
  for (int e = 0; e < TILE_H * TILE_W * channels; ++e) {
    const int y = origin.y + e / TILE_W % TILE_H * DH, x = origin.x + e % TILE_W * DW;
    if (y < conv->layer.out_height && x < conv->layer.out_width)
      recompute_output(conv, origin.n, channel + e / (TILE_H * TILE_W), y, x);
  }
}
