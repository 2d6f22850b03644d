// One pass of a reduction of [outer][count][inner] over its middle axis.
//
// Each outer index has `span` elements, cut into pieces of `length`. A piece is read as rows of
// `width`, a multiple of `inner`, and an item folds a vector of its columns by FOLD.
// dst: [outer][piece][width], which a further pass reduces unless that is [outer][inner].
// With ACROSS, `inner` is 1 and a row is one vector, whose lanes are folded too: [outer][piece].
// TERM is what is folded; two of its forms subtract centres: [outer][inner], in floats.

#include "network/elements.h"

#define SUM 0
#define MAXIMUM 1
#define MINIMUM 2

#define PLAIN 0
#define SQUARED 1
#define EXPONENTIAL 2

#define NEUTRAL (FOLD == SUM ? 0.0f : FOLD == MAXIMUM ? -INFINITY : INFINITY)

typedef struct {
  uint items, span, length, pieces, width, inner;
  float divisor;
} Pass;

INLINE floatV term(const floatV x, const floatV centre) {
  return TERM == PLAIN ? x : TERM == SQUARED ? (x - centre) * (x - centre) : exp(x - centre);
}

INLINE floatV fold(const floatV a, const floatV b) {
  return FOLD == SUM ? a + b : FOLD == MAXIMUM ? larger(a, b) : smaller(a, b);
}

KERNEL void reduce(global void* restrict dst, global const void* restrict src,
                   global const float* restrict centres, const Pass pass) {
  const uint vectors = CEIL_DIV(pass.width, VEC);
  const Share share = items_of_work_item(pass.items);
  for (int item = share.begin; item < share.end; ++item) {
    const uint row = item / vectors, outer = row / pass.pieces,
               start = row % pass.pieces * pass.length;
    const uint column = first_column(item % vectors, pass.width), base = outer * pass.span;
    const uint end = min(start + pass.length, pass.span);
    float lanes[VEC];
    floatV centre = 0.0f, total = NEUTRAL;
    if (TERM != PLAIN && ACROSS) {
      centre = centres[outer];
    } else if (TERM != PLAIN && pass.width == pass.inner) {
      centre = load_run(centres, FLOAT32, outer * pass.inner + column);
    } else if (TERM != PLAIN) {
      for (int i = 0; i < VEC; ++i)
        lanes[i] = centres[outer * pass.inner + (column + i) % pass.inner];
      centre = LOAD(lanes);
    }
    uint at = start + column;
    for (; at + VEC <= end; at += pass.width)
      total = fold(total, term(load_run(src, SRC_TYPE, base + at), centre));
    if (VEC > 1 && at < end) {
      for (int i = 0; i < VEC; ++i) lanes[i] = load_one(src, SRC_TYPE, base + min(at + i, end - 1));
      total = LANES < (int)(end - at) ? fold(total, term(LOAD(lanes), centre)) : total;
    }
#if ACROSS
    UNROLL
    for (int apart = VEC / 2; apart; apart /= 2)
      total = fold(total, shuffle(total, REINTERPRET(uint, LANES ^ apart)));
    store_one(dst, DST_TYPE, row, divide(total, pass.divisor).s0);
#else
    store_run(dst, DST_TYPE, row * pass.width + column, divide(total, pass.divisor));
#endif
  }
}
