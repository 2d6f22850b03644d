// Every work-item writes all that it can learn of its launch, and then its other arguments. Through
// CUDA these come from rewritten PTX; see convsel/runtime/cuda/ptx.py.

#define ANSWERS 15

typedef struct {
  int first, second;
} Pair;

kernel void find_place(global int* found, const Pair pair, const int last) {
  const size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
  global int* own = found + (row * get_global_size(0) + get_global_id(0)) * ANSWERS;
  for (int axis = 0; axis < 3; ++axis) {
    own[axis] = get_global_id(axis);
    own[3 + axis] = get_group_id(axis);
    own[6 + axis] = get_num_groups(axis);
    own[9 + axis] = get_global_size(axis);
  }
  own[12] = pair.first;
  own[13] = pair.second;
  own[14] = last;
}
