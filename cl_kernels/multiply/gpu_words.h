// What multiply/gpu_tiles.h needs to take 8-bit values four at a time, in words.
//
// Each step takes off the input's offset times the weights, and with ROW_SUMS the weights' offsets
// times the input.

#include "multiply/dot_word.h"
#include "multiply/gpu_windows.h"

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
