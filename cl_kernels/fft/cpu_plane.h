// The 2-D transform of one plane by one CPU work-item, a strip of VEC columns at a time so that the
// strip stays in the first-level cache. Strips are transposed between the axes.
//
// plane: [FFT_H / VEC][FFT_W] vectors whose lanes are rows, followed by the strip [FFT_H].
// STAGES_H(X) and STAGES_W(X) call X(radix, length) for each stage; the _BACK lists are reversed.

#include "fft/blocks.h"

#define PLANE_SIZE (ELEMENTS + FFT_H)
#define PLANE_INDEX(element) (element)
#define SYNC()

#define STAGE(radix, length)                           \
  ROLLED                                               \
  for (int which = 0; which < size / radix; ++which)   \
    butterfly(line, 1, which, radix, length, size, roots, inverse);

#define DEFINE_TRANSFORM(name, SIZE, STAGES, INVERSE)                    \
  OUTLINED void name(global Complex* line, global const float2* roots) { \
    const int size = SIZE;                                               \
    const bool inverse = INVERSE;                                        \
    STAGES(STAGE)                                                        \
  }

DEFINE_TRANSFORM(forward_h, FFT_H, STAGES_H, false)
DEFINE_TRANSFORM(forward_w, FFT_W, STAGES_W, false)
DEFINE_TRANSFORM(inverse_h, FFT_H, STAGES_H_BACK, true)
DEFINE_TRANSFORM(inverse_w, FFT_W, STAGES_W_BACK, true)

// Transposes VEC complex vectors: the real parts, and then the imaginary.
INLINE void transpose_square(global Complex* to, global const Complex* from) {
  ROLLED
  for (int part = 0; part < 2; ++part) {
    floatV v[VEC];
    UNROLL
    for (int i = 0; i < VEC; ++i) v[i] = ((global const floatV*)from)[2 * i + part];
    deinterleave(v, VEC);
    UNROLL
    for (int i = 0; i < VEC; ++i) ((global floatV*)to)[2 * i + part] = v[i];
  }
}

INLINE void fold_strip(global Complex* strip, global const float2* roots, const int column,
                       const bool inverse) {
  for (int row = 0; FOLDED && row < FFT_H; ++row)
    strip[row] = fold(strip[row], roots, row, column, inverse);
}

INLINE void forward_plane(const Conv* conv, const Pair* pair, global Complex* plane,
                          global const float2* roots) {
  global Complex* strip = plane + ELEMENTS;
  ROLLED
  for (int column = 0; column < FFT_W; column += VEC) {
    ROLLED
    for (int row = 0; row < FFT_H; ++row) strip[row] = load_element(conv, pair, row, column);
    forward_h(strip, ROOTS_H(roots));
    fold_strip(strip, roots, column, false);
    ROLLED
    for (int i = 0; i < FFT_H / VEC; ++i) transpose_square(plane + i * FFT_W + column, strip + i * VEC);
  }
  for (int i = 0; i < FFT_H / VEC; ++i) forward_w(plane + i * FFT_W, ROOTS_W(roots));
}

INLINE void inverse_plane(const Conv* conv, const Pair* pair, global Complex* plane,
                          global const float2* roots) {
  global Complex* strip = plane + ELEMENTS;
  const Channels channels = channel_alone(conv, pair->channel);
  const int rows = FOLDED ? FFT_H : pair->steps.step_h;
  floatV probe = 0.0f;
  for (int i = 0; i < FFT_H / VEC; ++i) inverse_w(plane + i * FFT_W, ROOTS_W(roots));
  ROLLED
  for (int column = 0; column < min(FFT_W, pair->steps.step_w); column += VEC) {
    ROLLED
    for (int i = 0; i < FFT_H / VEC; ++i) transpose_square(strip + i * VEC, plane + i * FFT_W + column);
    fold_strip(strip, roots, column, true);
    inverse_h(strip, ROOTS_H(roots));
    ROLLED
    for (int row = 0; row < rows; ++row) {
      probe += (strip[row].re + strip[row].im) * 0.0f;
      store_element(conv, pair, channels, row, column, strip[row]);
    }
  }
  if (saw_non_finite(probe)) recompute_elements(conv, pair, 0, 1);
}
