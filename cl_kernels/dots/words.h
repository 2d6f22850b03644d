// The input as the elements of dots/instructions.h.
//
// Integers are made unsigned, or signed for sdot, and keep their offset, which is then what padding
// holds. A sum starts at minus that offset times the sum of its filter, which dots/pack.cl has
// kept.

#include "common/load.h"
#include "dots/instructions.h"

#define SIGN_FLIP ((SRC_TYPE == S8) != (DOT == SIGNED_BYTES) ? 0x80 : 0)

#if QUANTIZED
#define RAW uchar
#else
#define RAW ushort
#endif

INLINE uint element_offset(const Conv* conv) {
  return conv->layer.src_offset + (SRC_TYPE == S8 ? SIGN_FLIP : -SIGN_FLIP);
}
INLINE uint padding_element(const Conv* conv) { return element_offset(conv) & ELEMENT_MASK; }

INLINE global const RAW* raw_at(const Conv* conv, const long index) {
  return (global const RAW*)conv->src + index;
}

// VEC consecutive elements, one in each lane.
INLINE uintV load_elements(global const RAW* from) { return CONVERT(uint, LOAD(from)) ^ SIGN_FLIP; }

// The same of what common/load.h gives.
INLINE uintV as_elements(const Conv* conv, const realV values) {
  if (!QUANTIZED) return REINTERPRET(uint, values) >> 16;
  return (REINTERPRET(uint, CONVERT(int, values)) + element_offset(conv)) & ELEMENT_MASK;
}

// `filter_sums` is the row after a panel's words.
INLINE dotV starting_sums(const Conv* conv, const uintV filter_sums) {
  return QUANTIZED ? __builtin_astype(-element_offset(conv) * filter_sums, dotV) : (dotV)0;
}
