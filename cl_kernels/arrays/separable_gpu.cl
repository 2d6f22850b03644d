// A stage of arrays/passes.h on a GPU.
//
// In `filter_tiles` a work-group of GROUP work-items takes TALL rows of `strip` elements. Each
// work-item sums a column along y into local memory, and then a run of one row along x. Without a
// pass along y, the rows of a `folded` tile are consecutive parts of one long row.
// `filter_lines` takes the passes that tiles cannot.

#include "arrays/sliding.h"

// An odd pitch spreads a column over the banks. A longer kernel is taken in chunks.
#define HALO 128
#define PITCH (GROUP + HALO + 1)

INLINE void store_output(const Stage* s, global uchar* to, const long index, real sum) {
  if (s->combination) {
    global const uchar* place = to + index * item_bytes(s->dst_type);
    sum = combined(s, sum, s->combination & ADDS ? load_one(place, s->dst_type, 0) : 0.0f);
  }
  store_one(to, s->dst_type, index, sum);
}

// The first `count` of TALL sums, to places that lie `step` apart.
INLINE void store_outputs(const Stage* s, global uchar* to, const long step, const real* sums,
                          const int count) {
  if (s->dst_type == TYPE_F32 && !s->combination) {
    FOR_EACH(r, TALL) if (r < count)((global float*)to)[r * step] = sums[r];
  } else if (s->dst_type == TYPE_F32) {
    float earlier[TALL];
    FOR_EACH(r, TALL) {
      earlier[r] = s->combination & ADDS ? ((global float*)to)[min(r, count - 1) * step] : 0.0f;
    }
    FOR_EACH(r, TALL) {
      if (r < count)
        ((global float*)to)[r * step] = combined_floats(s->combination, sums[r], earlier[r]);
    }
  } else {
    FOR_EACH(r, TALL) if (r < count) store_output(s, to, r * step, sums[r]);
  }
}

// The pass along y at an element of a row, which may lie in the border.
INLINE void sum_column(const Stage* s, real* sums, global const SOURCE* image,
                       global const real* weights, const int top, int x) {
  const int width = s->x.size * s->channels;
  if ((uint)x >= width) {
    const int pixel = floor_div(x, s->channels), place = bordered(pixel, s->x.size, s->x.border);
    FOR_EACH(r, TALL) sums[r] = s->x.fill;
    if (place < 0) return;
    x += (place - pixel) * s->channels;
  }
  FOR_EACH(r, TALL) sums[r] = 0.0f;
  slide_down(sums, image + x, width, top - s->y.before, s->y.size, s->y.border, s->y.fill,
             weights + s->y.weights, 1, s->y.taps, s->y.summation == SPARSE);
  if (s->y.summation == MEAN) FOR_EACH(r, TALL) sums[r] = mean_of(sums[r], &s->y, s->dst_type);
  if (DOUBLES && s->middle_type == TYPE_F32) {
    FOR_EACH(r, TALL) sums[r] = (float)sums[r];
  } else if (s->middle_type != REAL_TYPE) {
    FOR_EACH(r, TALL) sums[r] = as_stored(sums[r], s->middle_type);
  }
}

// A column of a tile that has no pass along y. Its rows are `fold` elements on from each other, or
// else those of the array.
INLINE void copy_column(const Stage* s, local real* to, global const SOURCE* image, const int top,
                        const int x, const int fold) {
  const int width = s->x.size * s->channels, last = fold ? TALL : s->y.size - 1 - top;
  const long step = fold ? fold : width;
  global const SOURCE* row = image + (long)top * width;
  if (x >= 0 && x + (TALL - 1) * fold < width) {
    FOR_EACH(r, TALL) to[r * PITCH] = row[x + min(r, last) * step];
    return;
  }
  if (!fold && s->x.border <= CIRCULAR) {
    const int pixel = floor_div(x, s->channels), place = bordered(pixel, s->x.size, s->x.border);
    row += x + (max(place, 0) - pixel) * s->channels;
    FOR_EACH(r, TALL) {
      const real value = row[min(r, last) * step];
      to[r * PITCH] = place < 0 ? s->x.fill : value;
    }
    return;
  }
  ROLLED
  for (int r = 0; r < TALL; ++r) {
    const int pixel = floor_div(x + r * fold, s->channels);
    const long start = (fold ? 0 : min(r, last) * step) + x + r * fold - pixel * s->channels;
    to[r * PITCH] =
        extended(&s->x, (global const uchar*)(row + start), SOURCE_TYPE, s->channels, pixel);
  }
}

SLIDING_KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1))) void filter_tiles(
    global const SOURCE* restrict src, global const real* restrict weights,
    global uchar* restrict dst, const Stage stage, const int strip, const int folded) {
  local real tile[TALL * PITCH];
  const Stage* s = &stage;
  const int lane = get_local_id(0), channels = s->channels, outputs = s->x.outputs * channels;
  const int fold = folded ? strip : 0, tall = folded ? 1 : TALL, wide = strip * (TALL / tall);
  const uint strips = CEIL_DIV(outputs, wide), bands = CEIL_DIV(s->y.outputs, tall);
  const uint band = get_group_id(0) / strips, number = band / bands;
  const int left = (get_group_id(0) - band * strips) * wide, top = (band - number * bands) * tall;
  global const SOURCE* image =
      src + s->src_offset + (long)number * s->y.size * s->x.size * channels;

  const int run = lane / TALL, run_start = run % channels + run / channels * TALL * channels;
  local real* own = tile + lane % TALL * PITCH + run_start;
  const int chunk = HALO / channels + 1, all_taps = max(s->x.taps, 1);
  const int used = min(strip, outputs - left);
  real sums[TALL];
  FOR_EACH(r, TALL) sums[r] = 0.0f;
  ROLLED
  for (int first = 0; first < all_taps; first += chunk) {
    const int taps = min(chunk, all_taps - first), start = left + (first - s->x.before) * channels;
    ROLLED
    for (int x = lane; x < used + (taps - 1) * channels; x += GROUP) {
      if (s->y.taps) {
        real column[TALL];
        sum_column(s, column, image, weights, top, start + x);
        FOR_EACH(r, TALL) tile[r * PITCH + x] = column[r];
      } else {
        copy_column(s, tile + x, image, top, start + x, fold);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (s->x.taps && run_start < used) {
#define IN_TILE(i) own[(i) * channels]
#define ROW_WEIGHT(k) weights[s->x.weights + first + (k)]
      SLIDE(sums, taps, s->x.summation == SPARSE, IN_TILE, ROW_WEIGHT)
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  // The sums go through the tile once more, so that neighbouring work-items store neighbours.
  if (s->x.taps && run_start < used) {
    if (s->x.summation == MEAN) FOR_EACH(r, TALL) sums[r] = mean_of(sums[r], &s->x, s->dst_type);
    FOR_EACH(r, TALL) own[r * channels] = sums[r];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (lane >= used) return;
  FOR_EACH(r, TALL) sums[r] = tile[r * PITCH + lane];
  const int count = folded ? CEIL_DIV(outputs - left - lane, strip) : s->y.outputs - top;
  store_outputs(s, dst_at(s, dst, number, top, left + lane), folded ? strip : s->dst_width, sums,
                count);
}

// An output whose window may reach into the border.
INLINE real sum_anywhere(const Pass* pass, global const SOURCE* line, const int width,
                         const int start, global const real* weights) {
#pragma OPENCL FP_CONTRACT OFF
#define ANYWHERE(k) extended(pass, (global const uchar*)line, SOURCE_TYPE, width, start + (k))
#define LINE_WEIGHT(k) weights[(k) * pass->up]
  real sum = 0.0f;
  if (DOUBLES && pass->summation >= LAST_TAP_FIRST) {
    SUM_AS_SCIPY(pass, , sum, ANYWHERE, LINE_WEIGHT)
    return sum;
  }
  ROLLED
  for (int k = 0; k < pass->taps; ++k)
    if (pass->summation != SPARSE || LINE_WEIGHT(k) != 0.0f)
      sum = fma(ANYWHERE(k), LINE_WEIGHT(k), sum);
  return sum;
}

// A stage of one pass, which is along y. A work-item takes SPREAD outputs of a line that are
// `apart` from each other. That is a multiple of `up`, so they have the same weights.
#define SPREAD 4
SLIDING_KERNEL void filter_lines(global const SOURCE* restrict src,
                                 global const real* restrict weights, global uchar* restrict dst,
                                 const Stage stage, const int apart, const int items) {
#pragma OPENCL FP_CONTRACT OFF
  if (get_global_id(0) >= items) return;
  const Stage* s = &stage;
  const Pass* pass = &stage.y;
  const uint id = get_global_id(0), width = s->x.size, row = width == 1 ? id : id / width;
  const uint x = id - row * width, image = row / apart, y = row - image * apart;
  if (y >= pass->outputs) return;
  const uint period = y / pass->up, time = (y - period * pass->up) * pass->down + pass->phase;
  const int start = period * pass->down + time / pass->up - pass->before;
  const int step = (uint)apart / pass->up * pass->down;
  global const SOURCE* line = src + s->src_offset + (long)image * pass->size * width + x;
  weights += pass->weights + time % pass->up;

  real sums[SPREAD];
  FOR_EACH(e, SPREAD) sums[e] = 0.0f;
  const bool inside = start >= 0 && start + (SPREAD - 1) * (long)step + pass->taps <= pass->size;
  global const SOURCE* windows[SPREAD];
  FOR_EACH(e, SPREAD) windows[e] = line + (start + e * (long)step) * width;
#define IN_WINDOW(k) (real) windows[e][(long)(k) * width]
  if (DOUBLES && inside && pass->summation >= LAST_TAP_FIRST) {
    SUM_AS_SCIPY(pass, FOR_EACH(e, SPREAD), sums[e], IN_WINDOW, LINE_WEIGHT)
  } else if (pass->summation == ANY_ORDER && (inside || pass->border == CONSTANT)) {
    _Pragma("unroll 4") for (int k = 0; k < pass->taps; ++k) {
      const real weight = LINE_WEIGHT(k);
      FOR_EACH(e, SPREAD) {
        const real value = (uint)start + e * step + k < pass->size ? *windows[e] : pass->fill;
        sums[e] = fma(value, weight, sums[e]);
        windows[e] += width;
      }
    }
  } else {
    ROLLED
    for (int i = 0; i < SPREAD && y + i * apart < pass->outputs; ++i) {
      real sum = sum_anywhere(pass, line, width, start + i * step, weights);
      if (pass->summation == MEAN) sum = mean_of(sum, pass, s->dst_type);
      store_output(s, dst_at(s, dst, image, y + i * apart, x), 0, sum);
    }
    return;
  }
  global uchar* to = dst_at(s, dst, image, y, x);
  FOR_EACH(e, SPREAD) {
    if (y + e * apart < pass->outputs) store_output(s, to, (long)e * apart * s->dst_width, sums[e]);
  }
}
