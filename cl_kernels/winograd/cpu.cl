// WINOGRAD for CPUs, fused: a work-item takes a block of tiles through the input transform, the
// multiply and the output transform, so that what lies between them stays in its cache.
//
// The launch's three dimensions share out the tiles, the panels and the groups. A block is at most
// `block_tiles` register tiles of MR Winograd tiles each, by `block_panels` panels.
// scratch: for each work-item, `slot` vectors that hold the transformed input as
// [point][tile][INPUT_PITCH] and then the products as [point][panel][tile][NV].

#include "multiply/register_tile.h"
#include "winograd/transforms.h"

// In vectors, and odd so that the rows of a register tile do not crowd into a few cache sets.
#define INPUT_PITCH (CEIL_DIV(CIN, VEC) | 1)

typedef struct {
  int group, tiles, rows;  // `rows` is `tiles` rounded up to whole register tiles
  Pixel first;
  global floatV *inputs, *products;
  long input_step, product_step;  // from one point to the next
} Block;

INLINE void transform_inputs(const Conv* conv, const Block* block) {
  const int down = tiles_down(conv), across = tiles_across(conv);
  Pixel at = block->first;
  for (int tile = 0; tile < block->rows; ++tile) {
    ROLLED
    for (int c = 0; c < CIN; c += VEC)
      transform_input(conv, tile_origin(at), block->group, c,
                      block->inputs + tile * INPUT_PITCH + c / VEC, block->input_step);
    if (tile + 1 < block->tiles) step_pixel(&at, 1, down, across);
  }
}

#if LONG_SUMS
// A register tile takes the whole depth at once, which keeps its carries in the registers.
INLINE void multiply_point(const Block* block, const int point, global const floatV* panels,
                           const int count) {
  for (int panel = 0; panel < count; ++panel) {
    for (int row = 0; row < block->rows; row += MR) {
      global const float* left =
          (global const float*)(block->inputs + point * block->input_step + row * INPUT_PITCH);
      floatV tile[TILE], totals[TILE];
      CLEAR(tile, TILE);
      CLEAR(totals, TILE);
      for (long k0 = 0; k0 < CIN; k0 += KC) {
        global const floatV* right = panels + ((long)panel * CIN + k0) * NV;
        TILE_STEPS(tile, left[(long)i * INPUT_PITCH * VEC + k0 + k], right, min((long)KC, CIN - k0),
                   right)
        FLUSH(totals, tile, TILE)
      }
      global floatV* to =
          block->products + point * block->product_step + (panel * block->rows + row) * NV;
      UNROLL
      for (int e = 0; e < TILE; ++e) to[e] = totals[e];
    }
  }
}
#else
INLINE void multiply_point(const Block* block, const int point, global const floatV* panels,
                           const int count) {
  for (int panel = 0; panel < count; ++panel) {
    for (int k0 = 0; k0 < CIN; k0 += KC) {
      const int depth = CIN % KC ? min(KC, CIN - k0) : KC;
      global const floatV* right = panels + ((long)panel * CIN + k0) * NV;
      const bool point_ends = panel + 1 == count && k0 + KC >= CIN;
      global const floatV* next =
          point_ends ? panels + (long)PANELS * CIN * NV : right + depth * NV;
      for (int row = 0, turn = 0; row < block->rows; row += MR, ++turn) {
        global const float* left =
            (global const float*)(block->inputs + point * block->input_step + row * INPUT_PITCH) +
            k0;
        global floatV* to =
            block->products + point * block->product_step + (panel * block->rows + row) * NV;
        global const floatV* ahead = prefetch_target(right, next, turn, depth);
        floatV tile[TILE];
        CLEAR(tile, TILE);
        TILE_STEPS(tile, left[i * INPUT_PITCH * VEC + k], right, depth, ahead)
        if (KC < CIN && k0 > 0) {
          UNROLL
          for (int e = 0; e < TILE; ++e) tile[e] += to[e];
        }
        UNROLL
        for (int e = 0; e < TILE; ++e) to[e] = tile[e];
      }
    }
  }
}
#endif

INLINE void transform_outputs(const Conv* conv, const Block* block, const Share panels) {
  const int down = tiles_down(conv), across = tiles_across(conv);
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    global const floatV* from = block->products + (panel - panels.begin) * block->rows * NV;
    Pixel at = block->first;
    for (int tile = 0; tile < block->tiles; ++tile) {
      ROLLED
      for (int j = 0; j < NV && panel * NR + j * VEC < COUT; ++j)
        transform_output(conv, tile_origin(at), block->group, panel * NR + j * VEC,
                         from + tile * NV + j, block->product_step);
      step_pixel(&at, 1, down, across);
    }
  }
}

KERNEL void convolve(CONV_PARAMETERS, global floatV* restrict scratch, const int slot,
                     const int block_tiles, const int block_panels) {
  const Conv conv = BIND_CONV;
  const int down = tiles_down(&conv), across = tiles_across(&conv);
  const int tiles = layer.batch * down * across;
  const Share rows = own_share(CEIL_DIV(tiles, MR), 0);
  const Share panels = own_share(PANELS, 1), groups = own_share(GROUPS, 2);
  const int row_blocks = CEIL_DIV(rows.end - rows.begin, block_tiles);
  const int panel_blocks = CEIL_DIV(panels.end - panels.begin, block_panels);

  Block block;
  block.input_step = block_tiles * MR * INPUT_PITCH | 1;
  block.product_step = block_tiles * MR * block_panels * NV | 1;
  block.inputs = scratch + slot * ((get_global_id(2) * get_global_size(1) + get_global_id(1)) *
                                       get_global_size(0) +
                                   get_group_id(0));
  block.products = block.inputs + POINTS * block.input_step;
  for (block.group = groups.begin; block.group < groups.end; ++block.group) {
    for (int i = 0; i < row_blocks; ++i) {
      const Share own = part_of(rows, i, row_blocks);
      block.rows = (own.end - own.begin) * MR;
      block.tiles = min(block.rows, tiles - own.begin * MR);
      block.first = pixel_at(own.begin * MR, down, across);
      transform_inputs(&conv, &block);
      for (int j = 0; j < panel_blocks; ++j) {
        const Share columns = part_of(panels, j, panel_blocks);
        for (int point = 0; point < POINTS; ++point) {
          const long panel = ((long)block.group * POINTS + point) * PANELS + columns.begin;
          multiply_point(&block, point, (global const floatV*)packed + panel * CIN * NV,
                         columns.end - columns.begin);
        }
        transform_outputs(&conv, &block, columns);
      }
    }
  }
}
