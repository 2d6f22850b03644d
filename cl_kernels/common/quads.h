// Transposes for CPUs with 8 or 16 lanes: first within quads of lanes, and then by whole quads.
// Each such shuffle is one instruction on x86. They are spelt lane by lane, because LLVM takes up
// to three for a vector that is joined from `.even` and the like.

#include "common/vector.h"

#define BY_QUADS (CPU && VEC >= 8)

#if BY_QUADS
#if VEC == 8
#define EVEN_IN_QUADS(a, b) (sumV)(a.s0, a.s2, b.s0, b.s2, a.s4, a.s6, b.s4, b.s6)
#define ODD_IN_QUADS(a, b) (sumV)(a.s1, a.s3, b.s1, b.s3, a.s5, a.s7, b.s5, b.s7)
#define EVEN_QUADS(a, b) (sumV)(a.s0, a.s1, a.s2, a.s3, b.s0, b.s1, b.s2, b.s3)
#define ODD_QUADS(a, b) (sumV)(a.s4, a.s5, a.s6, a.s7, b.s4, b.s5, b.s6, b.s7)
#define FIRST_EIGHTS(a, b) a
#else
#define EVEN_IN_QUADS(a, b)                                                                        \
  (sumV)(a.s0, a.s2, b.s0, b.s2, a.s4, a.s6, b.s4, b.s6, a.s8, a.sa, b.s8, b.sa, a.sc, a.se, b.sc, \
         b.se)
#define ODD_IN_QUADS(a, b)                                                                         \
  (sumV)(a.s1, a.s3, b.s1, b.s3, a.s5, a.s7, b.s5, b.s7, a.s9, a.sb, b.s9, b.sb, a.sd, a.sf, b.sd, \
         b.sf)
#define EVEN_QUADS(a, b)                                                                           \
  (sumV)(a.s0, a.s1, a.s2, a.s3, a.s8, a.s9, a.sa, a.sb, b.s0, b.s1, b.s2, b.s3, b.s8, b.s9, b.sa, \
         b.sb)
#define ODD_QUADS(a, b)                                                                            \
  (sumV)(a.s4, a.s5, a.s6, a.s7, a.sc, a.sd, a.se, a.sf, b.s4, b.s5, b.s6, b.s7, b.sc, b.sd, b.se, \
         b.sf)
#define FIRST_EIGHTS(a, b)                                                                         \
  (sumV)(a.s0, a.s1, a.s2, a.s3, a.s4, a.s5, a.s6, a.s7, b.s0, b.s1, b.s2, b.s3, b.s4, b.s5, b.s6, \
         b.s7)
#endif

// With `count` equal to VEC, this is the square transpose.
INLINE void transpose_by_quads(sumV* v, const int count) {
  UNROLL
  for (int pass = 1; pass < VEC; pass *= 2) {
    if (pass >= count) continue;
    sumV next[VEC];
    UNROLL
    for (int i = 0; i < VEC / 2; ++i) {
      if (i >= count / 2) continue;
      const sumV a = v[2 * i], b = v[2 * i + 1];
      next[i] = pass < 4 ? EVEN_IN_QUADS(a, b) : EVEN_QUADS(a, b);
      next[i + count / 2] = pass < 4 ? ODD_IN_QUADS(a, b) : ODD_QUADS(a, b);
    }
    UNROLL
    for (int i = 0; i < VEC; ++i)
      if (i < count) v[i] = next[i];
  }
}

// The first eight columns of VEC rows, a vector for each. `row` is an expression in `c` that loads
// one. Sixteen lanes hold two rows, four apart, which is how the quads come out in order.
#define LOAD_EIGHT_COLUMNS(columns, row)       \
  {                                            \
    UNROLL                                     \
    for (int i_ = 0; i_ < 8; ++i_) {           \
      long c = VEC == 16 ? i_ + (i_ & 4) : i_; \
      const sumV a_ = (row);                   \
      c += VEC == 16 ? 4 : 0;                  \
      const sumV b_ = (row);                   \
      (columns)[i_] = FIRST_EIGHTS(a_, b_);    \
    }                                          \
    transpose_by_quads(columns, 8);            \
  }
#endif
