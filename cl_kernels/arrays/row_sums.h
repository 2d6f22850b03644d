// A CPU's sums over rows of reals. Tap k of output x is at `from + distances[k] + x`.
// Rows have room after their ends, so a function may read and write whole runs of vectors.

#include "arrays/passes.h"

#define LONG_RUN 8
#define SHORT_RUN 4
#define TALL 4
#define WIDE 3
#define FOR_EACH(name, count) \
  UNROLL                      \
  for (int name = 0; name < count; ++name)

// Memory that later work will want, and of which the sums ask for a line now and then.
typedef struct {
  global const uchar* next;
  long step;  // in bytes, for each vector of outputs
} Ahead;

// `count` outputs, which is at least a long run, and nothing after them. They are floats if
// `narrows`, and otherwise reals.
OUTLINED void sum_long_row(global void* to, const bool narrows, const long count,
                           global const real* from, global const int* distances,
                           global const real* weights, const int taps, const long weight_step,
                           const Ahead ahead) {
  ROLLED
  for (long done = 0; done < count; done += LONG_RUN * VEC) {
    const long x = min(done, count - LONG_RUN * VEC);
    realV sums[LONG_RUN];
    FOR_EACH(e, LONG_RUN) sums[e] = weights[0] * LOAD(from + distances[0] + x + e * VEC);
    FOR_EACH(e, LONG_RUN / 2) PREFETCH(ahead.next + (done / VEC + 2 * e) * ahead.step);
    ROLLED
    for (long k = 1; k < taps; ++k) {
      global const real* inputs = from + x + distances[k];
      FOR_EACH(e, LONG_RUN) sums[e] += weights[k * weight_step] * LOAD(inputs + e * VEC);
    }
    if (DOUBLES && narrows) {
      FOR_EACH(e, LONG_RUN) STORE(CONVERT(float, sums[e]), (global float*)to + x + e * VEC);
    } else {
      FOR_EACH(e, LONG_RUN) STORE(sums[e], (global real*)to + x + e * VEC);
    }
  }
}

INLINE bool is_long_row(const Pass* pass, const int count) {
  return pass->summation == ANY_ORDER && count >= LONG_RUN * VEC;
}

// One phase of a pass, in any of its ways to add but MEAN.
OUTLINED void sum_row(const Pass* pass, global real* to, const long count, global const real* from,
                      global const int* distances, global const real* weights, const Ahead ahead) {
#pragma OPENCL FP_CONTRACT OFF
#define INPUT(k) LOAD(from + distances[k] + x + e * VEC)
#define WEIGHT(k) weights[(long)(k) * pass->up]
  if (is_long_row(pass, count))
    return sum_long_row(to, false, count, from, distances, weights, pass->taps, pass->up, ahead);
  ROLLED
  for (long x = 0; x < count; x += SHORT_RUN * VEC) {
    realV sums[SHORT_RUN];
    if (DOUBLES && pass->summation >= LAST_TAP_FIRST) {
      SUM_AS_SCIPY(pass, FOR_EACH(e, SHORT_RUN), sums[e], INPUT, WEIGHT)
    } else {
#pragma OPENCL FP_CONTRACT ON
      FOR_EACH(e, SHORT_RUN) sums[e] = 0.0f;
      ROLLED
      for (int k = 0; k < pass->taps; ++k)
        if (pass->summation != SPARSE || WEIGHT(k) != 0.0f)
          FOR_EACH(e, SHORT_RUN) sums[e] += WEIGHT(k) * INPUT(k);
    }
    FOR_EACH(e, SHORT_RUN) STORE(sums[e], to + x + e * VEC);
  }
}

// Adds input row `i` to the rows of sums from `first` to `last`.
#define ADD_INPUT_ROW(i, first, last)                                      \
  {                                                                        \
    realV inputs[WIDE];                                                    \
    FOR_EACH(e, WIDE) inputs[e] = LOAD(from + distances[i] + x + e * VEC); \
    FOR_EACH(r, TALL) {                                                    \
      if (r >= (first) && r <= (last))                                     \
        FOR_EACH(e, WIDE) sums[r][e] += weights[(i) - r] * inputs[e];      \
    }                                                                      \
  }

// TALL rows of a pass along y, which share their loads. It must have at least TALL - 1 taps.
OUTLINED void sum_tall_rows(global real* restrict to, const long pitch, const long count,
                            global const real* from, global const int* distances,
                            global const real* weights, const long taps, const bool narrows) {
  ROLLED
  for (long x = 0; x < count; x += WIDE * VEC) {
    realV sums[TALL][WIDE];
    FOR_EACH(r, TALL) FOR_EACH(e, WIDE) sums[r][e] = 0.0f;
    FOR_EACH(i, TALL - 1) ADD_INPUT_ROW(i, 0, i) ROLLED
    for (long i = TALL - 1; i < taps; ++i) ADD_INPUT_ROW(i, 0, TALL)
    FOR_EACH(i, TALL - 1)
    ADD_INPUT_ROW(taps + i, i + 1, TALL)
    if (DOUBLES && narrows)
      FOR_EACH(r, TALL) FOR_EACH(e, WIDE) sums[r][e] = as_stored(sums[r][e], TYPE_F32);
    FOR_EACH(r, TALL) FOR_EACH(e, WIDE) STORE(sums[r][e], to + r * pitch + x + e * VEC);
  }
}

// As `mean_of`, but with a branch around the slow divisions.
#define STORE_MEANS(sums, to)                                        \
  {                                                                  \
    if (dst_type == TYPE_F32) {                                      \
      FOR_EACH(e, SHORT_RUN) STORE(sums[e] * share, (to) + e * VEC); \
    } else {                                                         \
      FOR_EACH(e, SHORT_RUN) STORE(sums[e] / taps, (to) + e * VEC);  \
    }                                                                \
  }

// The means of `rows` windows along y, which is at most their length. They all hold the rows in
// the middle, and each adds some before and some after. Unlike a running sum, that subtracts
// nothing, so no value reaches a window that does not hold it.
OUTLINED void mean_of_rows(const Pass* restrict pass, global real* restrict to, const long pitch,
                           const long count, global const real* from, global const int* distances,
                           const int rows, const int dst_type) {
  const real taps = pass->taps, share = 1 / taps;
  ROLLED
  for (long x = 0; x < count; x += SHORT_RUN * VEC) {
    realV sums[SHORT_RUN];
    FOR_EACH(e, SHORT_RUN) sums[e] = 0.0f;
    ROLLED
    for (long k = pass->taps - 1; k >= 0; --k) {
      FOR_EACH(e, SHORT_RUN) sums[e] += INPUT(k);
      if (k < rows) FOR_EACH(e, SHORT_RUN) STORE(sums[e], to + k * pitch + x + e * VEC);
    }
    FOR_EACH(e, SHORT_RUN) sums[e] = 0.0f;
    ROLLED
    for (long r = 0; r < rows; ++r) {
      if (r) FOR_EACH(e, SHORT_RUN) sums[e] += INPUT(pass->taps - 1 + r);
      global real* place = to + r * pitch + x;
      realV totals[SHORT_RUN];
      FOR_EACH(e, SHORT_RUN) totals[e] = LOAD(place + e * VEC) + sums[e];
      STORE_MEANS(totals, place)
    }
  }
}

// The means along x, which overwrite `row`. Its values become the sums of 4, of 16 and so on, and
// a window takes as many of each as the digits of its length say.
OUTLINED void mean_along_row(const Pass* restrict pass, global real* to, const long count,
                             global real* row, long step, const int dst_type) {
  const real taps = pass->taps, share = 1 / taps;
  bool started = false;
  for (int left = pass->taps;; left /= 4, step *= 4) {
    const bool ends = left < 12;
    const int terms = ends ? left : left % 4;
    ROLLED
    for (long x = 0; terms && x < count; x += SHORT_RUN * VEC) {
      realV sums[SHORT_RUN];
      FOR_EACH(e, SHORT_RUN) sums[e] = LOAD(row + x + e * VEC);
      if (started) FOR_EACH(e, SHORT_RUN) sums[e] += LOAD(to + x + e * VEC);
      ROLLED
      for (long k = 1; k < terms; ++k)
        FOR_EACH(e, SHORT_RUN) sums[e] += LOAD(row + k * step + x + e * VEC);
      if (ends)
        STORE_MEANS(sums, to + x)
      else
        FOR_EACH(e, SHORT_RUN) STORE(sums[e], to + x + e * VEC);
    }
    if (ends) return;
    started |= terms > 0;
    row += terms * step;
    ROLLED
    for (long x = 0; x < count + (left / 4 - 1) * 4 * step; x += VEC) {
      const realV pair = LOAD(row + x) + LOAD(row + x + step);
      STORE(pair + (LOAD(row + x + 2 * step) + LOAD(row + x + 3 * step)), row + x);
    }
  }
}
