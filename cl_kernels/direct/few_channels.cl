// DIRECT on a CPU for a network's first layer, whose few channels make a whole row of the kernel
// short enough to unroll. A tile is as in dense.cl, and so is `packed`.
//
// A work-item takes up to STRETCH tiles of one row with one panel, which so stays in the nearest
// cache. A tile that reaches the border, or whose input must be converted, first copies each row of
// its input to private memory. The products then need no tests. DEPTH is at most CHUNK.

#include "common/load.h"
#include "common/store.h"
#include "direct/cursor.h"
#include "multiply/register_tile.h"

#define PATCH_W ((MR - 1) * SW + (KW - 1) * DW + 1)
#define STAGED_W ROUND_UP(PATCH_W, VEC)

// `left` is a macro of the channel and the column of the patch. If the taps were unrolled too, the
// compiler would keep the inputs that they share in more registers than there are.
#define ADD_ROW(tile, left, right)                                                \
  ROLLED                                                                          \
  for (long kx = 0; kx < KW; ++kx) {                                              \
    UNROLL                                                                        \
    for (long c = 0; c < CIN; ++c)                                                \
      TILE_STEP(tile, left(c, (kx * DW + i * SW)), (right) + (kx * CIN + c) * NV) \
  }
#define IN_PLACE(c, dx) load_one(conv, start + c * step + dx * SRC_X_STEP)
#define STAGED(c, dx) staged[c * STAGED_W + dx]

INLINE void multiply_tile(const Conv* conv, realV* tile, const Cursor at, const int x,
                          global const realV* right) {
  const int top = window_top(conv, at.y), left = window_left(conv, x);
  const int image = image_of(conv, at.n), front = window_front(conv, at.n);
  const bool clear = STORED_AS_REAL && left >= 0 && left <= conv->layer.width - PATCH_W;
  const long step = src_channel_step(conv);
  ROLLED
  for (int ky = 0; ky < KERNEL_ROWS; ++ky, right += KW * CIN * NV) {
    const int z = front + planes_to_row(ky), y = top + rows_to_row(ky);
    if (!has_row(conv, z, y)) continue;
    const int row = src_index(conv, image, 0, src_row(conv, z, y), 0);
    if (clear) {
      const long start = row + left * SRC_X_STEP;
      ADD_ROW(tile, IN_PLACE, right)
      continue;
    }
    real staged[CIN * STAGED_W];
    ROLLED
    for (int c = 0; c < CIN; ++c) {
      ROLLED
      for (int dx = 0; dx < PATCH_W; dx += VEC)
        STORE(load_columns(conv, row + c * step, left + dx, 1), &STAGED(c, dx));
    }
    ADD_ROW(tile, STAGED, right)
  }
}

KERNEL void convolve(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  FOR_EACH_TILE(at, conv, 1, STRETCH * MR, PANELS) {
    const int first = at.part * NR, end = min(at.x + STRETCH * MR, layer.out_width);
    for (int x = at.x; x < end; x += MR) {
      const int index = dst_index(conv, at.n, first, at.y, x);
      if (NHWC) prefetch_tile(conv, index);
      realV tile[TILE];
      CLEAR(tile, TILE);
      multiply_tile(conv, tile, at, x, (global const realV*)packed + (long)at.part * DEPTH * NV);
      UNROLL
      for (int j = 0; j < NV; ++j) {
        const int c = first + j * VEC;
        if (COUT % NR && c >= COUT) continue;
        sumV values[RUN];
        CLEAR(values, RUN);
        UNROLL
        for (int i = 0; i < MR; ++i) values[i] = TO_SUM(tile[i * NV + j]);
        finish_all(conv, values, MR, channels_from(conv, c));
        store_pixels(conv, index + j * VEC * dst_channel_step(conv), values, RUN, min(MR, end - x),
                     COUT - c, COUT);
      }
    }
  }
}
