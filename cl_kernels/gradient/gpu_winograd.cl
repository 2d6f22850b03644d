// The first and last launches of WINOGRAD's weight gradient on a GPU; gradient/cpu_winograd.cl has
// the algorithm. One work-item transforms one channel. In between, GEMM's weight gradient sums over
// the tiles, as the pixels of a 1x1 layer in which each point of a group is a group of its own.
//
// inputs: [tile][group][point][STACKED]. gradients: [tile][group][point][COUT].
// sums: [group][point][COUT][STACKED].

#include "gradient/winograd_transforms.h"

typedef struct {
  int tile, group, c;
  Pixel origin;
  int index;  // of its first point
} Job;

INLINE Job own_job(const Conv* conv, const uint channels) {
  const uint id = get_global_id(0), slice = id / channels, tile = slice / GROUPS;
  const Job job = {tile, slice % GROUPS, id % channels,
                   tile_origin(pixel_at(tile, tiles_down(conv), tiles_across(conv))),
                   slice * POINTS * channels + id % channels};
  return job;
}

kernel void transform_inputs(CONV_PARAMETERS, global real* restrict inputs, const int tiles) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(&conv, STACKED);
  if (job.tile < tiles)
    transform_input(&conv, job.origin, job.group, job.c, inputs + job.index, STACKED);
}

kernel void transform_gradients(CONV_PARAMETERS, global real* restrict gradients, const int tiles) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(&conv, COUT);
  if (job.tile < tiles)
    transform_gradient(&conv, job.origin, job.group, job.c, gradients + job.index, COUT);
}

kernel void transform_points(CONV_PARAMETERS, global const real* restrict sums, const int tiles) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), filter = id / STACKED, k = id % STACKED;
  if (filter >= DST_CHANNELS) return;
  const Part whole = {0, 1, 0, 0, tiles};
  real taps[PLANE_TAPS];
  if (!transform_sums(sums + (filter / COUT * POINTS * COUT + filter % COUT) * STACKED + k,
                      COUT * STACKED, taps, 1))
    recompute_taps(&conv, whole, filter, k, taps);
  UNROLL
  for (int tap = 0; tap < PLANE_TAPS; ++tap)
    store_lanes(&conv, weight_index(&conv, filter, k % CIN, k / CIN * PLANE_TAPS + tap), taps[tap],
                1, false);
}
