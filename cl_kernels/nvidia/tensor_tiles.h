// The tensor-core multiply. A work-group computes BM rows by BN output channels, and each
// of its warps WARP_M by WARP_N of them. STAGES slices of STAGE_BYTES of depth are in shared memory
// at once: one is multiplied while asynchronous copies fill the others.
//
// With WARPGROUPS the multiply is nvidia/warpgroup.h's, and LAGGING stages of it stay under way.
//
// A stage is the left operand as [BM][STAGE_BYTES], its 16-byte pieces swizzled so that eight rows
// fall in different banks, and then the panel as in multiply/panel_formats.h.
//
// The including file provides what multiply/gpu_tiles.h asks for, but in place of `load_left`:
//   bool locate_left(conv, matrices, row, k, &address)   16 bytes; false where they are zeros
//   recompute_result(conv, matrices, slice, row, c)       see `repair`

#include "common/sums.h"
#include "nvidia/warpgroup.h"

#define THREADS (32 * (BM / WARP_M) * (BN / WARP_N))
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
#define KEPT_STAGES (STEPS < STAGES ? STEPS : STAGES)
#define AHEAD (STAGES - 1 - LAGGING)
#define LEFT_COPIES (LEFT_PIECES / THREADS)
#define SWIZZLED(row, piece) ((row) * PIECES + ((piece) ^ (row) / (8 / PIECES) % PIECES))

// Tensor cores round their sums towards zero, so the error grows with every step. Only the split
// format is accurate enough for that to matter soon, and integers are exact.
#define TENSOR_CHUNK (FORMAT == SPLIT_FRAGMENTS ? 256 : 16384)
#define FLUSHES (!QUANTIZED && !WARPGROUPS && STEPS * STAGE_DEPTH > TENSOR_CHUNK)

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

#if FORMAT == SPLIT_FRAGMENTS
INLINE uint remainder_pair(const uint bits) {
  const float high = as_float(bits & 0xffffe000u);
  return bf16_pair(as_float(bits) - high, high);
}
#endif

// 32 bytes of depth.
INLINE void multiply_fragments(Sums* sums, const uint4* left, local const uint4* right) {
#if FORMAT == SPLIT_FRAGMENTS
  uint4 pairs[M_TILES];
  UNROLL
  for (int i = 0; i < M_TILES; ++i)
    pairs[i] = (uint4)(remainder_pair(left[i].x), remainder_pair(left[i].y),
                       remainder_pair(left[i].z), remainder_pair(left[i].w));
#endif
  UNROLL
  for (int j = 0; j < N_TILES; j += TILES_PER_LOAD) {
    const uint4 both = right[j / TILES_PER_LOAD * 32];
    UNROLL
    for (int i = 0; i < M_TILES; ++i)
      multiply_add(sums->products + 4 * (i * N_TILES + j), left[i], both.lo);
    UNROLL
    for (int i = 0; i < M_TILES; ++i) {
#if FORMAT == SPLIT_FRAGMENTS
      multiply_add_bf16(sums->products + 4 * (i * N_TILES + j), pairs[i], both.hi);
#else
      multiply_add(sums->products + 4 * (i * N_TILES + j + 1), left[i], both.hi);
#endif
    }
#if QUANTIZED
    multiply_add(sums->of_filters + 4 * j, (uint4)0x01010101, both.lo);
    multiply_add(sums->of_filters + 4 * j + 4, (uint4)0x01010101, both.hi);
#endif
  }
#if QUANTIZED && HAS_WEIGHT_OFFSETS
  UNROLL
  for (int i = 0; i < M_TILES; ++i) multiply_add(sums->of_rows + 4 * i, left[i], (uint2)0x01010101);
#endif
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

// Splitting Inf leaves NaN, whatever the true product. A lane that has one redoes all its outputs.
INLINE void repair(const Conv* conv, const Matrices* matrices, const Sums* sums, const int slice,
                   const int first_row, const int first_column) {
#if FORMAT == SPLIT_FRAGMENTS && PARTS == 1
  float probe = 0.0f;
  UNROLL
  for (int e = 0; e < SUMS; ++e) probe += sums->products[e] * 0.0f;
  if (probe == 0.0f) return;
  ROLLED
  for (int e = 0; e < SUMS; ++e) {
    const int row = first_row + e / (2 * N_TILES) * 8, own = e % (2 * N_TILES);
    const int c = first_column + own / VEC * 4 * VEC + own % VEC;
    if (row < matrices->rows && c < COUT) recompute_result(conv, matrices, slice, row, c);
  }
#endif
}

GROUP_KERNEL void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  local uint4 stages[KEPT_STAGES * STAGE_PIECES] __attribute__((aligned(1024)));
  const uint shared = SHARED_ADDRESS(stages);

  const uint id = get_local_id(0), lane = id % 32, row_blocks = CEIL_DIV(matrices.rows, BM);
  const uint block = get_group_id(0), panel = block % PANELS;
  const uint first_row = block / PANELS % row_blocks * BM, slice = block / PANELS / row_blocks;
  const uint warp_row = id / 32 / (BN / WARP_N) * WARP_M,
             warp_column = id / 32 % (BN / WARP_N) * WARP_N;

  Row rows[LEFT_COPIES];
  UNROLL
  for (int i = 0; i < LEFT_COPIES; ++i)
    rows[i] = row_at(&conv, &matrices, slice / PARTS, first_row + (id + i * THREADS) / PIECES);
  const size_t own_panel = (slice / PARTS * PANELS + panel) * PARTS + slice % PARTS;
  global const uint4* right = (global const uint4*)packed + own_panel * STEPS * RIGHT_PIECES + id;
  const int first_k = slice % PARTS * STEPS * STAGE_DEPTH + id % PIECES * (16 / ELEMENT_BYTES);

#define START_COPIES(step, stage)                                                              \
  if ((step) < STEPS) {                                                                        \
    const uint to = shared + (stage) * (16 * STAGE_PIECES);                                    \
    const int k = first_k + (step) * STAGE_DEPTH;                                              \
    UNROLL                                                                                     \
    for (int i = 0; i < LEFT_COPIES; ++i) {                                                    \
      global const void* from;                                                                 \
      const bool exists = locate_left(&conv, &matrices, &rows[i], k, &from);                   \
      copy_async(to + 16 * (SWIZZLED(id / PIECES, id % PIECES) + i * THREADS), from, exists);  \
    }                                                                                          \
    UNROLL                                                                                     \
    for (int i = 0; i < RIGHT_PIECES; i += THREADS)                                            \
      if (RIGHT_PIECES % THREADS == 0 || i + id < RIGHT_PIECES)                                \
        copy_async(to + 16 * (LEFT_PIECES + i + id), right + (step) * RIGHT_PIECES + i, true); \
  }                                                                                            \
  commit_copies();

  UNROLL
  for (int step = 0; step < AHEAD; ++step) {
    START_COPIES(step, step)
  }
  Sums sums = {0};
#if FLUSHES
#if SUMS > 64
  volatile  // seldom touched, and too many for the registers
#endif
      float totals[SUMS];
  CLEAR(totals, SUMS);
#endif

  ROLLED
  for (int step = 0, stage = 0; step < STEPS; ++step, stage = stage + 1 < STAGES ? stage + 1 : 0) {
    WAIT_FOR_COPIES(AHEAD - 1);
    const int free_stage = stage + AHEAD - (stage + AHEAD < STAGES ? 0 : STAGES);
#if WARPGROUPS
    publish_copies();
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint own = shared + 16 * stage * STAGE_PIECES;
    start_multiply(sums.products, own + id / 128 * 64 * STAGE_BYTES, own + 16 * LEFT_PIECES);
    START_COPIES(step + AHEAD, free_stage)
    WAIT_FOR_MULTIPLIES(LAGGING);
#else
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL
    for (int part = 0; part < PIECES / 2; ++part) {
      uint4 left[M_TILES];
      const uint piece = SWIZZLED(warp_row + lane % 16, 2 * part + lane / 16);
      UNROLL
      for (int i = 0; i < M_TILES; ++i)
        left[i] = load_fragment(shared + 16 * (stage * STAGE_PIECES + piece + 16 * i * PIECES));
      const uint tile = (part * BN + warp_column) / 8 / TILES_PER_LOAD;
      multiply_fragments(&sums, left,
                         stages + stage * STAGE_PIECES + LEFT_PIECES + 32 * tile + lane);
      // Behind the first multiplies, working out the addresses costs nothing.
      if (part == 0) {
        START_COPIES(step + AHEAD, free_stage)
      }
    }
#endif
#if FLUSHES
    if ((step + 1) % (TENSOR_CHUNK / STAGE_DEPTH) == 0) FLUSH(totals, sums.products, SUMS)
#endif
  }
#if WARPGROUPS
  finish_multiplies(sums.products);
#elif FLUSHES
  UNROLL
  for (int e = 0; e < SUMS; ++e) sums.products[e] += totals[e];
#endif

  const int own_row = first_row + warp_row + lane / 4;
  const int own_column = panel * BN + warp_column + lane % 4 * VEC;
  UNROLL
  for (int v = 0; v < 2 * N_TILES / VEC; ++v) {
    const int c = own_column + 4 * VEC * v;
    if (COUT % BN && c >= COUT) continue;
    UNROLL
    for (int r = 0; r < 2 * M_TILES; ++r)
      if (own_row + 8 * r < matrices.rows)
        store_result(&conv, &matrices, slice, own_row + 8 * r, c,
                     own_vector(&conv, &sums, r, v, slice / PARTS * COUT + c));
  }
  repair(&conv, &matrices, &sums, slice, own_row, own_column);
}
