// The three kernels of a normalization's gradients; see normalization/norm.h.
//
// The gradient of y is `dy`, or with TWO_TERMS `dy + dy2`. That of the activation's argument is g,
// which is also the residual's. A partial result is a sum of g, and one of g * (x - mean). Then
//
//   dx = scale * g - offset - slope * (x - mean),
//
// where `corrections`, which is laid out as `statistics` is, has each channel's offset and slope.

#include "normalization/norm.h"

#define OFFSET 0
#define SLOPE 1

// Loads a batch of x, and computes its g.
INLINE void load_gradients(floatV* g, floatV* x, global const void* dy, global const void* dy2,
                           global const void* src, global const uchar* mask, const Walk walk,
                           const int done, const Affine affine, const Norm norm) {
  floatV second[BATCH];
  load_batch(x, src, walk, done);
  load_batch(g, dy, walk, done);
  if (TWO_TERMS) load_batch(second, dy2, walk, done);
  UNROLL
  for (int i = 0; i < BATCH; ++i) {
    if (TWO_TERMS) g[i] += second[i];
    if (MASKED) {
      const intV bits = mask[(uint)element_at(walk, done + i) / VEC];
      g[i] = gated(g[i], (bits & (intV)1 << LANES) != 0, norm);
    } else {
      g[i] = through_activation(g[i], normalized(x[i], affine), norm);
    }
  }
}

kernel void sum_gradients(global float2* restrict partials, global void* restrict d_residual,
                          global const void* restrict dy, global const void* restrict dy2,
                          global const void* restrict src, global const uchar* restrict mask,
                          global const float* restrict statistics, const Sweep sweep,
                          const Norm norm) {
  local floatV sums[GROUP_SIZE], products[GROUP_SIZE];
  const Walk walk = own_walk(sweep, true);
  const Affine affine = own_affine(statistics, sweep, walk);
  floatV sum = 0.0f, product = 0.0f, g[BATCH], x[BATCH];
  for (int done = 0; done < walk.count; done += BATCH) {
    load_gradients(g, x, dy, dy2, src, mask, walk, done, affine, norm);
    UNROLL
    for (int i = 0; i < BATCH; ++i) {
      if (RESIDUAL) store_run(d_residual, TYPE, element_at(walk, done + i), g[i]);
      const floatV term = done + i < walk.count ? g[i] : 0.0f;
      sum += term;
      product = fma(term, x[i] - affine.mean, product);
    }
  }
  sums[get_local_id(0)] = sum;
  products[get_local_id(0)] = product;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int channel = channel_to_finish(sweep, walk);
  if (channel < 0) return;
  partials[partial_at(sweep, walk.image, channel, walk.slab)] =
      (float2)(sum_of_rows(sums, sweep), sum_of_rows(products, sweep));
}

// A work-group has one group of one image, and each `team` of its work-items one channel at a time.
// d_weight and d_bias are [images][channels].
kernel void find_corrections(global float* restrict corrections, global float* restrict d_weight,
                             global float* restrict d_bias, global const float2* restrict partials,
                             global const float* restrict statistics, const Sweep sweep,
                             const Norm norm, const int team) {
  local float2 shared[GROUP_SIZE];
  const int id = get_local_id(0), size = get_local_size(0);
  const int groups = sweep.channels / norm.group_channels, image = get_group_id(0) / groups;
  const int first = get_group_id(0) % groups * norm.group_channels;
  const int end = first + norm.group_channels;
  const float inverse = statistics[statistic_at(sweep.channels, image, INVERSE_DEVIATION, first)];

  float2 scaled = 0.0f;
  for (int start = first; start < end; start += size / team) {
    const int c = min(start + id / team, end - 1);
    float2 sums = 0.0f;
    _Pragma("unroll 4") for (int slab = id % team; slab < sweep.slabs; slab += team) {
      sums += partials[partial_at(sweep, image, c, slab)];
    }
    sums = sum_over_team(shared, sums, team);
    if (id % team == 0 && start + id / team < end) {
      d_bias[image * sweep.channels + c] = sums.x;
      d_weight[image * sweep.channels + c] = sums.y * inverse;
      scaled += statistics[statistic_at(sweep.channels, image, SCALE, c)] * sums;
    }
  }
  scaled = sum_over_team(shared, scaled, size) / ((float)sweep.pixels * norm.group_channels);
  for (int c = first + id; c < end; c += size) {
    corrections[statistic_at(sweep.channels, image, OFFSET, c)] = scaled.x;
    corrections[statistic_at(sweep.channels, image, SLOPE, c)] = scaled.y * inverse * inverse;
  }
}

kernel void apply_corrections(global void* restrict dx, global const void* restrict d_residual,
                              global const void* restrict dy, global const void* restrict dy2,
                              global const void* restrict src,
                              global const float* restrict statistics,
                              global const float* restrict corrections, const Sweep sweep,
                              const Norm norm) {
  const Walk walk = own_walk(sweep, false);
  const Affine affine = own_affine(statistics, sweep, walk);
  const floatV offset = own_statistic(corrections, sweep, walk, OFFSET);
  const floatV slope = own_statistic(corrections, sweep, walk, SLOPE);
  floatV g[BATCH], x[BATCH];
  for (int done = 0; done < walk.count; done += BATCH) {
    if (RESIDUAL) {
      load_batch(x, src, walk, done);
      load_batch(g, d_residual, walk, done);
    } else {
      load_gradients(g, x, dy, dy2, src, 0, walk, done, affine, norm);
    }
    UNROLL
    for (int i = 0; i < BATCH; ++i)
      store_run(dx, TYPE, element_at(walk, done + i),
                affine.scale * g[i] - fma(slope, x[i] - affine.mean, offset));
  }
}
