// A work-group's block of BM filters by BN places in a filter, and the storing of a warp's sums:
// M_TILES by N_TILES of 16 filters by 8 places, each four to a lane.

#include "gradient/parts.h"
#include "nvidia/ptx.h"

typedef struct {
  int group, filter, k;
} Block;

#define BLOCKS (GROUPS * CEIL_DIV(COUT, BM) * CEIL_DIV(DEPTH, BN))
INLINE Block block_at(const uint index) {
  const uint columns = CEIL_DIV(DEPTH, BN), rows = CEIL_DIV(COUT, BM);
  const Block block = {index / (columns * rows), index / columns % rows * BM, index % columns * BN};
  return block;
}

INLINE void store_four(const Conv* conv, const Part part, const Block block, const int row,
                       const int column, const float4 sums) {
  const int filter = block.filter + row, k = block.k + column;
  if ((COUT % BM == 0 || filter < COUT) && (DEPTH % BN == 0 || k < DEPTH))
    store_sums(conv, part, (block.group * COUT + filter) * DEPTH + k, 1, sums,
               DEPTH % 4 ? DEPTH - k : 4, DEPTH % 4 == 0);
}

#if FORMAT == HALF_FRAGMENTS
// A lane has two neighbouring places in each tile. Two lanes swap, to have four in every other.
// The tiles of filters are `apart`.
INLINE void store_tiles(const Conv* conv, const Part part, const Block block, const float* sums,
                        const int row, const int column, const int apart, const uint lane) {
  const bool odd = lane % 2;
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) {
    UNROLL
    for (int j = 0; j < N_TILES; j += 2) {
      const float* own = sums + 4 * (r / 2 * N_TILES + j) + r % 2 * 2;
      const float x = as_float(of_lane(as_uint(odd ? own[0] : own[4]), lane ^ 1));
      const float y = as_float(of_lane(as_uint(odd ? own[1] : own[5]), lane ^ 1));
      store_four(conv, part, block, row + r / 2 * apart + r % 2 * 8 + lane / 4,
                 column + 8 * (j + odd) + lane % 4 / 2 * 4,
                 odd ? (float4)(x, y, own[4], own[5]) : (float4)(own[0], own[1], x, y));
    }
  }
}
#else
// Floats are loaded four channels at a time, which go to the same lane of four tiles of places, or
// of the four halves of two tiles of filters.
INLINE void store_tiles(const Conv* conv, const Part part, const Block block, const float* sums,
                        const int row, const int column, const int apart, const uint lane) {
  UNROLL
  for (int r = 0; r < 2 * M_TILES; ++r) {
    UNROLL
    for (int j = 0; j < N_TILES / 2; ++j) {
      const float* own = sums + 4 * (r / 2 * N_TILES + j / 2 * 4) + r % 2 * 2 + j % 2;
      store_four(conv, part, block, row + r / 4 * 2 * apart + lane / 4 * 4 + r % 4,
                 column + j / 2 * 32 + lane % 4 * 8 + j % 2 * 4,
                 (float4)(own[0], own[4], own[8], own[12]));
    }
  }
}
#endif
