// FFT of arrays on a GPU, for the blocks `first` to `first + count - 1`. Each stage is a launch and
// each butterfly a work-item, so no size is too large for local memory; the transfers take far
// longer. A block is halved along y, or along x if it has one row. See arrays/fft.h.
//
// blocks, spectra: [block or kernel][z][y][x] of complex values.
// jobs: that of the kernels, which `packing` selects, and that of the arrays.

#include "arrays/fft.h"

INLINE uint complex_size(const Job* job) { return volume(job->extent) / 2; }

// Where the real and imaginary parts of a complex value lie in the block, and their twist.
typedef struct {
  Triple re, im;
  int twist;
} Place;

INLINE Place place_in_block(const Job* job, const uint id) {
  const bool flat = job->extent.y == 1;
  const uint height = flat ? 1 : job->extent.y / 2, width = job->extent.x / (flat ? 2 : 1);
  const uint row = id / width;
  const Triple at = {row / height % job->extent.z, row % height, id % width};
  const Place place = {
      at, {at.z, at.y + (flat ? 0 : height), at.x + (flat ? width : 0)}, flat ? at.x : at.y};
  return place;
}

INLINE real load_part(const Job* job, global const uchar* src, const Block* block,
                      const Triple at) {
  return load_column(job, src, input_row(job, block, at.z, at.y),
                     block->at.x + at.x - job->before.x);
}

kernel void load_blocks(global const uchar* restrict src, global Complex* restrict blocks,
                        global int* restrict overflowed, const int packing,
                        global const Job* restrict jobs, global const real2* restrict roots,
                        const int first_twist, const int first, const int count) {
  const Job job = jobs[!packing];
  const uint id = get_global_id(0);
  if (id / complex_size(&job) >= count) return;
  if (packing && id == 0) *overflowed = 0;
  const Block block = block_at(&job, job.step, first + id / complex_size(&job));
  const Place place = place_in_block(&job, id);
  const Complex z =
      complex_of(load_part(&job, src, &block, place.re), load_part(&job, src, &block, place.im));
  blocks[id] = times(z, root_at(roots, first_twist + place.twist));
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

// Where x is not transformed, a kernel's spectrum has one column, which serves all the block's.
kernel void multiply(global Complex* restrict blocks, global const Complex* restrict spectra,
                     global const Job* restrict jobs, const int first, const int count) {
  const Job packing = jobs[0], job = jobs[1];
  const uint id = get_global_id(0), size = complex_size(&job), length = complex_size(&packing);
  if (id / size >= count) return;
  const int own = kernel_of(&job, block_at(&job, job.step, first + id / size).image);
  const Complex gain = spectra[own * length + id % size / (size / length)];
  const real scale = 1 / (real)length;
  blocks[id] = times_conjugate(blocks[id], complex_of(gain.re * scale, gain.im * scale));
}

// A work-item takes every `slots`-th value of a block, before or after the transforms. The values
// are twisted, so it notes upper bounds of the magnitudes.
kernel void measure(global const Complex* restrict blocks, global Magnitudes* restrict magnitudes,
                    const int size, const int slots, const int first, const int count,
                    const int outputs) {
  const uint id = get_global_id(0);
  if (id / slots >= count) return;
  real largest = 0.0f, sum = 0.0f;
  ROLLED
  for (uint i = id % slots; i < size; i += slots) {
    const Complex z = blocks[id / slots * size + i];
    largest = fmax(largest, fabs(z.re) + fabs(z.im));
    sum += fabs(z.re) + fabs(z.im);
  }
  global Magnitudes* own = magnitudes + first * slots + id;
  if (outputs)
    own->output_max = isfinite(sum) ? largest : INFINITY, own->output_min = own->window_min = 0.0f;
  else
    own->input_max = largest, own->input_sum = sum * M_SQRT2_F;
}

INLINE void store_part(const Job* job, global uchar* dst, const Block* block, const Triple at,
                       const real value) {
  if (at.z < block->size.z && at.y < block->size.y && at.x < block->size.x)
    store_converted(job, dst, output_index(job, block, at.z, at.y, at.x), value, 1);
}

kernel void store_blocks(global const Complex* restrict blocks, global uchar* restrict dst,
                         global int* restrict overflowed, global const Job* restrict jobs,
                         global const real2* restrict roots, const int first_twist, const int first,
                         const int count) {
  const Job job = jobs[1];
  const uint id = get_global_id(0);
  if (id / complex_size(&job) >= count) return;
  const Block block = block_at(&job, job.step, first + id / complex_size(&job));
  const Place place = place_in_block(&job, id);
  const Complex z = times_conjugate(blocks[id], root_at(roots, first_twist + place.twist));
  store_part(&job, dst, &block, place.re, z.re);
  store_part(&job, dst, &block, place.im, z.im);
  if (saw_non_finite(z.re + z.im)) atomic_or(overflowed, 1);
}
