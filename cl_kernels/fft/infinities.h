// The pulls on outputs whose windows hold infinities and no NaN, under a filter of both signs. Each
// infinity then counts by its own weight, but a few of them nearly always make NaN.

#include "fft/marks.h"

// Of the places of (NaN, +Inf, -Inf).
INLINE uint only_infinite(const uint4 held) { return (held.y | held.z) & ~held.x; }

// A bit for each of the merged words that holds an infinity, as [block][SUMMARY_WORDS].
#define SUMMARY_WORDS CEIL_DIV(WORDS, 32)

SELDOM void summarize(PLANE_SPACE uint* to, PLANE_SPACE const uint4* merged) {
  FOR_EACH_OWN(e, BLOCKS * SUMMARY_WORDS) {
    const uint first = e % SUMMARY_WORDS * 32;
    uint bits = 0;
    ROLLED
    for (uint i = 0; i < min(32u, WORDS - first); ++i) {
      bits |= (uint)(only_infinite(merged[e / SUMMARY_WORDS * WORDS + first + i]) != 0) << i;
    }
    to[e] = bits;
  }
}

// A window reaches this far along the string of bits.
#define REACH ((KH - 1) * ROW_STEP + (KW - 1) * DW)

// For an input `distance` after the first output of a word: the outputs whose weight for it keeps
// its pull, and those whose weight swaps it.
INLINE uint2 weights_at(const Conv* conv, const int filter, const int c, const int distance) {
  uint keeps = 0, swaps = 0;
  ROLLED
  for (int ky = FOLDED ? 0 : max(distance - 31, 0) / (DH * FFT_W);
       ky < KH && ky * ROW_STEP <= distance; ++ky) {
    const int across = distance - ky * ROW_STEP, last = min(across / DW, KW - 1);
    ROLLED
    for (int kx = CEIL_DIV(max(across - 31, 0), DW); kx <= last; ++kx) {
      const real weight = source_weight(conv, filter, c, ky * KW + kx);
      keeps |= (uint) !(weight < 0.0f) << (across - kx * DW);
      swaps |= (uint) !(weight > 0.0f) << (across - kx * DW);
    }
  }
  return (uint2)(keeps, swaps);
}

// With few channels the plane has room for all of that, as [channel][TABLE_WORDS] that count the
// distance down from FARTHEST.
#define FARTHEST (32 * CEIL_DIV(REACH, 32) + 31)
#define TABLE_WORDS (FARTHEST / 32 + 2)
#define TABLED ((long)SOURCES * TABLE_WORDS <= 20L * PART_WORDS - 16)

SELDOM void tabulate_weights(const Conv* conv, const int filter, PLANE_SPACE uint2* to) {
  FOR_EACH_OWN(e, SOURCES * TABLE_WORDS) {
    to[e] = weights_at(conv, filter, e / TABLE_WORDS, FARTHEST - (int)(e % TABLE_WORDS) * 32);
  }
}

typedef struct {
  PLANE_SPACE uint* summary;
  PLANE_SPACE uint2* table;
} Lookups;

INLINE uint lowest_bit(const uint bits) { return 31 - clz(bits & -bits); }

// The inputs of the word `ahead` of an output's whose columns the `open` outputs may reach.
INLINE uint in_reach(const uint ahead, const uint open) {
  const int first = lowest_bit(open), columns = (KW - 1) * DW + 32 - clz(open) - first;
  if (ROW_STEP < 32 || columns >= ROW_STEP) return ~0u;
  const int column = (32 * ahead + ROW_STEP - first) % max(ROW_STEP, 1);
  return ((1UL << clamp(columns - column, 0, 32)) - 1) | ((1UL << min(columns, 32)) - 1)
                                                             << min(ROW_STEP - column, 32);
}

// Adds the pulls of the infinities in word `input` to those on the outputs of word `output`.
INLINE uint2 weigh_word(const Conv* conv, const Sources* sources, const Lookups* lookups,
                        const int filter, const int part, const uint input, const uint output,
                        uint2 pulls) {
  const uint near = in_reach(input - output, ~(pulls.x & pulls.y));
  ROLLED
  for (int c = 0; c < SOURCES && near; ++c) {
    const uint2 own = has_marks(sources, c) ? marks_of(sources, c, part)[input] : 0;
    for (uint left = (own.x ^ own.y) & near; left; left &= left - 1) {
      const uint bit = lowest_bit(left), distance = 32 * (input - output) + bit;
      const uint place = FARTHEST - distance;
      PLANE_SPACE const uint2* entry = lookups->table + (TABLED ? c * TABLE_WORDS + place / 32 : 0);
      const uint2 weights =
          TABLED ? FUNNEL(entry[0], entry[1], place % 32) : weights_at(conv, filter, c, distance);
      pulls |= own.x >> bit & 1 ? weights : weights.yx;
      if (!~(pulls.x & pulls.y)) return pulls;
    }
  }
  return pulls;
}

// The pulls on the `wanted` outputs of a word, infinity by infinity until all of those are NaN.
// That is soonest for a smooth filter from just before its middle, where it has both signs.
INLINE uint2 weigh_infinities(const Conv* conv, const Sources* sources, const Lookups* lookups,
                              const int filter, const int part, const uint word,
                              const uint wanted) {
  const uint end = min(word + FARTHEST / 32 + 1, (uint)WORDS);
  const uint middle = min(word + REACH / 32 * 7 / 16, end);
  uint2 pulls = ~wanted;
  ROLLED
  for (int lap = 0; lap < 2; ++lap) {
    const uint first = lap ? word : middle, last = lap ? middle : end;
    ROLLED
    for (uint at = first / 32 * 32; at < last; at += 32) {
      uint left = lookups->summary[part * SUMMARY_WORDS + at / 32] & ~0u << (max(first, at) - at);
      for (; left && at + lowest_bit(left) < last; left &= left - 1) {
        const uint input = at + lowest_bit(left);
        pulls = weigh_word(conv, sources, lookups, filter, part, input, word, pulls);
        if (!~(pulls.x & pulls.y)) return wanted;
      }
    }
  }
  return pulls & wanted;
}

// For a small filter, a CPU does better to take every tap, eight words at a time.
#define SWEPT (CPU && WORDS >= 4 && (KH * KW <= 64 || DEPTH <= 600))

#if SWEPT
// Leaves the pulls in the first WORDS of `room`, and pads a channel's marks in the rest.
INLINE void sweep_taps(const Conv* conv, const Sources* sources, const int filter, const int part,
                       global const uint4* held, global uint2* room) {
  global uint2* padded = room + ROUND_UP(WORDS, 8);
  for (uint word = 0; word < ROUND_UP(WORDS, 8); ++word)
    room[word] = word < WORDS ? ~only_infinite(held[word]) : ~0u;
  for (uint word = WORDS; word < WORDS + REACH / 32 + 9; ++word) padded[word] = 0;
  bool open = true;
  for (int c = 0; c < SOURCES && open; ++c) {
    if (!has_marks(sources, c)) continue;
    uint2 any_marks = 0;
    for (uint word = 0; word < WORDS; ++word)
      any_marks |= padded[word] = marks_of(sources, c, part)[word];
    if (!(any_marks.x | any_marks.y)) continue;
    open = false;
    for (uint word = 0; word < WORDS; word += 8) {
      const uint16 before = vload16(0, (global uint*)(room + word));
      if (all((before.even & before.odd) == ~0u)) continue;
      uint16 kept = 0, swapped = 0;
      ROLLED
      for (uint ky = 0; ky < KH; ++ky) {
        for (uint kx = 0; kx < KW; ++kx) {
          const uint distance = ky * ROW_STEP + kx * DW;
          global const uint* from = (global uint*)(padded + word + distance / 32);
          const uint16 seen = FUNNEL(vload16(0, from), vload16(0, from + 2), distance % 32);
          const real weight = source_weight(conv, filter, c, ky * KW + kx);
          kept |= seen & -(uint) !(weight < 0.0f);
          swapped |= seen & -(uint) !(weight > 0.0f);
        }
      }
      const uint16 after = before | kept | swapped.s1032547698badcfe;
      vstore16(after, 0, (global uint*)(room + word));
      open |= any((after.even & after.odd) != ~0u);
    }
  }
}
#endif
