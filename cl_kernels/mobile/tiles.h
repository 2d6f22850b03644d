// The multiply of GEMM, INDIRECT, DIRECT and WINOGRAD for GPUs with 64 registers and no local
// memory of their own. A work-item keeps 4 rows (pixels or tiles) by 4 filters in registers, and
// reads both operands from global memory in aligned vectors.
//
// SLOTS neighbouring work-items share their rows, and read neighbouring vectors of a panel. Four
// such sets share a panel, so the 16 work-items of a Mali's warp touch few cache lines.
//
// packed: [slice][panel] as in multiply/panel_formats.h. A slice is a group, or for WINOGRAD one
// point of a group. A panel of words ends with a row for the sums of its filters.
//
// A row of the left operand is RUNS runs of RUN_LENGTH consecutive elements, of which an iteration
// takes STEP. With GATHERED, a run is instead the channels of a pixel, wherever those lie. ROW_SUMS
// says that 8-bit weights have offsets.
//
// The including file defines PRODUCTS (the slices), MULTIPLY_PARAMETERS and BIND_MATRICES, which
// fills a `Matrices`, and the type `Tile`. It includes mobile/matrix.h or mobile/taps.h, and has:
//   int tile_count(conv, matrices)
//   Tile tile_at(conv, matrices, slice, index)
//   store_tile(conv, matrices, tile, c, sums)    the four rows of filters `c` to `c + 3`

#include "mobile/totals.h"

#define NR (SLOTS * 4)
#define PANELS CEIL_DIV(COUT, NR)
#define RUN_UNITS CEIL_DIV(RUN_LENGTH, PER_UNIT)
#define PANEL_ROWS (RUNS * RUN_UNITS + (PER_UNIT == 4))

// A work-item's place in its panel.
typedef global const unit4* Panel;

// Adds the outer product of one unit of each row, and the panel's next row.
INLINE void add_products(const Conv* conv, Sums* sums, const unit4 left, Panel* panel) {
  const unit4 filters = **panel;
  ADVANCE(const unit4, *panel, OPAQUE(conv, SLOTS * (uint)sizeof(unit4)));
  sums->rows[0] = plus_products(sums->rows[0], left.x, filters);
  sums->rows[1] = plus_products(sums->rows[1], left.y, filters);
  sums->rows[2] = plus_products(sums->rows[2], left.z, filters);
  sums->rows[3] = plus_products(sums->rows[3], left.w, filters);
#if PER_UNIT == 4
  if (ROW_SUMS) sums->of_inputs += dot_words(ONES, left);
#endif
}

// Adds the next UNITS units of each row, which are the run's elements from the `k`-th on.
INLINE void add_units(const Conv* conv, Sums* sums, Rows* rows, const int k, Panel* panel) {
#if GATHERED
  const unit4 left = (unit4)(gather_unit(conv, rows->x, k), gather_unit(conv, rows->y, k),
                             gather_unit(conv, rows->z, k), gather_unit(conv, rows->w, k));
  add_products(conv, sums, left, panel);
#else
  unit4 left[4];
  FOUR_TIMES(i, left[i] = load_units(row_of(rows, i), UNITS);
             pass_row(conv, rows, i, UNITS * PER_UNIT))
#define ADD_UNIT(lane) \
  add_products(conv, sums, (unit4)(left[0].lane, left[1].lane, left[2].lane, left[3].lane), panel)
  ADD_UNIT(x), ADD_UNIT(y);
  if (UNITS == 4) ADD_UNIT(z), ADD_UNIT(w);
#endif
}

// Adds STEP elements of each row, from the run's `k`-th on. Addresses are found anew for each step:
// carried from one to the next, they cost Mesa a tenth more instructions.
INLINE void add_step(const Conv* conv, Sums* sums, const Rows* starts, Panel panel, const uint k) {
  Rows rows = *starts;  // Mesa 22 does not copy a struct that is passed by value
#if !GATHERED
  skip(&rows, k);
#endif
  ADVANCE(const unit4, panel, k*(SLOTS * (uint)sizeof(unit4) / PER_UNIT));
  REPEAT(i, STEP / PER_UNIT / UNITS, add_units(conv, sums, &rows, k, &panel))
}

// It goes from the end to the start, so that one register counts both the steps and the chunks.
INLINE void add_run(const Conv* conv, Sums* sums, const Rows rows, const Panel panel) {
  uint k = ROUND_UP(RUN_LENGTH, STEP);
#ifndef ANY_CHANNELS
  k = OPAQUE(conv, k);
#endif
  do {
    ROLLED
    do add_step(conv, sums, &rows, panel, k -= STEP);
    while (HAS_TOTALS ? k % CHUNK_LENGTH : k);
    if (HAS_TOTALS) flush(sums);
  } while (HAS_TOTALS && k);
}

#if PER_UNIT == 2
#include "mobile/halves.h"
#elif PER_UNIT == 4
// Takes out the input's offset times the weights, and the weights' offsets times the input.
INLINE void remove_offsets(const Conv* conv, int4* totals, const uint4 of_inputs,
                           const uint4 of_filters, const int filter) {
  const uint src_offset = (char)padding_word(conv);
  global const int* terms = conv->terms + WEIGHT_OFFSETS + filter;
  const uint4 offsets = ROW_SUMS ? as_uint4(vload4(0, terms) - (WEIGHTS_TYPE == U8 ? 128 : 0)) : 0;
  uint inputs[4];
  vstore4(of_inputs - src_offset * (RUNS * RUN_UNITS * 4), 0, inputs);
  FOUR_TIMES(
      i, totals[i] = as_int4(as_uint4(totals[i]) - src_offset * of_filters - offsets * inputs[i]))
}

// Fills the last row of each panel, after packing. One work-item sums one filter.
kernel void sum_filters(CONV_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  const size_t panel = get_global_id(0) / NR;
  if (panel >= PRODUCTS * PANELS) return;
  global uint* word = (global uint*)packed + panel * PANEL_ROWS * NR + get_global_id(0) % NR;
  uint sum = 0;
  ROLLED
  for (int k = 1; k < PANEL_ROWS; ++k, word += NR) sum += dot_word(ONES, *word);
  *word = sum;
}
#endif

#ifdef GROUP_SIZE
__attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#endif
kernel void multiply(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  const Matrices matrices = BIND_MATRICES;
  const uint id = get_global_id(0), warp = id / (4 * SLOTS), block = warp / PANELS;
  const uint tiles = tile_count(conv, &matrices), blocks = CEIL_DIV(tiles, 4);
  const uint slice = PRODUCTS > 1 ? block / blocks : 0, column = warp - block * PANELS;
  const uint index = (block - slice * blocks) * 4 + id / SLOTS % 4;
  const int c = column * NR + id % SLOTS * 4;
  if (slice >= PRODUCTS || index >= tiles || c >= COUT) return;

  const Tile tile = tile_at(conv, &matrices, slice, index);
  const size_t start = (size_t)(slice * PANELS + column) * (PANEL_ROWS * SLOTS) + id % SLOTS;
  Panel panel = (Panel)packed;
  ADVANCE(const unit4, panel, start * sizeof(unit4));
  Sums sums;
  clear(&sums);
  ROLLED
  for (uint run = 0; run < (RUNS > 1 ? OPAQUE(conv, RUNS) : 1); ++run) {
    add_run(conv, &sums, rows_at(conv, &matrices, tile, run), panel);
    ADVANCE(const unit4, panel, RUN_UNITS * SLOTS * (uint)sizeof(unit4));
  }

  sumV totals[4];
  FOUR_TIMES(i, totals[i] = total_of(&sums, i))
#if PER_UNIT == 2
  settle_halves(conv, &matrices, tile, slice, c, panel - PANEL_ROWS * SLOTS, totals);
#elif PER_UNIT == 4
  remove_offsets(conv, totals, sums.of_inputs, *panel, slice * COUT + c);
#endif
  const Conv anew = BIND_CONV;  // or the output's addresses would wait in registers all along
  store_tile(&anew, &matrices, tile, c, totals);
}
