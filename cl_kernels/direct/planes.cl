// DIRECT on a CPU for NCHW groups of few channels, depthwise among them, read where they lie.
//
// A tile is TILE_H rows by one vector of columns by NR filters. Going down COLUMNS kernel columns
// at a time (all or one), a loaded vector serves up to TILE_H rows, and rows of padding are
// skipped. A row's last vector is moved back to end with it.
//
// packed: [group][panel][channel][kernel plane][kernel column][kernel row][NR].

#include "common/claims.h"
#include "common/load.h"
#include "common/store.h"

#define PANELS CEIL_DIV(COUT, NR)
#define TILE (TILE_H * NR)
#define PATCH_H ((TILE_H - 1) * SH + (KH - 1) * DH + 1)

#define ONES -1, -1, -1, -1, -1, -1, -1, -1
constant MASK zeros_then_ones[32] = {[16] = ONES, ONES};

// Adds row `dy` of the patch to each row of the tile that sees it.
INLINE void add_line(realV* tile, const realV line, const realV* taps, const int dy) {
  UNROLL
  for (int ky = 0; ky < KH; ++ky) {
    const int i = (dy - ky * DH) / SH;
    if (dy < ky * DH || (dy - ky * DH) % SH || i >= TILE_H) continue;
    UNROLL
    for (int f = 0; f < NR; ++f) tile[i * NR + f] += taps[ky * NR + f] * line;
  }
}

// Bits that keep the lanes whose columns, from `x` on, are in the image. They come from a table, as
// a compiler would repeat a comparison for every row, on the ports that the products need.
INLINE VECTOR(MASK) column_mask(const Conv* conv, const int x) {
  const int first = clamp(CEIL_DIV(-x, SW), 0, VEC);
  const int last = clamp(CEIL_DIV(conv->layer.width - x, SW), 0, VEC);
  return LOAD(zeros_then_ones + 16 - first) & ~LOAD(zeros_then_ones + 16 - last);
}

// Adds a row under COLUMNS kernel columns, from the input at `index` on.
INLINE void add_row(const Conv* conv, realV* tile, const realV* taps, const VECTOR(MASK) * masks,
                    const long index, const int dy) {
  UNROLL
  for (int j = 0; j < COLUMNS; ++j) {
    const VECTOR(MASK) bits = REINTERPRET(MASK, load_strided(conv, index + j * DW, SW));
    add_line(tile, REINTERPRET(REAL, bits & masks[j]), taps + j * KH * NR, dy);
  }
}

// One column of a patch whose vectors would reach past the buffer, or into a border.
OUTLINED void stage_column(const Conv conv, realV* lines, const int image, const int c, const int z,
                           const int top, const int x) {
  ROLLED
  for (int y = top; y < top + PATCH_H; ++y) {
    const int row = src_index(&conv, image, c, src_row(&conv, z, y), 0);
    lines[y - top] = has_row(&conv, z, y) ? load_columns(&conv, row, x, SW) : 0.0f;
  }
}

// `in_place` is compile-time. Bit `dy` of `rows` is set if that row of the patch is in the image.
INLINE void sum_tile(const Conv* conv, sumV* sums, global const real* filters, const int group,
                     const Pixel at, const ulong rows, const bool in_place) {
  const int image = image_of(conv, at.n), front = window_front(conv, at.n);
  const int top = window_top(conv, at.y), left = window_left(conv, at.x);
  const long width = conv->layer.width;
  realV tile[TILE];
  sumV totals[TILE];
  CLEAR(tile, TILE);
  CLEAR(totals, TILE);
  int pending = 0;
  ROLLED
  for (int kx = 0; kx < KW; kx += in_place ? COLUMNS : 1) {
    const int x = left + kx * DW;
    VECTOR(MASK) masks[COLUMNS];
    UNROLL
    for (int j = 0; j < COLUMNS; ++j) masks[j] = column_mask(conv, x + j * DW);
    ROLLED
    for (uint plane = 0; plane < CIN * KD; ++plane) {
      const int c = group * CIN + plane / KD, z = front + plane % KD * DD;
      if (!has_plane(conv, z)) continue;
      if (chunk_is_full(&pending, COLUMNS * KH)) FLUSH(totals, tile, TILE)
      const long start = src_index(conv, image, c, src_row(conv, z, 0), 0) + top * width + x;
      realV lines[PATCH_H], taps[COLUMNS * KH * NR];
      if (!in_place) stage_column(*conv, lines, image, c, z, top, x);
      UNROLL
      for (int e = 0; e < COLUMNS * KH * NR; ++e)
        if (in_place || e < KH * NR) taps[e] = filters[((long)plane * KW + kx) * KH * NR + e];
      UNROLL
      for (int dy = 0; dy < PATCH_H; ++dy) {
        if (!in_place)
          add_line(tile, lines[dy], taps, dy);
        else if (rows >> dy & 1)
          add_row(conv, tile, taps, masks, start + dy * width, dy);
      }
    }
  }
  UNROLL
  for (int e = 0; e < TILE; ++e) sums[e] = TOTAL(totals, tile, e);
}

// Where a row is shorter than a vector, a whole one may still be stored if it ends by `limit`: what
// it spills onto is the same work-item's, and is written later.
INLINE void store_tile(const Conv* conv, const sumV* sums, const int channel, const int filters,
                       const Pixel at, const int limit) {
  const int width = conv->layer.out_width, rows = min(TILE_H, conv->layer.out_height - at.y);
  const int step = dst_channel_step(conv), index = dst_index(conv, at.n, channel, at.y, at.x);
  const int reach = (TILE_H - 1) * width + VEC;
  if (CHEAP_EPILOGUE && !PLACED && rows == TILE_H && (COUT % NR == 0 || filters >= NR) &&
      (width >= VEC || (NR == 1 && index <= limit - reach))) {
    UNROLL
    for (int f = 0; f < NR; ++f) {
      const Channels channels = channel_alone(conv, channel + f);
      UNROLL
      for (int i = 0; i < TILE_H; ++i)
        store_lanes(conv, index + f * step + i * width, finish(conv, sums[i * NR + f], channels),
                    VEC, false);
    }
    return;
  }
  sumV in_memory[TILE];  // a copy, so that `sums` stays in registers
  UNROLL
  for (int e = 0; e < TILE; ++e) in_memory[e] = sums[e];
  ROLLED
  for (int f = 0; f < min(NR, filters); ++f) {
    const Channels channels = channel_alone(conv, channel + f);
    ROLLED
    for (int i = 0; i < rows; ++i) {
      const bool spills = !PLACED && (rows - i) * width >= VEC;
      store_columns(conv, index + f * step + i * width,
                    finish(conv, in_memory[i * NR + f], channels), spills ? VEC : width);
    }
  }
}

// A tile touches more rows than the hardware's prefetcher follows. So in a tensor that is too large
// for the caches, each asks for its share of the next band, which is one stretch of every plane.
INLINE void prefetch_band(const Conv* conv, const int group, const int panel, const Pixel at,
                          const int column) {
  const int width = conv->layer.width, image = image_of(conv, at.n);
  if (width <= VEC) return;  // the rows are one stream
  if (panel == 0 && src_is_far(conv)) {
    const int z = window_front(conv, at.n) + (KD - 1) * DD;
    const long next = src_index(conv, image, group * CIN, src_row(conv, z, 0), 0) +
                      ((long)window_top(conv, at.y) + PATCH_H) * width;
    ROLLED
    for (long c = 0; c < CIN; ++c) {
      const long own = next + c * src_channel_step(conv) + (long)column * TILE_H * SH * SW * VEC;
      for (long i = 0; i < TILE_H * SH * SW * VEC; i += LINE_BYTES / sizeof(src_t))
        PREFETCH(conv->src + own + i);
    }
  }
  if (!PLACED && dst_is_far(conv)) {
    const long next = dst_index(conv, at.n, group * COUT + panel * NR, at.y, 0) +
                      ((long)conv->layer.out_width + column * VEC) * TILE_H;
    for (long f = 0; f < NR; ++f)
      for (long i = 0; i < TILE_H * VEC; i += LINE_BYTES / sizeof(dst_t))
        prefetch_output(conv, next + f * dst_channel_step(conv) + i);
  }
}

KERNEL void convolve(CONV_PARAMETERS CLAIM_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const int down = CEIL_DIV(layer.out_height, TILE_H), across = CEIL_DIV(layer.out_width, VEC);
  const uint planes = planes_per_output(&conv);
  // Bands of tiles go in the order of memory, but the panels of one group stay together.
  FOR_EACH_CLAIM(work, output_planes(&conv) * GROUPS * down, 1, 1) {
    const Share own = work.along[0];
    const int limit = COUT > 1 ? 0
                               : own.end / down * layer.out_height * layer.out_width +
                                     own.end % down * TILE_H * layer.out_width;
    Pixel band = pixel_at(own.begin, planes, down);  // (image and group, plane, band)
    for (int todo = own.end - own.begin; todo > 0; --todo, step_pixel(&band, 1, planes, down)) {
      const uint image = (uint)band.n / GROUPS, group = (uint)band.n % GROUPS;
      const int y = band.x * TILE_H, top = window_top(&conv, y);
      const int first = clamp(-top, 0, PATCH_H), last = clamp(layer.height - top, first, PATCH_H);
      const ulong rows = (1ul << last) - (1ul << first);
      const long lowest =
          src_index(&conv, image, group * CIN, 0, 0) + (long)(top + first) * layer.width;
      const long highest = lowest + (last - first - 1L) * layer.width +
                           (long)CIN * src_channel_step(&conv) - layer.height * layer.width;
      for (int panel = 0; panel < PANELS; ++panel) {
        global const real* filters = packed + ((long)group * PANELS + panel) * DEPTH * NR;
        for (int column = 0; column < across; ++column) {
          const Pixel at = {image * planes + band.y, y,
                            max(min(column * VEC, layer.out_width - VEC), 0)};
          const long left = window_left(&conv, at.x), right = left + (KW - 1L) * DW + SW * VEC;
          prefetch_band(&conv, group, panel, at, column);
          sumV sums[TILE];
          if (lowest + left >= 0 && highest + right <= src_size(&conv) &&
              (!BORDER || (last - first == PATCH_H && left >= 0 && right - SW < layer.width)))
            sum_tile(&conv, sums, filters, group, at, rows, true);
          else
            sum_tile(&conv, sums, filters, group, at, rows, false);
          store_tile(&conv, sums, group * COUT + panel * NR, COUT - panel * NR, at, limit);
        }
      }
    }
  }
}
