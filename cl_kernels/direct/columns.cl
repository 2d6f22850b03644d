// DIRECT on a GPU for NCHW with one channel in a group. A work-item computes TILE_W columns of VEC
// rows. Its neighbours go on along the row, then down the plane, and then into the next plane, so
// that small planes leave none of them idle.
//
// With TURNS above 0, a work-group first brings its input to local memory, as that many vectors for
// each work-item. It has `planes` whole planes, or `bands` times VEC rows of one, so the input is
// one run of memory. COUT is then 1, and the input has at least VEC elements.
//
// packed: [filter][tap].

#include "common/load.h"
#include "common/store.h"

#define SPAN_H ((KH - 1) * DH + 1)
#define PATCH_H ((VEC - 1) * SH + SPAN_H)
#define PATCH_W ((TILE_W - 1) * SW + (KW - 1) * DW + 1)

#if TURNS
typedef local const real* Source;
#define value_at(conv, source, index) (source)[index]
#else
typedef global const src_t* Source;
#define value_at(conv, source, index) to_real((source) + (index), (conv)->layer.src_offset)
#endif

// The end of the input that the rows before `end` see.
INLINE int bottom_of(const Conv* conv, const int end) {
  return clamp(window_top(conv, end - 1) + SPAN_H, 0, conv->layer.height);
}

// `at.n` counts the output's planes, and `origin` is where the input's would start in `source`.
INLINE void convolve_tile(const Conv* conv, global const real* packed, Source source,
                          const int origin, const Pixel at) {
  const int channel = (uint)at.n % DST_CHANNELS, height = conv->layer.out_height;
  const int top = window_top(conv, at.y), left = window_left(conv, at.x);
  const uint bottom = bottom_of(conv, height);
  real filter[TAPS], sums[TILE_W * VEC];
  UNROLL
  for (int tap = 0; tap < TAPS; ++tap) filter[tap] = packed[channel * TAPS + tap];
  CLEAR(sums, TILE_W * VEC);
  source += origin + (long)top * conv->layer.width + left;
  UNROLL
  for (int dy = 0; dy < PATCH_H; ++dy, source += conv->layer.width) {
    real row[PATCH_W];
    UNROLL
    for (int dx = 0; dx < PATCH_W; ++dx) {
      const bool exists = ((uint)(top + dy) < bottom) & column_inside(conv, left + dx);
      row[dx] = exists ? value_at(conv, source, dx) : 0.0f;
    }
    UNROLL
    for (int ky = 0; ky < KH; ++ky) {
      const int above = dy - ky * DH;
      if (above < 0 || above % SH || above / SH >= VEC) continue;
      UNROLL
      for (int e = 0; e < TILE_W * KW; ++e) {
        const int j = e / KW, kx = e % KW;
        sums[j * VEC + above / SH] += row[j * SW + kx * DW] * filter[ky * KW + kx];
      }
    }
  }
  const Channels channels = channel_alone(conv, channel);
  const int width = conv->layer.out_width, index = (at.n * height + at.y) * width + at.x;
  UNROLL
  for (int j = 0; j < TILE_W; ++j) {
    const sumV value = finish(conv, TO_SUM(LOAD(sums + j * VEC)), channels);
    if (j > 0 && at.x + j >= width) continue;
    if (height - at.y >= VEC)
      store_spaced(conv, index + j, width, value, VEC);
    else
      store_spaced(conv, index + j, width, value, height - at.y);
  }
}

// The first output of a tile, among those of planes that have `down` of them in a column.
INLINE Pixel tile_at(const Conv* conv, const uint index, const uint down) {
  const Pixel tile = pixel_at(index, down, CEIL_DIV(conv->layer.out_width, TILE_W));
  const Pixel at = {tile.n, tile.y * VEC, tile.x * TILE_W};
  return at;
}

#if TURNS
// From the vector `first` of the input to before its element `end`. No load waits for a branch.
INLINE void stage(const Conv* conv, const int first, const int end, local realV* staged) {
  const int id = get_local_id(0), whole = min((uint)src_size(conv) / VEC, CEIL_DIV((uint)end, VEC));
  realV values[TURNS];
  UNROLL
  for (int i = 0; i < TURNS; ++i)
    values[i] = load_lanes(conv, max(min(first + id + i * THREADS, whole - 1), 0) * VEC, true);
  UNROLL
  for (int i = 0; i < TURNS; ++i)
    if (first + id + i * THREADS < whole) staged[id + i * THREADS] = values[i];
  if (id < end - whole * VEC)
    ((local real*)staged)[(whole - first) * VEC + id] = load_one(conv, whole * VEC + id);
}

GROUP_KERNEL void convolve(CONV_PARAMETERS, const int planes, const int bands) {
  const Conv conv = BIND_CONV;
  local realV staged[TURNS * THREADS];
  const uint blocks_down = CEIL_DIV(layer.out_height, bands * VEC);
  const int first_plane = group_index() / blocks_down * planes;
  const int first_row = group_index() % blocks_down * bands * VEC;
  const int own_planes = min(planes, layer.batch * GROUPS - first_plane);
  const int rows = min(bands * VEC, layer.out_height - first_row);
  const int top = clamp(window_top(&conv, first_row), 0, layer.height);
  const int first = (uint)src_index(&conv, 0, first_plane, top, 0) / VEC;
  const int bottom = bottom_of(&conv, first_row + rows);
  stage(&conv, first, src_index(&conv, 0, first_plane + own_planes - 1, bottom, 0), staged);
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint down = CEIL_DIV(rows, VEC), across = CEIL_DIV(layer.out_width, TILE_W);
  ROLLED
  for (uint tile = get_local_id(0); tile < own_planes * down * across; tile += THREADS) {
    Pixel at = tile_at(&conv, tile, down);
    at.n += first_plane;
    at.y += first_row;
    convolve_tile(&conv, packed, (Source)staged, src_index(&conv, 0, at.n, 0, 0) - first * VEC, at);
  }
}
#else
kernel void convolve(CONV_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Pixel at = tile_at(&conv, get_global_id(0), CEIL_DIV(layer.out_height, VEC));
  if ((uint)at.n < layer.batch * DST_CHANNELS)
    convolve_tile(&conv, packed, src, src_index(&conv, 0, (uint)at.n / COUT, 0, 0), at);
}
#endif
