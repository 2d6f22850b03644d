// A CPU's transforms of any length, on vectors of independent lines.

#include "arrays/fft.h"

typedef realV sumV;  // what common/transpose.h works on

// An axis of a block. `radices` has one in each four bits, the first stage's lowest. Each stage
// has a table [offset][radix] of twiddles, and these lie from `first_root` to `end_root`.
typedef struct {
  int size, radices, first_root, end_root;
} Axis;

// Multiplies value k of 4 by the k-th eighth root of unity.
INLINE void turn_by_eighths(Complex* v) {
  const real gain = LITERAL(0.70710678118654752);
  v[1] = complex_of((v[1].re + v[1].im) * gain, (v[1].im - v[1].re) * gain);
  v[2] = times_minus_i(v[2]);
  v[3] = complex_of((v[3].im - v[3].re) * gain, (v[3].re + v[3].im) * -gain);
}

// `butterfly_at` with radix 8 and twiddles, as two halves of radix 4. One half waits in the line
// meanwhile. Eight complex vectors would fill all 16 registers, and spill several times over.
INLINE void forward_in_halves(global Complex* line, const long step, global const real2* roots) {
  const int order[4] = {1, 3, 0, 2};  // each difference is put where a value has been read
  Complex v[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Complex a = line[order[i] * step], b = line[(order[i] + 4) * step];
    v[order[i]] = plus(a, b);
    line[(2 * i + 1) * step] = minus(a, b);
  }
  UNROLL
  for (int odd = 0; odd < 2; ++odd) {
    if (odd) {
      UNROLL
      for (int i = 0; i < 4; ++i) v[order[i]] = line[(2 * i + 1) * step];
      turn_by_eighths(v);
    }
    dft4(v, 1);
    UNROLL
    for (int q = odd; q < 8; q += 2) line[q * step] = q ? times(v[q / 2], root_at(roots, q)) : v[0];
  }
}

INLINE void inverse_in_halves(global Complex* line, const long step, global const real2* roots) {
  const int order[4] = {1, 3, 2, 0};  // no result overwrites a value that is still waiting
  Complex v[4];
  UNROLL
  for (int odd = 0; odd < 2; ++odd) {
    UNROLL
    for (int q = odd; q < 8; q += 2)
      v[q / 2] = q ? times(swapped(line[q * step]), root_at(roots, q)) : swapped(line[0]);
    dft4(v, 1);
    UNROLL
    for (int k = 0; k < 4; ++k)
      if (!odd) line[2 * k * step] = v[k];
  }
  turn_by_eighths(v);
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const int k = order[i];
    const Complex even = line[2 * k * step];
    line[k * step] = swapped(plus(even, v[k]));
    line[(k + 4) * step] = swapped(minus(even, v[k]));
  }
}

INLINE void run_stage(global Complex* line, const long step, const int radix, const int length,
                      const int size, global const real2* twiddles, const bool inverse) {
  const long gap = length / radix * step;
  global Complex* end = line + size * step;
  ROLLED
  for (; line != end; line += radix * gap) {
    butterfly_at(line, gap, radix, false, twiddles, 0, inverse);
    global const real2* roots = twiddles + radix;
    ROLLED
    for (global Complex* own = line + step; own != line + gap; own += step, roots += radix) {
      if (radix != 8 || sizeof(realV) == 64)  // 512-bit vectors come with twice the registers
        butterfly_at(own, gap, radix, true, roots, 1, inverse);
      else if (inverse)
        inverse_in_halves(own, gap, roots);
      else
        forward_in_halves(own, gap, roots);
    }
  }
}

OUTLINED void forward_line(global Complex* line, const int step, const Axis* axis,
                           global const real2* roots) {
  roots += axis->first_root;
  for (uint left = axis->radices, length = axis->size; left; length /= left & 15, left >>= 4) {
#define FORWARD(r) run_stage(line, step, r, length, axis->size, roots, false)
    SWITCH_ON_RADIX(left & 15, FORWARD)
    roots += length;
  }
}

OUTLINED void inverse_line(global Complex* line, const int step, const Axis* axis,
                           global const real2* roots) {
  roots += axis->end_root;
  for (int shift = (31 - clz(axis->radices)) & ~3, length = 1; shift >= 0; shift -= 4) {
    const int radix = axis->radices >> shift & 15;
    length *= radix;
    roots -= length;
#define INVERSE(r) run_stage(line, step, r, length, axis->size, roots, true)
    SWITCH_ON_RADIX(radix, INVERSE)
  }
}
