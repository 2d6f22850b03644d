// The activation that ACTIVATION names. Bounds are comparisons, as fmin and fmax would drop NaN.

#include "common/vector.h"

#define IDENTITY 0
#define RELU 1
#define BOUNDED_RELU 2
#define LU_BOUNDED_RELU 3
#define LEAKY_RELU 4
#define ABS 5
#define SQUARE 6
#define LINEAR 7
#define HARD_SWISH 8
#define SQRT 9
#define LOGISTIC 10
#define TANH 11
#define SOFT_RELU 12
#define ELU 13
#define SWISH 14
#define GELU 15

#define CHEAP_ACTIVATION (ACTIVATION < SQRT)

INLINE realV at_least(const realV x, const realV low) { return x < low ? low : x; }
INLINE realV at_most(const realV x, const realV high) { return x > high ? high : x; }

// Networks put SWISH after every layer. A CPU's `exp` is a call, which spills every register and
// lets no two vectors overlap; this one, for x <= 0, is within 3e-7.
#define INLINE_SWISH (ACTIVATION == SWISH && CPU && !DOUBLES)
#if INLINE_SWISH
INLINE floatV decay(const floatV x) {
  const floatV whole = x * M_LOG2E_F + 0x1.8p23f, n = whole - 0x1.8p23f;
  const floatV r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2, in two parts
  const floatV high = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
  const floatV series = 1.0f + r * (1.0f + r * (0.5f + r * (1.0f / 6 + r * high)));
  return x < -87.0f ? 0.0f : series * REINTERPRET(float, (REINTERPRET(int, whole) + 127) << 23);
}
#else
#define decay exp
#endif

#if CHEAP_ACTIVATION || INLINE_SWISH
INLINE
#else
OUTLINED
#endif
realV activate(const realV x, const real a, const real b) {
#if ACTIVATION == RELU
  return at_least(x, 0.0f);
#elif ACTIVATION == BOUNDED_RELU
  return at_most(at_least(x, 0.0f), a);
#elif ACTIVATION == LU_BOUNDED_RELU
  return at_most(at_least(x, b), a);
#elif ACTIVATION == LEAKY_RELU
  return x < 0.0f ? a * x : x;
#elif ACTIVATION == ABS
  return fabs(x);
#elif ACTIVATION == SQUARE
  return x * x;
#elif ACTIVATION == LINEAR
  return a * x + b;
#elif ACTIVATION == HARD_SWISH
  return x * (at_most(at_least(x + 3.0f, 0.0f), 6.0f) * (1 / LITERAL(6.0)));
#elif ACTIVATION == SQRT
  return sqrt(x);
#elif ACTIVATION == LOGISTIC
  return 1.0f / (1.0f + exp(-x));
#elif ACTIVATION == TANH
  return a * tanh(b * x);
#elif ACTIVATION == SOFT_RELU
  return at_least(x, 0.0f) + log1p(exp(-fabs(x)));
#elif ACTIVATION == ELU
  return x < 0.0f ? a * expm1(x) : x;
#elif ACTIVATION == SWISH
  // In two factors, as exp(a x) alone leaves the range of floats before the result does.
  const realV root = decay(-0.5f * fabs(a * x));
  return (a * x < 0.0f ? x * root * root : x) / (1.0f + root * root);
#elif ACTIVATION == GELU
  return 0.5f * x * erfc(-LITERAL(0.70710678118654752) * x);
#else
  return x;
#endif
}
