// The sums of one tile of mobile/tiles.h, and the totals that long ones move to.
//
// DEEP says that sums of reals are too long for one chunk. A half has 11 bits, so few products are
// added in one. Integers never need a total.

#include "mobile/units.h"

#define HAS_TOTALS (PER_UNIT == 2 || (PER_UNIT == 1 && DEEP))
#define CHUNK_LENGTH (PER_UNIT == 2 ? 32 : CHUNK)

// Such a total keeps only a float's upper 16 bits, so that two share a register. The rest is exact,
// and stays behind as the start of the next chunk.
#if PER_UNIT == 1 && DEEP && !DOUBLES && !LONG_SUMS
#define SHORT_TOTALS 1
#define UPPER 0xffff0000u
#else
#define SHORT_TOTALS 0
#endif

typedef struct {
  sum4 rows[4];
#if SHORT_TOTALS
  uint4 totals[2];
#else
  sumV totals[4];
#endif
  uint4 of_inputs;  // of each row, with ROW_SUMS
} Sums;

INLINE void clear(Sums* sums) {
  CLEAR(sums->rows, 4);
  CLEAR(sums->totals, SHORT_TOTALS ? 2 : 4);
  sums->of_inputs = 0;
}

// The whole of row `i`. A run of halves ends with a flush.
INLINE sumV total_of(const Sums* sums, const int i) {
#if SHORT_TOTALS
  return as_float4(i % 2 ? sums->totals[i / 2] << 16 : sums->totals[i / 2] & UPPER) + sums->rows[i];
#else
  if (PER_UNIT == 2) return sums->totals[i];
  return HAS_TOTALS ? sums->totals[i] + as_total(sums->rows[i]) : as_total(sums->rows[i]);
#endif
}

#if SHORT_TOTALS
INLINE uint4 split_total(Sums* sums, const int i) {
  const float4 total = total_of(sums, i);
  const uint4 upper = as_uint4(total) & UPPER;
  sums->rows[i] = isfinite(total) ? total - as_float4(upper) : 0.0f;
  return upper;
}
#endif

INLINE void flush(Sums* sums) {
#if SHORT_TOTALS
  sums->totals[0] = split_total(sums, 0) | split_total(sums, 1) >> 16;
  sums->totals[1] = split_total(sums, 2) | split_total(sums, 3) >> 16;
#elif PER_UNIT == 1
  FLUSH(sums->totals, sums->rows, 4)
#else
  FOUR_TIMES(i, sums->totals[i] += as_total(sums->rows[i]); sums->rows[i] = 0)
#endif
}
