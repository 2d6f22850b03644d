// The tensor-core multiply. A work-group computes blocks of BM rows by BN output channels, and each
// of its warps WARP_M by WARP_N of a block. STAGES slices of STAGE_BYTES of depth are in shared
// memory at once: one is multiplied while asynchronous copies fill the others.
//
// A stage is the left operand as [BM][STAGE_BYTES], its 16-byte pieces swizzled so that eight rows
// fall in different banks, and then the panel as in multiply/panel_formats.h.
//
// The including file provides what multiply/gpu_tiles.h asks for, but in place of `load_left`:
//   bool locate_left(conv, matrices, row, k, &address)   16 bytes; false where they are zeros
//   recompute_result(conv, matrices, slice, row, c)       see `repair` in nvidia/warp_tiles.h

#include "common/sums.h"
#include "nvidia/ptx.h"

#define PANELS CEIL_DIV(COUT, BN)
#define M_TILES (WARP_M / 16)
#define N_TILES (WARP_N / 8)
#define SUMS (4 * M_TILES * N_TILES)
#define PIECES (STAGE_BYTES / 16)
#define STAGE_DEPTH (STAGE_BYTES / ELEMENT_BYTES)
#define STEPS (PACK_DEPTH / STAGE_DEPTH / PARTS)
#define LEFT_PIECES (BM * PIECES)
#define RIGHT_PIECES (BN * PIECES * 2 / TILES_PER_LOAD)
#define STAGE_PIECES (LEFT_PIECES + RIGHT_PIECES)
#define SWIZZLED(row, piece) ((row) * PIECES + ((piece) ^ (row) / (8 / PIECES) % PIECES))

#if QUANTIZED
typedef int lane_sum;
#else
typedef float lane_sum;
#endif

typedef struct {
  lane_sum products[SUMS];
#if QUANTIZED
  // The hardware multiplies the stored bytes; these sums take the offsets back out.
  int of_rows[4 * M_TILES], of_filters[4 * N_TILES];
#endif
} Sums;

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

// The left operand is copied by `copiers` work-items, which each keep to one piece of their rows.
INLINE void find_rows(const Conv* conv, const Matrices* matrices, const Block block, const uint id,
                      const int copiers, Row* rows) {
  UNROLL
  for (int i = 0; i < LEFT_PIECES / copiers; ++i)
    rows[i] =
        row_at(conv, matrices, block.slice / PARTS, block.first_row + (id + i * copiers) / PIECES);
}

INLINE void copy_left(const Conv* conv, const Matrices* matrices, const Block block, const uint id,
                      const int copiers, const Row* rows, const int step, const uint to) {
  const int k =
      (block.slice % PARTS * STEPS + step) * STAGE_DEPTH + id % PIECES * (16 / ELEMENT_BYTES);
  UNROLL
  for (int i = 0; i < LEFT_PIECES / copiers; ++i) {
    global const void* from;
    const bool exists = locate_left(conv, matrices, &rows[i], k, &from);
    copy_async(to + 16 * (SWIZZLED(id / PIECES, id % PIECES) + i * copiers), from, exists);
  }
}

// A lane's `v`-th vector of channels, which starts at `channel`, in its `r`-th row.
INLINE sumV own_vector(const Conv* conv, const Sums* sums, const int r, const int v,
                       const int channel) {
  lane_sum lanes[VEC];
  UNROLL
  for (int e = 0; e < VEC; ++e) {
    const int j = (v * VEC + e) / 2;
    lanes[e] = sums->products[4 * (r / 2 * N_TILES + j) + r % 2 * 2 + e % 2];
#if QUANTIZED
    const uint offset = conv->layer.src_offset;
    lanes[e] -= offset * sums->of_filters[4 * j + e % 2];
    if (HAS_WEIGHT_OFFSETS)
      lanes[e] -= conv->terms[WEIGHT_OFFSETS + channel + e] *
                  (sums->of_rows[2 * r] - PACK_DEPTH / PARTS * offset);
#endif
  }
  return LOAD(lanes);
}

// Rows past the end were given the last row's operands, and so have its sums. A work-group that
// has a compute unit to itself stores those again: with no branch, all its biases load at once.
INLINE void store_sums(const Conv* conv, const Matrices* matrices, const Sums* sums,
                       const int slice, const int first_row, const int first_column) {
  UNROLL
  for (int v = 0; v < 2 * N_TILES / VEC; ++v) {
    const int c = first_column + 4 * VEC * v;
    if (COUT % BN && c >= COUT) continue;
    UNROLL
    for (int r = 0; r < 2 * M_TILES; ++r) {
      const int row = WARPGROUPS ? min(first_row + 8 * r, matrices->rows - 1) : first_row + 8 * r;
      if (WARPGROUPS || row < matrices->rows)
        store_result(conv, matrices, slice, row, c,
                     own_vector(conv, sums, r, v, slice / PARTS * COUT + c));
    }
  }
}

#if WARPGROUPS
#include "nvidia/warpgroup_tiles.h"
#else
#include "nvidia/warp_tiles.h"
#endif
