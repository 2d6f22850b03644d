// The functions that a formula may call, beside OpenCL's own. Truth is 1 or 0.

#include "network/elements.h"

#define TRUTH(condition) ((condition) ? (floatV)1.0f : (floatV)0.0f)

INLINE floatV add(const floatV a, const floatV b) { return a + b; }
INLINE floatV subtract(const floatV a, const floatV b) { return a - b; }
INLINE floatV multiply(const floatV a, const floatV b) { return a * b; }
INLINE floatV divide(const floatV a, const floatV b) { return a / b; }
INLINE floatV less(const floatV a, const floatV b) { return TRUTH(a < b); }
INLINE floatV less_or_equal(const floatV a, const floatV b) { return TRUTH(a <= b); }
INLINE floatV equal(const floatV a, const floatV b) { return TRUTH(a == b); }
INLINE floatV unequal(const floatV a, const floatV b) { return TRUTH(a != b); }
INLINE floatV where(const floatV truth, const floatV a, const floatV b) {
  return truth != 0.0f ? a : b;
}

INLINE floatV sigmoid(const floatV x) { return 1.0f / (1.0f + exp(-x)); }
INLINE floatV softplus(const floatV x) { return larger(x, 0.0f) + log1p(exp(-fabs(x))); }
INLINE floatV leaky_relu(const floatV x, const floatV slope) { return x < 0.0f ? slope * x : x; }
INLINE floatV elu(const floatV x, const floatV a) { return x < 0.0f ? a * expm1(x) : x; }

// Rounds to even and saturates to the 256 values from `low` on. NaN becomes `low`.
INLINE floatV quantize(const floatV x, const floatV scale, const floatV zero, const floatV low) {
  const floatV steps = x / scale, least = low - zero, most = least + 255.0f;
  const floatV raised = steps > least ? steps : least;
  return rint(raised < most ? raised : most) + zero;
}

// A cast to those 256 values, which drops the fraction and the high bits.
INLINE floatV wrap(const floatV x, const floatV low) {
  return CONVERT(float, (CONVERT(int, x) - CONVERT(int, low)) & 255) + low;
}
