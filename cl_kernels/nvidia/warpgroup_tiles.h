// The kernel of nvidia/tensor_tiles.h on Hopper's `wgmma`, with the teams of nvidia/teams.h.

#ifndef PRODUCTS
#define PRODUCTS GROUPS  // of whole matrices, in one launch
#endif
#include "nvidia/teams.h"
#if FORMAT == SPLIT_FRAGMENTS || defined(PLANAR)
#define FROM_REGISTERS
#include "nvidia/from_registers.h"
#else
#define give_registers()
#define take_registers()
#endif

INLINE void copy_block(const Conv* conv, const Matrices* matrices, global const float* packed,
                       const Block block, const uint id, Ring* ring) {
  Row rows[LEFT_PIECES / WARPGROUP];
  find_rows(conv, matrices, block, id, WARPGROUP, rows);
  global const uint4* right = panel_of(packed, block);
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    wait_until_free(*ring);
    if (id == 0)
      copy_bulk(stage_of(*ring) + 16 * LEFT_PIECES, right + step * RIGHT_PIECES, 16 * RIGHT_PIECES,
                filled(*ring));
    copy_left(conv, matrices, block, id, WARPGROUP, rows, step, stage_of(*ring));
    arrive_with_copies(filled(*ring));
  }
}

#ifdef FROM_REGISTERS
#ifndef PLANAR
#define STEP_PARTS (PIECES / 2)
// Where the addresses of `load_part` are in a stage.
#define OWN_PLACES M_TILES
INLINE uint own_place(const ConsumerWarp* consumer, const int tile) {
  const uint lane = get_local_id(0) % 32;
  return 16 * SWIZZLED(tile_start(consumer->warp, 0) + lane % 16, lane / 16) +
         tile * 64 * STAGE_BYTES;
}
#endif

INLINE Sums multiply_block(const ConsumerWarp* consumer, Ring* ring) {
  Running running;
  start_steps(&running);
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    uint rows[OWN_PLACES];
    UNROLL
    for (int i = 0; i < OWN_PLACES; ++i) rows[i] = stage_of(*ring) + own_place(consumer, i);
    Ring weights = *ring;
    weights.start += 16 * LEFT_PIECES;
    wait_until_filled(*ring);
    multiply_part(&running, rows, weights, 0, STEP_PARTS);
    finish_step(&running, rows, weights, STEP_PARTS);
  }
  end_turn(consumer);
  finish_steps(&running);
  return running.sums;
}
#else
// One stage's multiply is under way while the next one's starts, so each is freed a step late.
INLINE Sums multiply_block(const ConsumerWarp* consumer, Ring* ring) {
  Sums sums = {0};
  uint last = 0;
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    wait_until_filled(*ring);
    order_asynchronous_units();
    start_multiply(sums.products, stage_of(*ring) + consumer->warp / 4 * 4 * WARP_M * STAGE_BYTES,
                   stage_of(*ring) + 16 * LEFT_PIECES);
    WAIT_FOR_MULTIPLIES(1);
    if (step > 0) arrive_as_warp(last);
    last = freed(*ring);
  }
  end_turn(consumer);
  finish_multiplies(sums.products);
  arrive_as_warp(last);
  return sums;
}
#endif

GROUP_KERNEL void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS NORM_SUM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  local uint4 stages[STAGES * STAGE_PIECES] __attribute__((aligned(1024)));
  local ulong signals[2 * STAGES], turns[TEAMS];
  DECLARE_NORM_SUMS(TEAMS);
  Ring ring = {SHARED_ADDRESS(stages), 16 * STAGE_PIECES, STAGES, SHARED_ADDRESS(signals)};
  const uint id = get_local_id(0), blocks = PRODUCTS * PARTS * slice_blocks(&matrices);
  reset_ring(ring, WARPGROUP + 1);  // each copier, and the bulk copy
  reset_turns(SHARED_ADDRESS(turns));
  finish_setting_up(sizeof(stages));

  if (id < FIRST_COPIER) {
    take_registers();
    ConsumerWarp consumer = this_consumer(SHARED_ADDRESS(turns));
    pass_stages(&ring, consumer.team * STEPS);
    ROLLED
    for (uint i = group_index() + consumer.team * group_count(); i < blocks;
         i += TEAMS * group_count()) {
      wait_for_turn(&consumer);
      const Block block = block_at(&matrices, i);
      prefetch_channels(&conv, block, norm_sums);
      const Sums sums = multiply_block(&consumer, &ring);
      store_block(&conv, &matrices, &sums, block, &consumer, norm_sums);
      pass_stages(&ring, (TEAMS - 1) * STEPS);
    }
  } else {
    give_registers();
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count())
      copy_block(&conv, &matrices, packed, block_at(&matrices, i), id - FIRST_COPIER, &ring);
    commit_copies();
    WAIT_FOR_COPIES(0);
  }
}
