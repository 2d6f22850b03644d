// Rounding to 16-bit floats, which a GPU with tensor cores does several times as fast in pairs.
// HALF_TYPE is PTX's name for their type.

INLINE uint rounded_pair(const float2 values) {
  uint pair;
  __asm__("cvt.rn." HALF_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values.y), "f"(values.x));
  return pair;
}
