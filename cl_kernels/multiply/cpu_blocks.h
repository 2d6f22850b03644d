// The CPU multiply of GEMM and INDIRECT: output pixels by output channels, in cache-sized blocks.
//
// The launch's three dimensions share out the pixels, the panels and the groups. A block is at most
// BLOCK_TILES register tiles by BLOCK_PANELS panels, and the depth is taken KC at a time.
// packed: [group][panel][DEPTH][NR].
//
// The including file says where the left operand comes from. It defines the type `Operand` and:
//   begin_block(conv, operand, group, first pixel, pixels)
//   begin_chunk(conv, operand, k0, depth)
//   multiply_tile(conv, operand, tile, row in the block, k0, depth, right, ahead), which is false
//     if it skipped all the steps, and so the prefetches
// If a step is not one product, it also defines the STEPS of a sum, PANEL_ROWS and `tileV`.
// If its rows are SORTED, `operand->pixel[row]` is each one's place in the block.

#include "common/claims.h"
#include "common/store.h"
#include "multiply/register_tile.h"

#ifndef STEPS
#define STEPS DEPTH
#define PANEL_ROWS DEPTH
#define tileV realV
#endif

#ifndef SORTED
#define SORTED 0
#endif
#if SORTED
#define PLACE(row) operand->pixel[row]
#else
#define PLACE(row) (row)
#endif

#define CHUNKED (STEPS > KC)
// Totals are kept as [panel][vector][row], and NCHW reads up to a transpose past the last row.
#define TOTALS_PITCH (BLOCK_ROWS + (NHWC ? 1 : VEC + 1))
#ifdef ANY_CHANNELS
#define KEPT_PANELS BLOCK_PANELS
#define EVEN_CHUNKS 0
#else
#define KEPT_PANELS (CHUNKED ? BLOCK_PANELS : 1)
#define EVEN_CHUNKS (STEPS % KC == 0)
#endif
// Whether only the run tells where the last panel ends.
#if defined(ANY_CHANNELS) && ANY_CHANNELS < VEC
#define RAGGED 1
#else
#define RAGGED 0
#endif
#define TOTALS (KEPT_PANELS * NV * TOTALS_PITCH)  // LONG_SUMS keep as many carries after them
#define TOTAL_OF(e) totals[e % NV * TOTALS_PITCH + PLACE(row + e / NV)]

typedef struct {
  int group, first_pixel, pixels;
} Block;

INLINE int tile_index(const Conv* conv, const Block block, const int row, const int panel) {
  return (block.first_pixel + row) * DST_X_STEP + block.group * COUT + panel * NR;
}

// The first `count` lanes of some rows of a tile, in little code.
INLINE void store_edge(const Conv* conv, const int index, const sumV* values, const int rows,
                       const int count) {
  sumV in_memory[MR];
  UNROLL
  for (int i = 0; i < MR; ++i) in_memory[i] = values[i];
  ROLLED
  for (int i = 0; i < rows; ++i)
    store_channels(conv, index + i * DST_X_STEP, in_memory[i], count, count);
}

INLINE void store_tile(const Conv* conv, const Block block, const int row, const int panel,
                       const sumV* sums) {
  const int index = tile_index(conv, block, row, panel), columns = COUT - panel * NR;
  const int rows = min(MR, block.pixels - row), first = block.group * COUT + panel * NR;
#if STORES_FOURS && TILE % 4 == 0  // see dots/fours.h
  if (rows == MR && (COUT % NR == 0 || columns >= NR)) {
    store_in_fours(conv, sums, MR, NV, index, DST_X_STEP, first);
    return;
  }
#endif
  const bool narrow = !RAGGED && PANELS == 1;
  if (CHEAP_EPILOGUE && rows == MR && (columns >= NR || narrow || (!RAGGED && COUT % NR == 0))) {
    UNROLL
    for (int j = 0; j < NV; ++j) {
      if (narrow && j && j * VEC >= COUT) continue;
      sumV values[MR];
      UNROLL
      for (int i = 0; i < MR; ++i) values[i] = sums[i * NV + j];
      finish_all(conv, values, MR, channels_from(conv, first + j * VEC));
      UNROLL
      for (int i = 0; i < MR; ++i)
        store_channels(conv, index + i * DST_X_STEP + j * VEC, values[i],
                       narrow ? COUT - j * VEC : VEC, COUT);
    }
    return;
  }
  sumV in_memory[TILE];  // a copy, so that `sums` stays in registers
  UNROLL
  for (int e = 0; e < TILE; ++e) in_memory[e] = sums[e];
  ROLLED
  for (int j = 0; j < NV && j * VEC < columns; ++j) {
    const Channels channels = channels_from(conv, first + j * VEC);
    sumV values[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) values[i] = in_memory[i * NV + j];
    finish_all(conv, values, MR, channels);
    if (RAGGED && (rows < MR || columns - j * VEC < VEC)) {
      store_edge(conv, index + j * VEC, values, rows, min(columns - j * VEC, VEC));
      continue;
    }
    UNROLL
    for (int i = 0; i < MR; ++i)
      if (i < rows)
        store_channels(conv, index + i * DST_X_STEP + j * VEC, values[i],
                       RAGGED ? VEC : columns - j * VEC, COUT);
  }
}

INLINE void store_tiles(const Conv* conv, const Block block, const int panel, const sumV* totals) {
  for (int row = 0; row < block.pixels; row += MR) {
    sumV sums[TILE];
    UNROLL
    for (int e = 0; e < TILE; ++e) sums[e] = totals[e % NV * TOTALS_PITCH + row + e / NV];
    store_tile(conv, block, row, panel, sums);
  }
}

// Stores one panel of a whole block, VEC pixels of one image at a time.
INLINE void store_planes(const Conv* conv, const Block block, const int panel, const sumV* totals) {
  const int plane = dst_channel_step(conv);
  const int first_image = block.first_pixel / plane, first_position = block.first_pixel % plane;
  ROLLED
  for (int j = 0; j < NV && panel * NR + j * VEC < COUT; ++j) {
    const int c = panel * NR + j * VEC;
    const Channels channels = channels_from(conv, block.group * COUT + c);
    Pixel at = {first_image, 0, first_position};
    for (int row = 0; row < block.pixels;) {
      const int count = min(min(VEC, block.pixels - row), plane - at.x);
      sumV values[VEC];
      UNROLL
      for (int i = 0; i < VEC; ++i) values[i] = totals[j * TOTALS_PITCH + row + i];
      finish_all(conv, values, VEC, channels);
      const int index = (at.n * DST_CHANNELS + block.group * COUT + c) * plane + at.x;
      store_pixels(conv, index, values, VEC, count, COUT - c, COUT);
      row += count;
      step_pixel(&at, count, 1, plane);
    }
  }
}

INLINE void multiply_block(const Conv* conv, global const realV* panels, const Block block,
                           const Share own, Operand* operand, sumV* all_totals, int3* held) {
  const bool fresh =
      CHUNKED ||
      replaces(held, block.group, (Share){block.first_pixel, block.first_pixel + block.pixels});
  if (fresh) begin_block(conv, operand, block.group, block.first_pixel, block.pixels);
  for (int k0 = 0; k0 < STEPS; k0 += KC) {
    const int depth = EVEN_CHUNKS ? KC : min(KC, STEPS - k0);
    const bool first = !CHUNKED || k0 == 0, last = !CHUNKED || k0 + KC >= STEPS;
    if (fresh) begin_chunk(conv, operand, k0, depth);
    for (int panel = own.begin; panel < own.end; ++panel) {
      global const realV* right = panels + ((long)panel * PANEL_ROWS + k0) * NV;
      global const realV* next =
          panel + 1 < own.end ? right + (long)PANEL_ROWS * NV
                              : panels + ((long)own.begin * PANEL_ROWS + (last ? 0 : k0 + KC)) * NV;
      sumV* totals = all_totals + (CHUNKED ? panel - own.begin : 0) * NV * TOTALS_PITCH;
      for (int row = 0, turn = 0; row < block.pixels; row += MR) {
        if (NHWC && last) prefetch_tile(conv, tile_index(conv, block, row, panel));
        tileV tile[TILE];
        CLEAR(tile, TILE);
        turn += multiply_tile(conv, operand, tile, row, k0, depth, right,
                              prefetch_target(right, next, turn, depth));
        sumV sums[TILE];
        UNROLL
        for (int e = 0; e < TILE; ++e) sums[e] = TO_SUM(tile[e]);
#if LONG_SUMS
        ROLLED
        for (int e = 0; e < TILE; ++e) {
          sumV* total = &TOTAL_OF(e);
          if (first) total[0] = total[TOTALS] = 0.0f;
          total[TOTALS] += sums[e];
          CARRY_OVER(realV, total[0], total[TOTALS])
          sums[e] = total[0];
        }
#endif
        if (!LONG_SUMS && !first) {
          UNROLL
          for (int e = 0; e < TILE; ++e) sums[e] += TOTAL_OF(e);
        }
        if (NHWC && !SORTED && last) {
          store_tile(conv, block, row, panel, sums);
        } else {
          UNROLL
          for (int e = 0; e < TILE; ++e) TOTAL_OF(e) = sums[e];
        }
      }
      if (NHWC && SORTED && last) store_tiles(conv, block, panel, totals);
      if (!NHWC && last) store_planes(conv, block, panel, totals);
    }
  }
}

KERNEL void multiply(CONV_PARAMETERS OPERAND_PARAMETERS CLAIM_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  Operand operand;
  BIND_OPERAND(operand);
  sumV totals[(LONG_SUMS ? 2 : 1) * TOTALS];
  const int pixels = output_pixels(conv);
  int3 held = -1;
  FOR_EACH_CLAIM(work, CEIL_DIV(pixels, MR), PANELS, GROUPS) {
    const Share tiles = work.along[0], panels = work.along[1], groups = work.along[2];
    const int row_blocks = CEIL_DIV(tiles.end - tiles.begin, BLOCK_TILES);
    const int panel_blocks = CEIL_DIV(panels.end - panels.begin, BLOCK_PANELS);
    for (int group = groups.begin; group < groups.end; ++group) {
      global const realV* own =
          (global const realV*)packed + (long)group * PANELS * PANEL_ROWS * NV;
      for (int j = 0; j < panel_blocks; ++j) {
        const Share columns = part_of(panels, j, panel_blocks);
        for (int i = 0; i < row_blocks; ++i) {
          const Share rows = part_of(tiles, i, row_blocks);
          const Block block = {group, rows.begin * MR,
                               min(rows.end * MR, pixels) - rows.begin * MR};
          multiply_block(conv, own, block, columns, &operand, totals, &held);
        }
      }
    }
  }
}
