// INDIRECT for CPUs. The multiply reads the input where it lies, through a table of each pixel's
// window that a work-item builds per block. Taps that are padding for a whole tile are skipped.
// SORTED rows bring the pixels that lack the same taps together, so that more are.
//
// zeros: CIN reals, which NHWC in F32 or F64 reads in place of a pixel in the padding.

#include "common/load.h"
#include "multiply/register_tile.h"

typedef struct {
  int front[BLOCK_ROWS], top[BLOCK_ROWS], left[BLOCK_ROWS], index[BLOCK_ROWS];
  int pixel[BLOCK_ROWS];
  global const real* zeros;
} Operand;

#define OPERAND_PARAMETERS , global const real* restrict zeros
#define BIND_OPERAND(operand) operand.zeros = zeros

// From 0 to 2 KW, and equal for windows that have the same columns in the padding.
INLINE int kind_of(const Conv* conv, const int x) {
  int kind = KW;
  for (int i = 0, column = window_left(conv, x); i < KW; ++i, column += DW)
    kind += (column >= conv->layer.width) - (column < 0);
  return kind;
}

// Gives the first row of each kind of pixel.
INLINE void count_kinds(const Conv* conv, Pixel at, const int pixels, int* rows) {
  for (int kind = 0; kind < 2 * KW + 2; ++kind) rows[kind] = 0;
  for (int pixel = 0; pixel < pixels; ++pixel) {
    ++rows[kind_of(conv, at.x) + 1];
    step_pixel(&at, 1, conv->layer.out_height, conv->layer.out_width);
  }
  for (int kind = 0; kind < 2 * KW; ++kind) rows[kind + 1] += rows[kind];
}

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  Pixel at = output_pixel(conv, first);
  int next_rows[SORTED ? 2 * KW + 2 : 1];
  if (SORTED) count_kinds(conv, at, pixels, next_rows);
  for (int pixel = 0; pixel < ROUND_UP(pixels, MR); ++pixel) {
    const int row = SORTED && pixel < pixels ? next_rows[kind_of(conv, at.x)]++ : pixel;
    const Window window = window_of(conv, at, group * CIN);
    if (SORTED) operand->pixel[row] = pixel;
    if (VOLUME) operand->front[row] = window.front;
    operand->top[row] = pixel < pixels ? window.top : conv->layer.height;
    operand->left[row] = window.left;
    operand->index[row] = window.index;
    if (pixel + 1 < pixels) step_pixel(&at, 1, conv->layer.out_height, conv->layer.out_width);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {}

INLINE bool multiply_tile(const Conv* conv, const Operand* operand, realV* tile, const int row,
                          const int k0, const int depth, global const realV* right,
                          global const realV* ahead) {
  bool worked = false;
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
    worked = true;
    realV before[TILE];
    UNROLL
    for (int e = 0; e < TILE; ++e) before[e] = tile[e];
#if NHWC && STORED_AS_REAL
    global const real* pixels[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) pixels[i] = exists[i] ? conv->src + index[i] : operand->zeros;
    TILE_STEPS(tile, pixels[i][k], right + done * NV, count, ahead + done)
#elif STORED_AS_REAL
    const long step = src_channel_step(conv);
    global const real* pixels[MR];
    UNROLL
    for (int i = 0; i < MR; ++i) pixels[i] = conv->src + (exists[i] ? index[i] : 0);
    TILE_STEPS(tile, pixels[i][k * step], right + done * NV, count, ahead + done)
#else
    const long step = src_channel_step(conv);
    TILE_STEPS(tile, exists[i] ? load_one(conv, index[i] + k * step) : 0.0f, right + done * NV,
               count, ahead + done)
#endif
    // A row in the padding gets its sums back. In NCHW it has read some other pixel. Sorted, its
    // tile depends on the claims, and zero times a non-finite weight must not show that.
    if (SORTED || (!NHWC && STORED_AS_REAL)) {
      UNROLL
      for (int e = 0; e < TILE; ++e) tile[e] = exists[e / NV] ? tile[e] : before[e];
    }
  }
  return worked;
}

#include "multiply/cpu_blocks.h"
