// DIRECT on Hopper's tensor cores for depthwise NHWC layers of stride 1, in 16 bits. Along a row, a
// convolution is a product with a banded (Toeplitz) matrix of the taps, so one multiply gives 8
// neighbouring outputs in each of 16 strips. A strip is ROWS by 8 outputs. A tile has ACROSS by
// DOWN strips in each of IMAGES images. A work-group takes some tiles of the same 32 channels, and
// loads the next one into registers while it multiplies.
//
// A warp takes one channel's plane at a time, and writes its outputs over it; see nvidia/planes.h.
//
// packed: [channel][kernel row][DIAGONALS] pairs of neighbouring taps. Diagonal `d` starts at tap
// `d - 1`, and the last is zeros.

#include "common/store.h"

#define THREADS (32 * WARPS)
#define SPAN ((KW - 1) * DW + 1)
#define STEPS CEIL_DIV(SPAN + 7, 16)
#define DIAGONALS (SPAN + 2)
#define BAND_WORDS (KH * DIAGONALS)

#include "nvidia/planes.h"

INLINE ushort tap_bits(const Conv* conv, const uint c, const uint ky, const uint column) {
  const bool exists = column < SPAN && column % DW == 0;
  return exists ? conv->weights[weight_index(conv, c, 0, ky * KW + column / DW)] : 0;
}

kernel void pack_weights(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), diagonal = id % DIAGONALS, ky = id / DIAGONALS % KH;
  const uint c = id / BAND_WORDS;
  if (c >= GROUPS) return;
  ((global uint*)packed)[id] =
      upsample(tap_bits(&conv, c, ky, diagonal), tap_bits(&conv, c, ky, diagonal - 1));
}

// `sums` is [row][2 strips][2 columns], as in a multiply's result.
INLINE void multiply_plane(float* sums, local const uint4* plane, local const uint* band) {
  const uint lane = get_local_id(0) % 32;
  const uint window = SHARED_ADDRESS(plane + strip_start(lane % 16) + lane / 16);
  UNROLL
  for (int step = 0; step < STEPS; ++step) {
    const uint diagonal = 16 * step + lane % 4 * 2 - lane / 4 + 1;
    uint2 taps[KH];
    UNROLL
    for (int ky = 0; ky < KH; ++ky)
      taps[ky] = (uint2)((band + min(diagonal, DIAGONALS - 1u))[ky * DIAGONALS],
                         (band + min(diagonal + 8, DIAGONALS - 1u))[ky * DIAGONALS]);
    UNROLL
    for (int y = 0; y < ROWS + (KH - 1) * DH; ++y) {
      const uint4 left = load_fragment(window + 16 * (ROW_START(y) + 2 * step));
      UNROLL
      for (int ky = 0; ky < KH; ++ky) {
        const int row = y - ky * DH;
        if (row >= 0 && row < ROWS) multiply_add(sums + 4 * row, left, taps[ky]);
      }
    }
  }
}

INLINE float real_of(const src_t bits) { return widened((srcV)bits).s0; }

// The zeros of a band spread an input that is not finite over all eight outputs of a row. Such sums
// are made again tap by tap. The others may be of other images, whose bits must not change.
INLINE void repair(float* sums, local const uint4* plane, local const uint* band,
                   const float bias) {
  float probe = 0.0f;
  UNROLL
  for (int e = 0; e < 4 * ROWS; e += 2) probe += sums[e];
  if (isfinite(probe)) return;
  const uint lane = get_local_id(0) % 32;
  UNROLL
  for (int e = 0; e < 4; ++e) {
    local const src_t* window =
        (local const src_t*)(plane + strip_start(lane / 4 + e / 2 * 8)) + lane % 4 * 2 + e % 2;
    float again[ROWS];
    CLEAR(again, ROWS);
    ROLLED
    for (int column = 0; column < SPAN; column += DW) {
      UNROLL
      for (int ky = 0; ky < KH; ++ky) {
        const float weight = real_of(band[ky * DIAGONALS + column + 1]);
        UNROLL
        for (int row = 0; row < ROWS; ++row)
          again[row] += real_of(window[8 * ROW_START(row + ky * DH) + column]) * weight;
      }
    }
    UNROLL
    for (int row = 0; row < ROWS; ++row)
      if (!isfinite(sums[4 * row + e])) sums[4 * row + e] = again[row] + bias;
  }
}

INLINE void convolve_plane(const Conv* conv, local uint4* plane, local const uint* band,
                           const float bias) {
  float sums[4 * ROWS];
  UNROLL
  for (int e = 0; e < 4 * ROWS; ++e) sums[e] = bias;
  multiply_plane(sums, plane, band);
  repair(sums, plane, band, bias);
  __asm__ volatile("bar.warp.sync -1;" ::: "memory");  // another lane may still be in `repair`
  const uint strip = SHARED_ADDRESS(plane + strip_start(get_local_id(0) % 16));
  UNROLL
  for (int row = 0; row < ROWS; ++row) {
    const float4 own = vload4(row, sums);
    const float8 values = activate((float8)(own, own), conv->layer.a, conv->layer.b);
    store_two_matrices(strip + 16 * ROW_START(row), as_uint4(to_stored(values)).xy);
  }
}

GROUP_KERNEL void convolve(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uint4 planes[CHANNELS * PLANE_PITCH];
  local uint bands[CHANNELS * BAND_WORDS] __attribute__((aligned(16)));
  const uint id = get_local_id(0), slices = CEIL_DIV(GROUPS, CHANNELS);
  const uint first = group_index() % slices * CHANNELS, pace = group_count() / slices;
  const uint channels = GROUPS % CHANNELS ? min(GROUPS - first, (uint)CHANNELS) : CHANNELS;
  const uint tiles = tile_count(&conv);
  uint tile = group_index() / slices;
  Pixel corner = tile_corner(&conv, tile);
  Patch coming;
  load_patch(&conv, corner, first, &coming);
  ROLLED
  for (uint i = 4 * id; i < channels * BAND_WORDS; i += 4 * THREADS)
    copy_async(SHARED_ADDRESS(bands + i), packed + first * BAND_WORDS + i, true);
  commit_copies();
  const float biases = load_bias(conv.bias + first + min(id % 32, channels - 1));
  WAIT_FOR_COPIES(0);
  ROLLED
  for (; tile < tiles; tile += pace) {
    put_patch(&coming, SHARED_ADDRESS(planes));
    const Pixel now = corner;
    corner = tile_corner(&conv, tile + pace);
    if (tile + pace < tiles) load_patch(&conv, corner, first, &coming);
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED
    for (uint c = id / 32; c < channels; c += WARPS)
      convolve_plane(&conv, planes + plane_of(c) * PLANE_PITCH, bands + c * BAND_WORDS,
                     as_float(of_lane(as_uint(biases), c)));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (tile + pace >= tiles) let_next_kernel_start();
    store_tile(&conv, now, first, SHARED_ADDRESS(planes));
  }
}
