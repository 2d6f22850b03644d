// Long sums. Products are always added as reals, but at most CHUNK of them in a row before they
// move to a total. Up to 256 products of 8-bit values stay under 2^24, so such a chunk is exact and
// the integer total is too. For floats, chunks keep rounding from piling up on smooth data.
// Past LONG_DEPTH it would pile up in the totals too, so what a total cannot take in stays behind
// as the start of the next chunk. That is Kahan's summation, and it needs no further registers.

#include "common/conv.h"

#if QUANTIZED
#define TO_SUM(value) CONVERT(int, value)
#else
#define TO_SUM(value) (value)
#endif

#define LONG_DEPTH 32768
#ifdef ANY_CHANNELS
#define LONG_SUMS 0
#else
#define LONG_SUMS (!QUANTIZED && DEPTH > LONG_DEPTH)
#endif

// Adds `sum` to `total`, and leaves in `sum` what rounding dropped. An infinity drops nothing.
#define CARRY_OVER(type, total, sum)                                    \
  {                                                                     \
    const type before_ = (total), after_ = before_ + (sum);             \
    (total) = after_;                                                   \
    (sum) = isfinite(after_) ? (sum) - (after_ - before_) : (type)0.0f; \
  }

// Moves `count` running sums of `type` to their totals.
#if LONG_SUMS
#define FLUSH_AS(type, totals, sums, count) \
  UNROLL                                    \
  for (int i_ = 0; i_ < (count); ++i_) CARRY_OVER(type, (totals)[i_], (sums)[i_])
#else
#define FLUSH_AS(type, totals, sums, count) \
  UNROLL                                    \
  for (int i_ = 0; i_ < (count); ++i_) {    \
    (totals)[i_] += TO_SUM((sums)[i_]);     \
    (sums)[i_] = 0.0f;                      \
  }
#endif
#define FLUSH(totals, sums, count) FLUSH_AS(realV, totals, sums, count)

// The whole of sum `i`. Short sums never use their totals, which then cost no registers.
#define TOTAL(totals, sums, i) (DEPTH > CHUNK ? (totals)[i] + TO_SUM((sums)[i]) : TO_SUM((sums)[i]))

#define CLEAR(values, count) \
  UNROLL                     \
  for (int i_ = 0; i_ < (count); ++i_) (values)[i_] = 0

// Call before adding `terms` more products to each sum; true if the sums must be flushed first.
INLINE bool chunk_is_full(int* pending, const int terms) {
#ifndef ANY_CHANNELS
  if (DEPTH <= CHUNK) return false;
#endif
  const bool full = *pending + terms > CHUNK;
  *pending = terms + (full ? 0 : *pending);
  return full;
}
