// Correlating arrays as NumPy holds them. Every size, type and border is an argument, so that one
// program serves them all; only `real` and the kind of device are compile-time.
//
// src: [images][size.z][size.y][size.x]. dst: [images][outputs.z][outputs.y][outputs.x].
// Output i is the sum over k of weight k times input i + k - before. Image n of dst reads the
// source n / images_per_source % sources, and uses the kernel n / images_per_kernel % kernels.
//
// Signals that are interleaved along x, such as colours, are taken in one of two ways. With
// `channels` they share a block, and all lengths along x count elements. With `stride` each has
// blocks of its own, and those lengths count pixels. At most one of the two is above 1.

#include "common/vector.h"

enum { CONSTANT, REFLECT, SYMMETRIC, REPLICATE, CIRCULAR };
enum {
  TYPE_F32,
  TYPE_F64,
  TYPE_U8,
  TYPE_S8,
  TYPE_U16,
  TYPE_S16,
  TYPE_U32,
  TYPE_S32,
  TYPE_U64,
  TYPE_S64,
  TYPE_BOOL
};
#define REAL_TYPE (DOUBLES ? TYPE_F64 : TYPE_F32)

typedef struct {
  int z, y, x;
} Triple;

typedef struct {
  real fill;  // the value of a CONSTANT border
  int border, src_type, src_item_bytes, dst_type;
  int rounds;  // to integer outputs, which are otherwise truncated
  int images, sources, images_per_source, kernels, images_per_kernel;
  int channels, stride;
  Triple size, before, outputs;
  Triple step, extent;  // of a block's outputs, and of the input that is held for it
  int reach;            // the first column that no window holds
} Job;

#if CPU
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(realV)))
#define SHARED OUTLINED
#else
#define KERNEL kernel
#define SHARED INLINE
#endif

// Calls X(stride), with a constant for the usual numbers of channels. The stride is above 1.
#define SWITCH_ON_STRIDE(stride, X) \
  if (stride == 2)                  \
    X(2);                           \
  else if (stride == 3)             \
    X(3);                           \
  else if (stride == 4)             \
    X(4);                           \
  else                              \
    X(max((long)stride, 5L))

// A box of outputs. Blocks are numbered [image][z][y][x][channel], with `stride` channels.
typedef struct {
  int image, channel;
  Triple at, size;
} Block;

INLINE int volume(const Triple size) { return size.z * size.y * size.x; }

// How many boxes of `step` cover `size` along each axis.
INLINE Triple cover(const Triple size, const Triple step) {
  const Triple count = {CEIL_DIV(size.z, step.z), CEIL_DIV(size.y, step.y),
                        CEIL_DIV(size.x, step.x)};
  return count;
}

INLINE int block_count(const Job* job, const Triple step) {
  return job->images * volume(cover(job->outputs, step)) * job->stride;
}

// Box `number` of those of `step` that cover `size`, and then of the next image.
INLINE Block box_at(const Triple size, const Triple step, const uint number) {
  const Triple count = cover(size, step);
  const uint row = number / count.x, plane = row / count.y;
  const Triple at = {plane % count.z * step.z, row % count.y * step.y, number % count.x * step.x};
  const Block block = {
      plane / count.z,
      0,
      at,
      {min(step.z, size.z - at.z), min(step.y, size.y - at.y), min(step.x, size.x - at.x)}};
  return block;
}

INLINE Block block_at(const Job* job, const Triple step, const uint number) {
  Block block = box_at(job->outputs, step, number / job->stride);
  block.channel = number % job->stride;
  return block;
}

INLINE int source_of(const Job* job, const uint image) {
  return job->sources == job->images ? image : image / job->images_per_source % job->sources;
}

INLINE int kernel_of(const Job* job, const uint image) {
  return job->kernels == 1 ? 0 : image / job->images_per_kernel % job->kernels;
}

// The index in dst of one of a block's outputs.
INLINE int output_index(const Job* job, const Block* block, const int z, const int y, const int x) {
  const int plane = block->image * job->outputs.z + block->at.z + z;
  const int row = plane * job->outputs.y + block->at.y + y;
  return (row * job->outputs.x + block->at.x + x) * job->stride + block->channel;
}
