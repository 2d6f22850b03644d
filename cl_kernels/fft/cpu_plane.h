// The 2-D transform of one plane by one CPU work-item. Every transform runs on VEC lines at once,
// which fit the first-level cache; tensors are read and written a whole row at a time, as memory
// is many times slower down a column.
//
// plane: [FFT_W / VEC][PITCH] strips of VEC columns, followed by a band [FFT_W] whose lanes are VEC
// rows. A spectrum's elements are numbered as the transposed squares would lie in the strips.
// `forward_plane` ends, and `inverse_plane` begins, with the transforms down.
// STAGES_H(X) and STAGES_W(X) call X(radix, length) for each stage; the _BACK lists are reversed.

#include "fft/marks.h"
#include "fft/squares.h"

#define STRIPS (FFT_W / VEC)
#define PITCH (FFT_H + 1)
#define PLANE_SIZE (STRIPS * PITCH + FFT_W)

#define BANDS (FFT_H / VEC)
#define FOR_EACH_IN_BAND(k) FOR_EACH_OWN(k, FFT_W)
#define ELEMENT(band, k) ((k) / VEC * FFT_H + (band) * VEC + (k) % VEC)
#define IN_BAND(k) (STRIPS * PITCH + (k))

// A tall plane's rows are twisted in the outermost stage down, while they are in registers.
INLINE void twist_butterfly(global Complex* line, const int which, const int radix,
                            global const real2* roots, const bool inverse) {
  UNROLL
  for (int q = 0; q < 8; ++q) {
    const int row = which + q * (FFT_H / radix);
    if (q < radix) line[row] = twist(line[row], roots, row, inverse);
  }
}

#define STAGE(radix, length)                                                   \
  ROLLED                                                                       \
  for (int which = 0; which < size / radix; ++which) {                         \
    const bool twists = TALL && down && length == size;                        \
    if (twists && !inverse) twist_butterfly(line, which, radix, roots, false); \
    butterfly(line, 1, which, radix, length, size, roots, inverse);            \
    if (twists && inverse) twist_butterfly(line, which, radix, roots, true);   \
  }

#define DEFINE_TRANSFORM(name, DOWN_COLUMNS, STAGES, INVERSE)                             \
  OUTLINED void name(global Complex* restrict line, global const real2* restrict roots) { \
    const bool down = DOWN_COLUMNS, inverse = INVERSE;                                    \
    const int size = down ? FFT_H : FFT_W;                                                \
    STAGES(STAGE)                                                                         \
  }

DEFINE_TRANSFORM(forward_h, true, STAGES_H, false)
DEFINE_TRANSFORM(forward_w, false, STAGES_W, false)
DEFINE_TRANSFORM(inverse_h, true, STAGES_H_BACK, true)
DEFINE_TRANSFORM(inverse_w, false, STAGES_W_BACK, true)

INLINE void fold_strip(global Complex* strip, global const real2* roots, const int column,
                       const bool inverse) {
  for (int row = 0; FOLDED && row < FFT_H; ++row)
    strip[row] = fold(strip[row], roots, row, column, inverse);
}

// From one row of a plane to the next in a tensor of this width.
#define ROW_PITCH(width) (FOLDED ? FFT_W : (long)(width))

// One part of a row, to every other vector of `to`. Returns a probe for non-finite inputs.
INLINE realV load_row(const Conv* conv, const Pair* pair, const int part, const int row,
                      global realV* to) {
  realV probe = 0.0f;
#if PACKING
  ROLLED
  for (int i = 0; i < STRIPS; ++i)
    to[2 * i * PITCH] = TALL || !part
                            ? load_taps(conv, pair, BLOCK_Y(part, row), BLOCK_X(part, row, i * VEC))
                            : 0.0f;
#else
  int index, x;
  if (!locate_input(conv, pair, part, row, 0, &index, &x)) {
    for (long i = 0; i < STRIPS; ++i) to[2 * i * PITCH] = 0.0f;
  } else if (SRC_X_STEP == 1 && x >= 0 && x + FFT_W <= conv->layer.width) {
    for (long i = 0; i < STRIPS; ++i)
      probe += to[2 * i * PITCH] = load_lanes(conv, index + x + i * VEC, false);
  } else {
    ROLLED
    for (int i = 0; i < STRIPS; ++i)
      probe += to[2 * i * PITCH] = load_columns(conv, index, x + i * VEC, 1);
  }
#endif
  return probe;
}

// Rows of a block are too short for the hardware's prefetcher, so this many are asked for ahead.
#define ROWS_AHEAD 6

// The reverse of `load_row`.
INLINE realV store_row(const Conv* conv, const Pair* pair, const int part, const int row,
                       global const realV* from) {
  const Channels channels = channel_alone(conv, pair->channel);
  const long ahead = ROWS_AHEAD * ROW_PITCH(conv->layer.out_width);
  const int count = min(outputs_from(conv, pair, part, row, 0), FFT_W);
  const int index = output_index(conv, pair, part, row, 0);
  realV probe = 0.0f;
  ROLLED
  for (int i = 0; i * VEC < count; ++i) {
    const realV sum = from[2 * i * PITCH];
    probe += sum;
    if (DST_X_STEP == 1) prefetch_output(conv, index + i * VEC + ahead);
    store_columns(conv, index + i * VEC * DST_X_STEP, finish(conv, sum, channels), count - i * VEC);
  }
  return probe;
}

// The parts take turns by bands, so that what a part's rows share is worked out seldom.
#define FOR_EACH_ROW(part, row)                                             \
  ROLLED                                                                    \
  for (uint turn = 0, part = 0; turn < 2 * BANDS; part = ++turn % 2) ROLLED \
  for (int row = turn / 2 * VEC; row < turn / 2 * VEC + VEC; ++row)

SELDOM void zero_non_finite(global Complex* plane) {
  for (int i = 0; i < STRIPS; ++i) {
    global realV* strip = (global realV*)(plane + i * PITCH);
    ROLLED
    for (int e = 0; e < 2 * FFT_H; ++e) strip[e] = finite_or_zero(strip[e]);
  }
}

INLINE void forward_plane(const Conv* conv, const Pair* pair, global Complex* plane,
                          global const real2* roots) {
  realV probe = 0.0f;
  FOR_EACH_ROW(part, row)
  probe += load_row(conv, pair, part, row, (global realV*)(plane + row) + part);
  clear_findings(plane);
  if (!PACKING && saw_non_finite(probe)) {
    report(FINDINGS(plane), NON_FINITE);
    zero_non_finite(plane);
  }
  for (int i = 0; i < STRIPS; ++i) {
    forward_h(plane + i * PITCH, ROOTS_H(roots));
    fold_strip(plane + i * PITCH, roots, i * VEC, false);
  }
}

// Meanwhile it asks for the same rows of the `next` pair, which memory then has time to bring.
INLINE void forward_band(const Conv* conv, const Pair* next, global Complex* plane,
                         global const real2* roots, const uint band) {
  const long pitch = ROW_PITCH(conv->layer.width);
  long ahead[2];
  UNROLL
  for (int part = 0; part < 2 * !PACKING; ++part) {
    int index, x;
    locate_input(conv, next, part, band * VEC, 0, &index, &x);
    ahead[part] = (long)index + x;
  }
  ROLLED
  for (int i = 0, row = 0; i < STRIPS; ++i) {
    transpose_square(plane + IN_BAND(i * VEC), plane + i * PITCH + band * VEC);
    ROLLED
    for (; !PACKING && SRC_X_STEP == 1 && row * STRIPS < (i + 1) * VEC; ++row) {
      for (long x = 0; x <= FFT_W; x += LINE_BYTES / sizeof(src_t)) {
        PREFETCH(conv->src + ahead[0] + row * pitch + x);
        PREFETCH(conv->src + ahead[1] + row * pitch + x);
      }
    }
  }
  forward_w(plane + IN_BAND(0), ROOTS_W(roots));
}

INLINE int strips_with_outputs(const Steps steps) {
  return min(STRIPS, CEIL_DIV(steps.step_w, VEC));
}

INLINE void inverse_band(global Complex* plane, global const real2* roots, const Steps steps,
                         const uint band) {
  inverse_w(plane + IN_BAND(0), ROOTS_W(roots));
  ROLLED
  for (int i = 0; i < strips_with_outputs(steps); ++i)
    transpose_square(plane + i * PITCH + band * VEC, plane + IN_BAND(i * VEC));
}

INLINE void inverse_plane(const Conv* conv, const Pair* pair, global Complex* plane,
                          global const real2* roots) {
  for (int i = 0; i < strips_with_outputs(pair->steps); ++i) {
    fold_strip(plane + i * PITCH, roots, i * VEC, true);
    inverse_h(plane + i * PITCH, ROOTS_H(roots));
  }
  realV probe = 0.0f;
  FOR_EACH_ROW(part, row)
  probe += store_row(conv, pair, part, row, (global realV*)(plane + row) + part);
  if (saw_non_finite(probe)) recompute_elements(conv, pair, 0, 1);
}
