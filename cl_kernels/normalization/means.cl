// Each slab's sum of each channel over its pixels, divided by `divisor`.
//
// src: [images][pixels][channels], of TYPE. dst: [images][slabs][channels], of DST_TYPE.

#include "normalization/sweep.h"

kernel void sum_pixels(global void* restrict dst, global const void* restrict src,
                       const Sweep sweep, const float divisor) {
  local floatV sums[GROUP_SIZE];
  const Walk walk = own_walk(sweep, true);
  floatV sum = 0.0f, x[BATCH];
  for (int done = 0; done < walk.count; done += BATCH) {
    load_batch(x, src, walk, done);
    UNROLL
    for (int i = 0; i < BATCH; ++i) sum += done + i < walk.count ? x[i] : 0.0f;
  }
  sums[get_local_id(0)] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int channel = channel_to_finish(sweep, walk);
  if (channel < 0) return;
  const int index = (walk.image * sweep.slabs + walk.slab) * sweep.channels + channel;
  store_one(dst, DST_TYPE, index, sum_of_rows(sums, sweep) / divisor);
}
