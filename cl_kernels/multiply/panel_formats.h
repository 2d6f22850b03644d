// The forms that a panel of NR filters by PACK_DEPTH can take; FORMAT names one.
//
// FLOAT_ROWS is [depth][NR] reals, and WORD_ROWS is [depth / 4][NR][4] signed bytes. HALF_ROWS is
// [depth / 2][NR / 4][2][4] halves, each HALF_SCALE times its weight.
//
// The others are for tensor cores, in the order that a warp's
// lanes want them: [32 bytes of depth][8 filters][lane][2 words], two such tiles to a 16-byte
// load. The filters are permuted so that each lane ends up with OUT_VEC neighbouring channels.
// With WARPGROUPS the order is that of shared memory instead: [128 bytes of depth][filter][piece],
// with the 16-byte pieces swizzled.
//
// SPLIT_FRAGMENTS gives near-F32 products from two multiplies. With x = xh + xl and w = wh + wl,
// where the h parts are TF32, the first is xh wh. The second adds xl w + xh wl in bfloat16, whose
// error on terms that small is about 2^-19. So the second tile of a load holds the pairs (w, wl).
// With WARPGROUPS, each 128 bytes of depth have the pairs of all filters after their TF32 parts.

#include "common/conv.h"

#define FLOAT_ROWS 0
#define HALF_FRAGMENTS 1
#define BYTE_FRAGMENTS 2
#define TF32_FRAGMENTS 3
#define SPLIT_FRAGMENTS 4
#define WORD_ROWS 5
#define HALF_ROWS 6

#define ELEMENT_BYTES (FORMAT == HALF_FRAGMENTS ? 2 : FORMAT == BYTE_FRAGMENTS ? 1 : 4)
#define TILES_PER_LOAD (FORMAT == SPLIT_FRAGMENTS ? 1 : 2)
#define OUT_VEC (ELEMENT_BYTES == 4 ? 4 : 8)

// A float with only its upper `bits` bits, rounded to nearest unless that could overflow.
INLINE uint rounded_to_bits(const float value, const int bits) {
  const uint dropped = 0xffffffffu >> bits;
  return (as_uint(value) + (fabs(value) < 0x1.fep127f ? dropped / 2 + 1 : 0)) & ~dropped;
}

// The pair (w, wl) of SPLIT_FRAGMENTS. An infinity is all in its TF32 part.
INLINE uint split_pair(const float value) {
  const float low = value - as_float(rounded_to_bits(value, 19));
  return isinf(value) ? 0 : rounded_to_bits(value, 16) >> 16 | rounded_to_bits(low, 16);
}

// For rows, and fragments of four bytes. nvidia/pack.cl copies the bits of the others.
INLINE void put_weight(global real* packed, const size_t panel, const int width, const int k,
                       const int filter, const real value) {
#if FORMAT == FLOAT_ROWS
  packed[(panel * PACK_DEPTH + k) * width + filter] = value;
#elif FORMAT == WORD_ROWS
  ((global char*)packed)[((panel * PACK_DEPTH + k) / 4 * width + filter) * 4 + k % 4] = value;
#elif FORMAT == HALF_ROWS
  const size_t piece = (panel * PACK_DEPTH + k) / 2 * (width / 4) + filter / 4;
  vstore_half_rte(HALF_SCALE * value, piece * 8 + k % 2 * 4 + filter % 4, (global half*)packed);
#else
  const int byte = k * ELEMENT_BYTES, place = filter % (4 * OUT_VEC);
  const int tile = filter / (4 * OUT_VEC) * (OUT_VEC / 2) + place % OUT_VEC / 2;
  const int lane = (place / OUT_VEC * 2 + place % 2) * 4 + byte % 16 / 4;
#if WARPGROUPS
  const size_t step = panel * (PACK_DEPTH * ELEMENT_BYTES / 128) + byte / 128;
  const size_t row = step * (2 / TILES_PER_LOAD) * width + tile * 8 + lane / 4;
  const size_t piece = row * 8 + (byte % 128 / 16 ^ lane / 4);
  global uint* word = (global uint*)packed + 4 * piece + lane % 4;
#else
  const size_t step = panel * (PACK_DEPTH * ELEMENT_BYTES / 32) + byte / 32;
  const size_t load = (step * (width / 8) + tile) / TILES_PER_LOAD * 32 + lane;
  global uint* word = (global uint*)packed + 4 * load + tile % TILES_PER_LOAD * 2 + byte % 32 / 16;
#endif
  word[0] = rounded_to_bits(value, 19);
  if (FORMAT == SPLIT_FRAGMENTS) word[WARPGROUPS ? 32 * width : 2] = split_pair(value);
#endif
}
