// Writing reals to an array of any type. An integer that is too large for its type wraps.

#include "arrays/arrays.h"

// OpenCL C has no masked store, so a CPU takes the pieces that the bits of `count` give.
#if CPU
#define STORE_FIRST(type, values)                                                             \
  {                                                                                           \
    global type* to = (global type*)dst + index;                                              \
    type lanes[16];                                                                           \
    if (count >= VEC) {                                                                       \
      STORE(values, to);                                                                      \
      return;                                                                                 \
    }                                                                                         \
    STORE(values, lanes);                                                                     \
    if (VEC > 8 && (count & 8)) vstore8(vload8(0, lanes), 0, to);                             \
    if (VEC > 4 && (count & 4)) vstore4(vload4(0, lanes + (count & 8)), 0, to + (count & 8)); \
    if (count & 2) vstore2(vload2(0, lanes + (count & 12)), 0, to + (count & 12));            \
    if (count & 1) to[count - 1] = lanes[count - 1];                                          \
    return;                                                                                   \
  }
#else
#define STORE_FIRST(type, values)          \
  {                                        \
    ((global type*)dst)[index] = (values); \
    return;                                \
  }
#endif

SHARED void store_converted(const Job* job, global uchar* dst, const int index, const realV value,
                            const int count) {
  const int type = job->dst_type;
  if (type == REAL_TYPE) STORE_FIRST(real, value)
  if (type == F32) STORE_FIRST(float, CONVERT(float, value))
  VECTOR(MASK) whole = CONVERT(MASK, job->rounds ? rint(value) : value);
  if (type == BOOL) whole = whole != 0 ? (VECTOR(MASK))1 : (VECTOR(MASK))0;
  if (type == U16 || type == S16) STORE_FIRST(ushort, CONVERT(ushort, whole))
  if (type == U32 || type == S32) STORE_FIRST(uint, CONVERT(uint, whole))
  if (type == U64 || type == S64) STORE_FIRST(long, CONVERT(long, whole))
  STORE_FIRST(uchar, CONVERT(uchar, whole))
}

// The first `count` lanes, or all if it is VEC or more.
INLINE void store_vector(const Job* job, global uchar* dst, const int index, const realV value,
                         const int count) {
  if (job->dst_type == REAL_TYPE && count >= VEC)
    STORE(value, (global real*)dst + index);
  else
    store_converted(job, dst, index, value, count);
}

// The first `count` elements of some neighbouring vectors, whose number is compile-time and at
// most 4.
INLINE void store_run(const Job* job, global uchar* dst, const int index, const realV* values,
                      const int vectors, const int count, const long ahead) {
  const bool plain = job->dst_type == REAL_TYPE && count >= vectors * VEC;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i >= vectors) continue;
    if (plain) {
      PREFETCH((global real*)dst + index + i * VEC + ahead);
      STORE(values[i], (global real*)dst + index + i * VEC);
    } else if (count > i * VEC) {
      store_converted(job, dst, index + i * VEC, values[i], count - i * VEC);
    }
  }
}
