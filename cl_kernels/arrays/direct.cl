// Direct sums of arrays, and the test and repair of FFT's outputs. A block's input is first copied
// to a patch; see arrays/taps.h. A CPU's work-item does so for block after block. On a GPU an
// image is one block, and a work-item takes one element.
//
// patches: [work-item or source][extent.z][extent.y][extent.x].
// Long work is cut into `rounds` launches, so that it can be interrupted between them.
//
// `repair` keeps an output of FFT if its sum of |x||w| reaches its block's threshold, and otherwise
// sums it directly. Two lower bounds stand in for that sum: the output's own magnitude, and the
// partial sum over the "probes", which are the largest weights and form the second lists.

#include "arrays/loads.h"
#include "arrays/magnitudes.h"
#include "arrays/stores.h"
#include "arrays/taps.h"

#define PARAMETERS                                                                        \
  global const uchar *restrict src, global const real *restrict weights,                  \
      global const Taps *restrict taps, global uchar *restrict dst, global real *patches, \
      const int round, const int rounds
#define BOUND_PARAMETERS \
  global const ErrorBound* restrict bound, global const Magnitudes* restrict magnitudes

// Probes are added this many at a time. Their number is a multiple of it.
#define PROBE_GROUP 4

INLINE Share share_of_round(const int count, const int round, const int rounds) {
  const Share whole = {0, count};
  return part_of(whole, round, rounds);
}

INLINE bool all_reach(const realV* bounds, const real threshold) {
  realV least = bounds[0];
  FOR_TILE(e) least = smaller(least, bounds[e]);
  return ALL(least >= threshold);
}

// Whether the probes lift every one of a tile's lower bounds to the threshold.
INLINE bool probes_pass(realV* bounds, global const real** runs, global const Taps* taps,
                        global const real* weights, const real threshold) {
  global const int* distances = DISTANCES(taps) + taps->count;
  ROLLED
  for (int first = 0; first < taps->probes; first += PROBE_GROUP) {
    UNROLL
    for (int i = 0; i < PROBE_GROUP; ++i) {
      const long distance = distances[first + i];
      FOR_TILE(e) bounds[e] += weights[taps->count + first + i] * fabs(AT(e, distance));
    }
    if (all_reach(bounds, threshold)) return true;
  }
  return false;
}

// Infinite for an output that passes by its own magnitude, and otherwise 0.
INLINE realV first_bound(const realV output, const real credit, const real threshold) {
  return fabs(output) * credit >= threshold ? (realV)INFINITY : (realV)0.0f;
}

#if CPU
#include "arrays/tiles.h"

INLINE global real* own_patch(const Job* job, global real* patches) {
  return patches + get_group_id(0) * volume(job->extent);
}

OUTLINED void stage_block(const Job* job, const Block* block, global const uchar* src,
                          global real* patch) {
  const int pitch = job->extent.x;
  const int width = min(ROUND_UP(block->size.x, VEC) + max(TALL * WIDE, RUN) * VEC, job->step.x);
  const long ahead = job->step.x < job->outputs.x && job->step.y > 1 ? 2 * job->size.x : 512;
  for (int z = 0; z < block->size.z + job->extent.z - job->step.z; ++z)
    for (int y = 0; y < block->size.y + job->extent.y - job->step.y; ++y)
      load_row(job, src, input_row(job, block, z, y), block->at.x - job->before.x,
               (pitch - job->step.x + width) / VEC,
               (global realV*)(patch + (z * job->extent.y + y) * pitch), ahead);
}

// A tile's runs of outputs: where each starts in the patch and in dst, and how many outputs are
// left in its row.
typedef struct {
  global const real* runs[RUNS];
  int places[RUNS], left[RUNS];
} Tile;

// The next runs of a block in the order of memory. Moves `at` past them.
INLINE Tile next_tile(const Job* job, const Block* block, global const real* patch, Triple* at) {
  Tile tile;
  UNROLL
  for (int run = 0; run < RUNS; ++run) {
    const bool exists = at->z < block->size.z;
    tile.runs[run] = patch + (exists ? (at->z * job->extent.y + at->y) * job->extent.x + at->x : 0);
    tile.places[run] = output_index(job, block, at->z, at->y, at->x);
    tile.left[run] = exists ? block->size.x - at->x : 0;
    if ((at->x += RUN * VEC) < block->size.x) continue;
    at->x = 0;
    if (++at->y < block->size.y) continue;
    at->y = 0;
    ++at->z;
  }
  return tile;
}

INLINE void sum_runs(const Job* job, const Block* block, global const real* patch,
                     global const Taps* taps, global const real* weights, global uchar* dst) {
  const long ahead = job->step.x < job->outputs.x && job->step.y > 1 ? 2 * job->outputs.x : 512;
  for (Triple at = {0, 0, 0}; at.z < block->size.z;) {
    Tile tile = next_tile(job, block, patch, &at);
    realV sums[TILE];
    sum_tile(sums, tile.runs, DISTANCES(taps), weights, taps->count, taps->order);
    UNROLL
    for (int run = 0; run < RUNS; ++run)
      store_run(job, dst, tile.places[run], sums + run * RUN, RUN, tile.left[run], ahead);
  }
}

// Where the part of a block's input starts that no earlier block has read. It is only prefetched,
// so it may lie outside the array.
INLINE global const uchar* fresh_input(const Job* job, const Block* block,
                                       global const uchar* src) {
  const long z = block->at.z + job->extent.z - job->step.z - job->before.z;
  const long y = block->at.y + job->extent.y - job->step.y - job->before.y;
  const long row = (source_of(job, block->image) * job->size.z + z) * job->size.y + y;
  return src + (row * job->size.x + block->at.x) * job->src_item_bytes;
}

KERNEL void correlate(PARAMETERS) {
  const Job job = taps->job;
  global real* patch = own_patch(&job, patches);
  const Share blocks = share_of_round(block_count(&job, job.step), round, rounds);
  const Share share = own_share(blocks.end - blocks.begin, 0);
  for (int number = blocks.begin + share.begin; number < blocks.begin + share.end; ++number) {
    const Block block = block_at(&job, job.step, number);
    const Block next = block_at(&job, job.step, number + 1);
    global const real* own_weights = weights + kernel_of(&job, block.image) * taps->count;
    stage_block(&job, &block, src, patch);
    if (has_tiles(taps, &block))
      sum_tiles(&job, &block, patch, taps, own_weights, dst, fresh_input(&job, &next, src));
    else
      sum_runs(&job, &block, patch, taps, own_weights, dst);
  }
}

// The first `count` lanes of a vector of outputs. The others are infinite, and so pass any test.
OUTLINED realV load_outputs(const Job* job, global const uchar* dst, const int index,
                            const int count) {
  if (count >= VEC) return load_vector(dst, job->dst_type, index, job->stride);
  real lanes[VEC];
  ROLLED
  for (int lane = 0; lane < VEC; ++lane)
    lanes[lane] =
        lane < count ? load_one(dst, job->dst_type, index + lane * job->stride) : INFINITY;
  return LOAD(lanes);
}

OUTLINED void recompute_tile(const Job* job, Tile tile, global const Taps* taps,
                             global const real* weights, global uchar* dst) {
  realV sums[TILE];
  sum_tile(sums, tile.runs, DISTANCES(taps), weights, taps->count, FUSED);
  FOR_TILE(e) {
    const int offset = e % RUN * VEC, count = tile.left[e / RUN] - offset;
    if (count > 0)
      store_converted(job, dst, tile.places[e / RUN] + offset * job->stride, sums[e], count);
  }
}

INLINE void repair_block(const Job* job, const Block* block, global const uchar* src,
                         global real* patch, global const Taps* taps, global const real* weights,
                         global uchar* dst, const real credit, const real threshold) {
  const bool plain = job->dst_type == REAL_TYPE && job->stride == 1;
  // Tiles are several times faster, so after a few failures they sum the whole block.
  int allowed_failures = isnan(threshold) ? 0 : volume(block->size) / (8 * TILE * VEC);
  bool staged = false;
  for (Triple at = {0, 0, 0}; at.z < block->size.z;) {
    Tile tile = next_tile(job, block, patch, &at);
    realV bounds[TILE];
    if (plain && min(tile.left[0], tile.left[1]) >= RUN * VEC) {
      FOR_TILE(e) {
        global const real* outputs = (global const real*)dst + tile.places[e / RUN] + e % RUN * VEC;
        PREFETCH(outputs + 512);
        bounds[e] = first_bound(LOAD(outputs), credit, threshold);
      }
    } else {
      FOR_TILE(e) {
        const int offset = e % RUN * VEC, index = tile.places[e / RUN] + offset * job->stride;
        const realV outputs = load_outputs(job, dst, index, tile.left[e / RUN] - offset);
        bounds[e] = first_bound(outputs, credit, threshold);
      }
    }
    if (all_reach(bounds, threshold)) continue;
    if (!staged) stage_block(job, block, src, patch);
    staged = true;
    if (!isnan(threshold) && probes_pass(bounds, tile.runs, taps, weights, threshold)) continue;
    if (--allowed_failures < 0 && has_tiles(taps, block))
      return sum_tiles(job, block, patch, taps, weights, dst, src);
    recompute_tile(job, tile, taps, weights, dst);
  }
}

// Each of FFT's blocks is cut into parts of the job's step. Work-items take the parts in turns,
// since failures tend to lie together.
KERNEL void repair(PARAMETERS, BOUND_PARAMETERS) {
  const Job job = taps->job;
  const int parts = volume(cover(bound->step, job.step));
  const Share own = share_of_round(block_count(&job, bound->step) * parts, round, rounds);
  for (int number = own.begin + get_group_id(0); number < own.end; number += get_num_groups(0)) {
    const real threshold = threshold_of(bound, magnitudes, number / parts);
    if (threshold == 0.0f) continue;
    Block block = block_at(&job, bound->step, number / parts);
    const Block part = box_at(block.size, job.step, number % parts);
    if (part.image) continue;  // a block at the edge has fewer parts
    block.at.z += part.at.z, block.at.y += part.at.y, block.at.x += part.at.x;
    block.size = part.size;
    repair_block(&job, &block, src, own_patch(&job, patches), taps, weights, dst,
                 bound->output_credit, threshold);
  }
}

#else
KERNEL void stage(PARAMETERS) {
  Job job = taps->job;
  job.images = job.sources;
  const uint id = get_global_id(0), row = id / job.extent.x, plane = row / job.extent.y;
  const Block block = {plane / job.extent.z, 0, {0, 0, 0}, job.outputs};
  if (block.image >= job.sources) return;
  const int index = input_row(&job, &block, plane % job.extent.z, row % job.extent.y);
  patches[id] = load_column(&job, src, index, (int)(id % job.extent.x) - job.before.x);
}

// This work-item's output as a block of one, and its place in the patches. False if it has none.
INLINE bool own_output(const Job* job, const int round, const int rounds, Block* output,
                       int* place) {
  const Share share = share_of_round(job->images * volume(job->outputs), round, rounds);
  if (get_global_id(0) >= share.end - share.begin) return false;
  const Triple one = {1, 1, 1};
  *output = box_at(job->outputs, one, share.begin + get_global_id(0));
  const int plane = source_of(job, output->image) * job->extent.z + output->at.z;
  *place = (plane * job->extent.y + output->at.y) * job->extent.x + output->at.x;
  return true;
}

INLINE void sum_output(const Job* job, const Block* output, global const real* run,
                       global const Taps* taps, global const real* weights, global uchar* dst) {
  real sum;
  weights += kernel_of(job, output->image) * taps->count;
  sum_tile(&sum, &run, DISTANCES(taps), weights, taps->count, taps->order);
  store_converted(job, dst, output_index(job, output, 0, 0, 0), sum, 1);
}

KERNEL void correlate(PARAMETERS) {
  const Job job = taps->job;
  Block output;
  int place;
  if (own_output(&job, round, rounds, &output, &place))
    sum_output(&job, &output, patches + place, taps, weights, dst);
}

// A work-item for each of FFT's blocks.
KERNEL void find_thresholds(BOUND_PARAMETERS, global real* restrict thresholds, const int blocks) {
  const int block = get_global_id(0);
  if (block < blocks) thresholds[block] = threshold_of(bound, magnitudes, block);
}

// Here the channels share a patch, but each has its own blocks of FFT.
KERNEL void repair(PARAMETERS, global const ErrorBound* restrict bound,
                   global const real* restrict thresholds) {
  const Job job = taps->job;
  Block output;
  int place;
  if (!own_output(&job, round, rounds, &output, &place)) return;
  const Triple step = bound->step, at = output.at;
  const Triple pixels = {job.outputs.z, job.outputs.y, job.outputs.x / job.channels};
  const Triple count = cover(pixels, step);
  const int row = (output.image * count.z + at.z / step.z) * count.y + at.y / step.y;
  const int block = (row * count.x + at.x / job.channels / step.x) * job.channels;
  const real threshold = thresholds[block + at.x % job.channels];
  global const real* run = patches + place;
  if (!isnan(threshold)) {
    const real value = load_one(dst, job.dst_type, output_index(&job, &output, 0, 0, 0));
    real lower = first_bound(value, bound->output_credit, threshold);
    if (lower >= threshold || probes_pass(&lower, &run, taps, weights, threshold)) return;
  }
  sum_output(&job, &output, run, taps, weights, dst);
}
#endif
