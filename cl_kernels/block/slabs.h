// The working memory of a block. Every tensor in it is cut into slabs of two vectors of channels:
// [slab][pixel][2][VEC]. Lanes past the last channel hold anything, and never reach a result.

#include "common/activation.h"
#include "common/rounding.h"

// PoCL unrolls a function's loops before it inlines it, so their own bounds must be constants.
#define UNROLLED(i, count, most)   \
  UNROLL                           \
  for (int i = 0; i < (most); ++i) \
    if (i < (count))

#define SLAB (2 * VEC)
#define UNBOUNDED ((float2)(-INFINITY, INFINITY))

// `function` is numbered as in common/activation.h. Any clamp is LU_BOUNDED_RELU, from b to a.
typedef struct {
  int function;
  float a, b;
} Activation;

INLINE bool is_clamp(const Activation activation) { return activation.function == LU_BOUNDED_RELU; }

// A clamp is cheap enough to apply in registers. This gives the bounds, which may be infinite.
INLINE float2 bounds_of(const Activation activation) {
  return is_clamp(activation) ? (float2)(activation.b, activation.a) : UNBOUNDED;
}

INLINE bool has_bounds(const float2 bounds) {
  return bounds.x != -INFINITY || bounds.y != INFINITY;
}

INLINE floatV clamped(const floatV x, const float2 bounds) {
  return at_most(at_least(x, bounds.x), bounds.y);
}

#define FOR_EACH_VECTOR(x, formula)             \
  for (int row = 0; row < rows; ++row) {        \
    floatV* at = values + 2L * row * row_pitch; \
    ROLLED                                      \
    for (int i = 0; i < pixels; ++i, at += 2) { \
      UNROLL                                    \
      for (int j = 0; j < 2; ++j) {             \
        const floatV x = at[j];                 \
        at[j] = formula;                        \
      }                                         \
    }                                           \
  }

// Applies any activation but a clamp to some rows of a slab, which are `row_pitch` pixels apart.
OUTLINED void activate_slab(floatV* values, const int rows, const int row_pitch, const int pixels,
                            const int function, const float a) {
  if (function == SWISH) {
    FOR_EACH_VECTOR(x, swish(x, a))
  } else if (function == HARD_SWISH) {
    FOR_EACH_VECTOR(x, hard_swish(x))
  } else if (function == LOGISTIC) {
    FOR_EACH_VECTOR(x, logistic(x))
  } else if (function == LEAKY_RELU) {
    // A choice between a * x and x would become a masked store, which some CPUs make slowly.
    FOR_EACH_VECTOR(x, a * at_most(x, 0.0f) + at_least(x, 0.0f))
  }
}
