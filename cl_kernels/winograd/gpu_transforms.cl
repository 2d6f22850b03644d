// WINOGRAD's first and last launch on GPUs, for tiles `first` to `first + count - 1`. One work-item
// transforms one channel of one tile, and neighbours take what is neighbouring in the tensor.
//
// inputs, products: matrices as in multiply/gpu_matrix.h, with a slice for each point of a group.
// Their depths are PACK_DEPTH and COUT rounded up to 4.
//
// A channel of a tile that is not finite leaves a `Note`, and NaN in place of its first point. The
// multiply takes that NaN to every filter, which tells the last launch to look for notes, with no
// flag to clear. It spoils the tile's first output alone, and that is worked out again.
// notes: a matrix of depth STACKED, with a slice for each group.

#include "multiply/gpu_matrix.h"
#include "winograd/transforms.h"

typedef struct {
  ulong up, down;
  real first_point;
} Note;

// Those of one tile, `step` apart from one channel to the next.
typedef struct {
  global const real* first_points;
  global const Note* notes;
  size_t step;
} Sources;

INLINE ulong2 marks_of(const Sources* sources, const int c) {
  if (!isnan(sources->first_points[c * sources->step])) return 0;
  global const Note* note = sources->notes + c * sources->step;
  return (ulong2)(note->up, note->down);
}

#include "winograd/marks.h"

typedef struct {
  int group, c, row;
  Pixel origin;
} Job;

INLINE Job own_job(const Conv* conv, const uint channels, const int first, const uint count) {
  const uint id = get_global_id(0), row = (NHWC ? id / channels : id) % count;
  const Job job = {id / channels / count, (NHWC ? id : id / count) % channels, row,
                   tile_origin(pixel_at(first + row, tiles_down(conv), tiles_across(conv)))};
  return job;
}

kernel void transform_inputs(CONV_PARAMETERS, global real* restrict inputs,
                             global Note* restrict notes, const int first, const int count,
                             const int capacity) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(&conv, STACKED, first, count);
  if (job.group >= GROUPS) return;
  global real* to = inputs + matrix_index(job.group * POINTS, job.row, job.c, capacity, PACK_DEPTH);
  if (transform_input(&conv, job.origin, job.group, job.c, to, capacity * PACK_DEPTH)) return;
  ulong up, down;
  transform_finite_input(&conv, job.origin, job.group, job.c, to, capacity * PACK_DEPTH, &up,
                         &down);
  const Note note = {up, down, *to};
  notes[matrix_index(job.group, job.row, job.c, capacity, STACKED)] = note;
  *to = NAN;
}

// Reads notes until NaN has reached all `outputs`.
INLINE Marks merge_channels(const Sources* sources, const ulong outputs) {
  Marks marks = {0, 0, 0};
  ROLLED
  for (int c = 0; c < STACKED; ++c) {
    const ulong2 own = marks_of(sources, c);
    if (!((own.x & ~marks.nan) | (own.y & ~marks.nan))) continue;
    marks.nan |= own.x & own.y;
    marks.up |= own.x;
    marks.down |= own.y;
    if (!(outputs & ~reached(marks.nan))) break;
  }
  return marks;
}

constant real filter_h[] = {FILTER_H}, filter_w[] = {FILTER_W};

// A filter's first point is a multiple of its first tap.
INLINE real first_sum(const Conv* conv, const Sources* sources, const int filter,
                      global const real* products, const long step) {
  real total = 0.0f, sum = 0.0f;
  ROLLED
  for (int c = 0; c < STACKED; ++c) {
    real point = sources->first_points[c * sources->step];
    if (isnan(point)) point = sources->notes[c * sources->step].first_point;
    sum += point * stacked_weight(conv, filter, c, 0);
    if (c % 64 == 63) CARRY_OVER(real, total, sum)
  }
  total = (total + sum) * (filter_h[0] * filter_w[0]);
  ROLLED
  for (int p = 1; p < POINTS; ++p)
    total += output_h[p / POINTS_W] * output_w[p % POINTS_W] * products[p * step];
  return total;
}

kernel void transform_outputs(CONV_PARAMETERS, global const real* restrict products,
                              global const real* restrict inputs, global const Note* restrict notes,
                              const int first, const int count, const int capacity) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(&conv, COUT, first, count);
  if (job.group >= GROUPS) return;
  const int depth = ROUND_UP(COUT, 4), filter = job.group * COUT + job.c;
  global const real* from =
      products + matrix_index(job.group * POINTS, job.row, job.c, capacity, depth);
  if (transform_output(&conv, job.origin, job.group, job.c, from, capacity * depth)) return;

  const Sources sources = {
      inputs + matrix_index(job.group * POINTS, job.row, 0, capacity, PACK_DEPTH),
      notes + matrix_index(job.group, job.row, 0, capacity, STACKED), NHWC ? 1 : capacity};
  const Marks marks = merge_channels(&sources, outputs_of(&conv, job.origin));
  bool sound = marks.up | marks.down;
  if (sound && !(reached(marks.up | marks.down) & 1)) {
    const real sum = first_sum(&conv, &sources, filter, from, capacity * depth);
    const int index = dst_index(&conv, job.origin.n, filter, job.origin.y, job.origin.x);
    store_lanes(&conv, index, finish(&conv, sum, channel_alone(&conv, filter)), 1, false);
    sound = isfinite(sum);
  }
  if (sound)
    mark_outputs(&conv, job.origin, job.group, job.c, marks, &sources, BOTH);
  else
    recompute_tile(&conv, job.origin, filter, 1);
}
