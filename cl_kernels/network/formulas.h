// The functions that a formula may call, beside OpenCL's own. Truth is 1 or 0.

#include "network/elements.h"

// A product is rounded before it is added to, as it is where the two are separate operators.
#pragma OPENCL FP_CONTRACT OFF

#define TRUTH(condition) ((condition) ? (floatV)1.0f : (floatV)0.0f)

INLINE floatV add(const floatV a, const floatV b) { return a + b; }
INLINE floatV subtract(const floatV a, const floatV b) { return a - b; }
INLINE floatV multiply(const floatV a, const floatV b) { return a * b; }
INLINE floatV less(const floatV a, const floatV b) { return TRUTH(a < b); }
INLINE floatV less_or_equal(const floatV a, const floatV b) { return TRUTH(a <= b); }
INLINE floatV equal(const floatV a, const floatV b) { return TRUTH(a == b); }
INLINE floatV unequal(const floatV a, const floatV b) { return TRUTH(a != b); }
INLINE floatV where(const floatV truth, const floatV a, const floatV b) {
  return truth != 0.0f ? a : b;
}

// OpenCL's sqrt and pow may be some units in the last place off. These are exact wherever the true
// result is a whole number of a moderate size, and for `power` the arguments are whole too.
INLINE floatV square_root(const floatV x) {
  const floatV rough = sqrt(x);
  if (CPU) return rough;
  const floatV refined = rough + fma(-rough, rough, x) / (2.0f * rough);
  return isfinite(refined) ? refined : rough;
}
INLINE floatV power(const floatV x, const floatV y) {
  const floatV rough = pow(x, y);
  return (x == rint(x)) & (y == rint(y)) & (y >= 0.0f) ? rint(rough) : rough;
}

INLINE floatV round_to_half(const floatV x) {
  VECTOR(ushort) halves;
  STORE_HALVES(x, 0, (private half*)&halves);
  return LOAD_HALVES(0, (private const half*)&halves);
}
INLINE floatV round_to_bfloat16(const floatV x) {
  return REINTERPRET(float, ROUND_TO_BFLOAT16(REINTERPRET(uint, x)) << 16);
}

INLINE floatV sigmoid(const floatV x) { return 1.0f / (1.0f + exp(-x)); }
INLINE floatV softplus(const floatV x) { return larger(x, 0.0f) + log1p(exp(-fabs(x))); }
// The gate of Mish, by one exponential. From 20 on it is 1 in floats.
INLINE floatV tanh_of_softplus(const floatV x) {
  const floatV power = exp(smaller(x, 20.0f)), numerator = power * (power + 2.0f);
  return numerator / (numerator + 2.0f);
}
INLINE floatV leaky_relu(const floatV x, const floatV slope) { return x < 0.0f ? slope * x : x; }
INLINE floatV elu(const floatV x, const floatV a) { return x < 0.0f ? a * expm1(x) : x; }

// Rounds to even and saturates to the 256 values from `low` on. NaN becomes `low`.
INLINE floatV quantize(const floatV x, const floatV scale, const floatV zero, const floatV low) {
  const floatV steps = divide(x, scale), least = low - zero, most = least + 255.0f;
  const floatV raised = steps > least ? steps : least;
  return rint(raised < most ? raised : most) + zero;
}

// A cast to those 256 values, which drops the fraction and the high bits.
INLINE floatV wrap(const floatV x, const floatV low) {
  return CONVERT(float, (CONVERT(int, x) - CONVERT(int, low)) & 255) + low;
}
