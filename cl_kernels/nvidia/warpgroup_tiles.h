// The kernel of nvidia/tensor_tiles.h on Hopper's `wgmma`, with the teams of nvidia/teams.h.

#include "nvidia/teams.h"
#if FORMAT == SPLIT_FRAGMENTS || defined(PLANAR)
#define FROM_REGISTERS
#endif
#include "nvidia/registers.h"
#ifdef FROM_REGISTERS
#include "nvidia/from_registers.h"
#endif

#if SWAPPED
#include "nvidia/swapped.h"
#endif

#if WINDOW_MAP
#include "nvidia/window_map.h"
#define COPIERS 1
#define ARRIVALS 1
#else
#define COPIERS WARPGROUP
#define ARRIVALS (COPIERS + 1)  // each copier, and the bulk copy
#define prefetch_window_map()

typedef struct {
  Block block;
  global const uint4* right;
} Copies;

INLINE Copies copies_of(const Conv* conv, const Matrices* matrices, global const float* packed,
                        const uint index) {
  const Block block = block_at(matrices, index);
  const Copies copies = {block, panel_of(packed, block)};
  return copies;
}

INLINE void copy_block(const Conv* conv, const Matrices* matrices, const Copies copies,
                       Ring* ring) {
  const Block block = copies.block;
  const uint id = get_local_id(0) - FIRST_COPIER;
  Row rows[LEFT_PIECES / WARPGROUP];
  find_rows(conv, matrices, block, id, WARPGROUP, rows);
  ROLLED
  for (uint turn = 0; turn < STEPS; ++turn, advance(ring)) {
    const int step = step_at(turn);
    wait_until_free(*ring);
    if (id == 0)
      copy_bulk(stage_of(*ring) + 16 * LEFT_PIECES, copies.right + step * RIGHT_PIECES,
                16 * RIGHT_PIECES, filled(*ring));
    copy_left(conv, matrices, block, id, WARPGROUP, rows, step, stage_of(*ring));
    arrive_with_copies(filled(*ring));
  }
}
#endif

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

INLINE Sums multiply_block(const Conv* conv, const Place place, ConsumerWarp* consumer, Ring* ring,
                           const Held* held) {
  Running running;
  start_steps(conv, &running, place);
  wait_for_turn(consumer);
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
// A tap of fewer channels than a step has leaves out the parts that are all zeros.
#define TAP_PARTS (WINDOW_MAP && CIN < STAGE_DEPTH ? CEIL_DIV(CIN * ELEMENT_BYTES, 32) : PIECES / 2)

INLINE void start_step(float* sums, const ConsumerWarp* consumer, const uint stage) {
  const uint own = consumer->warp / 4 * WGMMA_TILES * 64 * STAGE_BYTES;
  begin_multiplies();
  UNROLL
  for (int tap = 0; tap < STEP_TAPS; ++tap) {
    const uint pixels = stage + tap * DW * STAGE_BYTES;
    const uint weights = stage + 16 * (LEFT_PIECES + tap * RIGHT_PIECES);
    start_parts(sums, (SWAPPED ? weights : pixels) + own, SWAPPED ? pixels : weights, TAP_PARTS);
  }
  commit_multiplies();
}

// One stage's multiply is under way while the next one's starts, so each is freed a step late.
INLINE Sums multiply_block(const Conv* conv, const Place place, ConsumerWarp* consumer, Ring* ring,
                           const Held* held) {
  Sums sums;
  start_sums(conv, &sums, place);
  pin_sums(sums.products);
  wait_for_turn(consumer);
  uint last = 0;
  ROLLED
  for (int step = 0; step < STEPS; ++step, advance(ring)) {
    wait_until_filled(*ring);
    if (!WINDOW_MAP) order_asynchronous_units();
    start_step(sums.products, consumer, stage_of(*ring));
    WAIT_FOR_MULTIPLIES(1);
    if (step > 0) arrive_as_warp(last);
    store_held(held, step, STEPS);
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
  Copies copies = copies_of(&conv, &matrices, packed, group_index());
  reset_ring(ring, ARRIVALS);
  if (id == FIRST_COPIER) prefetch_window_map();
  reset_turns(SHARED_ADDRESS(turns));
  finish_setting_up(sizeof(stages));

  if (id < FIRST_COPIER) {
    take_registers();
    ConsumerWarp consumer = this_consumer(SHARED_ADDRESS(turns));
    pass_stages(&ring, consumer.team * STEPS);
    Held held;
    CLEAR(held.channels, LANE_ROWS);
    ROLLED
    for (uint i = group_index() + consumer.team * group_count(); i < blocks;
         i += TEAMS * group_count()) {
      const Block block = block_at(&matrices, i);
      prefetch_channels(&conv, block, norm_sums);
      const Place place = place_in(&matrices, block, consumer.team, consumer.warp, 0);
      const Sums sums = multiply_block(&conv, place, &consumer, &ring, &held);
      if (i + group_count() >= blocks) let_next_kernel_start();
      store_block(&conv, &matrices, &sums, place, norm_sums, &held);
      pass_stages(&ring, (TEAMS - 1) * STEPS);
    }
    store_held(&held, 0, 1);
  } else {
    give_registers();
    if (id >= FIRST_COPIER + COPIERS) return;
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count()) {
      copy_block(&conv, &matrices, copies, &ring);
      copies = copies_of(&conv, &matrices, packed, i + group_count());
    }
    commit_copies();
    WAIT_FOR_COPIES(0);
  }
}
