// The GPU multiply of GEMM, INDIRECT and WINOGRAD. A work-group computes BM rows (pixels or tiles)
// by BN output channels, BK of the depth at a time, through two alternating tiles in local memory:
// the next is fetched while this one is used. A work-item holds TM by TN sums, in 4x4 squares that
// are spread out so that neighbours read neighbouring vectors.
//
// packed: [slice][panel][PACK_DEPTH][BN]. A slice is a group, or for WINOGRAD one point of a group.
// With PARTS above 1 the depth is shared out, and `store_result` sees a slice for each part.
//
// The including file defines MULTIPLY_DEPTH, the type `Row`, MULTIPLY_PARAMETERS and BIND_MATRICES
// (which fills a `Matrices` with a count of `rows`), and:
//   Row row_at(conv, matrices, slice, row)
//   real4 load_left(conv, matrices, row, k)         four along the depth; zero past the ends
//   store_result(conv, matrices, slice, row, c, sums)  four channels for NHWC, four rows for NCHW

#include "common/sums.h"

#ifdef DOT_EXTENSION  // BK, and `k` of `load_left`, then count the words of multiply/gpu_words.h
typedef uint unit;
typedef uint4 unit4;
#define PER_UNIT 4
#define PRODUCTS dot_words
#define HAS_TOTALS 0
#else
typedef real unit;
typedef real4 unit4;
#define PER_UNIT 1
#define PRODUCTS(one, each) ((one) * (each))
#define HAS_TOTALS (STEPS * BK > CHUNK)
#endif

#define ROW_THREADS (BM / TM)
#define COLUMN_THREADS (BN / TN)
#define THREADS (ROW_THREADS * COLUMN_THREADS)
#define PANELS CEIL_DIV(COUT, BN)
#define LEFT_VECTORS (BM * BK / 4)
#define RIGHT_VECTORS (BN * BK / 4)
#define LEFT_LOADS CEIL_DIV(LEFT_VECTORS, THREADS)
#define RIGHT_LOADS CEIL_DIV(RIGHT_VECTORS, THREADS)
#define LEFT_PITCH (BM / 4 + 1)  // the extra vector spreads transposing stores over the banks
#define STEPS (PACK_DEPTH / PER_UNIT / BK / PARTS)
#define SQUARES (TM * TN / 4)

// Neighbouring work-items fetch what is neighbouring in memory: the depth in NHWC, rows in NCHW.
#define FETCHED_ROW(e) (NHWC ? (e) / (BK / 4) : (e) % BM)
#define FETCHED_K(e) (4 * (NHWC ? (e) % (BK / 4) : (e) / BM))

// The lanes of a sum run the way that the output is contiguous, which is the "fast" side.
#define FAST_THREADS (NHWC ? COLUMN_THREADS : ROW_THREADS)
#define SLOW_THREADS (NHWC ? ROW_THREADS : COLUMN_THREADS)
#define FAST_VECTORS ((NHWC ? TN : TM) / 4)
#define SLOW_VECTORS ((NHWC ? TM : TN) / 4)

INLINE void add_products(unit4* sums, local const unit4* fast_side, local const unit4* slow_side) {
  unit4 fast[FAST_VECTORS];
  UNROLL
  for (int j = 0; j < FAST_VECTORS; ++j) fast[j] = fast_side[j * FAST_THREADS];
  UNROLL
  for (int i = 0; i < SLOW_VECTORS; ++i) {
    const unit4 slow = slow_side[i * SLOW_THREADS];
    UNROLL
    for (int j = 0; j < FAST_VECTORS; ++j) {
      sums[(4 * i + 0) * FAST_VECTORS + j] += PRODUCTS(slow.x, fast[j]);
      sums[(4 * i + 1) * FAST_VECTORS + j] += PRODUCTS(slow.y, fast[j]);
      sums[(4 * i + 2) * FAST_VECTORS + j] += PRODUCTS(slow.z, fast[j]);
      sums[(4 * i + 3) * FAST_VECTORS + j] += PRODUCTS(slow.w, fast[j]);
    }
  }
}

GROUP_KERNEL void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  local unit4 left_tiles[2][BK * LEFT_PITCH], right_tiles[2][RIGHT_VECTORS];

  const uint id = get_local_id(0), row_blocks = CEIL_DIV(matrices.rows, BM);
  const uint block = group_index(), panel = block % PANELS;
  const uint first_row = block / PANELS % row_blocks * BM, slice = block / PANELS / row_blocks;
  // Each 32 work-items form an 8 by 4 patch, which reads the fewest distinct vectors.
  const uint across = FAST_THREADS < 8 ? FAST_THREADS : 8, patches = FAST_THREADS / across;
  const uint fast = id % across + id / 32 % patches * across;
  const uint slow = id % 32 / across + id / 32 / patches * (32 / across);

  Row rows[LEFT_LOADS];
  UNROLL
  for (int i = 0; i < LEFT_LOADS; ++i)
    rows[i] = row_at(&conv, &matrices, slice / PARTS, first_row + FETCHED_ROW(id + i * THREADS));
  const size_t piece = (slice / PARTS * PANELS + panel) * PARTS + slice % PARTS;
  global const unit4* right = (global const unit4*)packed + piece * STEPS * RIGHT_VECTORS + id;
  const int first_k = slice % PARTS * STEPS * BK;

  unit4 sums[SQUARES], next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
  CLEAR(sums, SQUARES);
#ifdef DOT_EXTENSION
  uint4 row_sums[TM / 4], column_sums[TN / 4];
  CLEAR(row_sums, TM / 4);
  CLEAR(column_sums, TN / 4);
  const uint padding_words = padding_word(&conv);
#endif
#if HAS_TOTALS
  volatile sumV totals[SQUARES];  // seldom touched, so kept out of the registers
  CLEAR(totals, SQUARES);
#endif

  ROLLED
  for (int step = 0; step <= STEPS; ++step) {
    if (step < STEPS) {
      UNROLL
      for (int i = 0; i < LEFT_LOADS; ++i) {
        const uint e = id + i * THREADS;
        if (LEFT_VECTORS % THREADS == 0 || e < LEFT_VECTORS)
          next_left[i] = load_left(&conv, &matrices, &rows[i], first_k + step * BK + FETCHED_K(e));
      }
      UNROLL
      for (int i = 0; i < RIGHT_LOADS; ++i)
        if (RIGHT_VECTORS % THREADS == 0 || id + i * THREADS < RIGHT_VECTORS)
          next_right[i] = right[step * RIGHT_VECTORS + i * THREADS];
    }
    if (step > 0) {
      local const unit4* left_tile = left_tiles[~step & 1] + (NHWC ? slow : fast);
      local const unit4* right_tile = right_tiles[~step & 1] + (NHWC ? fast : slow);
      UNROLL
      for (int k = 0; k < BK; ++k) {
        local const unit4 *a = left_tile + k * LEFT_PITCH, *b = right_tile + k * (BN / 4);
        add_products(sums, NHWC ? b : a, NHWC ? a : b);
#ifdef DOT_EXTENSION
        add_side(column_sums, b, TN / 4, COLUMN_THREADS, padding_words, 0);
        if (ROW_SUMS)
          add_side(row_sums, a, TM / 4, ROW_THREADS, ONES, dot_word(ONES, padding_words));
#endif
      }
#if HAS_TOTALS
      if (step % (CHUNK / BK) == 0) FLUSH(totals, sums, SQUARES)
#endif
    }
    if (step < STEPS) {
      UNROLL
      for (int i = 0; i < LEFT_LOADS; ++i) {
        const uint e = id + i * THREADS;
        if (LEFT_VECTORS % THREADS && e >= LEFT_VECTORS) continue;
        local unit* to =
            (local unit*)(left_tiles[step & 1] + FETCHED_K(e) * LEFT_PITCH) + FETCHED_ROW(e);
        to[0] = next_left[i].x;
        to[4 * LEFT_PITCH] = next_left[i].y;
        to[8 * LEFT_PITCH] = next_left[i].z;
        to[12 * LEFT_PITCH] = next_left[i].w;
      }
      UNROLL
      for (int i = 0; i < RIGHT_LOADS; ++i)
        if (RIGHT_VECTORS % THREADS == 0 || id + i * THREADS < RIGHT_VECTORS)
          right_tiles[step & 1][id + i * THREADS] = next_right[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  UNROLL
  for (int e = 0; e < SQUARES; ++e) {
    const int i = e / FAST_VECTORS, j = e % FAST_VECTORS;
    const int along_slow = 4 * (slow + i / 4 * SLOW_THREADS) + i % 4;
    const int along_fast = 4 * (fast + j * FAST_THREADS);
    const int row = first_row + (NHWC ? along_slow : along_fast);
    const int c = panel * BN + (NHWC ? along_fast : along_slow);
#ifdef DOT_EXTENSION
    const uint4 of_rows = NHWC ? (uint4)(((uint*)row_sums)[i]) : row_sums[j];
    const uint4 of_columns = NHWC ? column_sums[j] : (uint4)(((uint*)column_sums)[i]);
    const uint4 offsets = ROW_SUMS ? kept_offsets(&conv, slice / PARTS, c) : 0;
    const sumV total = as_int4(sums[e] - of_columns - offsets * of_rows);
#else
    sumV total = TO_SUM(sums[e]);
#endif
#if HAS_TOTALS
    total += totals[e];
#endif
    if (row < matrices.rows && (COUT % BN == 0 || c < COUT))
      store_result(&conv, &matrices, slice, row, c, total);
  }
}
