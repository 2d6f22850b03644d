// Rounding a weight to TF32.
//
// Tensor cores cut off an input's low bits, which shrinks it by 0.72 * 2^-11 on average. Through a
// deep network that adds up to many times the noise of rounding, so the weights make up for it. A
// weight that TF32 holds exactly is left as it is, which keeps sums of whole numbers exact.

#include "multiply/panel_formats.h"

INLINE uint tf32_weight(const float value) {
  const float raised = value * (1.0f + 0.7213f * 0x1p-11f);
  return rounded_to_bits(as_uint(value) & 0x1fff && isfinite(raised) ? raised : value, 19);
}
