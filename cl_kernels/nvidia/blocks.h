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

INLINE uint slice_blocks(const Matrices* matrices) { return CEIL_DIV(matrices->rows, BM) * PANELS; }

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

// Where the `tile`-th 16 rows of a warp start in its block.
INLINE int tile_start(const uint warp, const int tile) {
  return WARPGROUPS ? warp / 4 * 4 * WARP_M + warp % 4 * 16 + 64 * tile : warp * WARP_M + 16 * tile;
}

// A lane's `r`-th row in its block.
INLINE int lane_row(const uint warp, const int r) {
  return tile_start(warp, r / 2) + r % 2 * 8 + get_local_id(0) % 32 / 4;
}

// A warp's place in a block of the output. The block has `rows` pixels, and `channels` channels
// from the `first` on. The warp has the rows of `warp`, and WARP_N channels from `column` on.
typedef struct {
  Block block;
  int rows, first, channels;
  uint team, warp, column;
} Place;

INLINE Place place_in(const Matrices* matrices, const Block block, const uint team, const uint warp,
                      const uint column) {
  const int skipped = block.panel * BN;
  const Place place = {block,
                       min(matrices->rows - (int)block.first_row, BM),
                       block.slice * COUT + skipped,
                       COUT % BN ? min(COUT - skipped, BN) : BN,
                       team,
                       warp,
                       column};
  return place;
}
