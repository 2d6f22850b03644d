// The transposes of Winograd's output and filter transforms, on vectors of channels.
// FILTER_H and FILTER_W list the filter transform's matrices, as in winograd/transforms.h.

#include "gradient/parts.h"
#include "winograd/transforms.h"

constant real filter_h[] = {FILTER_H}, filter_w[] = {FILTER_W};

// In place, from `outputs` to `points`. A pair of points differs in the sign of the odd outputs.
INLINE void spread_axis(realV* v, constant real* matrix, const int points, const int outputs) {
  if (points == 1) return;
  realV result[MAX_POINTS];
  result[0] = v[0];
  result[points - 1] = v[outputs - 1];
  UNROLL
  for (int i = 1; i < MAX_POINTS - 1; i += 2) {
    if (i >= points - 1) continue;
    realV terms[2] = {v[0], -0.0f};
    UNROLL
    for (int j = 1; j < MAX_POINTS; ++j)
      if (j < outputs) terms[j % 2] += matrix[j * points + i] * v[j];
    result[i] = terms[0] + terms[1];
    result[i + 1] = terms[0] - terms[1];
  }
  UNROLL
  for (int i = 0; i < MAX_POINTS; ++i)
    if (i < points) v[i] = result[i];
}

// In place, from `points` to `taps`.
INLINE void taps_axis(realV* v, constant real* matrix, const int points, const int taps) {
  sum_points(v, matrix, points, taps, taps, 1);
}

// A tile's row of the output's gradient, of which `columns` and `filters` exist.
INLINE void load_gradient_row(const Conv* conv, realV* row, const int index, const int columns,
                              const int filters) {
  const int step = dst_channel_step(conv);
#if BY_QUADS && !NHWC && DW == 1 && TILE_W > 1
  // Eight columns of each filter, transposed, are far cheaper than a gather per pixel.
  if (filters >= VEC && index <= output_pixels(conv) * DST_CHANNELS - (VEC - 1) * step - VEC) {
    realV lines[8];
    LOAD_EIGHT_COLUMNS(lines, load_reals(conv->weights + index + c * step, false))
    UNROLL
    for (int j = 0; j < TILE_W; ++j) row[j] = j < columns ? lines[j] : 0.0f;
    return;
  }
#endif
  UNROLL
  for (int j = 0; j < TILE_W; ++j) {
    const int own = index + j * DW * DST_X_STEP;
    row[j] = j >= columns ? 0.0f
             : !NHWC      ? gather_gradient(conv, own, step, filters)
#if CPU
             : COUT % VEC ? load_gradient(conv, own, filters)
#endif
                          : load_reals(conv->weights + own, false);
  }
}

// Transforms the tile at `origin`, for VEC filters of a group. Point p goes to `to[p * step]`.
INLINE void transform_gradient(const Conv* conv, const Pixel origin, const int group,
                               const int filter, global realV* to, const long step) {
  const int columns = CEIL_DIV(conv->layer.out_width - origin.x, DW);
  realV v[TILE_H * POINTS_W];
  UNROLL_ON_GPU
  for (int i = 0; i < TILE_H; ++i) {
    const int y = origin.y + i * DH;
    realV row[POINTS_W];
    CLEAR(row, POINTS_W);
    if (y < conv->layer.out_height)
      load_gradient_row(conv, row, dst_index(conv, origin.n, group * COUT + filter, y, origin.x),
                        columns, COUT - filter);
    spread_axis(row, output_w, POINTS_W, TILE_W);
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) v[i * POINTS_W + j] = row[j];
  }
  UNROLL_ON_GPU
  for (int j = 0; j < POINTS_W; ++j) {
    realV column[POINTS_H];
    UNROLL
    for (int i = 0; i < TILE_H; ++i) column[i] = v[i * POINTS_W + j];
    spread_axis(column, output_h, POINTS_H, TILE_H);
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) to[(i * POINTS_W + j) * step] = column[i];
  }
}

// From the sums at `from[p * step]` to taps. False if one of the first `lanes` is not finite.
INLINE bool transform_sums(global const realV* from, const long step, realV* taps,
                           const int lanes) {
  realV m[KH * POINTS_W], probe = 0.0f;
  UNROLL_ON_GPU
  for (int j = 0; j < POINTS_W; ++j) {
    realV column[POINTS_H];
    UNROLL
    for (int i = 0; i < POINTS_H; ++i) column[i] = from[(i * POINTS_W + j) * step];
    taps_axis(column, filter_h, POINTS_H, KH);
    UNROLL
    for (int i = 0; i < KH; ++i) m[i * POINTS_W + j] = column[i];
  }
  UNROLL_ON_GPU
  for (int i = 0; i < KH; ++i) {
    realV row[POINTS_W];
    UNROLL
    for (int j = 0; j < POINTS_W; ++j) row[j] = m[i * POINTS_W + j];
    taps_axis(row, filter_w, POINTS_W, KW);
    UNROLL
    for (int j = 0; j < KW; ++j) probe += taps[i * KW + j] = row[j];
  }
  return !saw_non_finite(select((realV)0.0f, probe, CONVERT(MASK, LANES < lanes)));
}

// The transforms spread NaN and infinities over all the taps, and turn the one into the other. So
// such taps are summed again from their products, until nothing but NaN can come of it.
SELDOM void recompute_taps(const Conv* conv, const Part part, const int filter, const int k,
                           realV* taps) {
  const int plane = k / PLANE_CIN, c = k % PLANE_CIN;
  realV sums[PLANE_TAPS];
  UNROLL_ON_GPU
  for (int tap = 0; tap < PLANE_TAPS; ++tap) taps[tap] = sums[tap] = 0.0f;
  bool settled = false;
  ROLLED
  for (int t = part.begin; t < part.end && !settled; ++t) {
    const Pixel origin = tile_origin(pixel_at(t, tiles_down(conv), tiles_across(conv)));
    ROLLED
    for (int e = 0; e < TILE_H * TILE_W; ++e) {
      const Pixel at = {origin.n, origin.y + e / TILE_W * DH, origin.x + e % TILE_W * DW};
      if (at.y >= conv->layer.out_height || at.x >= conv->layer.out_width) continue;
      const Window window = window_of(conv, at, filter / COUT * CIN);
      const real gradient = load_real(conv->weights + dst_index(conv, at.n, filter, at.y, at.x));
      UNROLL_ON_GPU
      for (int tap = 0; tap < PLANE_TAPS; ++tap) {
        int index;
        const bool exists = locate_tap(conv, window, plane * PLANE_TAPS + tap, c, &index);
        sums[tap] += gradient * (exists ? load_channels(conv, index, CIN - c, CIN) : 0.0f);
      }
    }
    settled = true;
    UNROLL_ON_GPU
    for (int tap = 0; tap < PLANE_TAPS; ++tap) {
      CARRY_OVER(realV, taps[tap], sums[tap])
      settled &= ALL(isnan(taps[tap]));
    }
  }
}
