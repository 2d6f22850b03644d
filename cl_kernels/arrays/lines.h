// A CPU's transforms of any length, on vectors of independent lines.

#include "arrays/fft.h"

typedef realV sumV;  // what common/transpose.h works on

// An axis of a block. `radices` has one in each four bits, the first stage's lowest.
typedef struct {
  int size, radices, first_root;
} Axis;

INLINE void run_stage(global Complex* line, const int step, const int radix, const int length,
                      const int size, global const real2* roots, const bool inverse) {
  const int gap = length / radix, turn = size / length;
  ROLLED
  for (int start = 0; start < size; start += length) {
    global Complex* first = line + (long)start * step;
    butterfly_at(first, gap * step, radix, false, roots, 0, inverse);
    ROLLED
    for (int offset = 1; offset < gap; ++offset)
      butterfly_at(first + (long)offset * step, gap * step, radix, true, roots, offset * turn,
                   inverse);
  }
}

OUTLINED void forward_line(global Complex* line, const int step, const Axis* axis,
                           global const real2* roots) {
  for (uint left = axis->radices, length = axis->size; left; length /= left & 15, left >>= 4) {
#define FORWARD(r) run_stage(line, step, r, length, axis->size, roots + axis->first_root, false)
    SWITCH_ON_RADIX(left & 15, FORWARD)
  }
}

OUTLINED void inverse_line(global Complex* line, const int step, const Axis* axis,
                           global const real2* roots) {
  for (int shift = (31 - clz(axis->radices)) & ~3, length = 1; shift >= 0; shift -= 4) {
    const int radix = axis->radices >> shift & 15;
    length *= radix;
#define INVERSE(r) run_stage(line, step, r, length, axis->size, roots + axis->first_root, true)
    SWITCH_ON_RADIX(radix, INVERSE)
  }
}
