// What both directions of a normalization share. It computes
//
//   y = activate((x - mean) * scale + bias + residual),  where scale = weight / deviation,
//
// with the mean and the deviation of each image's groups of `group_channels`. For a batch norm the
// whole batch is one image. The activation is that of normalization/activations.h, and RESIDUAL
// says whether there is one.
//
// shift: with SHIFTED, [images][channels] of TYPE, which is added to x first. The table's means
// have it subtracted, so only the kernel that finds the statistics reads it.
// statistics: see normalization/statistics.h.
// partials: [images][channels][slabs] pairs of floats.
// mask: with MASKED, a byte for each vector of y. A lane's bit is set where the slope is 1.

#define NORM_ACTIVATION ACTIVATION

#include "normalization/activations.h"
#include "normalization/sweep.h"

INLINE int partial_at(const Sweep sweep, const int image, const int channel, const int slab) {
  return (image * sweep.channels + channel) * sweep.slabs + slab;
}

INLINE floatV own_statistic(global const float* statistics, const Sweep sweep, const Walk walk,
                            const int which) {
  const int channel = min(walk.channel, sweep.channels - VEC);
  return statistic_of(statistics, sweep.channels, walk.image, which, channel);
}

INLINE Affine own_affine(global const float* statistics, const Sweep sweep, const Walk walk) {
  return affine_of(statistics, sweep.channels, walk.image, min(walk.channel, sweep.channels - VEC));
}

// The sum over the work-item's team. Teams are aligned runs of a power of two of work-items.
INLINE float2 sum_over_team(local float2* shared, const float2 value, const uint team) {
  const uint id = get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  shared[id] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint apart = team / 2; apart; apart /= 2) {
    if ((id & (team - 1)) < apart) shared[id] += shared[id + apart];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return shared[id & ~(team - 1)];
}
