// Boxes of NHWC pixels in shared memory, for the kernels whose groups have few channels.
//
// A box is [row][column][pieces of 16 bytes]. A spare piece after each `stride` columns puts
// eight neighbouring windows in different banks, and every tap is then a constant distance from its
// window's start.

#include "nvidia/ptx.h"

#define THREADS 128
#define TILE_W 16  // the pixels of one fragment
#define PIECE_LENGTH (16 / ELEMENT_BYTES)
#define COLUMN_OFFSET(x, pieces, stride) \
  (16 * ((x) * (pieces) + (x) / (stride) * (((stride) * (pieces) + 1) % 2)))
#define PATCH_H ((TILE_H - 1) * SH + (KH - 1) * DH + 1)
#define PATCH_W ((TILE_W - 1) * SW + (KW - 1) * DW + 1)
#define PATCH_OFFSET(y, x, pieces) \
  ((y) * COLUMN_OFFSET(PATCH_W, pieces, SW) + COLUMN_OFFSET(x, pieces, SW))

// The first of some `channels` in a plane's first pixel. A plane that is padding has no height.
typedef struct {
  global const src_t* start;
  int height, width, pitch, channels;
} Plane;

// Starts copying a box, with zeros for what is outside the plane. Its sizes are compile-time.
// Pieces past the last channel are not written.
INLINE void copy_box(const uint to, const Plane plane, const int top, const int left,
                     const uint rows, const uint columns, const uint pieces, const uint stride) {
  const uint id = get_local_id(0), piece = id % pieces, pace = THREADS / pieces;
  if (id >= pace * pieces || piece * PIECE_LENGTH >= plane.channels) return;
  global const src_t* from = plane.start + piece * PIECE_LENGTH;
  _Pragma("unroll 4") for (uint pixel = id / pieces; pixel < rows * columns; pixel += pace) {
    const int y = top + pixel / columns, x = left + pixel % columns;
    const bool exists = ((uint)y < plane.height) & ((uint)x < plane.width);
    copy_async(to + pixel / columns * COLUMN_OFFSET(columns, pieces, stride) +
                   COLUMN_OFFSET(pixel % columns, pieces, stride) + 16 * piece,
               from + (int)((y * (uint)plane.width + x) * plane.pitch), exists);
  }
}

INLINE uint tile_count(const Conv* conv) {
  return output_planes(conv) * CEIL_DIV(conv->layer.out_height, TILE_H) *
         CEIL_DIV(conv->layer.out_width, TILE_W);
}

// The first output of a tile, given the tile's number.
INLINE Pixel tile_corner(const Conv* conv, const uint tile) {
  Pixel corner = pixel_at(tile, CEIL_DIV(conv->layer.out_height, TILE_H),
                          CEIL_DIV(conv->layer.out_width, TILE_W));
  corner.y *= TILE_H;
  corner.x *= TILE_W;
  return corner;
}

// The input under a tile for one plane of the kernel, from channel `c` on.
INLINE void copy_patch(const Conv* conv, const uint to, const Pixel corner, const int kz,
                       const uint c, const uint pieces) {
  const int z = window_front(conv, corner.n) + kz * DD;
  const int first = src_index(conv, image_of(conv, corner.n), c, src_row(conv, z, 0), 0);
  const Plane plane = {conv->src + first, plane_inside(conv, z) ? conv->layer.height : 0,
                       conv->layer.width, SRC_X_STEP, SRC_CHANNELS - c};
  copy_box(to, plane, window_top(conv, corner.y), window_left(conv, corner.x), PATCH_H, PATCH_W,
           pieces, SW);
}

// The output row whose kernel row `ky` reads a row of the patch, or -1. All are compile-time.
INLINE int row_reading(const int patch_row, const int ky, const int rows) {
  const int top = patch_row - ky * DH;
  return top >= 0 && top % SH == 0 && top / SH < rows ? top / SH : -1;
}
