// Writing reals to an array of any type. An integer that is too large for its type wraps.

#include "arrays/arrays.h"

// OpenCL C has no masked store, so a CPU takes the pieces that the bits of `count` give.
#if CPU
#define STORE_FIRST(type, values)                                                              \
  {                                                                                            \
    global type* to = (global type*)dst + index;                                               \
    type lanes[16];                                                                            \
    if (count >= VEC && job->stride == 1) {                                                    \
      STORE(values, to);                                                                       \
      return;                                                                                  \
    }                                                                                          \
    STORE(values, lanes);                                                                      \
    if (job->stride > 1) {                                                                     \
      ROLLED                                                                                   \
      for (int lane = 0; lane < min(count, VEC); ++lane) to[lane * job->stride] = lanes[lane]; \
      return;                                                                                  \
    }                                                                                          \
    if (VEC > 8 && (count & 8)) vstore8(vload8(0, lanes), 0, to);                              \
    if (VEC > 4 && (count & 4)) vstore4(vload4(0, lanes + (count & 8)), 0, to + (count & 8));  \
    if (count & 2) vstore2(vload2(0, lanes + (count & 12)), 0, to + (count & 12));             \
    if (count & 1) to[count - 1] = lanes[count - 1];                                           \
    return;                                                                                    \
  }
#else
#define STORE_FIRST(type, values)          \
  {                                        \
    ((global type*)dst)[index] = (values); \
    return;                                \
  }
#endif

// The first `count` lanes, or all if it is VEC or more, to outputs that lie `job->stride` apart.
SHARED void store_converted(const Job* job, global uchar* dst, const int index, const realV value,
                            const int count) {
  const int type = job->dst_type;
  if (type == REAL_TYPE) STORE_FIRST(real, value)
  if (type == TYPE_F32) STORE_FIRST(float, CONVERT(float, value))
  VECTOR(MASK) whole = CONVERT(MASK, job->rounds ? rint(value) : value);
  if (type == TYPE_BOOL) whole = whole != 0 ? (VECTOR(MASK))1 : (VECTOR(MASK))0;
  if (type == TYPE_U16 || type == TYPE_S16) STORE_FIRST(ushort, CONVERT(ushort, whole))
  if (type == TYPE_U32 || type == TYPE_S32) STORE_FIRST(uint, CONVERT(uint, whole))
  if (type == TYPE_U64 || type == TYPE_S64) STORE_FIRST(long, CONVERT(long, whole))
  STORE_FIRST(uchar, CONVERT(uchar, whole))
}

// The first `count` elements of some neighbouring vectors, whose number is compile-time and at
// most 4. The job's stride must be 1. The output `ahead` elements on is prefetched.
INLINE void store_run(const Job* job, global uchar* dst, const int index, const realV* values,
                      const int vectors, const int count, const long ahead) {
  const bool whole = count >= vectors * VEC;
  if (whole && job->dst_type == REAL_TYPE) {
    UNROLL
    for (int i = 0; i < 4; ++i) {
      if (i >= vectors) continue;
      if (i * sizeof(realV) % LINE_BYTES == 0)
        PREFETCH((global real*)dst + index + i * VEC + ahead);
      STORE(values[i], (global real*)dst + index + i * VEC);
    }
  } else if (DOUBLES && whole && job->dst_type == TYPE_F32) {
    PREFETCH((global float*)dst + index + ahead);
    UNROLL
    for (int i = 0; i < 4; ++i)
      if (i < vectors) STORE(CONVERT(float, values[i]), (global float*)dst + index + i * VEC);
  } else {
    UNROLL
    for (int i = 0; i < 4; ++i)
      if (i < vectors && count > i * VEC)
        store_converted(job, dst, index + i * VEC, values[i], count - i * VEC);
  }
}

#if CPU
// `count` vectors to reals that lie `step` apart. They move as integers, of which a core can store
// more at once.
INLINE void scatter(global const realV* values, global real* dst, const long step, const int count,
                    const long ahead) {
  typedef MASK __attribute__((may_alias)) Bits;
  global const Bits* from = (global const Bits*)values;
  global Bits* to = (global Bits*)dst;
  ROLLED
  for (int i = 0; i < count; ++i, from += VEC, to += VEC * step) {
    PREFETCH(to + ahead * step);
    if (step > 2) PREFETCH(to + (ahead + VEC / 2) * step);
    UNROLL
    for (int lane = 0; lane < VEC; ++lane) to[lane * step] = from[lane];
  }
}
#endif
