// One pass of a GPU over a tensor of [images][pixels][channels], in which each work-item keeps to
// one vector of channels of one image.
//
// A work-group of GROUP_SIZE is `columns` vectors wide, and as many rows high as fit. Each image's
// pixels are dealt out in turn to the rows of `slabs` work-groups, so the launch as a whole moves
// through memory in order. What a work-group adds up is its slab's partial result. No sum depends
// on the order in which work-groups run.

#include "network/elements.h"

#define BATCH 4  // pixels whose loads are under way at once

typedef struct {
  int pixels, channels, columns, slabs;
} Sweep;

// A work-item's pixels: `count` of them, `step` elements apart from element `first` on.
typedef struct {
  int image, slab, row, channel, first, step, count;
} Walk;

INLINE int rows_of(const Sweep sweep) { return GROUP_SIZE / sweep.columns; }

// How many pixels fall to `rows` neighbouring rows of the launch, from row `first` on.
INLINE int pixels_of_rows(const Sweep sweep, const int first, const int rows) {
  const int all_rows = sweep.slabs * rows_of(sweep);
  return sweep.pixels / all_rows * rows + clamp(sweep.pixels % all_rows - first, 0, rows);
}

INLINE int pixels_of_slab(const Sweep sweep, const int slab) {
  return pixels_of_rows(sweep, slab * rows_of(sweep), rows_of(sweep));
}

// A pass that goes `backwards` starts with what the pass before it has left in the cache.
INLINE Walk own_walk(const Sweep sweep, const bool backwards) {
  const uint id = get_local_id(0), rows = rows_of(sweep);
  const uint group = backwards ? get_num_groups(0) - 1 - get_group_id(0) : get_group_id(0);
  const uint slices = CEIL_DIV(sweep.channels / VEC, sweep.columns);
  Walk walk;
  walk.image = group / slices / sweep.slabs;
  walk.slab = group / slices % sweep.slabs;
  walk.row = id / sweep.columns;
  walk.channel = (group % slices * sweep.columns + id % sweep.columns) * VEC;
  const int pixel = walk.slab * rows + walk.row;
  const bool has_work = walk.row < rows && walk.channel < sweep.channels;
  walk.count = has_work ? pixels_of_rows(sweep, pixel, 1) : 0;
  const int start = walk.count ? pixel + backwards * (walk.count - 1) * sweep.slabs * rows : 0;
  walk.first = (walk.image * sweep.pixels + start) * sweep.channels + walk.channel;
  walk.step = (backwards ? -1 : 1) * sweep.slabs * rows * sweep.channels;
  return walk;
}

// Past the end this is the last pixel again, so that a batch of loads needs no branch.
INLINE int element_at(const Walk walk, const int number) {
  return walk.first + min(number, walk.count - 1) * walk.step;
}

INLINE void load_batch(floatV* values, global const void* from, const Walk walk, const int done) {
  UNROLL
  for (int i = 0; i < BATCH; ++i) values[i] = load_run(from, TYPE, element_at(walk, done + i));
}

// After a pass the work-items put their vectors in a table of [rows][columns * VEC] floats. Then
// each of the first takes one column of that, and so one channel. This is -1 for the others.
INLINE int channel_to_finish(const Sweep sweep, const Walk walk) {
  const int id = get_local_id(0), channel = walk.channel - id % sweep.columns * VEC + id;
  return id < sweep.columns * VEC && channel < sweep.channels ? channel : -1;
}

INLINE float in_row(local const floatV* table, const Sweep sweep, const int row) {
  return ((local const float*)table)[row * sweep.columns * VEC + get_local_id(0)];
}

INLINE float sum_of_rows(local const floatV* table, const Sweep sweep) {
  float sum = 0.0f;
  _Pragma("unroll 8") for (int row = 0; row < rows_of(sweep); ++row) sum +=
      in_row(table, sweep, row);
  return sum;
}
