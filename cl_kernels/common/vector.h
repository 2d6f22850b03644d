// Vectors of VEC lanes (1, 2, 4, 8 or 16), so that one source serves every SIMD width.
//
// CPU is 1 where a work-item is a whole thread that should loop over much work, and 0 where many
// small work-items run side by side. DOUBLES is 1 where `real`, the type of all arithmetic, is
// double and not float.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define FLATTEN  // see common/arm.h
// Mesa has Clang make SPIR-V without optimizing, and inlines every function itself. If Clang does
// that first, it turns a struct's first member into a cast, and Mesa keeps the struct in memory.
#if !CPU && defined(__NO_INLINE__) && (defined(__SPIR64__) || defined(__SPIRV64__))
#define MESA 1
#define INLINE static inline
#else
#define MESA 0
#define INLINE static inline __attribute__((always_inline)) FLATTEN
#endif
#define OUTLINED static __attribute__((noinline)) FLATTEN
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
// A GPU must unroll and inline to keep arrays in registers. On a CPU, memory is nearly as good for
// all but the innermost loops, and the smaller code compiles many times faster.
#if CPU
#define UNROLL_ON_GPU ROLLED
#define SELDOM static __attribute__((noinline, cold)) FLATTEN
#else
#define UNROLL_ON_GPU UNROLL
#define SELDOM INLINE
#endif

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

#if VEC == 1
#define VECTOR(type) type
#define LOAD(pointer) (*(pointer))
#define STORE(value, pointer) (*(pointer) = (value))
#define LOAD_HALVES vload_half
#define STORE_HALVES vstore_half_rte
#define LANES 0
#define ALL(truth) (truth)
#else
#define VECTOR(type) JOIN(type, VEC)
#define LOAD(pointer) JOIN(vload, VEC)(0, pointer)
#define STORE(value, pointer) JOIN(vstore, VEC)(value, 0, pointer)
#define LOAD_HALVES JOIN(vload_half, VEC)
#define STORE_HALVES JOIN(JOIN(vstore_half, VEC), _rte)
#define ALL all
#define LANES JOIN(LANES_, VEC)
#define LANES_2 ((int2)(0, 1))
#define LANES_4 ((int4)(0, 1, 2, 3))
#define LANES_8 ((int8)(LANES_4, LANES_4 + 4))
#define LANES_16 ((int16)(LANES_8, LANES_8 + 8))
#endif
#define CONVERT(type, value) JOIN(convert_, VECTOR(type))(value)
#define REINTERPRET(type, value) JOIN(as_, VECTOR(type))(value)

#include "common/arm.h"

// MASK is the integer type of a real's size, which is what chooses between vectors of reals.
#if DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#define MASK long
#define LITERAL(number) number
#else
#define REAL float
#define MASK int
#define LITERAL(number) JOIN(number, f)
#endif

typedef REAL real;
typedef JOIN(REAL, 4) real4;
typedef VECTOR(REAL) realV;
typedef VECTOR(float) floatV;
typedef VECTOR(int) intV;
typedef VECTOR(uint) uintV;

// Asks for the cache line at `pointer` to be brought as near as the second-level cache.
// The host defines HAS_PREFETCH_BUILTIN for the compilers where that is known to work.
#if CPU && defined(HAS_PREFETCH_BUILTIN)
#define PREFETCH(pointer) __builtin_prefetch((const void*)(size_t)(pointer), 0, 2)
#else
#define PREFETCH(pointer)
#endif
#define LINE_BYTES 64

// Rounds a float's bits to the nearest BF16, and a tie to even. A NaN's low bits must not carry
// into its sign.
#define ROUND_TO_BFLOAT16(bits)                                                                   \
  (((bits & INT_MAX) > as_uint(INFINITY) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> \
   16)

// `probe` is a sum of values, which is not finite if any of them is not. Do not test with
// `value * 0`: Mesa's compilers fold that to zero.
INLINE bool saw_non_finite(const realV probe) { return !ALL(isfinite(probe)); }

// A range of indices that one work-item, or one of its blocks, is to handle.
typedef struct {
  int begin, end;
} Share;

// One of `parts` parts of a range, which differ in length by at most 1.
INLINE Share part_of(const Share whole, const uint part, const uint parts) {
  const uint count = whole.end - whole.begin, each = count / parts, extra = count % parts;
  const int begin = whole.begin + part * each + min(part, extra);
  const Share share = {begin, begin + each + (part < extra)};
  return share;
}

// A launch that would take seconds is cut into SLICES launches along dimension 0, each with its
// global offset. These two give a work-group's place in the uncut launch; `get_group_id` is only
// for its own scratch. `group_count` is for kernels whose work-groups share out the work.
#ifndef SLICES
#define SLICES 1
#endif
INLINE uint group_index(void) {
  return SLICES > 1 ? get_global_id(0) / get_local_size(0) : get_group_id(0);
}
INLINE uint group_count(void) { return get_num_groups(0) * SLICES; }

// The part of `count` things that falls to this work-item along one dimension of the launch.
INLINE Share own_share(const int count, const int dimension) {
  const Share whole = {0, count};
  return part_of(whole, get_global_id(dimension),
                 get_global_size(dimension) * (dimension ? 1 : SLICES));
}
