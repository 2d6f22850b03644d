// WINOGRAD's part of common/non_finite.h. A tile's pixels, and its outputs, are the bits of a ulong
// with MARK_ROW to a row, so a tap is a shift. An output has the bit of its window's first pixel.
//
// The including file defines the type `Sources`, and for one channel of the tile:
//   ulong2 marks_of(sources, c)   the pixels that pull up, and those that pull down

#include "common/non_finite.h"
#include "winograd/transforms.h"

// A tile with ten points is one row or one column.
#define MARK_ROW (POINTS_H > 8 ? 1 : MAX_POINTS)

typedef VECTOR(ulong) ulongV;
DEFINE_OR_OF_LANES(or_of_lanes, ulong)

// The pixels at which some channel is NaN, pulls up, or pulls down.
typedef struct {
  ulong nan, up, down;
} Marks;

// `transform_input` with zeros for what is not finite, whose pixels come back for each channel.
SELDOM void transform_finite_input(const Conv* conv, const Pixel origin, const int group,
                                   const int c, global realV* to, const long step, ulongV* up,
                                   ulongV* down) {
  const TileInput input = tile_input(conv, origin, group, c);
  *up = *down = 0;
  ROLLED
  for (int i = 0; i < POINTS_H; ++i) {
    realV row[POINTS_W];
    load_tile_row(conv, row, input, i, false);
    intV row_up = 0, row_down = 0;
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) {
      row_up |= pulls_up(row[j]) & 1 << j;
      row_down |= pulls_down(row[j]) & 1 << j;
      row[j] = finite_or_zero(row[j]);
    }
    *up |= CONVERT(ulong, row_up) << i * MARK_ROW;
    *down |= CONVERT(ulong, row_down) << i * MARK_ROW;
    input_phases(row, input_w, POINTS_W, SW);
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) to[(i * POINTS_W + j) * step] = row[j];
  }
  ROLLED
  for (int j = 0; j < POINTS_W; ++j) {
    realV column[POINTS_H];
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) column[i] = to[(i * POINTS_W + j) * step];
    input_phases(column, input_h, POINTS_H, SH);
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) to[(i * POINTS_W + j) * step] = column[i];
  }
}

// The outputs of a tile that lie in the image.
INLINE ulong outputs_of(const Conv* conv, const Pixel origin) {
  const int rows = min(TILE_H, CEIL_DIV(conv->layer.out_height - origin.y, DH));
  const int columns = min(TILE_W, CEIL_DIV(conv->layer.out_width - origin.x, DW));
  if (MAX_POINTS > 8) return (1 << rows * columns) - 1;
  const ulong down = SH == 1 ? 0x0101010101010101UL : 0x0001000100010001UL;
  return (down >> (8 - rows * SH) * 8) * (((1 << columns * SW) - 1) & (SW == 1 ? -1 : 0x55));
}

// The outputs whose windows hold one of `pixels`, among bits that are no outputs.
INLINE ulong reached(const ulong pixels) {
  ulong across = 0, outputs = 0;
  UNROLL
  for (int kx = 0; kx < KW; ++kx) across |= pixels >> kx;
  UNROLL
  for (int ky = 0; ky < KH; ++ky) outputs |= across >> ky * MARK_ROW;
  return outputs;
}

// Adds what `plus` and `minus` become under weights that make `pull` of +Inf.
INLINE void add_pulls(ulongV* up, ulongV* down, const intV pull, const ulong plus,
                      const ulong minus) {
  const ulongV keeps = -CONVERT(ulong, pull & UP), swaps = -CONVERT(ulong, (pull & DOWN) >> 1);
  *up |= (keeps & plus) | (swaps & minus);
  *down |= (keeps & minus) | (swaps & plus);
}

// Overwrites what `transform_output` stored, wherever a window is marked. `pull` is what
// `filter_pull` gives for each lane, or BOTH if that is not known.
SELDOM void mark_outputs(const Conv* conv, const Pixel origin, const int group, const int c,
                         const Marks marks, const Sources* sources, const intV pull) {
  const ulong outputs = outputs_of(conv, origin) & reached(marks.up | marks.down);
  const ulongV mixed = CONVERT(ulong, WHERE(pull == BOTH));
  ulongV up = reached(marks.nan), down = up;
  add_pulls(&up, &down, pull & ~WHERE(pull == BOTH), reached(marks.up), reached(marks.down));
  // Tap by tap, until the outputs that hold only infinities are NaN in every lane.
  ulong open = outputs & or_of_lanes(mixed & ~(up & down));
  ROLLED
  for (int k = 0; k < STACKED && open; ++k) {
    const ulong2 own = marks_of(sources, k);
    if (own.x == own.y || !(reached(own.x ^ own.y) & open)) continue;
    ROLLED
    for (int tap = 0; tap < PLANE_TAPS; ++tap) {
      const ulong2 seen = own >> (tap / KW * MARK_ROW + tap % KW);
      if (!((seen.x | seen.y) & open)) continue;
      real lanes[VEC];
      UNROLL
      for (int i = 0; i < VEC; ++i)
        lanes[i] = stacked_weight(conv, group * COUT + min(c + i, COUT - 1), k, tap);
      const realV weights = LOAD(lanes);
      add_pulls(&up, &down, (~WHERE(weights < 0.0f) & UP) | (~WHERE(weights > 0.0f) & DOWN), seen.x,
                seen.y);
    }
    open &= or_of_lanes(mixed & ~(up & down));
  }
  const Channels channels = channels_from(conv, group * COUT + c);
  ROLLED
  for (ulong left = outputs; left; left &= left - 1) {
    const int bit = 63 - clz(left & -left);
    const intV own = CONVERT(int, (up >> bit & 1) | (down >> bit & 1) << 1);
    const int index =
        dst_index(conv, origin.n, group * COUT + c, origin.y + bit / MARK_ROW / SH * DH,
                  origin.x + bit % MARK_ROW / SW * DW);
    store_channels(conv, index, finish(conv, pulled_sum(own), channels), COUT - c, COUT);
  }
}
