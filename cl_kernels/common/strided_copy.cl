// Copies between two arrays of any strides, one ELEMENT per work-item. From `count` to `padded`,
// the target is contiguous and gets zeros. The axes are listed innermost first.

#define MOST_AXES 8

typedef struct {
  long count, padded;
  long sizes[MOST_AXES], to_strides[MOST_AXES], from_strides[MOST_AXES];
} Walk;

kernel void strided_copy(global ELEMENT* to, global const ELEMENT* from, const Walk walk) {
  long rest = get_global_id(0);
  if (rest >= walk.count) {
    if (rest < walk.padded) to[rest] = 0;
    return;
  }
#pragma unroll
  for (int axis = 0; axis < MOST_AXES; ++axis) {
    if (rest == 0) break;
    const long index = rest % walk.sizes[axis];
    rest /= walk.sizes[axis];
    to += index * walk.to_strides[axis];
    from += index * walk.from_strides[axis];
  }
  *to = *from;
}
