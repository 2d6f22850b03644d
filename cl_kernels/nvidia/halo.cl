// INDIRECT on Hopper's `wgmma` for stride 1 and a border of zeros, in either layout. The windows of
// a block's BM outputs lie in one run of the input's pixels, its patch. That comes to shared memory
// once for `patch_taps` taps and 128 bytes of channels, and each tap picks its rows out of it. A
// tap in the padding picks a row of zeros.
//
// The patches are a ring of `patch_count`, each [patch_rows][128 swizzled bytes], within POOL_ROWS.
// The weights are another, of STAGES. Of the copiers in nvidia/teams.h, one warp has the weights
// and three the patches. They gather the channels unless those are COPYABLE, in whole pieces.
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

#include "nvidia/from_registers.h"

#define CHUNKS CEIL_DIV(CIN, STAGE_DEPTH)
#define PIECE_LENGTH (16 / ELEMENT_BYTES)
#define PATCH_COPIERS (WARPGROUP - 32)
#define MOST_PATCHES 4
#define GATHERED 32  // channels under way at once: more hide the latency, but take registers

// The pixel, counted over all images, at which an output's window starts. It may be before the
// first, and a later output's is never earlier.
INLINE uint first_pixel(const Conv* conv, const Pixel at) {
  const uint row = src_row(conv, window_front(conv, at.n), window_top(conv, at.y));
  return (image_of(conv, at.n) * src_rows(conv) + row) * conv->layer.width +
         window_left(conv, at.x);
}

INLINE uint pixels_to_tap(const Conv* conv, const uint tap) {
  const uint row = src_row(conv, planes_to_row(tap / KW), rows_to_row(tap / KW));
  return row * conv->layer.width + columns_to_tap(tap);
}

INLINE uint plane_size(const Conv* conv) { return src_rows(conv) * conv->layer.width; }

INLINE global const src_t* pixel_address(const Conv* conv, const uint pixel, const uint channel) {
  const uint plane = plane_size(conv);
  return conv->src + (NHWC ? pixel * SRC_X_STEP + channel
                           : src_index(conv, pixel / plane, channel, 0, pixel % plane));
}

// A step's channels, from `c` on in a group, of the pixels from `first` on. Those that are not in
// the input are picked by no tap.
INLINE void copy_patch(const Conv* conv, const uint group, const uint c, const uint first,
                       const uint id, const Ring ring) {
  const uint count = ring.bytes / STAGE_BYTES, pixels = conv->layer.batch * plane_size(conv);
  const uint left = CIN % STAGE_DEPTH ? CIN - c : STAGE_DEPTH, channel = group * CIN + c;
#if COPYABLE
  const uint own = id % PIECES * PIECE_LENGTH;
  _Pragma("unroll 4") for (uint row = id / PIECES; row < count; row += PATCH_COPIERS / PIECES) {
    copy_async(stage_of(ring) + 16 * SWIZZLED(row, id % PIECES),
               pixel_address(conv, first + row, channel + own), first + row < pixels && own < left);
  }
  arrive_with_copies(filled(ring));
#elif ELEMENT_BYTES == 4
  // A warp takes four channels of eight pixels, which meet in no bank.
  ROLLED
  for (uint row = id / 4; row < count; row += PATCH_COPIERS / 4) {
    global const src_t* from = pixel_address(conv, first + row, channel + id % 4);
    UNROLL
    for (uint piece = 0; piece < PIECES; ++piece, from += 4L * src_channel_step(conv))
      copy_word_async(stage_of(ring) + 16 * SWIZZLED(row, piece) + id % 4 * 4, from,
                      first + row < pixels && 4 * piece + id % 4 < left);
  }
  arrive_with_copies(filled(ring));
#else
  // No asynchronous copy is of only two bytes.
  ROLLED
  for (uint row = id; row < count; row += PATCH_COPIERS) {
    if (first + row >= pixels) continue;
    global const src_t* from = pixel_address(conv, first + row, channel);
    ROLLED
    for (uint own = 0; own < min(left, (uint)STAGE_DEPTH); own += GATHERED) {
      uint words[GATHERED / 2];
      UNROLL
      for (uint i = 0; i < GATHERED; ++i, from += src_channel_step(conv)) {
        const src_t value = i < CIN % GATHERED || own + GATHERED <= left ? *from : 0;
        words[i / 2] = i % 2 ? words[i / 2] | (uint)value << 16 : value;
      }
      UNROLL
      for (uint i = 0; i < GATHERED / PIECE_LENGTH; ++i)
        store_piece(stage_of(ring) + 16 * SWIZZLED(row, own / PIECE_LENGTH + i), vload4(i, words));
    }
  }
  arrive(filled(ring));
#endif
}

INLINE void copy_patches(const Conv* conv, const Block block, const uint taps, const uint id,
                         Ring* ring) {
  const uint first = first_pixel(conv, output_pixel(conv, block.first_row));
  ROLLED
  for (uint c = 0; c < CIN; c += STAGE_DEPTH) {
    ROLLED
    for (uint tap = 0; tap < TAPS; tap += taps, advance(ring)) {
      wait_until_free(*ring);
      copy_patch(conv, block.slice, c, first + pixels_to_tap(conv, tap), id, *ring);
    }
  }
}

INLINE void copy_weights(global const uint4* panel, Ring* ring) {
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
  const int row = block.first_row + first_row_of(consumer) + get_local_id(0) % 16;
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
                           const uint patch_count) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = {output_pixels(&conv)};
  local uint4 stages[STAGES * RIGHT_PIECES + (1 + POOL_ROWS) * PIECES]
      __attribute__((aligned(1024)));
  local ulong signals[2 * (STAGES + MOST_PATCHES)], turns[TEAMS];
  const uint zeros = SHARED_ADDRESS(stages + STAGES * RIGHT_PIECES);
  Ring panels = {SHARED_ADDRESS(stages), 16 * RIGHT_PIECES, STAGES, SHARED_ADDRESS(signals)};
  Ring patches = {zeros + STAGE_BYTES, patch_rows * STAGE_BYTES, patch_count,
                  SHARED_ADDRESS(signals + 2 * STAGES)};
  const uint id = get_local_id(0), blocks = GROUPS * CEIL_DIV(matrices.rows, BM) * PANELS;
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
      prefetch_biases(&conv, block);
      wait_for_turn(&consumer);
      Running running;
      start_steps(&running);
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
      store_block(&conv, &matrices, &running.sums, block, &consumer);
      pass_stages(&panels, (TEAMS - 1) * STEPS);
      if (TEAMS > 1) pass_stages(&patches, block_patches);
    }
  } else {
    give_registers();
    const uint copier = id - FIRST_COPIER;
    ROLLED
    for (uint i = group_index(); i < blocks; i += group_count()) {
      const Block block = block_at(&matrices, i);
      if (copier < PATCH_COPIERS) copy_patches(&conv, block, patch_taps, copier, &patches);
      if (copier == PATCH_COPIERS) copy_weights(panel_of(packed, block), &panels);
    }
    commit_copies();
    WAIT_FOR_COPIES(0);
  }
}
