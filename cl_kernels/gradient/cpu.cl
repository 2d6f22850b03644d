// GEMM's weight gradient on a CPU: the lowered windows, transposed, times the output's gradient.
//
// A work-item sums one part of the pixels for a block of BLOCK_TILES register tiles along a filter
// by BLOCK_PANELS panels of filters. It takes PIXELS pixels at a time, and stages each operand that
// is not read where it lies (WINDOWS_IN_PLACE, GRADIENTS_IN_PLACE).
// totals: [panel][BLOCK_ROWS][NV], with lanes across filters.

#include "gradient/cpu_ahead.h"
#include "gradient/cpu_totals.h"

#define ROW_BLOCKS CEIL_DIV(DEPTH, BLOCK_ROWS)
#define PANEL_BLOCKS CEIL_DIV(PANELS, BLOCK_PANELS)
#define BLOCKS (GROUPS * ROW_BLOCKS * PANEL_BLOCKS)
#define TOTALS (BLOCK_PANELS * BLOCK_ROWS * NV)

INLINE Block block_at(const int number) {
  const int row = number / PANEL_BLOCKS % ROW_BLOCKS * BLOCK_ROWS;
  const int filter = number % PANEL_BLOCKS * BLOCK_PANELS * NR;
  const Block block = {number / (PANEL_BLOCKS * ROW_BLOCKS),
                       {row, min(row + BLOCK_ROWS, DEPTH)},
                       {filter, min(filter + BLOCK_PANELS * NR, COUT)}};
  return block;
}

// Where the operands are read from, and their steps from one pixel to the next.
#if WINDOWS_IN_PLACE
#define WINDOW_SPACE global
#define WINDOW_STEP SRC_CHANNELS
#else
#define WINDOW_SPACE private
#define WINDOW_STEP (NHWC ? WINDOW_PITCH : 1)
#endif
#if GRADIENTS_IN_PLACE
#define GRADIENT_SPACE global
#define GRADIENT_STEP DST_CHANNELS
#else
#define GRADIENT_SPACE private
#define GRADIENT_STEP NR
#endif

INLINE void multiply_chunk(const Block block, WINDOW_SPACE const real* windows,
                           GRADIENT_SPACE const real* gradients, realV* totals, const int pixels,
                           const Region next_input, const Region next_gradient) {
  const int rows = block.rows.end - block.rows.begin;
  int turn = 0;
  for (int panel = 0; block.filters.begin + panel * NR < block.filters.end; ++panel) {
    for (int row = 0; row < rows; row += MR, ++turn) {
      Turn input = take_turn(next_input, turn), gradient = take_turn(next_gradient, turn);
      // The input has nothing to overhang, so there the last tile overlaps its neighbour.
      const int start = WINDOWS_IN_PLACE && DEPTH % MR ? min(row, rows - MR) : row;
      WINDOW_SPACE const real* left = windows + start * (NHWC ? 1 : WINDOW_PITCH);
      GRADIENT_SPACE const real* right = gradients + panel * NR * (GRADIENTS_IN_PLACE ? 1 : PIXELS);
      realV tile[TILE];
      CLEAR(tile, TILE);
      ROLLED
      for (int k = 0; k < pixels; ++k, left += WINDOW_STEP, right += GRADIENT_STEP) {
        PREFETCH(input.at);
        UNROLL
        for (int i = 0; i < GRADIENT_LINES; ++i) PREFETCH(gradient.at + i * LINE);
        input.at += input.step, gradient.at += gradient.step;
        realV vectors[NV];
        UNROLL
        for (int j = 0; j < NV; ++j) vectors[j] = LOAD(right + j * VEC);
        TILE_STEP(tile, left[i * (NHWC ? 1 : WINDOW_PITCH)], vectors)
      }
      realV* own = totals + (panel * BLOCK_ROWS + start) * NV;
      UNROLL
      for (int e = 0; e < TILE; ++e)
        if (start + e / NV >= row) own[e] += tile[e];
    }
  }
}

// Squares of totals are transposed, as the weights of one filter are contiguous.
INLINE void store_block(const Conv* conv, const Part part, const Block block, const realV* totals) {
  const int rows = block.rows.end - block.rows.begin;
  for (int c = 0; block.filters.begin + c < block.filters.end; c += VEC) {
    const realV* own = totals + c / NR * BLOCK_ROWS * NV + c % NR / VEC;
    const int filter = block.filters.begin + c;
    for (int row = 0; row < rows; row += VEC) {
      const int start = max(min(row, rows - VEC), 0);  // the last square overlaps its neighbour
      realV square[VEC];
      UNROLL
      for (int i = 0; i < VEC; ++i) square[i] = own[min(start + i, rows - 1) * NV];
      interleave(square, VEC);
      const int index = (block.group * COUT + filter) * DEPTH + block.rows.begin + start;
      ROLLED
      for (int i = 0; i < min(VEC, block.filters.end - filter); ++i)
        store_sums(conv, part, index + i * DEPTH, 1, square[i], rows, false);
    }
  }
}

KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Part part = BIND_PART(group_index() / BLOCKS, output_pixels(&conv));
  const Block block = block_at(group_index() % BLOCKS);
  realV windows[WINDOW_VECTORS], gradients[BLOCK_PANELS * PIXELS * NV];
  realV totals[TOTALS], carried[TOTALS];
  if (!WINDOWS_IN_PLACE)
    CLEAR_MANY(windows, WINDOW_VECTORS);  // a tile may overhang the rows that are staged
  CLEAR_MANY(totals, TOTALS);
  const int chunks = CEIL_DIV(part.end - part.begin, PIXELS);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const int first = part.begin + chunk * PIXELS, pixels = min(PIXELS, part.end - first);
    const int next = min(first + PIXELS, part.end - 1);
    if (chunk) CARRY_TOTALS(carried, totals, TOTALS, chunk)
#if WINDOWS_IN_PLACE
    global const real* left = src + first * SRC_CHANNELS + block.group * CIN + block.rows.begin;
#else
    const real* left = (const real*)windows;
    stage_rows(&conv, (real*)windows, block, first, pixels);
#endif
#if GRADIENTS_IN_PLACE
    global const real* right =
        weights + gradient_index(&conv, first, block.group * COUT + block.filters.begin);
#else
    const real* right = (const real*)gradients;
    stage_gradients(&conv, gradients, block, first, pixels);
#endif
    multiply_chunk(block, left, right, totals, pixels, input_ahead(&conv, block, next),
                   gradient_ahead(&conv, block, next));
  }
  GATHER_TOTALS(carried, totals, TOTALS, chunks)
  store_block(&conv, part, block, totals);
}
