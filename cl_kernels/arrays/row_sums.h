// A CPU's sums over rows of reals. Tap k of output x is at `from + distances[k] + x`.
// Rows have room after their ends, so a function may read and write whole runs of vectors.

#include "arrays/passes.h"

#define LONG_RUN 8
#define SHORT_RUN 4
#define TALL 4
#define WIDE 3
#define FEWEST_IN_LEVELS 12
#define MOST_TERMS (3 * 15 + FEWEST_IN_LEVELS)
#define FOR_EACH(name, count) \
  UNROLL                      \
  for (int name = 0; name < count; ++name)

// Memory that later work will want, and of which the sums ask for a line now and then.
typedef struct {
  global const uchar* next;
  long step;   // in bytes, for each vector of outputs
  long pitch;  // in bytes, from row to row
} Ahead;

// Adds all the taps to a run of `vectors` sums. Taps that are `partner` apart have inputs that are
// one vector apart, so they go in pairs that share their loads.
INLINE void add_taps(realV* sums, const int vectors, global const real* from,
                     global const int* distances, global const real* weights, const long taps,
                     const long weight_step, const long partner) {
  ROLLED
  for (long first = 0; first < taps; first += 2 * partner) {
    long k = first;
    ROLLED
    for (; k < min(first + partner, taps - partner); ++k) {
      global const real* inputs = from + distances[k];
      const real weight = weights[k * weight_step], other = weights[(k + partner) * weight_step];
      FOR_EACH(e, LONG_RUN + 1) {
        if (e > vectors) continue;
        const realV input = LOAD(inputs + e * VEC);
        if (e < vectors) sums[e] += weight * input;
        if (e > 0) sums[e - 1] += other * input;
      }
    }
    ROLLED
    for (; k < min(first + partner, taps); ++k) {
      global const real* inputs = from + distances[k];
      FOR_EACH(e, LONG_RUN) {
        if (e < vectors) sums[e] += weights[k * weight_step] * LOAD(inputs + e * VEC);
      }
    }
  }
}

// Writes `sums` to `to`, as floats if the function `narrows`.
#define STORE_RUN(vectors, x)                                                             \
  if (DOUBLES && narrows) {                                                               \
    FOR_EACH(e, vectors) STORE(CONVERT(float, sums[e]), (global float*)to + x + e * VEC); \
  } else {                                                                                \
    FOR_EACH(e, vectors) STORE(sums[e], (global real*)to + x + e * VEC);                  \
  }

// `count` outputs of one phase, which is at least a short run, and nothing after them. They are
// floats if it `narrows`, and otherwise reals.
OUTLINED void sum_freely(const Pass* pass, const long partner, global void* to, const bool narrows,
                         const long count, global const real* from, global const int* distances,
                         global const real* weights, const Ahead ahead) {
  const long taps = pass->taps, up = pass->up;
#define SUM_RUN(vectors, x)                                                         \
  {                                                                                 \
    realV sums[vectors];                                                            \
    FOR_EACH(e, vectors) sums[e] = 0.0f;                                            \
    FOR_EACH(e, vectors / 2) PREFETCH(ahead.next + (x / VEC + 2 * e) * ahead.step); \
    add_taps(sums, vectors, from + x, distances, weights, taps, up, partner);       \
    STORE_RUN(vectors, x)                                                           \
  }
  // The last run ends with the row, and may repeat some outputs.
  long done = 0;
  ROLLED
  for (; count >= LONG_RUN * VEC && count - done > SHORT_RUN * VEC; done += LONG_RUN * VEC) {
    const long x = min(done, count - LONG_RUN * VEC);
    SUM_RUN(LONG_RUN, x)
  }
  ROLLED
  for (; done < count; done += SHORT_RUN * VEC) {
    const long x = min(done, count - SHORT_RUN * VEC);
    SUM_RUN(SHORT_RUN, x)
  }
}

// One phase of a pass, in any of its ways to add but MEAN.
OUTLINED void sum_row(const Pass* pass, const int partner, global real* to, const long count,
                      global const real* from, global const int* distances,
                      global const real* weights, const Ahead ahead) {
#pragma OPENCL FP_CONTRACT OFF
#define INPUT(k) LOAD(from + distances[k] + x + e * VEC)
#define WEIGHT(k) weights[(long)(k) * pass->up]
  if (pass->summation == ANY_ORDER) {
    const long padded = max(count, (long)SHORT_RUN * VEC);
    return sum_freely(pass, partner, to, false, padded, from, distances, weights, ahead);
  }
  ROLLED
  for (long x = 0; x < count; x += SHORT_RUN * VEC) {
    realV sums[SHORT_RUN];
    if (DOUBLES && pass->summation >= LAST_TAP_FIRST) {
      SUM_AS_SCIPY(pass, FOR_EACH(e, SHORT_RUN), sums[e], INPUT, WEIGHT)
    } else {
      FOR_EACH(e, SHORT_RUN) sums[e] = 0.0f;
      ROLLED
      for (int k = 0; k < pass->taps; ++k)
        if (WEIGHT(k) != 0.0f) FOR_EACH(e, SHORT_RUN) sums[e] += WEIGHT(k) * INPUT(k);
    }
    FOR_EACH(e, SHORT_RUN) STORE(sums[e], to + x + e * VEC);
  }
}

// `count` outputs that are each a phase of their own, over one window. Lanes take phases.
OUTLINED void sum_phases(const Pass* pass, global real* restrict to, const int count,
                         global const real* window, global const real* weights) {
  const long taps = pass->taps, up = pass->up;
  ROLLED
  for (int done = 0; count >= VEC && done < count; done += VEC) {
    const int phase = min(done, count - VEC);
    realV sum = 0.0f;
    ROLLED
    for (long k = 0; k < taps; ++k) sum += window[k] * LOAD(weights + k * up + phase);
    STORE(sum, to + phase);
  }
  ROLLED
  for (int phase = 0; count < VEC && phase < count; ++phase) {
    real sum = 0.0f;
    ROLLED
    for (long k = 0; k < taps; ++k) sum += window[k] * weights[k * up + phase];
    to[phase] = sum;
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
                            global const real* weights, const long taps, const bool narrows,
                            const Ahead src, const Ahead dst) {
  ROLLED
  for (long x = 0; x < count; x += WIDE * VEC) {
    FOR_EACH(r, TALL) {
      PREFETCH(src.next + r * src.pitch + x / VEC * src.step);
      PREFETCH(dst.next + r * dst.pitch + x / VEC * dst.step);
    }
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
INLINE void divide_run(realV* sums, const real taps, const real share, const int dst_type) {
  if (dst_type == TYPE_F32) {
    FOR_EACH(e, SHORT_RUN) sums[e] *= share;
  } else {
    FOR_EACH(e, SHORT_RUN) sums[e] /= taps;
  }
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
      divide_run(totals, taps, share, dst_type);
      FOR_EACH(e, SHORT_RUN) STORE(totals[e], place + e * VEC);
    }
  }
}

// `count` means along x, which is at least a short run, and nothing after them. They are floats if
// it `narrows`. Rows of `levels` take the sums of 4 values, of 16 and so on, and a window adds as
// many of each as the digits of its length say.
OUTLINED void mean_along_row(const Pass* pass, global void* to, const bool narrows,
                             const long count, global const real* row, long step,
                             global real* levels, const long pitch, const int dst_type,
                             const Ahead ahead) {
  global const real* terms[MOST_TERMS];
  int used = 0, left = pass->taps;
  ROLLED
  for (; left >= FEWEST_IN_LEVELS; left /= 4, step *= 4, row = levels, levels += pitch) {
    ROLLED
    for (int k = 0; k < left % 4; ++k, row += step) terms[used++] = row;
    ROLLED
    for (long x = 0; x < count + (left / 4 - 1) * 4 * step; x += 2 * VEC) {
      FOR_EACH(e, 2) {
        global const real* from = row + x + e * VEC;
        const realV pair = LOAD(from) + LOAD(from + step);
        STORE(pair + (LOAD(from + 2 * step) + LOAD(from + 3 * step)), levels + x + e * VEC);
      }
    }
  }
  ROLLED
  for (int k = 0; k < left; ++k, row += step) terms[used++] = row;
  const real taps = pass->taps, share = 1 / taps;
  ROLLED
  for (long done = 0; done < count; done += SHORT_RUN * VEC) {
    const long x = min(done, count - SHORT_RUN * VEC);
    realV sums[SHORT_RUN];
    FOR_EACH(e, SHORT_RUN) sums[e] = LOAD(terms[0] + x + e * VEC);
    FOR_EACH(e, SHORT_RUN / 2) PREFETCH(ahead.next + (x / VEC + 2 * e) * ahead.step);
    ROLLED
    for (long k = 1; k < used; ++k) FOR_EACH(e, SHORT_RUN) sums[e] += LOAD(terms[k] + x + e * VEC);
    divide_run(sums, taps, share, dst_type);
    STORE_RUN(SHORT_RUN, x)
  }
}
