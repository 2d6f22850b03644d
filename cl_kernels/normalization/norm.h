// What both directions of a normalization share. It computes
//
//   y = activate((x - mean) * scale + bias + residual),  where scale = weight / deviation,
//
// with the mean and the deviation of each image's groups of `group_channels`. For a batch norm the
// whole batch is one image. ACTIVATION is as in common/activation.h, and RESIDUAL says whether
// there is one.
//
// statistics: [images][STATISTICS][channels] floats.
// partials: [images][channels][slabs] pairs of floats.
// mask: with MASKED, a byte for each vector of y. A lane's bit is set where the slope is 1.

#include "common/activation.h"
#include "normalization/sweep.h"

#define MEAN 0
#define INVERSE_DEVIATION 1
#define SCALE 2
#define BIAS 3
#define STATISTICS 4

typedef struct {
  int group_channels;
  float epsilon, momentum, a, b;  // the last two are the activation's
} Norm;

typedef struct {
  floatV mean, scale, bias;
} Affine;

INLINE int statistic_at(const Sweep sweep, const int image, const int which, const int channel) {
  return (image * STATISTICS + which) * sweep.channels + channel;
}

INLINE int partial_at(const Sweep sweep, const int image, const int channel, const int slab) {
  return (image * sweep.channels + channel) * sweep.slabs + slab;
}

INLINE floatV own_statistic(global const float* statistics, const Sweep sweep, const Walk walk,
                            const int which) {
  const int channel = min(walk.channel, sweep.channels - VEC);
  return load_run(statistics, FLOAT32, statistic_at(sweep, walk.image, which, channel));
}

INLINE Affine own_affine(global const float* statistics, const Sweep sweep, const Walk walk) {
  Affine affine;
  affine.mean = own_statistic(statistics, sweep, walk, MEAN);
  affine.scale = own_statistic(statistics, sweep, walk, SCALE);
  affine.bias = own_statistic(statistics, sweep, walk, BIAS);
  return affine;
}

INLINE floatV normalized(const floatV x, const Affine affine) {
  return fma(x - affine.mean, affine.scale, affine.bias);
}

// For an activation of straight pieces, whether its slope at z is 1. At a corner or a NaN this is
// what PyTorch takes it to be.
INLINE intV has_unit_slope(const floatV z, const Norm norm) {
  if (ACTIVATION == LEAKY_RELU) return z > 0.0f;
  return ACTIVATION == RELU ? !(z <= 0.0f) : !((z <= norm.b) | (z >= norm.a));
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
