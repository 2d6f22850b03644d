// GEMM for CPUs on dot-product instructions: multiply/cpu_blocks.h with a word for each step.
//
// packed: as dots/pack.cl leaves it. ROW_SUMS is 1 if the weights there still have an offset, whose
// product with the sum of each window is then taken off. CROSSED is 1 for dots/crossed.h, and then
// KC is even. CAPPED is 1 for dots/capped.h.

#include "dots/fours.h"
#include "dots/prefetches.h"
#include "multiply/register_tile.h"
// The operand needs the tile's sizes.
#include "dots/staging.h"
#if CROSSED
#define LEFT_SPACE private
#include "dots/crossed.h"
#elif CAPPED
#include "dots/capped.h"
#endif

#define PANEL_ROWS (STEPS + 2)
#define tileV dotV
#define OPERAND_PARAMETERS
#define BIND_OPERAND(operand)

INLINE void add_row_sums(const Conv* conv, Operand* operand, const bool first, const int depth) {
  const uint* staged = (const uint*)operand->staged;
#if CROSSED
  const int paired = depth & ~1;
  for (int row = 0; row < operand->pixels; row += NHWC ? 1 : VEC) {
    uint* to = operand->row_sums + row;
    intV sums = 0;
    if (NHWC) {
      for (int k = 0; k < paired; k += VEC) {
        const uintV words = LOAD(staged + STAGED(row, k));
        const bool whole = KC % VEC == 0 && STEPS % VEC == 0;
        sums = add_own_products(sums, whole ? words : LANES < paired - k ? words : 0);
      }
      *to = (first ? 0 : *to) + sum_of_lanes(sums);
    } else {
      for (int k = 0; k < paired; k += 2)
        sums = dot_words(sums, LOAD(staged + STAGED(row, k)), LOAD(staged + STAGED(row, k + 1)));
      STORE((first ? 0 : LOAD(to)) + REINTERPRET(uint, sums), to);
    }
  }
#elif ROW_SUMS
  const uint offsets = depth * PER_WORD * element_offset(conv);
  for (int row = 0; row < operand->pixels; row += NHWC ? 1 : VEC) {
    intV sums = 0;
    for (int k = 0; k < depth; k += NHWC ? VEC : 1) {
      const uintV ones = !NHWC || LANES < depth - k ? (uintV)EACH_ELEMENT : 0;
      sums = dot_words(sums, LOAD(staged + STAGED(row, k)), ones);
    }
    uint* to = operand->row_sums + row;
    if (NHWC) {
      *to = (first ? 0 : *to) + sum_of_lanes(sums) - offsets;
    } else {
      STORE((first ? 0 : LOAD(to)) + REINTERPRET(uint, sums) - offsets, to);
    }
  }
#endif
}

INLINE void begin_chunk(const Conv* conv, Operand* operand, const int k0, const int depth) {
  stage(conv, operand, k0, depth);
  add_row_sums(conv, operand, k0 == 0, depth);
#if CAPPED
  cap_block(operand, depth);
#endif
}

// Adds the products of word `k` of a tile's rows.
INLINE void multiply_step(dotV* tile, const uint* rows, global const uintV* right, const long k) {
  DOT_STEP(tile, rows[STAGED(i, k)], right + k * NV);
}

INLINE bool multiply_tile(const Conv* conv, const Operand* operand, dotV* tile, const long row,
                          const int k0, const int depth, global const realV* panel,
                          global const realV* next) {
  const uint* staged = (const uint*)operand->staged;
  global const uintV* right = (global const uintV*)panel;
#if QUANTIZED
  if (KC >= STEPS || k0 + depth == STEPS) {
    UNROLL
    for (int e = 0; e < TILE; ++e) {
      global const uintV* filter_sums = right + depth * NV + e % NV;
      tile[e] = starting_sums(conv, *filter_sums);
      if (ROW_SUMS) tile[e] -= REINTERPRET(int, operand->row_sums[row + e / NV] * filter_sums[NV]);
      if (CROSSED) {  // in this order, only the last step is repeated for every tile
        tile[e] -= REINTERPRET(int, filter_sums[NV]);
        tile[e] -= (int)operand->row_sums[row + e / NV];
      }
    }
  }
#endif
  const uint* rows = staged + STAGED(row, 0);
  const int turn = row / MR, turns = CEIL_DIV(operand->pixels, MR);
#if CROSSED
  crossed_steps(tile, rows, STAGED(0, 1), STAGED(1, 0), right, depth & ~1, next, turn, turns);
  if (STEPS % 2 && depth % 2) multiply_step(tile, rows, right, depth - 1);
#else
  Prefetches ahead = prefetches_of(next, NV, depth, turn, turns);
  ROLLED
  for (long k = 0; k < depth; ++k) {
    prefetch_next(&ahead);
    multiply_step(tile, rows, right, k);
  }
#endif
#if CAPPED
  const Repeats* repeats = operand->repeats + turn;
  ROLLED
  for (int i = 0; i < repeats->count; ++i)
    multiply_step(tile, (const uint*)operand->excess + STAGED(row, 0), right, repeats->steps[i]);
#endif
  return true;
}

// Each tile finds its own part of the next weights.
#define prefetch_target(current, next, turn, count) next
#include "multiply/cpu_blocks.h"
