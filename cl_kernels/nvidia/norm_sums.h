// With NORM_SUMS, a block's stores also leave the partial results of the norm that reads them. A
// block is one slab of normalization/norm.h, and `slabs` of them make an image. Each warp sums its
// own rows. The warps' results meet in shared memory, and are combined in a fixed order.
//
// MOMENTS are those of normalization/forward.cl. A warp sums distances from the values of its last
// row, so a large mean cancels nothing. Rows past the end have the values of that row, and so add
// nothing.
//
// GRADIENT_SUMS are those of normalization/backward.cl. The output is then the gradient of the
// norm's result, and `norm_src` is the norm's input, which has the same layout.

#include "nvidia/blocks.h"
// After nvidia/ptx.h, which this uses.
#include "normalization/activations.h"

#define MOMENTS 1
#define GRADIENT_SUMS 2
#ifndef NORM_SUMS
#define NORM_SUMS 0
#endif

#if NORM_SUMS
#define ROW_WARPS (BM / WARP_M)
#define TEAM_SIZE (32 * ROW_WARPS * (BN / WARP_N))
#define NORM_SUM_PARAMETERS                                                                    \
  , global float2 *restrict partials, const uint slabs, global const src_t *restrict norm_src, \
      global const float *restrict norm_statistics, const Norm next_norm
#define DECLARE_NORM_SUMS(teams)                       \
  local float2 warp_results[(teams) * ROW_WARPS * BN]; \
  const NormSums norm_sums = {partials, slabs, norm_src, norm_statistics, next_norm, warp_results}

typedef struct {
  global float2* partials;
  uint slabs;
  global const src_t* src;
  global const float* statistics;
  Norm norm;
  local float2* of_warps;  // [team][warp][channel]
} NormSums;

// How many of a block's first `rows` rows are a warp's.
INLINE int rows_of_warp(const uint warp, const int rows) {
  int count = 0;
  UNROLL
  for (int i = 0; i < M_TILES; ++i) count += clamp(rows - tile_start(warp, i), 0, 16);
  return count;
}

INLINE float float_of_lane(const float value, const uint lane) {
  return as_float(of_lane(as_uint(value), lane));
}

// Eight lanes have a vector of the same channels. This gives each the total of one channel, or if
// the vectors are not `summed`, its own value. Each step trades half of what a lane has left.
INLINE float one_channel(const floatV vector, const bool summed) {
  const uint lane = get_local_id(0) % 32;
  float values[VEC];
  STORE(vector, values);
  UNROLL
  for (int apart = 16; apart >= 4; apart /= 2) {
    const int kept = VEC * apart / 32;
    UNROLL
    for (int i = 0; i < max(kept, 1); ++i) {
      const float low = values[i], high = values[kept + i];
      values[i] = lane & apart ? high : low;
      if (summed) values[i] += float_of_lane(lane & apart ? low : high, lane ^ apart);
    }
  }
  return values[0];
}

// A warp's result for one channel, from a vector of `values` in each row of each lane. The warp has
// `count` rows.
INLINE float2 warp_moments(const floatV* values, const int count) {
  float last[VEC];
  STORE(values[2 * M_TILES - 1], last);
  UNROLL
  for (int e = 0; e < VEC; ++e) last[e] = float_of_lane(last[e], 28 + get_local_id(0) % 4);
  floatV sum = -0.0f, square = -0.0f;
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) {
    const floatV distance = values[r] - LOAD(last);
    sum += distance;
    square = fma(distance, distance, square);
  }
  const float total = one_channel(sum, true), shift = total * quick_reciprocal(max(count, 1));
  return (float2)(one_channel(LOAD(last), false) + shift,
                  fma(-shift, total, one_channel(square, true)));
}

// The same for the gradients. `x` has the norm's input, and a row that is not real is a repeat.
INLINE float2 warp_gradient_sums(const floatV* values, const floatV* x, const bool* is_real,
                                 const Affine affine, const Norm norm) {
  floatV sum = -0.0f, product = -0.0f;
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) {
    const floatV passed = through_activation(values[r], normalized(x[r], affine), norm);
    const floatV g = is_real[r] ? passed : 0.0f;
    sum += g;
    product = fma(g, x[r] - affine.mean, product);
  }
  return (float2)(one_channel(sum, true), one_channel(product, true));
}

// The result for a block's first `rows` rows, from those of its warps, which are BN apart.
INLINE float2 block_result(local const float2* of_warps, const int rows) {
#if NORM_SUMS == GRADIENT_SUMS
  float2 sums = 0.0f;
  UNROLL
  for (int w = 0; w < ROW_WARPS; ++w) sums += of_warps[w * BN];
  return sums;
#else
  const float origin = of_warps[0].x;
  float total = 0.0f, spread = 0.0f;
  UNROLL
  for (int w = 0; w < ROW_WARPS; ++w)
    total += rows_of_warp(w, rows) * (of_warps[w * BN].x - origin);
  const float mean = origin + total * quick_reciprocal(rows);
  UNROLL
  for (int w = 0; w < ROW_WARPS; ++w) {
    const float distance = of_warps[w * BN].x - mean;
    spread += of_warps[w * BN].y + rows_of_warp(w, rows) * distance * distance;
  }
  return (float2)(mean, spread);
#endif
}

// Gives the rows that are not real the values of the warp's first row.
INLINE void repeat_first_row(floatV* values, const bool* is_real) {
  float first[VEC];
  STORE(values[0], first);
  UNROLL
  for (int e = 0; e < VEC; ++e) first[e] = float_of_lane(first[e], get_local_id(0) % 4);
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) values[r] = is_real[r] ? values[r] : LOAD(first);
}

// The moments or sums of a lane's `values`, which start at `channel` of the output and at `column`
// of the block. `x` has the norm's input there.
INLINE void leave_warp_result(const NormSums next, const Place place, floatV* values,
                              const floatV* x, const int channel, const int column) {
  const uint lane = get_local_id(0) % 32, image = place.block.first_row / BM / next.slabs;
  bool is_real[2 * M_TILES];
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) is_real[r] = lane_row(place.warp, r) < place.rows;
  if (WINDOW_MAP && NORM_SUMS == MOMENTS && place.rows < BM) repeat_first_row(values, is_real);
  next.of_warps[(place.team * ROW_WARPS + place.warp) * BN + column + lane * VEC / 32] =
      NORM_SUMS == MOMENTS
          ? warp_moments(values, rows_of_warp(place.warp, place.rows))
          : warp_gradient_sums(values, x, is_real,
                               affine_of(next.statistics, DST_CHANNELS, image, channel), next.norm);
}

INLINE void wait_for_team(const Place place) { wait_for_warps(1 + place.team, TEAM_SIZE); }

// For all the warps of a team to call, once each has left its results.
INLINE void store_block_results(const NormSums next, const Place place) {
  const uint slab = place.block.first_row / BM, image = slab / next.slabs;
  wait_for_team(place);
  ROLLED
  for (int c = get_local_id(0) % TEAM_SIZE; c < place.channels; c += TEAM_SIZE)
    next.partials[(image * DST_CHANNELS + place.first + c) * next.slabs + slab % next.slabs] =
        block_result(next.of_warps + place.team * ROW_WARPS * BN + c, place.rows);
}
#else
typedef int NormSums;
#define NORM_SUM_PARAMETERS
#define DECLARE_NORM_SUMS(teams) const NormSums norm_sums = 0
#endif
