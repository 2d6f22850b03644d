// Exact sums from AVX2's pmaddubsw, which adds two products of bytes in 16 bits and saturates.
//
// Whatever the weights, it cannot saturate if the two inputs add up to at most 256. So the staged
// pairs are capped at that, and a tile repeats a step, with what was taken off, wherever one of its
// rows was over. After a ReLU that is rare. At worst every step is repeated.

#include "dots/staging.h"

#define CAP 256

INLINE short16 pair_sums(const uint8 words) {
  return multiply_byte_pairs(__builtin_astype(words, char32), 1);
}

// Caps a vector of words of each of a tile's rows, and lists the steps that are to be repeated.
SELDOM void cap_words(uint* staged, uint* excess, Repeats* repeats, const int k, const int depth) {
  uint8 over = 0;
  UNROLL
  for (int i = 0; i < MR; ++i) {
    const uint8 words = LOAD(staged + STAGED(i, k));
    // The excess is never more than a pair's second byte, from which it is taken.
    const uint8 taken = as_uint8(max(pair_sums(words) - (short)CAP, (short16)0)) << 8;
    STORE(words - taken, staged + STAGED(i, k));
    STORE(taken, excess + STAGED(i, k));
    over |= taken;
  }
  int count = repeats->count;
  UNROLL
  for (int j = 0; j < VEC; ++j) {
    repeats->steps[count] = k + j;
    count += (over[j] != 0) & (k + j < depth);
  }
  repeats->count = count;
}

INLINE void cap_block(Operand* operand, const int depth) {
  for (long row = 0; row < operand->pixels; row += MR) {
    uint* staged = (uint*)operand->staged + STAGED(row, 0);
    Repeats* repeats = operand->repeats + row / MR;
    repeats->count = 0;
    ROLLED
    for (long k = 0; k < depth; k += VEC) {
      short16 most = 0;
      UNROLL
      for (int i = 0; i < MR; ++i) most = max(most, pair_sums(LOAD(staged + STAGED(i, k))));
      const int8 over = as_int8(most > (short)CAP) != 0;
      if (any(STEPS % VEC || KC % VEC ? over & (LANES < depth - (int)k) : over))
        cap_words(staged, (uint*)operand->excess + STAGED(row, 0), repeats, k, depth);
    }
  }
}
