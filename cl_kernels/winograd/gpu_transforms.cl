// WINOGRAD's first and last launch on GPUs, for tiles `first` to `first + count - 1`. One work-item
// transforms one channel of one tile, and neighbours take what is neighbouring in the tensor.
//
// inputs, products: matrices as in multiply/gpu_matrix.h, with a slice for each point of a group.
// Their depths are PACK_DEPTH and COUT rounded up to 4.

#include "multiply/gpu_matrix.h"
#include "winograd/transforms.h"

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

kernel void transform_inputs(CONV_PARAMETERS, global float* restrict inputs, const int first,
                             const int count, const int capacity) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(&conv, CIN, first, count);
  if (job.group >= GROUPS) return;
  transform_input(&conv, job.origin, job.group, job.c,
                  inputs + matrix_index(job.group * POINTS, job.row, job.c, capacity, PACK_DEPTH),
                  capacity * PACK_DEPTH);
}

kernel void transform_outputs(CONV_PARAMETERS, global const float* restrict products,
                              const int first, const int count, const int capacity) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(&conv, COUT, first, count);
  if (job.group >= GROUPS) return;
  const int depth = ROUND_UP(COUT, 4);
  transform_output(&conv, job.origin, job.group, job.c,
                   products + matrix_index(job.group * POINTS, job.row, job.c, capacity, depth),
                   capacity * depth);
}
