// GEMM's weight gradient on a GPU. A work-group sums one part of the pixels for BM filters by BN
// places in a filter, BK pixels at a time, through two alternating tiles in local memory, each
// [pixel][filter or place]. The windows are lowered as they are fetched. A work-item holds TM by TN
// sums, in 4x4 squares that are spread out so that neighbours read neighbouring vectors.

#define THREADS (BM / TM * (BN / TN))

#include "gradient/parts.h"

#define ACROSS (BN / TN)
#define DOWN (BM / TM)
#define SQUARES (TM * TN / 4)
#define FETCHERS (THREADS / BK)  // of one pixel
#define GRADIENT_LOADS CEIL_DIV(BM / 4, FETCHERS)
#define WINDOW_LOADS CEIL_DIV(BN / 4, FETCHERS)
// In NCHW neighbours fetch neighbouring pixels, and the extra vector spreads those over the banks.
#define GRADIENT_PITCH (BM / 4 + !NHWC)
#define WINDOW_PITCH (BN / 4 + !NHWC)

INLINE real4 fetch_gradient(const Conv* conv, const int index, const int filter) {
  if (filter >= COUT) return 0.0f;
  const int step = dst_channel_step(conv);
  if (NHWC && COUT % 4 == 0) return load_reals(conv->weights + index + filter, true);
  return gather_gradient(conv, index + filter * step, step, COUT % 4 ? COUT - filter : 4);
}

INLINE real4 fetch_window(const Conv* conv, const Window window, const int k) {
  int index;
  if (NHWC && CIN % 4 == 0) {
    const bool exists = locate_tap(conv, window, tap_at(k), channel_at(k), &index);
    return exists && k < DEPTH ? load_lanes(conv, index, true) : 0.0f;
  }
  real lanes[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const bool exists = locate_tap(conv, window, tap_at(k + i), channel_at(k + i), &index);
    lanes[i] = exists && k + i < DEPTH ? load_one(conv, index) : 0.0f;
  }
  return LOAD(lanes);
}

INLINE void add_products(real4* sums, local const real4* gradients, local const real4* windows) {
  real4 values[TN / 4];
  UNROLL
  for (int j = 0; j < TN / 4; ++j) values[j] = windows[j * ACROSS];
  UNROLL
  for (int i = 0; i < TM / 4; ++i) {
    const real4 gradient = gradients[i * DOWN];
    UNROLL
    for (int j = 0; j < TN / 4; ++j) {
      sums[(4 * i + 0) * (TN / 4) + j] += gradient.x * values[j];
      sums[(4 * i + 1) * (TN / 4) + j] += gradient.y * values[j];
      sums[(4 * i + 2) * (TN / 4) + j] += gradient.z * values[j];
      sums[(4 * i + 3) * (TN / 4) + j] += gradient.w * values[j];
    }
  }
}

GROUP_KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local real4 gradient_tiles[2][BK * GRADIENT_PITCH], window_tiles[2][BK * WINDOW_PITCH];

  const uint id = get_local_id(0), columns = CEIL_DIV(DEPTH, BN), rows = CEIL_DIV(COUT, BM);
  const uint block = group_index(), group = block / (columns * rows) % GROUPS;
  const int first_k = block % columns * BN, first_filter = block / columns % rows * BM;
  const Part part = BIND_PART(block / (columns * rows * GROUPS), output_pixels(&conv));
  const int steps = CEIL_DIV(part.end - part.begin, BK);
  const uint own_pixel = NHWC ? id / FETCHERS : id % BK, fetcher = NHWC ? id % FETCHERS : id / BK;
  // Each 32 work-items form an 8 by 4 patch, which reads the fewest distinct vectors.
  const uint wide = ACROSS < 8 ? ACROSS : 8, patches = ACROSS / wide;
  const uint across = id % wide + id / 32 % patches * wide;
  const uint down = id % 32 / wide + id / 32 / patches * (32 / wide);

  real4 sums[SQUARES], next_gradients[GRADIENT_LOADS], next_windows[WINDOW_LOADS];
  volatile real4 totals[SQUARES];  // seldom touched, so kept out of the registers
  const bool is_long = steps > CHUNK / BK;
  CLEAR(sums, SQUARES);
  if (is_long) CLEAR(totals, SQUARES);

  ROLLED
  for (int step = 0; step <= steps; ++step) {
    const int pixel = part.begin + step * BK + own_pixel;
    CLEAR(next_gradients, GRADIENT_LOADS);
    CLEAR(next_windows, WINDOW_LOADS);
    if (pixel < part.end) {
      const int index = gradient_index(&conv, pixel, group * COUT);
      const Window window = window_of(&conv, output_pixel(&conv, pixel), group * CIN);
      UNROLL
      for (int i = 0; i < GRADIENT_LOADS; ++i)
        if (fetcher + i * FETCHERS < BM / 4)
          next_gradients[i] =
              fetch_gradient(&conv, index, first_filter + 4 * (fetcher + i * FETCHERS));
      UNROLL
      for (int i = 0; i < WINDOW_LOADS; ++i)
        if (fetcher + i * FETCHERS < BN / 4)
          next_windows[i] = fetch_window(&conv, window, first_k + 4 * (fetcher + i * FETCHERS));
    }
    if (step > 0) {
      UNROLL
      for (int k = 0; k < BK; ++k)
        add_products(sums, gradient_tiles[~step & 1] + k * GRADIENT_PITCH + down,
                     window_tiles[~step & 1] + k * WINDOW_PITCH + across);
      if (is_long && step % (CHUNK / BK) == 0) {
        UNROLL
        for (int e = 0; e < SQUARES; ++e) CARRY_OVER(real4, totals[e], sums[e])
      }
    }
    UNROLL
    for (int i = 0; i < GRADIENT_LOADS; ++i)
      if (fetcher + i * FETCHERS < BM / 4)
        gradient_tiles[step & 1][own_pixel * GRADIENT_PITCH + fetcher + i * FETCHERS] =
            next_gradients[i];
    UNROLL
    for (int i = 0; i < WINDOW_LOADS; ++i)
      if (fetcher + i * FETCHERS < BN / 4)
        window_tiles[step & 1][own_pixel * WINDOW_PITCH + fetcher + i * FETCHERS] = next_windows[i];
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  UNROLL
  for (int e = 0; e < SQUARES; ++e) {
    const int i = e / (TN / 4), j = e % (TN / 4);
    const int filter = first_filter + 4 * (down + i / 4 * DOWN) + i % 4;
    const int k = first_k + 4 * (across + j * ACROSS);
    if (is_long) sums[e] += totals[e];
    if (filter < COUT && k < DEPTH)
      store_sums(&conv, part, (group * COUT + filter) * DEPTH + k, 1, sums[e],
                 DEPTH % 4 ? DEPTH - k : 4, DEPTH % 4 == 0);
  }
}
