// Packs the weights on a CPU as common/pack.cl does, into [panel][depth][width] reals.
//
// A row's place is its depth in the panel.

#include "multiply/cpu_weights.h"

PACKING_KERNEL void pack_weights(PACKING_PARAMETERS) {
  const Piece piece = own_piece(panels, CEIL_DIV(depth, block), across);
  const int begin = piece.block * block, end = min(begin + block, depth);
  const int vectors = CEIL_DIV(width, VEC);
  for (int j = 0; j < vectors; ++j) {
    Reader reader;
    open_reader(&reader, weights, size, filters, (long)piece.panel * vectors + j);
    global real* column = packed + (long)piece.panel * depth * width + j * VEC;
    const int count = width - j * VEC;
    for (int k = begin; k < end; ++k) {
      const realV value = read_weights(&reader, rows[k].x);
      global real* to = column + (long)rows[k].y * width;
      if (count >= VEC) {
        PREFETCH(to + VEC);
        STORE(value, to);
      } else {
        real lanes[VEC];
        STORE(value, lanes);
        ROLLED
        for (int i = 0; i < count; ++i) to[i] = lanes[i];
      }
    }
  }
}
