// The 2-D transform of one plane by one CPU work-item. Every transform runs on VEC lines at once,
// which fit the first-level cache; tensors are read and written a whole row at a time, as memory
// is many times slower down a column.
//
// plane: [FFT_W / VEC][PITCH] strips of VEC columns, followed by a line [FFT_W] whose lanes are VEC
// rows. A spectrum stays in the transposed squares that its rows were taken from.
// STAGES_H(X) and STAGES_W(X) call X(radix, length) for each stage; the _BACK lists are reversed.

#include "fft/marks.h"
#include "fft/squares.h"

#define STRIPS (FFT_W / VEC)
#define PITCH (FFT_H + 1)
#define PLANE_SIZE (STRIPS * PITCH + FFT_W)
#define PLANE_INDEX(element) ((element) + (element) / FFT_H)

#define STAGE(radix, length)                         \
  ROLLED                                             \
  for (int which = 0; which < size / radix; ++which) \
    butterfly(line, 1, which, radix, length, size, roots, inverse);

#define DEFINE_TRANSFORM(name, SIZE, STAGES, INVERSE)                   \
  OUTLINED void name(global Complex* line, global const real2* roots) { \
    const int size = SIZE;                                              \
    const bool inverse = INVERSE;                                       \
    STAGES(STAGE)                                                       \
  }

DEFINE_TRANSFORM(forward_h, FFT_H, STAGES_H, false)
DEFINE_TRANSFORM(forward_w, FFT_W, STAGES_W, false)
DEFINE_TRANSFORM(inverse_h, FFT_H, STAGES_H_BACK, true)
DEFINE_TRANSFORM(inverse_w, FFT_W, STAGES_W_BACK, true)

INLINE void copy_square(global Complex* to, global const Complex* from) {
  UNROLL
  for (int i = 0; i < VEC; ++i) to[i] = complex_of(from[i].re, from[i].im);
}

INLINE void fold_strip(global Complex* strip, global const real2* roots, const int column,
                       const bool inverse) {
  for (int row = 0; FOLDED && row < FFT_H; ++row)
    strip[row] = fold(strip[row], roots, row, column, inverse);
}

// Rows of a block are too short for the hardware's prefetcher, so this many are asked for ahead.
#define ROWS_AHEAD 6

// Returns a probe for non-finite inputs.
INLINE realV load_row(const Conv* conv, const Pair* pair, const int row, global Complex* to) {
  realV probe = 0.0f;
#if PACKING
  ROLLED
  for (int i = 0; i < STRIPS; ++i) to[i * PITCH] = load_element(conv, pair, row, i * VEC);
#else
  ROLLED
  for (int part = 0; part < 2; ++part) {
    global realV* own = (global realV*)to + part;
    int index, x;
    const bool exists = locate_input(conv, pair, part, row, 0, &index, &x);
    if (exists && SRC_X_STEP == 1 && x >= 0 && x + FFT_W <= conv->layer.width) {
      const long ahead = ROWS_AHEAD * (FOLDED ? FFT_W : conv->layer.width);
      for (long i = 0; i < STRIPS; ++i) {
        PREFETCH(conv->src + index + x + i * VEC + ahead);
        const realV line = load_lanes(conv, index + x + i * VEC, false);
        own[2 * i * PITCH] = line;
        probe += line;
      }
    } else {
      ROLLED
      for (int i = 0; i < STRIPS; ++i) {
        const realV line = exists ? load_columns(conv, index, x + i * VEC, 1) : 0.0f;
        own[2 * i * PITCH] = line;
        probe += line;
      }
    }
  }
#endif
  return probe;
}

// Returns a probe for non-finite values.
INLINE realV store_row(const Conv* conv, const Pair* pair, const int row,
                       global const Complex* from) {
  const Channels channels = channel_alone(conv, pair->channel);
  const long ahead = ROWS_AHEAD * (FOLDED ? FFT_W : conv->layer.out_width);
  realV probe = 0.0f;
  ROLLED
  for (int part = 0; part < 2; ++part) {
    const int count = min(outputs_from(conv, pair, part, row, 0), FFT_W);
    const int index = output_index(conv, pair, part, row, 0);
    ROLLED
    for (int i = 0; i * VEC < count; ++i) {
      const realV sum = ((global const realV*)from)[2 * i * PITCH + part];
      probe += sum;
      if (DST_X_STEP == 1) prefetch_output(conv, index + i * VEC + ahead);
      store_columns(conv, index + i * VEC * DST_X_STEP, finish(conv, sum, channels),
                    count - i * VEC);
    }
  }
  return probe;
}

SELDOM void zero_non_finite(global Complex* plane) {
  for (int i = 0; i < STRIPS; ++i) {
    global realV* strip = (global realV*)(plane + i * PITCH);
    ROLLED
    for (int e = 0; e < 2 * FFT_H; ++e) strip[e] = finite_or_zero(strip[e]);
  }
}

INLINE void forward_plane(const Conv* conv, const Pair* pair, global Complex* plane,
                          global const real2* roots) {
  global Complex* line = plane + STRIPS * PITCH;
  realV probe = 0.0f;
  ROLLED
  for (int row = 0; row < FFT_H; ++row) probe += load_row(conv, pair, row, plane + row);
  clear_findings(plane);
  if (!PACKING && saw_non_finite(probe)) {
    report(FINDINGS(plane), NON_FINITE);
    zero_non_finite(plane);
  }
  for (int i = 0; i < STRIPS; ++i) {
    forward_h(plane + i * PITCH, ROOTS_H(roots));
    fold_strip(plane + i * PITCH, roots, i * VEC, false);
  }
  ROLLED
  for (int row = 0; row < FFT_H; row += VEC) {
    ROLLED
    for (int i = 0; i < STRIPS; ++i) transpose_square(line + i * VEC, plane + i * PITCH + row);
    forward_w(line, ROOTS_W(roots));
    ROLLED
    for (int i = 0; i < STRIPS; ++i) copy_square(plane + i * PITCH + row, line + i * VEC);
  }
}

INLINE void inverse_plane(const Conv* conv, const Pair* pair, global Complex* plane,
                          global const real2* roots) {
  global Complex* line = plane + STRIPS * PITCH;
  const int strips = min(STRIPS, CEIL_DIV(pair->steps.step_w, VEC));
  ROLLED
  for (int row = 0; row < FFT_H; row += VEC) {
    ROLLED
    for (int i = 0; i < STRIPS; ++i) copy_square(line + i * VEC, plane + i * PITCH + row);
    inverse_w(line, ROOTS_W(roots));
    ROLLED
    for (int i = 0; i < strips; ++i) transpose_square(plane + i * PITCH + row, line + i * VEC);
  }
  for (int i = 0; i < strips; ++i) {
    fold_strip(plane + i * PITCH, roots, i * VEC, true);
    inverse_h(plane + i * PITCH, ROOTS_H(roots));
  }
  realV probe = 0.0f;
  ROLLED
  for (int row = 0; row < (FOLDED ? FFT_H : pair->steps.step_h); ++row)
    probe += store_row(conv, pair, row, plane + row);
  if (saw_non_finite(probe)) recompute_elements(conv, pair, 0, 1);
}
