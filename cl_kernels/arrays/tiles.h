// A CPU's sums over all the taps of a window. Down a column of taps, a vector that is loaded from
// the patch of arrays/taps.cl serves several rows of a tile. Loads are the limit otherwise, as
// nearly all of them straddle two cache lines.

#include "arrays/stores.h"

#define TALL (VEC * (1 + DOUBLES) == 16 ? 8 : 4)  // 512-bit vectors come with twice the registers
#define WIDE 2
#define LONGEST_COLUMN 5

INLINE void add_column(realV* sums, global const real* from, const long pitch,
                       global const real* weights, const long row_step, const int length) {
  real column[LONGEST_COLUMN];
  UNROLL
  for (int k = 0; k < LONGEST_COLUMN; ++k)
    if (k < length) column[k] = weights[k * row_step];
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

// The block must have TALL rows or more. Its last tile overlaps the one above.
INLINE void sum_tall_tiles(const Job* job, const Block* block, global const real* patch,
                           const Triple window, global const real* weights, global uchar* dst) {
  const Triple own = outputs_of(job, block);
  const long pitch = job->extent.x;
  for (int z = 0; z < own.z; ++z) {
    for (int next = 0; next < own.y; next += TALL) {
      const int y = min(next, own.y - TALL), index = output_row(job, block, z, y);
      for (int x = 0; x < own.x; x += WIDE * VEC) {
        realV sums[TALL * WIDE];
        UNROLL
        for (int e = 0; e < TALL * WIDE; ++e) sums[e] = 0.0f;
        ROLLED
        for (int kz = 0; kz < window.z; ++kz) {
          ROLLED
          for (int ky = 0; ky < window.y; ky += LONGEST_COLUMN) {
            global const real* from = patch + ((z + kz) * job->extent.y + y + ky) * pitch + x;
            global const real* row = weights + (kz * window.y + ky) * window.x;
#define COLUMNS(length)                 \
  ROLLED                                \
  for (int kx = 0; kx < window.x; ++kx) \
  add_column(sums, from + kx * job->channels, pitch, row + kx, window.x, length)
            switch (window.y - ky) {
              case 1:
                COLUMNS(1);
                break;
              case 2:
                COLUMNS(2);
                break;
              case 3:
                COLUMNS(3);
                break;
              case 4:
                COLUMNS(4);
                break;
              default:
                COLUMNS(5);
            }
          }
        }
        UNROLL
        for (int i = 0; i < TALL; ++i)
          store_run(job, dst, index + i * job->outputs.x + x, sums + i * WIDE, WIDE, own.x - x,
                    4 * WIDE * VEC);
      }
    }
  }
}
