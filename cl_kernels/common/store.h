// Writing finished values to the output, in its type and layout.

#include "common/epilogue.h"
#include "common/transpose.h"

typedef VECTOR(DST_STORAGE) dstV;

INLINE dstV to_stored(const sumV value) {
#if DST_TYPE == F16
  ushort bits[VEC];
  STORE_HALVES(value, 0, (half*)bits);
  return LOAD(bits);
#else
  return CONVERT(DST_STORAGE, value);
#endif
}

// Copies `count` elements, at most the compile-time `limit`, which is at most 16. OpenCL C has no
// masked store, so a CPU takes the pieces that the bits of `count` give.
INLINE void copy_out(global dst_t* to, const dst_t* from, const int count, const int limit) {
#if CPU
  if (limit == 16 && count == 16) vstore16(vload16(0, from), 0, to);
  if (limit >= 8 && (count & 8)) vstore8(vload8(0, from), 0, to);
  if (limit >= 4 && (count & 4)) vstore4(vload4(0, from + (count & 8)), 0, to + (count & 8));
  if (limit >= 2 && (count & 2)) vstore2(vload2(0, from + (count & 12)), 0, to + (count & 12));
  if (count & 1) to[count - 1] = from[count - 1];
#else
  UNROLL
  for (int i = 0; i < 16; ++i)
    if (i < limit && i < count) to[i] = from[i];
#endif
}

SELDOM void store_first_lanes(global dst_t* to, const sumV value, const int count) {
  dst_t lanes[VEC];
  STORE(to_stored(value), lanes);
  copy_out(to, lanes, count, VEC - 1);
}

// Eight small lanes go as words, or NVIDIA's compiler would make two stores of half a sector each.
// It would undo a mere cast.
INLINE void store_aligned(global dst_t* to, const dstV stored) {
#if !CPU && VEC == 8 && DST_TYPE == F16
  *(global uint4*)to = upsample(stored.odd, stored.even);
#elif !CPU && VEC == 8 && (DST_TYPE == U8 || DST_TYPE == S8)
  const ushort4 pairs = upsample(as_uchar4(stored.odd), as_uchar4(stored.even));
  *(global uint2*)to = upsample(pairs.odd, pairs.even);
#else
  *(global dstV*)to = stored;
#endif
}

// The first `count` lanes (all, if it is VEC or more) go to consecutive elements. `aligned`
// promises that the index is a multiple of VEC.
INLINE void store_lanes(const Conv* conv, const int index, const sumV value, const int count,
                        const bool aligned) {
  if (count < VEC)
    store_first_lanes(conv->dst + index, value, count);
  else if (aligned && !CPU)
    store_aligned(conv->dst + index, to_stored(value));
  else
    STORE(to_stored(value), conv->dst + index);
}

// The same for elements that are `step` apart.
SELDOM void scatter_lanes(global dst_t* to, const int step, const sumV value, const int count) {
  dst_t lanes[VEC];
  STORE(to_stored(value), lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i)
    if (i < count) to[i * step] = lanes[i];
}

// Lanes that run along a row.
INLINE void store_columns(const Conv* conv, const int index, const sumV value, const int count) {
  if (DST_X_STEP == 1)
    store_lanes(conv, index, value, count, false);
  else
    scatter_lanes(conv->dst + index, DST_X_STEP, value, count);
}

// Lanes that run across channels. `total` is the compile-time length of the run of channels that
// is being cut into vectors.
INLINE void store_channels(const Conv* conv, const int index, const sumV value, const int count,
                           const int total) {
  if (!NHWC) {
    scatter_lanes(conv->dst + index, dst_channel_step(conv), value, count);
  } else if (total % VEC == 0 || count >= VEC) {
    store_lanes(conv, index, value, VEC, total % VEC == 0);
  } else {
    dst_t lanes[VEC];
    STORE(to_stored(value), lanes);
    copy_out(conv->dst + index, lanes, total % VEC, VEC - 1);
  }
}

// Stores the first `pixels` of `run` neighbouring pixels, each a vector of `channels` channels.
// `run` is a compile-time power of two up to 16. NCHW transposes `values` in place.
INLINE void store_pixels(const Conv* conv, const int index, sumV* values, const int run,
                         const int pixels, const int channels, const int total) {
#if NHWC || !CPU
  UNROLL
  for (int i = 0; i < 16; ++i)
    if (i < run && i < pixels)
      store_channels(conv, index + i * DST_X_STEP, values[i], channels, total);
#else
  interleave(values, run);
  dst_t rows[16 * VEC];
  UNROLL
  for (int i = 0; i < 16; ++i)
    if (i < run) STORE(to_stored(values[i]), rows + i * VEC);
  global dst_t* to = conv->dst + index;
  const long step = dst_channel_step(conv);
  if (pixels >= run && channels >= VEC) {
    UNROLL
    for (int c = 0; c < VEC; ++c) copy_out(to + c * step, rows + c * run, run, run);
  } else {
    ROLLED
    for (int c = 0; c < min(channels, VEC); ++c)
      copy_out(to + c * step, rows + c * run, min(pixels, run), run);
  }
#endif
}
