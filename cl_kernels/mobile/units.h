// The three kinds of arithmetic of mobile/tiles.h. A `unit` is what one register holds of an
// operand: a real, two halves (HALF_SCALE is defined) or four bytes (DOT_EXTENSION is defined).
//
// With TRANSFORMED_OPERANDS, the left operand is Winograd's and not of the input's type.

#include "common/load.h"
#include "common/sums.h"
#include "mobile/loops.h"

#if defined(DOT_EXTENSION)
#include "multiply/dot_word.h"
#define PER_UNIT 4
typedef uint unit;
typedef uint2 unit2;
typedef uint4 unit4, sum4;
#define plus_products(sums, one, each) ((sums) + dot_words(one, each))
#define as_total as_int4

#elif defined(HALF_SCALE)
#define PER_UNIT 2
typedef uint unit;
typedef uint2 unit2;
typedef uint4 unit4;
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half4 sum4;
INLINE half4 plus_products(half4 sums, const uint one, const uint4 each) {
  sums += as_half2(one).x * as_half4(each.lo);
  return sums + as_half2(one).y * as_half4(each.hi);
}
#else  // exported code may meet another driver than it was planned for
typedef float4 sum4;
INLINE float4 plus_products(const float4 sums, const uint one, const uint4 each) {
  const float2 left = vload_half2(0, (const half*)&one);
  const float8 right = vload_half8(0, (const half*)&each);
  return sums + left.x * right.lo + left.y * right.hi;
}
#endif
#define as_total convert_float4

#else
#define PER_UNIT 1
typedef real unit;
typedef JOIN(REAL, 2) unit2;
typedef real4 unit4, sum4;
#define plus_products(sums, one, each) ((sums) + (one) * (each))
#define as_total(sums) (sums)
#endif

#if defined(TRANSFORMED_OPERANDS) && PER_UNIT == 1
typedef real left_t;
#else
typedef src_t left_t;
#endif

// Four or two consecutive units, which start at a multiple of their size.
INLINE unit4 load_units(global const left_t* from, const int count) {
#if PER_UNIT == 4
  return (count == 4 ? *(global const uint4*)from : (*(global const uint2*)from).xyxy) ^ SIGN_FLIPS;
#elif PER_UNIT == 2 || defined(TRANSFORMED_OPERANDS)
  return count == 4 ? *(global const unit4*)from : (*(global const unit2*)from).xyxy;
#else
  typedef JOIN(SRC_STORAGE, 2) src2;
  return count == 4 ? load_reals(from, true) : widened((*(global const src2*)from).xyxy);
#endif
}

// The unit of the input that starts at channel `c` of a pixel. A negative `pixel` is padding.
INLINE unit gather_unit(const Conv* conv, const int pixel, const int c) {
  const int step = src_channel_step(conv);
#if PER_UNIT == 4
  uint word = 0;
  UNROLL
  for (int j = 0; j < 4; ++j) {
    const bool exists = pixel >= 0 && c + j < CIN;
    word |= (uint)(uchar)(exists ? conv->src[pixel + (c + j) * step] : conv->layer.src_offset)
            << 8 * j;
  }
  return word ^ SIGN_FLIPS;
#else
  return pixel >= 0 ? load_one(conv, pixel + c * step) : 0.0f;
#endif
}
