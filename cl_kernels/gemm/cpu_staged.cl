// GEMM for CPUs. Each work-item lowers a block of windows to floats (im2col) in private memory,
// just before multiplying it, so the matrix never leaves the cache and needs no workspace.
//
// The staged block is [pixel][KC] for NHWC and [KC][pixel] for NCHW, as those can be filled by
// whole vectors. Each copy may overhang by a vector; the next one, or the pitch, takes the excess.

#include "common/load.h"
#include "multiply/register_tile.h"

// An odd number of vectors, so that rows do not crowd into a few cache sets.
#define PITCH ((CEIL_DIV(NHWC ? KC : BLOCK_ROWS, VEC) + 1 | 1) * VEC)

typedef struct {
  floatV staged[(NHWC ? BLOCK_ROWS : KC) * PITCH / VEC];
  Pixel first;
  int group, pixels;
} Operand;

#define OPERAND_PARAMETERS
// Rows past the last pixel are multiplied too, and left-over bits could be slow denormals.
#define BIND_OPERAND(operand) \
  for (int i = 0; i < sizeof(operand.staged) / sizeof(floatV); ++i) operand.staged[i] = 0.0f

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  operand->first = output_pixel(conv, first);
  operand->group = group;
  operand->pixels = pixels;
}

#if NHWC
// A run is as much of a window as lies together in memory: a kernel row, or else one tap.
#define RUN_TAPS (GROUPS == 1 && DW == 1 ? KW : 1)
#define RUN (RUN_TAPS * CIN)

// Copies elements `from` to `to - 1` of the run that starts at input pixel (y, x).
INLINE void stage_run(const Conv* conv, float* staged, const int index, const int y, const int x,
                      const int from, const int to) {
  const bool whole = row_inside(conv, y) && x >= 0 && x + RUN_TAPS <= conv->layer.width;
  if (whole && index <= src_size(conv) - ROUND_UP(RUN, VEC) - (KC < DEPTH ? VEC : 0)) {
    for (long e = from; e < to; e += VEC) STORE(load_lanes(conv, index + e, false), staged + e);
    return;
  }
  const int first = clamp(-x, 0, RUN_TAPS) * CIN;
  const int last = row_inside(conv, y) ? clamp(conv->layer.width - x, 0, RUN_TAPS) * CIN : 0;
  ROLLED
  for (int e = from; e < to; e += VEC) {
    const floatV line = e < last ? load_line(conv, index + e, 1, first - e, last - e) : 0.0f;
    STORE(line, staged + e);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {
  const int first_run = KC < DEPTH ? k0 / RUN : 0, end = (KC < DEPTH ? k0 : 0) + depth;
  Pixel at = operand->first;
  for (int row = 0; row < operand->pixels; ++row) {
    const int top = window_top(conv, at.y), left = window_left(conv, at.x);
    for (int run = first_run; run * RUN < end; ++run) {
      const int y = top + run / (KW / RUN_TAPS) * DH, x = left + run % (KW / RUN_TAPS) * DW;
      const int start = run * RUN - (KC < DEPTH ? k0 : 0);
      stage_run(conv, (float*)operand->staged + row * PITCH + start,
                src_index(conv, at.n, operand->group * CIN, y, x), y, x,
                KC % RUN ? max(-start, 0) : 0, KC % RUN ? min(depth - start, RUN) : RUN);
    }
    step_pixel(&at, 1, conv->layer.out_height, conv->layer.out_width);
  }
}
#define STAGED(row, k) staged[(row) * PITCH + (k)]

#else
// Copies `count` channels of up to VEC pixels, whose valid lanes are the same in every channel.
INLINE void stage_channels(const Conv* conv, float* staged, const int index, const int count,
                           const int first, const int last) {
  for (int c = 0; c < count; ++c) {
    const int from = index + c * src_channel_step(conv);
    STORE(first < last ? load_line(conv, from, SW, first, last) : 0.0f, staged + c * PITCH);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {
  // Where output and input line up pixel for pixel, an image is one long row.
  const LayerArguments* layer = &conv->layer;
  const bool flat = TAPS == 1 && SH == 1 && SW == 1 && layer->out_height == layer->height &&
                    layer->out_width == layer->width;
  const int height = flat ? 1 : layer->out_height;
  const int width = flat ? src_channel_step(conv) : layer->out_width;
  for (int k = k0; k < k0 + depth;) {
    const int tap = k / CIN, c = k % CIN, channels = min(CIN - c, k0 + depth - k);
    Pixel at = operand->first;
    if (flat) {
      at.x += at.y * layer->width;
      at.y = 0;
    }
    for (int row = 0; row < operand->pixels;) {
      const int count = min(min(VEC, operand->pixels - row), width - at.x);
      const int y = window_top(conv, at.y) + tap / KW * DH;
      const int x = window_left(conv, at.x) + tap % KW * DW;
      const int last = flat ? count : row_inside(conv, y) ? CEIL_DIV(layer->width - x, SW) : 0;
      stage_channels(conv, (float*)operand->staged + (k - k0) * PITCH + row,
                     src_index(conv, at.n, operand->group * CIN + c, y, x), channels,
                     max(CEIL_DIV(-x, SW), 0), min(last, count));
      row += count;
      step_pixel(&at, count, height, width);
    }
    k += channels;
  }
}
#define STAGED(row, k) staged[(k) * PITCH + (row)]
#endif

INLINE void multiply_tile(const Conv* conv, const Operand* operand, floatV* tile, const long row,
                          const int k0, const int depth, global const floatV* right,
                          global const floatV* ahead) {
  const float* staged = (const float*)operand->staged;
  TILE_STEPS(tile, STAGED(row + i, k), right, depth, ahead)
}

#include "multiply/cpu_blocks.h"
