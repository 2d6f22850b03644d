// Loads and stores of any element type, as floats, and the sharing out of a launch's items.
//
// `type` is known at compile time. On a GPU the host picks VEC > 1 only for aligned vectors.

#include "common/vector.h"

#define FLOAT32 0
#define FLOAT16 1
#define UINT8 2
#define INT8 3
#define INT32 4  // only ever loaded
#define BFLOAT16 5

#if CPU
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatV)))
#define LOAD_AS(type, from, index) LOAD((global const type*)(from) + (index))
#define STORE_AS(type, value, to, index) STORE(value, (global type*)(to) + (index))
#else
#define KERNEL kernel
#define LOAD_AS(type, from, index) \
  (*(global const VECTOR(type)*)((global const type*)(from) + (index)))
#define STORE_AS(type, value, to, index) \
  (*(global VECTOR(type)*)((global type*)(to) + (index)) = (value))
#endif

INLINE float load_one(global const void* from, const int type, const int index) {
  if (type == BFLOAT16) return as_float((uint)((global const ushort*)from)[index] << 16);
  return type == FLOAT32   ? ((global const float*)from)[index]
         : type == FLOAT16 ? vload_half(index, (global const half*)from)
         : type == UINT8   ? ((global const uchar*)from)[index]
         : type == INT8    ? ((global const char*)from)[index]
                           : ((global const int*)from)[index];
}

// NVIDIA's compiler moves halves one at a time, and at most four lanes of any other type. So a GPU
// moves 16-bit elements as the words that hold them.
#define MOVES_WORDS (!CPU && VEC >= 4)
#if VEC == 8
typedef uint4 Words;
#else
typedef uint2 Words;
#endif

INLINE floatV load_run(global const void* from, const int type, const int index) {
  if (type == FLOAT32) return LOAD_AS(float, from, index);
#if MOVES_WORDS
  if (type == FLOAT16 || type == BFLOAT16) {
    const Words words = *(global const Words*)((global const ushort*)from + index);
    if (type == FLOAT16) return LOAD_HALVES(0, (private const half*)&words);
    uintV bits = 0;
    bits.even = words << 16;
    bits.odd = words & 0xffff0000u;
    return REINTERPRET(float, bits);
  }
#endif
  if (type == FLOAT16) return LOAD_HALVES(0, (global const half*)from + index);
  if (type == BFLOAT16)
    return REINTERPRET(float, CONVERT(uint, LOAD_AS(ushort, from, index)) << 16);
  if (type == UINT8) return CONVERT(float, CONVERT(int, LOAD_AS(uchar, from, index)));
  if (type == INT8) return CONVERT(float, CONVERT(int, LOAD_AS(char, from, index)));
  return CONVERT(float, LOAD_AS(int, from, index));
}

// Values that go to an 8-bit type are whole and within its range.
INLINE void store_one(global void* to, const int type, const int index, const float value) {
  if (type == FLOAT32)
    ((global float*)to)[index] = value;
  else if (type == FLOAT16)
    vstore_half_rte(value, index, (global half*)to);
  else if (type == BFLOAT16)
    ((global ushort*)to)[index] = ROUND_TO_BFLOAT16(as_uint(value));
  else
    ((global uchar*)to)[index] = (int)value;
}

INLINE void store_run(global void* to, const int type, const int index, const floatV value) {
#if MOVES_WORDS
  if (type == FLOAT16 || type == BFLOAT16) {
    const uintV bits = ROUND_TO_BFLOAT16(REINTERPRET(uint, value));
    Words words = bits.even | bits.odd << 16;
    if (type == FLOAT16) STORE_HALVES(value, 0, (private half*)&words);
    *(global Words*)((global ushort*)to + index) = words;
    return;
  }
#endif
  if (type == FLOAT32)
    STORE_AS(float, value, to, index);
  else if (type == FLOAT16)
    STORE_HALVES(value, 0, (global half*)to + index);
  else if (type == BFLOAT16)
    STORE_AS(ushort, CONVERT(ushort, ROUND_TO_BFLOAT16(REINTERPRET(uint, value))), to, index);
  else
    STORE_AS(uchar, CONVERT(uchar, CONVERT(int, value)), to, index);
}

// A CPU's work-item takes a stretch of the items, and a GPU's takes one.
INLINE Share items_of_work_item(const int count) {
  if (CPU) return own_share(count, 0);
  const Share one = {get_global_id(0), min((int)get_global_id(0) + 1, count)};
  return one;
}

// A row is at least VEC long. Its last vector overlaps the one before, so none is partial.
INLINE int first_column(const int vector, const int columns) {
  return CPU ? min(vector * VEC, columns - VEC) : vector * VEC;
}

// OpenCL lets a quotient be 2.5 units in the last place off, so that floor(6 / 3) could be 1. A CPU
// rounds correctly. Elsewhere the remainder, which fma gives exactly, corrects the quotient and
// then decides between it and its neighbour.
INLINE floatV divide(const floatV a, const floatV b) {
  const floatV rough = a / b;
  if (CPU) return rough;
  const floatV refined = rough + fma(-rough, b, a) / b, left_over = fma(-refined, b, a);
  const intV step = (REINTERPRET(int, left_over) ^ REINTERPRET(int, a)) >> 31 | 1;
  const floatV neighbour = REINTERPRET(float, REINTERPRET(int, refined) + step);
  const floatV best = fabs(fma(-neighbour, b, a)) < fabs(left_over) ? neighbour : refined;
  return isfinite(refined) & (rough != 0.0f) ? best : rough;
}

// These pass NaN on, which fmax and fmin would drop.
INLINE floatV larger(const floatV a, const floatV b) { return (a > b) | (a != a) ? a : b; }
INLINE floatV smaller(const floatV a, const floatV b) { return (a < b) | (a != a) ? a : b; }
