// dst = FORMULA at each place of a box of RANK axes. Every tensor has its own offset and strides,
// so this also broadcasts, slices, joins and changes layouts. An item is a vector of the last axis.
//
// OPERANDS(X) has an X(number, type, access) for each of the operands x1, x2, ... FORMULA reads
// those and K(i), the i-th of CONSTANTS. DST_TYPE and DST_ACCESS are the same for dst.

#include "network/formulas.h"

// How a tensor moves along the last axis.
#define FIXED 0
#define CONTIGUOUS 1
#define STRIDED 2

typedef struct {
  int items, sizes[RANK];
  int offsets[TENSORS], strides[TENSORS * RANK];  // dst comes first
  float constants[CONSTANTS];
} Box;

// Mesa takes the wrong size for an argument that holds an array of arrays.
#define STRIDE(tensor, axis) box.strides[(tensor) * RANK + (axis)]

INLINE floatV load(global const void* from, const int type, const int access, const int start,
                   const int column, const int stride) {
  if (access == FIXED) return load_one(from, type, start);
  if (access == CONTIGUOUS) return load_run(from, type, start + column);
  float lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = load_one(from, type, start + (column + i) * stride);
  return LOAD(lanes);
}

INLINE void store(global void* to, const int start, const int column, const int stride,
                  const floatV value) {
#if DST_ACCESS == CONTIGUOUS
  store_run(to, DST_TYPE, start + column, value);
#else
  float lanes[VEC];
  STORE(value, lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i) store_one(to, DST_TYPE, start + (column + i) * stride, lanes[i]);
#endif
}

#define PARAMETER(n, type, access) global const void* restrict src##n,
#define OPERAND(n, type, access) \
  const floatV x##n = load(src##n, type, access, starts[n], column, STRIDE(n, RANK - 1));
#define K(i) ((floatV)box.constants[i])

KERNEL void elementwise(global void* restrict dst, OPERANDS(PARAMETER) const Box box) {
  const int columns = box.sizes[RANK - 1];
  const uint vectors = CEIL_DIV(columns, VEC);
  const Share share = items_of_work_item(box.items);
  for (int item = share.begin; item < share.end;) {
    uint row = RANK == 1 ? 0 : item / vectors;
    int vector = item - row * vectors, rows = 1, starts[TENSORS];
    UNROLL
    for (int t = 0; t < TENSORS; ++t) starts[t] = box.offsets[t];
    UNROLL
    for (int axis = RANK - 2; axis >= 0; --axis) {
      const int place = axis ? row % box.sizes[axis] : row;
      if (CPU && axis == RANK - 2) rows = box.sizes[axis] - place;
      row /= box.sizes[axis];
      UNROLL
      for (int t = 0; t < TENSORS; ++t) starts[t] += place * STRIDE(t, axis);
    }
    // Rows may be a single vector, so a CPU goes from one to the next without dividing.
    for (; rows && item < share.end; --rows, vector = 0) {
      const int end = CPU ? min(vector + share.end - item, (int)vectors) : vector + 1;
      for (item += end - vector; vector < end; ++vector) {
        const int column = first_column(vector, columns);
        OPERANDS(OPERAND)
        store(dst, starts[0], column, STRIDE(0, RANK - 1), FORMULA);
      }
      UNROLL
      for (int t = 0; t < TENSORS; ++t) starts[t] += STRIDE(t, RANK > 1 ? RANK - 2 : 0);
    }
  }
}
