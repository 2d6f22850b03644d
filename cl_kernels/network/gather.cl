// Fills ranges of one axis of dst from ranges of up to eight sources, in one launch.
//
// Each tensor is [rows][axis][inner], of TYPE, with its own start and pitch of rows.
// pieces: a source, an index there, an index in dst, and whether VEC elements are moved or one.
// An item is one vector of a piece in ROWS rows. Where `inner` is 1, vectors run along the axis.

#include "network/elements.h"

#define SOURCES 8

typedef struct {
  int items, rows, pieces, inner;
  int starts[SOURCES + 1], pitches[SOURCES + 1];  // dst comes last
} Gather;

#define SOURCE(n) global const void* restrict src##n

KERNEL void gather(global void* restrict dst, SOURCE(0), SOURCE(1), SOURCE(2), SOURCE(3), SOURCE(4),
                   SOURCE(5), SOURCE(6), SOURCE(7), global const int* restrict pieces,
                   const Gather g) {
  global const void* const sources[] = {src0, src1, src2, src3, src4, src5, src6, src7};
  const uint vectors = CEIL_DIV(g.inner, VEC);
  const Share share = items_of_work_item(g.items);
  uint vector = share.begin % vectors, number = share.begin / vectors % g.pieces;
  int row = share.begin / vectors / g.pieces * ROWS;
  for (int item = share.begin; item < share.end; ++item) {
    const int4 piece = vload4(number, pieces);
    const int column = max(first_column(vector, g.inner), 0), end = min(row + ROWS, g.rows);
    global const void* src = sources[0];
    int from = g.starts[0], pitch = g.pitches[0];
    UNROLL
    for (int i = 1; i < SOURCES; ++i)
      if (i == piece.x) src = sources[i], from = g.starts[i], pitch = g.pitches[i];
    from += piece.y * g.inner + column;
    const int to = g.starts[SOURCES] + piece.z * g.inner + column, dst_pitch = g.pitches[SOURCES];
    if (piece.w) {
      for (int r = row; r < end; ++r)
        store_run(dst, TYPE, to + r * dst_pitch, load_run(src, TYPE, from + r * pitch));
    } else {
      for (int r = row; r < end; ++r)
        store_one(dst, TYPE, to + r * dst_pitch, load_one(src, TYPE, from + r * pitch));
    }
    if (++vector < vectors) continue;
    vector = 0;
    if (++number == g.pieces) number = 0, row += ROWS;
  }
}
