// A plain convolution that stands for some phases of a transposed one. Part of conv.h.
//
// A kernel computes it as it would any other, with indices into an output that does not exist.
// Only `load_weight`, the biases and the stores know better, through these functions.
//
// STACK_D by STACK_H by STACK_W phases are side by side in a group's filters, WHOLE_COUT filters
// each. Along the width, filters of phase i take tap `first + i - kx * PERIOD_W` of a whole kernel
// that is WHOLE_KW wide, and their output x is the whole one's `origin + x * STEP_W + i * GAP_W`.
// PLACED is 0 if there is no stride, and so each output is where its index says.

#if TRANSPOSED
#define STACK (STACK_D * STACK_H * STACK_W)
#define WHOLE_COUT (COUT / STACK)
#define WHOLE_TAPS (WHOLE_KD * WHOLE_KH * WHOLE_KW)
#define WHOLE_CHANNEL(c) (STACK == 1 ? (c) : (c) / COUT * WHOLE_COUT + (c) % WHOLE_COUT)

INLINE int transposed_weight_index(const Conv* conv, const uint filter, const uint c,
                                   const uint tap) {
  const uint phase = filter % COUT / WHOLE_COUT, own = filter % WHOLE_COUT;
  const int z = phase / (STACK_H * STACK_W) - tap / (KH * KW) * PERIOD_D;
  const int y = phase / STACK_W % STACK_H - tap / KW % KH * PERIOD_H;
  const int x = phase % STACK_W - tap % KW * PERIOD_W;
  const int whole_tap = conv->layer.first_tap + (z * WHOLE_KH + y) * WHOLE_KW + x;
  return (filter / COUT * CIN + c) * (WHOLE_COUT * WHOLE_TAPS) +
         (NHWC ? whole_tap * WHOLE_COUT + own : own * WHOLE_TAPS + whole_tap);
}

// Takes the remainder by an axis's number of outputs from `rest`, and leaves the quotient there.
#define TAKE_AXIS(type, position, axis, outputs)                                                 \
  {                                                                                              \
    const type quotient = mul_hi(2 * rest, (type)layer->multiplier[axis]) >> layer->shift[axis]; \
    position = rest - quotient * (uint)(outputs);                                                \
    rest = quotient;                                                                             \
  }

// Defines `name`, which gives the place of an index in the whole output, or all bits if it has
// none.
#define DEFINE_PLACE(name, type)                                                               \
  INLINE type name(const Conv* conv, const type index) {                                       \
    const LayerArguments* layer = &conv->layer;                                                \
    const uint planes = VOLUME ? layer->whole_size[0] : 1;                                     \
    const uint height = layer->whole_size[1], width = layer->whole_size[2];                    \
    type rest = NHWC ? index / DST_CHANNELS : index, z = 0, y, x;                              \
    TAKE_AXIS(type, x, 2, layer->out_width)                                                    \
    TAKE_AXIS(type, y, 1, layer->out_height)                                                   \
    if (VOLUME) TAKE_AXIS(type, z, 0, layer->out_planes)                                       \
    const type c = (NHWC ? index : rest) % DST_CHANNELS, phase = c % COUT / WHOLE_COUT;        \
    const type image = NHWC ? rest : rest / DST_CHANNELS;                                      \
    if (VOLUME) z = z * STEP_D + phase / (STACK_H * STACK_W) * GAP_D + (uint)layer->origin[0]; \
    y = y * STEP_H + phase / STACK_W % STACK_H * GAP_H + (uint)layer->origin[1];               \
    x = x * STEP_W + phase % STACK_W * GAP_W + (uint)layer->origin[2];                         \
    const type pixel = (z * height + y) * width + x;                                           \
    const uint pixels = planes * height * width, channels = GROUPS * WHOLE_COUT;               \
    const type place = NHWC ? (image * pixels + pixel) * DST_PITCH + WHOLE_CHANNEL(c)          \
                            : (image * channels + WHOLE_CHANNEL(c)) * pixels + pixel;          \
    if (STACK == 1) return place;                                                              \
    return z < planes && y < height && x < width ? place : (type)UINT_MAX;                     \
  }

DEFINE_PLACE(place_of, uint)
DEFINE_PLACE(places_of, uintV)

#else
#define PLACED 0
#define STACK 1
#define WHOLE_COUT COUT
#define WHOLE_CHANNEL(c) (c)
#define place_of(conv, index) (index)
#define places_of(conv, indices) (indices)
#endif
