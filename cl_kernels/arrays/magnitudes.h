// What FFT notes of each block, from which `repair` in arrays/direct.cl bounds its rounding error.
//
// magnitudes: [block][slot]. Each work-item that has a part of a block has a slot.

#include "arrays/arrays.h"

typedef struct {
  real input_max, input_sum;  // of absolute values; the sum is not finite if an input is not
  real output_max;            // over the whole transform; infinite if any output is not finite
  real output_min;            // over the outputs that are stored, or 0 if that is not known
  real window_min;            // a lower bound on every output's sum of |x||w|
} Magnitudes;

// The error of any output of a block is taken to be at most the sum of the first four terms. They
// come divided by the error that an output may have for each unit of its sum of |x||w|.
typedef struct {
  real per_input_max, per_input_sum, per_output_max, underflow;
  real output_credit;  // an output passes if its own magnitude times this reaches the threshold
  real clip_per_input_sum, median_weight, deficit;  // see `least_window_sum`
  int window_vectors;                               // the same; 0 where that does not apply
  Triple step;                                      // of FFT's blocks
  int slots;
} ErrorBound;

// The sum of |x||w| from which an output of a block is accurate enough. It is NaN, which no sum
// reaches, if the block is not finite, and 0 if all of the block's outputs are known to pass.
INLINE real block_threshold(global const ErrorBound* bound, const Magnitudes m) {
  const real threshold = bound->per_input_max * m.input_max + bound->per_input_sum * m.input_sum +
                         bound->per_output_max * m.output_max + bound->underflow;
  if (!isfinite(threshold)) return NAN;
  const bool passes = m.output_min * bound->output_credit >= threshold || m.window_min >= threshold;
  return passes || m.input_sum == 0.0f ? 0.0f : threshold;
}

// The same from all of a block's slots.
INLINE real threshold_of(global const ErrorBound* bound, global const Magnitudes* magnitudes,
                         const int block) {
  Magnitudes all = magnitudes[block * bound->slots];
  ROLLED
  for (int slot = 1; slot < bound->slots; ++slot) {
    const Magnitudes part = magnitudes[block * bound->slots + slot];
    all.input_max = fmax(all.input_max, part.input_max);
    all.input_sum += part.input_sum;
    all.output_max = fmax(all.output_max, part.output_max);
    all.output_min = fmin(all.output_min, part.output_min);
  }
  return block_threshold(bound, all);
}

// Quicker than `fmax` and `fmin`, as they need not pass over a NaN.
INLINE realV larger(const realV a, const realV b) { return a > b ? a : b; }
INLINE realV smaller(const realV a, const realV b) { return a < b ? a : b; }

#if CPU
// The sums of the even lanes and of the odd ones.
INLINE JOIN(REAL, 2) in_two_lanes(const realV v) {
#if VEC == 16
  const real4 four = v.lo.lo + v.lo.hi + v.hi.lo + v.hi.hi;
#elif VEC == 8
  const real4 four = v.lo + v.hi;
#else
  const real4 four = v;
#endif
  return four.lo + four.hi;
}

// A lower bound on the sums of |x||w| of the windows that start in the first `starts` vectors of a
// row, for a long kernel of one row. It lets a block of noise pass as a whole, though some of its
// outputs are near zero.
//
// With c = min(|x|, clip) and m the median of |w|, each |x||w| is at least
// m c - clip max(m - |w|, 0). So a window's sum is at least m times its sum of c, less `clip` times
// the kernel's `deficit`. Every window holds `window_vectors` of the row's vectors, over which a
// running sum is kept.
INLINE real least_window_sum(global const real* row, const int starts, const real clip,
                             global const ErrorBound* bound) {
  const long length = bound->window_vectors * VEC;
  realV sum = 0.0f;
  ROLLED
  for (long x = 0; x < length; x += VEC) sum += smaller(fabs(LOAD(row + x)), clip);
  JOIN(REAL, 2) least = in_two_lanes(sum);
  ROLLED
  for (long x = 0; x < starts * VEC; x += VEC) {
    sum += smaller(fabs(LOAD(row + x + length)), clip) - smaller(fabs(LOAD(row + x)), clip);
    const JOIN(REAL, 2) now = in_two_lanes(sum);
    least = now < least ? now : least;
  }
  return bound->median_weight * (least.x + least.y) - clip * bound->deficit;
}
#endif
