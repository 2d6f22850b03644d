// Maximum pooling for training on a GPU, of channels-last volumes. An image is a volume of one
// plane. An item is a vector of one pixel's channels.
//
// The forward pass leaves the number of each maximum's tap in a byte. As in PyTorch, that is the
// first of equal values, and a NaN beats all. The backward pass gathers, so it needs no atomics.
//
// KERNEL_SIZES, STRIDES and PADDING each list the three axes. The tensors are of TYPE.

#include "network/elements.h"

typedef struct {
  int items, channels, sizes[3], out_sizes[3];
} Pool;

// An item's image, its place along each axis, and its first channel.
typedef struct {
  int image, at[3], channel;
} Item;

INLINE Item own_item(const Pool* pool, const int* sizes) {
  const uint vectors = pool->channels / VEC;
  uint rest = get_global_id(0) / vectors;
  Item item;
  item.channel = get_global_id(0) % vectors * VEC;
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    item.at[axis] = rest % sizes[axis];
    rest /= sizes[axis];
  }
  item.image = rest;
  return item;
}

// Returns whether a place exists. The index is that of the nearest which does, to spare a branch.
INLINE bool locate(const Pool* pool, const int* sizes, const Item item, const int* at, int* index) {
  int pixel = item.image;
  bool exists = true;
  UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    pixel = pixel * sizes[axis] + clamp(at[axis], 0, sizes[axis] - 1);
    exists &= (uint)at[axis] < sizes[axis];
  }
  *index = pixel * pool->channels + item.channel;
  return exists;
}

// The digit along an axis of a number that counts through a box of some sizes.
INLINE int digit(const int number, const int* sizes, const int axis) {
  return number / (axis == 0 ? sizes[1] * sizes[2] : axis == 1 ? sizes[2] : 1) % sizes[axis];
}

kernel void find_maxima(global const void* restrict src, global void* restrict dst,
                        global uchar* restrict taps, const Pool pool) {
  const int kernel_sizes[] = {KERNEL_SIZES}, strides[] = {STRIDES}, padding[] = {PADDING};
  if (get_global_id(0) >= pool.items) return;
  const Item item = own_item(&pool, pool.out_sizes);
  floatV most = -INFINITY, best = -1.0f;
  UNROLL
  for (int tap = 0; tap < kernel_sizes[0] * kernel_sizes[1] * kernel_sizes[2]; ++tap) {
    int at[3], index;
    UNROLL
    for (int axis = 0; axis < 3; ++axis)
      at[axis] = item.at[axis] * strides[axis] - padding[axis] + digit(tap, kernel_sizes, axis);
    const bool exists = locate(&pool, pool.sizes, item, at, &index);
    const floatV value = load_run(src, TYPE, index);
    const intV wins = ((value > most) | (value != value) | (best < 0.0f)) & (intV)(-exists);
    most = wins ? value : most;
    best = wins ? (floatV)tap : best;
  }
  store_run(dst, TYPE, get_global_id(0) * VEC, most);
  store_run(taps, UINT8, get_global_id(0) * VEC, best);
}

kernel void return_gradients(global const void* restrict dy, global const uchar* restrict taps,
                             global void* restrict dx, const Pool pool) {
  const int kernel_sizes[] = {KERNEL_SIZES}, strides[] = {STRIDES}, padding[] = {PADDING};
  const int windows[] = {CEIL_DIV(kernel_sizes[0], strides[0]),
                         CEIL_DIV(kernel_sizes[1], strides[1]),
                         CEIL_DIV(kernel_sizes[2], strides[2])};
  if (get_global_id(0) >= pool.items) return;
  const Item item = own_item(&pool, pool.sizes);
  floatV sum = 0.0f;
  UNROLL
  for (int window = 0; window < windows[0] * windows[1] * windows[2]; ++window) {
    int at[3], index, tap = 0;
    bool is_covered = true;
    UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const uint padded = item.at[axis] + padding[axis];
      at[axis] = padded / strides[axis] - digit(window, windows, axis);
      const int within = padded - at[axis] * strides[axis];
      is_covered &= within < kernel_sizes[axis];
      tap = tap * kernel_sizes[axis] + within;
    }
    is_covered &= locate(&pool, pool.out_sizes, item, at, &index);
    const floatV gradient = load_run(dy, TYPE, index);
    sum += load_run(taps, UINT8, index) == (is_covered ? tap : -1.0f) ? gradient : 0.0f;
  }
  store_run(dx, TYPE, get_global_id(0) * VEC, sum);
}
