// A left operand of mobile/tiles.h that is read from the input, with a run for each tap.
//
// The including file has `tap_starts(conv, matrices, tile, tap)`, which gives the index of each
// row's pixel, or -1 for padding. `matrices->padding` is a pixel of the input's offset.

#define RUNS TAPS
#define RUN_LENGTH CIN
#define PRODUCTS GROUPS
// Four addresses and totals leave registers for only two units of each row.
#define UNITS (GATHERED ? 1 : HAS_TOTALS ? 2 : 4)

#if GATHERED
typedef int4 Rows;
#define rows_at tap_starts
#else
typedef struct {
  global const src_t* starts[4];
  uint passed, unused;  // in bytes
} Rows;

INLINE Rows rows_at(const Conv* conv, const Matrices* matrices, const Tile tile, const int tap) {
  int starts[4];
  vstore4(tap_starts(conv, matrices, tile, tap), 0, starts);
  Rows rows;
  FOUR_TIMES(i, rows.starts[i] = starts[i] < 0 ? matrices->padding : conv->src + (uint)starts[i])
  rows.passed = rows.unused = 0;
  return rows;
}

INLINE global const src_t* row_of(const Rows* rows, const int i) {
  global const src_t* from = rows->starts[i];
  return ADVANCE(const src_t, from, rows->passed);
}

INLINE void skip(Rows* rows, const uint count) { rows->passed += count * (uint)sizeof(src_t); }

// After the last row, goes on by `count` elements.
INLINE void pass_row(const Conv* conv, Rows* rows, const int i, const int count) {
  if (i == 3) skip(rows, count);
}
#endif
