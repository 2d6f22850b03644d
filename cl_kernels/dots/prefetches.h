// The tiles that use a piece of the weights share out the prefetches of the next piece. To fetch it
// in the first few of them would ask more of main memory than it can give.

#include "common/vector.h"

typedef struct {
  global const uchar* next;
  long stride;
} Prefetches;

// Those of the `turn`-th of `turns` tiles, each of whose `steps` reads so many `vectors`.
INLINE Prefetches prefetches_of(global const void* piece, const uint vectors, const int steps,
                                const int turn, const uint turns) {
  const long stride = min(CEIL_DIV(vectors * (uint)sizeof(uintV), turns), (uint)LINE_BYTES);
  const Prefetches own = {(global const uchar*)piece + turn * stride * steps, stride};
  return own;
}

INLINE void prefetch_next(Prefetches* own) {
  PREFETCH(own->next);
  own->next += own->stride;
}
