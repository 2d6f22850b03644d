// INDIRECT on tensor cores for few input channels, in either layout. A work-group copies the patch
// of input under TILE_H by TILE_W outputs to shared memory once. Each of its warps then takes
// WARP_M of those outputs at a time, by BN channels, and picks its fragments out of the patch word
// by word. The panel is small, and is read through the first-level cache.
//
// The patch is [row][column][PACK_CHANNELS], the channels padded to whole words.

#include "common/recompute.h"

#define THREADS 128
#define WORD_LENGTH (4 / (int)sizeof(src_t))
#define WORDS (PACK_CHANNELS / WORD_LENGTH)
#define PATCH_H ((TILE_H - 1) * SH + (KH - 1) * DH + 1)
#define PATCH_W ((TILE_W - 1) * SW + (KW - 1) * DW + 1)
#define PATCH (PATCH_H * PATCH_W)
#define STEPS (PACK_DEPTH / WORD_LENGTH / 8)
// How many pixels a work-item has under way at once: more hide the latency, but take registers.
#define BATCHES CEIL_DIV((PATCH * CIN), 48 * THREADS)
#define BATCH CEIL_DIV(PATCH, (BATCHES * THREADS))
#define STEP_LOADS (32 * N_TILES / TILES_PER_LOAD)
#define PANEL_MEMORY global

typedef struct {
  int rows;
  Pixel corner;
} Matrices;

INLINE bool find_output(const Conv* conv, const Matrices* matrices, const uint row, Pixel* at) {
  *at = matrices->corner;
  at->y += row / TILE_W;
  at->x += row % TILE_W;
  return at->y < conv->layer.out_height && at->x < conv->layer.out_width;
}

INLINE void store_result(const Conv* conv, const Matrices* matrices, const int group, const int row,
                         const int c, const sumV sums) {
  Pixel at;
  const sumV value = finish(conv, sums, channels_from(conv, group * COUT + c));
  if (find_output(conv, matrices, row, &at))
    store_channels(conv, dst_index(conv, at.n, group * COUT + c, at.y, at.x), value,
                   COUT % VEC ? COUT - c : VEC, COUT);
}

INLINE void recompute_result(const Conv* conv, const Matrices* matrices, const int group,
                             const int row, const int c) {
  Pixel at;
  if (find_output(conv, matrices, row, &at))
    recompute_output(conv, at.n, group * COUT + c, at.y, at.x);
}

#include "nvidia/fragments.h"

INLINE void copy_patch(const Conv* conv, const Pixel corner, const int group, local uint* patch) {
  const int top = window_top(conv, corner.y), left = window_left(conv, corner.x);
  const src_t zero = QUANTIZED ? conv->layer.src_offset : 0;
  ROLLED
  for (int batch = 0; batch < BATCHES; ++batch) {
    const uint first = batch * BATCH * THREADS + get_local_id(0);
    src_t values[BATCH][PACK_CHANNELS];
    UNROLL
    for (int i = 0; i < BATCH; ++i) {
      const uint pixel = first + i * THREADS;
      const int y = top + pixel / PATCH_W, x = left + pixel % PATCH_W;
      const bool exists = (pixel < PATCH) & has_pixel(conv, 0, y, x);
      global const src_t* from = conv->src + src_index(conv, corner.n, group * CIN,
                                                       src_row(conv, 0, y), src_column(conv, x));
      UNROLL
      for (int c = 0; c < PACK_CHANNELS; ++c)
        values[i][c] = c < CIN && exists ? from[c * src_channel_step(conv)] : zero;
    }
    UNROLL
    for (int i = 0; i < BATCH; ++i) {
      const uint pixel = first + i * THREADS;
      UNROLL
      for (int word = 0; word < WORDS; ++word) {
        const src_t* own = values[i] + word * WORD_LENGTH;
#if SRC_TYPE == F32
        const uint bits = as_uint(own[0]);
#elif !QUANTIZED
        const uint bits = upsample(own[1], own[0]);
#else
        const uint bits = as_uint((uchar4)(own[0], own[1], own[2], own[3]));
#endif
        if (pixel < PATCH) patch[pixel * WORDS + word] = bits;
      }
    }
  }
}

// Where a word of the depth lies in the patch, counted from its window's start.
INLINE uint offset_of(const uint word) {
  const uint tap = word / WORDS;
  return (tap / KW * DH * PATCH_W + tap % KW * DW) * WORDS + word % WORDS;
}

// Word `first + own` of a window, for a compile-time `first` and `own` under 4. Mostly those four
// are neighbours, and the address then takes no arithmetic.
INLINE uint load_word(const Conv* conv, local const uint* window, const uint first,
                      const uint own) {
  const bool together = offset_of(first + 3) == offset_of(first) + 3;
  if (first + 3 < TAPS * WORDS || first + own < TAPS * WORDS)
    return together ? (window + own)[offset_of(first)] : window[offset_of(first + own)];
  return QUANTIZED ? (uchar)conv->layer.src_offset * 0x01010101u : 0;
}

// One step's left operand, for the rows from the one whose window is at `start`.
INLINE void pick_fragments(const Conv* conv, local const uint* start, const int step, uint4* left) {
  UNROLL
  for (int i = 0; i < M_TILES; ++i) {
    uint words[4];
    UNROLL
    for (int e = 0; e < 4; ++e) {
      const int row = 16 * i + e % 2 * 8;
      const int window = (row / TILE_W * SH * PATCH_W + row % TILE_W * SW) * WORDS;
      words[e] = load_word(conv, start + window, 8 * step + e / 2 * 4, get_local_id(0) % 4);
    }
    left[i] = (uint4)(words[0], words[1], words[2], words[3]);
  }
}

#if FORMAT == SPLIT_FRAGMENTS
#include "nvidia/non_finite.h"

INLINE bool settle_non_finite(const Conv* conv, Sums* sums, local const uint* start,
                              global const uint4* right) {
  if (!doubt_sums(sums)) return false;
  ROLLED
  for (int step = 0; step < STEPS; ++step) {
    uint4 left[M_TILES];
    pick_fragments(conv, start, step, left);
    add_non_finite(sums, left, right + step * STEP_LOADS);
  }
  return still_unsure(sums);
}
#else
#define settle_non_finite(conv, sums, start, right) false
#endif

GROUP_KERNEL void multiply(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  local uint patch[PATCH * WORDS];
  const uint id = get_local_id(0), lane = id % 32, panel = group_index() % (GROUPS * PANELS);
  const Pixel tile = pixel_at(group_index() / (GROUPS * PANELS), CEIL_DIV(layer.out_height, TILE_H),
                              CEIL_DIV(layer.out_width, TILE_W));
  const Matrices matrices = {TILE_H * TILE_W, {tile.n, tile.y * TILE_H, tile.x * TILE_W}};
  const int group = panel / PANELS, column = panel % PANELS * BN + lane % 4 * VEC;
  copy_patch(&conv, matrices.corner, group, patch);
  barrier(CLK_LOCAL_MEM_FENCE);

  global const uint4* right = (global const uint4*)packed + panel * STEPS * STEP_LOADS + lane;
  const uint rows = min(TILE_H, layer.out_height - matrices.corner.y) * TILE_W;
  ROLLED
  for (uint first = id / 32 * WARP_M; first < rows; first += THREADS / 32 * WARP_M) {
    // Keeps the compiler from holding the whole panel in registers from one round to the next.
    __asm__ volatile("" : "+l"(right));
    local const uint* start =
        patch + (first / TILE_W * SH * PATCH_W + (first % TILE_W + lane / 4) * SW) * WORDS;
    Sums sums = {0};
    UNROLL
    for (int step = 0; step < STEPS; ++step) {
      uint4 left[M_TILES];
      pick_fragments(&conv, start, step, left);
      multiply_fragments(&sums, left, right + step * STEP_LOADS);
    }
    const bool unsure = settle_non_finite(&conv, &sums, start, right);
    store_sums(&conv, &matrices, &sums, group, first + lane / 4, column);
    if (unsure) repair(&conv, &matrices, &sums, group, first + lane / 4, column);
  }
}
