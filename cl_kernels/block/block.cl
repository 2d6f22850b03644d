// Several layers in one launch on a CPU, tile by tile, so that what lies between them stays in a
// core's cache. The stages, of which any may be absent, are:
//
//   load      applies a prologue, or takes the means of the channel sums of an earlier block
//   expand    a 1x1 convolution to the wide channels, or a stem (block/few_channels.h)
//   window    a depthwise or grouped convolution, or a pool
//   project   a 1x1 convolution from the wide channels, which adds them up a chunk at a time
//   store     adds a residual, applies the last activation, and sums each channel over the tile
//
// Images in memory have SRC_TYPE, and between the stages they are floats. block/arguments.h
// describes the arguments.

#define MOST_HELPED 0xffff  // a sequence needs every work-item to help every other
#include "block/tiles.h"
#include "common/claims.h"

#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatV)))

// Runs all the items that a work-item can claim, and returns their number.
INLINE int run_claims(const Block* block, const Tensors* tensors, Workspace* space, Work work) {
  int count = 0;
  begin_block(block, space);
  while (claim(&work, item_count(block), 1, 1))
    for (int item = work.along[0].begin; item < work.along[0].end; ++item, ++count)
      run_item(block, tensors, item, space);
  return count;
}

KERNEL void run_block(global const src_t* src, global const char* centre, global const char* scale,
                      global const char* shift, global const src_t* residual, global float* sums,
                      global dst_t* dst, global const floatV* weights,
                      const Block block CLAIM_PARAMETERS) {
  Workspace space __attribute__((aligned(LINE_BYTES)));
  const Tensors tensors = {src, {centre, scale, shift}, residual, sums, dst, weights};
  run_claims(&block, &tensors, &space, begin_work(claims, cut_axis, cut_pieces));
}

// A block of a sequence. Its tensors are numbers among the kernel's buffers, where 0 is null.
typedef struct {
  int tensors[8];
  Block block;
} Step;

#define IDLE_CYCLES 20  // about what one round of waiting takes
#define LEAST_ROUNDS 10000

// Whether a count reaches its goal before the work that is counted seems to have been suspended.
INLINE bool wait_for(volatile global uint* count, const uint goal, const int cycles) {
  volatile float idle = 3.0f;  // a slow chain leaves the core to its other hardware thread
  for (int rounds = LEAST_ROUNDS + 2 * (cycles / IDLE_CYCLES); *count != goal; idle = 1.0f / idle)
    if (!--rounds) return false;
  return true;
}

// clang-format off
#define BUFFERS(X)                                                        \
  X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)          \
  X(13) X(14) X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24)
// clang-format on
#define AS_PARAMETER(n) global float *buffer##n,
#define AS_ELEMENT(n) buffer##n,

// Blocks one after another in one launch, for x86, whose cores see each other's stores in order.
//
// A work-item claims what it can of a block, and then waits until all of its items are done. Each
// of those is in the hands of a running work-item, so nothing depends on how many run at once. One
// that waits too long leaves the rest to the others; whichever finishes the last item goes on.
//
// claims: for each step, a `Tally` for each work-item, and then one that counts the finished items.
KERNEL void run_sequence(BUFFERS(AS_PARAMETER) global const Step* steps,
                         const int count CLAIM_PARAMETERS) {
  Workspace space __attribute__((aligned(LINE_BYTES)));
  global void* buffers[] = {0, BUFFERS(AS_ELEMENT)};
  bool takes_part = true;
  for (int number = 0; number < count; ++number, claims += get_global_size(0) + 1) {
    const Work work = begin_work(claims, cut_axis, cut_pieces);
    global uint* finished = claims[get_global_size(0)].claimed;
    if (!get_global_id(0)) finished[!work.side] = 0;
    if (!takes_part) continue;
    const Step step = steps[number];
    const int* at = step.tensors;
    const Tensors tensors = {buffers[at[0]], {buffers[at[1]], buffers[at[2]], buffers[at[3]]},
                             buffers[at[4]], buffers[at[5]],
                             buffers[at[6]], (global const floatV*)buffers[at[7]]};
    const int own = run_claims(&step.block, &tensors, &space, work);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_add(finished + work.side, own);
    takes_part = number + 1 < count &&
                 wait_for(finished + work.side, item_count(&step.block), step.block.tiling.cycles);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
  }
}
