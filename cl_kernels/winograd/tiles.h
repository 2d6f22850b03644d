// Where Winograd's tiles lie. An axis has POINTS_H or POINTS_W points.
//
// With dilation, a tile takes every DH-th row and DW-th column; DH by DW such tiles interleave.

#include "common/store.h"
#include "winograd/stacked.h"

#define POINTS (POINTS_H * POINTS_W)
#define TILE_H ((POINTS_H - KH) / SH + 1)
#define TILE_W ((POINTS_W - KW) / SW + 1)
#define MAX_POINTS (POINTS_H > 8 || POINTS_W > 8 ? 10 : 8)

INLINE int tiles_along(const int size, const int tile, const int dilation) {
  const int rest = size % (tile * dilation);
  return size / (tile * dilation) * dilation + min(rest, dilation);
}
INLINE int tiles_down(const Conv* conv) { return tiles_along(conv->layer.out_height, TILE_H, DH); }
INLINE int tiles_across(const Conv* conv) { return tiles_along(conv->layer.out_width, TILE_W, DW); }

// From a tile's place among the tiles to its first output.
INLINE Pixel tile_origin(const Pixel tile) {
  const Pixel origin = {tile.n, tile.y / DH * (TILE_H * DH) + tile.y % DH,
                        tile.x / DW * (TILE_W * DW) + tile.x % DW};
  return origin;
}

// Where a tile's input lies, for the stacked channels from some `k` on.
typedef struct {
  int image, c, z, top, left;
  int channels;  // those that are left in the plane
} TileInput;

INLINE TileInput tile_input(const Conv* conv, const Pixel origin, const int group, const uint k) {
  const int plane = KD > 1 ? k / PLANE_CIN : 0, c = k - plane * PLANE_CIN;
  const TileInput input = {image_of(conv, origin.n),
                           group * CIN + c,
                           window_front(conv, origin.n) + plane * DD,
                           window_top(conv, origin.y),
                           window_left(conv, origin.x),
                           CIN - c};
  return input;
}

#define RUN (TILE_W > 4 ? 8 : TILE_W > 2 ? 4 : TILE_W)

// Row `i` of a tile's finished outputs, for a vector of a group's channels from `c` on.
INLINE void store_tile_row(const Conv* conv, const Pixel origin, const int i, const int group,
                           const int c, sumV values[RUN]) {
  const int columns = min(TILE_W, CEIL_DIV(conv->layer.out_width - origin.x, DW));
  const int index = dst_index(conv, origin.n, group * COUT + c, origin.y + i * DH, origin.x);
#if DW == 1
  store_pixels(conv, index, values, RUN, columns, COUT - c, COUT);
#else
  UNROLL
  for (int j = 0; j < TILE_W; ++j)
    if (j < columns) store_channels(conv, index + j * DW * DST_X_STEP, values[j], COUT - c, COUT);
#endif
}
