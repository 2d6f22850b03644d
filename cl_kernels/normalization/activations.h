// The activation after a norm, and its slope. NORM_ACTIVATION is IDENTITY, RELU, LU_BOUNDED_RELU,
// LEAKY_RELU, HARD_SWISH or SWISH of common/activation.h. A convolution's kernel has an ACTIVATION
// of its own beside it.

#include "common/activation.h"
#include "normalization/statistics.h"

#ifndef NORM_ACTIVATION
#define NORM_ACTIVATION IDENTITY
#endif

#if NORM_ACTIVATION == SWISH && defined(TENSOR_CORES)
// Beside tensor cores there is time for just two instructions of the special function unit. They
// give zero for a result below the normal floats.
INLINE floatV swish_gate(const floatV z) {
  float lanes[VEC];
  STORE(-LOG2_E * z, lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = quick_reciprocal(1.0f + quick_exp2(lanes[i]));
  return LOAD(lanes);
}
#elif NORM_ACTIVATION == SWISH
#define swish_gate logistic
#endif

INLINE floatV after_norm(const floatV z, const Norm norm) {
#if NORM_ACTIVATION == SWISH
  return z * swish_gate(z);
#else
  return piecewise(NORM_ACTIVATION, z, norm.a, norm.b);
#endif
}

// For an activation of straight pieces, whether its slope at z is 1. At a corner or a NaN this is
// what PyTorch takes it to be.
INLINE intV has_unit_slope(const floatV z, const Norm norm) {
  if (NORM_ACTIVATION == LEAKY_RELU) return z > 0.0f;
  return NORM_ACTIVATION == RELU ? !(z <= 0.0f) : !((z <= norm.b) | (z >= norm.a));
}

INLINE floatV gated(const floatV dy, const intV is_unit, const Norm norm) {
  return is_unit ? dy : NORM_ACTIVATION == LEAKY_RELU ? norm.a * dy : (floatV)0.0f;
}

INLINE floatV through_activation(const floatV dy, const floatV z, const Norm norm) {
#if NORM_ACTIVATION == IDENTITY
  return dy;
#elif NORM_ACTIVATION == SWISH
  const floatV gate = swish_gate(z);
  return dy * gate * (1.0f + z * (1.0f - gate));
#elif NORM_ACTIVATION == HARD_SWISH
  return z <= -3.0f ? 0.0f : z < 3.0f ? dy * (z * (1 / 3.0f) + 0.5f) : dy;
#else
  return gated(dy, has_unit_slope(z, norm), norm);
#endif
}
