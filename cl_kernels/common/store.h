// Writing finished values to the output, in its type and layout. The residual is added here, and
// the phases of a transposed convolution find their places.

#include "common/activation.h"
#include "common/rounding.h"
#include "common/sums.h"
#include "common/transpose.h"

#if RESCALED
#include "common/rescale.h"
#else
#include "common/epilogue.h"
#endif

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
#if !CPU && VEC == 8 && (DST_TYPE == F16 || DST_TYPE == BF16)
  *(global uint4*)to = upsample(stored.odd, stored.even);
#elif !CPU && VEC == 8 && (DST_TYPE == U8 || DST_TYPE == S8)
  const ushort4 pairs = upsample(as_uchar4(stored.odd), as_uchar4(stored.even));
  *(global uint2*)to = upsample(pairs.odd, pairs.even);
#else
  *(global dstV*)to = stored;
#endif
}

#if RESIDUAL && !RESCALED
INLINE sumV with_residual(const Conv* conv, const sumV value, const realV residual) {
  return activate(value + residual, conv->layer.a, conv->layer.b);
}
#endif

#if RESIDUAL
SELDOM realV load_first_lanes(global const dst_t* from, const int count) {
  dst_t lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = i < count ? from[i] : 0;
  return widened(LOAD(lanes));
}
#endif

// Each lane goes to its own index, unless that is negative.
#if CPU
OUTLINED
#else
INLINE
#endif
void store_at(const Conv* conv, const intV indices, sumV value) {
  const intV placed = REINTERPRET(int, places_of(conv, REINTERPRET(uint, indices)));
  int places[VEC];
  STORE(indices < 0 ? indices : placed, places);
  dst_t lanes[VEC];
#if RESIDUAL
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = conv->residual[max(places[i], 0)];
  value = with_residual(conv, value, widened(LOAD(lanes)));
#endif
  STORE(to_stored(value), lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i)
    if (places[i] >= 0) conv->dst[places[i]] = lanes[i];
}

SELDOM void scatter_lanes(global dst_t* to, const int step, const sumV value, const int count) {
  dst_t lanes[VEC];
  STORE(to_stored(value), lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i)
    if (i < count) to[i * step] = lanes[i];
}

// The first `count` lanes (all, if it is VEC or more) go to elements that are `step` apart.
INLINE void store_spaced(const Conv* conv, const int index, const int step, const sumV value,
                         const int count) {
  if (PLACED || RESIDUAL)
    store_at(conv, LANES < count ? index + LANES * step : -1, value);
  else
    scatter_lanes(conv->dst + index, step, value, count);
}

INLINE sumV completed(const Conv* conv, const int place, const sumV value, const int count,
                      const bool aligned) {
#if RESIDUAL
  global const dst_t* from = conv->residual + place;
  return with_residual(conv, value,
                       count < VEC ? load_first_lanes(from, count) : load_reals(from, aligned));
#else
  return value;
#endif
}

INLINE void put_lanes(const Conv* conv, const int place, sumV value, const int count,
                      const bool aligned) {
  value = completed(conv, place, value, count, aligned);
  if (count < VEC)
    store_first_lanes(conv->dst + place, value, count);
  else if (aligned && !CPU)
    store_aligned(conv->dst + place, to_stored(value));
  else
    STORE(to_stored(value), conv->dst + place);
}

// The same for consecutive elements. `aligned` promises that the index is a multiple of VEC.
INLINE void store_lanes(const Conv* conv, const int index, const sumV value, const int count,
                        const bool aligned) {
  if (PLACED)
    store_spaced(conv, index, 1, value, count);
  else
    put_lanes(conv, index, value, count, aligned);
}

// A CPU stores a phase's lanes at a known spacing where it can, as `store_at` takes far longer.
#define BY_SPACING (CPU && PLACED && !RESIDUAL)

#if BY_SPACING
OUTLINED void store_phase_columns(const Conv* conv, const int index, const sumV value,
                                  const int count) {
  const int first = place_of(conv, index), last = index + (min(count, VEC) - 1) * DST_X_STEP;
  if (count < 1 || (STACK > 1 && (first < 0 || (int)place_of(conv, last) < 0))) {
    store_spaced(conv, index, DST_X_STEP, value, count);
    return;
  }
  const long step = (long)STEP_W * (NHWC ? DST_PITCH : 1);
  dst_t lanes[VEC];
  STORE(to_stored(value), lanes);
  global dst_t* to = conv->dst + first;
  UNROLL
  for (int i = 0; i < VEC; ++i) {
    if (i == count) break;
    to[i * step] = lanes[i];
  }
}
#endif

// Lanes that run along a row.
INLINE void store_columns(const Conv* conv, const int index, const sumV value, const int count) {
#if BY_SPACING
  store_phase_columns(conv, index, value, count);
#else
  if (DST_X_STEP == 1)
    store_lanes(conv, index, value, count, false);
  else
    store_spaced(conv, index, DST_X_STEP, value, count);
#endif
}

// Lanes that run across channels. `total` is the compile-time length of the run of channels that
// is being cut into vectors.
INLINE void store_channels(const Conv* conv, const int index, const sumV value, const int count,
                           const int total) {
  if (!NHWC || (STACK > 1 && WHOLE_COUT % VEC)) {
    store_spaced(conv, index, dst_channel_step(conv), value, count);
    return;
  }
  const int place = PLACED ? place_of(conv, index) : index;
  if (STACK > 1 && place < 0) return;
  if (total % VEC == 0 || count >= VEC) {
    put_lanes(conv, place, value, VEC, total % VEC == 0);
  } else {
    dst_t lanes[VEC];
    STORE(to_stored(completed(conv, place, value, total % VEC, false)), lanes);
    copy_out(conv->dst + place, lanes, total % VEC, VEC - 1);
  }
}

// Asks for the outputs at an index, which are soon to be stored.
INLINE void prefetch_output(const Conv* conv, const long index) {
  if (!PLACED) PREFETCH(conv->dst + index);
  if (!PLACED && RESIDUAL) PREFETCH(conv->residual + index);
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
#elif PLACED
  interleave(values, run);
  ROLLED
  for (int i = 0; i < run && i * VEC < channels * run; ++i) {
    const intV c = (i * VEC + LANES) / run, pixel = (i * VEC + LANES) % run;
    const intV indices = index + c * dst_channel_step(conv) + pixel;
    store_at(conv, c < channels && pixel < pixels ? indices : -1, values[i]);
  }
#else
  interleave(values, run);
  dst_t rows[16 * VEC];
  const long step = dst_channel_step(conv);
  const bool whole = pixels >= run && channels >= VEC;
#if RESIDUAL
  global const dst_t* from = conv->residual + index;
  if (whole) {
    UNROLL
    for (int e = 0; e < 16 * VEC; ++e)
      if (e < run * VEC) rows[e] = from[e / run * step + e % run];
  } else {
    ROLLED
    for (int e = 0; e < run * VEC; ++e)
      rows[e] = e / run < channels && e % run < pixels ? from[e / run * step + e % run] : 0;
  }
  UNROLL
  for (int i = 0; i < 16; ++i)
    if (i < run) values[i] = with_residual(conv, values[i], widened(LOAD(rows + i * VEC)));
#endif
  UNROLL
  for (int i = 0; i < 16; ++i)
    if (i < run) STORE(to_stored(values[i]), rows + i * VEC);
  global dst_t* to = conv->dst + index;
  if (whole) {
    UNROLL
    for (int c = 0; c < VEC; ++c) copy_out(to + c * step, rows + c * run, run, run);
  } else {
    ROLLED
    for (int c = 0; c < min(channels, VEC); ++c)
      copy_out(to + c * step, rows + c * run, min(pixels, run), run);
  }
#endif
}
