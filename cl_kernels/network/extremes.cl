// The scale and the zero point of ONNX's DynamicQuantizeLinear, from the range of a tensor.
//
// `find_extremes` gives each item's least and greatest element, where 0 counts and NaN does not.
// A CPU's item is a stretch of the vectors, and a GPU's is every `items`-th vector. The result has
// all the least, then all the greatest, so it can be shortened by another pass.
// `find_parameter` reduces that to the scale, or to the zero point.

#include "network/elements.h"

INLINE floatV lower(const floatV x, const floatV least) { return x < least ? x : least; }
INLINE floatV higher(const floatV x, const floatV most) { return x > most ? x : most; }

// Vector `i` of `count` elements. The last overlaps the one before.
#define VECTOR_AT(i) load_run(src, FLOAT32, first_column(i, count))
#define CHAINS (CPU ? 4 : 1)  // a comparison takes several cycles

INLINE float2 extremes_of(global const float* src, const int count, const Share vectors,
                          const int step) {
  floatV least[CHAINS], most[CHAINS];
  UNROLL
  for (int j = 0; j < CHAINS; ++j) least[j] = most[j] = 0.0f;
  for (int i = vectors.begin; i < vectors.end; i += CHAINS * step) {
    UNROLL
    for (int j = 0; j < CHAINS; ++j) {
      const floatV x = VECTOR_AT(min(i + j, vectors.end - 1));
      least[j] = lower(x, least[j]);
      most[j] = higher(x, most[j]);
    }
  }
  float2 found = 0.0f;
  for (int j = 0; j < CHAINS * VEC; ++j)
    found = (float2)(min(found.x, ((float*)least)[j]), max(found.y, ((float*)most)[j]));
  return found;
}

KERNEL void find_extremes(global float* restrict dst, global const float* restrict src,
                          const int count, const int items) {
  const Share all = {0, CEIL_DIV(count, VEC)}, own = items_of_work_item(items);
  for (int item = own.begin; item < own.end; ++item) {
    const Share strided = {item, all.end};
    const float2 found = CPU ? extremes_of(src, count, part_of(all, item, items), 1)
                             : extremes_of(src, count, strided, items);
    dst[item] = found.x;
    dst[items + item] = found.y;
  }
}

KERNEL void find_parameter(global void* restrict dst, global const float* restrict src,
                           const int count, const int is_scale) {
  if (get_global_id(0)) return;
  const float2 found = extremes_of(src, count, (Share){0, CEIL_DIV(count, VEC)}, 1);
  const floatV scale = found.x == found.y ? 1.0f : divide(found.y - found.x, 255.0f);
  const floatV zero = rint(lower(higher(divide(-found.x, scale), 0.0f), 255.0f));
  if (is_scale)
    store_one(dst, FLOAT32, 0, *(const float*)&scale);
  else
    store_one(dst, UINT8, 0, *(const float*)&zero);
}
