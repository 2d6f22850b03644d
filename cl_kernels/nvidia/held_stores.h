// A single team has no other to multiply while it stores. So it keeps its last HELD vectors of
// outputs in registers, and stores them during the first steps of its next block.

#include "nvidia/blocks.h"

#ifndef HELD
#define HELD 0
#endif
#define LANE_ROWS (2 * M_TILES)
#define LANE_VECTORS (SUMS / VEC)  // counted through a lane's rows first
#define FIRST_HELD (LANE_VECTORS - HELD)

// For each of a lane's rows, this has where its first vector goes, and the channels from there on.
typedef struct {
  uint4 vectors[HELD ? HELD : 1];
  global dst_t* rows[LANE_ROWS];
  int channels[LANE_ROWS];
} Held;

// Stores the vectors that are due in one of the first `steps` steps. `steps` is compile-time.
INLINE void store_held(const Held* held, const int step, const int steps) {
#if HELD
  global dst_t* rows[LANE_ROWS];
  UNROLL
  for (int r = 0; r < LANE_ROWS; ++r) {
    rows[r] = held->rows[r];
    __asm__ volatile("" : "+l"(rows[r]));  // or each vector's address would get registers
  }
  UNROLL
  for (int i = 0; i < HELD; ++i) {
    const int r = (FIRST_HELD + i) % LANE_ROWS, column = (FIRST_HELD + i) / LANE_ROWS * 4 * VEC;
    const bool exists = (COUT % BN ? column : 0) < held->channels[r];
    store_global_piece(rows[r] + column, held->vectors[i],
                       exists & (step == i * min(steps, HELD) / HELD));
  }
#endif
}
