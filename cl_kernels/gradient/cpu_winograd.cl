// WINOGRAD's weight gradient on a CPU, with the forward transforms transposed. Tiles of the input
// and of the output's gradient are transformed, their products are summed over all the tiles, point
// by point, and the transposed filter transform turns a sum's points into its taps.
//
// A task sums one part of the tiles, TILES at a time, for BLOCK_ROWS filters by BLOCK_PANELS panels
// of stacked channels. Each work-item has its own scratch: for each point
//   inputs [panel][tile][NR], gradients [tile][FILTER_PITCH] and totals [panel][filter][NR],
// and after all those, what gradient/cpu_totals.h carries.

#include "common/claims.h"
#include "gradient/cpu_totals.h"
#include "gradient/winograd_transforms.h"
#include "multiply/register_tile.h"

#define CHANNEL_BLOCKS CEIL_DIV(STACKED, BLOCK_PANELS* NR)
#define FILTER_BLOCKS CEIL_DIV(COUT, BLOCK_FILTERS)
#define BLOCKS (GROUPS * CHANNEL_BLOCKS * FILTER_BLOCKS)

// In vectors. The host gives FILTER_PITCH and POINT_PITCH, and makes them odd.
#define GRADIENTS (BLOCK_PANELS * TILES * NV)
#define FIRST_TOTAL (GRADIENTS + TILES * FILTER_PITCH)
#define TOTALS (BLOCK_PANELS * BLOCK_ROWS * NV)
// While one point is multiplied, each step asks for so many lines of the next.
#define LINES_AHEAD \
  CEIL_DIV(POINT_PITCH * sizeof(realV), LINE_BYTES * BLOCK_PANELS * BLOCK_TILES * TILES)

typedef struct {
  int group, filter, filters, channel, channels;
} Block;

INLINE Block block_at(const int number) {
  const int filter = number / CHANNEL_BLOCKS % FILTER_BLOCKS * BLOCK_FILTERS;
  const int channel = number % CHANNEL_BLOCKS * BLOCK_PANELS * NR;
  const Block block = {number / (CHANNEL_BLOCKS * FILTER_BLOCKS), filter,
                       min(BLOCK_FILTERS, COUT - filter), channel,
                       min(BLOCK_PANELS * NR, STACKED - channel)};
  return block;
}

INLINE void transform_tiles(const Conv* conv, const Block block, const int first, const int tiles,
                            global realV* points) {
  const int down = tiles_down(conv), across = tiles_across(conv);
  Pixel tile = pixel_at(first, down, across);
  for (int t = 0; t < tiles; ++t, step_pixel(&tile, 1, down, across)) {
    const Pixel origin = tile_origin(tile);
    ROLLED
    for (int c = 0; c < block.channels; c += VEC)
      transform_input(conv, origin, block.group, block.channel + c,
                      points + (c / NR * TILES + t) * NV + c % NR / VEC, POINT_PITCH);
    ROLLED
    for (int f = 0; f < block.filters; f += VEC)
      transform_gradient(conv, origin, block.group, block.filter + f,
                         points + GRADIENTS + t * FILTER_PITCH + f / VEC, POINT_PITCH);
  }
}

INLINE void multiply_point(const Block block, global realV* point, const int tiles,
                           const bool first) {
  global const char* ahead = (global const char*)(point + POINT_PITCH);
  for (int panel = 0; panel * NR < block.channels; ++panel) {
    for (int row = 0; row < block.filters; row += MR) {
      global const real* left = (global const real*)(point + GRADIENTS) + row;
      global const realV* right = point + panel * TILES * NV;
      realV tile[TILE];
      CLEAR(tile, TILE);
      ROLLED
      for (int t = 0; t < tiles; ++t, left += FILTER_PITCH * VEC, right += NV) {
        UNROLL
        for (int i = 0; i < LINES_AHEAD; ++i, ahead += LINE_BYTES) PREFETCH(ahead);
        TILE_STEP(tile, left[i], right)
      }
      global realV* totals = point + FIRST_TOTAL + (panel * BLOCK_ROWS + row) * NV;
      if (!first) {
        UNROLL
        for (int e = 0; e < TILE; ++e) tile[e] += totals[e];
      }
      UNROLL
      for (int e = 0; e < TILE; ++e) totals[e] = tile[e];
    }
  }
}

INLINE void store_block(const Conv* conv, const Part part, const Block block,
                        global const realV* points) {
  for (int f = 0; f < block.filters; ++f) {
    ROLLED
    for (int c = 0; c < block.channels; c += VEC) {
      const int filter = block.group * COUT + block.filter + f, k = block.channel + c;
      const int plane = k / PLANE_CIN, channel = k % PLANE_CIN;
      realV taps[PLANE_TAPS];
      if (!transform_sums(points + FIRST_TOTAL + (c / NR * BLOCK_ROWS + f) * NV + c % NR / VEC,
                          POINT_PITCH, taps, CIN - channel))
        recompute_taps(conv, part, filter, k, taps);
      ROLLED
      for (int tap = 0; tap < PLANE_TAPS; ++tap)
        store_sums(conv, part, weight_index(conv, filter, channel, plane * PLANE_TAPS + tap),
                   NHWC ? 1 : TAPS, taps[tap], CIN - channel, false);
    }
  }
}

KERNEL void sum_products(GRADIENT_PARAMETERS, global realV* restrict scratch CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  global realV* points = scratch + get_group_id(0) * (long)POINTS * (POINT_PITCH + TOTALS);
  global realV* carried = points + POINTS * POINT_PITCH;
  const int count = output_planes(&conv) * tiles_down(&conv) * tiles_across(&conv);
  FOR_EACH_CLAIM(work, BLOCKS * parts, 1, 1) {
    for (int task = work.along[0].begin; task < work.along[0].end; ++task) {
      const Part part = BIND_PART(task / BLOCKS, count);
      const Block block = block_at(task % BLOCKS);
      const int chunks = CEIL_DIV(part.end - part.begin, TILES);
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const Share tiles = part_of((Share){part.begin, part.end}, chunk, chunks);
        transform_tiles(&conv, block, tiles.begin, tiles.end - tiles.begin, points);
        ROLLED
        for (int p = 0; p < POINTS; ++p) {
          global realV* point = points + p * POINT_PITCH;
          if (chunk) CARRY_TOTALS(carried + p * TOTALS, point + FIRST_TOTAL, TOTALS, chunk)
          multiply_point(block, point, tiles.end - tiles.begin, chunk == 0);
          if (chunk + 1 == chunks)
            GATHER_TOTALS(carried + p * TOTALS, point + FIRST_TOTAL, TOTALS, chunks)
        }
      }
      store_block(&conv, part, block, points);
    }
  }
}
