// A stage of arrays/passes.h on a CPU. A work-item takes tiles: a band of rows, in a strip of
// columns. It converts each row of input once, into a ring. A few rows at a time are summed from
// there along y, given their border, summed along x and stored, all within the core's cache.
//
// scratch: for each work-item, the parts that `Tiling` lists.

#include "arrays/row_sums.h"
#include "arrays/stores.h"

typedef struct {
  int band, strip;  // a tile's rows, and its pixels of output, which is a multiple of x.up
  int batch;        // the rows that are summed along y at once
  int ring_rows;
  int pitch;        // of the ring and the batch
  int phase_pitch;  // of the rows into which x.down deals the input
  int x_distances;
  int partner;  // of a tap along x; see `add_taps`
  // Where each part starts, in reals. The ring comes first. A mean has its levels at `dealt_at`.
  int rows_at, sums_at, spare_at, dealt_at, tables_at, size;
} Tiling;

// The columns of a strip, in elements. Its row has `left` of border, `inside` of the array from
// `first` on, and more border up to `span`.
typedef struct {
  int start, first, left, inside, span;
  int output, outputs;
} Strip;

INLINE Strip strip_at(const Stage* s, const Tiling* t, const int number) {
  const int output = number * t->strip, outputs = min(t->strip, s->x.outputs - output);
  const int start = window_start(&s->x, output);
  const int end = window_start(&s->x, output + outputs - 1) + max(s->x.taps, 1);
  const int first = clamp(start, 0, s->x.size), inside = clamp(end, first, s->x.size) - first;
  const int c = s->channels, left = clamp(-start, 0, end - start);
  const Strip strip = {start * c,         first * c,  left * c,   inside * c,
                       (end - start) * c, output * c, outputs * c};
  return strip;
}

OUTLINED void load_values(global real* restrict to, global const uchar* from, const int type,
                          const long count) {
  if (count < VEC) {
    ROLLED
    for (int x = 0; x < count; ++x) to[x] = load_one(from, type, x);
    return;
  }
#define READ_AT(stored, x) STORE(CONVERT(REAL, LOAD((global const stored*)from + x)), to + x)
#define READ_ROW(number, stored)                                                        \
  case number:                                                                          \
    _Pragma("unroll 2") for (long x = 0; x < count - VEC; x += VEC) READ_AT(stored, x); \
    READ_AT(stored, count - VEC);                                                       \
    break
  switch (type) {
    READ_ROW(TYPE_F32, float);
    READ_ROW(TYPE_F64, REAL);
    READ_ROW(TYPE_U8, uchar);
    READ_ROW(TYPE_S8, char);
    READ_ROW(TYPE_U16, ushort);
    READ_ROW(TYPE_S16, short);
    READ_ROW(TYPE_U32, uint);
    READ_ROW(TYPE_S32, int);
    READ_ROW(TYPE_U64, ulong);
    READ_ROW(TYPE_S64, long);
  }
}

OUTLINED void store_values(global uchar* restrict to, const int type, global const real* from,
                           const long count) {
  if (count < VEC) {
    ROLLED
    for (int x = 0; x < count; ++x) store_one(to, type, x, from[x]);
    return;
  }
#define WRITE_AT(stored, through, x) \
  STORE(CONVERT(stored, CONVERT(through, LOAD(from + x))), (global stored*)to + x)
#define WRITE_ROW(stored, through)                                          \
  ROLLED                                                                    \
  for (long x = 0; x < count - VEC; x += VEC) WRITE_AT(stored, through, x); \
  WRITE_AT(stored, through, count - VEC)
  SWITCH_ON_TARGET(type, WRITE_ROW)
}

OUTLINED real border_value(const Pass* pass, global const uchar* line, const int type,
                           const long step, const int i) {
  return extended(pass, line, type, step, i);
}

// Row `y` of the input, which may lie in the border.
INLINE void load_ring_row(const Stage* s, const Strip* strip, global const uchar* src,
                          const int image, const int y, global real* to) {
  const int bytes = item_bytes(s->src_type);
  global const uchar* top = src_row(s, src, image, 0) + (long)strip->first * bytes;
  const long width = s->x.size * s->channels;
  const int row = bordered(y, s->y.size, s->y.border > CIRCULAR ? CONSTANT : s->y.border);
  if (row >= 0) return load_values(to, top + row * width * bytes, s->src_type, strip->inside);
  ROLLED
  for (long x = 0; x < strip->inside; x += VEC) STORE((realV)s->y.fill, to + x);
  ROLLED
  for (long x = 0; s->y.border != CONSTANT && x < strip->inside; ++x)
    to[x] = border_value(&s->y, top + x * bytes, s->src_type, width, y);
}

// Lists where in a strip's row each element of its border is repeated from. False if one is not.
INLINE bool list_border(const Stage* s, const Strip* strip, global int* places) {
  if (s->x.border == CONSTANT) return true;
  if (s->x.border > CIRCULAR) return false;
  ROLLED
  for (int i = 0; i < strip->span - strip->inside; ++i) {
    const int x = strip->start + (i < strip->left ? i : i + strip->inside);
    const int pixel = floor_div(x, s->channels);
    const int column = x + (bordered(pixel, s->x.size, s->x.border) - pixel) * s->channels;
    if (column < strip->first || column >= strip->first + strip->inside) return false;
    places[i] = column - strip->start;
  }
  return true;
}

// Without a list, the values come from the input's row. No stage with two passes needs that.
INLINE void add_border(const Stage* s, const Strip* strip, global real* row,
                       global const int* places, global const uchar* input) {
  const int count = strip->span - strip->inside;
  if (s->x.border == CONSTANT) {
    for (long i = 0; i < strip->left; ++i) row[i] = s->x.fill;
    for (long i = strip->left; i < count; ++i) row[i + strip->inside] = s->x.fill;
  } else if (places) {
    ROLLED
    for (long i = 0; i < strip->left; ++i) row[i] = row[places[i]];
    ROLLED
    for (long i = strip->left; i < count; ++i) row[i + strip->inside] = row[places[i]];
  } else {
    ROLLED
    for (int i = 0; i < count; ++i) {
      const int at = i < strip->left ? i : i + strip->inside;
      const int pixel = floor_div(strip->start + at, s->channels);
      const int channel = strip->start + at - pixel * s->channels;
      row[at] = border_value(&s->x, input + channel * item_bytes(s->src_type), s->src_type,
                             s->channels, pixel);
    }
  }
}

// Copies pixels that lie `from_step` apart to places that lie `to_step` apart. One step is 1,
// and that side starts on a vector.
OUTLINED void copy_pixels(global real* restrict to, const long to_step, global const real* from,
                          const long from_step, const long pixels, const long channels) {
  const int vectors = channels == 1 ? pixels / VEC : 0;
#define DEAL(step) gather(from, step, (global realV*)to, vectors, 0)
#define INTERLEAVE(step) scatter((global const realV*)from, to, step, vectors, 0)
  if (to_step == 1) {
    SWITCH_ON_STRIDE(from_step, DEAL);
  } else {
    SWITCH_ON_STRIDE(to_step, INTERLEAVE);
  }
  ROLLED
  for (long c = 0; c < channels; ++c) {
    ROLLED
    for (long i = vectors * VEC; i < pixels; ++i)
      to[i * to_step * channels + c] = from[i * from_step * channels + c];
  }
}

// The input is dealt into `down` rows. Every `up`th output then has the same weights, and inputs
// that are neighbours.
OUTLINED void resample_row(const Stage* s, const Tiling* t, const Strip* strip,
                           global const real* row, global const int* distances,
                           global const real* weights, global real* scratch) {
  const int up = s->x.up, down = s->x.down, channels = s->channels;
  const int inputs = strip->span / channels, outputs = strip->outputs / channels;
  global real *dealt = scratch + t->dealt_at, *sums = scratch + t->sums_at;
  global real* spare = up > 1 ? scratch + t->spare_at : sums;
  for (int i = 0; down > 1 && i < min(down, inputs); ++i)
    copy_pixels(dealt + i * t->phase_pitch, 1, row + i * channels, down, CEIL_DIV(inputs - i, down),
                channels);
  const Ahead none = {(global const uchar*)row, 0};
  for (int i = 0; i < min(up, outputs); ++i) {
    const long time = (long)i * down + s->x.phase;
    const int pixels = CEIL_DIV(outputs - i, up);
    sum_row(&s->x, t->partner, spare, pixels * channels, down > 1 ? dealt : row,
            distances + time / up, weights + time % up, none);
    if (up > 1) copy_pixels(sums + i * channels, up, spare, 1, pixels, channels);
  }
}

// Whole vectors of floats are combined where they lie, and all else in the row `earlier`.
OUTLINED void store_combined(const Stage* stage, global uchar* to, global real* sums,
                             global real* earlier, long count) {
  const Stage s = *stage;
  const long whole = s.dst_type <= REAL_TYPE ? count - count % VEC : 0;
#define COMBINE_IN_PLACE(type, combined_vectors, combination)                               \
  ROLLED                                                                                    \
  for (long x = 0; x < whole; x += VEC) {                                                   \
    const VECTOR(type) value = CONVERT(type, LOAD(sums + x));                               \
    global type* place = (global type*)to + x;                                              \
    STORE(combined_vectors(combination, value, (combination) & ADDS ? LOAD(place) : value), \
          place);                                                                           \
  }
  if (s.combination & TAKES_ROOT && s.dst_type == TYPE_F32) {
    COMBINE_IN_PLACE(float, combined_floats, s.combination | TAKES_ROOT)
  } else if (s.dst_type == TYPE_F32) {
    COMBINE_IN_PLACE(float, combined_floats, s.combination & ~TAKES_ROOT)
  } else if (s.combination & TAKES_ROOT) {
    COMBINE_IN_PLACE(REAL, combined_reals, s.combination | TAKES_ROOT)
  } else {
    COMBINE_IN_PLACE(REAL, combined_reals, s.combination & ~TAKES_ROOT)
  }
  if (whole == count) return;
  to += whole * item_bytes(s.dst_type), sums += whole, count -= whole;
  if (s.combination & ADDS) load_values(earlier, to, s.dst_type, count);
  ROLLED
  for (long x = 0; x < count; x += VEC)
    STORE(combined(&s, LOAD(sums + x), LOAD(earlier + x)), sums + x);
  store_values(to, s.dst_type, sums, count);
}

// The pass along x of a row that has its border, and all that follows it.
OUTLINED void finish_row(const Stage* s, const Tiling* t, const Strip* strip, global real* row,
                         global const real* weights, global uchar* to, global real* scratch,
                         const Ahead ahead) {
  global const int* distances = (global const int*)(scratch + t->tables_at) + 2 * t->ring_rows;
  global real* sums = s->x.taps ? scratch + t->sums_at : row;
  const int count = strip->outputs;
  weights += s->x.weights;
  if (s->x.up > 1 && s->x.down * s->channels == 1 && s->x.phase + count <= s->x.up) {
    sum_phases(&s->x, sums, count, row, weights + s->x.phase);
  } else if (s->x.up > 1 || s->x.down > 1) {
    resample_row(s, t, strip, row, distances, weights, scratch);
  } else if (s->x.taps) {
    // Plain sums of floats go straight to dst.
    const bool is_free = s->x.summation == ANY_ORDER || s->x.summation == MEAN;
    const bool ends =
        is_free && !s->combination && s->dst_type <= REAL_TYPE && count >= SHORT_RUN * VEC;
    const bool narrows = ends && s->dst_type != REAL_TYPE;
    global void* target = ends ? (global void*)to : (global void*)sums;
    if (s->x.summation == MEAN)
      mean_along_row(&s->x, target, narrows, max(count, SHORT_RUN * VEC), row, s->channels,
                     scratch + t->dealt_at, t->pitch, s->dst_type, ahead);
    else if (ends)
      sum_freely(&s->x, t->partner, target, narrows, count, row, distances, weights, ahead);
    else
      sum_row(&s->x, t->partner, sums, count, row, distances, weights, ahead);
    if (ends) return;
  }
  if (s->combination)
    store_combined(s, to, sums, scratch + t->spare_at, count);
  else
    store_values(to, s->dst_type, sums, count);
}

// The pass along y for `count` rows from `y` on, whose inputs are in the ring.
INLINE void sum_batch(const Stage* s, const Tiling* t, const long width, global const real* ring,
                      global const int* distances, global const real* weights, const int y,
                      const int count, global real* rows, const Ahead src, const Ahead dst) {
  const int type = s->middle_type;
  if (s->y.summation == MEAN) {
    mean_of_rows(&s->y, rows, t->pitch, width, ring, distances, count, s->dst_type);
  } else if (t->batch == TALL) {
    sum_tall_rows(rows, t->pitch, width, ring, distances, weights, s->y.taps, type == TYPE_F32, src,
                  dst);
    if (type <= REAL_TYPE) return;
  } else {
    const long phase = ((long)y * s->y.down + s->y.phase) % s->y.up;
    sum_row(&s->y, s->y.taps, rows, width, ring, distances, weights + phase, src);
  }
  for (int r = 0; type != REAL_TYPE && r < count; ++r, rows += t->pitch) {
    ROLLED
    for (long x = 0; x < width; x += VEC) STORE(as_stored(LOAD(rows + x), type), rows + x);
  }
}

KERNEL void filter_tiles(global const uchar* restrict src, global const real* restrict weights,
                         global uchar* restrict dst, global real* scratch, const Stage stage,
                         const Tiling tiling) {
  const Stage* s = &stage;
  const Tiling* t = &tiling;
  scratch += get_group_id(0) * t->size;
  // The ring's rows are listed twice, so that a window's are in order wherever it starts.
  global int* ring_distances = (global int*)(scratch + t->tables_at);
  global int *x_distances = ring_distances + 2 * t->ring_rows,
             *places = x_distances + t->x_distances;
  for (int i = 0; i < t->ring_rows; ++i)
    ring_distances[i] = ring_distances[t->ring_rows + i] = i * t->pitch;
  ROLLED
  for (int i = 0; i < t->x_distances; ++i)
    x_distances[i] = i % s->x.down * t->phase_pitch + i / s->x.down * s->channels;

  const int strips = CEIL_DIV(s->x.outputs, t->strip), bands = CEIL_DIV(s->y.outputs, t->band);
  const int bytes = item_bytes(s->src_type), dst_bytes = item_bytes(s->dst_type);
  const Share share = own_share(s->images * bands * strips, 0);
  Strip strip;
  bool listed;
  for (int tile = share.begin; tile < share.end; ++tile) {
    const int image = tile / strips / bands, top = tile / strips % bands * t->band;
    const int bottom = min(top + t->band, s->y.outputs);
    if (strips > 1 || tile == share.begin) {
      strip = strip_at(s, t, tile % strips);
      listed = list_border(s, &strip, places);
    }
    // The array's own columns start on a vector, and the border lies before them.
    global real* rows = scratch + t->rows_at + ROUND_UP(strip.left, VEC);
    const int origin = window_start(&s->y, top);
    for (int y = top, loaded = origin; y < bottom; y += t->batch) {
      const int count = min(t->batch, bottom - y), start = window_start(&s->y, y);
      global const uchar* input = src_row(s, src, image, start);
      if (s->y.taps) {
        int slot = (max(loaded, start) - origin) % t->ring_rows;
        for (loaded = max(loaded, start); loaded < start + count - 1 + s->y.taps; ++loaded) {
          load_ring_row(s, &strip, src, image, loaded, scratch + slot * t->pitch);
          slot = slot + 1 == t->ring_rows ? 0 : slot + 1;
        }
        const Ahead next = {src_row(s, src, image, loaded) + (long)strip.first * bytes, VEC * bytes,
                            (long)s->x.size * s->channels * bytes};
        const Ahead outputs = {dst_at(s, dst, image, y, strip.output), VEC * dst_bytes,
                               (long)s->dst_width * dst_bytes};
        sum_batch(s, t, strip.inside, scratch, ring_distances + (start - origin) % t->ring_rows,
                  weights + s->y.weights, y, count, rows, next, outputs);
      } else {
        load_values(rows, input + (long)strip.first * bytes, s->src_type, strip.inside);
        loaded = y + 1;
      }
      for (int r = 0; r < count; ++r) {
        global real* row = rows + r * t->pitch - strip.left;
        const bool goes_right = y + 1 == bottom && !s->y.taps && strips > 1;
        const Ahead ahead = {goes_right
                                 ? input + (long)(strip.first + strip.inside) * bytes
                                 : src_row(s, src, image, loaded + r) + (long)strip.first * bytes,
                             VEC * bytes};
        if (strip.span > strip.inside) add_border(s, &strip, row, listed ? places : 0, input);
        finish_row(s, t, &strip, row, weights, dst_at(s, dst, image, y + r, strip.output), scratch,
                   ahead);
      }
    }
  }
}
