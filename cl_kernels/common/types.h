// The types of tensors, and reading those that are floating-point.
//
// SRC_TYPE, WEIGHTS_TYPE and DST_TYPE each come with the type that holds its bits, as in
// SRC_STORAGE.

#include "common/vector.h"

#define F32 0
#define F16 1
#define U8 2
#define S8 3
#define S32 4
#define BF16 5
#define F64 6

#define QUANTIZED (SRC_TYPE == U8 || SRC_TYPE == S8)
// Whether the input is stored as it is computed with.
#define STORED_AS_REAL (SRC_TYPE == F32 || SRC_TYPE == F64)

// Mesa keeps a variable in memory if it is read or written through a pointer to halves.
#if MESA && defined(cl_khr_fp16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define HALVES_AS_VALUES 1
#else
#define HALVES_AS_VALUES 0
#endif

typedef SRC_STORAGE src_t;
typedef WEIGHTS_STORAGE weights_t;
typedef DST_STORAGE dst_t;
typedef VECTOR(SRC_STORAGE) srcV;
typedef VECTOR(DST_STORAGE) dstV;

#if QUANTIZED
typedef int bias_t;
typedef intV sumV;
#else
typedef src_t bias_t;
typedef realV sumV;

INLINE real load_real(global const src_t* from) {
#if SRC_TYPE == F16
  return vload_half(0, (global const half*)from);
#elif SRC_TYPE == BF16
  return as_float((uint)*from << 16);
#else
  return *from;
#endif
}

INLINE realV widened(const srcV bits) {
#if SRC_TYPE == F16 && HALVES_AS_VALUES
  return CONVERT(float, REINTERPRET(half, bits));
#elif SRC_TYPE == F16
  return LOAD_HALVES(0, (const half*)&bits);
#elif SRC_TYPE == BF16
  return REINTERPRET(float, CONVERT(uint, bits) << 16);
#else
  return bits;
#endif
}

// The elements in 16 bytes, where those make a vector.
#if !CPU && VEC == 8 && !STORED_AS_REAL
INLINE realV from_piece(const uint4 words) {
#if SRC_TYPE == F16
  return vload_half8(0, (const half*)&words);
#else
  uint8 bits = 0;
  bits.even = words << 16;
  bits.odd = words & 0xffff0000u;
  return as_float8(bits);
#endif
}
#elif VEC == 4 && SRC_TYPE == F32
#define from_piece as_float4
#endif

// VEC consecutive elements. `aligned` promises that they start at a multiple of VEC, without which
// a GPU loads the lanes one by one.
INLINE realV load_reals(global const src_t* from, const bool aligned) {
#if !CPU && VEC == 8 && !STORED_AS_REAL
  // NVIDIA's compiler moves at most four lanes of any type at once. Whole words are one access.
  if (aligned) return from_piece(*(global const uint4*)from);
#endif
  if (aligned && !CPU && VEC > 1) return widened(*(global const srcV*)from);
#if SRC_TYPE == F16
  return LOAD_HALVES(0, (global const half*)from);
#else
  return widened(LOAD(from));
#endif
}
#endif
