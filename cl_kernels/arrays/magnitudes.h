// What FFT notes of each block, from which `repair` in arrays/direct.cl bounds its rounding error.
//
// magnitudes: [block][slot]. Each work-item that has a part of a block has a slot.

#include "arrays/arrays.h"

typedef struct {
  real input_max, input_sum;  // of absolute values; the sum is not finite if an input is not
  real output_max;            // over the whole transform; infinite if any output is not finite
  real output_min;            // over the outputs that are stored, or 0 if that is not known
} Magnitudes;

// The error of any output of a block is taken to be at most the sum of the first four terms. They
// come divided by the error that an output may have for each unit of its sum of |x||w|.
typedef struct {
  real per_input_max, per_input_sum, per_output_max, underflow;
  real output_credit;  // an output passes if its own magnitude times this reaches the threshold
  real clip_per_input_sum, median_weight, deficit;  // see `every_window_passes` in direct.cl
  int window_vectors;                               // the same; 0 where that test does not apply
  Triple step;                                      // of FFT's blocks
  int slots;
} ErrorBound;

INLINE Magnitudes magnitudes_of(global const ErrorBound* bound, global const Magnitudes* magnitudes,
                                const int block) {
  Magnitudes all = {0.0f, 0.0f, 0.0f, INFINITY};
  ROLLED
  for (int slot = 0; slot < bound->slots; ++slot) {
    const Magnitudes part = magnitudes[block * bound->slots + slot];
    all.input_max = fmax(all.input_max, part.input_max);
    all.input_sum += part.input_sum;
    all.output_max = fmax(all.output_max, part.output_max);
    all.output_min = fmin(all.output_min, part.output_min);
  }
  return all;
}

// The sum of |x||w| from which an output of a block is accurate enough. It is NaN, which no sum
// reaches, if the block is not finite, and 0 if all of the block's outputs are known to pass.
INLINE real threshold_of(global const ErrorBound* bound, const Magnitudes all) {
  const real threshold = bound->per_input_max * all.input_max +
                         bound->per_input_sum * all.input_sum +
                         bound->per_output_max * all.output_max + bound->underflow;
  if (!isfinite(threshold)) return NAN;
  return all.input_sum == 0.0f || all.output_min * bound->output_credit >= threshold ? 0.0f
                                                                                     : threshold;
}

// Quicker than `fmax` and `fmin`, as they need not pass over a NaN.
INLINE realV larger(const realV a, const realV b) { return a > b ? a : b; }
INLINE realV smaller(const realV a, const realV b) { return a < b ? a : b; }
