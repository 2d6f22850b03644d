// Packs the weights into words for dots/instructions.h; one work-item packs a whole panel.
//
// packed: [panel][words + 2][width]. The last two rows are for integers: the sum of each filter's
// elements, and the offset that they still have. That is 0 for PAIRS, which have room to lose it,
// while bytes only get the sign that the instruction takes. If CROSSED, that row has the sum of
// dots/crossed.h's w0 w1. A row's place counts elements, and all others are zero.

#include "dots/instructions.h"
#include "multiply/cpu_weights.h"

PACKING_KERNEL void pack_weights(PACKING_PARAMETERS, const int words) {
  const long panel = get_global_id(0), vectors = width / VEC;
  global uintV* own = (global uintV*)packed + panel * (words + 2) * vectors;
  for (long i = 0; i < (words + 2) * vectors; ++i) own[i] = 0;
  for (int j = 0; j < vectors; ++j) {
    Reader reader;
    open_reader(&reader, weights, size, filters, panel * vectors + j);
    const int moved = (DOT == UNSIGNED_BYTES ? 128 : 0) - (SRC_TYPE == U8 ? 128 : 0);
    const intV offset = OF_BYTES ? LOAD(reader.starts + VEC) + moved : 0;
    uintV sum = 0;
    for (int k = 0; k < depth; ++k) {
      const realV value = read_weights(&reader, rows[k].x);
      const uintV element = DOT == BFLOATS ? REINTERPRET(uint, value) >> 16
                                           : REINTERPRET(uint, CONVERT(int, value) + offset);
      const uint place = rows[k].y;
      sum += element;
      own[place / PER_WORD * vectors + j] |= (element & ELEMENT_MASK)
                                             << place % PER_WORD * ELEMENT_BITS;
    }
    own[words * vectors + j] = sum;
    intV last = offset;
#if CROSSED
    for (long k = 0; k + 1 < words; k += 2)
      last = dot_words(last, own[k * vectors + j], own[(k + 1) * vectors + j]);
#endif
    own[(words + 1) * vectors + j] = REINTERPRET(uint, last);
  }
}
