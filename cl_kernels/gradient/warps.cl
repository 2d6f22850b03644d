// GEMM's weight gradient on NVIDIA's `mma.sync`. Each warp both fills the STAGES of
// gradient/tensor_stages.h and multiplies WARP_M filters by WARP_N places. The multiply's depth is
// the pixels, so both operands are read across their rows in shared memory.
//
// With SPLIT_FRAGMENTS both are split as they are read; see multiply/panel_formats.h.

#define THREADS (32 * (BM / WARP_M) * (BN / WARP_N))
#define COPIERS THREADS
#define M_TILES (WARP_M / 16)
#define N_TILES (WARP_N / 8)
#define SUMS (4 * M_TILES * N_TILES)
#define AHEAD (STAGES - 1)
#define SPLIT_CHUNK 256  // tensor cores round their sums towards zero, so the error grows fast

#include "gradient/tensor_stages.h"

#if FORMAT == HALF_FRAGMENTS
#define PIXELS_AT_ONCE 16

INLINE void multiply_pixels(float* sums, local const uchar* pixels, const uint row,
                            const uint column, const uint lane, const bool split) {
  uint4 left[M_TILES];
  UNROLL
  for (int i = 0; i < M_TILES; ++i)
    left[i] = load_transposed_fragment(
        SHARED_ADDRESS(pixels) +
        piece_offset(lane % 8 + lane / 16 * 8, row / 8 + 2 * i + lane / 8 % 2));
  UNROLL
  for (int j = 0; j < N_TILES; j += 2) {
    const uint4 right =
        load_transposed_fragment(SHARED_ADDRESS(pixels) + WINDOWS_START +
                                 piece_offset(lane % 16, column / 8 + j + lane / 16));
    UNROLL
    for (int i = 0; i < M_TILES; ++i) {
      multiply_add(sums + 4 * (i * N_TILES + j), left[i], right.lo);
      multiply_add(sums + 4 * (i * N_TILES + j + 1), left[i], right.hi);
    }
  }
}
#else
#define PIXELS_AT_ONCE 8

// Four channels of a lane's two pixels, as [channel][pixel].
INLINE void load_channel_pairs(float* to, local const uchar* pixels, const uint channel,
                               const uint lane) {
  UNROLL
  for (int p = 0; p < 2; ++p) {
    const float4 four = *(local const float4*)(pixels + channel / BAND * BAND_BYTES +
                                               piece_offset(lane % 4 * 2 + p, lane / 4));
    to[p] = four.x, to[2 + p] = four.y, to[4 + p] = four.z, to[6 + p] = four.w;
  }
}

// TF32 drops a float's low bits. Growing it by half their worth first, on average, takes out the
// bias, and unlike adding to its bits leaves a NaN what it is.
INLINE uint for_tf32(const float value) { return as_uint(value * (1 + 0x1.7p-12f)); }

INLINE void multiply_pixels(float* sums, local const uchar* pixels, const uint row,
                            const uint column, const uint lane, const bool split) {
  uint high[4 * M_TILES], pairs[4 * M_TILES];
  UNROLL
  for (int i = 0; i < M_TILES; i += 2) {
    float values[8];
    load_channel_pairs(values, pixels + i / 2 * BAND_BYTES, row, lane);
    UNROLL
    for (int e = 0; e < 8; ++e) {
      const uint own = split ? (as_uint(values[e]) + 0x1000) & 0xffffe000u : for_tf32(values[e]);
      high[4 * i + e] = own;
      pairs[4 * i + e] = bf16_pair(values[e], values[e] - as_float(own));
    }
  }
  UNROLL
  for (int j = 0; j < N_TILES; j += 4) {
    float values[8];
    uint own[8], own_pairs[8];
    load_channel_pairs(values, pixels + WINDOWS_START + j / 4 * BAND_BYTES, column, lane);
    UNROLL
    for (int e = 0; e < 8; ++e) {
      own[e] = split ? as_uint(values[e]) & 0xffffe000u : for_tf32(values[e]);
      own_pairs[e] = bf16_pair(values[e] - as_float(own[e]), as_float(own[e]));
    }
    UNROLL
    for (int e = 0; e < 4 * M_TILES; ++e)
      multiply_add(sums + 4 * (e % M_TILES * N_TILES + j + e / M_TILES),
                   vload4(e % M_TILES, high).xzyw, vload2(e / M_TILES, own));
    UNROLL
    for (int e = 0; e < 4 * M_TILES; ++e)
      if (split)
        multiply_add_bf16(sums + 4 * (e % M_TILES * N_TILES + j + e / M_TILES),
                          vload4(e % M_TILES, pairs).xzyw, vload2(e / M_TILES, own_pairs));
  }
}
#endif

// Leaves the sums in `totals` if they are `split`, and otherwise in `sums`.
INLINE void multiply_part(const Conv* conv, Copier copier, const int steps, local uchar* stages,
                          const uint row, const uint column, float* sums, float* totals,
                          const bool split) {
  CLEAR(sums, SUMS);
  ROLLED
  for (int step = 0; step < AHEAD; ++step) {
    if (step < steps) fill_stage(conv, &copier, SHARED_ADDRESS(stages) + step * STAGE_BYTES);
    commit_copies();
  }
  ROLLED
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage < AHEAD ? stage + 1 : 0) {
    WAIT_FOR_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel += PIXELS_AT_ONCE) {
      multiply_pixels(sums, stages + stage * STAGE_BYTES + pixel * 128, row, column, copier.id % 32,
                      split);
      if (pixel) continue;
      // Behind the first multiplies, working out the addresses costs least.
      if (step + AHEAD < steps)
        fill_stage(conv, &copier,
                   SHARED_ADDRESS(stages) + (stage ? stage - 1 : AHEAD) * STAGE_BYTES);
      commit_copies();
    }
    if (split && ((step + 1) % (SPLIT_CHUNK / PIXELS) == 0 || step + 1 == steps)) {
      UNROLL
      for (int e = 0; e < SUMS; ++e) totals[e] += sums[e], sums[e] = 0.0f;
    }
  }
}

GROUP_KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uchar stages[STAGES * STAGE_BYTES] __attribute__((aligned(1024)));
  local int4 places[WINDOWS_COPIED ? 1 : BN];
  const Part part = BIND_PART(group_index() / BLOCKS, output_pixels(&conv));
  const Block block = block_at(group_index() % BLOCKS);
  const uint id = get_local_id(0);
  const uint row = id / 32 / (BN / WARP_N) * WARP_M, column = id / 32 % (BN / WARP_N) * WARP_N;
  const int steps = CEIL_DIV(part.end - part.begin, PIXELS);
  const Copier copier = copier_of(&conv, block, part, id, places);
#if !WINDOWS_COPIED
  list_places(&conv, block, id, places);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  float sums[SUMS];
#if FORMAT == SPLIT_FRAGMENTS
  // Splitting an infinity leaves NaN, whatever the true product. So a work-group with a sum that is
  // not finite goes over its part again in plain TF32, which has those right.
  local uint doubted;
  float totals[SUMS], probe = 0.0f;
  CLEAR(totals, SUMS);
  if (id == 0) doubted = false;
  if (COUT % BM || DEPTH % BN) {  // or what is never written might raise the doubt
    ROLLED
    for (int i = id; i < STAGES * STAGE_BYTES / 16; i += THREADS) ((local uint4*)stages)[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  multiply_part(&conv, copier, steps, stages, row, column, sums, totals, true);
  UNROLL
  for (int e = 0; e < SUMS; ++e) probe += totals[e];
  if (!isfinite(probe)) doubted = true;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (doubted) {
    multiply_part(&conv, copier, steps, stages, row, column, sums, totals, false);
    UNROLL
    for (int e = 0; e < SUMS; ++e)
      if (!isfinite(totals[e])) totals[e] = sums[e];
  }
  store_tiles(&conv, part, block, totals, row, column, 16, id % 32);
#else
  multiply_part(&conv, copier, steps, stages, row, column, sums, sums, false);
  store_tiles(&conv, part, block, sums, row, column, 16, id % 32);
#endif
}
