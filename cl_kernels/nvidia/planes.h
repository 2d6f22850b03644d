// The tiles of nvidia/banded.cl in shared memory. NHWC pixels are transposed on their way there, so
// that each of 32 channels has a plane, and are transposed back on their way out. A plane is
// [image][row][runs of 8 columns].
//
// A warp moves eight pixels of a row at once, and always has the same rows. So it can put the next
// patch where it has just taken outputs from, without a barrier.

#include "nvidia/ptx.h"

#define CHANNELS 32
#define IMAGES (16 / (ACROSS * DOWN))
#define TILE_H (DOWN * ROWS)
#define TILE_W (8 * ACROSS)
#define PATCH_H (TILE_H + (KH - 1) * DH)
#define PATCH_RUNS (ACROSS + 2 * STEPS - 1)
#define WARP_ROWS CEIL_DIV(IMAGES* PATCH_H, WARPS)

// Distances in runs. They are padded to odd multiples of a unit, so that eight strips, or eight
// planes, are in different banks.
#define PADDED(runs, unit) ((unit) < 8 ? (runs) + (((unit) - (runs)) & (2 * (unit) - 1)) : (runs))
#define STRIP_PITCH PADDED(ROWS* PATCH_RUNS, ACROSS)
#define ROW_START(y) ((y) / ROWS * STRIP_PITCH + (y) % ROWS * PATCH_RUNS)
#define IMAGE_RUNS (ROW_START(PATCH_H - 1) + PATCH_RUNS)
#define IMAGE_PITCH PADDED(IMAGE_RUNS, ACROSS* DOWN)
#define PLANE_PITCH PADDED(IMAGES* IMAGE_PITCH, 1)

// Where one of the 16 strips starts in a plane, in runs.
INLINE uint strip_start(const uint strip) {
  return strip / (ACROSS * DOWN) * IMAGE_PITCH + strip / ACROSS % DOWN * STRIP_PITCH +
         strip % ACROSS;
}

// The planes are in the order of the lanes that name them in a transposition.
INLINE uint plane_of(const uint c) { return c % 8 / 2 * 8 + c / 8 * 2 + c % 2; }

INLINE uint tile_count(const Conv* conv) {
  return CEIL_DIV(conv->layer.batch, IMAGES) * CEIL_DIV(conv->layer.out_height, TILE_H) *
         CEIL_DIV(conv->layer.out_width, TILE_W);
}

// The first output of a tile, given the tile's number.
INLINE Pixel tile_corner(const Conv* conv, const uint tile) {
  const Pixel at = pixel_at(tile, CEIL_DIV(conv->layer.out_height, TILE_H),
                            CEIL_DIV(conv->layer.out_width, TILE_W));
  const Pixel corner = {at.n * IMAGES, at.y * TILE_H, at.x * TILE_W};
  return corner;
}

// This lane's first pixel in its warp's `i`-th row, counted from the tile's corner.
INLINE Pixel own_pixel(const int i) {
  const uint id = get_local_id(0), row = i * WARPS + id / 32;
  const Pixel pixel = {row / PATCH_H, row % PATCH_H, id % 32 / 4};
  return pixel;
}

// Whether a warp has an `i`-th row.
INLINE bool has_own_row(const int i) {
  return (i + 1) * WARPS <= IMAGES * PATCH_H || own_pixel(i).n < IMAGES;
}

// The first of this lane's eight channels, given the first of the tile's.
INLINE uint own_channel(const uint first) { return first + get_local_id(0) % 4 * 8; }
INLINE bool has_channels(const uint first) {
  return GROUPS % CHANNELS == 0 || own_channel(first) < GROUPS;
}

// The address of the first run that this lane names in a row.
INLINE uint own_run(const uint planes, const Pixel own) {
  const uint lane = get_local_id(0) % 32;
  return planes + 16 * (lane * PLANE_PITCH + own.n * IMAGE_PITCH + ROW_START((uint)own.y));
}

// A lane's part of the input under a tile.
typedef struct {
  uint4 pixels[WARP_ROWS][PATCH_RUNS];
} Patch;

INLINE void load_patch(const Conv* conv, const Pixel corner, const uint first, Patch* patch) {
  UNROLL
  for (int i = 0; i < WARP_ROWS; ++i) {
    const Pixel own = own_pixel(i);
    const int n = corner.n + own.n, y = window_top(conv, corner.y) + own.y;
    const int x = window_left(conv, corner.x) + own.x;
    const bool has_row =
        has_own_row(i) & has_channels(first) & (n < conv->layer.batch) & row_inside(conv, y);
    global const src_t* from =
        conv->src + src_index(conv, n, own_channel(first), y, 0) + (long)x * SRC_X_STEP;
    UNROLL
    for (int run = 0; run < PATCH_RUNS; ++run) {
      const bool is_read = 8 * run + own.x < TILE_W + SPAN - 1;
      const bool exists = has_row & is_read & column_inside(conv, x + 8 * run);
      patch->pixels[i][run] = exists ? *(global const uint4*)(from + 8L * run * SRC_X_STEP) : 0;
    }
  }
}

INLINE void put_patch(const Patch* patch, const uint planes) {
  UNROLL
  for (int i = 0; i < WARP_ROWS; ++i) {
    if (!has_own_row(i)) break;
    UNROLL
    for (int run = 0; run < PATCH_RUNS; ++run)
      store_transposed_fragment(own_run(planes, own_pixel(i)) + 16 * run, patch->pixels[i][run]);
  }
}

INLINE void store_tile(const Conv* conv, const Pixel corner, const uint first, const uint planes) {
  UNROLL
  for (int i = 0; i < WARP_ROWS; ++i) {
    const Pixel own = own_pixel(i);
    const int n = corner.n + own.n, y = corner.y + own.y, x = corner.x + own.x;
    if (!has_own_row(i) || own.y >= TILE_H || n >= conv->layer.batch || y >= conv->layer.out_height)
      continue;
    uint4 pixels[ACROSS];
    UNROLL
    for (int run = 0; run < ACROSS; ++run)
      pixels[run] = load_transposed_fragment(own_run(planes, own) + 16 * run);
    UNROLL
    for (int run = 0; run < ACROSS; ++run) {
      const int place = place_of(conv, dst_index(conv, n, own_channel(first), y, x + 8 * run));
      store_global_piece(conv->dst + place, pixels[run],
                         has_channels(first) & (x + 8 * run < conv->layer.out_width));
    }
  }
}
