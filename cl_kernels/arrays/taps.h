// Sums over a list of taps, from a patch of reals that has the border in place. Each tap lies a
// fixed distance from its output's place in the patch.
//
// taps: `Taps`, then each tap's distance, then a second list for PAIRED and for the probes of
// `repair`, and then the groups of arrays/tiles.h. weights: [kernel][tap], and the second list's.

#include "arrays/arrays.h"

// FUSED may add in any order. IN_ORDER and PAIRED give the bits of a plain C loop; PAIRED's second
// lists give each tap's mirror image and its sign. The two kinds of tiles are in arrays/tiles.h.
enum { FUSED, IN_ORDER, PAIRED, TALL_TILES, FLAT_TILES };

typedef struct {
  Job job;
  int count, order;
  int column_step, groups;  // tiles: from one weight of a column to the next; how many groups
  int probes;
} Taps;
#define DISTANCES(taps) (&(taps)->probes + 1)

// The most products in a row before they move to a total, which keeps rounding from piling up.
#define CHUNK 128

// A tile is RUNS runs of RUN neighbouring vectors.
#define RUNS (CPU ? 2 : 1)
#define RUN (CPU ? 4 : 1)
#define TILE (RUNS * RUN)
#define FOR_TILE(e) \
  UNROLL            \
  for (int e = 0; e < TILE; ++e)
#define AT(e, distance) LOAD(runs[e / RUN] + (distance) + e % RUN * VEC)

INLINE void add_fused(realV* sums, global const real** runs, global const int* distances,
                      global const real* weights, const int first, const int last) {
  ROLLED
  for (int tap = first; tap < last; ++tap) {
    const long distance = distances[tap];
    FOR_TILE(e) sums[e] += weights[tap] * AT(e, distance);
  }
}

INLINE void add_in_order(realV* sums, global const real** runs, global const int* distances,
                         global const real* weights, const int count, const bool paired) {
#pragma OPENCL FP_CONTRACT OFF
  ROLLED
  for (int tap = 0; tap < count; ++tap) {
    const long distance = distances[tap];
    FOR_TILE(e) {
      realV value = AT(e, distance);
      if (paired) value = value + weights[count + tap] * AT(e, distances[count + tap]);
      sums[e] = sums[e] + weights[tap] * value;
    }
  }
}

INLINE void sum_tile(realV* sums, global const real** runs, global const int* distances,
                     global const real* weights, const int count, const int order) {
  FOR_TILE(e) sums[e] = 0.0f;
  if (DOUBLES && order == PAIRED) {
    add_in_order(sums, runs, distances, weights, count, true);
  } else if (DOUBLES && order == IN_ORDER) {
    add_in_order(sums, runs, distances, weights, count, false);
  } else if (count <= CHUNK) {
    add_fused(sums, runs, distances, weights, 0, count);
  } else {
    realV rest[TILE];
    FOR_TILE(e) rest[e] = 0.0f;
    ROLLED
    for (int first = 0; first < count; first += CHUNK) {
      add_fused(rest, runs, distances, weights, first, min(first + CHUNK, count));
      FOR_TILE(e) {
        const realV before = sums[e];
        sums[e] += rest[e];
        rest[e] = isfinite(sums[e]) ? rest[e] - (sums[e] - before) : (realV)0.0f;
      }
    }
  }
}
