// A GPU's dot product of two words of four signed bytes.
//
// DOT_EXTENSION is KHR, ARM or PLAIN. Arm has no product of mixed signs, so both sides are made
// signed and keep their offsets, and padding holds the input's. Sums may wrap on the way.

#include "common/conv.h"

#define PLAIN 0
#define KHR 1
#define ARM 2

// Code that is planned for a Mali may meet Mesa's driver, which lacks Arm's extension.
#if DOT_EXTENSION == ARM && defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define dot_word(a, b) as_uint(arm_dot(as_char4(a), as_char4(b)))
#elif DOT_EXTENSION == KHR || \
    (DOT_EXTENSION == ARM && defined(__opencl_c_integer_dot_product_input_4x8bit_packed))
#define dot_word(a, b) as_uint(dot_4x8packed_ss_int(a, b))
#else
INLINE uint dot_word(const uint a, const uint b) {
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return products.x + products.y + products.z + products.w;
}
#endif

#define SIGN_FLIPS (SRC_TYPE == U8 ? 0x80808080u : 0)
#define ONES 0x01010101u

INLINE uint4 dot_words(const uint one, const uint4 each) {
  return (uint4)(dot_word(one, each.x), dot_word(one, each.y), dot_word(one, each.z),
                 dot_word(one, each.w));
}

INLINE uint padding_word(const Conv* conv) {
  return (uchar)conv->layer.src_offset * ONES ^ SIGN_FLIPS;
}
