// How a block's convolutions, other than depthwise ones, take their channels: one at a time as
// floats, or with DOT defined, in pairs of BF16. The pairs of a slab take one vector for each
// pixel.

#include "block/slabs.h"

#ifdef DOT
#include "dots/instructions.h"
#define PAIRED 1

typedef uintV __attribute__((aligned(2))) unaligned_words;

INLINE floatV add_products(const floatV sums, const floatV x, const floatV w) {
  return dot_words(sums, REINTERPRET(uint, x), REINTERPRET(uint, w));
}

// The weight that meets the spare half of an odd last pair is zero, which would not cancel a NaN.
INLINE uintV paired_channels(const int count) {
  return count % 2 && count < SLAB ? (LANES == count / 2 ? (uintV)0xffff : ~0u) : ~0u;
}

// Rounds the floats of a slab to pairs, whose pixels are then `pitch` vectors apart. `count`
// channels are left from its first one on.
OUTLINED void pair_slab(floatV* slab, const int pixels, const int count, const int pitch) {
  const uintV kept = paired_channels(count);
  ROLLED
  for (long i = 0; i < pixels; ++i)
    slab[i * pitch] = REINTERPRET(float, rounded_words(slab[2 * i], slab[2 * i + 1]) & kept);
}
#else
#define PAIRED 0
#define add_products(sums, x, w) (sums + x * w)
#define pair_slab(...)
#endif

// The steps of a sum over so many channels, each of which takes one vector of weights.
#define STEPS_OF(channels) (PAIRED ? CEIL_DIV(channels, 2) : (channels))
