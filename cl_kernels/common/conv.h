// The arguments that every kernel starts with.
//
// Compile-time: NHWC (0 for NCHW), VOLUME (1 for 3-D), GROUPS, CIN and COUT (channels per group),
// KD, KH and KW (kernel), SD, SH and SW (stride), DD, DH and DW (dilation), BORDER, RESIDUAL, the
// types of common/types.h, and what common/transposed.h lists. Batch, image size and padding arrive
// in `LayerArguments`, so a new image size compiles nothing.
//
// With ANY_CHANNELS so do CIN and COUT, and with ANY_GROUPS so does a depthwise layer's GROUPS. The
// define's value is a power of two that divides them. They can then be read only where there is a
// pointer `conv`.
//
// A tensor may be a range of a larger one: it starts some elements into its buffer, and in NHWC its
// pixels are SRC_PITCH or DST_PITCH elements apart. The residual has the output's pitch. Programs
// for any channels or groups take the pitches as arguments, and the others as defines if need be.

#include "common/types.h"

// In this form the compiler still knows a count's sign and its factor.
#define MULTIPLE_OF(factor, count) ((count) & (0x400000 - (factor)))
#ifdef ANY_CHANNELS
#define CIN MULTIPLE_OF(ANY_CHANNELS, conv->layer.in_channels)
#define COUT MULTIPLE_OF(ANY_CHANNELS, conv->layer.out_channels)
#endif
#ifdef ANY_GROUPS
#define GROUPS MULTIPLE_OF(ANY_GROUPS, conv->layer.in_channels)
#endif
#define SRC_CHANNELS (GROUPS * CIN)
#define DST_CHANNELS (GROUPS * COUT)
#if defined(ANY_CHANNELS) || defined(ANY_GROUPS)
#define SRC_PITCH MULTIPLE_OF(1, conv->layer.src_pitch)
#define DST_PITCH MULTIPLE_OF(1, conv->layer.dst_pitch)
#endif
#ifdef SRC_PITCH
#define RANGES 1
#define START_OF(tensor) (tensor + layer.tensor##_start)
#else
#define RANGES 0
#define START_OF(tensor) tensor
#define SRC_PITCH SRC_CHANNELS
#define DST_PITCH (DST_CHANNELS / STACK)
#endif
#define KERNEL_ROWS (KD * KH)  // those of all its planes
#define TAPS (KERNEL_ROWS * KW)
#define DEPTH (TAPS * CIN)  // of a sum, not of a volume

typedef struct {
  real a, b;  // the activation's parameters
  int batch, planes, height, width, out_planes, out_height, out_width, pad_front, pad_top, pad_left;
  int src_offset, dst_offset, low, high;  // quantized data only
#if TRANSPOSED
  int whole_size[3], origin[3], multiplier[3], shift[3], first_tap, unused;
#endif
#if defined(ANY_CHANNELS) || defined(ANY_GROUPS)
  int in_channels, out_channels, activation, padding;
#endif
#if RANGES  // these come last
  int src_pitch, dst_pitch, src_start, dst_start, residual_start, spare;
#endif
} LayerArguments;

// `terms` is for quantized data: three rows with an entry per output channel, then the
// activation's table. Like `bias`, each row is padded so that a vector may overhang its end.
#define TERM_PITCH (DST_CHANNELS + 16)
#define MULTIPLIERS 0
#define SHIFTS TERM_PITCH
#define WEIGHT_OFFSETS (2 * TERM_PITCH)
#define ACTIVATION_TABLE (3 * TERM_PITCH)

// With COMPUTED_QUANTIZATION, an earlier launch has computed the input's offset, a factor for the
// scales of common/rescale.h, or both. The other pointer is then null.
#if COMPUTED_QUANTIZATION
#define QUANTIZATION_PARAMETERS , global const src_t *src_zero, global const float *src_scale
#define BOUND_LAYER with_src_offset(layer, src_zero), src_scale ? *src_scale : 1.0f
INLINE LayerArguments with_src_offset(LayerArguments layer, global const src_t* zero) {
  if (zero) layer.src_offset = *zero;
  return layer;
}
#else
#define QUANTIZATION_PARAMETERS
#define BOUND_LAYER layer
#endif

#if RESIDUAL
#define RESIDUAL_PARAMETER , global const dst_t* restrict residual
#define BIND_CONV \
  {START_OF(src), START_OF(dst), weights, bias, terms, START_OF(residual), BOUND_LAYER}
#else
#define RESIDUAL_PARAMETER
#define BIND_CONV {START_OF(src), START_OF(dst), weights, bias, terms, 0, BOUND_LAYER}
#endif

#define CONV_PARAMETERS                                                       \
  global const src_t* restrict src, global dst_t* restrict dst,               \
      global const weights_t* restrict weights, global real* restrict packed, \
      global const bias_t* restrict bias, global const int* restrict terms,   \
      const LayerArguments layer RESIDUAL_PARAMETER QUANTIZATION_PARAMETERS

typedef struct {
  global const src_t* src;
  global dst_t* dst;                // written through common/store.h alone
  global const weights_t* weights;  // as the caller gave them
  global const bias_t* bias;
  global const int* terms;
  global const dst_t* residual;
  LayerArguments layer;
#if COMPUTED_QUANTIZATION
  float src_scale;
#endif
} Conv;

#if CPU
// The hint tells the compiler that the kernel is vectorised already.
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(realV)))
#define GROUP_KERNEL KERNEL
#else
#define KERNEL kernel
#define GROUP_KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#endif

// clang-format off: positions.h needs PLACED and STACK
#include "common/transposed.h"
#include "common/positions.h"
// clang-format on

INLINE int weight_index(const Conv* conv, const int filter, const int c, const int tap) {
#if TRANSPOSED
  return transposed_weight_index(conv, filter, c, tap);
#else
  return filter * DEPTH + (NHWC ? tap * CIN + c : c * TAPS + tap);
#endif
}

// One original weight, less its offset.
INLINE real load_weight(const Conv* conv, const int filter, const int c, const int tap) {
  const int index = weight_index(conv, filter, c, tap);
#if QUANTIZED
  return conv->weights[index] - conv->terms[WEIGHT_OFFSETS + filter];
#else
  return load_real(conv->weights + index);
#endif
}
