// Long sums. Products are always added in float, but at most CHUNK of them in a row before they
// move to a total. Up to 256 products of 8-bit values stay under 2^24, so such a chunk is exact and
// the integer total is too. For floats, chunks keep rounding from piling up on smooth data.

#include "common/conv.h"

#if QUANTIZED
typedef intV sumV;
#define TO_SUM(value) CONVERT(int, value)
#else
typedef floatV sumV;
#define TO_SUM(value) (value)
#endif

// Moves `count` running sums to their totals.
#define FLUSH(totals, sums, count)       \
  UNROLL                                 \
  for (int i_ = 0; i_ < (count); ++i_) { \
    (totals)[i_] += TO_SUM((sums)[i_]);  \
    (sums)[i_] = 0.0f;                   \
  }

// The whole of sum `i`. Short sums never use their totals, which then cost no registers.
#define TOTAL(totals, sums, i) (DEPTH > CHUNK ? (totals)[i] + TO_SUM((sums)[i]) : TO_SUM((sums)[i]))

#define CLEAR(values, count) \
  UNROLL                     \
  for (int i_ = 0; i_ < (count); ++i_) (values)[i_] = 0

// Call before adding `terms` more products to each sum; true if the sums must be flushed first.
INLINE bool chunk_is_full(int* pending, const int terms) {
  if (DEPTH <= CHUNK) return false;
  const bool full = *pending + terms > CHUNK;
  *pending = terms + (full ? 0 : *pending);
  return full;
}
