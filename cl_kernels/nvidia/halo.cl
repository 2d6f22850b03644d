// INDIRECT on Hopper's `wgmma` for stride 1 and a border of zeros, in either layout. The windows of
// a block's BM outputs lie in one run of the input's pixels, its patch. That comes to shared memory
// once for `patch_taps` taps and 128 bytes of channels, and each tap picks its rows out of it. A
// tap in the padding picks a row of zeros.
//
// The patches are a ring of `patch_count`, each [patch_rows][128 swizzled bytes], within POOL_ROWS.
// The weights are another, of STAGES. Of the copiers in nvidia/teams.h, one warp has the weights
// and three the patches.
//
// packed: the channels of each tap are padded to whole steps.

#include "common/store.h"

typedef struct {
  int rows;
} Matrices;

INLINE void store_result(const Conv* conv, const Matrices* matrices, const int group,
                         const uint row, const int c, const sumV sums) {
  const uint pixels = pixels_per_output(conv), channel = group * COUT + c;
  const int index = NHWC ? row * DST_X_STEP + channel
                         : (row / pixels * DST_CHANNELS + channel) * pixels + row % pixels;
  const sumV value = finish(conv, sums, channels_from(conv, channel));
  store_channels(conv, index, value, COUT % VEC ? COUT - c : VEC, COUT);
}

#define ROWS_ARE_PIXELS
#define FROM_REGISTERS
#include "nvidia/from_registers.h"
#include "nvidia/prologue.h"

#define CHUNKS CEIL_DIV(CIN, STAGE_DEPTH)
#define MOST_PATCHES 4

// All the patches of this work-group's blocks.
INLINE void copy_patches(const Conv* conv, const Matrices* matrices, const uint taps, const uint id,
                         Ring ring PROLOGUE_PARAMETERS) {
#if PROLOGUE
  // With more than two patches, the next one's copies can start before this one is normalized.
  const bool lags = ring.count > 2;
  Patch waiting = {ring};
  bool is_waiting = false;
#endif
  ROLLED
  for (uint i = group_index(); i < GROUPS * slice_blocks(matrices); i += group_count()) {
    const Block block = block_at(matrices, i);
    const uint start = first_pixel(conv, output_pixel(conv, block.first_row));
    ROLLED
    for (uint c = 0; c < CIN; c += STAGE_DEPTH) {
      ROLLED
      for (uint tap = 0; tap < TAPS; tap += taps, advance(&ring)) {
        const uint first = start + pixels_to_tap(conv, tap);
        wait_until_free(ring);
        copy_patch(conv, block.slice, c, first, id, ring);
#if PROLOGUE
        const Patch patch = {ring, first, block.slice, c};
        commit_copies();
        if (lags) WAIT_FOR_COPIES(1);
        if (!lags) WAIT_FOR_COPIES(0);
        if (is_waiting || !lags)
          normalize_patch(conv, statistics, norm, lags ? waiting : patch, id);
        waiting = patch, is_waiting = lags;
#endif
      }
    }
  }
  commit_copies();
  WAIT_FOR_COPIES(0);
#if PROLOGUE
  if (is_waiting) normalize_patch(conv, statistics, norm, waiting, id);
#endif
}

INLINE void copy_panel(global const uint4* panel, Ring* ring) {
  ROLLED
  for (uint step = 0; step < STEPS; ++step, advance(ring)) {
    wait_until_free(*ring);
    copy_bulk(stage_of(*ring), panel + (step % TAPS * CHUNKS + step / TAPS) * RIGHT_PIECES,
              16 * RIGHT_PIECES, filled(*ring));
  }
}

// The rows that this lane names to `load_fragment`: their windows, whose indices are rows of a
// patch, and their addresses at the next tap, which is the `own_tap`-th of its patch.
typedef struct {
  Window windows[M_TILES];
  uint rows[M_TILES];
  uint own_tap, patch_taps, zeros;
} Picker;

INLINE void aim(const Conv* conv, Picker* picker, const uint tap, const Ring patches) {
  UNROLL
  for (int i = 0; i < M_TILES; ++i) {
    uint y, x;
    const bool exists = find_tap(conv, picker->windows[i], tap, &y, &x);
    const uint row = picker->windows[i].index + pixels_to_tap(conv, picker->own_tap);
    // The zeros are read from the banks that the pixel would have taken.
    picker->rows[i] = (exists ? stage_of(patches) + row * STAGE_BYTES : picker->zeros) +
                      16 * (row % PIECES ^ (uint)get_local_id(0) % 32 / 16);
  }
}

INLINE void find_windows(const Conv* conv, const Block block, const ConsumerWarp* consumer,
                         Picker* picker) {
  const uint first = first_pixel(conv, output_pixel(conv, block.first_row));
  const int row = block.first_row + tile_start(consumer->warp, 0) + get_local_id(0) % 16;
  UNROLL
  for (int i = 0; i < M_TILES; ++i) {
    const Pixel at = output_pixel(conv, min(row + 64 * i, output_pixels(conv) - 1));
    picker->windows[i] = window_of(conv, at, 0);
    picker->windows[i].index = first_pixel(conv, at) - first;
  }
}

// All taps of a step's channels, of which there are `parts` times 32 bytes.
INLINE void multiply_chunk(const Conv* conv, Running* running, Picker* picker, Ring* patches,
                           Ring* panels, const int parts) {
  ROLLED
  for (uint tap = 0; tap < TAPS; ++tap) {
    const Picker now = *picker;
    const Ring patch = *patches, panel = *panels;
    if (now.own_tap == 0) wait_until_filled(patch);
    wait_until_filled(panel);
    multiply_part(running, now.rows, panel, 0, parts);

    const bool ends_patch = now.own_tap + 1 == now.patch_taps;
    picker->own_tap = ends_patch ? 0 : now.own_tap + 1;
    advance_by(patches, ends_patch);
    advance(panels);
    aim(conv, picker, tap + 1 < TAPS ? tap + 1 : 0, *patches);
    UNROLL
    for (int i = 0; i < M_TILES; ++i) __asm__ volatile("" : "+r"(picker->rows[i]));

    finish_step(running, now.rows, panel, parts);
    if (ends_patch) arrive_as_warp(freed(patch));
  }
}

GROUP_KERNEL void multiply(CONV_PARAMETERS, const uint patch_taps, const uint patch_rows,
                           const uint patch_count PROLOGUE_PARAMETERS NORM_SUM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = {output_pixels(&conv)};
  local uint4 stages[STAGES * RIGHT_PIECES + (1 + POOL_ROWS) * PIECES]
      __attribute__((aligned(1024)));
  local ulong signals[2 * (STAGES + MOST_PATCHES)], turns[TEAMS];
  DECLARE_NORM_SUMS(TEAMS);
  const uint zeros = SHARED_ADDRESS(stages + STAGES * RIGHT_PIECES);
  Ring panels = {SHARED_ADDRESS(stages), 16 * RIGHT_PIECES, STAGES, SHARED_ADDRESS(signals)};
  Ring patches = {zeros + STAGE_BYTES, patch_rows * STAGE_BYTES, patch_count,
                  SHARED_ADDRESS(signals + 2 * STAGES)};
  const uint id = get_local_id(0), blocks = GROUPS * slice_blocks(&matrices);
  reset_ring(panels, 1);
  reset_ring(patches, PATCH_COPIERS);
  reset_turns(SHARED_ADDRESS(turns));
  if (id < PIECES) store_piece(zeros + 16 * id, 0);
  finish_setting_up(sizeof(stages));

  if (id < FIRST_COPIER) {
    take_registers();
    ConsumerWarp consumer = this_consumer(SHARED_ADDRESS(turns));
    const uint block_patches = STEPS / patch_taps;
    pass_stages(&panels, consumer.team * STEPS);
    if (TEAMS > 1) pass_stages(&patches, consumer.team * block_patches);
    ROLLED
    for (uint i = group_index() + consumer.team * group_count(); i < blocks;
         i += TEAMS * group_count()) {
      const Block block = block_at(&matrices, i);
      Picker picker = {.patch_taps = patch_taps, .zeros = zeros};
      find_windows(&conv, block, &consumer, &picker);
      aim(&conv, &picker, 0, patches);
      prefetch_channels(&conv, block, norm_sums);
      const Place place = place_in(&matrices, block, consumer.team, consumer.warp, 0);
      Running running;
      start_steps(&conv, &running, place);
      wait_for_turn(&consumer);
      ROLLED
      for (uint chunk = 0; chunk < CIN / STAGE_DEPTH; ++chunk)
        multiply_chunk(&conv, &running, &picker, &patches, &panels, PIECES / 2);
      if (CIN % STAGE_DEPTH) {
        // Or the assembler would wait for each multiply before the next, in both loops.
        finish_multiplies(running.sums.products);
        multiply_chunk(&conv, &running, &picker, &patches, &panels,
                       CEIL_DIV(CIN % STAGE_DEPTH, 2 * PIECE_LENGTH));
      }
      end_turn(&consumer);
      finish_steps(&running);
      store_block(&conv, &matrices, &running.sums, place, norm_sums, 0);
      pass_stages(&panels, (TEAMS - 1) * STEPS);
      if (TEAMS > 1) pass_stages(&patches, block_patches);
    }
  } else {
    give_registers();
    const uint copier = id - FIRST_COPIER;
    if (copier < PATCH_COPIERS)
      copy_patches(&conv, &matrices, patch_taps, copier, patches PROLOGUE_ARGUMENTS);
    if (copier != PATCH_COPIERS) return;
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count())
      copy_panel(panel_of(packed, block_at(&matrices, i)), &panels);
  }
}
