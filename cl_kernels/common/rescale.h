// The epilogue of an 8-bit convolution in a graph, in place of common/epilogue.h. It works in
// floats, as ONNX defines quantization. problem/rescaling.py describes the steps.
//
// bias: a `Rescaling`, then a row of scales and a row of shifts, each with an entry per channel.
// A DST_TYPE of S32 stands for the bits of floats. ROUNDS_TWICE is 1 if the result is also rounded
// before the RESIDUAL is added, and HAS_TABLE if the last step is a table.

#include "common/activation.h"
#include "common/sums.h"

#define REQUANTIZED (DST_TYPE != S32)
#define CHEAP_EPILOGUE (CHEAP_ACTIVATION && !HAS_TABLE)
#define ROUNDER 0x1.8p23f  // adding this rounds a float, and leaves the integer in the low bits

typedef struct {
  float first_low, first_high;       // the bounds of the first of two roundings
  float gain, residual_gain, shift;  // of the sum with an 8-bit residual
  float a, b, steps_per_unit;        // the activation's parameters, and its result's factor
  float low, high;                   // the bounds of the last rounding
  int zero;
  // For dots/fours.h: the zero point in each half of a word, and the lowest result in each byte.
  uint unsigned_zeros, unsigned_lows, padding[3];
  uchar table[256];          // indexed by a result's bits
  uchar table_changes[256];  // each entry XOR the one 16 before it in its half of the table
} Rescaling;

typedef struct {
  floatV scale, shift;
} Channels;

INLINE global const Rescaling* rescaling_of(const Conv* conv) {
  return (global const Rescaling*)conv->bias;
}
INLINE global const float* scales_of(const Conv* conv) {
  return (global const float*)(rescaling_of(conv) + 1);
}
INLINE global const float* shifts_of(const Conv* conv) {
  return scales_of(conv) + GROUPS * WHOLE_COUT + 16;
}

INLINE Channels channels_with(const Conv* conv, const floatV scale, const floatV shift) {
#if COMPUTED_QUANTIZATION
  const Channels channels = {conv->src_scale * scale, shift};
#else
  const Channels channels = {scale, shift};
#endif
  return channels;
}

INLINE floatV row_from(const Conv* conv, global const float* row, const int c) {
  if (STACK == 1 || WHOLE_COUT % VEC == 0) return LOAD(row + WHOLE_CHANNEL(c));
  float lanes[VEC];
  UNROLL
  for (uint i = 0; i < VEC; ++i) lanes[i] = row[WHOLE_CHANNEL(min(c + i, DST_CHANNELS - 1u))];
  return LOAD(lanes);
}

// For lanes that run across channels, from channel `c` on.
INLINE Channels channels_from(const Conv* conv, const int c) {
  return channels_with(conv, row_from(conv, scales_of(conv), c),
                       row_from(conv, shifts_of(conv), c));
}

// For lanes that all belong to channel `c`.
INLINE Channels channel_alone(const Conv* conv, const int c) {
  return channels_with(conv, scales_of(conv)[WHOLE_CHANNEL(c)], shifts_of(conv)[WHOLE_CHANNEL(c)]);
}

// NaN becomes `low`, as in ONNX Runtime.
INLINE floatV clamped(const floatV x, const floatV low, const floatV high) {
  const floatV raised = x > low ? x : low;
  return raised < high ? raised : high;
}

// A float result has the bits of separate operators, as the next layer may round it to 8 bits.
INLINE floatV rounded_product_plus(const floatV a, const floatV b, const floatV c) {
#pragma OPENCL FP_CONTRACT OFF
  return a * b + c;
}

// The steps before the residual.
INLINE floatV rescaled(const Conv* conv, const intV sum, const Channels channels) {
  global const Rescaling* r = rescaling_of(conv);
  if (!REQUANTIZED)
    return rounded_product_plus(CONVERT(float, sum), channels.scale, channels.shift);
  const floatV steps = CONVERT(float, sum) * channels.scale + channels.shift;
  return ROUNDS_TWICE ? rint(clamped(steps, r->first_low, r->first_high)) : steps;
}

INLINE floatV plus_residual(const Conv* conv, const floatV value, const floatV residual) {
  global const Rescaling* r = rescaling_of(conv);
  if (!REQUANTIZED) return value + residual;
  const floatV other = residual * r->residual_gain + r->shift;
  return value * r->gain + other;
}

// What the last rounding is applied to.
INLINE floatV activated(const Conv* conv, const floatV value) {
  global const Rescaling* r = rescaling_of(conv);
  if (ACTIVATION == IDENTITY) return value;
  const floatV result = activate(value, r->a, r->b);
  return REQUANTIZED ? result * r->steps_per_unit : result;
}

#if CPU && VEC == 16 && (defined(__AVX512F__) || defined(HAS_INTRINSICS))
// AVX-512's choice among the 32 words of two vectors. The host defines HAS_INTRINSICS for a
// compiler that is known to take those of LLVM.
#ifdef HAS_INTRINSICS
int16 permuted(int16 low, int16 indices, int16 high) __asm("llvm.x86.avx512.vpermi2var.d.512");
#else
INLINE int16 permuted(const int16 low, int16 indices, const int16 high) {
  __asm__("vpermi2d %2,%1,%0" : "+v"(indices) : "v"(low), "v"(high));
  return indices;
}
#endif

// The table is four vectors of words, so no lane needs a load of its own.
INLINE int16 table_entries(global const Rescaling* r, const int16 bits) {
  global const int* table = (global const int*)r->table;
  const int16 words = select(permuted(vload16(0, table), bits >> 2, vload16(1, table)),
                             permuted(vload16(2, table), bits >> 2, vload16(3, table)), bits << 24);
  const int16 on_top = words << (~bits << 3 & 24);
  return DST_TYPE == S8 ? on_top >> 24 : as_int16(as_uint16(on_top) >> 24);
}
#else
INLINE intV table_entries(global const Rescaling* r, const intV bits) {
  int lanes[VEC];
  STORE(bits & 255, lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = (dst_t)r->table[lanes[i]];
  return LOAD(lanes);
}
#endif

// The steps after the residual.
INLINE intV concluded(const Conv* conv, const floatV value) {
  global const Rescaling* r = rescaling_of(conv);
  if (!REQUANTIZED) return REINTERPRET(int, activated(conv, value));
  const floatV whole = clamped(activated(conv, value), r->low, r->high) + ROUNDER;
  const intV result = REINTERPRET(int, whole) - (as_int(ROUNDER) - r->zero);
  return HAS_TABLE ? table_entries(r, result) : result;
}

// With a RESIDUAL this gives the bits of floats, which the store completes.
INLINE intV finish(const Conv* conv, const intV sum, const Channels channels) {
  const floatV value = rescaled(conv, sum, channels);
  return RESIDUAL ? REINTERPRET(int, value) : concluded(conv, value);
}

INLINE void finish_all(const Conv* conv, intV* sums, const int count, const Channels channels) {
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] = finish(conv, sums[i], channels);
}

// How common/store.h reads and adds the residual, which has the output's type.
INLINE floatV widened(const dstV stored) {
  const intV bits = CONVERT(int, stored);
  return REQUANTIZED ? CONVERT(float, bits) : REINTERPRET(float, bits);
}

INLINE floatV load_reals(global const dst_t* from, const bool aligned) {
  return widened(aligned && !CPU ? *(global const dstV*)from : LOAD(from));
}

INLINE intV with_residual(const Conv* conv, const intV value, const floatV residual) {
  return concluded(conv, plus_residual(conv, REINTERPRET(float, value), residual));
}
