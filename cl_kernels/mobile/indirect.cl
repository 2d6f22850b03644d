// INDIRECT for mobile GPUs, on output pixels `first_row` to `first_row + rows - 1`. A table says
// where each tap of each window starts, so the multiply spends no registers on positions.
//
// workspace: [tap][capacity] indices into the first group's input, or -1 for padding. One work-item
// of `locate_taps` writes one.

#include "mobile/rows.h"

#define TABLE_PARAMETERS \
  , global int *restrict workspace, const int first_row, const int rows, const int capacity
#define MULTIPLY_PARAMETERS TABLE_PARAMETERS, global const src_t* restrict padding
#define BIND_MATRICES {workspace, first_row, rows, capacity, 0, padding, 0}

kernel void locate_taps(CONV_PARAMETERS TABLE_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  const uint id = get_global_id(0), tap = id / capacity, row = id % capacity;
  if (tap >= TAPS) return;
  const Pixel at = output_pixel(conv, first_row + min((int)row, rows - 1));
  int index;
  workspace[id] = locate_tap(conv, window_of(conv, at, 0), tap, 0, &index) ? index : -1;
}

INLINE int4 tap_starts(const Conv* conv, const Matrices* matrices, const Tile tile, const int tap) {
  const int4 starts =
      ((global const int4*)matrices->workspace)[(uint)(tap * matrices->capacity + tile.row) / 4];
  return GROUPS == 1 ? starts
                     : (starts < 0 ? starts : starts + tile.slice * CIN * src_channel_step(conv));
}

#include "mobile/taps.h"
#include "mobile/tiles.h"
