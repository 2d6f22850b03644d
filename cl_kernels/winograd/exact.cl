// WINOGRAD of 8-bit data for CPUs, exact and fused as winograd/cpu.cl is. It multiplies pairs
// of channels, KC words of them at a time: as many as leave a sum room for the scale. If CROSSED,
// it does so by dots/crossed.h, and only then are the sums of w0 w1 and x0 x1 used.
//
// The launch's three dimensions share out the tiles, the panels and the groups. A block is at most
// `block_tiles` register tiles of MR Winograd tiles each.
// packed: [group][panel][chunk][point][KC + 1][NV], where the last row has the sum of w0 w1.
// scratch: for each work-item, `slot` vectors. They hold the transformed input as
// [chunk][point][tile][KC], one panel's products as [point][tile][NV], its sums as
// [tile][NV][output], and the sums of x0 x1 as [chunk][point][tile].

#include "common/claims.h"
#include "multiply/register_tile.h"
#include "winograd/exact_transforms.h"
// These need the sizes of the tiles.
#include "dots/fours.h"
#include "dots/prefetches.h"
#if CROSSED
#define LEFT_SPACE global
#include "dots/crossed.h"
#endif

#define WORDS (STACKED / 2)
#define CHUNKS CEIL_DIV(WORDS, KC)
#define PIECE ((KC + 1) * NV)  // the vectors of weights for one chunk and point
#define OUTPUTS (TILE_H * TILE_W)

typedef struct {
  int group, tiles, rows;  // `rows` is `tiles` rounded up to whole register tiles
  Pixel first;
  global uintV *inputs, *products;
  global intV* sums;
  global uint* own_products;
  long input_step, product_step;  // from one point to the next
} Block;

INLINE int words_in(const int chunk) { return WORDS % KC ? min(KC, WORDS - chunk * KC) : KC; }

// The rows that only fill a register tile keep whatever they hold; nothing of theirs is stored.
INLINE void transform_inputs(const Conv* conv, const Block* block) {
  const int down = tiles_down(conv), across = tiles_across(conv);
  Pixel at = block->first;
  for (long tile = 0; tile < block->tiles; ++tile, step_pixel(&at, 1, down, across)) {
    ROLLED
    for (long chunk = 0; chunk < CHUNKS; ++chunk) {
      global uintV* to = block->inputs + chunk * POINTS * block->input_step + tile * (KC / VEC);
      const int vectors = words_in(chunk) / VEC;
      ROLLED
      for (int v = 0; v < vectors; ++v)
        transform_input(conv, tile_origin(at), block->group, 2 * (chunk * KC + v * VEC), to + v,
                        block->input_step);
#if CROSSED
      ROLLED
      for (int point = 0; point < POINTS; ++point, to += block->input_step) {
        intV sums = 0;
        for (int v = 0; v < vectors; ++v) sums = add_own_products(sums, to[v]);
        block->own_products[(chunk * POINTS + point) * block->rows + tile] = sum_of_lanes(sums);
      }
#endif
    }
  }
}

INLINE void multiply_chunk(const Block* block, const long chunk, global const uintV* right) {
  const int words = words_in(chunk);
  for (long point = 0; point < POINTS; ++point, right += PIECE) {
    const long piece = chunk * POINTS + point;
    global const uint* left = (global const uint*)(block->inputs + piece * block->input_step);
    global uintV* to = block->products + point * block->product_step;
    for (long row = 0, turn = 0; row < block->rows; row += MR, ++turn) {
      global const realV* next = (global const realV*)(right + PIECE);
      intV tile[TILE];
#if CROSSED
      global const uint* own = block->own_products + piece * block->rows;
      UNROLL
      for (int e = 0; e < TILE; ++e)
        tile[e] = as_int8(-right[KC * NV + e % NV] - own[row + e / NV]);
      crossed_steps(tile, left + row * KC, 1, KC, right, words, next, turn, block->rows / MR);
#else
      CLEAR(tile, TILE);
      Prefetches ahead = prefetches_of(next, NV, words, turn, block->rows / MR);
      ROLLED
      for (long k = 0; k < words; ++k) {
        prefetch_next(&ahead);
        DOT_STEP(tile, left[(row + i) * KC + k], right + k * NV)
      }
#endif
      UNROLL
      for (int e = 0; e < TILE; ++e) to[row * NV + e] = REINTERPRET(uint, tile[e]);
    }
  }
}

INLINE void transform_outputs(const Conv* conv, const Block* block, const int panel,
                              const int chunk) {
  const int down = tiles_down(conv), across = tiles_across(conv);
  ROLLED
  for (int j = 0; j < NV && panel * NR + j * VEC < COUT; ++j) {
    const int c = panel * NR + j * VEC;
    const Channels channels = channels_from(conv, block->group * COUT + c);
    Pixel at = block->first;
    for (long tile = 0; tile < block->tiles; ++tile, step_pixel(&at, 1, down, across)) {
      const Pixel origin = tile_origin(at);
      uintV rows[TILE_H * POINTS_W];
      transform_columns(rows, block->products + tile * NV + j, block->product_step);
      global intV* sums = block->sums + (tile * NV + j) * OUTPUTS;
      ROLLED
      for (int i = 0; i < TILE_H && origin.y + i * DH < conv->layer.out_height; ++i) {
        intV values[RUN];
        CLEAR(values, RUN);
        UNROLL
        for (int x = 0; x < TILE_W; ++x) {
          values[x] = sum_in_row(rows + i * POINTS_W, x);
          if (CHUNKS > 1 && chunk > 0) values[x] += sums[i * TILE_W + x];
          if (chunk + 1 < CHUNKS) sums[i * TILE_W + x] = values[x];
        }
        if (chunk + 1 < CHUNKS) continue;
#if STORES_FOURS && TILE_W == 4
        if (origin.x + 3 * DW < conv->layer.out_width && (COUT % VEC == 0 || c + VEC <= COUT)) {
          const int channel = block->group * COUT + c;
          const int index = dst_index(conv, origin.n, channel, origin.y + i * DH, origin.x);
          store_in_fours(conv, values, 4, 1, index, (long)DW * DST_X_STEP, channel);
          continue;
        }
#endif
        finish_all(conv, values, TILE_W, channels);
        store_tile_row(conv, origin, i, block->group, c, values);
      }
    }
  }
}

KERNEL void convolve(CONV_PARAMETERS, global uintV* restrict scratch, const int slot,
                     const int block_tiles CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const int down = tiles_down(&conv), across = tiles_across(&conv);
  const int tiles = output_planes(&conv) * down * across, most = block_tiles * MR;

  Block block;
  const int line = LINE_BYTES / sizeof(uintV);  // a line more spreads the points over cache sets
  block.input_step = most * (KC / VEC) + line;
  block.product_step = most * NV + line;
  block.inputs = scratch + (long)slot * own_slot();
  block.products = block.inputs + CHUNKS * POINTS * block.input_step;
  block.sums = (global intV*)(block.products + POINTS * block.product_step);
  block.own_products = (global uint*)(block.sums + most * NV * OUTPUTS);
  int3 held = -1;
  FOR_EACH_CLAIM(work, CEIL_DIV(tiles, MR), PANELS, GROUPS) {
    const Share rows = work.along[0], panels = work.along[1], groups = work.along[2];
    const int blocks = CEIL_DIV(rows.end - rows.begin, block_tiles);
    for (block.group = groups.begin; block.group < groups.end; ++block.group) {
      for (int i = 0; i < blocks; ++i) {
        const Share own = part_of(rows, i, blocks);
        block.rows = (own.end - own.begin) * MR;
        block.tiles = min(block.rows, tiles - own.begin * MR);
        block.first = pixel_at(own.begin * MR, down, across);
        if (replaces(&held, block.group, own)) transform_inputs(&conv, &block);
        for (long panel = panels.begin; panel < panels.end; ++panel) {
          ROLLED
          for (int chunk = 0; chunk < CHUNKS; ++chunk) {
            const long piece = (((long)block.group * PANELS + panel) * CHUNKS + chunk) * POINTS;
            multiply_chunk(&block, chunk, (global const uintV*)packed + piece * PIECE);
            transform_outputs(&conv, &block, panel, chunk);
          }
        }
      }
    }
  }
}
