// Converting finished values to the type of the output.

#include "common/types.h"

#ifdef TENSOR_CORES
#include "nvidia/pairs.h"
#endif

INLINE dstV to_stored(const sumV value) {
#if defined(TENSOR_CORES) && VEC == 8 && !QUANTIZED
  return as_ushort8((uint4)(rounded_pair(value.s01), rounded_pair(value.s23),
                            rounded_pair(value.s45), rounded_pair(value.s67)));
#elif defined(TENSOR_CORES) && VEC == 4 && (DST_TYPE == F16 || DST_TYPE == BF16)
  return as_ushort4((uint2)(rounded_pair(value.s01), rounded_pair(value.s23)));
#elif defined(TENSOR_CORES) && VEC == 2 && (DST_TYPE == F16 || DST_TYPE == BF16)
  return as_ushort2(rounded_pair(value));
#elif DST_TYPE == F16 && HALVES_AS_VALUES
  return REINTERPRET(ushort, CONVERT(half, value));
#elif DST_TYPE == F16
  ushort bits[VEC];
  STORE_HALVES(value, 0, (half*)bits);
  return LOAD(bits);
#elif DST_TYPE == BF16
  const uintV bits = REINTERPRET(uint, value);
  return CONVERT(ushort, ROUND_TO_BFLOAT16(bits));
#else
  return CONVERT(DST_STORAGE, value);
#endif
}
