// GEMM for CPUs where the input already is the matrix: NHWC reals, 1x1, no stride and no padding.

#include "multiply/register_tile.h"

// A layer of few pixels, such as a classifier, has no whole tile to prefetch its weights. It asks
// for those that lie this far ahead, which hides the wait for the last-level cache.
#define STREAMED_BYTES 8192

typedef struct {
  global const real* rows;
  int pixels, chunk_depth;
} Operand;

// The depth of a chunk follows from the channels, so it is an argument where they are.
#ifdef ANY_CHANNELS
#define KC (operand->chunk_depth)
#define OPERAND_PARAMETERS , const int chunk_depth
#define BIND_OPERAND(operand) (operand).chunk_depth = chunk_depth
#else
#define OPERAND_PARAMETERS
#define BIND_OPERAND(operand)
#endif

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  operand->rows = conv->src + first * SRC_X_STEP + group * CIN;
  operand->pixels = pixels;
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {}

INLINE bool multiply_tile(const Conv* conv, const Operand* operand, realV* tile, const int row,
                          const int k0, const int depth, global const realV* right,
                          global const realV* ahead) {
  global const real* rows = operand->rows + row * SRC_X_STEP + k0;
  // With few filters, the products of a tile do not hide the wait for its rows.
  if (PANELS <= 2 && src_is_far(conv)) {
    for (long k = 0; k < depth; k += LINE_BYTES / sizeof(real)) {
      UNROLL
      for (long i = MR; i < 2 * MR; ++i) PREFETCH(rows + i * SRC_X_STEP + k);
    }
  }
  if (row + MR <= operand->pixels) {
    TILE_STEPS(tile, rows[i * SRC_X_STEP + k], right, depth, ahead)
  } else {
    const int last = operand->pixels - 1 - row;
    ROLLED
    for (long k = 0; k < depth; ++k) {
      UNROLL
      for (int i = 0; i < NV * sizeof(realV); i += LINE_BYTES)
        PREFETCH((global const char*)(right + k * NV) + STREAMED_BYTES + i);
      TILE_STEP(tile, rows[min(i, last) * SRC_X_STEP + k], right + k * NV)
    }
  }
  return true;
}

#include "multiply/cpu_blocks.h"
