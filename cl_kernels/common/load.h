// Reading the input. Every type arrives as real with its offset removed, so padding is plain zero.

#include "common/conv.h"

INLINE real to_real(global const src_t* from, const int offset) {
#if QUANTIZED
  return *from - offset;
#else
  return load_real(from);
#endif
}

INLINE real load_one(const Conv* conv, const long index) {
  return to_real(conv->src + index, conv->layer.src_offset);
}

// VEC consecutive elements; see `load_reals`.
INLINE realV lanes_at(const Conv* conv, global const src_t* from, const bool aligned) {
#if QUANTIZED
  const srcV stored = aligned && !CPU ? *(global const srcV*)from : LOAD(from);
  return CONVERT(float, CONVERT(int, stored) - conv->layer.src_offset);
#else
  return load_reals(from, aligned);
#endif
}

INLINE realV load_lanes(const Conv* conv, const long index, const bool aligned) {
  return lanes_at(conv, conv->src + index, aligned);
}

SELDOM realV gather(global const src_t* src, const int offset, const uint index, const uint step,
                    const int first, const int last) {
  real lanes[VEC];
  if (CPU && first <= 0 && last >= VEC) {
    UNROLL
    for (int i = 0; i < VEC; ++i) lanes[i] = to_real(src + (int)(index + i * step), offset);
    return LOAD(lanes);
  }
  UNROLL
  for (int i = 0; i < VEC; ++i)
    lanes[i] = i >= first && i < last ? to_real(src + (int)(index + i * step), offset) : 0.0f;
  return LOAD(lanes);
}

// Lanes `first` to `last - 1` are the elements `step` apart from `index` on; the rest are zero.
INLINE realV gather_lanes(const Conv* conv, const int index, const int step, const int first,
                          const int last) {
  return gather(conv->src, conv->layer.src_offset, index, step, first, last);
}

#if CPU
#define MAX_SHUFFLED_STEP 8

// Every `step`-th of the `step * VEC` elements from `index` on, for a compile-time step.
INLINE realV load_strided(const Conv* conv, const long index, const int step) {
  realV lines[MAX_SHUFFLED_STEP];
  UNROLL
  for (int i = 0; i < MAX_SHUFFLED_STEP; ++i)
    if (i < step) lines[i] = load_lanes(conv, index + i * VEC, false);
  if (step == 1) return lines[0];
  if (step == 2) return (realV)(lines[0].even, lines[1].even);
  real lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = ((real*)lines)[i * step];
  return LOAD(lanes);
}
#endif

// What `gather_lanes` gives, for a compile-time step. A CPU does better to read whole vectors and
// mask them, wherever those lie within the buffer.
INLINE realV load_line(const Conv* conv, const int index, const int step, const int first,
                       const int last) {
#if CPU
  if (step <= MAX_SHUFFLED_STEP && index >= 0 && index <= src_size(conv) - step * VEC)
    return select((realV)0.0f, load_strided(conv, index, step),
                  CONVERT(MASK, (LANES >= first) & (LANES < last)));
#endif
  return gather_lanes(conv, index, step, first, last);
}

SELDOM realV gather_bordered(global const src_t* row, const int offset, const int x,
                             const int stride, const int width, const int step) {
  real lanes[VEC];
  UNROLL_ON_GPU
  for (int i = 0; i < VEC; ++i)
    lanes[i] = to_real(row + bordered(x + i * stride, width) * step, offset);
  return LOAD(lanes);
}

// VEC columns of one row and channel, `stride` apart from column `x` on, with the border.
// `row` is the index of the row's column 0.
INLINE realV load_columns(const Conv* conv, const int row, const int x, const int stride) {
#if VEC == 1
  return has_column(conv, x) ? load_one(conv, row + src_column(conv, x) * SRC_X_STEP) : 0.0f;
#else
  if (BORDER && (x < 0 || x + (VEC - 1) * stride >= conv->layer.width))
    return gather_bordered(conv->src + row, conv->layer.src_offset, x, stride, conv->layer.width,
                           SRC_X_STEP);
  return load_line(conv, row + (uint)x * SRC_X_STEP, stride * SRC_X_STEP, CEIL_DIV(-x, stride),
                   CEIL_DIV(conv->layer.width - x, stride));
#endif
}

// Up to VEC channels of one pixel, of which `count` exist. `total` is the compile-time length of
// the run of channels that is being cut into vectors.
INLINE realV load_channels(const Conv* conv, const int index, const int count, const int total) {
  if (!NHWC) return gather_lanes(conv, index, src_channel_step(conv), 0, count);
  if (total % VEC == 0) return load_lanes(conv, index, true);
  return load_line(conv, index, 1, 0, count);
}
