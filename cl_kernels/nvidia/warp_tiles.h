// The kernel of nvidia/tensor_tiles.h on `mma.sync`. A work-group computes one block, and every
// warp both copies and multiplies.

#define PANEL_MEMORY local
#include "nvidia/fragments.h"

#define THREADS (32 * (BM / WARP_M) * (BN / WARP_N))
#define KEPT_STAGES (STEPS < STAGES ? STEPS : STAGES)
#define AHEAD (STAGES - 1)

// WINOGRAD's transforms look after their own.
#if FORMAT == SPLIT_FRAGMENTS && !defined(TRANSFORMED_OPERANDS)
#include "nvidia/non_finite.h"

// Straight from global memory, as the other warps need not come along.
INLINE bool settle_non_finite(const Conv* conv, const Matrices* matrices, Sums* sums,
                              global const uint4* panel, const Block block, const int first_row,
                              const uint lane) {
  if (!doubt_sums(sums)) return false;
  Row rows[2 * M_TILES];
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r)
    rows[r] = row_at(conv, matrices, block.slice / PARTS, first_row + 8 * r);
  const int first_k = block.slice % PARTS * STEPS * STAGE_DEPTH;
  ROLLED
  for (int k = 0; k < STEPS * STAGE_DEPTH; k += 8, panel += 4 * BN) {
    uint4 left[M_TILES];
    UNROLL
    for (int i = 0; i < M_TILES; ++i) {
      uint words[4];
      UNROLL
      for (int e = 0; e < 4; ++e) {
        global const void* from;
        const bool exists =
            locate_left(conv, matrices, &rows[2 * i + e % 2], first_k + k + e / 2 * 4, &from);
        words[e] = exists ? ((global const uint*)from)[lane % 4] : 0;
      }
      left[i] = (uint4)(words[0], words[1], words[2], words[3]);
    }
    add_non_finite(sums, left, panel + lane);
  }
  return still_unsure(sums);
}
#else
#define settle_non_finite(conv, matrices, sums, panel, block, first_row, lane) false
#endif

GROUP_KERNEL void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS NORM_SUM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  local uint4 stages[KEPT_STAGES * STAGE_PIECES] __attribute__((aligned(1024)));
  DECLARE_NORM_SUMS(1);
  const uint shared = SHARED_ADDRESS(stages);

  const uint id = get_local_id(0), lane = id % 32;
  const Block block = block_at(&matrices, group_index());
  const uint warp_row = id / 32 / (BN / WARP_N) * WARP_M,
             warp_column = id / 32 % (BN / WARP_N) * WARP_N;

  Row rows[LEFT_PIECES / THREADS];
  find_rows(&conv, &matrices, block, id, THREADS, rows);
  global const uint4* right = panel_of(packed, block) + id;

#define START_COPIES(step, stage)                                                              \
  if ((step) < STEPS) {                                                                        \
    const uint to = shared + (stage) * (16 * STAGE_PIECES);                                    \
    copy_left(&conv, &matrices, block, id, THREADS, rows, step, to);                           \
    UNROLL                                                                                     \
    for (int i = 0; i < RIGHT_PIECES; i += THREADS)                                            \
      if (RIGHT_PIECES % THREADS == 0 || i + id < RIGHT_PIECES)                                \
        copy_async(to + 16 * (LEFT_PIECES + i + id), right + (step) * RIGHT_PIECES + i, true); \
  }                                                                                            \
  commit_copies();

  UNROLL
  for (int step = 0; step < AHEAD; ++step) {
    START_COPIES(step, step)
  }
  const Place place = place_in(&matrices, block, 0, warp_row / WARP_M, warp_column);
  Sums sums;
  start_sums(&conv, &sums, place);
#if FLUSHES
#if SUMS > 64
  volatile  // seldom touched, and too many for the registers
#endif
      float totals[SUMS];
  CLEAR(totals, SUMS);
#endif

  ROLLED
  for (int step = 0, stage = 0; step < STEPS; ++step, stage = stage + 1 < STAGES ? stage + 1 : 0) {
    WAIT_FOR_COPIES(AHEAD - 1);
    const int free_stage = stage + AHEAD - (stage + AHEAD < STAGES ? 0 : STAGES);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (int part = 0; part < PIECES / 2; ++part) {
      uint4 left[M_TILES];
      const uint piece = SWIZZLED(warp_row + lane % 16, 2 * part + lane / 16);
      UNROLL
      for (int i = 0; i < M_TILES; ++i)
        left[i] = load_fragment(shared + 16 * (stage * STAGE_PIECES + piece + 16 * i * PIECES));
      const uint tile = (part * BN + warp_column) / 8 / TILES_PER_LOAD;
      multiply_fragments(&sums, left,
                         stages + stage * STAGE_PIECES + LEFT_PIECES + 32 * tile + lane);
      // Behind the first multiplies, working out the addresses costs nothing.
      if (part == 0) {
        START_COPIES(step + AHEAD, free_stage)
      }
    }
#if FLUSHES
    if ((step + 1) % (TENSOR_CHUNK / STAGE_DEPTH) == 0) FLUSH_AS(float, totals, sums.products, SUMS)
#endif
  }
#if FLUSHES
  UNROLL
  for (int e = 0; e < SUMS; ++e) sums.products[e] += totals[e];
#endif

  let_next_kernel_start();
#if STORES_PIXELS
  store_pixel_rows(&conv, &sums, place, norm_sums, 0);
#else
  const int own_row = block.first_row + warp_row + lane / 4;
  const int own_column = block.panel * BN + warp_column + lane % 4 * VEC;
  const bool unsure = settle_non_finite(
      &conv, &matrices, &sums, panel_of(packed, block) + 4 * warp_column, block, own_row, lane);
  store_sums(&conv, &matrices, &sums, block.slice, own_row, own_column);
  if (unsure) repair(&conv, &matrices, &sums, block.slice, own_row, own_column);
#endif
}
