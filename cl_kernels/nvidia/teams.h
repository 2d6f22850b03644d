// How the warps of a work-group that stays for many blocks share the work, on Hopper. The last four
// only copy, and run ahead into the next block while the others store this one. Of those, each four
// multiply 4 * WARP_M rows. With two TEAMS of them the blocks alternate, and one team stores while
// the other multiplies.
//
// Operands pass through rings of stages. Each stage has two signals: `filled` for its copies, and
// `freed` for the warps that read it. A signal tells only this lap from the next, so a team must
// not look ahead: it waits for its turn.

#include "nvidia/blocks.h"
#include "nvidia/pixel_stores.h"
#include "nvidia/warpgroup.h"

#define TEAM (BM / WARP_M * (BN / WARP_N) * 32)
#define FIRST_COPIER (TEAMS * TEAM)
#define THREADS (FIRST_COPIER + WARPGROUP)
#define HALF_OF_SHARED_BYTES (114 * 1024)

// `count` stages of `bytes` each in shared memory, and a place among them. The phase flips with
// each lap.
typedef struct {
  uint start, bytes, count, signals, stage, phase;
} Ring;

INLINE uint stage_of(const Ring ring) { return ring.start + ring.stage * ring.bytes; }
INLINE uint filled(const Ring ring) { return ring.signals + 16 * ring.stage; }
INLINE uint freed(const Ring ring) { return filled(ring) + 8; }

// For all work-items to call. A stage is filled when `copiers` have arrived.
INLINE void reset_ring(Ring ring, const uint copiers) {
  ring.stage = get_local_id(0);
  if (ring.stage >= ring.count) return;
  reset_signal(filled(ring), copiers);
  reset_signal(freed(ring), TEAM / 32);
  order_asynchronous_units();
}

// By one stage or none, without a branch.
INLINE void advance_by(Ring* ring, const uint count) {
  const bool wraps = ring->stage + count == ring->count;
  ring->stage = wraps ? 0 : ring->stage + count;
  ring->phase ^= wraps;
}

INLINE void advance(Ring* ring) { advance_by(ring, 1); }

INLINE void pass_stages(Ring* ring, const uint count) {
  const uint stage = ring->stage + count;
  ring->stage = stage % ring->count;
  ring->phase ^= stage / ring->count % 2;
}

// The first lap passes at once.
INLINE void wait_until_free(const Ring ring) { wait_for_signal(freed(ring), ring.phase ^ 1); }
INLINE void wait_until_filled(const Ring ring) { wait_for_signal(filled(ring), ring.phase); }

// A warp that multiplies: its team, its place in that, and the signals of the turns.
typedef struct {
  uint team, warp, turns, phase;
} ConsumerWarp;

INLINE void reset_turns(const uint turns) {
  if (get_local_id(0) < TEAMS) reset_signal(turns + 8 * get_local_id(0), TEAM / 32);
}

// Ends the setting up of `bytes` of shared memory. If a work-group fills a compute unit, the next
// kernel may be launched at once; see common/early_launch.h.
INLINE void finish_setting_up(const size_t bytes) {
  barrier(CLK_LOCAL_MEM_FENCE);
  wait_for_earlier_kernel();
  if (bytes > HALF_OF_SHARED_BYTES) let_next_kernel_start();
}

INLINE ConsumerWarp this_consumer(const uint turns) {
  // The same in all lanes, as the compiler then knows, and so keeps the rings in uniform registers.
  const uint id = of_lane(get_local_id(0), 0), team = TEAMS > 1 ? id / TEAM : 0;
  // The first team takes its first turn at once.
  const ConsumerWarp consumer = {team, id % TEAM / 32, turns, team == 0};
  return consumer;
}

INLINE void arrive_as_warp(const uint signal) {
  if (get_local_id(0) % 32 == 0) arrive(signal);
}

INLINE void wait_for_turn(ConsumerWarp* consumer) {
  if (TEAMS > 1) wait_for_signal(consumer->turns + 8 * consumer->team, consumer->phase);
  consumer->phase ^= 1;
}

INLINE void end_turn(const ConsumerWarp* consumer) {
  if (TEAMS > 1) arrive_as_warp(consumer->turns + 8 * ((consumer->team + 1) % TEAMS));
}

// Brings to the first-level cache what a block's stores read for each channel.
INLINE void prefetch_channels(const Conv* conv, const Block block, const NormSums next) {
  const uint first = block.slice / PARTS % GROUPS * COUT + block.panel * BN;
  const uint own = min(first + (uint)get_local_id(0) % 32 * (BN / 32), DST_CHANNELS - 1u);
  if (!STARTS_FROM_BIAS) prefetch_line(conv->bias + own);
#if NORM_SUMS == GRADIENT_SUMS
  const uint image = block.first_row / BM / next.slabs, warp = get_local_id(0) / 32;
  prefetch_line(next.statistics + statistic_at(DST_CHANNELS, image, warp % STATISTICS, own));
#endif
}

#if !defined(PLANAR) && !SWAPPED
INLINE void store_block(const Conv* conv, const Matrices* matrices, const Sums* sums,
                        const Place place, const NormSums next, Held* held) {
#if STORES_PIXELS
  store_pixel_rows(conv, sums, place, next, held);
#else
  store_sums(conv, matrices, sums, place.block.slice,
             place.block.first_row + lane_row(place.warp, 0),
             place.block.panel * BN + get_local_id(0) % 4 * VEC);
#endif
}
#endif
