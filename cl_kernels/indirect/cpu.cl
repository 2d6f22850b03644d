// INDIRECT for CPUs. The multiply reads the input where it lies, through a table of each pixel's
// window that a work-item builds per block. Taps that are padding for a whole tile are skipped.
//
// zeros: CIN reals, which NHWC in F32 or F64 reads in place of a pixel in the padding.

#include "common/load.h"
#include "multiply/register_tile.h"

typedef struct {
  int front[BLOCK_ROWS], top[BLOCK_ROWS], left[BLOCK_ROWS], index[BLOCK_ROWS];
  global const real* zeros;
} Operand;

#define OPERAND_PARAMETERS , global const real* restrict zeros
#define BIND_OPERAND(operand) operand.zeros = zeros

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  Pixel at = output_pixel(conv, first);
  for (int row = 0; row < ROUND_UP(pixels, MR); ++row) {
    const Window window = window_of(conv, at, group * CIN);
    if (VOLUME) operand->front[row] = window.front;
    operand->top[row] = row < pixels ? window.top : conv->layer.height;
    operand->left[row] = window.left;
    operand->index[row] = window.index;
    if (row + 1 < pixels) step_pixel(&at, 1, conv->layer.out_height, conv->layer.out_width);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {}

INLINE void multiply_tile(const Conv* conv, const Operand* operand, realV* tile, const int row,
                          const int k0, const int depth, global const realV* right,
                          global const realV* ahead) {
  for (int done = 0, count; done < depth; done += count) {
    const int tap = (uint)(k0 + done) / CIN, c = KC % CIN ? (uint)(k0 + done) % CIN : 0;
    count = KC % CIN == 0 ? CIN : CIN % KC == 0 ? KC : min(CIN - c, depth - done);
    bool exists[MR], any_exists = false;
    int index[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) {
      const Window window = {VOLUME ? operand->front[row + i] : 0, operand->top[row + i],
                             operand->left[row + i], operand->index[row + i]};
      exists[i] = locate_tap(conv, window, tap, c, &index[i]);
      any_exists |= exists[i];
    }
    if (!any_exists) continue;
#if NHWC && STORED_AS_REAL
    global const real* pixels[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) pixels[i] = exists[i] ? conv->src + index[i] : operand->zeros;
    TILE_STEPS(tile, pixels[i][k], right + done * NV, count, ahead + done)
#elif STORED_AS_REAL
    // A row in the padding reads some other pixel, and then gets its sums back.
    const long step = src_channel_step(conv);
    global const real* pixels[MR];
    realV before[TILE];
    UNROLL
    for (int i = 0; i < MR; ++i) pixels[i] = conv->src + (exists[i] ? index[i] : 0);
    UNROLL
    for (int e = 0; e < TILE; ++e) before[e] = tile[e];
    TILE_STEPS(tile, pixels[i][k * step], right + done * NV, count, ahead + done)
    UNROLL
    for (int e = 0; e < TILE; ++e) tile[e] = exists[e / NV] ? tile[e] : before[e];
#else
    const long step = src_channel_step(conv);
    TILE_STEPS(tile, exists[i] ? load_one(conv, index[i] + k * step) : 0.0f, right + done * NV,
               count, ahead + done)
#endif
  }
}

#include "multiply/cpu_blocks.h"
