// Moving slabs between NHWC tensors and a block's working memory.

#include "block/pairs.h"

// A rectangle of pixels in a tensor. The pitches count elements.
typedef struct {
  long first;  // the index of the first pixel's first channel
  int rows, columns, row_pitch, pixel_pitch;
} Area;

// activation((x - centre) * scale + shift). Each term is null or has a number for each channel.
typedef struct {
  global const char* terms[3];
  int float_terms;  // as in block/arguments.h
  Activation activation;
} Prologue;

SELDOM floatV load_last_lanes(global const void* from, const bool of_floats, const long index,
                              const long size) {
  float lanes[VEC];
  ROLLED
  for (long i = index; i < index + VEC; ++i)
    lanes[i - index] = i >= size   ? 0.0f
                       : of_floats ? ((global const float*)from)[i]
                                   : load_real((global const src_t*)from + i);
  return LOAD(lanes);
}

// A vector of a buffer of `size` elements.
INLINE floatV load_within(global const void* from, const bool of_floats, const long index,
                          const long size) {
  if (index + VEC > size) return load_last_lanes(from, of_floats, index, size);
  return of_floats ? LOAD((global const float*)from + index)
                   : load_reals((global const src_t*)from + index, false);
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
#define ANYWHERE load_reals(tensor + index + j * VEC, false)
#define NEAR_THE_END load_within(tensor, STORED_AS_REAL, index + j * VEC, size)

// Loads the slab that starts at channel `c` of `channels`, into rows `slab_width` pixels apart.
OUTLINED void load_slab(global const src_t* tensor, const long size, const Area* from, const int c,
                        const int channels, const Prologue* prologue, floatV* slab,
                        const int slab_width) {
  const Area area = *from;
  const float2 bounds = bounds_of(prologue->activation);
  floatV terms[3][2];
  bool is_plain = !has_bounds(bounds);
  UNROLL
  for (int e = 0; e < 6; ++e) {
    global const char* term = prologue->terms[e / 2];
    const bool of_floats = STORED_AS_REAL || prologue->float_terms >> e / 2 & 1;
    const float neutral = e / 2 == 0 ? 0.0f : e / 2 == 1 ? 1.0f : -0.0f;
    terms[e / 2][e % 2] = term ? load_within(term, of_floats, c + e % 2 * VEC, channels) : neutral;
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

#if PAIRED
// Copies a slab as the pairs that it is in memory, and returns false if it must be computed
// instead.
OUTLINED bool load_pairs(global const src_t* tensor, const long size, const Area* from, const int c,
                         const int channels, const Prologue* prologue, floatV* slab) {
  const Area area = *from;
  const bool has_terms = prologue->terms[0] || prologue->terms[1] || prologue->terms[2];
  const bool activates =
      !is_clamp(prologue->activation) || has_bounds(bounds_of(prologue->activation));
  if (has_terms || activates || end_of(&area, c) > size) return false;
  const uintV kept = paired_channels(channels - c);
  for (long row = 0; row < area.rows; ++row) {
    global const src_t* pixel = tensor + area.first + row * area.row_pitch + c;
    ROLLED
    for (int i = 0; i < area.columns; ++i, pixel += area.pixel_pitch)
      *slab++ = REINTERPRET(float, *(global const unaligned_words*)pixel& kept);
  }
  return true;
}
#else
#define load_pairs(...) false
#endif

OUTLINED void add_to_slab(global const src_t* tensor, const long size, const Area* from,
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
        sum += load_within(sums, true, i * channels + c + j * VEC, (long)count * channels);
      total += sum;
    }
    slab[j] = total / divisor;
  }
}

// The first `count` lanes, fewer than SLAB, in the pieces that the bits of `count` give.
#define STORE_FIRST_LANES(to, from, count)                                                      \
  {                                                                                             \
    if (SLAB > 16 && (count & 16)) vstore16(vload16(0, from), 0, to);                           \
    if (SLAB > 8 && (count & 8)) vstore8(vload8(0, from + (count & 16)), 0, to + (count & 16)); \
    if (count & 4) vstore4(vload4(0, from + (count & 24)), 0, to + (count & 24));               \
    if (count & 2) vstore2(vload2(0, from + (count & 28)), 0, to + (count & 28));               \
    if (count & 1) (to)[count - 1] = (from)[count - 1];                                         \
  }

// The two vectors of one pixel of a slab, in the images' type.
INLINE void round_pixel(dstV* to, const floatV first, const floatV second) {
#if PAIRED
  const uintV words = rounded_words(first, second);
  to[0] = REINTERPRET(ushort, words.lo), to[1] = REINTERPRET(ushort, words.hi);
#else
  to[0] = to_stored(first), to[1] = to_stored(second);
#endif
}

// Stores `count` channels from `c` on. If `sums` is not null, it gets their sums over the area.
OUTLINED void store_slab(floatV* slab, global dst_t* tensor, const Area* to, const int c,
                         const int count, const float2 bounds, global float* sums) {
  const Area area = *to;
  floatV totals[2] = {(floatV)0.0f, (floatV)0.0f};
  for (long row = 0; row < area.rows; ++row) {
    global dst_t* pixel = tensor + area.first + row * area.row_pitch + c;
    floatV even = 0.0f, odd = 0.0f;
    for (int i = 0; i < area.columns; ++i, pixel += area.pixel_pitch, slab += 2) {
      const floatV first = clamped(slab[0], bounds), second = clamped(slab[1], bounds);
      even += first, odd += second;
      PREFETCH(pixel + 16L * area.pixel_pitch);
      if (count == SLAB) {
        dstV stored[2];
        round_pixel(stored, first, second);
        STORE(stored[0], pixel), STORE(stored[1], pixel + VEC);
      } else {
        round_pixel((dstV*)slab, first, second);
        STORE_FIRST_LANES(pixel, (const dst_t*)slab, count)
      }
    }
    totals[0] += even, totals[1] += odd;
  }
  if (sums && count == SLAB)
    STORE(totals[0], sums + c), STORE(totals[1], sums + c + VEC);
  else if (sums)
    STORE_FIRST_LANES(sums + c, (const float*)totals, count)
}
