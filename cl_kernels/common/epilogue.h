// The last step of every method: bias, then the activation or ACL's integer output stage.
// With a RESIDUAL, the activation waits for the store, which knows the place to add it from.
//
// LEFT_SHIFT is 1 if some channel's factor is 1 or more, and HAS_TABLE if the activation of
// quantized data is a table and not a clamp.
//
// Integer bounds are vectors, as Oclgrind gets min, max and clamp of a vector and a scalar wrong.

#include "common/activation.h"
#include "common/sums.h"

#define REQUANTIZED (QUANTIZED && DST_TYPE != S32)
// Whether `finish` is little enough code to repeat for every register of a tile.
#if ACTIVATION == AT_RUN_TIME
#define CHEAP_EPILOGUE (conv->layer.activation < SQRT)
#else
#define CHEAP_EPILOGUE (CHEAP_ACTIVATION && !REQUANTIZED)
#endif

// A GPU loads a vector lane by lane unless it is known to be aligned.
#define ALIGNED_BIAS (!CPU && VEC > 1 && (GROUPS == 1 || COUT % VEC == 0))

// What the lanes of one vector need to know of their output channels.
typedef struct {
  sumV bias;
  intV multiplier, shift;
} Channels;

#if QUANTIZED
#define load_bias(from) (*(from))
#define load_biases(from) (ALIGNED_BIAS ? *(global const sumV*)(from) : LOAD(from))
typedef int lane_bias;
#else
#define load_bias load_real
#define load_biases(from) load_reals(from, ALIGNED_BIAS)
typedef real lane_bias;
#endif

// For lanes that run across channels, from channel `c` on.
INLINE Channels channels_from(const Conv* conv, const int c) {
  Channels channels;
  if (STACK == 1 || WHOLE_COUT % VEC == 0) {
    channels.bias = load_biases(conv->bias + WHOLE_CHANNEL(c));
  } else {
    lane_bias lanes[VEC];
    UNROLL
    for (uint i = 0; i < VEC; ++i)
      lanes[i] = load_bias(conv->bias + WHOLE_CHANNEL(min(c + i, DST_CHANNELS - 1u)));
    channels.bias = LOAD(lanes);
  }
  channels.multiplier = REQUANTIZED ? LOAD(conv->terms + MULTIPLIERS + c) : (intV)0;
  channels.shift = REQUANTIZED ? LOAD(conv->terms + SHIFTS + c) : (intV)0;
  return channels;
}

// For lanes that all belong to channel `c`.
INLINE Channels channel_alone(const Conv* conv, const int c) {
  Channels channels;
  channels.bias = load_bias(conv->bias + WHOLE_CHANNEL(c));
  channels.multiplier = REQUANTIZED ? conv->terms[MULTIPLIERS + c] : 0;
  channels.shift = REQUANTIZED ? conv->terms[SHIFTS + c] : 0;
  return channels;
}

#if QUANTIZED
// The sum times its channel's factor, with ACL's two roundings.
SELDOM intV rescale_exactly(intV sum, const intV multiplier, intV right) {
#if LEFT_SHIFT
  // Where the factor is at least 1, a sum past 2^18 saturates anyway; clamped, it cannot overflow.
  sum = right < 0 ? clamp(sum, (intV)(-(1 << 18)), (intV)(1 << 18)) << -right : sum;
  right = max(right, (intV)0);
#endif
  const intV scaled =
      CONVERT(int, (CONVERT(long, sum) * CONVERT(long, multiplier) + (1 << 30)) >> 31);
  const VECTOR(uint) bits = REINTERPRET(uint, right);
  const intV magnitude = REINTERPRET(int, (abs(scaled) + (((VECTOR(uint))1 << bits) >> 1)) >> bits);
  return scaled < 0 ? -magnitude : magnitude;
}

// Together the two roundings are one, of a value moved half a unit of the first away from zero. In
// floats that is off by under 5e-5 and half the work of 64-bit products for a CPU. So the result is
// exact, and clamped, unless `doubt` reaches NEAR_TIE: its lanes keep the most that was rounded
// off.
#define NEAR_TIE 0.4999f
INLINE intV rescale_in_floats(const intV sum, const Channels channels, const int low,
                              const int high, intV* doubt) {
  const intV shift = channels.shift;
  const floatV factor =
      CONVERT(float, channels.multiplier) * REINTERPRET(float, (96 - shift) << 23);
  const intV nudge = shift > 0 ? (126 - shift) << 23 : 0;
  const floatV moved = CONVERT(float, sum) * factor + REINTERPRET(float, nudge | (sum & INT_MIN));
  const floatV value = at_most(at_least(moved, low), high);
  const floatV whole = value + 0x1.8p23f;  // rounds, and leaves the integer in the low bits
  *doubt = max(*doubt, REINTERPRET(int, value - (whole - 0x1.8p23f)) & INT_MAX);
  return REINTERPRET(int, whole) - as_int(0x1.8p23f);
}

INLINE intV looked_up(const Conv* conv, const intV result) {
#if HAS_TABLE
  int lanes[VEC];
  STORE(result - conv->layer.low, lanes);
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = conv->terms[ACTIVATION_TABLE + lanes[i]];
  return LOAD(lanes);
#else
  return result;
#endif
}

// A bias on the device is never seen by the host's overflow check, so it saturates here. The bounds
// depend on the bias alone, which makes this cheaper in a loop than add_sat.
INLINE intV with_bias(const intV sum, const intV bias) {
  return min(max(sum, INT_MIN - min(bias, (intV)0)), INT_MAX - max(bias, (intV)0)) + bias;
}

INLINE intV requantized_exactly(const Conv* conv, const intV sum, const Channels channels) {
  const int offset = conv->layer.dst_offset;
  const intV low = conv->layer.low - offset, high = conv->layer.high - offset;
  return clamp(rescale_exactly(sum, channels.multiplier, channels.shift), low, high) + offset;
}

// Finishes `count` sums of the same channels in place. `count` is compile-time, and at most 16.
INLINE void finish_all(const Conv* conv, intV* sums, const int count, const Channels channels) {
  const int offset = conv->layer.dst_offset;
  const int low = conv->layer.low - offset, high = conv->layer.high - offset;
  intV results[16], doubt = 0;
  UNROLL
  for (int i = 0; i < count; ++i) {
    sums[i] = with_bias(sums[i], channels.bias);
    if (REQUANTIZED) results[i] = rescale_in_floats(sums[i], channels, low, high, &doubt) + offset;
  }
  if (!REQUANTIZED) return;
  if (any(as_int(NEAR_TIE) - 1 - doubt)) {
    UNROLL
    for (int i = 0; i < count; ++i) results[i] = requantized_exactly(conv, sums[i], channels);
  }
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] = looked_up(conv, results[i]);
}

INLINE intV finish(const Conv* conv, intV sum, const Channels channels) {
  if (REQUANTIZED && !CPU)
    return looked_up(conv, requantized_exactly(conv, with_bias(sum, channels.bias), channels));
  finish_all(conv, &sum, 1, channels);
  return sum;
}
#elif ACTIVATION == AT_RUN_TIME

// A CPU chooses the activation once for `count` sums. `count` is compile-time.
INLINE void finish_all(const Conv* conv, realV* sums, const int count, const Channels channels) {
  const LayerArguments* layer = &conv->layer;
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] += channels.bias;
  if (!CHEAP_EPILOGUE && layer->activation == SWISH) {
    UNROLL
    for (int i = 0; i < count; ++i) sums[i] = swish(sums[i], layer->a);
  } else if (!CHEAP_EPILOGUE) {
    UNROLL
    for (int i = 0; i < count; ++i) sums[i] = logistic(sums[i]);
  } else if (layer->activation == HARD_SWISH) {
    UNROLL
    for (int i = 0; i < count; ++i) sums[i] = hard_swish(sums[i]);
  } else if (layer->b != -INFINITY || layer->a != INFINITY) {
    UNROLL
    for (int i = 0; i < count; ++i) sums[i] = at_most(at_least(sums[i], layer->b), layer->a);
  }
}

INLINE realV finish(const Conv* conv, realV sum, const Channels channels) {
  finish_all(conv, &sum, 1, channels);
  return sum;
}
#else

INLINE realV finish(const Conv* conv, const realV sum, const Channels channels) {
  const realV biased = sum + channels.bias;
  return RESIDUAL ? biased : activate(biased, conv->layer.a, conv->layer.b);
}

INLINE void finish_all(const Conv* conv, realV* sums, const int count, const Channels channels) {
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] = finish(conv, sums[i], channels);
}
#endif
