// INDIRECT on tensor cores for NHWC groups of 4 to 32 filters, which would leave most of a wide
// tile idle. A unit is 32 neighbouring filters, of one group or of several. A work-group has UNITS
// of them for TILE_H by TILE_W outputs, and each warp one unit for ROWS of those rows. A row of the
// patch is loaded once for all the kernel's rows that read it.
//
// Each group has tiles of 8 sums to itself, so no value reaches another group. A group of 4 filters
// fills its tile twice over. A step is 32 bytes of a unit's channels, which may be several groups.
//
// packed: [unit][kernel plane][step][kernel column][kernel row][WORDS / 2][lane] pairs of words.

#include "common/store.h"
#include "nvidia/boxes.h"
#include "nvidia/tf32.h"

#define UNIT_GROUPS (32 / COUT)
#define GROUP_BYTES (CIN * ELEMENT_BYTES)
#define GROUP_TILES CEIL_DIV(COUT, 8)
#define STEPS (UNIT_GROUPS * GROUP_BYTES / 32)
#define STEP_GROUPS CEIL_DIV(32, GROUP_BYTES)
// The words of weights that a lane has for one tap of one step.
#define WORDS (GROUP_TILES * (STEP_GROUPS > 1 ? STEP_GROUPS : 2))
#define COLUMN_LOADS (KH * WORDS / 2 * 32)
#define PIECES (UNITS * 2 * STEPS)
#define ROWS (TILE_H * UNITS / 4)
#define ROW_SUMS (4 * UNIT_GROUPS * GROUP_TILES)

INLINE uint first_group_of(const uint step) { return step * 32 / GROUP_BYTES; }

// A lane's word of the right operand. Where a piece holds two groups, the other one's are zeros.
INLINE uint packed_word(const Conv* conv, const uint unit, const uint step, const uint tap,
                        const uint word, const uint lane) {
  const uint own = STEP_GROUPS > 1 ? word / GROUP_TILES : 0, group = first_group_of(step) + own;
  const uint tile = STEP_GROUPS > 1 ? word % GROUP_TILES : word / 2;
  const uint piece = STEP_GROUPS > 1 ? own * GROUP_BYTES / 16 : word % 2;
  const uint byte = step * 32 + piece * 16 + lane % 4 * 4, c = byte % GROUP_BYTES / ELEMENT_BYTES;
  const uint filter = unit * 32 + group * COUT + (8 * tile + lane / 4) % COUT;
  if (byte / GROUP_BYTES != group) return 0;
  const weights_t first = conv->weights[weight_index(conv, filter, c, tap)];
#if ELEMENT_BYTES == 4
  return tf32_weight(first);
#else
  return upsample(conv->weights[weight_index(conv, filter, c + 1, tap)], first);
#endif
}

kernel void pack_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), column = id / COLUMN_LOADS, step = column / KW;
  const uint pair = id / 32 % (WORDS / 2), ky = id / 32 / (WORDS / 2) % KH;
  const uint unit = step / STEPS / KD, tap = (step / STEPS % KD * KH + ky) * KW + column % KW;
  if (unit >= DST_CHANNELS / 32) return;
  ((global uint2*)packed)[id] =
      (uint2)(packed_word(&conv, unit, step % STEPS, tap, 2 * pair, id % 32),
              packed_word(&conv, unit, step % STEPS, tap, 2 * pair + 1, id % 32));
}

// One tap of one step, for one row of outputs.
INLINE void multiply_tap(float* sums, const uint4 left, const uint* words, const int step) {
  float* first = sums + (UNIT_GROUPS > 1 ? 4 * GROUP_TILES * first_group_of(step) : 0);
  UNROLL
  for (int tile = 0; tile < STEP_GROUPS * GROUP_TILES; ++tile) {
#if STEP_GROUPS == 1
    multiply_add(first + 4 * tile, left, (uint2)(words[2 * tile], words[2 * tile + 1]));
#else
    const int own = tile / GROUP_TILES;
    const uint2 piece = own * GROUP_BYTES < 16 ? left.xy : left.zw;
    // Zeros among the weights would not do alone, as the other group may hold an infinity.
    const uint mask = GROUP_BYTES == 16 || get_local_id(0) % 4 / 2 == own % 2 ? UINT_MAX : 0;
    multiply_add_piece(first + 4 * tile, piece & mask, words[tile]);
#endif
  }
}

// `window` is this lane's address for `load_fragment` at the warp's first row and tap.
INLINE void multiply_step(float* sums, const uint window, global const uint2* weights,
                          const int step) {
  UNROLL
  for (int kx = 0; kx < KW; ++kx) {
    uint words[KH * WORDS];
    UNROLL
    for (int i = 0; i < KH * WORDS / 2; ++i) {
      const uint2 pair = weights[(step * KW + kx) * COLUMN_LOADS + 32 * i];
      words[2 * i] = pair.x, words[2 * i + 1] = pair.y;
    }
    UNROLL
    for (int y = 0; y < (ROWS - 1) * SH + (KH - 1) * DH + 1; ++y) {
      const uint4 left = load_fragment(window + PATCH_OFFSET(y, kx * DW, PIECES) + 32 * step);
      UNROLL
      for (int ky = 0; ky < KH; ++ky) {
        const int row = row_reading(y, ky, ROWS);
        if (row >= 0) multiply_tap(sums + row * ROW_SUMS, left, words + ky * WORDS, step);
      }
    }
  }
}

// A lane's two neighbouring filters among the unit's `tile`-th eight, for one of its two pixels.
INLINE float2 pair_of(const float* sums, const int tile, const int pixel) {
  const float* own = sums + (COUT == 4 ? 8 : 4) * tile + 2 * pixel;
  if (COUT > 4) return (float2)(own[0], own[1]);
  return get_local_id(0) % 4 < 2 ? (float2)(own[0], own[1]) : (float2)(own[4], own[5]);
}

// Two lanes that are `apart` trade, so that the first has both their `a` and the second both `b`.
INLINE float4 traded(const float2 a, const float2 b, const uint apart) {
  const uint lane = get_local_id(0) % 32;
  const bool is_second = lane & apart;
  const uint2 given = as_uint2(is_second ? a : b);
  const float2 got =
      as_float2((uint2)(of_lane(given.x, lane ^ apart), of_lane(given.y, lane ^ apart)));
  return is_second ? (float4)(got, b) : (float4)(a, got);
}

INLINE void store_vector(const Conv* conv, const Pixel at, const int c, const sumV sums,
                         const Channels channels) {
  if (at.y < conv->layer.out_height && at.x < conv->layer.out_width)
    store_channels(conv, dst_index(conv, at.n, c, at.y, at.x), finish(conv, sums, channels), VEC,
                   VEC);
}

// The four lanes of a pixel trade until each has whole vectors of 16 bytes.
INLINE void store_unit(const Conv* conv, const float* sums, const Pixel first, const uint unit) {
  const uint lane = get_local_id(0) % 32;
  const int c = unit * 32 + (VEC == 8 ? lane % 4 * 8 : lane % 2 * 8 + lane % 4 / 2 * 4);
  const Channels channels = channels_from(conv, c);
  UNROLL
  for (int i = 0; i < 2 * ROWS; ++i) {
    const float* own = sums + i / 2 * ROW_SUMS;
    const Pixel at = {first.n, first.y + i / 2, first.x + i % 2 * 8 + lane / 4};
    const float4 low = traded(pair_of(own, 0, i % 2), pair_of(own, 1, i % 2), 1);
    const float4 high = traded(pair_of(own, 2, i % 2), pair_of(own, 3, i % 2), 1);
#if VEC == 8
    const float4 even = traded(low.xy, high.xy, 2), odd = traded(low.zw, high.zw, 2);
    store_vector(conv, at, c, (float8)(even.xy, odd.xy, even.zw, odd.zw), channels);
#else
    store_vector(conv, at, c, low, channels);
    store_vector(conv, at, c + 16, high, channels_from(conv, c + 16));
#endif
  }
}

GROUP_KERNEL void multiply(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uint4 patch[PATCH_OFFSET(PATCH_H, 0, PIECES) / 16];
  const uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
  const uint slices = DST_CHANNELS / 32 / UNITS, first_unit = group_index() % slices * UNITS;
  const uint unit = first_unit + warp % UNITS, first_row = warp / UNITS * ROWS;
  const Pixel corner = tile_corner(&conv, group_index() / slices);
  const uint window = SHARED_ADDRESS(patch) + PATCH_OFFSET(first_row * SH, lane % 16 * SW, PIECES) +
                      warp % UNITS * STEPS * 32 + lane / 16 * 16;
  float sums[ROWS * ROW_SUMS];
  CLEAR(sums, ROWS * ROW_SUMS);
  ROLLED
  for (int kz = 0; kz < KD; ++kz) {
    global const uint2* weights =
        (global const uint2*)packed + (unit * KD + kz) * STEPS * KW * COLUMN_LOADS + lane;
    if (kz) barrier(CLK_LOCAL_MEM_FENCE);
    copy_patch(&conv, SHARED_ADDRESS(patch), corner, kz, first_unit * UNIT_GROUPS * CIN, PIECES);
    commit_copies();
    WAIT_FOR_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
#if UNIT_GROUPS > 1
    UNROLL
#else
    ROLLED
#endif
    for (int step = 0; step < STEPS; ++step) multiply_step(sums, window, weights, step);
  }
  const Pixel first = {corner.n, corner.y + first_row, corner.x};
  store_unit(&conv, sums, first, unit);
}
