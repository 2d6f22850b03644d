// The kernel of nvidia/tensor_tiles.h on Hopper's `wgmma`. A work-group stays for many blocks. Its
// last four warps only copy, and run ahead into the next block while the others store this one. Of
// those, each four multiply 64 rows.
//
// The stages are a ring. Each has two signals: `filled` for its copies, and `freed` for the warps
// that read it.

#include "nvidia/warpgroup.h"

#define FIRST_COPIER (BM / 64 * WARPGROUP)
#define THREADS (FIRST_COPIER + WARPGROUP)

// Shared-memory addresses, and a place in the ring. The phase flips with each lap.
typedef struct {
  uint stages, signals, stage, phase;
} Ring;

INLINE uint stage_of(const Ring ring) { return ring.stages + ring.stage * (16 * STAGE_PIECES); }
INLINE uint filled(const Ring ring) { return ring.signals + 8 * ring.stage; }
INLINE uint freed(const Ring ring) { return filled(ring) + 8 * STAGES; }

INLINE void advance(Ring* ring) {
  if (++ring->stage < STAGES) return;
  ring->stage = 0;
  ring->phase ^= 1;
}

INLINE void copy_block(const Conv* conv, const Matrices* matrices, global const float* packed,
                       const Block block, const uint id, Ring* ring) {
  Row rows[LEFT_PIECES / WARPGROUP];
  find_rows(conv, matrices, block, id, WARPGROUP, rows);
  global const uint4* right = panel_of(packed, block);
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    wait_for_signal(freed(*ring), ring->phase ^ 1);  // the first lap passes at once
    if (id == 0)
      copy_bulk(stage_of(*ring) + 16 * LEFT_PIECES, right + step * RIGHT_PIECES, 16 * RIGHT_PIECES,
                filled(*ring));
    copy_left(conv, matrices, block, id, WARPGROUP, rows, step, stage_of(*ring));
    arrive_with_copies(filled(*ring));
  }
}

// One stage's multiply is under way while the next one's starts, so each is freed a step late.
INLINE void multiply_block(const Conv* conv, const Matrices* matrices, const Block block,
                           const uint id, Ring* ring) {
  const uint lane = id % 32;
  Sums sums = {0};
  uint last = 0;
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    wait_for_signal(filled(*ring), ring->phase);
    order_asynchronous_units();
    start_multiply(sums.products, stage_of(*ring) + id / WARPGROUP * 64 * STAGE_BYTES,
                   stage_of(*ring) + 16 * LEFT_PIECES);
    WAIT_FOR_MULTIPLIES(1);
    if (step > 0 && lane == 0) arrive(last);
    last = freed(*ring);
  }
  finish_multiplies(sums.products);
  if (lane == 0) arrive(last);
  store_sums(conv, matrices, &sums, block.slice, block.first_row + id / 32 * WARP_M + lane / 4,
             block.panel * BN + lane % 4 * VEC);
}

GROUP_KERNEL void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  local uint4 stages[STAGES * STAGE_PIECES] __attribute__((aligned(1024)));
  local ulong signals[2 * STAGES];
  Ring ring = {SHARED_ADDRESS(stages), SHARED_ADDRESS(signals), 0, 0};
  const uint id = get_local_id(0), blocks = GROUPS * PARTS * CEIL_DIV(matrices.rows, BM) * PANELS;
  if (id < STAGES) {
    reset_signal(filled(ring) + 8 * id, WARPGROUP + 1);  // each copier, and the bulk copy
    reset_signal(freed(ring) + 8 * id, FIRST_COPIER / 32);
    order_asynchronous_units();
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (id < FIRST_COPIER) {
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count())
      multiply_block(&conv, &matrices, block_at(&matrices, i), id, &ring);
  } else {
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count())
      copy_block(&conv, &matrices, packed, block_at(&matrices, i), id - FIRST_COPIER, &ring);
    commit_copies();
    WAIT_FOR_COPIES(0);
  }
}
