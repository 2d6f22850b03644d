// Reading an array of any type as reals, with its border.

#include "arrays/arrays.h"

// The place on an axis whose value the border repeats at `i`, or -1 if it has a constant there.
INLINE int bordered(const int i, const int size, const int border) {
  if ((uint)i < size) return i;
  if (border == CONSTANT) return -1;
  if (border == REPLICATE) return clamp(i, 0, size - 1);
  if (border == CIRCULAR) return i < 0 ? size - 1 - (uint)~i % size : (uint)i % size;
  const uint period = border == REFLECT ? max(2u * size - 2, 1u) : 2u * size;
  uint place = i >= 0 ? i : border == REFLECT ? -i : ~i;
  if (place >= period) place %= period;
  return place < size ? place : period - place - (border == SYMMETRIC);
}

// The index of column 0 of one of a block's rows of input, or -1 if it is all constant.
INLINE int input_row(const Job* job, const Block* block, const int z, const int y) {
  const int plane = bordered(block->at.z + z - job->before.z, job->size.z, job->border);
  const int row = bordered(block->at.y + y - job->before.y, job->size.y, job->border);
  if (plane < 0 || row < 0) return -1;
  const int rows_before = (source_of(job, block->image) * job->size.z + plane) * job->size.y + row;
  return rows_before * job->size.x * job->stride + block->channel;
}

#define SWITCH_ON_SOURCE(type, READ) \
  switch (type) {                    \
    case TYPE_F32:                   \
      return READ(float);            \
    case TYPE_U8:                    \
      return READ(uchar);            \
    case TYPE_S8:                    \
      return READ(char);             \
    case TYPE_U16:                   \
      return READ(ushort);           \
    case TYPE_S16:                   \
      return READ(short);            \
    case TYPE_U32:                   \
      return READ(uint);             \
    case TYPE_S32:                   \
      return READ(int);              \
    case TYPE_U64:                   \
      return READ(ulong);            \
    case TYPE_S64:                   \
      return READ(long);             \
    default:                         \
      return READ(REAL);             \
  }

INLINE real load_one(global const uchar* src, const int type, const int index){
#define READ_ONE(stored) ((global const stored*)src)[index]
    SWITCH_ON_SOURCE(type, READ_ONE)}

INLINE real load_column(const Job* job, global const uchar* src, const int row, const int x) {
  const int channels = job->channels;
  int column;
  if (channels == 1) {
    column = bordered(x, job->size.x, job->border);
  } else {
    const int pixel = (x - (x < 0 ? channels - 1 : 0)) / channels;
    const int source = bordered(pixel, job->size.x / channels, job->border);
    column = source < 0 ? -1 : x + (source - pixel) * channels;
  }
  return row < 0 || column < 0 ? job->fill
                               : load_one(src, job->src_type, row + column * job->stride);
}

#if CPU
// `count` vectors of reals that lie `step` apart. A few channels are loaded whole and shuffled.
INLINE void gather(global const real* from, const long step, global realV* to, const int count,
                   const long ahead) {
  ROLLED
  for (long i = 0; i < count; ++i, from += VEC * step) {
    PREFETCH(from + ahead * step);
    if (step > 2) PREFETCH(from + (ahead + VEC / 2) * step);
    real lanes[VEC], whole[4 * VEC];
    UNROLL
    for (int j = 0; j < 4; ++j) {
      // The last vector ends with the last element that is wanted.
      const long start = j + 1 < step ? j * VEC : (VEC - 1) * step + 1 - VEC;
      if (j < step && step <= 4) STORE(LOAD(from + start), whole + j * VEC);
    }
    UNROLL
    for (int lane = 0; lane < VEC; ++lane) {
      const long place = lane * step;
      lanes[lane] =
          step > 4 ? from[place] : whole[place < (step - 1) * VEC ? place : place + step - 1];
    }
    to[i] = LOAD(lanes);
  }
}

// VEC elements of any type that lie `stride` apart.
OUTLINED realV load_vector(global const uchar* src, const int type, const int index,
                           const int stride) {
  if (stride > 1) {
    real lanes[VEC];
    ROLLED
    for (int lane = 0; lane < VEC; ++lane) lanes[lane] = load_one(src, type, index + lane * stride);
    return LOAD(lanes);
  }
#define READ_VECTOR(stored) CONVERT(REAL, LOAD((global const stored*)src + index))
  SWITCH_ON_SOURCE(type, READ_VECTOR)
}

// The vectors of `load_row` that lie wholly within the row, from the element `index` on.
INLINE void load_inside(const Job* job, global const uchar* src, const int index, const int count,
                        global realV* to, const long ahead) {
  const long stride = job->stride;
  global const real* reals = (global const real*)src + index;
  global const float* floats = (global const float*)src + index;
  if (job->src_type == REAL_TYPE && stride == 1) {
    ROLLED
    for (long i = 0; i < count; ++i) {
      PREFETCH(reals + i * VEC + ahead);
      to[i] = LOAD(reals + i * VEC);
    }
  } else if (job->src_type == REAL_TYPE) {
#define GATHER(step) gather(reals, step, to, count, ahead)
    SWITCH_ON_STRIDE(stride, GATHER);
  } else if (DOUBLES && job->src_type == TYPE_F32 && stride == 1) {
    ROLLED
    for (long i = 0; i < count; ++i) {
      PREFETCH(floats + i * VEC + ahead);
      to[i] = CONVERT(REAL, LOAD(floats + i * VEC));
    }
  } else {
    ROLLED
    for (int i = 0; i < count; ++i)
      to[i] = load_vector(src, job->src_type, index + i * VEC * stride, stride);
  }
}

// `count` vectors of a row from column `x` on. `ahead` is how many columns on in the array the
// values lie that will soon be wanted.
OUTLINED void load_row(const Job* job, global const uchar* src, const int row, const int x,
                       const int count, global realV* to, const long ahead) {
  if (row < 0) {
    ROLLED
    for (long i = 0; i < count; ++i) to[i] = job->fill;
    return;
  }
  const int width = job->size.x, stride = job->stride;
  const int first_whole = min(x < 0 ? CEIL_DIV(-x, VEC) : 0, count);
  const int end_whole = clamp((width - x) / VEC, first_whole, count);
  load_inside(job, src, row + (x + first_whole * VEC) * stride, end_whole - first_whole,
              to + first_whole, ahead);
  ROLLED
  for (int i = first_whole ? 0 : end_whole; i < count;
       i = i + 1 == first_whole ? end_whole : i + 1) {
    const int left = x + i * VEC;
    const long start = row + (long)left * stride;
    const bool overlaps = left > -VEC && left < width;
    const bool readable =
        start >= 0 && start + (VEC - 1) * stride < job->sources * volume(job->size) * stride;
    realV values = job->fill;
    if (overlaps && readable) {
      const intV inside = REINTERPRET(uint, left + LANES) < (uint)width;
      values =
          select(values, load_vector(src, job->src_type, start, stride), CONVERT(MASK, inside));
    }
    to[i] = values;
    if (job->border == CONSTANT && (readable || !overlaps)) continue;
    global real* lanes = (global real*)(to + i);
    const int first = readable && left >= 0 ? max(width - left, 0) : 0;
    const int end = min(readable && left + VEC <= width ? -left : job->reach - left, VEC);
    ROLLED
    for (int lane = first; lane < end; ++lane)
      lanes[lane] = load_column(job, src, row, left + lane);
  }
}
#endif
