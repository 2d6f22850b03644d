// gradient/strips.h on a GPU. A work-group sums one part of the strips for GROUP_PAIRS by
// GROUP_TILES units. WORKERS work-items share each unit's strips, and add up in local memory.
// Neighbours take what is neighbouring in memory: channels in NHWC, and strips in NCHW.

#define UNITS (GROUP_PAIRS * GROUP_TILES)
#define THREADS (UNITS * WORKERS)

#include "gradient/strips.h"

#define PAIR_BLOCKS CEIL_DIV(PAIRS, GROUP_PAIRS)
#define BLOCKS (PAIR_BLOCKS * CEIL_DIV(TAP_TILES, GROUP_TILES))

INLINE bool find_unit(const uint block, const uint number, Unit* unit) {
  const uint pair = block % PAIR_BLOCKS * GROUP_PAIRS + number % GROUP_PAIRS;
  const uint tile = block / PAIR_BLOCKS * GROUP_TILES + number / GROUP_PAIRS;
  *unit = unit_at(pair, tile);
  return pair < PAIRS && tile < TAP_TILES;
}

GROUP_KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local realV shares[WORKERS * UNITS * TAP_TILE];
  const Part part = BIND_PART(group_index() / BLOCKS, strip_count(&conv));
  const uint id = get_local_id(0), block = group_index() % BLOCKS;
  const uint own = NHWC ? id % UNITS : id / WORKERS, worker = NHWC ? id / UNITS : id % WORKERS;

  realV sums[TAP_TILE];
  volatile realV totals[TAP_TILE];  // seldom touched, so kept out of the registers
  const bool is_long = span > CHUNK / STRIP * WORKERS;
  CLEAR(sums, TAP_TILE);
  if (is_long) CLEAR(totals, TAP_TILE);
  Unit unit;
  const uint end = find_unit(block, own, &unit) ? part.end : 0;
  ROLLED
  for (uint strip = part.begin + worker, done = 1; strip < end; strip += WORKERS, ++done) {
    add_strip(&conv, unit, strip_at(&conv, strip), sums);
    if (is_long && done % (CHUNK / STRIP) == 0) {
      UNROLL
      for (int e = 0; e < TAP_TILE; ++e) CARRY_OVER(realV, totals[e], sums[e])
    }
  }
  UNROLL
  for (int e = 0; e < TAP_TILE; ++e) {
    if (is_long) sums[e] += totals[e];
    shares[(worker * UNITS + own) * TAP_TILE + e] = sums[e];
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  ROLLED
  for (uint e = id; e < UNITS * TAP_TILE; e += THREADS) {
    realV sum = 0.0f;
    for (int w = 0; w < WORKERS; ++w) sum += shares[w * UNITS * TAP_TILE + e];
    if (find_unit(block, e / TAP_TILE, &unit)) store_tap(&conv, part, unit, e % TAP_TILE, sum);
  }
}
