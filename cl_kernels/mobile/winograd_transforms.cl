// WINOGRAD's first and last launch for mobile GPUs, for tiles `first` to `first + count - 1`. One
// work-item transforms one channel of one tile, and neighbours take neighbouring channels.
//
// inputs: [group][point][capacity][PACK_DEPTH] reals, or halves if HALF_SCALE is defined. Depths
// past STACKED hold zeros. products: [group][point][capacity][COUT rounded up to 4] reals.
//
// INPUT_H, INPUT_W, OUTPUT_H and OUTPUT_W are statements that set `to` from `from`, since Mesa
// would read a table of constants at run time.
//
// There are no registers to note where values are not finite. A tile with such a sum is computed
// again by dot products, which also covers halves that overflow.

#include "mobile/loops.h"
#include "winograd/recompute.h"

#ifdef HALF_SCALE
typedef ushort point_t;
#define STORE_POINT(value, to) vstore_half_rte(value, 0, (global half*)to)
#else
typedef real point_t;
#define STORE_POINT(value, to) (*to = value)
#endif

typedef struct {
  size_t index;  // of its first point
  ulong pitch;   // the bytes from one point to the next
  int group, c, tile, unused;
} Job;

// For a matrix with `channels` to transform in each row of `length` elements of `size` bytes.
INLINE Job own_job(const uint channels, const uint length, const uint size, const int first,
                   const uint count, const uint capacity) {
  const uint id = get_global_id(0), row = id / channels % count, group = id / channels / count;
  const size_t index = ((size_t)group * POINTS * capacity + row) * length + id % channels;
  const Job job = {index, capacity * length * size, group, id % channels, first + row, 0};
  return job;
}

INLINE Pixel origin_of(const Conv* conv, const Job job) {
  return tile_origin(pixel_at(job.tile, tiles_down(conv), tiles_across(conv)));
}

// Loads column `j` of a tile, and transforms it.
INLINE void transform_column(const Conv* conv, const TileInput input, const int j, real* to) {
  const int x = input.left + j * DW;
  real from[POINTS_H];
  REPEAT(i, POINTS_H,
         from[i] = has_pixel(conv, input.z, input.top + i * DH, x) && input.channels > 0
                       ? load_one(conv, (uint)src_index(conv, input.image, input.c,
                                                        src_row(conv, input.z, input.top + i * DH),
                                                        src_column(conv, x)))
                       : 0.0f)
  INPUT_H
}

// Transforms row `i` of the columns, and stores its points.
INLINE global point_t* store_points(real columns[POINTS_W][POINTS_H], const int i,
                                    global point_t* next, const ulong pitch) {
  real from[POINTS_W], to[POINTS_W];
  REPEAT(j, POINTS_W, from[j] = columns[j][i])
  INPUT_W
  REPEAT(j, POINTS_W, STORE_POINT(to[j], next); ADVANCE(point_t, next, pitch))
  return next;
}

kernel void transform_inputs(CONV_PARAMETERS, global point_t* restrict inputs, const int first,
                             const int count, const int capacity) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(PACK_DEPTH, PACK_DEPTH, sizeof(point_t), first, count, capacity);
  if (job.group >= GROUPS) return;
  TileInput input = tile_input(&conv, origin_of(&conv, job), job.group, job.c);
  input.channels = PACK_DEPTH == STACKED || job.c < STACKED;
  real columns[POINTS_W][POINTS_H];
  REPEAT(j, POINTS_W, transform_column(&conv, input, j, columns[j]))
  global point_t* next = inputs + job.index;
  REPEAT(i, POINTS_H, next = store_points(columns, i, next, job.pitch))
}

// Loads the next row of products, and transforms it.
INLINE global const real* transform_row(global const real* next, const ulong pitch, real* to) {
  real from[POINTS_W];
  REPEAT(j, POINTS_W, from[j] = *next; ADVANCE(const real, next, pitch))
  OUTPUT_W
  return next;
}

INLINE void store_output(const Conv* conv, const Pixel origin, const int filter, const int i,
                         const int j, const real sum, const Channels channel) {
  const int y = origin.y + i * DH, x = origin.x + j * DW;
  if (y < conv->layer.out_height && x < conv->layer.out_width)
    store_lanes(conv, dst_index(conv, origin.n, filter, y, x), finish(conv, sum, channel), 1,
                false);
}

// Transforms column `j` of the rows and stores its outputs. Returns the sum of their sums.
INLINE real store_column(const Conv* conv, const Pixel origin, const int filter,
                         real rows[POINTS_H][TILE_W], const int j, const Channels channel) {
  real from[POINTS_H], to[TILE_H], probe = 0.0f;
  REPEAT(i, POINTS_H, from[i] = rows[i][j])
  OUTPUT_H
  REPEAT(i, TILE_H, probe += to[i]; store_output(conv, origin, filter, i, j, to[i], channel))
  return probe;
}

kernel void transform_outputs(CONV_PARAMETERS, global const real* restrict products,
                              const int first, const int count, const int capacity) {
  const Conv conv = BIND_CONV;
  const Job job = own_job(COUT, ROUND_UP(COUT, 4), sizeof(real), first, count, capacity);
  if (job.group >= GROUPS) return;
  real rows[POINTS_H][TILE_W], probe = 0.0f;
  global const real* next = products + job.index;
  REPEAT(i, POINTS_H, next = transform_row(next, job.pitch, rows[i]))
  const Pixel origin = origin_of(&conv, job);
  const int filter = job.group * COUT + job.c;
  const Channels channel = channel_alone(&conv, filter);
  REPEAT(j, TILE_W, probe += store_column(&conv, origin, filter, rows, j, channel))
  if (saw_non_finite(probe)) recompute_tile(&conv, origin, filter, 1);
}
