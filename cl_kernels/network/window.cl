// Pooling, resizing, padding and gathering along two axes, Y and X, by tables of indices.
//
// src, dst: [outer][Y][middle][X][inner], of TYPE. An item is a vector of the inner axis.
// They start some elements into their buffers, and their runs of `inner` are a pitch apart.
// indices, weights: TAPS_Y entries for each output row, then TAPS_X for each output column.
// MODE says what becomes of the taps. If GAPS, a negative index stands for the value `fill`.

#include "network/elements.h"

#define PICK 0
#define MAXIMUM 1
#define WEIGHTED_SUM 2

typedef struct {
  uint items, height, middle, width, inner, out_height, out_width;
  uint src_start, src_pitch, dst_start, dst_pitch;
  float fill;
} Window;

KERNEL void window(global void* restrict dst, global const void* restrict src,
                   global const int* restrict indices, global const float* restrict weights,
                   const Window w) {
  const uint vectors = CEIL_DIV(w.inner, VEC), row_items = w.out_width * vectors;
  const Share share = items_of_work_item(w.items);
  for (int item = share.begin; item < share.end;) {
    const uint row = item / row_items, plane = row / w.middle, y = plane % w.out_height;
    const uint top = (plane - y) / w.out_height * w.height * w.middle + row % w.middle;
    uint x = item % row_items / vectors, vector = item % vectors;
    for (const int end = CPU ? min(share.end, (int)((row + 1) * row_items)) : item + 1; item < end;
         ++item) {
      const int column = first_column(vector, w.inner);
      floatV result = 0.0f;
      for (int i = 0; i < TAPS_Y; ++i) {
        const int tap_y = y * TAPS_Y + i, from_y = indices[tap_y];
        for (int j = 0; j < TAPS_X; ++j) {
          const int tap_x = w.out_height * TAPS_Y + x * TAPS_X + j, from_x = indices[tap_x];
          const uint pixel = (top + from_y * w.middle) * w.width + from_x;
          const int index = w.src_start + pixel * w.src_pitch + column;
          const floatV value =
              GAPS && (from_y | from_x) < 0 ? (floatV)w.fill : load_run(src, TYPE, index);
          if (MODE == WEIGHTED_SUM)
            result += weights[tap_y] * weights[tap_x] * value;
          else
            result = i + j ? larger(result, value) : value;
        }
      }
      store_run(dst, TYPE, w.dst_start + (row * w.out_width + x) * w.dst_pitch + column, result);
      if (++vector == vectors) vector = 0, ++x;
    }
  }
}
