// DIRECT for mobile GPUs, where a pixel has no whole vectors of one group's channels. A work-item
// computes TILE_W neighbouring pixels of a row. It loads the columns under SPAN taps of a kernel's
// row once, and slides those taps over them. SPAN is KW if that fits the registers, and
// otherwise 1.
//
// With DEPTHWISE, the lanes are VEC groups of one channel. Otherwise they are filters, which share
// each value. With DOT_EXTENSION, a word holds four groups of 8-bit input, and a dot product with a
// single weight picks its byte, multiplies and adds.
//
// packed: [group][panel][DEPTH][VEC], with one group of all filters if DEPTHWISE.

#include "common/load.h"
#include "common/store.h"
#include "direct/cursor.h"
#include "mobile/loops.h"

#define COLUMNS (SPAN > 1 ? (TILE_W - 1) * SW + (SPAN - 1) * DW + 1 : TILE_W)
#define FILTERS (DEPTHWISE ? GROUPS : COUT)
#define PANELS CEIL_DIV(FILTERS, VEC)

#ifdef DOT_EXTENSION
#include "multiply/dot_word.h"
typedef uint column_t;
typedef uint4 filterV, partialV;
#define PADDING padding_word(conv)
#define load_column(from) (*(global const uint*)(from) ^ SIGN_FLIPS)
#define products_of(column, weights) (dot_words(column, weights) - dot_words(PADDING, weights))
#define in_own_bytes(weights) ((weights) << (uint4)(0, 8, 16, 24))
#define WHOLE_SUM(i) as_int4(tile[i])
#else
typedef realV filterV, partialV;
#define PADDING 0.0f
#define products_of(column, weights) ((column) * (weights))
#define in_own_bytes(weights) (weights)
#define WHOLE_SUM(i) TOTAL(totals, tile, i)
#if DEPTHWISE && VEC > 1
typedef realV column_t;
#define load_column(from) lanes_at(conv, from, true)
#else
typedef real column_t;
#define load_column(from) to_real(from, conv->layer.src_offset)
#endif
#endif

// Adds SPAN taps of one channel. `row` is the index of column 0, and the first tap reads column
// `x`. `checked` is compile-time.
INLINE void add_span(const Conv* conv, partialV* tile, const uint row, const int x,
                     global const filterV* filters, const bool checked) {
  const uint apart = SPAN > 1 ? 1 : SW;
  const ulong pitch = OPAQUE(conv, (ulong)apart * SRC_X_STEP * sizeof(src_t));
  global const src_t* from =
      conv->src + (checked ? row + (long)x * SRC_X_STEP : row + x * SRC_X_STEP);
  column_t columns[COLUMNS];
  UNROLL
  for (int i = 0; i < COLUMNS; ++i, ADVANCE(const src_t, from, pitch)) {
    if (checked && BORDER)
      columns[i] = load_column(conv->src + row + src_column(conv, x + i * apart) * SRC_X_STEP);
    else
      columns[i] = !checked || column_inside(conv, x + i * apart) ? load_column(from) : PADDING;
  }
  UNROLL
  for (int kx = 0; kx < SPAN; ++kx) {
    const filterV weights = in_own_bytes(*filters);
    ADVANCE(const filterV, filters, OPAQUE(conv, CIN * (uint)sizeof(filterV)));
    REPEAT(i, TILE_W, tile[i] += products_of(columns[SPAN > 1 ? i * SW + kx * DW : i], weights))
  }
}

INLINE void add_window(const Conv* conv, partialV* tile, sumV* totals, const Cursor at, const int c,
                       global const filterV* filters, const bool checked) {
  int pending = 0;
  ROLLED
  for (uint span = 0; span < OPAQUE(conv, TAPS / SPAN); ++span, filters += SPAN * CIN) {
    const uint ky = SPAN == KW ? span : span / KW;
    const int z = window_front(conv, at.n) + planes_to_row(ky);
    const int y = window_top(conv, at.y) + rows_to_row(ky);
    if (!has_row(conv, z, y)) continue;
    const int x = window_left(conv, at.x) + (SPAN == KW ? 0 : columns_to_tap(span));
    uint row = src_index(conv, image_of(conv, at.n), c, src_row(conv, z, y), 0);
    ROLLED
    for (uint k = 0; k < (CIN > 1 ? OPAQUE(conv, CIN) : 1); ++k, row += src_channel_step(conv)) {
#ifndef DOT_EXTENSION
      if (DEPTH > CHUNK && chunk_is_full(&pending, SPAN)) FLUSH(totals, tile, TILE_W)
#endif
      add_span(conv, tile, row, x, filters + k, checked);
    }
  }
}

kernel void convolve(CONV_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  const uint parts = DEPTHWISE ? PANELS : GROUPS * PANELS, id = get_global_id(0);
  const uint tiles = tile_count(conv, 1, TILE_W, 1);
  if (id >= tiles * parts) return;
  // Neighbouring work-items read what is neighbouring in memory.
  const Share own = {NHWC ? id : id % tiles * parts + id / tiles, 0};
  const Cursor at = first_tile(conv, own, 1, TILE_W, parts);
  const int group = at.part / PANELS, first = at.part % PANELS * VEC;
  const int c = DEPTHWISE ? first : group * CIN, left = window_left(conv, at.x);
  global const filterV* filters = (global const filterV*)packed + (size_t)at.part * DEPTH;

  partialV tile[TILE_W];
  sumV totals[TILE_W];
  CLEAR(tile, TILE_W);
  CLEAR(totals, TILE_W);
  if (left >= 0 && left + (long)(TILE_W - 1) * SW + (KW - 1) * DW < layer.width)
    add_window(conv, tile, totals, at, c, filters, false);
  else
    add_window(conv, tile, totals, at, c, filters, true);

  const int filter = group * COUT + first, index = dst_index(conv, at.n, filter, at.y, at.x);
  const Channels channels = channels_from(conv, filter);
  REPEAT(i, TILE_W,
         if (at.x + i < layer.out_width)
             store_channels(conv, index + i * DST_X_STEP, finish(conv, WHOLE_SUM(i), channels),
                            FILTERS - first, FILTERS))
}
