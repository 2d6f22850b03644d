// Copies matrices of 16-bit elements from [rows][columns] to [columns][rows]. A work-group moves a
// square through local memory, so that its loads and its stores both run along memory.
//
// A load is a READ, which is a type of READ_LENGTH elements that divide the columns. A store is a
// WRITE, whose WRITE_LENGTH divides the rows.

#define SIDE 64
#define THREADS 256

kernel void transpose_halves(global const ushort* restrict from, global ushort* restrict to,
                             const uint rows, const uint columns) {
  local ushort square[SIDE][SIDE + 2];  // the spare word spreads a column over the banks
  const uint across = (columns + SIDE - 1) / SIDE, down = (rows + SIDE - 1) / SIDE;
  const uint group = get_global_id(0) / THREADS, start = group / across / down * rows * columns;
  const uint top = group / across % down * SIDE, left = group % across * SIDE;
#pragma unroll
  for (uint i = 0; i < SIDE * SIDE; i += THREADS * READ_LENGTH) {
    const uint place = i + get_local_id(0) * READ_LENGTH, y = place / SIDE, x = place % SIDE;
    // What lies past an edge repeats the last that does not, so the loads need no branch.
    const uint row = min(top + y, rows - 1), column = min(left + x, columns - READ_LENGTH);
    union {
      READ whole;
      ushort elements[READ_LENGTH];
    } piece;
    piece.whole = *(global const READ*)(from + start + row * columns + column);
#pragma unroll
    for (int e = 0; e < READ_LENGTH; ++e) square[y][x + e] = piece.elements[e];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (uint i = 0; i < SIDE * SIDE; i += THREADS * WRITE_LENGTH) {
    const uint place = i + get_local_id(0) * WRITE_LENGTH, x = place / SIDE, y = place % SIDE;
    union {
      WRITE whole;
      ushort elements[WRITE_LENGTH];
    } piece;
#pragma unroll
    for (int e = 0; e < WRITE_LENGTH; ++e) piece.elements[e] = square[y + e][x];
    if (top + y < rows && left + x < columns)
      *(global WRITE*)(to + start + (left + x) * rows + top + y) = piece.whole;
  }
}
