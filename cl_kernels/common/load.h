// Reading the input. Every type arrives as float with its offset removed, so padding is plain zero.

#include "common/conv.h"

INLINE float to_float(global const src_t* from, const int offset) {
#if SRC_TYPE == F16
  return vload_half(0, (global const half*)from);
#elif QUANTIZED
  return *from - offset;
#else
  return *from;
#endif
}

INLINE float load_one(const Conv* conv, const long index) {
  return to_float(conv->src + index, conv->layer.src_offset);
}

// VEC consecutive elements. `aligned` promises that the index is a multiple of VEC, without which
// a GPU loads the lanes one by one.
INLINE floatV load_lanes(const Conv* conv, const long index, const bool aligned) {
  global const src_t* from = conv->src + index;
#if SRC_TYPE == F16
#if !CPU && VEC > 1
  if (aligned) return load_aligned_halves(from);
#endif
  return LOAD_HALVES(0, (global const half*)from);
#else
  const VECTOR(SRC_STORAGE) stored =
      aligned && !CPU ? *(global const VECTOR(SRC_STORAGE)*)from : LOAD(from);
#if QUANTIZED
  return CONVERT(float, CONVERT(int, stored) - conv->layer.src_offset);
#else
  return stored;
#endif
#endif
}

SELDOM floatV gather(global const src_t* src, const int offset, const uint index, const uint step,
                     const int first, const int last) {
  float lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i)
    lanes[i] = i >= first && i < last ? to_float(src + (int)(index + i * step), offset) : 0.0f;
  return LOAD(lanes);
}

// Lanes `first` to `last - 1` are the elements `step` apart from `index` on; the rest are zero.
INLINE floatV gather_lanes(const Conv* conv, const int index, const int step, const int first,
                           const int last) {
  return gather(conv->src, conv->layer.src_offset, index, step, first, last);
}

#if CPU
// Every `step`-th of the `step * VEC` elements from `index` on, for a step of 1, 2 or 4.
INLINE floatV load_strided(const Conv* conv, const long index, const int step) {
  floatV line = load_lanes(conv, index, false);
  if (step >= 2) line = (floatV)(line.even, load_lanes(conv, index + VEC, false).even);
  if (step < 4) return line;
  const floatV far = (floatV)(load_lanes(conv, index + 2 * VEC, false).even,
                              load_lanes(conv, index + 3 * VEC, false).even);
  return (floatV)(line.even, far.even);
}
#endif

// What `gather_lanes` gives, for a compile-time step. A CPU does better to read whole vectors and
// mask them, wherever those lie within the buffer.
INLINE floatV load_line(const Conv* conv, const int index, const int step, const int first,
                        const int last) {
#if CPU
  if ((step == 1 || step == 2 || step == 4) && index >= 0 && index <= src_size(conv) - step * VEC)
    return select((floatV)0.0f, load_strided(conv, index, step), (LANES >= first) & (LANES < last));
#endif
  return gather_lanes(conv, index, step, first, last);
}

// VEC columns of one row and channel, `stride` apart from column `x` on, with the padding.
// `row` is the index of the row's column 0.
INLINE floatV load_columns(const Conv* conv, const int row, const int x, const int stride) {
#if VEC == 1
  return column_inside(conv, x) ? load_one(conv, row + x * SRC_X_STEP) : 0.0f;
#else
  return load_line(conv, row + (uint)x * SRC_X_STEP, stride * SRC_X_STEP, CEIL_DIV(-x, stride),
                   CEIL_DIV(conv->layer.width - x, stride));
#endif
}

// Up to VEC channels of one pixel, of which `count` exist. `total` is the compile-time length of
// the run of channels that is being cut into vectors.
INLINE floatV load_channels(const Conv* conv, const int index, const int count, const int total) {
  if (!NHWC) return gather_lanes(conv, index, src_channel_step(conv), 0, count);
  if (total % VEC == 0) return load_lanes(conv, index, true);
  return load_line(conv, index, 1, 0, count);
}
