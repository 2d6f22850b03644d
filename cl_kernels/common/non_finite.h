// A transform would spread one NaN or infinity over its whole tile or block. So WINOGRAD and FFT
// take such inputs as zeros, note their places in bit masks, and afterwards overwrite the outputs
// whose windows hold one. What else is in such a window makes no difference.
//
// A value pulls a sum UP (+Inf), DOWN (-Inf) or BOTH ways (NaN), and the pulls of a sum's terms
// combine by OR. A weight keeps an infinity's pull, swaps it, or, if it is zero, makes it BOTH.

#include "common/conv.h"

#define UP 1
#define DOWN 2
#define BOTH 3

// In each lane, all bits or none. Oclgrind gets a single bit of a bare vector comparison wrong.
#define WHERE(condition) select((intV)0, (intV)(-1), CONVERT(int, condition))

// By the bits, as a compiler may turn a comparison of floats around with no thought of NaN.
#define BITS_OF(value) JOIN(as_, MASK)((real)(value))
INLINE intV non_finite(const realV x) {
  return WHERE((REINTERPRET(MASK, x) & ~BITS_OF(-0.0f)) >= BITS_OF(INFINITY));
}
INLINE intV pulls_up(const realV x) {
  return non_finite(x) & WHERE(REINTERPRET(MASK, x) != BITS_OF(-INFINITY));
}
INLINE intV pulls_down(const realV x) {
  return non_finite(x) & WHERE(REINTERPRET(MASK, x) != BITS_OF(INFINITY));
}
INLINE realV finite_or_zero(const realV x) { return isfinite(x) ? x : 0.0f; }

// The sum that a pull other than none gives.
INLINE realV pulled_sum(const intV pull) {
  return CONVERT(REAL, pull == UP     ? (floatV)INFINITY
                       : pull == DOWN ? (floatV)-INFINITY
                                      : (floatV)NAN);
}

// What a filter makes of +Inf, from every `stride`-th run of its weights from the `first` on.
// Unless that is BOTH, it does not matter where in a window an infinity lies.
#define WEIGHT_RUN (CPU ? 64 : 1)
INLINE int filter_pull(const Conv* conv, const int filter, const uint first, const uint stride) {
  int pull = 0;
  ROLLED
  for (uint run = first * WEIGHT_RUN; run < DEPTH && pull != BOTH; run += stride * WEIGHT_RUN) {
    for (int k = run; k < (int)min(run + WEIGHT_RUN, (uint)DEPTH); ++k) {
      const real weight = TRANSPOSED ? load_weight(conv, filter, k % CIN, k / CIN)
                                     : load_weight(conv, filter, NHWC ? k : 0, NHWC ? 0 : k);
      pull |= (weight < 0.0f ? 0 : UP) | (weight > 0.0f ? 0 : DOWN);
    }
  }
  return pull;
}

// Defines `name`, the OR of all lanes of a vector of `type`.
#define DEFINE_OR_OF_LANES(name, type)              \
  INLINE type name(const VECTOR(type) vector) {     \
    type lanes[VEC], bits = 0;                      \
    STORE(vector, lanes);                           \
    UNROLL                                          \
    for (int i = 0; i < VEC; ++i) bits |= lanes[i]; \
    return bits;                                    \
  }
