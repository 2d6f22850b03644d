// Copying a chunk of at most PIXELS pixels into a core's cache, as reals, for gradient/cpu.cl.
//
// windows:   NHWC [pixel][WINDOW_PITCH], NCHW [row][WINDOW_PITCH]. A row is a place in a filter.
// gradients: [panel][pixel][NR]

#include "gradient/parts.h"
#include "multiply/register_tile.h"

// An odd number of vectors, which spreads over the cache's sets, with room for one to overhang.
#define WINDOW_PITCH ((CEIL_DIV(NHWC ? BLOCK_ROWS : PIXELS, VEC) + 1 | 1) * VEC)
#define WINDOW_VECTORS ((NHWC ? PIXELS : BLOCK_ROWS) * WINDOW_PITCH / VEC)

// Whether all the taps in a row of the kernel are copied as one run.
#define MERGED (GROUPS == 1 && DW == 1 && !BORDER && CIN % VEC != 0)
#define RUN (MERGED ? KW * CIN : CIN)

typedef struct {
  int group;
  Share rows, filters;  // within the group
} Block;

#if NHWC
// Elements `from` to `from + length` of a run, for `count` pixels of one row of the output.
INLINE void stage_run(const Conv* conv, real* to, const int group, const Pixel at, const int count,
                      const int tap, const int from, const int length) {
  const int z = window_front(conv, at.n) + planes_to_row(tap / KW);
  const int y = window_top(conv, at.y) + rows_to_row(tap / KW);
  const uint row =
      src_index(conv, image_of(conv, at.n), group * CIN + from, src_row(conv, z, y), 0);
  const bool exists = has_row(conv, z, y);
  const int width = conv->layer.width, last_whole = src_size(conv) - ROUND_UP(length, VEC);
  int x = window_left(conv, at.x) + columns_to_tap(tap);
  for (int i = 0; i < count; ++i, x += SW, to += WINDOW_PITCH) {
    const int index = row + (uint)src_column(conv, x) * SRC_CHANNELS;
    const bool whole = MERGED ? x >= 0 && x + KW <= width : has_column(conv, x);
    if (exists && whole && index <= last_whole) {
      if (RUN <= VEC) {
        STORE(load_lanes(conv, index, false), to);
        continue;
      }
      ROLLED
      for (long e = 0; e < length; e += VEC) STORE(load_lanes(conv, index + e, false), to + e);
    } else if (exists && (MERGED || whole)) {
      const int first = MERGED ? clamp(-x, 0, KW) * CIN - from : 0;
      const int last = MERGED ? clamp(width - x, 0, KW) * CIN - from : length;
      ROLLED
      for (int e = 0; e < length; e += VEC)
        STORE(load_line(conv, index + e, 1, first - e, last - e), to + e);
    } else {
      ROLLED
      for (int e = 0; e < length; e += VEC) STORE((realV)0.0f, to + e);
    }
  }
}

// What overhangs a run is overwritten by the next.
INLINE void stage_windows(const Conv* conv, real* windows, const Block block, const Pixel at,
                          const int done, const int count) {
  for (int k = block.rows.begin; k < block.rows.end;) {
    const int from = k % RUN, length = min(RUN - from, block.rows.end - k);
    stage_run(conv, windows + done * WINDOW_PITCH + k - block.rows.begin, block.group, at, count,
              k / RUN * (RUN / CIN), from, length);
    k += length;
  }
}

INLINE void stage_gradients(const Conv* conv, realV* gradients, const Block block, const int first,
                            const int pixels) {
  const int filters = block.filters.end - block.filters.begin;
  for (int i = 0; i < pixels; ++i) {
    const int index = gradient_index(conv, first + i, block.group * COUT + block.filters.begin);
    ROLLED
    for (int panel = 0; panel * NR < filters; ++panel) {
      UNROLL
      for (int j = 0; j < NV; ++j) {
        const int c = panel * NR + j * VEC;
        gradients[(panel * PIXELS + i) * NV + j] =
            COUT % NR ? load_gradient(conv, index + c, filters - c)
                      : load_reals(conv->weights + index + c, false);
      }
    }
  }
}
#else
// Tap by tap, as all the channels of one have the same border.
INLINE void stage_windows(const Conv* conv, real* windows, const Block block, const Pixel at,
                          const int done, const int count) {
  const int step = src_channel_step(conv);
  for (int k0 = block.rows.begin; k0 < min(block.rows.begin + TAPS, block.rows.end); ++k0) {
    const int tap = k0 % TAPS, z = window_front(conv, at.n) + planes_to_row(tap / KW);
    const int y = window_top(conv, at.y) + rows_to_row(tap / KW);
    const int x = window_left(conv, at.x) + columns_to_tap(tap);
    const uint first = src_index(conv, image_of(conv, at.n), block.group * CIN + k0 / TAPS,
                                 src_row(conv, z, y), 0);
    const bool exists = has_row(conv, z, y);
    for (int i = 0; i < count; i += VEC) {
      real* to = windows + (k0 - block.rows.begin) * WINDOW_PITCH + done + i;
      uint row = first;
      ROLLED
      for (int k = k0; k < block.rows.end; k += TAPS, row += step, to += TAPS * WINDOW_PITCH)
        STORE(exists ? load_columns(conv, row, x + i * SW, SW) : 0.0f, to);
    }
  }
}

INLINE void stage_gradients(const Conv* conv, realV* gradients, const Block block, const int first,
                            const int pixels) {
  const int filters = block.filters.end - block.filters.begin, plane = pixels_per_output(conv);
  for (int c = 0; c < ROUND_UP(filters, NR); c += VEC) {
    realV* to = gradients + c / NR * PIXELS * NV + c % NR / VEC;
    for (int done = 0; done < pixels;) {
      const int run = min(pixels - done, plane - (first + done) % plane);
      const int index =
          gradient_index(conv, first + done, block.group * COUT + block.filters.begin);
      for (int i = 0; i < run; i += VEC) {
        realV square[VEC];
        UNROLL
        for (int j = 0; j < VEC; ++j)
          square[j] = load_gradient(conv, index + min(c + j, filters - 1) * plane + i, run - i);
        interleave(square, VEC);
        UNROLL
        for (int j = 0; j < VEC; ++j)
          if (done + i + j < pixels) to[(done + i + j) * NV] = square[j];
      }
      done += run;
    }
  }
}
#endif

INLINE void stage_rows(const Conv* conv, real* windows, const Block block, const int first,
                       const int pixels) {
  Pixel at = output_pixel(conv, first);
  for (int done = 0; done < pixels;) {
    const int count = min(pixels - done, conv->layer.out_width - at.x);
    stage_windows(conv, windows, block, at, done, count);
    step_pixel(&at, count, conv->layer.out_height, conv->layer.out_width);
    done += count;
  }
}
