// GEMM for CPUs in NCHW, with vectors along the pixels, so that nothing is transposed.
//
// An image's outputs are cut into vectors without regard to rows; its last vector is moved back to
// end with it. A tile is NR filters by NV vectors, or by one fewer. A work-item lowers the windows
// of a block of tiles in private memory, and then takes each of its panels over them.
//
// The launch's three dimensions share out the tiles, the panels and the groups.
// staged: [tile][DEPTH][NV]. packed: [group][panel][DEPTH][NR]. The depth runs over (tap, channel).

#include "common/claims.h"
#include "common/load.h"
#include "common/store.h"

#define TILE (NR * NV)
#define PANELS CEIL_DIV(COUT, NR)
// DEEP is 1 if a sum has more than one chunk. Otherwise the totals cost no registers.
#define WHOLE_SUM(e) (DEEP ? totals[e] + TO_SUM(tile[e]) : TO_SUM(tile[e]))
#ifdef ANY_CHANNELS
// BLOCK_TILES is then the most that any block has.
#define UNROLLED_ROW 0
#define OWN_TILES clamp(BLOCK_VECTORS / (DEPTH * NV), 1, BLOCK_TILES)
#else
#define UNROLLED_ROW (KW * CIN <= 24)
#define OWN_TILES BLOCK_TILES
#define STAGED_VECTORS (BLOCK_TILES * DEPTH * NV)
#endif

// Whether output and input line up pixel for pixel.
INLINE bool is_flat(const Conv* conv) {
  const LayerArguments* layer = &conv->layer;
  return TAPS * SD * SH * SW == 1 && layer->out_planes == layer->planes &&
         layer->out_height == layer->height && layer->out_width == layer->width &&
         !(layer->pad_front | layer->pad_top | layer->pad_left);
}

// Fills the lanes `own` of each tap and channel. Lane 0 stands at `at`, perhaps before its row's
// start. `merge` is compile-time, and keeps the other lanes.
INLINE void stage_row(const Conv* conv, realV* staged, const int c0, const Pixel at, const intV own,
                      const bool merge) {
  const long step = src_channel_step(conv);
  const int image = image_of(conv, at.n), front = window_front(conv, at.n);
  const int top = window_top(conv, at.y), left = window_left(conv, at.x);
  ROLLED
  for (int ky = 0; ky < KERNEL_ROWS; ++ky) {
    const int z = front + planes_to_row(ky), y = top + rows_to_row(ky);
    const long row = src_index(conv, image, c0, src_row(conv, z, y), 0);
    realV* to = staged + ky * (KW * CIN * NV);
    if (!has_row(conv, z, y)) {
      for (int k = 0; k < KW * CIN && !merge; ++k) to[k * NV] = 0.0f;
      continue;
    }
    const bool whole =
        SW <= MAX_SHUFFLED_STEP && row + left >= 0 &&
        row + left + (CIN - 1) * step + (KW - 1L) * DW + SW * VEC <= src_size(conv) &&
        (!BORDER || (left >= 0 && left + (KW - 1) * DW + (VEC - 1) * SW < conv->layer.width));
    if (whole) {
#if UNROLLED_ROW
      UNROLL
#else
      ROLLED
#endif
      for (long kx = 0; kx < KW; ++kx) {
        const intV x = left + (int)kx * DW + LANES * SW;
        const VECTOR(MASK) taken =
            CONVERT(MASK, own & (REINTERPRET(uint, x) < (uint)conv->layer.width));
        for (long c = 0; c < CIN; ++c) {
          realV* place = to + (kx * CIN + c) * NV;
          const realV line = load_strided(conv, row + left + kx * DW + c * step, SW);
          *place = select(merge ? *place : (realV)0.0f, line, taken);
        }
      }
      continue;
    }
    ROLLED
    for (uint k = 0; k < KW * CIN; ++k) {
      const realV line = load_columns(conv, row + k % CIN * step, left + k / CIN * DW, SW);
      to[k * NV] = select(merge ? to[k * NV] : (realV)0.0f, line, CONVERT(MASK, own));
    }
  }
}

// The windows of VEC outputs of an image, from the `first` on.
INLINE void stage_vector(const Conv* conv, realV* staged, const int c0, const int image,
                         const int first) {
  const int height = conv->layer.out_height, width = conv->layer.out_width;
  Pixel at = output_pixel(conv, image * pixels_per_output(conv) + first);
  int lane = width - at.x;
  stage_row(conv, staged, c0, at, LANES < lane, false);
  ROLLED
  for (; lane < VEC; lane += width) {
    step_pixel(&at, width, height, width);
    const Pixel before = {at.n, at.y, -lane};
    stage_row(conv, staged, c0, before, (LANES >= lane) & (LANES < lane + width), true);
  }
}

INLINE void stage_flat(const Conv* conv, realV* staged, const int* sources) {
  const long step = src_channel_step(conv);
  for (long c = 0; c < CIN; ++c) {
    UNROLL
    for (int j = 0; j < NV; ++j)
      staged[c * NV + j] = load_lanes(conv, sources[j] + c * step, false);
  }
}

// `vectors` is compile-time. `outputs` are their indices in the group's first channel. Each step
// prefetches a channel at `ahead`, `stride` on from the last.
INLINE void multiply_tile(const Conv* conv, const realV* staged, global const real* filters,
                          const int group, const int panel, const int* outputs, const int vectors,
                          global const src_t* ahead, const long stride) {
  const long step = dst_channel_step(conv), first = panel * NR;
  UNROLL
  for (int e = 0; e < TILE; ++e)
    if (e % NV < vectors) prefetch_output(conv, outputs[e % NV] + (first + e / NV) * step);
  realV tile[TILE];
  sumV totals[TILE];
  CLEAR(tile, TILE);
  CLEAR(totals, TILE);
  ROLLED
  for (long k0 = 0; k0 < (DEEP ? DEPTH : 1); k0 += CHUNK) {
    if (k0) FLUSH(totals, tile, TILE)
    _Pragma("unroll 2") for (long k = k0; k < min(k0 + CHUNK, (long)DEPTH); ++k) {
      if (TAPS == 1) PREFETCH(ahead + k * stride);
      UNROLL
      for (int e = 0; e < TILE; ++e)
        if (e % NV < vectors) tile[e] += filters[k * NR + e / NV] * staged[k * NV + e % NV];
    }
  }
  if (CHEAP_EPILOGUE && !PLACED) {
    UNROLL
    for (int i = 0; i < NR; ++i) {
      if (COUT % NR && i >= COUT % NR && first + i >= COUT) continue;
      const Channels channels = channel_alone(conv, group * COUT + first + i);
      UNROLL
      for (int j = 0; j < NV; ++j)
        if (j < vectors)
          store_lanes(conv, outputs[j] + (first + i) * step,
                      finish(conv, WHOLE_SUM(i * NV + j), channels), VEC, false);
    }
    return;
  }
  sumV sums[TILE];  // a copy, so that `tile` stays in registers
  UNROLL
  for (int e = 0; e < TILE; ++e) sums[e] = WHOLE_SUM(e);
  ROLLED
  for (int i = 0; i < NR && first + i < COUT; ++i) {
    const Channels channels = channel_alone(conv, group * COUT + first + i);
    ROLLED
    for (int j = 0; j < vectors; ++j)
      store_lanes(conv, outputs[j] + (first + i) * step, finish(conv, sums[i * NV + j], channels),
                  VEC, false);
  }
}

// Up to BLOCK_TILES tiles, and for each of their vectors, its index in the group's first channel.
typedef struct {
  int group, tiles, vectors[BLOCK_TILES], sources[BLOCK_TILES * NV], outputs[BLOCK_TILES * NV];
} Block;

// Adds the tile that has the vectors `own`. Too few of them are made up by repeats.
INLINE void add_tile(const Conv* conv, Block* block, realV* staged, const Share own) {
  const uint pixels = pixels_per_output(conv), per_image = CEIL_DIV(pixels, VEC);
  const int t = block->tiles++, count = max(own.end - own.begin, NV - 1);
  block->vectors[t] = count;
  ROLLED
  for (int j = 0; j < NV; ++j) {
    const uint vector = min(own.begin + j, own.end - 1), image = vector / per_image;
    const int first = min(vector % per_image * VEC, pixels - VEC);
    block->sources[t * NV + j] = src_index(conv, image, block->group * CIN, 0, first);
    block->outputs[t * NV + j] = (image * DST_CHANNELS + block->group * COUT) * pixels + first;
    if (!is_flat(conv) && j < count)
      stage_vector(conv, staged + t * DEPTH * NV + j, block->group * CIN, image, first);
  }
  if (is_flat(conv)) stage_flat(conv, staged + t * DEPTH * NV, block->sources + t * NV);
}

INLINE void multiply_block(const Conv* conv, const Block* block, const realV* staged,
                           global const real* packed, const Share panels) {
  const int group = block->group;
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    global const real* filters = packed + ((long)group * PANELS + panel) * DEPTH * NR;
    // The first panels share out the next block's input, a vector of each tile each.
    const int turn = panel - panels.begin;
    const long stride = is_flat(conv) && turn < NV ? src_channel_step(conv) : 0;
    for (int t = 0; t < block->tiles; ++t) {
      global const src_t* ahead =
          conv->src + block->sources[t * NV] + (OWN_TILES * NV + min(turn, NV) + 1) * VEC - 1;
      const realV* own = staged + t * DEPTH * NV;
      const int* outputs = block->outputs + t * NV;
      if (block->vectors[t] == NV)
        multiply_tile(conv, own, filters, group, panel, outputs, NV, ahead, stride);
      else
        multiply_tile(conv, own, filters, group, panel, outputs, NV - 1, ahead, stride);
    }
  }
}

KERNEL void multiply(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  realV staged[STAGED_VECTORS];
  // Each work-item gets as many tiles, and the short ones are spread among them.
  const uint vectors = layer.batch * CEIL_DIV(pixels_per_output(conv), VEC);
  const uint tiles = min(ROUND_UP(CEIL_DIV(vectors, NV), (uint)get_global_size(0)), vectors);
  Block block;
  int3 held = -1;
  FOR_EACH_CLAIM(work, tiles, PANELS, GROUPS) {
    for (block.group = work.along[2].begin; block.group < work.along[2].end; ++block.group) {
      for (int first = work.along[0].begin; first < work.along[0].end; first += OWN_TILES) {
        const Share own = {first, min(first + OWN_TILES, work.along[0].end)};
        if (replaces(&held, block.group, own)) {
          block.tiles = 0;
          for (ulong t = own.begin; t < own.end; ++t)
            add_tile(conv, &block, staged, (Share){t * vectors / tiles, (t + 1) * vectors / tiles});
        }
        multiply_block(conv, &block, staged, packed, work.along[1]);
      }
    }
  }
}
