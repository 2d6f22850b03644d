// DIRECT on the multiply for mobile GPUs. A tile is four neighbouring pixels of one row, so one
// window gives the positions of all four, and no workspace is needed.

#include "mobile/output.h"
#include "mobile/units.h"

#define MULTIPLY_PARAMETERS , global const src_t* restrict padding
#define BIND_MATRICES {padding}

typedef struct {
  global const src_t* padding;
} Matrices;

typedef struct {
  Window window;  // of the first pixel
  int group, output, pixels;
} Tile;

INLINE int tiles_across(const Conv* conv) { return CEIL_DIV(conv->layer.out_width, 4); }

INLINE int tile_count(const Conv* conv, const Matrices* matrices) {
  return output_planes(conv) * conv->layer.out_height * tiles_across(conv);
}

INLINE Tile tile_at(const Conv* conv, const Matrices* matrices, const int group, const int index) {
  Pixel at = pixel_at(index, conv->layer.out_height, tiles_across(conv));
  at.x *= 4;
  const Tile tile = {window_of(conv, at, group * CIN), group,
                     dst_index(conv, at.n, group * COUT, at.y, at.x), conv->layer.out_width - at.x};
  return tile;
}

// Past the end of the row, a tile repeats its last pixel.
INLINE int tap_start(const Conv* conv, const Tile tile, const int i, const int tap) {
  const uint columns = min(i, tile.pixels - 1) * SW;
  Window window = tile.window;
  window.left += columns;
  window.index += BORDER ? 0 : columns * SRC_X_STEP;
  int index;
  return locate_tap(conv, window, tap, 0, &index) ? index : -1;
}

INLINE int4 tap_starts(const Conv* conv, const Matrices* matrices, const Tile tile, const int tap) {
  return (int4)(tap_start(conv, tile, 0, tap), tap_start(conv, tile, 1, tap),
                tap_start(conv, tile, 2, tap), tap_start(conv, tile, 3, tap));
}

INLINE void store_tile(const Conv* conv, const Matrices* matrices, const Tile tile, const int c,
                       const sumV* sums) {
  store_rows(conv, tile.output, tile.group, c, 0, tile.pixels, sums);
}

#include "mobile/taps.h"
#include "mobile/tiles.h"
