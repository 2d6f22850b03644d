// GEMM's weight gradient on NVIDIA's `mma.sync`, for a plain 1x1 layer in 16-bit NCHW. The
// multiply's depth is the pixels, which are neighbours in both operands, so nothing is transposed.
// A work-group sums one part of the pixels for BM filters by BN channels, and each of its warps
// WARP_M by WARP_N of those.
//
// A stage is [BM filters, then BN channels][PIXELS], in swizzled pieces of 16 bytes. A copy takes
// GRAIN pixels, which divides a plane. Pixels past the part's end are zeros. Rows past the last
// filter or channel are never written, as they only reach sums that are never stored.

#define THREADS (32 * (BM / WARP_M) * (BN / WARP_N))
#define M_TILES (WARP_M / 16)
#define N_TILES (WARP_N / 8)
#define SUMS (4 * M_TILES * N_TILES)
#define AHEAD (STAGES - 1)
#define ROW_BYTES (2 * PIXELS)
#define STAGE_BYTES ((BM + BN) * ROW_BYTES)
#define ROW_COPIERS (PIXELS / GRAIN)

#include "gradient/tensor_sums.h"

INLINE uint offset_in_stage(const uint row, const uint byte) {
  return row * ROW_BYTES + (byte ^ row % 8 * 16);
}

// Starts copying this work-item's pixels of `rows` planes, of which the first `wanted` exist.
INLINE void copy_planes(const uint to, global const src_t* from, const uint plane, const int rows,
                        const int wanted, const bool in_part) {
  const uint id = get_local_id(0), pace = THREADS / ROW_COPIERS;
  UNROLL
  for (int first = 0; first < rows; first += pace) {
    const int row = first + id / ROW_COPIERS;
    if (row >= wanted) continue;
    const uint at = to + offset_in_stage(row, id % ROW_COPIERS * 2 * GRAIN);
    if (GRAIN == 8) copy_async(at, from + row * plane, in_part);
    if (GRAIN == 4) copy_pair_async(at, from + row * plane, in_part);
    if (GRAIN == 2) copy_word_async(at, from + row * plane, in_part);
  }
}

INLINE void fill_stage(const Conv* conv, const Part part, const Block block, const int step,
                       const uint stage) {
  const uint first = part.begin + step * PIXELS, plane = pixels_per_output(conv);
  const uint pixel = first + get_local_id(0) % ROW_COPIERS * GRAIN;
  const uint image = pixel / plane, place = pixel % plane;
  if (first < part.end) {
    const uint filter = image * DST_CHANNELS + block.group * COUT + block.filter;
    const uint channel = image * SRC_CHANNELS + block.group * CIN + block.k;
    copy_planes(stage, conv->weights + (filter * plane + place), plane, BM,
                COUT % BM ? min(COUT - block.filter, BM) : BM, pixel < part.end);
    copy_planes(stage + BM * ROW_BYTES, conv->src + (channel * plane + place), plane, BN,
                CIN % BN ? min(CIN - block.k, BN) : BN, pixel < part.end);
  }
  commit_copies();
}

// 16 pixels, from a row's `byte` on. A fragment of 16 channels is the right operand of two tiles.
INLINE void multiply_pixels(float* sums, const uint stage, const uint byte, const uint row,
                            const uint column) {
  const uint lane = get_local_id(0) % 32, own = offset_in_stage(lane % 16, byte + lane / 16 * 16);
  uint4 left[M_TILES];
  UNROLL
  for (int i = 0; i < M_TILES; ++i)
    left[i] = load_fragment(stage + (row + 16 * i) * ROW_BYTES + own);
  UNROLL
  for (int j = 0; j < N_TILES; j += 2) {
    const uint4 right = load_fragment(stage + (BM + column + 8 * j) * ROW_BYTES + own);
    UNROLL
    for (int i = 0; i < M_TILES; ++i) {
      multiply_add(sums + 4 * (i * N_TILES + j), left[i], right.even);
      multiply_add(sums + 4 * (i * N_TILES + j + 1), left[i], right.odd);
    }
  }
}

GROUP_KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uint4 stages[STAGES * STAGE_BYTES / 16] __attribute__((aligned(128)));
  const Part part = BIND_PART(group_index() / BLOCKS, output_pixels(&conv));
  const Block block = block_at(group_index() % BLOCKS);
  const uint id = get_local_id(0), shared = SHARED_ADDRESS(stages);
  const uint row = id / 32 / (BN / WARP_N) * WARP_M, column = id / 32 % (BN / WARP_N) * WARP_N;
  const int steps = CEIL_DIV(part.end - part.begin, PIXELS);
  float sums[SUMS];
  CLEAR(sums, SUMS);
  ROLLED
  for (int step = 0; step < AHEAD; ++step)
    fill_stage(&conv, part, block, step, shared + step * STAGE_BYTES);
  ROLLED
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage < AHEAD ? stage + 1 : 0) {
    WAIT_FOR_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    fill_stage(&conv, part, block, step + AHEAD,
               shared + (stage ? stage - 1 : AHEAD) * STAGE_BYTES);
    UNROLL
    for (int byte = 0; byte < ROW_BYTES; byte += 32)
      multiply_pixels(sums, shared + stage * STAGE_BYTES, byte, row, column);
  }
  store_tiles(&conv, part, block, sums, row, column, 16, id % 32);
}
