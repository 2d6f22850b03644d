// INDIRECT for CPUs. The multiply reads the input where it lies, through a table of each pixel's
// window that a work-item builds per block. Taps that are padding for a whole tile are skipped.
//
// zeros: CIN floats, which F32 NHWC reads in place of a pixel in the padding.

#include "common/load.h"
#include "multiply/register_tile.h"

typedef struct {
  int top[BLOCK_ROWS], left[BLOCK_ROWS], index[BLOCK_ROWS];
  global const float* zeros;
} Operand;

#define OPERAND_PARAMETERS , global const float* restrict zeros
#define BIND_OPERAND(operand) operand.zeros = zeros

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  Pixel at = output_pixel(conv, first);
  for (int row = 0; row < ROUND_UP(pixels, MR); ++row) {
    const int top = window_top(conv, at.y), left = window_left(conv, at.x);
    operand->top[row] = row < pixels ? top : conv->layer.height;
    operand->left[row] = left;
    operand->index[row] = src_index(conv, at.n, group * CIN, top, left);
    step_pixel(&at, 1, conv->layer.out_height, conv->layer.out_width);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {}

INLINE void multiply_tile(const Conv* conv, const Operand* operand, floatV* tile, const int row,
                          const int k0, const int depth, global const floatV* right,
                          global const floatV* ahead) {
  for (int done = 0, count; done < depth; done += count) {
    const int tap = (uint)(k0 + done) / CIN, c = KC % CIN ? (uint)(k0 + done) % CIN : 0;
    count = KC % CIN == 0 ? CIN : CIN % KC == 0 ? KC : min(CIN - c, depth - done);
    const int dy = tap / KW * DH, dx = tap % KW * DW;
    const uint offset = src_index(conv, 0, c, dy, dx);
    bool exists[MR], any_exists = false;
    int index[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) {
      exists[i] = inside(conv, operand->top[row + i] + dy, operand->left[row + i] + dx);
      index[i] = operand->index[row + i] + offset;
      any_exists |= exists[i];
    }
    if (!any_exists) continue;
#if NHWC && SRC_TYPE == F32
    global const float* pixels[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) pixels[i] = exists[i] ? conv->src + index[i] : operand->zeros;
    TILE_STEPS(tile, pixels[i][k], right + done * NV, count, ahead + done)
#else
    const long step = src_channel_step(conv);
    TILE_STEPS(tile, exists[i] ? load_one(conv, index[i] + k * step) : 0.0f, right + done * NV,
               count, ahead + done)
#endif
  }
}

#include "multiply/cpu_blocks.h"
