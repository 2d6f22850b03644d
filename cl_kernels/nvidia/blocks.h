// The blocks of a tensor-core multiply, each BM rows by BN output channels, and their panels of
// weights. A step is STAGE_BYTES of depth. In shared memory its rows are 16-byte pieces, swizzled
// so that eight rows fall in different banks.

#include "nvidia/lane_sums.h"

#define PIECES (STAGE_BYTES / 16)
#define STAGE_DEPTH (STAGE_BYTES / ELEMENT_BYTES)
#define STEPS (PACK_DEPTH / STAGE_DEPTH / PARTS)
#define RIGHT_PIECES (BN * PIECES * 2 / TILES_PER_LOAD)
#define LEFT_PIECES (BM * PIECES)
#define STAGE_PIECES (LEFT_PIECES + RIGHT_PIECES)
#define SWIZZLED(row, piece) ((row) * PIECES + ((piece) ^ (row) / (8 / PIECES) % PIECES))

// Tensor cores round their sums towards zero, so the error grows with every step. Only the split
// format is accurate enough for that to matter soon, and integers are exact.
#define TENSOR_CHUNK (FORMAT == SPLIT_FRAGMENTS ? 256 : WARPGROUPS ? INT_MAX : 16384)
#define FLUSHES (!QUANTIZED && STEPS * STAGE_DEPTH > TENSOR_CHUNK)

typedef struct {
  uint slice, first_row, panel;
} Block;

// Neighbouring blocks share their rows, and so find them in the cache.
INLINE Block block_at(const Matrices* matrices, const uint index) {
  const uint row_blocks = CEIL_DIV(matrices->rows, BM), row_block = index / PANELS;
  const Block block = {row_block / row_blocks, row_block % row_blocks * BM, index % PANELS};
  return block;
}

INLINE global const uint4* panel_of(global const float* packed, const Block block) {
  const size_t panel = (block.slice / PARTS * PANELS + block.panel) * PARTS + block.slice % PARTS;
  return (global const uint4*)packed + panel * STEPS * RIGHT_PIECES;
}
