// The tensor-core multiply. A work-group computes blocks of BM rows by BN output channels, and each
// of its warps WARP_M by WARP_N of a block. STAGES slices of STAGE_BYTES of depth are in shared
// memory at once: one is multiplied while asynchronous copies fill the others.
//
// A stage is the left operand as [BM][STAGE_BYTES], and then the panel as in
// multiply/panel_formats.h.
//
// The including file provides what multiply/gpu_tiles.h asks for, but in place of `load_left`:
//   bool locate_left(conv, matrices, row, k, &address)   16 bytes; false where they are zeros
//   ROWS_ARE_WINDOWS                                      1 if `Row` is a `Window` with padding
//   recompute_result(conv, matrices, slice, row, c)       see `repair` in nvidia/fragments.h

#include "nvidia/pixel_stores.h"

// The left operand is copied by `copiers` work-items, which each keep to one piece of their rows.
// Finding a window takes two divisions, so the PIECES lanes that have the same rows share them out.
INLINE void find_rows(const Conv* conv, const Matrices* matrices, const Block block, const uint id,
                      const int copiers, Row* rows) {
  const int count = LEFT_PIECES / copiers, first = block.first_row + id / PIECES;
#if ROWS_ARE_WINDOWS
  Row own;
  UNROLL
  for (int i = 0; i < count; ++i) {
    if (i % PIECES == 0)
      own = row_at(conv, matrices, block.slice / PARTS,
                   first + (i + id % PIECES) * (copiers / PIECES));
    const uint lane = id % 32 / PIECES * PIECES + i % PIECES;
    rows[i] = own;
    rows[i].index = of_lane(own.index, lane);
    if (PADDING_IN_BITS) {
      rows[i].outside = of_lane(own.outside, lane);
    } else {
      rows[i].front = VOLUME ? of_lane(own.front, lane) : 0;
      rows[i].top = of_lane(own.top, lane);
      rows[i].left = of_lane(own.left, lane);
    }
  }
#else
  UNROLL
  for (int i = 0; i < count; ++i)
    rows[i] = row_at(conv, matrices, block.slice / PARTS, first + i * (copiers / PIECES));
#endif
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

#if WARPGROUPS
#include "nvidia/warpgroup_tiles.h"
#else
#include "nvidia/warp_tiles.h"
#endif
