// Copies rows of `from_length` elements of STORAGE as rows of `to_length`, cut or filled with
// zeros.
//
// A work-item stores one PIECE, which is a type of STEP elements. STEP divides `to_length`.

kernel void resize_rows(global const STORAGE* restrict from, global PIECE* restrict to,
                        const uint pieces, const uint from_length, const uint to_length) {
  const uint id = get_global_id(0), across = to_length / STEP, first = id % across * STEP;
  if (id >= pieces) return;
  global const STORAGE* row = from + id / across * from_length;
  union {
    STORAGE elements[STEP];
    PIECE whole;
  } piece;
#pragma unroll
  for (int i = 0; i < STEP; ++i) piece.elements[i] = first + i < from_length ? row[first + i] : 0;
  to[id] = piece.whole;
}
