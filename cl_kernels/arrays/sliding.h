// A GPU's sums for TALL outputs that are neighbours along the taps' axis. Their windows overlap, so
// each input is loaded once, into registers that slide along.
//
// TALL is 8 or 16. SOURCE is the type of src, and SOURCE_TYPE is its number.

#include "arrays/passes.h"

// The hint keeps a CPU's compiler from vectorizing across work-items, which takes it seconds.
#define SLIDING_KERNEL kernel __attribute__((vec_type_hint(float4)))

#define FOR_EACH(name, count) \
  UNROLL                      \
  for (int name = 0; name < count; ++name)

// `steps` taps from `tap` on. If it is `partial`, some of them may lie beyond the last.
#define SLIDE_BY(steps, partial, sums, taps, skips_zeros, INPUT, WEIGHT)              \
  {                                                                                   \
    real own_weights[steps];                                                          \
    FOR_EACH(j, steps) {                                                              \
      const int k = partial ? min(tap + j, (taps) - 1) : tap + j;                     \
      window[TALL - 1 + j] = INPUT(k + TALL - 1);                                     \
      own_weights[j] = WEIGHT(k);                                                     \
    }                                                                                 \
    FOR_EACH(j, steps) {                                                              \
      if (!partial || (tap + j < (taps) && !(skips_zeros && own_weights[j] == 0.0f))) \
        FOR_EACH(r, TALL) sums[r] += own_weights[j] * window[r + j];                  \
    }                                                                                 \
    FOR_EACH(i, TALL - 1) window[i] = window[i + steps];                              \
  }

// Adds WEIGHT(k) * INPUT(r + k) to sums[r], for each of the taps.
#define SLIDE(sums, taps, skips_zeros, INPUT, WEIGHT)                                        \
  {                                                                                          \
    real window[TALL + 7];                                                                   \
    FOR_EACH(i, TALL - 1) window[i] = INPUT(i);                                              \
    int tap = 0;                                                                             \
    ROLLED                                                                                   \
    for (; !(skips_zeros) && tap + 8 <= (taps); tap += 8)                                    \
      SLIDE_BY(8, false, sums, taps, false, INPUT, WEIGHT)                                   \
    ROLLED                                                                                   \
    for (; tap < (taps); tap += 4) SLIDE_BY(4, true, sums, taps, skips_zeros, INPUT, WEIGHT) \
  }

// A row that is at most `size - 1` beyond an edge, with its border. A farther one is only read
// for outputs that are dropped.
INLINE real row_input(global const SOURCE* column, const long width, const int y, const int size,
                      const int border, const real fill) {
  const int slope = border == CIRCULAR ? 1 : border == REFLECT || border == SYMMETRIC ? -1 : 0;
  const int above = border == CIRCULAR ? size : -(border == SYMMETRIC);
  const int below = border == CIRCULAR ? -size : slope ? 2 * size - 2 - above : size - 1;
  const int row = (uint)y < size ? y : (y < 0 ? above : below) + slope * y;
  const real value = column[clamp(row, 0, size - 1) * width];
  return border == CONSTANT && (uint)y >= size ? fill : value;
}

// Adds the windows of a column that start at the row `top` and at those below it. Weights lie
// `weight_step` apart.
INLINE void slide_down(real* sums, global const SOURCE* column, const int width, const int top,
                       const int size, const int border, const real fill,
                       global const real* weights, const int weight_step, const int taps,
                       const bool skips_zeros) {
#define COLUMN_WEIGHT(k) weights[(k) * weight_step]
  if (top >= 0 && top + taps + TALL - 1 <= size) {
    column += (long)top * width;
#define INSIDE(i) column[(long)(i) * width]
    SLIDE(sums, taps, skips_zeros, INSIDE, COLUMN_WEIGHT)
  } else {
#define NEAR_EDGE(i) row_input(column, width, top + (i), size, border, fill)
    SLIDE(sums, taps, skips_zeros, NEAR_EDGE, COLUMN_WEIGHT)
  }
}
