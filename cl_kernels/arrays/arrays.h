// Correlating arrays as NumPy holds them. Every size, type and border is an argument, so that one
// program serves them all; only `real` and the shape of the device are compile-time.
//
// src: [src_images][size.z][size.y][size.x]. dst: [images][outputs.z][outputs.y][outputs.x].
// Output i is the sum over k of weight k times input i + k - before. Along x, `channels` signals
// are interleaved, and all lengths count their elements. Image n reads the source n % src_images.

#include "common/vector.h"

enum { CONSTANT, REFLECT, SYMMETRIC, REPLICATE, CIRCULAR };
enum { F32, F64, U8, S8, U16, S16, U32, S32, U64, S64, BOOL };
#define REAL_TYPE (DOUBLES ? F64 : F32)

typedef struct {
  int z, y, x;
} Triple;

typedef struct {
  real fill;  // the value of a CONSTANT border
  int border, src_type, dst_type;
  int rounds;  // to integer outputs, which are otherwise truncated
  int images, src_images, images_per_kernel, channels;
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

// A block, by its first output. Blocks are numbered [image][z][y][x].
typedef struct {
  int image;
  Triple at;
} Block;

INLINE Triple blocks_in_image(const Job* job) {
  const Triple count = {CEIL_DIV(job->outputs.z, job->step.z),
                        CEIL_DIV(job->outputs.y, job->step.y),
                        CEIL_DIV(job->outputs.x, job->step.x)};
  return count;
}

INLINE Block block_at(const Job* job, const uint number) {
  const Triple count = blocks_in_image(job);
  const uint row = number / count.x, plane = row / count.y;
  const Block block = {
      plane / count.z,
      {plane % count.z * job->step.z, row % count.y * job->step.y, number % count.x * job->step.x}};
  return block;
}

INLINE Triple outputs_of(const Job* job, const Block* block) {
  const Triple own = {min(job->step.z, job->outputs.z - block->at.z),
                      min(job->step.y, job->outputs.y - block->at.y),
                      min(job->step.x, job->outputs.x - block->at.x)};
  return own;
}

// The index of column 0 of one of a block's rows of outputs.
INLINE int output_row(const Job* job, const Block* block, const int z, const int y) {
  const int plane = block->image * job->outputs.z + block->at.z + z;
  return (plane * job->outputs.y + block->at.y + y) * job->outputs.x + block->at.x;
}
