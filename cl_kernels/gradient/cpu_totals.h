// A CPU's totals of a long sum. They take in a chunk at a time, and after every CARRY_CHUNKS of
// those they move to a second array by Kahan's summation, so no length piles up rounding.

#include "common/sums.h"

#define CARRY_CHUNKS 64

// Call when `chunks` have been added and more are to come.
#define CARRY_TOTALS(carried, totals, count, chunks)      \
  if ((chunks) % CARRY_CHUNKS == 0) {                     \
    ROLLED                                                \
    for (int i_ = 0; i_ < (count); ++i_) {                \
      if ((chunks) == CARRY_CHUNKS) (carried)[i_] = 0.0f; \
      CARRY_OVER(realV, (carried)[i_], (totals)[i_])      \
    }                                                     \
  }

// Call after the last chunk, which leaves the whole sums in `totals`.
#define GATHER_TOTALS(carried, totals, count, chunks)                   \
  if ((chunks) > CARRY_CHUNKS) {                                        \
    ROLLED                                                              \
    for (int i_ = 0; i_ < (count); ++i_) (totals)[i_] += (carried)[i_]; \
  }

#define CLEAR_MANY(values, count) \
  ROLLED                          \
  for (int i_ = 0; i_ < (count); ++i_) (values)[i_] = 0.0f
