// Winograd's input and output transforms, on vectors of channels.
//
// An axis has POINTS_H or POINTS_W points (1, 4, 6, 8 or 10), in the order 0, +p, -p, ...,
// infinity. INPUT_H, INPUT_W, OUTPUT_H and OUTPUT_W list the matrices row by row. They are
// constants, so the unrolled loops below lose their zero terms at compile time.
//
// At stride 2 the matrices are F(3, 2)'s, for the even inputs and then for the odd ones. That makes
// 8 points, or 7 for three taps, where the odd inputs stay as they are.

#include "winograd/recompute.h"

constant real input_h[] = {INPUT_H}, input_w[] = {INPUT_W};
constant real output_h[] = {OUTPUT_H}, output_w[] = {OUTPUT_W};

// The sum of `row[i] * v[i]` over i = top, top - 2, ..., divided by `row[top]`.
INLINE realV alternate_terms(const realV* v, constant real* row, const int top) {
  realV sum = v[top];
  UNROLL
  for (int back = 2; back < MAX_POINTS; back += 2)
    if (back <= top && row[top - back] != 0.0f) sum += row[top - back] / row[top] * v[top - back];
  return sum;
}

// In place. The rows of +p and -p share their even terms and differ in the sign of the odd ones.
INLINE void input_axis(realV* v, constant real* matrix, const int points) {
  if (points == 1) return;
  const int last = points - 1;
  realV result[MAX_POINTS];
  result[0] = alternate_terms(v, matrix, last - 1);
  result[last] = alternate_terms(v, matrix + last * points, last);
  UNROLL
  for (int i = 1; i < MAX_POINTS - 1; i += 2) {
    if (i >= last) continue;
    constant real* row = matrix + i * points;
    const realV even = alternate_terms(v, row, last - 1);
    const realV odd = alternate_terms(v, row, last - 2);
    result[i] = even + row[last - 2] * odd;
    result[i + 1] = even - row[last - 2] * odd;
  }
  UNROLL
  for (int i = 0; i < MAX_POINTS; ++i)
    if (i < points) v[i] = result[i];
}

// In place, from `points` to `count` sums, which take the first places. Point i of sum j has the
// factor `matrix[i * point_step + j * sum_step]`. Even sums see a pair's sum, odd its difference.
INLINE void sum_points(realV* v, constant real* matrix, const int points, const int count,
                       const int point_step, const int sum_step) {
  if (points == 1) return;
  realV result[MAX_POINTS];
  // The points 0 and infinity reach only the first and the last sum. A loop that chose them by its
  // index would lose its UNROLL in Intel's compiler.
  UNROLL
  for (int j = 1; j < MAX_POINTS; ++j) result[j] = -0.0f;
  result[count - 1] = v[points - 1];
  result[0] = matrix[0] * v[0];
  UNROLL
  for (int i = 1; i < MAX_POINTS - 1; i += 2) {
    if (i >= points - 1) continue;
    const realV pair[2] = {v[i] + v[i + 1], v[i] - v[i + 1]};
    UNROLL
    for (int j = 0; j < MAX_POINTS; ++j)
      if (j < count) result[j] += matrix[i * point_step + j * sum_step] * pair[j % 2];
  }
  UNROLL
  for (int j = 0; j < MAX_POINTS; ++j)
    if (j < count) v[j] = result[j];
}

INLINE void output_axis(realV* v, constant real* matrix, const int points, const int outputs) {
  sum_points(v, matrix, points, outputs, 1, points);
}

INLINE void input_phases(realV* v, constant real* matrix, const int points, const int stride) {
  if (stride == 1) {
    input_axis(v, matrix, points);
    return;
  }
  realV even[MAX_POINTS], odd[MAX_POINTS];
  UNROLL
  for (int i = 0; i < 4; ++i) even[i] = v[2 * i], odd[i] = v[min(2 * i + 1, points - 1)];
  input_axis(even, matrix, 4);
  if (points == 8) input_axis(odd, matrix, 4);
  UNROLL
  for (int i = 0; i < 8; ++i)
    if (i < points) v[i] = i < 4 ? even[i % 4] : odd[i % 4];
}

INLINE void output_phases(realV* v, constant real* matrix, const int points, const int outputs,
                          const int stride) {
  output_axis(v, matrix, stride == 1 ? points : 4, outputs);
  if (stride == 1) return;
  if (points == 8) output_axis(v + 4, matrix, 4, outputs);
  UNROLL
  for (int i = 0; i < 3; ++i) v[i] += v[4 + i];
}

// Each input of an axis is a term of one of these points.
INLINE bool is_outer(const int i, const int points, const int stride) {
  return i == 0 || i == points - 1 || (stride > 1 && (i == 3 || i == 4 || (i == 5 && points == 7)));
}

INLINE void load_pixels(const Conv* conv, realV* row, const int index, const int left,
                        const int channels, const bool checked) {
#if BY_QUADS && !NHWC && DW == 1 && POINTS_W > 1
  // Eight columns of each channel, transposed, are far cheaper than a gather per pixel.
  const int step = src_channel_step(conv);
  if ((!BORDER || (left >= 0 && left + POINTS_W <= conv->layer.width)) && channels >= VEC &&
      index >= 0 && index <= src_size(conv) - (VEC - 1) * step - VEC - (MAX_POINTS - 8)) {
    realV lines[MAX_POINTS];
#if POINTS_W > 8
    LOAD_EIGHT_COLUMNS(lines + 2, load_lanes(conv, index + 2 + c * step, false))
#endif
    LOAD_EIGHT_COLUMNS(lines, load_lanes(conv, index + c * step, false))
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) row[j] = column_inside(conv, left + j) ? lines[j] : 0.0f;
    return;
  }
#endif
  UNROLL
  for (int j = 0; j < POINTS_W; ++j) {
    const int column = BORDER && checked ? src_column(conv, left + j * DW) - left : j * DW;
    row[j] = !checked || has_column(conv, left + j * DW)
                 ? load_channels(conv, index + column * SRC_X_STEP, channels, CIN)
                 : 0.0f;
  }
}

// Row `i` of a tile, as vectors of channels. `clear` promises that no column is in the border.
INLINE void load_tile_row(const Conv* conv, realV* row, const TileInput input, const int i,
                          const bool clear) {
  const int y = input.top + i * DH;
  const int index = src_index(conv, input.image, input.c, src_row(conv, input.z, y), input.left);
  if (!has_row(conv, input.z, y)) {
    CLEAR(row, POINTS_W);
  } else if (clear) {
    load_pixels(conv, row, index, input.left, input.channels, false);
  } else {
    load_pixels(conv, row, index, input.left, input.channels, true);
  }
}

// Transforms the tile at `origin`, for VEC channels of a group from `c` on. Point p goes to
// `to[p * step]`. False if an input was not finite: each is a term of a point that is probed.
INLINE bool transform_input(const Conv* conv, const Pixel origin, const int group, const int c,
                            global realV* to, const long step) {
  const TileInput input = tile_input(conv, origin, group, c);
  const bool clear = input.left >= 0 && input.left + (POINTS_W - 1) * DW < conv->layer.width;
  realV v[POINTS], probe = 0.0f;
  UNROLL_ON_GPU
  for (int i = 0; i < POINTS_H; ++i) {
    realV row[POINTS_W];
    load_tile_row(conv, row, input, i, CPU && NHWC && clear);
    input_phases(row, input_w, POINTS_W, SW);
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) v[i * POINTS_W + j] = row[j];
  }
  UNROLL_ON_GPU
  for (int j = 0; j < POINTS_W; ++j) {
    realV column[POINTS_H];
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) column[i] = v[i * POINTS_W + j];
    input_phases(column, input_h, POINTS_H, SH);
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) to[(i * POINTS_W + j) * step] = column[i];
    if (!is_outer(j, POINTS_W, SW)) continue;
    realV outer = column[0] + column[POINTS_H - 1];
    UNROLL
    for (int i = 1; i < POINTS_H - 1; ++i)
      if (is_outer(i, POINTS_H, SH)) outer += column[i];
    probe += outer;
  }
  return !saw_non_finite(probe);
}

// The reverse of `transform_input`: from the products at `from[p * step]` to finished outputs.
// False if one of their sums was not finite.
INLINE bool transform_output(const Conv* conv, const Pixel origin, const int group, const int c,
                             global const realV* from, const long step) {
  realV m[TILE_H * POINTS_W], probe = 0.0f;
  UNROLL_ON_GPU
  for (int j = 0; j < POINTS_W; ++j) {
    realV column[POINTS_H];
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) column[i] = from[(i * POINTS_W + j) * step];
    output_phases(column, output_h, POINTS_H, TILE_H, SH);
    UNROLL
    for (int i = 0; i < TILE_H; ++i) m[i * POINTS_W + j] = column[i];
  }
  const Channels channels = channels_from(conv, group * COUT + c);
  UNROLL_ON_GPU
  for (int i = 0; i < TILE_H; ++i) {
    if (origin.y + i * DH >= conv->layer.out_height) continue;
    realV row[POINTS_W], values[RUN], row_sum = -0.0f;
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) row[j] = m[i * POINTS_W + j];
    output_phases(row, output_w, POINTS_W, TILE_W, SW);
    CLEAR(values, RUN);
    UNROLL
    for (int j = 0; j < TILE_W; ++j) {
      row_sum += row[j];
      values[j] = finish(conv, row[j], channels);
    }
    probe += row_sum;
    store_tile_row(conv, origin, i, group, c, values);
  }
  return !saw_non_finite(probe);
}
