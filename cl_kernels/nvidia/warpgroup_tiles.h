// The kernel of nvidia/tensor_tiles.h on Hopper's `wgmma`. A work-group stays for many blocks. Its
// last four warps only copy, and run ahead into the next block while the others store this one. Of
// those, each four multiply 4 * WARP_M rows. With two TEAMS of them the blocks alternate, and one
// team stores while the other multiplies.
//
// The stages are a ring. Each has two signals: `filled` for its copies, and `freed` for the warps
// that read it. A signal tells only this lap from the next, so a team must not look ahead: it waits
// for its `turn`.

#include "nvidia/warpgroup.h"

#define TEAM (BM / WARP_M * 32)
#define FIRST_COPIER (TEAMS * TEAM)
#define THREADS (FIRST_COPIER + WARPGROUP)

// Shared-memory addresses, and a place in the ring. The phase flips with each lap.
typedef struct {
  uint stages, signals, stage, phase;
} Ring;

INLINE uint stage_of(const Ring ring) { return ring.stages + ring.stage * (16 * STAGE_PIECES); }
INLINE uint filled(const Ring ring) { return ring.signals + 8 * ring.stage; }
INLINE uint freed(const Ring ring) { return filled(ring) + 8 * STAGES; }
INLINE uint turn(const Ring ring, const uint team) {
  return ring.signals + 8 * (2 * STAGES + team);
}

INLINE void advance(Ring* ring) {
  if (++ring->stage < STAGES) return;
  ring->stage = 0;
  ring->phase ^= 1;
}

INLINE void pass_blocks(Ring* ring, const uint count) {
  const uint stage = ring->stage + count * STEPS;
  ring->stage = stage % STAGES;
  ring->phase ^= stage / STAGES % 2;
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
                           const uint warp, const uint next_turn, Ring* ring) {
  const uint lane = get_local_id(0) % 32, warpgroup = warp / 4;
  const uint channel = block.slice / PARTS % GROUPS * COUT + block.panel * BN + lane * (BN / 32);
  prefetch_line(conv->bias + min(channel, DST_CHANNELS - 1u));
  Sums sums = {0};
  uint last = 0;
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    wait_for_signal(filled(*ring), ring->phase);
    order_asynchronous_units();
    start_multiply(sums.products, stage_of(*ring) + warpgroup * 4 * WARP_M * STAGE_BYTES,
                   stage_of(*ring) + 16 * LEFT_PIECES);
    WAIT_FOR_MULTIPLIES(1);
    if (step > 0 && lane == 0) arrive(last);
    last = freed(*ring);
  }
  if (TEAMS > 1 && lane == 0) arrive(next_turn);
  finish_multiplies(sums.products);
  if (lane == 0) arrive(last);
  store_sums(conv, matrices, &sums, block.slice,
             block.first_row + warpgroup * 4 * WARP_M + warp % 4 * 16 + lane / 4,
             block.panel * BN + lane % 4 * VEC);
}

GROUP_KERNEL void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  local uint4 stages[STAGES * STAGE_PIECES] __attribute__((aligned(1024)));
  local ulong signals[2 * STAGES + TEAMS];
  Ring ring = {SHARED_ADDRESS(stages), SHARED_ADDRESS(signals), 0, 0};
  const uint id = get_local_id(0), blocks = GROUPS * PARTS * CEIL_DIV(matrices.rows, BM) * PANELS;
  if (id < STAGES) {
    reset_signal(filled(ring) + 8 * id, WARPGROUP + 1);  // each copier, and the bulk copy
    reset_signal(freed(ring) + 8 * id, TEAM / 32);
    if (id < TEAMS) reset_signal(turn(ring, id), TEAM / 32);
    order_asynchronous_units();
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (id < FIRST_COPIER) {
    // The same in all lanes, as the compiler then knows, and so keeps the ring in uniform
    // registers.
    const uint own = of_lane(id, 0), team = own / TEAM;
    pass_blocks(&ring, team);
    uint phase = team == 0;  // the first team's first turn comes at once
    ROLLED
    for (uint i = group_index() + team * group_count(); i < blocks; i += TEAMS * group_count()) {
      if (TEAMS > 1) wait_for_signal(turn(ring, team), phase);
      multiply_block(&conv, &matrices, block_at(&matrices, i), own % TEAM / 32,
                     turn(ring, (team + 1) % TEAMS), &ring);
      pass_blocks(&ring, TEAMS - 1);
      phase ^= 1;
    }
  } else {
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count())
      copy_block(&conv, &matrices, packed, block_at(&matrices, i), id - FIRST_COPIER, &ring);
    commit_copies();
    WAIT_FOR_COPIES(0);
  }
}
