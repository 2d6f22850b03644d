// GEMM's weight gradient on Hopper's `wgmma`, for 16-bit types, whose operands it can read across
// their rows. The last four warps only fill the STAGES of gradient/tensor_stages.h. Of the others,
// each four multiply M_TILES times 64 filters by all BN places.
//
// The stages are a ring. Each has two signals: `filled` for its copies, and `freed` for the warps
// that read it.

#define M_TILES (WARP_M / 16)
#define N_TILES (BN / 8)
#define COPIERS 128
#define FIRST_COPIER (BM / WARP_M * 32)
#define THREADS (FIRST_COPIER + COPIERS)

#include "gradient/tensor_stages.h"
#include "nvidia/warpgroup.h"

// As `describe_operand`, but the leading distance is used: it is that from band to band.
INLINE ulong describe_bands(const uint address) {
  return (address & 0x3ffff) >> 4 | (BAND_BYTES >> 4) << 16 | (1024UL >> 4) << 32 | 1UL << 62;
}

INLINE void start_transposed_multiply(float* sums, const uint left, const uint right) {
  begin_multiplies();
  UNROLL
  for (int pixel = 0; pixel < PIXELS; pixel += 16) {
    UNROLL
    for (int i = 0; i < M_TILES; ++i) {
      ulong a = describe_bands(left) + (i * BAND_BYTES + pixel * 128) / 16;
      ulong b = describe_bands(right) + pixel * 128 / 16;
      __asm__ volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" TEXT(BN) WGMMA_TYPES
                       " {" SUM_OPERANDS "}, %0, %1, 1, 1, 1, 1, 1;"
                       : "+l"(a), "+l"(b), JOIN(SUMS_OF_, BN)(sums + i * BN / 2));
    }
  }
  commit_multiplies();
}

// The phase flips with each lap of the ring.
#define EACH_STEP(steps)                                    \
  ROLLED                                                    \
  for (uint step = 0, stage = 0, phase = 0; step < (steps); \
       ++step, stage = stage + 1 < STAGES ? stage + 1 : 0, phase ^= !stage)

GROUP_KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uchar stages[STAGES * STAGE_BYTES] __attribute__((aligned(1024)));
  local ulong signals[2 * STAGES];
  const uint filled = SHARED_ADDRESS(signals), freed = filled + 8 * STAGES, id = get_local_id(0);
  const Part part = BIND_PART(group_index() / BLOCKS, output_pixels(&conv));
  const Block block = block_at(group_index() % BLOCKS);
  // If a loop might not run at all, the assembler would wait for each multiply before the next.
  const uint steps = (uint)(part.end - part.begin - 1) / PIXELS + 1;
  if (id < STAGES) {
    reset_signal(filled + 8 * id, COPIERS);
    reset_signal(freed + 8 * id, FIRST_COPIER / 32);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (id >= FIRST_COPIER) {
    Copier copier = copier_of(&conv, block, part, id - FIRST_COPIER, 0);
    EACH_STEP(steps) {
      wait_for_signal(freed + 8 * stage, phase ^ 1);  // the first lap passes at once
      fill_stage(&conv, &copier, SHARED_ADDRESS(stages) + stage * STAGE_BYTES);
      arrive_with_copies(filled + 8 * stage);
    }
    commit_copies();
    WAIT_FOR_COPIES(0);
    return;
  }
  // One stage's multiply is under way while the next one's starts, so each is freed a step late.
  const uint band = id / WARPGROUP * M_TILES;
  float sums[M_TILES * BN / 2];
  CLEAR(sums, M_TILES * BN / 2);
  EACH_STEP(steps) {
    const uint start = SHARED_ADDRESS(stages) + stage * STAGE_BYTES;
    wait_for_signal(filled + 8 * stage, phase);
    order_asynchronous_units();
    start_transposed_multiply(sums, start + band * BAND_BYTES, start + WINDOWS_START);
    WAIT_FOR_MULTIPLIES(1);
    if (step > 0 && id % 32 == 0) arrive(freed + 8 * (stage ? stage - 1 : STAGES - 1));
  }
  finish_multiplies(sums);
  store_tiles(&conv, part, block, sums, band * BAND + id % WARPGROUP / 32 * 16, 0, BAND, id % 32);
}
