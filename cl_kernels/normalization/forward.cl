// The three kernels of a normalization; see normalization/norm.h.
//
// Squares are always taken of the distance from a nearby value, so a large mean cancels nothing.
// A partial result is a mean and the sum of the squared distances from it.

#include "normalization/norm.h"

kernel void find_moments(global float2* restrict partials, global const void* restrict src,
                         const Sweep sweep) {
  local floatV means[GROUP_SIZE], squares[GROUP_SIZE];
  const Walk walk = own_walk(sweep, true);
  floatV centre = 0.0f, square = 0.0f, x[BATCH];
  // Welford's update, by a batch at a time.
  for (int done = 0; done < walk.count; done += BATCH) {
    load_batch(x, src, walk, done);
    if (done == 0) centre = x[0];
    floatV sum = 0.0f, added = 0.0f;
    UNROLL
    for (int i = 0; i < BATCH; ++i) {
      const floatV distance = done + i < walk.count ? x[i] - centre : 0.0f;
      sum += distance;
      added = fma(distance, distance, added);
    }
    const floatV shift = sum * (1.0f / min(done + BATCH, walk.count));
    centre += shift;
    square += fma(-shift, sum, added);
  }
  means[get_local_id(0)] = centre;
  squares[get_local_id(0)] = square;
  barrier(CLK_LOCAL_MEM_FENCE);

  const int channel = channel_to_finish(sweep, walk), rows = rows_of(sweep);
  if (channel < 0) return;
  // The first `longer` rows have one pixel more than the others.
  const int pixels = pixels_of_slab(sweep, walk.slab), each = pixels / rows, longer = pixels % rows;
  const int used = min(rows, pixels);
  const float first = in_row(means, sweep, 0);
  float total = 0.0f, spread = 0.0f;
  _Pragma("unroll 8") for (int row = 0; row < used; ++row) {
    total += (each + (row < longer)) * (in_row(means, sweep, row) - first);
  }
  const float mean = first + total / pixels;
  _Pragma("unroll 8") for (int row = 0; row < used; ++row) {
    const float distance = in_row(means, sweep, row) - mean;
    spread += in_row(squares, sweep, row) + (each + (row < longer)) * distance * distance;
  }
  partials[partial_at(sweep, walk.image, channel, walk.slab)] = (float2)(mean, spread);
}

// The slabs are a sweep's, or runs of `slab_pixels` neighbours if a convolution has left them.
INLINE int pixels_of_partial(const Sweep sweep, const int slab_pixels, const int slab) {
  return slab_pixels ? min(slab_pixels, sweep.pixels - slab * slab_pixels)
                     : pixels_of_slab(sweep, slab);
}

INLINE float shift_of(global const void* shift, const Sweep sweep, const int image,
                      const int channel) {
  return SHIFTED ? load_one(shift, TYPE, image * sweep.channels + channel) : 0.0f;
}

// A work-group has one group of one image. Any pointer after `partials` may be null, and the new
// running statistics may lie where the old ones do.
kernel void find_statistics(global float* restrict statistics,
                            global const float2* restrict partials,
                            global const void* restrict shift, global const float* restrict weight,
                            global const float* restrict bias, global const float* old_mean,
                            global const float* old_variance, global float* new_mean,
                            global float* new_variance, const Sweep sweep, const Norm norm,
                            const int slab_pixels) {
  local float2 shared[GROUP_SIZE];
  const int id = get_local_id(0), size = get_local_size(0);
  const int groups = sweep.channels / norm.group_channels, image = get_group_id(0) / groups;
  const int first = get_group_id(0) % groups * norm.group_channels;
  global const float2* own = partials + partial_at(sweep, image, first, 0);
  const int items = norm.group_channels * sweep.slabs;
  const float count = (float)sweep.pixels * norm.group_channels;
#define PARTIAL_MEAN(i) (own[i].x + shift_of(shift, sweep, image, first + (i) / sweep.slabs))
  const float origin = PARTIAL_MEAN(0);

  float total = 0.0f, spread = 0.0f;
  _Pragma("unroll 4") for (int i = id; i < items; i += size) {
    total += pixels_of_partial(sweep, slab_pixels, i % sweep.slabs) * (PARTIAL_MEAN(i) - origin);
  }
  const float mean = origin + sum_over_team(shared, total, size).x / count;
  _Pragma("unroll 4") for (int i = id; i < items; i += size) {
    const float distance = PARTIAL_MEAN(i) - mean;
    spread +=
        own[i].y + pixels_of_partial(sweep, slab_pixels, i % sweep.slabs) * distance * distance;
  }
  spread = sum_over_team(shared, spread, size).x;

  const float inverse = rsqrt(spread / count + norm.epsilon), kept = 1.0f - norm.momentum;
  for (int c = first + id; c < first + norm.group_channels; c += size) {
    statistics[statistic_at(sweep.channels, image, MEAN, c)] =
        mean - shift_of(shift, sweep, image, c);
    statistics[statistic_at(sweep.channels, image, INVERSE_DEVIATION, c)] = inverse;
    statistics[statistic_at(sweep.channels, image, SCALE, c)] =
        weight ? weight[c] * inverse : inverse;
    statistics[statistic_at(sweep.channels, image, BIAS, c)] = bias ? bias[c] : 0.0f;
    if (!new_mean) continue;
    new_mean[c] = kept * old_mean[c] + norm.momentum * mean;
    new_variance[c] = kept * old_variance[c] + norm.momentum * (spread / (count - 1.0f));
  }
}

INLINE uchar mask_of(const intV truths) {
  int lanes[VEC], bits = 0;
  STORE(truths, lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i) bits |= (lanes[i] != 0) << i;
  return bits;
}

kernel void apply_statistics(global void* restrict dst, global uchar* restrict mask,
                             global const void* restrict src, global const void* restrict residual,
                             global const float* restrict statistics, const Sweep sweep,
                             const Norm norm) {
  const Walk walk = own_walk(sweep, false);
  const Affine affine = own_affine(statistics, sweep, walk);
  floatV x[BATCH], added[BATCH];
  for (int done = 0; done < walk.count; done += BATCH) {
    load_batch(x, src, walk, done);
    if (RESIDUAL) load_batch(added, residual, walk, done);
    UNROLL
    for (int i = 0; i < BATCH; ++i) {
      const int index = element_at(walk, done + i);
      const floatV z = RESIDUAL ? normalized(x[i], affine) + added[i] : normalized(x[i], affine);
      store_run(dst, TYPE, index, after_norm(z, norm));
      if (MASKED) mask[(uint)index / VEC] = mask_of(has_unit_slope(z, norm));
    }
  }
}
