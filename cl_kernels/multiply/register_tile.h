// The innermost step of every dense kernel that vectorises across output channels: a tile of MR
// rows by NV vectors stays in registers, and each step adds one outer product to it.

#include "common/store.h"

#define NR (NV * VEC)
#define TILE (MR * NV)
#define PANELS CEIL_DIV(COUT, NR)
#define BLOCK_ROWS (BLOCK_TILES * MR)

// `left` is an expression in `i`, the row. It is evaluated next to its use, since loading all the
// rows first would need more registers than there are. `right` points to NV vectors.
#define OUTER_PRODUCT(type, accumulate, tile, left, right)                           \
  {                                                                                  \
    type right_[NV];                                                                 \
    UNROLL                                                                           \
    for (int j = 0; j < NV; ++j) right_[j] = (right)[j];                             \
    UNROLL                                                                           \
    for (int i = 0; i < MR; ++i) {                                                   \
      const type left_ = (type)(left);                                               \
      UNROLL                                                                         \
      for (int j = 0; j < NV; ++j) accumulate((tile)[i * NV + j], left_, right_[j]); \
    }                                                                                \
  }

// One step on reals, and one on the words of dots/instructions.h.
#define ACCUMULATE_PRODUCT(sum, x, w) sum += x * w
#define ACCUMULATE_DOT(sum, x, w) sum = dot_words(sum, x, w)
#define TILE_STEP(tile, left, right) OUTER_PRODUCT(realV, ACCUMULATE_PRODUCT, tile, left, right)
#define DOT_STEP(tile, left, right) OUTER_PRODUCT(uintV, ACCUMULATE_DOT, tile, left, right)

// `count` steps down a panel, with `left` an expression in `i` and `k`. Each step also prefetches
// one vector at `ahead`, which is about the rate that the last-level cache can keep up.
#define TILE_STEPS(tile, left, right, count, ahead)        \
  _Pragma("unroll 2") for (long k = 0; k < (count); ++k) { \
    PREFETCH((ahead) + k);                                 \
    TILE_STEP(tile, left, (right) + k * NV)                \
  }

// What the `turn`-th tile to use the `count` rows at `current` should prefetch: the first NV tiles
// share out the rows at `next`, and the others name what is in the cache already.
INLINE global const realV* prefetch_target(global const realV* current, global const realV* next,
                                           const int turn, const int count) {
  return turn < NV ? next + turn * count : current;
}

// The NHWC outputs of a tile. Without this, every store to a new line would wait for memory.
INLINE void prefetch_tile(const Conv* conv, const long index) {
  UNROLL
  for (long i = 0; i < MR; ++i) {
    UNROLL
    for (int j = 0; j < NR; j += LINE_BYTES / sizeof(dst_t))
      prefetch_output(conv, index + i * DST_X_STEP + j);
  }
}
