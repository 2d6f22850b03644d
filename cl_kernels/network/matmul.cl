// A batch of matrix products: dst[batch][row][column] = sum over k of a[row][k] * b[k][column].
//
// The batch has three axes, along each of which an operand may have the stride 0. The columns of b
// are adjacent, and all other strides are free. An item computes ROWS rows of a vector of columns.

#include "network/elements.h"

#define BATCH_AXES 3

typedef struct {
  int items, rows, columns, depth, a_row, a_depth, b_depth;
  int batch[BATCH_AXES], a_batch[BATCH_AXES], b_batch[BATCH_AXES];
} Product;

KERNEL void matmul(global void* restrict dst, global const void* restrict a,
                   global const void* restrict b, const Product product) {
  const int vectors = CEIL_DIV(product.columns, VEC), blocks = CEIL_DIV(product.rows, ROWS);
  const Share share = items_of_work_item(product.items);
  for (int item = share.begin; item < share.end; ++item) {
    const int column = first_column(item % vectors, product.columns);
    const int first_row = item / vectors % blocks * ROWS, matrix = item / vectors / blocks;
    int a_at = 0, b_at = column, rest = matrix;
    UNROLL
    for (int axis = BATCH_AXES - 1; axis >= 0; --axis) {
      a_at += rest % product.batch[axis] * product.a_batch[axis];
      b_at += rest % product.batch[axis] * product.b_batch[axis];
      rest /= product.batch[axis];
    }
    int row_starts[ROWS];
    floatV sums[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; ++i) {
      row_starts[i] = min(first_row + i, product.rows - 1) * product.a_row;
      sums[i] = 0.0f;
    }
    for (int k = 0; k < product.depth; ++k, a_at += product.a_depth, b_at += product.b_depth) {
      const floatV right = load_run(b, TYPE, b_at);
      UNROLL
      for (int i = 0; i < ROWS; ++i) sums[i] += load_one(a, TYPE, a_at + row_starts[i]) * right;
    }
    UNROLL
    for (int i = 0; i < ROWS; ++i) {
      const int row = first_row + i;
      if (row < product.rows)
        store_run(dst, TYPE, (matrix * product.rows + row) * product.columns + column, sums[i]);
    }
  }
}
