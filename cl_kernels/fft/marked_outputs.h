// From the marks of fft/marks.h to the outputs that they reach. Once its outputs are stored, the
// plane serves as memory for the steps between.

#include "fft/infinities.h"

// The places of (NaN, +Inf, -Inf) in any channel, as [block][WORDS].
SELDOM void merge_channels(const Sources* sources, PLANE_SPACE uint4* to,
                           PLANE_SPACE Complex* plane) {
  FOR_EACH_OWN(e, BLOCKS * WORDS) to[e] = 0;
  uint infinite = 0;
  ROLLED
  for (int c = 0; c < SOURCES; ++c) {
    if (!has_marks(sources, c)) continue;
    FOR_EACH_OWN(e, BLOCKS * WORDS) {
      const uint2 own = marks_of(sources, c, 0)[e];
      to[e] |= (uint4)(own.x & own.y, own, 0);
      infinite |= own.x ^ own.y;
    }
  }
  report(FINDINGS(plane), infinite ? INFINITE : 0);
}

// Each pass makes a bit stand for up to eight times as many taps, first across and then down.
#define PASSES_OVER(taps) CEIL_DIV(32 - clz((taps) - 1), 3)
#define PASSES_ACROSS PASSES_OVER(KW + (KW == 1))

SELDOM void widen(PLANE_SPACE uint4* to, PLANE_SPACE const uint4* from, const int pass) {
  const bool across = pass < PASSES_ACROSS;
  const uint covered = 1u << 3 * (across ? pass : pass - PASSES_ACROSS);
  const uint next = min(8L * covered, across ? (long)KW : KH), step = across ? DW : ROW_STEP;
  FOR_EACH_OWN(e, BLOCKS * WORDS) {
    PLANE_SPACE const uint4* words = from + e / WORDS * WORDS;
    uint4 bits = from[e];
    ROLLED
    for (uint tap = covered; tap < next; tap += covered) {
      const uint place = e % WORDS * 32 + min(tap, next - covered) * step;
      if (place / 32 >= WORDS) break;
      const uint4 high = place / 32 + 1 < WORDS ? words[place / 32 + 1] : 0;
      bits |= FUNNEL(words[place / 32], high, place % 32);
    }
    to[e] = bits;
  }
}

// The bits of a word that are outputs.
INLINE uint outputs_in(const Conv* conv, const Pair* pair, const int part, const uint word) {
  uint outputs = 0;
  ROLLED
  for (uint bit = 0, run; bit < 32 && 32 * word + bit < PLACES; bit += run) {
    const uint row = (32 * word + bit) / FFT_W, column = (32 * word + bit) % FFT_W;
    run = min(32 - bit, FFT_W - column);
    outputs |= ((1UL << clamp(outputs_from(conv, pair, part, row, column), 0, (int)run)) - 1)
               << bit;
  }
  return outputs;
}

// From what each window holds to the pulls (up, down) on its output, in place.
SELDOM void settle_pulls(const Conv* conv, const Pair* pair, const Sources* sources,
                         const Lookups* lookups, PLANE_SPACE uint4* words, const int pull) {
  ROLLED
  for (int part = 0; part < BLOCKS; ++part, words += WORDS) {
    FOR_EACH_OWN(word, WORDS) words[word] &= outputs_in(conv, pair, part, word);
#if SWEPT
    if (pull == BOTH) sweep_taps(conv, sources, pair->channel, part, words, lookups->table);
#endif
    FOR_EACH_OWN(word, WORDS) {
      const uint4 held = words[word];
      const uint wanted = only_infinite(held);
      uint2 pulls = pull == DOWN ? held.zy : held.yz;
      if (pull == BOTH && wanted) {
        pulls = SWEPT ? lookups->table[word] & wanted
                      : weigh_infinities(conv, sources, lookups, pair->channel, part, word, wanted);
        pulls |= held.x;
      }
      words[word] = (uint4)(pulls, pulls);
    }
  }
}

SELDOM void store_pulled(const Conv* conv, const Pair* pair, PLANE_SPACE const uint4* words) {
  const Channels channels = channel_alone(conv, pair->channel);
  UNROLL
  for (int part = 0; part < BLOCKS; ++part) {
    FOR_EACH_OWN(e, PLACES / VEC) {
      const uint place = e * VEC, every = (1u << VEC) - 1;
      // Not as a uint2, for which LLVM takes AMD's `extrq`, which is very slow on a Zen 3.
      PLANE_SPACE const uint* word = (PLANE_SPACE const uint*)(words + part * WORDS + place / 32);
      const uint reached = (word[0] | word[1]) >> place % 32 & every;
      if (!reached) continue;
      const intV shifts = LANES + (int)(place % 32);
      const intV pull = ((intV)word[0] >> shifts & 1) | ((intV)word[1] >> shifts & 1) << 1;
      const realV value = finish(conv, pulled_sum(pull), channels);
      const int index = output_index(conv, pair, part, place / FFT_W, place % FFT_W);
      if (VEC == 1 || reached == every) {
        store_columns(conv, index, value, VEC);
        continue;
      }
      store_at(conv, pull != 0 ? index + LANES * DST_X_STEP : -1, value);
    }
  }
}

// Follows `inverse_plane`. With LAUNCHES 1 it finds the marks of the one input itself. The
// arguments are copies, whose addresses may escape while the caller's stay in registers.
INLINE void mark_outputs(const Conv conv, const Pair pair, Sources sources,
                         PLANE_SPACE Complex* plane) {
  const bool marked = *FINDINGS(plane);
#if !CPU
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // others store the same outputs again
#endif
  PLANE_SPACE uint4 *words = (PLANE_SPACE uint4*)plane, *other = words + BLOCKS * WORDS;
  PLANE_SPACE uint2* own = (PLANE_SPACE uint2*)(other + BLOCKS * WORDS);
  const Lookups lookups = {(PLANE_SPACE uint*)(own + BLOCKS * WORDS),
                           own + BLOCKS * WORDS + SUMMARY_WORDS};
#if LAUNCHES == 1
  if (marked) find_marks(&conv, &pair, own);
  sources.marks = own;
  SYNC();
#endif
  if (marked) merge_channels(&sources, words, plane);
  SYNC();
  if (marked && (*FINDINGS(plane) & INFINITE)) {
    report(FILTER_PULL(plane), filter_pull(&conv, pair.channel, get_local_id(0), THREADS));
    if (!SWEPT) summarize(lookups.summary, words);
    // A CPU has seen the whole filter by now.
    if (TABLED && !SWEPT && (!CPU || *FILTER_PULL(plane) == BOTH))
      tabulate_weights(&conv, pair.channel, lookups.table);
  }
  ROLLED
  for (int pass = 0; pass < PASSES_ACROSS + PASSES_OVER(KH); ++pass) {
    if (marked) widen(other, words, pass);
    PLANE_SPACE uint4* const widened = other;
    other = words;
    words = widened;
    SYNC();
  }
  if (marked) settle_pulls(&conv, &pair, &sources, &lookups, words, *FILTER_PULL(plane));
  SYNC();
  if (marked) store_pulled(&conv, &pair, words);
}
