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
  const int image = block->image < job->src_images ? block->image : block->image % job->src_images;
  return plane < 0 || row < 0 ? -1
                              : ((image * job->size.z + plane) * job->size.y + row) * job->size.x;
}

#define SWITCH_ON_SOURCE(type, READ) \
  switch (type) {                    \
    case F32:                        \
      return READ(float);            \
    case U8:                         \
      return READ(uchar);            \
    case S8:                         \
      return READ(char);             \
    case U16:                        \
      return READ(ushort);           \
    case S16:                        \
      return READ(short);            \
    case U32:                        \
      return READ(uint);             \
    case S32:                        \
      return READ(int);              \
    case U64:                        \
      return READ(ulong);            \
    case S64:                        \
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
  return row < 0 || column < 0 ? job->fill : load_one(src, job->src_type, row + column);
}

#if CPU
OUTLINED realV load_vector(global const uchar* src, const int type, const int index){
#define READ_VECTOR(stored) CONVERT(REAL, LOAD((global const stored*)src + index))
    SWITCH_ON_SOURCE(type, READ_VECTOR)}

// `count` vectors of a row from column `x` on, to every `step`-th vector of `to`. `ahead` is how
// far on in the array the values lie that will soon be wanted.
OUTLINED void load_row(const Job* job, global const uchar* src, const int row, const int x,
                       const int count, global realV* to, const long step, const long ahead) {
  const int width = job->size.x, type = job->src_type;
  const int last = job->src_images * job->size.z * job->size.y * width - VEC;
  const int first_whole = row < 0 ? count : min(x < 0 ? CEIL_DIV(-x, VEC) : 0, count);
  const int end_whole = clamp((width - x) / VEC, first_whole, count);
  if (type == REAL_TYPE) {
    global const real* from = (global const real*)src + row + x;
    ROLLED
    for (long i = first_whole; i < end_whole; ++i) {
      PREFETCH(from + i * VEC + ahead);
      to[i * step] = LOAD(from + i * VEC);
    }
  } else {
    ROLLED
    for (int i = first_whole; i < end_whole; ++i)
      to[i * step] = load_vector(src, type, row + x + i * VEC);
  }
  ROLLED
  for (int i = first_whole ? 0 : end_whole; i < count;
       i = i + 1 == first_whole ? end_whole : i + 1) {
    const int left = x + i * VEC;
    const bool overlaps = row >= 0 && left > -VEC && left < width;
    const bool readable = row + left >= 0 && row + left <= last;
    realV values = job->fill;
    if (overlaps && readable) {
      const intV inside = REINTERPRET(uint, left + LANES) < (uint)width;
      values = select(values, load_vector(src, type, row + left), CONVERT(MASK, inside));
    }
    to[i * step] = values;
    if (job->border == CONSTANT && (readable || !overlaps)) continue;
    global real* lanes = (global real*)(to + i * step);
    const int first = readable && left >= 0 ? max(width - left, 0) : 0;
    const int end = min(readable && left + VEC <= width ? -left : job->reach - left, VEC);
    ROLLED
    for (int lane = first; lane < end; ++lane)
      lanes[lane] = load_column(job, src, row, left + lane);
  }
}
#endif
