// GEMM's weight gradient on tensor cores for 16-bit NHWC groups of few channels. The terms of a sum
// are tiles of TILE_H by TILE_W outputs. The input under a tile comes to shared memory once for all
// the taps of a kernel's plane, while the tile before it is multiplied.
//
// A warp sums 16 filters by 16 channels for each of those taps. A work-group's four warps make up
// 32 by 32 of one group, or if groups are smaller than that, 64 along the DIAGONAL. Products of one
// group's filters with another's channels are not stored.

#include "gradient/parts.h"
#include "nvidia/boxes.h"

#define DIAGONAL (CIN < 32)
#define SIDE (DIAGONAL ? 64 : 32)
#define PIECES (SIDE / PIECE_LENGTH)
#define PITCH COLUMN_OFFSET(1, PIECES, 1)
#define PATCH_START (TILE_H * TILE_W * PITCH)
#define STAGE_BYTES (PATCH_START + PATCH_OFFSET(PATCH_H, 0, PIECES))
#define CHANNEL_BLOCKS CEIL_DIV(CIN, 32)
#define BLOCKS (CEIL_DIV(DST_CHANNELS, SIDE) * CHANNEL_BLOCKS * KD)

// The first filter and the first channel, both counted over all groups, and the kernel's plane.
typedef struct {
  int filter, channel, kz;
} Block;

INLINE Block block_at(const uint index) {
  const int filter = index / KD / CHANNEL_BLOCKS * SIDE;
  const Block block = {filter, filter / COUT * CIN + index / KD % CHANNEL_BLOCKS * 32, index % KD};
  return block;
}

INLINE void fill_stage(const Conv* conv, const uint stage, const Block block, const Pixel corner) {
  const int height = conv->layer.out_height, width = conv->layer.out_width;
  const Plane gradient = {
      conv->weights + gradient_index(conv, corner.n * height * width, block.filter), height, width,
      DST_CHANNELS, DST_CHANNELS - block.filter};
  copy_box(stage, gradient, corner.y, corner.x, TILE_H, TILE_W, PIECES, 1);
  copy_patch(conv, stage + PATCH_START, corner, block.kz, block.channel, PIECES);
}

// An output past the edge has a gradient of zero, but its window may hold an infinity. So it takes
// part in no product.
INLINE void multiply_tile(const Conv* conv, float* sums, const uint gradients, const uint window,
                          const Pixel corner) {
  const int rows = conv->layer.out_height - corner.y;
  const int columns = conv->layer.out_width - corner.x - get_local_id(0) % 4 * 2;
  const uint2 mask = (uint2)(columns > 1   ? UINT_MAX
                             : columns > 0 ? 0xffff
                                           : 0,
                             columns > 9   ? UINT_MAX
                             : columns > 8 ? 0xffff
                                           : 0);
  uint4 left[TILE_H];
  UNROLL
  for (int y = 0; y < PATCH_H; ++y) {
    if (row_reading(y, 0, TILE_H) >= 0)
      left[y / SH] = load_transposed_fragment(gradients + y / SH * TILE_W * PITCH);
    UNROLL
    for (int kx = 0; kx < KW; ++kx) {
      const uint4 right =
          load_transposed_fragment(window + PATCH_OFFSET(y, kx * DW, PIECES)) & mask.xyxy;
      UNROLL
      for (int ky = 0; ky < KH; ++ky) {
        const int row = row_reading(y, ky, TILE_H);
        if (row < 0 || (row > 0 && row >= rows)) continue;
        multiply_add(sums + 8 * (ky * KW + kx), left[row], right.xy);
        multiply_add(sums + 8 * (ky * KW + kx) + 4, left[row], right.zw);
      }
    }
  }
}

INLINE void store_taps(const Conv* conv, const Part part, const Block own, const float* sums) {
  const uint lane = get_local_id(0) % 32;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint filter = own.filter + i % 2 * 8 + lane / 4;
    const uint channel = own.channel + i / 2 * 8 + lane % 4 * 2;
    const bool is_second = CIN == 1 && filter % 2;
    if (DIAGONAL && (filter / COUT != (channel + is_second) / CIN || filter >= DST_CHANNELS))
      continue;
    UNROLL
    for (int tap = 0; tap < KH * KW; ++tap) {
      const float4 pair = (float4)(sums[8 * tap + 2 * i], sums[8 * tap + 2 * i + 1], 0.0f, 0.0f);
      const int index = filter * DEPTH + (own.kz * KH * KW + tap) * CIN + channel % CIN;
      if (part.parts == 1)
        store_lanes(conv, index, is_second ? pair.yxzw : pair, min(CIN, 2), false);
      else if (CIN == 1)
        part.partials[(size_t)part.number * WEIGHT_COUNT + index] = is_second ? pair.y : pair.x;
      else
        *(global float2*)(part.partials + (size_t)part.number * WEIGHT_COUNT + index) = pair.xy;
    }
  }
}

GROUP_KERNEL void sum_products(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uint4 stages[2 * STAGE_BYTES / 16];
  const Part part = BIND_PART(group_index() / BLOCKS, tile_count(&conv));
  const Block block = block_at(group_index() % BLOCKS);
  const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  const uint filter = 16 * (DIAGONAL ? warp : warp / 2),
             channel = 16 * (DIAGONAL ? warp : warp % 2);
  // The left fragment's quarters run through the filters first, and the right's through the pixels.
  const uint gradients = (lane % 8 + lane / 16 * 8) * PITCH + 2 * filter + lane / 8 % 2 * 16;
  const uint window =
      PATCH_START + PATCH_OFFSET(0, lane % 16 * SW, PIECES) + 2 * channel + lane / 16 * 16;
  float sums[8 * KH * KW];
  CLEAR(sums, 8 * KH * KW);

  uint stage = SHARED_ADDRESS(stages), other = stage + STAGE_BYTES;
  Pixel next = tile_corner(&conv, part.begin);
  fill_stage(&conv, stage, block, next);
  ROLLED
  for (int tile = part.begin; tile < part.end; ++tile) {
    const Pixel corner = next;
    commit_copies();
    WAIT_FOR_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    next = tile_corner(&conv, tile + 1);
    if (tile + 1 < part.end) fill_stage(&conv, other, block, next);
    if (block.filter + filter < DST_CHANNELS)
      multiply_tile(&conv, sums, stage + gradients, stage + window, corner);
    const uint used = stage;
    stage = other, other = used;
  }
  const Block own = {block.filter + filter, block.channel + channel, block.kz};
  store_taps(&conv, part, own, sums);
}
