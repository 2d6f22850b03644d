// Winograd's input and output transforms in integers, for 8-bit data.
//
// INPUT_H, INPUT_W, OUTPUT_H and OUTPUT_W list integer matrices, with the points in the order of
// winograd/transforms.h. A transformed input fits 16 bits, so each lane holds two channels. The
// products wrap in 32 bits, and their transform is the sum times an odd factor and 2^SCALE_BITS.
// SCALE_INVERSE undoes the factor modulo 2^32, so a sum is exact if it fits in the other bits.

#include "common/load.h"
#include "dots/instructions.h"
#include "winograd/tiles.h"

#define WORD_CHANNELS (2 * VEC)
typedef WIDE(short) shortsV;
typedef WIDE(src_t) __attribute__((aligned(1))) bytesV;

constant short input_h[] = {INPUT_H}, input_w[] = {INPUT_W};
constant int output_h[] = {OUTPUT_H}, output_w[] = {OUTPUT_W};

// The sum of `row[i] * v[i]` over every other i from `first` on.
INLINE shortsV alternate_terms(const shortsV* v, constant short* row, const int first,
                               const int points) {
  shortsV sum = 0;
  UNROLL
  for (int i = first; i < MAX_POINTS; i += 2)
    if (i < points) sum += row[i] * v[i];
  return sum;
}

// The rows of +p and -p share their even terms and differ in the sign of the odd ones.
INLINE void input_axis(shortsV* to, const int step, const shortsV* v, constant short* matrix,
                       const int points) {
  const int last = points - 1;
  to[0] = alternate_terms(v, matrix, 0, points);
  if (last) to[last * step] = alternate_terms(v, matrix + last * points, 1, points);
  UNROLL
  for (int i = 1; i < MAX_POINTS - 1; i += 2) {
    if (i >= last) continue;
    const shortsV even = alternate_terms(v, matrix + i * points, 0, points);
    const shortsV odd = alternate_terms(v, matrix + i * points, 1, points);
    to[i * step] = even + odd;
    to[(i + 1) * step] = even - odd;
  }
}

// Output `j` of an axis. Even ones see a pair's sum, and odd ones its difference.
INLINE uintV output_of(const uintV* v, constant int* matrix, const int points, const int j) {
  constant int* row = matrix + j * points;
  uintV sum = (uint)row[0] * v[0] + (points > 1 ? (uint)row[points - 1] * v[points - 1] : 0);
  UNROLL
  for (int i = 1; i < MAX_POINTS - 1; i += 2)
    if (i < points - 1) sum += (uint)row[i] * (j % 2 ? v[i] - v[i + 1] : v[i] + v[i + 1]);
  return sum;
}

// A tile's row however it lies, for the edges of the buffer and of a border.
OUTLINED void gather_row(const Conv conv, shortsV* row, const int start, const int left,
                         const int channels) {
  ROLLED
  for (int j = 0; j < POINTS_W; ++j) {
    row[j] = (short)conv.layer.src_offset;
    if (!has_column(&conv, left + j * DW)) continue;
    global const src_t* from = conv.src + start + src_column(&conv, left + j * DW) * SRC_X_STEP;
    ROLLED
    for (long c = 0; c < min(channels, WORD_CHANNELS); ++c)
      ((short*)(row + j))[c] = from[c * src_channel_step(&conv)];
  }
}

// Eight columns of a channel and of the one `step` on, as words.
INLINE intV load_pairs(global const src_t* from, const long step) {
  return CONVERT(int, LOAD(from)) & 0xffff | CONVERT(int, LOAD(from + step)) << 16;
}

// Row `i` of a tile, less the offset. Lanes past the last channel hold any 8-bit values, which
// meet weights of zero.
INLINE void load_tile_row(const Conv* conv, shortsV* row, const TileInput input, const int i) {
  const int y = input.top + i * DH, left = input.left;
  if (!has_row(conv, input.z, y)) {
    CLEAR(row, POINTS_W);
    return;
  }
  const int start = src_index(conv, input.image, input.c, src_row(conv, input.z, y), 0);
  const long index = start + (long)left * SRC_X_STEP, step = src_channel_step(conv);
  const long reach =
      NHWC ? (POINTS_W - 1L) * DW * SRC_X_STEP + WORD_CHANNELS : (WORD_CHANNELS - 1) * step + VEC;
  const bool clear = left >= 0 && left + (POINTS_W - 1) * DW < conv->layer.width;
  if ((NHWC || (POINTS_W - 1) * DW < VEC) && (!BORDER || clear) && index >= 0 &&
      index + reach <= src_size(conv)) {
    global const src_t* from = conv->src + index;
#if NHWC
    UNROLL
    for (long j = 0; j < POINTS_W; ++j)
      row[j] =
          __builtin_convertvector(*(global const bytesV*)(from + j * DW * SRC_X_STEP), shortsV);
#else  // which has 8 lanes
    intV columns[VEC];
    LOAD_EIGHT_COLUMNS(columns, load_pairs(from + 2 * c * step, step))
    UNROLL
    for (long j = 0; j < POINTS_W; ++j) row[j] = as_short16(columns[j * DW % VEC]);
#endif
  } else {
    shortsV gathered[POINTS_W];
    gather_row(*conv, gathered, start, left, input.channels);
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) row[j] = gathered[j];
  }
  UNROLL
  for (int j = 0; j < POINTS_W; ++j) row[j] -= (short)conv->layer.src_offset;
  if (BORDER || clear) return;
  UNROLL
  for (int j = 0; j < POINTS_W; ++j) row[j] &= (short)-column_inside(conv, left + j * DW);
}

// Transforms the tile at `origin`, for a vector of a group's channels from `c` on. Point p goes to
// `to[p * step]`.
INLINE void transform_input(const Conv* conv, const Pixel origin, const int group, const int c,
                            global uintV* to, const long step) {
  const TileInput input = tile_input(conv, origin, group, c);
  shortsV columns[POINTS];
  ROLLED
  for (int i = 0; i < POINTS_H; ++i) {
    shortsV row[POINTS_W];
    load_tile_row(conv, row, input, i);
    input_axis(columns + i, POINTS_H, row, input_w, POINTS_W);
  }
  ROLLED
  for (long j = 0; j < POINTS_W; ++j) {
    shortsV column[POINTS_H];
    input_axis(column, 1, columns + j * POINTS_H, input_h, POINTS_H);
    UNROLL
    for (int i = 0; i < POINTS_H; ++i)
      to[(i * POINTS_W + j) * step] = __builtin_astype(column[i], uintV);
  }
}

// The first half of the reverse: from the products at `from[p * step]` to a row for each output's.
INLINE void transform_columns(uintV rows[TILE_H * POINTS_W], global const uintV* from,
                              const long step) {
  ROLLED
  for (long j = 0; j < POINTS_W; ++j) {
    uintV column[POINTS_H];
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) column[i] = from[(i * POINTS_W + j) * step];
    UNROLL
    for (int i = 0; i < TILE_H; ++i)
      rows[i * POINTS_W + j] = output_of(column, output_h, POINTS_H, i);
  }
}

// The sum of output `j` of such a row.
INLINE intV sum_in_row(const uintV* row, const int j) {
  return REINTERPRET(int, output_of(row, output_w, POINTS_W, j) * SCALE_INVERSE) >> SCALE_BITS;
}
