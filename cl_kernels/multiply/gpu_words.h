// What multiply/gpu_tiles.h needs to take 8-bit values four at a time, in words.
//
// DOT_EXTENSION is KHR or ARM. Arm has no product of mixed signs, so both sides are made signed and
// keep their offsets, and padding holds the input's. Each step takes off the input's offset times
// the weights, and with ROW_SUMS the weights' offsets times the input. Sums may wrap on the way.

#include "multiply/gpu_windows.h"

#define KHR 1
#define ARM 2

#if DOT_EXTENSION == ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define dot_word(a, b) as_uint(arm_dot(as_char4(a), as_char4(b)))
#else
#define dot_word(a, b) as_uint(dot_4x8packed_ss_int(a, b))
#endif

#define SIGN_FLIPS (SRC_TYPE == U8 ? 0x80808080u : 0)

INLINE uint4 dot_words(const uint one, const uint4 each) {
  return (uint4)(dot_word(one, each.x), dot_word(one, each.y), dot_word(one, each.z),
                 dot_word(one, each.w));
}

INLINE uint padding_word(const Conv* conv) {
  return (uchar)conv->layer.src_offset * 0x01010101u ^ SIGN_FLIPS;
}

// The offsets that the packed weights still have, for a vector of sums from channel `c` on.
INLINE uint4 kept_offsets(const Conv* conv, const int group, const int c) {
  global const int* from = conv->terms + WEIGHT_OFFSETS + group * COUT + min(c, COUT - 1);
  return as_uint4((NHWC ? vload4(0, from) : (int4)*from) - (WEIGHTS_TYPE == U8 ? 128 : 0));
}

// Words `first` to `first + 3` of a window.
INLINE uint4 load_words(const Conv* conv, const Window* window, const int first) {
  uint words[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const int k = 4 * (first + i);
    int index;
    if (NHWC && CIN % 4 == 0) {
      words[i] = locate(conv, window, k, &index)
                     ? *(global const uint*)(conv->src + index) ^ SIGN_FLIPS
                     : padding_word(conv);
    } else {
      uchar bytes[4];
      UNROLL
      for (int j = 0; j < 4; ++j)
        bytes[j] = locate(conv, window, k + j, &index) ? conv->src[index] : conv->layer.src_offset;
      words[i] = as_uint(vload4(0, bytes)) ^ SIGN_FLIPS;
    }
  }
  return vload4(0, words);
}

// Adds one step of `vectors` operands, `pitch` apart, each times `word`, less `less`.
INLINE void add_side(uint4* sums, local const uint4* side, const int vectors, const int pitch,
                     const uint word, const uint less) {
  UNROLL
  for (int i = 0; i < vectors; ++i) sums[i] += dot_words(word, side[i * pitch]) - less;
}
