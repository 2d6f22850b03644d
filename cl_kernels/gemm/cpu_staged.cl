// GEMM for CPUs. Each work-item lowers a block of windows to reals (im2col) in private memory,
// just before multiplying it, so the matrix never leaves the cache and needs no workspace.
//
// The staged block is [pixel][KC] for NHWC and [KC][pixel] for NCHW, as those can be filled by
// whole vectors. Each copy may overhang by a vector; the next one, or the pitch, takes the excess.

#include "common/load.h"
#include "multiply/register_tile.h"

// An odd number of vectors, so that rows do not crowd into a few cache sets.
#define PITCH ((CEIL_DIV(NHWC ? KC : BLOCK_ROWS, VEC) + 1 | 1) * VEC)

typedef struct {
  realV staged[(NHWC ? BLOCK_ROWS : KC) * PITCH / VEC];
  int first, group, pixels;
} Operand;

#define OPERAND_PARAMETERS
// Rows past the last pixel are multiplied too, and left-over bits could be slow denormals.
#define BIND_OPERAND(operand) \
  for (int i = 0; i < sizeof(operand.staged) / sizeof(realV); ++i) operand.staged[i] = 0.0f

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  operand->first = first;
  operand->group = group;
  operand->pixels = pixels;
}

#if NHWC
// A run is as much of a window as lies together in memory: a kernel row, or else one tap.
#ifdef ANY_CHANNELS
#define RUN_TAPS 1
#else
#define RUN_TAPS (SRC_PITCH == CIN && DW == 1 ? KW : 1)
#endif
#define RUN (RUN_TAPS * CIN)

// Copies elements `from` to `to - 1` of the run that starts at `index`, in column `x`.
INLINE void stage_run(const Conv* conv, real* staged, const int index, const bool exists,
                      const int x, const int from, const int to) {
  const bool whole = exists && x >= 0 && x + RUN_TAPS <= conv->layer.width;
  if (whole && index <= src_size(conv) - ROUND_UP(RUN, VEC) - (KC < DEPTH ? VEC : 0)) {
    for (long e = from; e < to; e += VEC) STORE(load_lanes(conv, index + e, false), staged + e);
    return;
  }
  if (BORDER) {
    ROLLED
    for (int e = from, count; e < to; e += count) {
      const int tap = e / CIN, moved = (src_column(conv, x + tap) - x - tap) * SRC_X_STEP;
      count = min(VEC, (tap + 1) * CIN - e);
      STORE(load_line(conv, (uint)index + moved + e, 1, 0, count), staged + e);
    }
    return;
  }
  const int first = clamp(-x, 0, RUN_TAPS) * CIN;
  const int last = exists ? clamp(conv->layer.width - x, 0, RUN_TAPS) * CIN : 0;
  ROLLED
  for (int e = from; e < to; e += VEC) {
    const realV line = e < last ? load_line(conv, index + e, 1, first - e, last - e) : 0.0f;
    STORE(line, staged + e);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {
  const int first_run = KC < DEPTH ? k0 / RUN : 0, end = (KC < DEPTH ? k0 : 0) + depth;
  Pixel at = output_pixel(conv, operand->first);
  for (int row = 0; row < operand->pixels; ++row) {
    const int image = image_of(conv, at.n), front = window_front(conv, at.n);
    const int top = window_top(conv, at.y), left = window_left(conv, at.x);
    for (int run = first_run; run * RUN < end; ++run) {
      const int z = front + planes_to_row(run / (KW / RUN_TAPS));
      const int y = top + rows_to_row(run / (KW / RUN_TAPS)), x = left + run % (KW / RUN_TAPS) * DW;
      const int start = run * RUN - (KC < DEPTH ? k0 : 0);
      stage_run(conv, (real*)operand->staged + row * PITCH + start,
                src_index(conv, image, operand->group * CIN, src_row(conv, z, y), x),
                has_row(conv, z, y), x, KC % RUN ? max(-start, 0) : 0,
                KC % RUN ? min(depth - start, RUN) : RUN);
    }
    step_pixel(&at, 1, conv->layer.out_height, conv->layer.out_width);
  }
}
#define STAGED(row, k) staged[(row) * PITCH + (k)]

#else
// Copies `count` channels of up to VEC pixels, whose valid lanes are the same in every channel.
INLINE void stage_channels(const Conv* conv, real* staged, const int index, const int count,
                           const int first, const int last) {
  for (int c = 0; c < count; ++c) {
    const int from = index + c * src_channel_step(conv);
    STORE(first < last ? load_line(conv, from, SW, first, last) : 0.0f, staged + c * PITCH);
  }
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {
  // Where output and input line up pixel for pixel, an image is one long row.
  const LayerArguments* layer = &conv->layer;
  const bool flat = TAPS * SD * SH * SW == 1 && layer->out_planes == layer->planes &&
                    layer->out_height == layer->height && layer->out_width == layer->width &&
                    !(layer->pad_front | layer->pad_top | layer->pad_left);
  const int height = flat ? 1 : layer->out_height;
  const int width = flat ? src_channel_step(conv) : layer->out_width;
  const Pixel first = pixel_at(operand->first, height, width);
  for (int k = k0; k < k0 + depth;) {
    const int tap = k / CIN, c = k % CIN, channels = min(CIN - c, k0 + depth - k);
    Pixel at = first;
    for (int row = 0; row < operand->pixels;) {
      const int count = min(min(VEC, operand->pixels - row), width - at.x);
      const int z = flat ? 0 : window_front(conv, at.n) + planes_to_row(tap / KW);
      const int y = window_top(conv, at.y) + rows_to_row(tap / KW);
      const int x = window_left(conv, at.x) + columns_to_tap(tap);
      const int last = flat ? count : has_row(conv, z, y) ? CEIL_DIV(layer->width - x, SW) : 0;
      const int start = src_index(conv, flat ? at.n : image_of(conv, at.n),
                                  operand->group * CIN + c, src_row(conv, z, y), 0);
      real* staged = (real*)operand->staged + (k - k0) * PITCH + row;
      if (BORDER && (x < 0 || last < count)) {
        for (int i = 0; i < channels; ++i)
          STORE(load_columns(conv, start + i * src_channel_step(conv), x, SW), staged + i * PITCH);
      } else {
        stage_channels(conv, staged, (uint)start + x, channels, max(CEIL_DIV(-x, SW), 0),
                       min(last, count));
      }
      row += count;
      step_pixel(&at, count, height, width);
    }
    k += channels;
  }
}
#define STAGED(row, k) staged[(k) * PITCH + (row)]
#endif

INLINE bool multiply_tile(const Conv* conv, const Operand* operand, realV* tile, const long row,
                          const int k0, const int depth, global const realV* right,
                          global const realV* ahead) {
  const real* staged = (const real*)operand->staged;
  TILE_STEPS(tile, STAGED(row + i, k), right, depth, ahead)
  return true;
}

#include "multiply/cpu_blocks.h"
