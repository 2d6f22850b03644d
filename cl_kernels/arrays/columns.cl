// Direct sums of arrays on a GPU, straight from the input. A work-item takes TALL outputs of a
// column, and for each column of the kernel it slides down one of the input.
//
// weights: [kernel][taps.z][taps.y][taps.x]. The job's stride is 1, and it has no blocks.

#include "arrays/sliding.h"
#include "arrays/stores.h"

// The work-items are numbered [image][z][y / TALL][x], from `first` up to `end`.
SLIDING_KERNEL void correlate_columns(global const SOURCE* restrict src,
                                      global const real* restrict weights,
                                      global uchar* restrict dst, const Job job, const Triple taps,
                                      const int skips_zeros, const int first, const int end) {
  if (get_global_id(0) >= end - first) return;
  const Triple step = {1, TALL, 1};
  const Block block = box_at(job.outputs, step, first + get_global_id(0));
  const int channels = job.channels, left = block.at.x - job.before.x;
  const int pixel = channels == 1 ? left : floor_div(left, channels);
  const int pixels = channels == 1 ? job.size.x : job.size.x / channels;
  src += source_of(&job, block.image) * volume(job.size) + left - pixel * channels;
  weights += kernel_of(&job, block.image) * volume(taps);

  // Each column's sums are added on their own, which keeps rounding from piling up.
  real totals[TALL];
  FOR_EACH(r, TALL) totals[r] = 0.0f;
  ROLLED
  for (int z = 0; z < taps.z; ++z, weights += taps.y * taps.x) {
    const int plane = bordered(block.at.z + z - job.before.z, job.size.z, job.border);
    ROLLED
    for (int x = 0; x < taps.x; ++x) {
      const int column = bordered(pixel + x, pixels, job.border);
      const bool is_constant = plane < 0 || column < 0;
      if (is_constant && job.fill == 0.0f) continue;
      real sums[TALL];
      FOR_EACH(r, TALL) sums[r] = 0.0f;
      const int top = is_constant ? job.size.y : block.at.y - job.before.y;
      slide_down(sums,
                 src + (is_constant ? 0 : plane * job.size.y * job.size.x + column * channels),
                 job.size.x, top, job.size.y, job.border, job.fill, weights + x, taps.x, taps.y,
                 skips_zeros);
      FOR_EACH(r, TALL) totals[r] += sums[r];
    }
  }
  const int index = output_index(&job, &block, 0, 0, 0);
  FOR_EACH(r, TALL) {
    if (r < block.size.y) store_converted(&job, dst, index + r * job.outputs.x, totals[r], 1);
  }
}
