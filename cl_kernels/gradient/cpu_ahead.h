// Prefetching what the next chunk will stage. Each register tile takes a turn, and in each of its
// PIXELS steps asks for a cache line of the input and for some of the output's gradient.

#include "gradient/cpu_staging.h"

#define LINE (LINE_BYTES / (int)sizeof(src_t))
#define STEPS (BLOCK_PANELS * BLOCK_TILES * PIXELS)
#define GRADIENT_LINES CEIL_DIV(NR, LINE* BLOCK_TILES)  // for each step

// `rows` that are `pitch` elements apart, each of some cache `lines`.
typedef struct {
  global const src_t* start;
  int rows, pitch, lines;
} Region;

typedef struct {
  global const src_t* at;
  long step;
} Turn;

INLINE Region region(global const src_t* start, const int rows, const int pitch, const int length) {
  const Region apart = {start, rows, pitch, CEIL_DIV(length, LINE)};
  // One stretch is spread over all the steps, as memory cannot follow a line at each.
  const Region joined = {start, STEPS, CEIL_DIV(rows * length, STEPS), 1};
  return pitch == length ? joined : apart;
}

// The turns that are left over name one line again and again.
INLINE Turn take_turn(const Region region, const uint turn) {
  const int row = turn / region.lines * PIXELS;
  const Turn idle = {region.start, 0};
  const Turn busy = {region.start + (long)row * region.pitch + turn % region.lines * LINE,
                     region.pitch};
  return row < region.rows ? busy : idle;
}

// Under the block's last tap, which is the first to reach a row of the input.
INLINE Region input_ahead(const Conv* conv, const Block block, const int first) {
  const int k = block.rows.end - 1, rows = block.rows.end - block.rows.begin;
  const int channels = NHWC ? min(rows, CIN) : CEIL_DIV(rows, TAPS);
  const int c = max((int)channel_at(k) + 1 - channels, 0);
  const Window window = window_of(conv, output_pixel(conv, first), block.group * CIN);
  int index;
  locate_tap(conv, window, NHWC ? tap_at(k) : TAPS - 1, c, &index);
  if (!NHWC) return region(conv->src + index, channels, src_channel_step(conv), PIXELS * SW);
  if (SW <= KW && channels == SRC_CHANNELS)
    return region(conv->src + index, PIXELS * SW, channels, channels);
  return region(conv->src + index, PIXELS, SW * SRC_CHANNELS, channels);
}

INLINE Region gradient_ahead(const Conv* conv, const Block block, const int first) {
  const int filters = block.filters.end - block.filters.begin;
  global const src_t* start =
      conv->weights + gradient_index(conv, first, block.group * COUT + block.filters.begin);
  return NHWC ? region(start, PIXELS, DST_CHANNELS, filters)
              : region(start, filters, pixels_per_output(conv), PIXELS);
}
