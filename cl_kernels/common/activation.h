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
#define AT_RUN_TIME 16  // LU_BOUNDED_RELU, HARD_SWISH, LOGISTIC or SWISH; see common/epilogue.h

#define CHEAP_ACTIVATION (ACTIVATION < SQRT)

INLINE realV at_least(const realV x, const realV low) { return x < low ? low : x; }
INLINE realV at_most(const realV x, const realV high) { return x > high ? high : x; }

// Networks put these after every layer. A call spills every register, lets no two vectors overlap,
// and keeps tensor cores waiting. The library's functions are calls on a CPU, and long for doubles.
#define OWN_EXPONENTIAL (ACTIVATION == LOGISTIC || ACTIVATION == SWISH || ACTIVATION == GELU)
#define INLINE_ACTIVATION (CHEAP_ACTIVATION || (!DOUBLES && (OWN_EXPONENTIAL || !CPU)))

#define LOG2_E LITERAL(1.44269504088896341)

#if CPU && !DOUBLES
// 2 to the power of x + `shift`, plus `term`. That exponent must round to between -126 and 128.
INLINE floatV power_of_two(const floatV x, const int shift, const float term) {
  const float rounder = 0x1.8p23f + 127 + shift;  // leaves the exponent's bits in the lowest ones
  const floatV whole = x + rounder, r = x - (whole - rounder);
  const floatV high = 9.67151264e-3f + r * 1.32647291e-3f;
  const floatV series =
      1.0f + r * (0.693146978f + r * (0.240222421f + r * (5.55073374e-2f + r * high)));
  return series * REINTERPRET(float, REINTERPRET(uint, whole) << 23) + term;
}

// 2 to the power of x <= 0.
INLINE floatV decay(const floatV x) { return x < -126.0f ? 0.0f : power_of_two(x, 0, -0.0f); }
#else
#define decay exp2
#endif

#if ACTIVATION == GELU && !DOUBLES
// The square root of the chance that a standard normal value is above t >= 0. The polynomial is a
// minimax fit up to 13.6, where floats end, and keeps falling from there.
INLINE floatV root_of_tail(const floatV t) {
  floatV sum = -3.84432538e-12f * t + 2.99450774e-10f;
  sum = ((sum * t - 1.01246453e-8f) * t + 1.93736987e-7f) * t - 2.27349251e-6f;
  sum = ((sum * t + 1.60550619e-5f) * t - 5.09297775e-5f) * t - 2.13333321e-4f;
  sum = ((sum * t + 3.77300497e-3f) * t - 2.64493564e-2f) * t - 0.229529016f;
  return decay((sum * t - 0.575561467f) * t - 0.5f);
}
#endif

INLINE realV hard_swish(const realV x) {
  return x * (at_most(at_least(x + 3.0f, 0.0f), 6.0f) * (1 / LITERAL(6.0)));
}

// The activations that are made of a few simple pieces. `kind` is compile-time.
INLINE realV piecewise(const int kind, const realV x, const real a, const real b) {
  if (kind == RELU) return at_least(x, 0.0f);
  if (kind == BOUNDED_RELU) return at_most(at_least(x, 0.0f), a);
  if (kind == LU_BOUNDED_RELU) return at_most(at_least(x, b), a);
  if (kind == LEAKY_RELU) return x < 0.0f ? a * x : x;
  return kind == HARD_SWISH ? hard_swish(x) : x;
}

#if (OWN_EXPONENTIAL || ACTIVATION == AT_RUN_TIME) && CPU && !DOUBLES
// (1 + 2^x) / 256, which overflows only where a result would be below the normal floats. As
// integers, the bounds leave the multipliers free. They turn NaN into a number.
INLINE floatV scaled_denominator(const floatV x) {
  const intV below = min(REINTERPRET(int, x), (intV)as_int(136.0f));
  const uintV between = min(REINTERPRET(uint, below), (uintV)as_uint(-100.0f));
  return power_of_two(REINTERPRET(float, between), -8, 0x1p-8f);
}

INLINE floatV logistic(const floatV x) {
  return (x != x ? x : 0x1p-8f) / scaled_denominator(-LOG2_E * x);
}

INLINE floatV swish(const floatV x, const float a) {
  return x * 0x1p-8f / scaled_denominator(-LOG2_E * a * x);
}
#elif OWN_EXPONENTIAL || ACTIVATION == AT_RUN_TIME
INLINE realV logistic(const realV x) {
  const realV small = decay(-LOG2_E * fabs(x));
  return (x < 0.0f ? small : 1.0f) / (1.0f + small);
}

// In two factors, as exp(a x) alone leaves the range of floats before the result does.
INLINE realV swish(const realV x, const real a) {
  const realV root = decay(-0.5f * LOG2_E * fabs(a * x));
  return (a * x < 0.0f ? x * root * root : x) / (1.0f + root * root);
}
#endif

#if INLINE_ACTIVATION
INLINE
#else
OUTLINED
#endif
realV activate(const realV x, const real a, const real b) {
#if ACTIVATION == ABS
  return fabs(x);
#elif ACTIVATION == SQUARE
  return x * x;
#elif ACTIVATION == LINEAR
  return a * x + b;
#elif ACTIVATION == SQRT
  return sqrt(x);
#elif ACTIVATION == LOGISTIC
  return logistic(x);
#elif ACTIVATION == TANH
  return a * tanh(b * x);
#elif ACTIVATION == SOFT_RELU
  return at_least(x, 0.0f) + log1p(exp(-fabs(x)));
#elif ACTIVATION == ELU
  return x < 0.0f ? a * expm1(x) : x;
#elif ACTIVATION == SWISH
  return swish(x, a);
#elif ACTIVATION == GELU && !DOUBLES
  const realV root = root_of_tail(fabs(x));
  return x < 0.0f ? x * root * root : x * (1.0f - root * root);
#elif ACTIVATION == GELU
  return 0.5f * x * erfc(-LITERAL(0.70710678118654752) * x);
#else
  return piecewise(ACTIVATION, x, a, b);
#endif
}
