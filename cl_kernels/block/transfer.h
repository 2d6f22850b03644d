// Moving slabs between NHWC tensors and a block's working memory.

#include "block/slabs.h"

// A rectangle of pixels in a tensor. The pitches count elements.
typedef struct {
  long first;  // the index of the first pixel's first channel
  int rows, columns, row_pitch, pixel_pitch;
} Area;

// activation((x - centre) * scale + shift). Each term is null or has a number for each channel.
typedef struct {
  global const float* terms[3];
  Activation activation;
} Prologue;

SELDOM floatV load_first_lanes(global const float* from, const long count) {
  float lanes[VEC];
  ROLLED
  for (int i = 0; i < VEC; ++i) lanes[i] = i < count ? from[i] : 0.0f;
  return LOAD(lanes);
}

// A vector of a buffer of `size` elements.
INLINE floatV load_within(global const float* from, const long index, const long size) {
  return index + VEC <= size ? LOAD(from + index) : load_first_lanes(from + index, size - index);
}

// The index after an area's last whole slab, if that starts at channel `c`.
INLINE long end_of(const Area* area, const int c) {
  return area->first + (area->rows - 1L) * area->row_pitch +
         (area->columns - 1L) * area->pixel_pitch + c + SLAB;
}

// Runs `statement` with each vector `x` of a slab of `tensor`, and its place `at` in `slab`.
#define FOR_EACH_LOADED(load, statement)                                            \
  for (long row = 0; row < area.rows; ++row) {                                      \
    long index = area.first + row * area.row_pitch + c;                             \
    floatV* pixel = slab + 2 * row * slab_width;                                    \
    for (int i = 0; i < area.columns; ++i, index += area.pixel_pitch, pixel += 2) { \
      UNROLL                                                                        \
      for (int j = 0; j < 2; ++j) {                                                 \
        const floatV x = load;                                                      \
        floatV* at = pixel + j;                                                     \
        statement;                                                                  \
      }                                                                             \
    }                                                                               \
  }
#define ANYWHERE LOAD(tensor + index + j * VEC)
#define NEAR_THE_END load_within(tensor, index + j * VEC, size)

// Loads the slab that starts at channel `c` of `channels`, into rows `slab_width` pixels apart.
OUTLINED void load_slab(global const float* tensor, const long size, const Area* from, const int c,
                        const int channels, const Prologue* prologue, floatV* slab,
                        const int slab_width) {
  const Area area = *from;
  const float2 bounds = bounds_of(prologue->activation);
  floatV terms[3][2];
  bool is_plain = !has_bounds(bounds);
  UNROLL
  for (int e = 0; e < 6; ++e) {
    global const float* term = prologue->terms[e / 2];
    const float neutral = e / 2 == 0 ? 0.0f : e / 2 == 1 ? 1.0f : -0.0f;
    terms[e / 2][e % 2] = term ? load_within(term, c + e % 2 * VEC, channels) : neutral;
    is_plain &= !term;
  }
#define TRANSFORMED clamped((x - terms[0][j]) * terms[1][j] + terms[2][j], bounds)
  if (end_of(&area, c) > size) {
    FOR_EACH_LOADED(NEAR_THE_END, *at = TRANSFORMED)
  } else if (is_plain) {
    FOR_EACH_LOADED(ANYWHERE, *at = x)
  } else {
    FOR_EACH_LOADED(ANYWHERE, *at = TRANSFORMED)
  }
  if (!is_clamp(prologue->activation))
    activate_slab(slab, area.rows, slab_width, area.columns, prologue->activation.function,
                  prologue->activation.a);
}

OUTLINED void add_to_slab(global const float* tensor, const long size, const Area* from,
                          const int c, floatV* slab) {
  const Area area = *from;
  const int slab_width = area.columns;
  FOR_EACH_LOADED(NEAR_THE_END, *at += x)
}

// Adds up `count` rows of `channels` sums into one pixel of a slab.
OUTLINED void load_means(global const float* sums, const int count, const int c, const int channels,
                         const float divisor, floatV* slab) {
  ROLLED
  for (int j = 0; j < 2; ++j) {
    floatV total = 0.0f;
    for (long first = 0; first < count; first += 256) {
      floatV sum = 0.0f;
      for (long i = first; i < min(first + 256, (long)count); ++i)
        sum += load_within(sums, i * channels + c + j * VEC, (long)count * channels);
      total += sum;
    }
    slab[j] = total / divisor;
  }
}

// The first `count` lanes, fewer than SLAB, in the pieces that the bits of `count` give.
INLINE void store_first_lanes(global float* to, const float* from, const int count) {
  if (SLAB > 16 && (count & 16)) vstore16(vload16(0, from), 0, to);
  if (SLAB > 8 && (count & 8)) vstore8(vload8(0, from + (count & 16)), 0, to + (count & 16));
  if (count & 4) vstore4(vload4(0, from + (count & 24)), 0, to + (count & 24));
  if (count & 2) vstore2(vload2(0, from + (count & 28)), 0, to + (count & 28));
  if (count & 1) to[count - 1] = from[count - 1];
}

// Stores `count` channels from `c` on. If `sums` is not null, it gets their sums over the area.
OUTLINED void store_slab(floatV* slab, global float* tensor, const Area* to, const int c,
                         const int count, const float2 bounds, global float* sums) {
  const Area area = *to;
  floatV totals[2] = {(floatV)0.0f, (floatV)0.0f};
  for (long row = 0; row < area.rows; ++row) {
    global float* pixel = tensor + area.first + row * area.row_pitch + c;
    floatV even = 0.0f, odd = 0.0f;
    for (int i = 0; i < area.columns; ++i, pixel += area.pixel_pitch, slab += 2) {
      const floatV first = clamped(slab[0], bounds), second = clamped(slab[1], bounds);
      even += first, odd += second;
      PREFETCH(pixel + 16L * area.pixel_pitch);
      if (count == SLAB) {
        STORE(first, pixel), STORE(second, pixel + VEC);
      } else {
        slab[0] = first, slab[1] = second;
        store_first_lanes(pixel, (const float*)slab, count);
      }
    }
    totals[0] += even, totals[1] += odd;
  }
  if (sums && count == SLAB)
    STORE(totals[0], sums + c), STORE(totals[1], sums + c + VEC);
  else if (sums)
    store_first_lanes(sums + c, (const float*)totals, count);
}
