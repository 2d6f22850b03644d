// One dot product, for the host to check. data: [sums, x, w][VEC] words.

#include "dots/instructions.h"

kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatV))) void probe(
    global uintV* data) {
  uintV x = data[1];
#if DOT == BFLOATS  // rounding must give the same words back
  x = rounded_words(REINTERPRET(float, CONVERT(uint, REINTERPRET(ushort, x.lo)) << 16),
                    REINTERPRET(float, CONVERT(uint, REINTERPRET(ushort, x.hi)) << 16));
#endif
  *(global dotV*)data = dot_words(*(global dotV*)data, x, data[2]);
}
