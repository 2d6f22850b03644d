// The end of common/rescale.h for four vectors at once, on AVX2.
//
// AVX2 has no instruction that narrows one vector to bytes. Its saturating packs turn four into one
// register in three steps, and the zero point, the lower bound and the table then cost a quarter.

#include "common/store.h"
#include "dots/instructions.h"

#if RESCALED && REQUANTIZED && NHWC && !TRANSPOSED && USES_AVX2
#define STORES_FOURS 1

// A shuffle reads a row of 16 entries, and gives 0 for a negative index. So an index meets each row
// of its half of the table up to its own, and the changes from row to row add up to its entry.
INLINE uchar32 looked_up(global const Rescaling* r, const uchar32 indices) {
  char32 result = 0;
  UNROLL
  for (int part = 0; part < 2; ++part) {
    char32 index = __builtin_astype(indices ^ (uchar)(128 * part), char32);
    UNROLL
    for (int row = 0; row < 8; ++row, index = subtract_bytes(index, 16)) {
      const uint4 changes = ((global const uint4*)r->table_changes)[8 * part + row];
      result ^= shuffle_bytes(__builtin_astype((uint8)(changes, changes), char32), index);
    }
  }
  return __builtin_astype(result, uchar32);
}

// The 8 bytes of each of four vectors of sums. Their residuals are at `places`.
INLINE ulong4 finish_four(const Conv* conv, const intV* sums, const Channels* channels,
                          const long* places) {
  global const Rescaling* r = rescaling_of(conv);
  int8 steps[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    floatV value = rescaled(conv, sums[i], channels[i]);
    if (RESIDUAL) value = plus_residual(conv, value, load_reals(conv->residual + places[i], false));
    // Whatever is too low for an integer, and NaN, becomes the lowest integer.
    steps[i] = nearest_integers(at_most(activated(conv, value), r->high));
  }
  const short16 zero = as_short16((uint8)r->unsigned_zeros);
  const uchar32 low = __builtin_astype((uint8)r->unsigned_lows, uchar32);
  uchar32 bytes = pack_shorts(add_shorts(pack_ints(steps[0], steps[1]), zero),
                              add_shorts(pack_ints(steps[2], steps[3]), zero));
  bytes = (bytes > low ? bytes : low) ^ (uchar)(DST_TYPE == S8 ? 0x80 : 0);
  if (HAS_TABLE) bytes = looked_up(r, bytes);
  return as_ulong4(__builtin_astype(bytes, uint8).s04152637);  // packs work in each half
}

// Stores a whole tile of `rows` pixels by `vectors` of channels from `c` on. Both are compile-time,
// and their product is a multiple of 4.
INLINE void store_in_fours(const Conv* conv, const intV* sums, const int rows, const int vectors,
                           const long index, const long pixel_step, const int c) {
  UNROLL
  for (int first = 0; first < rows * vectors; first += 4) {
    Channels channels[4];
    long places[4];
    UNROLL
    for (int i = 0; i < 4; ++i) {
      channels[i] = channels_from(conv, c + (first + i) % vectors * VEC);
      places[i] = index + (first + i) / vectors * pixel_step + (first + i) % vectors * VEC;
    }
    const ulong4 bytes = finish_four(conv, sums + first, channels, places);
    global uchar* dst = (global uchar*)conv->dst;
    if (vectors % 2 == 0) {
      vstore16(as_uchar16(bytes.lo), 0, dst + places[0]);
      vstore16(as_uchar16(bytes.hi), 0, dst + places[2]);
    } else {
      UNROLL
      for (int i = 0; i < 4; ++i) vstore8(as_uchar8(bytes[i]), 0, dst + places[i]);
    }
  }
}
#endif
