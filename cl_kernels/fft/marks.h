// Where FFT's inputs are not finite; see common/non_finite.h. A block is a string of bits in the
// plane's row-major order, so a tap is a shift. A window that wraps lands in the leading padding of
// the next row, as harmless.
//
// An input's marks are [block][WORDS] of (pulls up, pulls down). `marks`, for `count` inputs, holds
// [count] entries whose x says whether the input has any, and then the marks of those that do.

#include "common/non_finite.h"
#include "fft/blocks.h"

// The parts of a TALL plane fill whole words, and make one string.
#define PART_WORDS CEIL_DIV(FFT_H* FFT_W, 32)
#define WORDS (2 / BLOCKS * PART_WORDS)
#define PLACES (2 / BLOCKS * FFT_H * FFT_W)
#define ROW_STEP (FOLDED ? 0 : DH * FFT_W)

// The 32 bits from `shift` on of two neighbouring words.
#define FUNNEL(low, high, shift) ((low) >> (shift) | (high) << 1 << (31 - (shift)))

// Two words that a work-group shares, in the last element of the plane that only pads a line.
#define SPARE_ELEMENT (FFT_H * FFT_W / VEC + (CPU ? FFT_W / VEC : FFT_H) - 1)
#define FINDINGS(plane) ((volatile PLANE_SPACE int*)((plane) + SPARE_ELEMENT))
#define FILTER_PULL(plane) (FINDINGS(plane) + 1)
#define NON_FINITE 1
#define INFINITE 2

INLINE void clear_findings(PLANE_SPACE Complex* plane) {
  if (get_local_id(0) == 0) {
    *FINDINGS(plane) = 0;
    *FILTER_PULL(plane) = 0;
  }
}

INLINE void report(volatile PLANE_SPACE int* to, const int bits) {
#if CPU
  *to |= bits;
#else
  if (bits) atomic_or(to, bits);
#endif
}

#if LAUNCHES == 1
#define MARK_SPACE PLANE_SPACE
#else
#define MARK_SPACE global
#endif

DEFINE_OR_OF_LANES(or_of_lanes, int)

// The pulls up of VEC values in the low half of a word, and their pulls down in the high half.
INLINE uint pulls_of(const realV x) {
  return or_of_lanes(((pulls_up(x) & 1) | (pulls_down(x) & 0x10000)) << LANES);
}

SELDOM void find_marks(const Conv* conv, const Pair* pair, MARK_SPACE uint2* to) {
  FOR_EACH_OWN(word, PART_WORDS) {
    uint4 found = 0;
    ROLLED
    for (uint e = 32 * word; e < min(32 * word + 32, (uint)(FFT_H * FFT_W)); e += VEC) {
      const Complex z = load_element(conv, pair, e / FFT_W, e % FFT_W);
      const uint first = pulls_of(z.re), second = pulls_of(z.im);
      found |= (uint4)(first & 0xffff, first >> 16, second & 0xffff, second >> 16) << e % 32;
    }
    to[word] = found.lo;
    to[PART_WORDS + word] = found.hi;
  }
}

// The inputs of one output channel's pair of blocks, from its own slot on.
typedef struct {
  global const uint2* any;
  MARK_SPACE const uint2* marks;
  int slot;
} Sources;

INLINE uint input_of(const uint source) { return source / KD * FFT_D + source % KD * DD; }

INLINE bool has_marks(const Sources* sources, const int c) {
  if (KD > 1 && sources->slot + c % KD * DD >= FFT_D) return false;  // wraps into the padding
  return LAUNCHES == 1 || sources->any[input_of(c)].x;
}

INLINE MARK_SPACE const uint2* marks_of(const Sources* sources, const int c, const int part) {
  return sources->marks + (BLOCKS * (size_t)input_of(c) + part) * WORDS;
}
