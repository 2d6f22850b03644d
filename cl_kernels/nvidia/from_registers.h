// `wgmma` with its left operand in registers, so that each row may lie anywhere in shared memory,
// and a float can be split on its way. REGISTER_OPERANDS lists the operands of one instruction: the
// BN / 2 sums from %1 on, the four words of the left fragment, and %0 for the right.

#include "nvidia/registers.h"

#define WGMMA_FROM_REGISTERS(types, options, sums, left, right)                     \
  {                                                                                 \
    ulong right_ = (right);                                                         \
    __asm__ volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" TEXT(BN) types      \
                     " " REGISTER_OPERANDS ", " options ";"                         \
                     : "+l"(right_), JOIN(SUMS_OF_, BN)(sums)                       \
                     : "r"((left).x), "r"((left).y), "r"((left).z), "r"((left).w)); \
  }

#if FORMAT == SPLIT_FRAGMENTS
// The pair (xl, xh) of multiply/panel_formats.h. An infinity is all in its TF32 part.
INLINE uint remainders(const uint bits) {
  const float value = as_float(bits), high = as_float(bits & 0xffffe000u);
  uint pair;
  __asm__("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(value - high));
  return isinf(value) ? 0 : pair;
}
#endif

// Starts the multiply of 32 bytes of depth, for M_TILES times 64 rows.
INLINE void start_part(float* sums, const uint4* left, const ulong right) {
#if FORMAT == SPLIT_FRAGMENTS
  uint4 pairs[M_TILES];
  UNROLL
  for (int i = 0; i < M_TILES; ++i) {
    uint a = remainders(left[i].x), b = remainders(left[i].y);
    uint c = remainders(left[i].z), d = remainders(left[i].w);
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));  // keeps them before the fence
    pairs[i] = (uint4)(a, b, c, d);
  }
#endif
  begin_multiplies();
  UNROLL
  for (int i = 0; i < M_TILES; ++i) {
#if FORMAT == HALF_FRAGMENTS
    WGMMA_FROM_REGISTERS(WGMMA_TYPES, "1, 1, 1, 0", sums + i * BN / 2, left[i], right)
#else
    WGMMA_FROM_REGISTERS(WGMMA_TYPES, "1, 1, 1", sums + i * BN / 2, left[i], right)
#endif
#if FORMAT == SPLIT_FRAGMENTS
    WGMMA_FROM_REGISTERS("k16.f32.bf16.bf16", "1, 1, 1, 0", sums + i * BN / 2, pairs[i],
                         right + BN * 128 / 16)
#endif
  }
  commit_multiplies();
}

// One block's sums while they are being made. `reading` is the `freed` signal of the stage that the
// multiplies under way still read, or 0 before the first.
typedef struct {
  Sums sums;
  float totals[SUMS];
  uint4 left[PIECES / 2][M_TILES];
  uint steps, reading;
} Running;

// An initializer would have NVIDIA's compiler keep a struct of this size in memory.
INLINE void start_steps(const Conv* conv, Running* running, const Place place) {
  start_sums(conv, &running->sums, place);
  if (STARTS_FROM_BIAS) pin_sums(running->sums.products);
  CLEAR(running->totals, SUMS);
  running->steps = running->reading = 0;
}

#ifndef PLANAR
// `rows` has for each tile the address of this lane's first 16 bytes, as `load_fragment` wants
// them.
INLINE void load_part(uint4* left, const uint* rows, const int part) {
  UNROLL
  for (int i = 0; i < M_TILES; ++i) left[i] = load_fragment(rows[i] ^ 32 * part);
}
#endif

// One of the `parts` of 32 bytes that a step has; both are compile-time. `rows` is for `load_part`.
INLINE void multiply_part(Running* running, const uint* rows, const Ring weights, const int part,
                          const int parts) {
  // Fragments are loaded a part ahead, into registers that no multiply may still be reading.
  const bool overlaps = parts > 2;
  UNROLL
  for (int next = 0; next < PIECES / 2; ++next)
    if (next < parts && max(next - 1, 0) == part) load_part(running->left[next], rows, next);
  start_part(running->sums.products, running->left[part],
             describe_operand(stage_of(weights)) + 2 * part);
  if (overlaps) WAIT_FOR_MULTIPLIES(1);
  if (!overlaps) WAIT_FOR_MULTIPLIES(0);
  if (part == 0 && running->reading) arrive_as_warp(running->reading);
}

// The parts after the first. What the next step needs is best worked out before these.
INLINE void finish_step(Running* running, const uint* rows, const Ring weights, const int parts) {
  UNROLL
  for (int part = 1; part < PIECES / 2; ++part)
    if (part < parts) multiply_part(running, rows, weights, part, parts);
  running->reading = freed(weights);
#if FLUSHES
  if (++running->steps % (TENSOR_CHUNK / STAGE_DEPTH) == 0) {
    finish_multiplies(running->sums.products);
    FLUSH_AS(float, running->totals, running->sums.products, SUMS)
    pin_sums(running->sums.products);
  }
#endif
}

INLINE void finish_steps(Running* running) {
  finish_multiplies(running->sums.products);
  arrive_as_warp(running->reading);
#if FLUSHES
  UNROLL
  for (int e = 0; e < SUMS; ++e) running->sums.products[e] += running->totals[e];
#endif
}
