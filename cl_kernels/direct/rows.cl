// DIRECT along rows, for few channels: single images, first layers and NCHW depthwise.
//
// A work-group of GROUP_H by GROUP_W work-items (1 by 1 on a CPU) copies the padded patch of one
// input plane to local memory, and each work-item adds it to TILE_H rows by TILE_W vectors of NR
// filters. Going down one kernel column at a time, a loaded vector serves up to TILE_H rows.
//
// patch: [row][column % SW][column / SW], so that a stride leaves loads contiguous.
// packed: [group][panel][channel][kernel plane][kernel column][kernel row][NR].

#include "common/claims.h"
#include "common/load.h"
#include "common/store.h"

#define THREADS (GROUP_H * GROUP_W)
#define BLOCK_H (GROUP_H * TILE_H)
#define BLOCK_W (GROUP_W * TILE_W * VEC)
#define PANELS CEIL_DIV(COUT, NR)
#define TILE (NR * TILE_H * TILE_W)
#define PATCH_H ((BLOCK_H - 1) * SH + (KH - 1) * DH + 1)
#define PHASE_VECTORS CEIL_DIV(BLOCK_W + (KW - 1) * DW / SW, VEC)
#define ROW_VECTORS (SW * PHASE_VECTORS)

#if CPU
#define PATCH_SPACE private
#define SYNC()
#else
#define PATCH_SPACE local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#endif

INLINE void stage_patch(const Conv* conv, PATCH_SPACE realV* patch, const int image, const int c,
                        const int z, const int top, const int left) {
#if CPU
  // Down a column of vectors the mask stays the same, and one check covers every load.
  const long pitch = conv->layer.width * SRC_X_STEP;
  const int first = clamp(-top, 0, PATCH_H), last = clamp(conv->layer.height - top, first, PATCH_H);
  const int row = src_index(conv, image, c, src_row(conv, z, top + first), 0);
  ROLLED
  for (int e = 0; e < ROW_VECTORS; ++e) {
    const int x = left + e % PHASE_VECTORS * VEC * SW + e / PHASE_VECTORS;
    const long index = row + (long)x * SRC_X_STEP;
    realV* to = patch + e;
    if (BORDER && (last - first < PATCH_H || x < 0 || x + (VEC - 1) * SW >= conv->layer.width)) {
      ROLLED
      for (int y = 0; y < PATCH_H; ++y)
        to[y * ROW_VECTORS] =
            load_columns(conv, src_index(conv, image, c, src_row(conv, z, top + y), 0), x, SW);
      continue;
    }
    int y = 0;
    for (; y < first; ++y) to[y * ROW_VECTORS] = 0.0f;
    if (SW * SRC_X_STEP <= MAX_SHUFFLED_STEP && index >= 0 &&
        index + (last - first - 1) * pitch + SW * SRC_X_STEP * VEC <= src_size(conv)) {
      const VECTOR(MASK) exists =
          CONVERT(MASK, REINTERPRET(uint, x + LANES * SW) < (uint)conv->layer.width);
      for (; y < last; ++y) {
        if (e == ROW_VECTORS - 1 || TILE_W > 1)
          PREFETCH(conv->src + index + (y - first) * pitch + BLOCK_W * SW * SRC_X_STEP);
        const realV line = load_strided(conv, index + (y - first) * pitch, SW * SRC_X_STEP);
        to[y * ROW_VECTORS] = select((realV)0.0f, line, exists);
      }
    } else {
      ROLLED
      for (; y < last; ++y)
        to[y * ROW_VECTORS] = load_columns(conv, row + (y - first) * pitch, x, SW);
    }
    for (; y < PATCH_H; ++y) to[y * ROW_VECTORS] = 0.0f;
  }
#else
  for (uint e = get_local_id(0); e < PATCH_H * ROW_VECTORS; e += THREADS) {
    const uint y = e / ROW_VECTORS, x = e % ROW_VECTORS;
    const int index =
        src_index(conv, image, c, src_row(conv, z, top + y), src_column(conv, left + x));
    patch[y * ROW_VECTORS + x % SW * PHASE_VECTORS + x / SW] =
        has_pixel(conv, z, top + y, left + x) ? load_one(conv, index) : 0;
  }
#endif
}

INLINE void add_column(realV* tile, PATCH_SPACE const real* column, global const real* filters) {
  UNROLL
  for (int ky = 0; ky < KH; ++ky) {
    UNROLL
    for (int e = 0; e < TILE; ++e) {
      const int filter = e % NR, j = e / NR % TILE_W, i = e / NR / TILE_W;
      tile[e] += filters[ky * NR + filter] *
                 LOAD(column + ((i * SH + ky * DH) * ROW_VECTORS + j * GROUP_W) * VEC);
    }
  }
}

INLINE void convolve_block(const Conv* conv, PATCH_SPACE realV* patch, global const real* packed,
                           const int n, const int part, const int block_y, const int block_x) {
  const int own_y = CPU ? 0 : get_local_id(0) / GROUP_W * TILE_H;
  const int own_x = CPU ? 0 : get_local_id(0) % GROUP_W;
  const int group = part / PANELS, first = part % PANELS * NR;
  realV tile[TILE];
  sumV totals[TILE];
  CLEAR(tile, TILE);
  CLEAR(totals, TILE);
  int pending = 0;
  ROLLED
  for (int c = 0; c < CIN * KD; ++c) {
    const int z = window_front(conv, n) + c % KD * DD;
    if (CPU && !has_plane(conv, z)) continue;
    SYNC();
    stage_patch(conv, patch, image_of(conv, n), group * CIN + c / KD, z, window_top(conv, block_y),
                window_left(conv, block_x));
    SYNC();
    PATCH_SPACE const real* own = (PATCH_SPACE real*)(patch + own_y * SH * ROW_VECTORS + own_x);
    ROLLED
    for (uint kx = 0; kx < KW; ++kx) {
      if (chunk_is_full(&pending, KH)) FLUSH(totals, tile, TILE)
      add_column(tile, own + kx * DW % SW * PHASE_VECTORS * VEC + kx * DW / SW,
                 packed + (((long)part * CIN * KD + c) * KW + kx) * KH * NR);
    }
  }
  sumV sums[TILE];
  UNROLL
  for (int e = 0; e < TILE; ++e) sums[e] = TOTAL(totals, tile, e);
  UNROLL_ON_GPU
  for (int filter = 0; filter < NR; ++filter) {
    if (COUT % NR && first + filter >= COUT) continue;
    const int channel = group * COUT + first + filter;
    const Channels channels = channel_alone(conv, channel);
    const int y = block_y + own_y, x = block_x + own_x * VEC;
    const int index = dst_index(conv, n, channel, y, x), width = conv->layer.out_width;
    if (CPU && CHEAP_EPILOGUE && DST_X_STEP == 1 && y + TILE_H <= conv->layer.out_height &&
        x + BLOCK_W <= width) {
      UNROLL
      for (int e = 0; e < TILE_H * TILE_W; ++e) {
        const int own = index + e / TILE_W * width + e % TILE_W * VEC;
        prefetch_output(conv, (long)own + BLOCK_W);
        store_columns(conv, own, finish(conv, sums[e * NR + filter], channels), VEC);
      }
      continue;
    }
    UNROLL_ON_GPU
    for (uint e = 0; e < TILE_H * TILE_W; ++e) {
      const int dy = e / TILE_W, dx = e % TILE_W * GROUP_W * VEC;
      if (y + dy >= conv->layer.out_height || x + dx >= width) continue;
      const sumV value = finish(conv, sums[e * NR + filter], channels);
      store_columns(conv, index + (dy * width + dx) * DST_X_STEP, value, width - x - dx);
    }
  }
}

GROUP_KERNEL void convolve(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  PATCH_SPACE realV patch[PATCH_H * ROW_VECTORS];
  const int down = CEIL_DIV(layer.out_height, BLOCK_H), across = CEIL_DIV(layer.out_width, BLOCK_W);
  // Blocks go in the order of NCHW memory, but the panels of one group stay together.
#if CPU
  FOR_EACH_CLAIM(work, output_planes(&conv) * GROUPS * down * across * PANELS, 1, 1) {
    const Share own = work.along[0];
#else
  {
    const Share own = {group_index(), group_index() + 1};
#endif
    Pixel at = pixel_at((uint)own.begin / PANELS, down, across);
    for (uint block = own.begin; CPU ? block < own.end : block == own.begin; ++block) {
      const uint planes = planes_per_output(&conv), channel = at.n / planes;
      convolve_block(&conv, patch, packed, channel / GROUPS * planes + at.n % planes,
                     channel % GROUPS * PANELS + block % PANELS, at.y * BLOCK_H, at.x * BLOCK_W);
      if (block % PANELS == PANELS - 1) step_pixel(&at, 1, down, across);
    }
  }
}
