// What the kernels of a weight gradient share. `src` is the input, `weights` is the gradient of the
// output, and `dst` is the gradient of the weights: [filter][DEPTH], in the layout's order.
//
// Each sum runs over all the output's pixels, or over tiles of them. They are cut into `parts` of
// `span`. A single part goes straight to `dst`. Several go to partials, [part][filter][DEPTH], and
// `add_parts` adds them in a fixed order.

#include "common/load.h"
#include "common/store.h"

#define WEIGHT_COUNT (DST_CHANNELS * DEPTH)
#define GRADIENT_PARAMETERS \
  CONV_PARAMETERS, global real *restrict partials, const int parts, const int span
#define BIND_PART(number, count) \
  {partials, parts, number, (number) * span, min((uint)(count), ((uint)(number) + 1) * span)}

typedef struct {
  global real* partials;
  int parts, number;
  int begin, end;
} Part;

// The tap and the channel of a place in a filter.
INLINE uint tap_at(const uint k) { return NHWC ? k / CIN : k % TAPS; }
INLINE uint channel_at(const uint k) { return NHWC ? k % CIN : k / TAPS; }

// Where the output's gradient has a channel of a pixel.
INLINE int gradient_index(const Conv* conv, const uint pixel, const uint c) {
  if (NHWC) return pixel * DST_CHANNELS + c;
  const uint plane = pixels_per_output(conv);
  return (pixel / plane * DST_CHANNELS + c) * plane + pixel % plane;
}

// `count` elements of it, at most VEC, that are `step` apart. The other lanes are zero.
INLINE realV gather_gradient(const Conv* conv, const int index, const int step, const int count) {
  return gather(conv->weights, 0, index, step, 0, count);
}

#if CPU
// The same for consecutive elements, but the other lanes may hold anything.
INLINE realV load_gradient(const Conv* conv, const int index, const int count) {
  if (index > output_pixels(conv) * DST_CHANNELS - VEC)
    return gather_gradient(conv, index, 1, count);
  return load_reals(conv->weights + index, false);
}
#endif

SELDOM void scatter_partial(global real* to, const int step, const realV sums, const int count) {
  real lanes[VEC];
  STORE(sums, lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i)
    if (i < count) to[i * step] = lanes[i];
}

// A part's sums for `count` weights that are `step` apart. `aligned` is as for `store_lanes`.
INLINE void store_sums(const Conv* conv, const Part part, const int index, const int step,
                       const realV sums, const int count, const bool aligned) {
  if (part.parts == 1) {
    if (step == 1)
      store_lanes(conv, index, sums, count, aligned);
    else
      store_spaced(conv, index, step, sums, count);
    return;
  }
  global real* to = part.partials + (size_t)part.number * WEIGHT_COUNT + index;
  if (step != 1 || count < VEC)
    scatter_partial(to, step, sums, count);
  else if (aligned && !CPU)
    *(global realV*)to = sums;
  else
    STORE(sums, to);
}

INLINE realV load_partial(global const real* partials, const int part, const int index) {
  global const real* from = partials + (size_t)part * WEIGHT_COUNT + index;
  if (!CPU && WEIGHT_COUNT % VEC == 0) return *(global const realV*)from;
  if (WEIGHT_COUNT % VEC == 0 || index <= WEIGHT_COUNT - VEC) return LOAD(from);
  real lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = i < WEIGHT_COUNT % VEC ? from[i] : 0.0f;
  return LOAD(lanes);
}

// The sum of every `step`-th part from `first` on. Four loads are under way at a time.
INLINE realV sum_of_parts(global const real* partials, const int index, const int first,
                          const int step, const int parts) {
  realV total = 0.0f, sum = 0.0f;
  ROLLED
  for (int part = first; part < parts; part += 4 * step) {
    realV terms[4];
    UNROLL
    for (int i = 0; i < 4; ++i)
      terms[i] = part + i * step < parts ? load_partial(partials, part + i * step, index) : 0.0f;
    sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
    CARRY_OVER(realV, total, sum)
  }
  return total;
}

#if CPU
KERNEL void add_parts(GRADIENT_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Share own = own_share(CEIL_DIV(WEIGHT_COUNT, VEC), 0);
  for (int index = own.begin * VEC; index < own.end * VEC; index += VEC)
    store_lanes(&conv, index, sum_of_parts(partials, index, 0, 1, parts), WEIGHT_COUNT - index,
                false);
}
#else
// `ways` work-items, a power of two up to ADDERS, share the parts of one vector.
kernel __attribute__((reqd_work_group_size(ADDERS, 1, 1))) void add_parts(GRADIENT_PARAMETERS,
                                                                          const int ways) {
  const Conv conv = BIND_CONV;
  local realV shares[ADDERS];
  const int id = get_local_id(0), vectors = ADDERS / ways;
  const int index = (group_index() * vectors + id % vectors) * VEC;
  realV sum =
      index < WEIGHT_COUNT ? sum_of_parts(partials, index, id / vectors, ways, parts) : 0.0f;
  shares[id] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (id >= vectors || index >= WEIGHT_COUNT) return;
  for (int way = 1; way < ways; ++way) sum += shares[way * vectors + id];
  store_lanes(&conv, index, sum, WEIGHT_COUNT % VEC ? WEIGHT_COUNT - index : VEC, true);
}
#endif
