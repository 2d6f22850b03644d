// Pooling, resizing, padding and gathering along two axes, Y and X, by tables of indices.
//
// src, dst: [outer][Y][middle][X][inner], of TYPE. An item is a vector of the inner axis.
// They start some elements into their buffers, and their runs of `inner` are a pitch apart.
// indices, weights: TAPS_Y entries for each output row, then TAPS_X for each output column.
// MODE says what becomes of the taps. If GAPS, a negative index stands for the value `fill`.
// PER_LANE is above 1 where elements are only compared or moved, and so stay packed in words.

#include "network/elements.h"

#define PICK 0
#define MAXIMUM 1
#define WEIGHTED_SUM 2

typedef struct {
  uint items, height, middle, width, inner, out_height, out_width;
  uint src_start, src_pitch, dst_start, dst_pitch;
  float fill;
} Window;

#if PER_LANE > 1
#define ELEMENT_BITS (32 / PER_LANE)
#define TOP_ELEMENT (~0u << (32 - ELEMENT_BITS))
typedef uintV __attribute__((aligned(1))) unaligned_words;

// Each element of a word is compared in the top bits of a word of its own.
typedef struct {
  uintV tops[PER_LANE];
} Combined;

INLINE uintV larger_top(const uintV a, const uintV b) {
  if (TYPE == UINT8) return max(a, b);
  if (TYPE == INT8) return REINTERPRET(uint, max(REINTERPRET(int, a), REINTERPRET(int, b)));
  return REINTERPRET(uint, larger(REINTERPRET(float, a), REINTERPRET(float, b)));
}

INLINE uint filled_word(const float fill) {
  if (TYPE == BFLOAT16) return ROUND_TO_BFLOAT16(as_uint(fill)) * 0x10001u;
  return ((int)fmax(fill, TYPE == INT8 ? -128.0f : 0.0f) & 0xff) * 0x1010101u;
}

INLINE void combine(Combined* result, global const void* src, const int index, const bool is_gap,
                    const float fill, const float weight, const bool is_first) {
  global const uchar* from = (global const uchar*)src + (long)index * (ELEMENT_BITS / 8);
  const uintV words = is_gap ? (uintV)filled_word(fill) : *(global const unaligned_words*)from;
  UNROLL
  for (int i = 0; i < PER_LANE; ++i) {
    const uintV top = words << i * ELEMENT_BITS & (TYPE == BFLOAT16 ? TOP_ELEMENT : ~0u);
    result->tops[i] = is_first ? top : larger_top(result->tops[i], top);
  }
}

INLINE void store_combined(global void* dst, const int index, const Combined* result) {
  uintV words = 0;
  UNROLL
  for (int i = 0; i < PER_LANE; ++i) words |= (result->tops[i] & TOP_ELEMENT) >> i * ELEMENT_BITS;
  *(global unaligned_words*)((global uchar*)dst + (long)index * (ELEMENT_BITS / 8)) = words;
}
#else
typedef floatV Combined;

INLINE void combine(Combined* result, global const void* src, const int index, const bool is_gap,
                    const float fill, const float weight, const bool is_first) {
  const floatV value = is_gap ? (floatV)fill : load_run(src, TYPE, index);
  if (MODE == WEIGHTED_SUM)
    *result = (is_first ? 0.0f : *result) + weight * value;
  else
    *result = is_first ? value : larger(*result, value);
}

INLINE void store_combined(global void* dst, const int index, const Combined* result) {
  store_run(dst, TYPE, index, *result);
}
#endif

KERNEL void window(global void* restrict dst, global const void* restrict src,
                   global const int* restrict indices, global const float* restrict weights,
                   const Window w) {
  const uint vectors = CEIL_DIV(w.inner, VEC * PER_LANE), row_items = w.out_width * vectors;
  const Share share = items_of_work_item(w.items);
  for (int item = share.begin; item < share.end;) {
    const uint row = item / row_items, plane = row / w.middle, y = plane % w.out_height;
    const uint top = (plane - y) / w.out_height * w.height * w.middle + row % w.middle;
    uint x = item % row_items / vectors, vector = item % vectors;
    for (const int end = CPU ? min(share.end, (int)((row + 1) * row_items)) : item + 1; item < end;
         ++item) {
      const int column = first_column(vector * PER_LANE, w.inner - (PER_LANE - 1) * VEC);
      Combined result;
      for (int i = 0; i < TAPS_Y; ++i) {
        const int tap_y = y * TAPS_Y + i, from_y = indices[tap_y];
        for (int j = 0; j < TAPS_X; ++j) {
          const int tap_x = w.out_height * TAPS_Y + x * TAPS_X + j, from_x = indices[tap_x];
          const uint pixel = (top + from_y * w.middle) * w.width + from_x;
          const int index = w.src_start + pixel * w.src_pitch + column;
          combine(&result, src, index, GAPS && (from_y | from_x) < 0, w.fill,
                  weights[tap_y] * weights[tap_x], i + j == 0);
        }
      }
      store_combined(dst, w.dst_start + (row * w.out_width + x) * w.dst_pitch + column, &result);
      if (++vector == vectors) vector = 0, ++x;
    }
  }
}
