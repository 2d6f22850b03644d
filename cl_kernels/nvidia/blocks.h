// The blocks of a tensor-core multiply, each BM rows by BN output channels, and their panels of
// weights. A step is STAGE_BYTES of depth. In shared memory its rows are 16-byte pieces, swizzled
// so that eight rows fall in different banks.
//
// With STEP_TAPS, a step has the weights of all the taps of a kernel's row, and each of them reads
// the left operand from a later row on. Every row of the output is then taken to be OVERHANG pixels
// longer than it is, and the sums of those pixels are dropped. This needs nvidia/window_map.h.

#include "nvidia/lane_sums.h"

#ifndef PRODUCTS
#define PRODUCTS GROUPS  // of whole matrices, in one launch
#endif
#ifndef WINDOW_MAP
#define WINDOW_MAP 0
#endif
#ifndef SWAPPED
#define SWAPPED 0
#endif
#ifndef STEP_TAPS
#define STEP_TAPS 1
#endif

#define OVERHANG ((STEP_TAPS - 1) * DW)
#define PIECES (STAGE_BYTES / 16)
#define STAGE_DEPTH (STAGE_BYTES / ELEMENT_BYTES)
#define STEPS (PACK_DEPTH / STAGE_DEPTH / PARTS / STEP_TAPS)
#define RIGHT_PIECES (BN * PIECES * 2 / TILES_PER_LOAD)
#define LEFT_PIECES (ROUND_UP(BM + OVERHANG, 8) * PIECES)
#define STAGE_PIECES (LEFT_PIECES + STEP_TAPS * RIGHT_PIECES)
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
  const uint slice = PRODUCTS * PARTS > 1 ? row_block / row_blocks : 0;
  const Block block = {slice, (row_block - slice * row_blocks) * BM, index % PANELS};
  return block;
}

INLINE global const uint4* panel_of(global const float* packed, const Block block) {
  const size_t panel = (block.slice / PARTS * PANELS + block.panel) * PARTS + block.slice % PARTS;
  return (global const uint4*)packed + panel * STEPS * STEP_TAPS * RIGHT_PIECES;
}

// The step of the packed weights that is multiplied at `turn`. They are packed tap by tap. With
// many channels, a pixel would leave the cache before the next tap read it again, so the order is
// then all the taps of one step's channels, and after them those of the next channels.
INLINE uint step_at(const uint turn) {
#if defined(ROWS_ARE_PIXELS) && PARTS == 1 && (KH > SH || KW > SW) && CIN % STAGE_DEPTH == 0 && \
    CIN * ELEMENT_BYTES >= 1024
  return turn % (TAPS / STEP_TAPS) * (CIN / STAGE_DEPTH) + turn / (TAPS / STEP_TAPS);
#else
  return turn;
#endif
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
