// DIRECT's weight gradient, for groups of few channels. A unit is a tile of TAP_ROWS by TAP_COLUMNS
// taps of one channel of FILTER_LANES neighbouring filters. Its sums stay in registers while it
// takes in strips of STRIP outputs along a row, and a loaded input serves every tap that meets it.
//
// FILTER_LANES is VEC or 1. With 1, a CPU's lanes run along the strip, which is one vector long.
// RAGGED is 0 if every row is known to be whole strips.

#include "gradient/parts.h"

#define TAP_TILE (TAP_ROWS * TAP_COLUMNS)
#define TILES_ACROSS CEIL_DIV(KW, TAP_COLUMNS)
#define TAP_TILES (CEIL_DIV(KERNEL_ROWS, TAP_ROWS) * TILES_ACROSS)
#define PAIRS (CEIL_DIV(DST_CHANNELS, FILTER_LANES) * CIN)  // of filters and a channel
#define ALONG_ROW (FILTER_LANES < VEC)

typedef struct {
  int filter, c;
  int row, column;  // of the first tap
} Unit;

INLINE Unit unit_at(const uint pair, const uint tile) {
  const Unit unit = {pair / CIN * FILTER_LANES, pair % CIN, tile / TILES_ACROSS * TAP_ROWS,
                     tile % TILES_ACROSS * TAP_COLUMNS};
  return unit;
}

INLINE int strips_across(const Conv* conv) { return CEIL_DIV(conv->layer.out_width, STRIP); }
INLINE int strip_count(const Conv* conv) {
  return output_planes(conv) * conv->layer.out_height * strips_across(conv);
}
// Its `x` counts strips.
INLINE Pixel strip_at(const Conv* conv, const int index) {
  return pixel_at(index, conv->layer.out_height, strips_across(conv));
}

// Whether the `i`-th of a unit's kernel rows has input, and the index of that in column 0.
INLINE bool find_row(const Conv* conv, const Unit unit, const Pixel at, const int i, int* index) {
  const int z = window_front(conv, at.n) + planes_to_row(unit.row + i);
  const int y = window_top(conv, at.y) + rows_to_row(unit.row + i);
  const int c = unit.filter / COUT * CIN + (FILTER_LANES > 1 ? 0 : unit.c);
  *index = src_index(conv, image_of(conv, at.n), c, src_row(conv, z, y), 0);
  return has_row(conv, z, y);
}

#if ALONG_ROW
// Lanes past the row's end are zero on both sides, as the input there may be infinite.
INLINE void add_strip(const Conv* conv, const Unit unit, const Pixel at, realV* sums) {
  const int x = at.x * STRIP, count = conv->layer.out_width - x;
  const int index = dst_index(conv, at.n, unit.filter, at.y, x);
  const VECTOR(MASK) real_output = CONVERT(MASK, LANES < count);
  const realV gradient = NHWC ? gather_gradient(conv, index, DST_CHANNELS, count)
                              : select((realV)0.0f, load_gradient(conv, index, count), real_output);
  const int left = window_left(conv, x) + unit.column * DW;
  UNROLL
  for (int i = 0; i < TAP_ROWS; ++i) {
    int row;
    const bool exists = find_row(conv, unit, at, i, &row);
    UNROLL
    for (int j = 0; j < TAP_COLUMNS; ++j) {
      const realV input = exists ? load_columns(conv, row, left + j * DW, SW) : 0.0f;
      sums[i * TAP_COLUMNS + j] += gradient * select((realV)0.0f, input, real_output);
    }
  }
}
#else
// Several columns of taps are never dilated. A single one skips the input between its windows.
#define INPUT_STEP (TAP_COLUMNS > 1 ? 1 : SW)
#define INPUTS ((STRIP - 1) * SW / INPUT_STEP + TAP_COLUMNS)

#if CPU
typedef realV Loaded;
#define as_reals(loaded) (loaded)

INLINE Loaded gradient_lanes(const Conv* conv, const Unit unit, const long index) {
  if (DST_CHANNELS % VEC) return load_gradient(conv, index, DST_CHANNELS - unit.filter);
  return load_reals(conv->weights + index, false);
}

// The vectors of channels that the groups of a unit's filters can reach.
#define SPANNED CEIL_DIV((VEC % COUT ? (VEC - 2) / COUT + 2 : VEC / COUT) * CIN, VEC)

INLINE realV channel_lanes(const Conv* conv, const long index) {
  const bool aligned = SRC_CHANNELS % VEC == 0 && CIN == 1 && COUT == 1;
  return aligned || index <= src_size(conv) - VEC
             ? load_lanes(conv, index, false)
             : gather_lanes(conv, index, 1, 0, src_size(conv) - index);
}

// From the first channel of the first filter's group, each lane's own channel. The loads start at
// the unit's channel, as only a shuffle that is known at compile time is one instruction.
INLINE Loaded input_lanes(const Conv* conv, const Unit unit, long index) {
  if (CIN == 1 && COUT == 1) return channel_lanes(conv, index);
  const intV own = (LANES + (VEC % COUT ? unit.filter % COUT : 0)) / COUT * CIN;
  index += unit.c;
  realV lanes = 0.0f;
  UNROLL
  for (int i = 0; i < SPANNED; ++i) {
    const realV more = shuffle(channel_lanes(conv, index + i * VEC), CONVERT(JOIN(u, MASK), own));
    lanes = i ? select(lanes, more, CONVERT(MASK, own >= i * VEC)) : more;
  }
  return lanes;
}
#else
// A vector as it lies in memory. Taking it apart before all are asked for would wait for each.
#if STORED_AS_REAL || VEC == 1
typedef srcV Loaded;
#elif VEC == 2
typedef uint Loaded;
#else
typedef uint2 Loaded;
#endif

INLINE realV as_reals(const Loaded loaded) {
#if SRC_TYPE == BF16 && VEC > 1
  uintV bits = 0;
  bits.even = loaded << 16;
  bits.odd = loaded & 0xffff0000u;
  return REINTERPRET(float, bits);
#else
  return widened(REINTERPRET(SRC_STORAGE, loaded));
#endif
}

#define gradient_lanes(conv, unit, index) (*(global const Loaded*)((conv)->weights + (index)))
#define input_lanes(conv, unit, index) (*(global const Loaded*)((conv)->src + (index)))
#endif

INLINE void load_inputs(const Conv* conv, const Unit unit, const Pixel at, const int i,
                        Loaded* inputs) {
  int row;
  const bool exists = find_row(conv, unit, at, i, &row);
  const int left = window_left(conv, at.x * STRIP) + unit.column * DW;
  const long start = row + (BORDER ? 0 : (long)left * SRC_X_STEP);
  UNROLL
  for (int e = 0; e < INPUTS; ++e) {
    const int column = left + e * INPUT_STEP;
    const long offset = (long)(BORDER ? src_column(conv, column) : e * INPUT_STEP) * SRC_X_STEP;
    inputs[e] =
        exists & has_column(conv, column) ? input_lanes(conv, unit, start + offset) : (Loaded)0;
  }
}

// Outputs past the row's end are left out, as the input there may be infinite. A GPU asks for
// all its loads first, and has no branch for them to sink into. A CPU lacks the registers.
INLINE void add_strip(const Conv* conv, const Unit unit, const Pixel at, realV* sums) {
  const int count = RAGGED ? conv->layer.out_width - at.x * STRIP : STRIP;
  const long index = dst_index(conv, at.n, unit.filter, at.y, at.x * STRIP);
  Loaded gradients[STRIP], inputs[TAP_ROWS][INPUTS];
  UNROLL
  for (int e = 0; e < STRIP; ++e)
    gradients[e] = e < count ? gradient_lanes(conv, unit, index + e * DST_X_STEP) : (Loaded)0;
  UNROLL
  for (int i = 0; i < TAP_ROWS; ++i)
    if (!CPU) load_inputs(conv, unit, at, i, inputs[i]);
  UNROLL
  for (int i = 0; i < TAP_ROWS; ++i) {
    if (CPU) load_inputs(conv, unit, at, i, inputs[i]);
    UNROLL
    for (int e = 0; e < STRIP; ++e) {
      if (CPU && e >= count) continue;
      UNROLL
      for (int j = 0; j < TAP_COLUMNS; ++j) {
        realV* sum = sums + i * TAP_COLUMNS + j;
        const realV more =
            *sum + as_reals(gradients[e]) * as_reals(inputs[i][e * SW / INPUT_STEP + j]);
        *sum = e < count ? more : *sum;
      }
    }
  }
}

#endif

// The sums of a unit's `e`-th tap, unless that lies past the kernel.
INLINE void store_tap(const Conv* conv, const Part part, const Unit unit, const int e, realV sums) {
  const int row = unit.row + e / TAP_COLUMNS, column = unit.column + e % TAP_COLUMNS;
  if (row >= KERNEL_ROWS || column >= KW) return;
#if ALONG_ROW
  real lanes[VEC];
  STORE(sums, lanes);
  UNROLL
  for (int i = 1; i < VEC; ++i) lanes[0] += lanes[i];
  sums = lanes[0];
#endif
  store_sums(conv, part, weight_index(conv, unit.filter, unit.c, row * KW + column), DEPTH, sums,
             min(FILTER_LANES, DST_CHANNELS - unit.filter), false);
}
