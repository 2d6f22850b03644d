// Overlap-save: which input goes into an FFT_H by FFT_W plane, and which outputs come out of it.
//
// A plane is complex and carries two real blocks, one in each part; a real filter keeps them apart.
// Their rounding errors do mix, so both are always of the same channel of the same image. If an
// image has an odd number of blocks, the imaginary part of its last plane is empty.
// With TALL a plane carries one block of twice its height, whose lower half is the imaginary part;
// see `twist`. Such a pair has one origin twice, and part 0 may be asked for any row of the block.
// With FOLDED the kernel has one row, and the rows of a block are consecutive runs of one image
// row. An image's blocks are numbered in the order (deep, down, across) and start `Steps` apart. A
// block of a volume is FFT_D planes, its slots, which fft/depth.cl transforms across. Otherwise
// FFT_D is 1.

#include "common/recompute.h"
#include "fft/butterflies.h"

#define BLOCKS (TALL ? 1 : 2)

typedef struct {
  int step_d, step_h, step_w;
} Steps;

// Two blocks of one channel, each given by its first output. A missing one lies past the batch.
typedef struct {
  Pixel origin[2];
  int channel, slot;
  Steps steps;
} Pair;

INLINE Pair pair_at(const Conv* conv, const Steps steps, const int number, const int channel,
                    const int slot) {
  const uint deep = VOLUME ? CEIL_DIV(conv->layer.out_planes, steps.step_d) : 1;
  const uint down = CEIL_DIV(conv->layer.out_height, steps.step_h);
  const uint across = CEIL_DIV(conv->layer.out_width, steps.step_w);
  const uint blocks = deep * down * across, pairs = CEIL_DIV(blocks, BLOCKS);
  const uint image = number / pairs, first = (number - image * pairs) * BLOCKS;
  Pair pair;
  pair.channel = channel;
  pair.slot = slot;
  pair.steps = steps;
  UNROLL
  for (int part = 0; part < 2; ++part) {
    const uint block = TALL ? first : first + part, line = block / across;
    const uint z = VOLUME ? line / down : 0, y = line - z * down, x = block - line * across;
    const int n = image * planes_per_output(conv) + z * steps.step_d;
    const bool exists = TALL || part == 0 || block < blocks;
    const Pixel origin = {exists ? n : output_planes(conv), y * steps.step_h, x * steps.step_w};
    pair.origin[part] = origin;
  }
  return pair;
}

// From a place in the plane to a place in the block.
#define BLOCK_ROW(part, row) ((row) + (TALL ? (part) * FFT_H : 0))
#define BLOCK_Y(part, row) (FOLDED ? 0 : BLOCK_ROW(part, row))
#define BLOCK_X(part, row, column) (FOLDED ? BLOCK_ROW(part, row) * FFT_W + (column) : (column))

// Whether a place of the plane is in a row of the input or of its border. If so, `index` is that of
// the row's column 0, and `x` is the place's column, which may lie in the padding.
INLINE bool locate_input(const Conv* conv, const Pair* pair, const int part, const int row,
                         const int column, int* index, int* x) {
  const Pixel origin = pair->origin[part];
  const int z = window_front(conv, origin.n) + pair->slot;
  const int y = window_top(conv, origin.y) + BLOCK_Y(part, row);
  *x = window_left(conv, origin.x) + BLOCK_X(part, row, column);
  *index = src_index(conv, image_of(conv, origin.n), pair->channel, src_row(conv, z, y), 0);
  return origin.n < output_planes(conv) && has_row(conv, z, y);
}

// The planes of input under one plane of output are its sources, numbered [channel][kernel plane].
#define SOURCES (CIN * KD)

INLINE real source_weight(const Conv* conv, const int filter, const uint source, const int tap) {
  return load_weight(conv, filter, source / KD, source % KD * KH * KW + tap);
}

#if PACKING
// The source `channel` of the filter `origin[0].n`, scaled so that the round trip has no gain.
INLINE realV load_taps(const Conv* conv, const Pair* pair, const int y, const int x) {
  if (y % DH || y / DH >= KH || x > (KW - 1) * DW) return 0.0f;
  real lanes[VEC];
  ROLLED
  for (int i = 0; i < VEC; ++i)
    lanes[i] =
        (x + i) % DW == 0 && (x + i) / DW < KW
            ? source_weight(conv, pair->origin[0].n, pair->channel, y / DH * KW + (x + i) / DW)
            : 0.0f;
  return LOAD(lanes) * (1.0f / ((real)FFT_D * FFT_H * FFT_W));
}

INLINE Complex load_element(const Conv* conv, const Pair* pair, const int row, const int column) {
  return complex_of(load_taps(conv, pair, BLOCK_Y(0, row), BLOCK_X(0, row, column)),
                    TALL ? load_taps(conv, pair, BLOCK_Y(1, row), BLOCK_X(1, row, column)) : 0.0f);
}
#else
INLINE Complex load_element(const Conv* conv, const Pair* pair, const int row, const int column) {
  realV parts[2];
  UNROLL
  for (int part = 0; part < 2; ++part) {
    int index, x;
    const bool exists = locate_input(conv, pair, part, row, column, &index, &x);
    parts[part] = exists ? load_columns(conv, index, x, 1) : 0.0f;
  }
  return complex_of(parts[0], parts[1]);
}
#endif

// How many outputs of one block lie at this place of the plane and after it in the same row.
INLINE int outputs_from(const Conv* conv, const Pair* pair, const int part, const int row,
                        const int column) {
  // Indexed by a `part` that is not compile-time, the pair would leave a GPU's registers.
  const Pixel first = pair->origin[0], second = pair->origin[1];
  const Pixel origin = {part ? second.n : first.n, part ? second.y : first.y,
                        part ? second.x : first.x};
  const int rows = min(pair->steps.step_h, conv->layer.out_height - origin.y);
  const int columns = min(pair->steps.step_w, conv->layer.out_width - origin.x);
  const bool in_volume = origin.n % planes_per_output(conv) + pair->slot < planes_per_output(conv);
  const bool exists = origin.n < output_planes(conv) && in_volume && BLOCK_Y(part, row) < rows;
  return exists ? columns - BLOCK_X(part, row, column) : 0;
}

INLINE int output_index(const Conv* conv, const Pair* pair, const int part, const int row,
                        const int column) {
  const Pixel origin = pair->origin[part];
  return dst_index(conv, origin.n + pair->slot, pair->channel, origin.y + BLOCK_Y(part, row),
                   origin.x + BLOCK_X(part, row, column));
}

// Recomputes the outputs at every `stride`-th place of the plane, from `first` on.
INLINE void recompute_elements(const Conv* conv, const Pair* pair, const int first,
                               const int stride) {
  UNROLL
  for (int part = 0; part < 2; ++part) {
    const Pixel origin = pair->origin[part];
    ROLLED
    for (int e = first; e < FFT_H * FFT_W; e += stride) {
      const int row = e / FFT_W, column = e % FFT_W;
      if (outputs_from(conv, pair, part, row, column) > 0)
        recompute_output(conv, origin.n + pair->slot, pair->channel, origin.y + BLOCK_Y(part, row),
                         origin.x + BLOCK_X(part, row, column));
    }
  }
}

// roots: FFT_H roots of unity, then FFT_W of them. With FOLDED, the real and then the imaginary
// parts of the twiddles that join the two axes into one long transform follow, each [row][column].
// With TALL, the factors of `twist` follow, one for each row.
#define ROOTS_H(roots) (roots)
#define ROOTS_W(roots) ((roots) + FFT_H)

INLINE Complex fold(const Complex z, global const real2* roots, const int row, const int column,
                    const bool inverse) {
  if (!FOLDED) return z;
  global const real* parts = (global const real*)(roots + FFT_H + FFT_W) + row * FFT_W + column;
  const Complex twiddle = complex_of(LOAD(parts), LOAD(parts + FFT_H * FFT_W));
  return inverse ? times_conjugate(z, twiddle) : times(z, twiddle);
}

// With x^FFT_H = i, a real polynomial modulo x^(2 FFT_H) + 1 is a complex one of half the length,
// and turning row k by exp(i pi k / (2 FFT_H)) makes its products cyclic. Rows that wrap change
// their sign, which is harmless: they are padding, or reach no output. With FOLDED each column
// needs a turn too, which is part of the twiddles of `fold`.
INLINE Complex twist(const Complex z, global const real2* roots, const int row,
                     const bool inverse) {
  if (!TALL) return z;
  const Complex factor = root_at(roots, FFT_H + FFT_W + FOLDED * FFT_H * FFT_W + row);
  return inverse ? times_conjugate(z, factor) : times(z, factor);
}
