// FFT of arrays on a GPU, for pairs `first` to `first + pairs - 1`. Each stage is a launch and each
// butterfly a work-item, so no size is too large for local memory; the transfers take far longer.
//
// blocks, gains: [pair or kernel][extent.z][extent.y][extent.x]. The rest: see arrays/pairs.h.
// given: the job of the kernels, for which alone `load_pairs` gets `spoilt`, and that of the
// arrays.

#include "arrays/pairs.h"

INLINE uint block_size(const Job* job) { return job->extent.z * job->extent.y * job->extent.x; }

INLINE Triple place_in_block(const Job* job, const uint id) {
  const uint row = id / job->extent.x;
  const Triple at = {row / job->extent.y % job->extent.z, row % job->extent.y, id % job->extent.x};
  return at;
}

INLINE real load_part(const Job* job, global const uchar* src, const Block* block,
                      const Triple at) {
  return load_column(job, src, input_row(job, block, at.z, at.y),
                     block->at.x + at.x - job->before.x);
}

kernel void load_pairs(global const uchar* restrict src, global Complex* restrict blocks,
                       global int* restrict spoilt, global const Job* restrict given,
                       const int first, const int pairs) {
  const Job job = given[!spoilt];
  const uint id = get_global_id(0);
  if (id / block_size(&job) >= pairs) return;
  if (spoilt && id == 0) *spoilt = 0;
  const Pair pair = pair_at(&job, first + id / block_size(&job));
  const Triple at = place_in_block(&job, id);
  blocks[id] = complex_of(load_part(&job, src, &pair.first, at),
                          pair.has_second ? load_part(&job, src, &pair.second, at) : 0.0f);
}

// Along the axis of `size` whose elements are `step` apart, and whose roots start at `first_root`.
kernel void transform(global Complex* restrict blocks, global const real2* restrict roots,
                      const int butterflies, const int radix, const int length, const int size,
                      const int step, const int first_root, const int inverse) {
  const uint id = get_global_id(0);
  if (id >= butterflies) return;
#define STAGE(r) \
  butterfly(blocks + id % step, step, id / step, r, length, size, roots + first_root, inverse)
  SWITCH_ON_RADIX(radix, STAGE)
}

kernel void multiply(global Complex* restrict blocks, global const Complex* restrict gains,
                     global const Job* restrict given, const int first, const int pairs) {
  const Job job = given[1];
  const uint id = get_global_id(0), size = block_size(&job);
  if (id / size >= pairs) return;
  const Complex gain = gains[pair_at(&job, first + id / size).own_kernel * size + id % size];
  const real scale = 1 / (real)size;
  blocks[id] = times_conjugate(blocks[id], complex_of(gain.re * scale, gain.im * scale));
}

INLINE void store_part(const Job* job, global uchar* dst, const Block* block, const Triple at,
                       const real value) {
  const Triple own = outputs_of(job, block);
  if (at.z < own.z && at.y < own.y && at.x < own.x)
    store_vector(job, dst, output_row(job, block, at.z, at.y) + at.x, value, 1);
}

kernel void store_pairs(global const Complex* restrict blocks, global uchar* restrict dst,
                        global int* restrict spoilt, global const Job* restrict given,
                        const int first, const int pairs) {
  const Job job = given[1];
  const uint id = get_global_id(0);
  if (id / block_size(&job) >= pairs) return;
  const Pair pair = pair_at(&job, first + id / block_size(&job));
  const Triple at = place_in_block(&job, id);
  const Complex z = blocks[id];
  store_part(&job, dst, &pair.first, at, z.re);
  if (pair.has_second) store_part(&job, dst, &pair.second, at, z.im);
  if (saw_non_finite(z.re + z.im)) atomic_or(spoilt, 1);
}
