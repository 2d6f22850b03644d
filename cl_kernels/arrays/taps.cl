// Direct sums over a list of taps. A block's input is first copied to a patch of reals with the
// border in place, where each tap is a fixed distance from its output. A CPU's work-item does so
// for block after block. On a GPU an image is one block, and a work-item takes one element.
//
// patches: [work-item or image][extent.z][extent.y][extent.x].
// taps: `Taps`, and after it each tap's distance; PAIRED adds a second list of them.
// weights: [kernel][tap]; PAIRED adds what each second value is multiplied by.

#include "arrays/loads.h"
#include "arrays/stores.h"

// IN_ORDER and PAIRED give the bits of a plain C loop, and the others may add in any way. DENSE
// promises that the taps are all those of `window`, in order.
enum { FUSED, IN_ORDER, PAIRED, DENSE };

typedef struct {
  Job job;
  Triple window;
  int count, order;
} Taps;
#define DISTANCES(taps) (&(taps)->order + 1)

// The most products in a row before they move to a total, as in common/sums.h.
#define CHUNK 512

// A tile is RUNS runs of RUN neighbouring vectors.
#define RUNS (CPU ? 2 : 1)
#define RUN (CPU ? 4 : 1)
#define TILE (RUNS * RUN)
#define FOR_TILE(e) \
  UNROLL            \
  for (int e = 0; e < TILE; ++e)
#define AT(e, distance) LOAD(runs[e / RUN] + (distance) + e % RUN * VEC)

INLINE void add_fused(realV* sums, global const real** runs, global const int* distances,
                      global const real* weights, const int first, const int last) {
  ROLLED
  for (int tap = first; tap < last; ++tap) {
    const long distance = distances[tap];
    FOR_TILE(e) sums[e] += weights[tap] * AT(e, distance);
  }
}

INLINE void add_in_order(realV* sums, global const real** runs, global const int* distances,
                         global const real* weights, const int count, const bool paired) {
#pragma OPENCL FP_CONTRACT OFF
  ROLLED
  for (int tap = 0; tap < count; ++tap) {
    const long distance = distances[tap];
    FOR_TILE(e) {
      realV value = AT(e, distance);
      if (paired) value = value + weights[count + tap] * AT(e, distances[count + tap]);
      sums[e] = sums[e] + weights[tap] * value;
    }
  }
}

INLINE void sum_tile(realV* sums, global const real** runs, global const int* distances,
                     global const real* weights, const int count, const int order) {
  FOR_TILE(e) sums[e] = 0.0f;
  if (DOUBLES && order == PAIRED) {
    add_in_order(sums, runs, distances, weights, count, true);
  } else if (DOUBLES && order == IN_ORDER) {
    add_in_order(sums, runs, distances, weights, count, false);
  } else if (count <= CHUNK) {
    add_fused(sums, runs, distances, weights, 0, count);
  } else {
    realV rest[TILE];
    FOR_TILE(e) rest[e] = 0.0f;
    ROLLED
    for (int first = 0; first < count; first += CHUNK) {
      add_fused(rest, runs, distances, weights, first, min(first + CHUNK, count));
      FOR_TILE(e) {
        const realV before = sums[e];
        sums[e] += rest[e];
        rest[e] = isfinite(sums[e]) ? rest[e] - (sums[e] - before) : (realV)0.0f;
      }
    }
  }
}

#define PARAMETERS                                                       \
  global const uchar* restrict src, global const real* restrict weights, \
      global const Taps* restrict taps, global uchar* restrict dst, global real* patches

#if CPU
#include "arrays/tiles.h"

// Run after run of a block's outputs, in the order of memory.
INLINE void sum_runs(const Job* job, const Block* block, global const real* patch,
                     global const Taps* taps, global const real* weights, global uchar* dst,
                     const long ahead) {
  const Triple own = outputs_of(job, block);
  for (Triple at = {0, 0, 0}; at.z < own.z;) {
    global const real* runs[RUNS];
    int places[RUNS], left[RUNS];
    UNROLL
    for (int run = 0; run < RUNS; ++run) {
      const bool exists = at.z < own.z;
      runs[run] = patch + (exists ? (at.z * job->extent.y + at.y) * job->extent.x + at.x : 0);
      places[run] = output_row(job, block, at.z, at.y) + at.x;
      left[run] = exists ? own.x - at.x : 0;
      if ((at.x += RUN * VEC) < own.x) continue;
      at.x = 0;
      if (++at.y < own.y) continue;
      at.y = 0;
      ++at.z;
    }
    realV sums[TILE];
    sum_tile(sums, runs, DISTANCES(taps), weights, taps->count, taps->order);
    UNROLL
    for (int run = 0; run < RUNS; ++run)
      store_run(job, dst, places[run], sums + run * RUN, RUN, left[run], ahead);
  }
}

KERNEL void correlate(PARAMETERS) {
  const Job job = taps->job;
  const Triple count = blocks_in_image(&job);
  const int pitch = job.extent.x;
  global real* patch = patches + get_group_id(0) * job.extent.z * job.extent.y * pitch;
  const Share share = own_share(job.images * count.z * count.y * count.x, 0);
  for (int number = share.begin; number < share.end; ++number) {
    const Block block = block_at(&job, number);
    const Triple own = outputs_of(&job, &block);
    const int vectors = (pitch - job.step.x + ROUND_UP(own.x, RUN * VEC)) / VEC;
    const long ahead = job.step.x < job.outputs.x && job.step.y > 1 ? 2 * job.size.x : 512;
    for (int z = 0; z < own.z + job.extent.z - job.step.z; ++z)
      for (int y = 0; y < own.y + job.extent.y - job.step.y; ++y)
        load_row(&job, src, input_row(&job, &block, z, y), block.at.x - job.before.x, vectors,
                 (global realV*)(patch + (z * job.extent.y + y) * pitch), 1, ahead);
    global const real* own_weights = weights + block.image / job.images_per_kernel * taps->count;
    if (taps->order == DENSE && own.y >= TALL)
      sum_tall_tiles(&job, &block, patch, taps->window, own_weights, dst);
    else
      sum_runs(&job, &block, patch, taps, own_weights, dst, ahead);
  }
}

#else
KERNEL void stage(PARAMETERS) {
  const Job job = taps->job;
  const uint id = get_global_id(0), row = id / job.extent.x, plane = row / job.extent.y;
  const Block block = {plane / job.extent.z, {0, 0, 0}};
  if (block.image >= job.src_images) return;
  const int index = input_row(&job, &block, plane % job.extent.z, row % job.extent.y);
  patches[id] = load_column(&job, src, index, (int)(id % job.extent.x) - job.before.x);
}

KERNEL void correlate(PARAMETERS) {
  const Job job = taps->job;
  const uint id = get_global_id(0), row = id / job.outputs.x, plane = row / job.outputs.y;
  const uint image = plane / job.outputs.z;
  if (image >= job.images) return;
  const uint z = image % job.src_images * job.extent.z + plane % job.outputs.z;
  global const real* run =
      patches + (z * job.extent.y + row % job.outputs.y) * job.extent.x + id % job.outputs.x;
  real sum;
  weights += image / job.images_per_kernel * taps->count;
  sum_tile(&sum, &run, DISTANCES(taps), weights, taps->count, taps->order);
  store_vector(&job, dst, id, sum, 1);
}
#endif
