// One dot product, for the host to check. data: [sums, x, w][VEC] words.

#include "dots/instructions.h"

kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatV))) void probe(
    global uintV* data) {
  *(global dotV*)data = dot_words(*(global dotV*)data, data[1], data[2]);
}
