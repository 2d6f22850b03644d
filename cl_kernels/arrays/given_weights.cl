// Weights that were already on the GPU, as reals and in the order of a correlation.
//
// `count` of them are given. With zeros after those, they fill rows of `up`, which go to
// `converted` from `first` on, in reverse if they are `flipped`. A work-item takes one of `places`.
// They are divided by `divisor` unless that is null. If it `skips_zeros`, the kernel drops those
// that `scipy.ndimage.correlate` does.

#include "arrays/loads.h"

kernel void convert_weights(global const uchar* given, global const uchar* divisor,
                            global real* restrict converted, const int type, const int divisor_type,
                            const int count, const int places, const int up, const int first,
                            const int flipped, const int skips_zeros) {
  const int place = get_global_id(0), phase = place % up;
  if (place >= places) return;
  const int i = flipped ? places - up - (place - phase) + phase : place;
  real weight = i < count ? load_one(given, type, i) : 0.0f;
  if (divisor) weight /= load_one(divisor, divisor_type, 0);
  converted[first + place] = skips_zeros && fabs(weight) <= 0x1p-52f ? 0.0f : weight;
}
