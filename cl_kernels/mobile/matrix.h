// A left operand of mobile/tiles.h whose rows are LEFT_PITCH elements apart, and are one run each.
// The including file has `first_row_of(conv, matrices, tile)`, the address of a tile's first row.

#define RUNS 1
#define UNITS 4

// The rows are taken in turn, so that one address serves them all.
typedef struct {
  global const left_t* next;
} Rows;

INLINE Rows rows_at(const Conv* conv, const Matrices* matrices, const Tile tile, const int run) {
  const Rows rows = {first_row_of(conv, matrices, tile)};
  return rows;
}

INLINE global const left_t* row_of(const Rows* rows, const int i) { return rows->next; }

INLINE void skip(Rows* rows, const uint count) {
  ADVANCE(const left_t, rows->next, count*(uint)sizeof(left_t));
}

// Goes on to the next row, or after the last to the first, `count` elements further on.
INLINE void pass_row(const Conv* conv, Rows* rows, const int i, const int count) {
  const uint pitch = OPAQUE(conv, (uint)LEFT_PITCH * (uint)sizeof(left_t));
  const uint back = count * (uint)sizeof(left_t) - 3 * pitch;
  ADVANCE(const left_t, rows->next, i < 3 ? (long)pitch : upsample(-1, back));
}
