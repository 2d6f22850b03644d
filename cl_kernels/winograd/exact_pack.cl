// Winograd's filter transform in 16-bit integers, into the panels of winograd/exact.cl.
//
// `depth` counts channels, in whole chunks of `block`, and each has KH * KW rows. They are read
// STAGED at a time. A row's place is `channel * KH * KW + tap`, counting from the first of those.

#include "dots/instructions.h"
#include "multiply/cpu_weights.h"

#define TAPS (KH * KW)
#define POINTS (POINTS_H * POINTS_W)
#define STAGED 16
typedef WIDE(short) shortsV;

constant short filter_h[] = {FILTER_H}, filter_w[] = {FILTER_W};

// Row `i` of the points of the two channels whose taps are at `staged`, a word for each filter.
INLINE void transform_pair(shortsV points[POINTS_W], const intV* staged, const int i) {
  UNROLL
  for (int j = 0; j < POINTS_W; ++j) points[j] = 0;
  UNROLL
  for (int kx = 0; kx < KW; ++kx) {
    shortsV column = 0;
    UNROLL
    for (int ky = 0; ky < KH; ++ky) {
      const intV* tap = staged + ky * KW + kx;
      column +=
          filter_h[i * KH + ky] * __builtin_astype(tap[0] & 0xffff | tap[TAPS] << 16, shortsV);
    }
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) points[j] += filter_w[j * KW + kx] * column;
  }
}

PACKING_KERNEL void pack_weights(PACKING_PARAMETERS) {
  const int chunks = depth / block, words = block / 2, vectors = width / VEC;
  const Piece piece = own_piece(panels, chunks, across);
  const long point = (words + 1) * vectors;
  global uintV* own =
      (global uintV*)packed + ((long)piece.panel * chunks + piece.block) * POINTS * point;
  for (int v = 0; v < vectors; ++v, ++own) {
    Reader reader;
    open_reader(&reader, weights, size, filters, (long)piece.panel * vectors + v);
    global const int2* row = rows + (long)piece.block * block * TAPS;
    intV staged[STAGED * TAPS], own_products[POINTS];
    for (int p = 0; p < POINTS; ++p) own_products[p] = 0;
    for (int first = 0; first < block; first += STAGED) {
      for (int k = 0; k < STAGED * TAPS; ++k, ++row)
        staged[row->y] = CONVERT(int, read_weights(&reader, row->x));
      ROLLED
      for (int i = 0; i < POINTS_H; ++i) {
        ROLLED
        for (int c = 0; c < STAGED; c += 4) {
          shortsV w0[POINTS_W], w1[POINTS_W];
          transform_pair(w0, staged + c * TAPS, i);
          transform_pair(w1, staged + (c + 2) * TAPS, i);
          UNROLL
          for (int j = 0; j < POINTS_W; ++j) {
            const int p = i * POINTS_W + j;
            global uintV* to = own + p * point + (first + c) / 2 * vectors;
            const uintV words0 = __builtin_astype(w0[j], uintV);
            const uintV words1 = __builtin_astype(w1[j], uintV);
            to[0] = words0, to[vectors] = words1;
            own_products[p] = dot_words(own_products[p], words0, words1);
          }
        }
      }
    }
    for (int p = 0; p < POINTS; ++p)
      own[p * point + words * vectors] = REINTERPRET(uint, own_products[p]);
  }
}
