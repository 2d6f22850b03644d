// From VEC columns of VEC rows to the rows as lanes, and back.

#include "common/transpose.h"
#include "fft/butterflies.h"

// Transposes VEC complex vectors: the real parts, and then the imaginary.
INLINE void transpose_square(global Complex* to, global const Complex* from) {
  ROLLED
  for (int part = 0; part < 2; ++part) {
    realV v[VEC];
    UNROLL
    for (int i = 0; i < VEC; ++i) v[i] = ((global const realV*)from)[2 * i + part];
    interleave(v, VEC);
    UNROLL
    for (int i = 0; i < VEC; ++i) ((global realV*)to)[2 * i + part] = v[i];
  }
}
