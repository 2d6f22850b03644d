// A CPU's sums over all the taps of a window, by columns of taps. Down a column, a vector that is
// loaded from the patch serves several rows of a tile. Loads are the limit otherwise, as nearly all
// of them straddle two cache lines. A group is a length, a number of columns of that length, and
// each column's first tap. Each group is summed apart, which keeps rounding from piling up.
//
// TALL is a define. TALL_TILES are TALL rows of WIDE vectors. FLAT_TILES are for kernels of one
// row: the "rows" of a tile follow each other in one row of outputs, and a column's taps lie WIDE
// vectors apart.

#include "arrays/stores.h"
#include "arrays/taps.h"

#define WIDE 2
#define LONGEST_COLUMN 5

INLINE void add_column(realV* sums, global const real* from, const long pitch,
                       global const real* weights, const long step, const int length) {
  real column[LONGEST_COLUMN];
  UNROLL
  for (int k = 0; k < LONGEST_COLUMN; ++k)
    if (k < length) column[k] = weights[k * step];
  UNROLL
  for (int row = 0; row < TALL + LONGEST_COLUMN - 1; ++row, from += pitch) {
    if (row >= TALL + length - 1) continue;
    UNROLL
    for (int j = 0; j < WIDE; ++j) {
      const realV value = LOAD(from + j * VEC);
      UNROLL
      for (int k = 0; k < LONGEST_COLUMN; ++k)
        if (k < length && row >= k && row - k < TALL)
          sums[(row - k) * WIDE + j] += column[k] * value;
    }
  }
}

// A tile at the end of a row, or of integers. Each of its rows has `offset` outputs fewer left.
OUTLINED void store_any_tile(const Job* job, global uchar* dst, const int index, const int pitch,
                             const realV* sums, const int count, const int offset) {
  ROLLED
  for (int e = 0; e < TALL * WIDE; ++e) {
    const int x = e % WIDE * VEC, left = count - e / WIDE * offset - x;
    if (left > 0) store_converted(job, dst, index + e / WIDE * pitch + x, sums[e], left);
  }
}

#define STORE_TILE(type, convert)                                                    \
  global type* to = (global type*)dst + index + x;                                   \
  UNROLL                                                                             \
  for (int i = 0; i < TALL; ++i, to += dst_pitch) {                                  \
    PREFETCH(to + 8 * width);                                                        \
    UNROLL                                                                           \
    for (int j = 0; j < WIDE; ++j) STORE(convert(sums[i * WIDE + j]), to + j * VEC); \
  }

INLINE bool has_tiles(global const Taps* taps, const Block* block) {
  return taps->order == FLAT_TILES || (taps->order == TALL_TILES && block->size.y >= TALL);
}

// For a block that `has_tiles`. The last row of tall tiles overlaps the one above.
// Meanwhile the input of the next block, which starts at `upcoming`, is brought into the cache.
OUTLINED void sum_tiles(const Job* shared_job, const Block* block, global const real* patch,
                        global const Taps* taps, global const real* weights, global uchar* dst,
                        global const uchar* upcoming) {
  const Job own_job = *shared_job, *job = &own_job;
  const Triple own = block->size;
  const bool flat = taps->order == FLAT_TILES;
  const int height = flat ? 1 : TALL, width = flat ? TALL * WIDE * VEC : WIDE * VEC;
  const long pitch = flat ? WIDE * VEC : job->extent.x, step = taps->column_step;
  const long dst_pitch = flat ? WIDE * VEC : job->outputs.x;
  const int row_offset = flat ? WIDE * VEC : 0;
  const long item = job->src_item_bytes, src_pitch = (flat ? WIDE * VEC : job->size.x) * item;
  global const int* groups = DISTANCES(taps) + taps->count + taps->probes;
  const int count = taps->groups;
  for (int z = 0; z < own.z; ++z) {
    for (int next = 0; next < own.y; next += height) {
      const int y = min(next, own.y - height), index = output_index(job, block, z, y, 0);
      global const real* row = patch + (z * job->extent.y + y) * job->extent.x;
      global const uchar* wanted = upcoming + (long)(z * job->size.y + y) * job->size.x * item;
      for (int x = 0; x < own.x; x += width) {
        realV sums[TALL * WIDE];
        UNROLL
        for (int e = 0; e < TALL * WIDE; ++e) sums[e] = 0.0f;
        UNROLL
        for (int i = 0; i < TALL; ++i) PREFETCH(wanted + x * item + i * src_pitch);
        realV totals[TALL * WIDE];  // in memory, so that `sums` can stay in registers
        global const int* next_group = groups;
        for (int group = 0;;) {
          const int length = next_group[0];
          global const int* column = next_group + 2;
          next_group = column + next_group[1];
#define ADD_COLUMNS(length)                                                                        \
  ROLLED                                                                                           \
  do add_column(sums, row + x + DISTANCES(taps)[*column], pitch, weights + *column, step, length); \
  while (++column != next_group)
          if (length == 5) {
            ADD_COLUMNS(5);
          } else if (length == 3) {
            ADD_COLUMNS(3);
          } else if (length == 4) {
            ADD_COLUMNS(4);
          } else if (length == 1) {
            ADD_COLUMNS(1);
          } else {
            ADD_COLUMNS(2);
          }
          if (group) {
            UNROLL
            for (int e = 0; e < TALL * WIDE; ++e) sums[e] += totals[e];
          }
          if (++group == count) break;
          UNROLL
          for (int e = 0; e < TALL * WIDE; ++e) totals[e] = sums[e], sums[e] = 0.0f;
        }
        if (x + width <= own.x && job->dst_type == REAL_TYPE) {
          STORE_TILE(real, )
        } else if (DOUBLES && x + width <= own.x && job->dst_type == TYPE_F32) {
          STORE_TILE(float, JOIN(convert_, VECTOR(float)))
        } else {
          UNROLL
          for (int e = 0; e < TALL * WIDE; ++e) totals[e] = sums[e];
          store_any_tile(shared_job, dst, index + x, dst_pitch, totals, own.x - x, row_offset);
        }
      }
    }
  }
}
