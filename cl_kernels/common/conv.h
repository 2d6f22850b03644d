// The arguments that every kernel starts with, and the addressing of tensors.
//
// Compile-time: NHWC (0 for NCHW), GROUPS, CIN and COUT (channels per group), KH and KW (kernel),
// SH and SW (stride), DH and DW (dilation), and SRC_TYPE, WEIGHTS_TYPE and DST_TYPE, each with the
// type that holds its bits, as in SRC_STORAGE. Batch, image size and padding arrive in
// `LayerArguments`, so a new image size compiles nothing.

#include "common/vector.h"

#define F32 0
#define F16 1
#define U8 2
#define S8 3
#define S32 4

#define QUANTIZED (SRC_TYPE == U8 || SRC_TYPE == S8)
#define SRC_CHANNELS (GROUPS * CIN)
#define DST_CHANNELS (GROUPS * COUT)
#define TAPS (KH * KW)
#define DEPTH (TAPS * CIN)

typedef SRC_STORAGE src_t;
typedef WEIGHTS_STORAGE weights_t;
typedef DST_STORAGE dst_t;
#if QUANTIZED
typedef int bias_t;
#else
typedef src_t bias_t;
#endif

typedef struct {
  int batch, height, width, out_height, out_width, pad_top, pad_left;
  int src_offset, dst_offset, low, high;  // quantized data only
  float a, b;                             // the activation's parameters
} LayerArguments;

// `terms` is for quantized data: three rows with an entry per output channel, then the
// activation's table. Like `bias`, each row is padded so that a vector may overhang its end.
#define TERM_PITCH (DST_CHANNELS + 16)
#define MULTIPLIERS 0
#define SHIFTS TERM_PITCH
#define WEIGHT_OFFSETS (2 * TERM_PITCH)
#define ACTIVATION_TABLE (3 * TERM_PITCH)

#define CONV_PARAMETERS                                                        \
  global const src_t* restrict src, global dst_t* restrict dst,                \
      global const weights_t* restrict weights, global float* restrict packed, \
      global const bias_t* restrict bias, global const int* restrict terms,    \
      const LayerArguments layer

typedef struct {
  global const src_t* src;
  global dst_t* dst;
  global const weights_t* weights;  // as the caller gave them
  global const bias_t* bias;
  global const int* terms;
  LayerArguments layer;
} Conv;

#define BIND_CONV {src, dst, weights, bias, terms, layer}

#if CPU
// The hint tells the compiler that the kernel is vectorised already.
#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatV)))
#define GROUP_KERNEL KERNEL
#else
#define KERNEL kernel
#define GROUP_KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#endif

// A position in the output.
typedef struct {
  int n, y, x;
} Pixel;

INLINE Pixel pixel_at(const uint index, const uint height, const uint width) {
  const uint row = index / width;
  const Pixel pixel = {row / height, row % height, index % width};
  return pixel;
}

INLINE Pixel output_pixel(const Conv* conv, const int index) {
  return pixel_at(index, conv->layer.out_height, conv->layer.out_width);
}

INLINE void step_pixel(Pixel* pixel, const int count, const int height, const int width) {
  pixel->x += count;
  if (pixel->x < width) return;
  pixel->x = 0;
  if (++pixel->y < height) return;
  pixel->y = 0;
  ++pixel->n;
}

INLINE int output_pixels(const Conv* conv) {
  return conv->layer.batch * conv->layer.out_height * conv->layer.out_width;
}

// The first row and column of input in the window of an output. Either may lie in the padding.
INLINE int window_top(const Conv* conv, const int y) { return y * SH - conv->layer.pad_top; }
INLINE int window_left(const Conv* conv, const int x) { return x * SW - conv->layer.pad_left; }

INLINE bool row_inside(const Conv* conv, const int y) { return (uint)y < conv->layer.height; }
INLINE bool column_inside(const Conv* conv, const int x) { return (uint)x < conv->layer.width; }
INLINE bool inside(const Conv* conv, const int y, const int x) {
  return row_inside(conv, y) & column_inside(conv, x);
}

// Distances, in elements, between neighbouring columns and between neighbouring channels.
#define SRC_X_STEP (NHWC ? SRC_CHANNELS : 1)
#define DST_X_STEP (NHWC ? DST_CHANNELS : 1)
INLINE int src_channel_step(const Conv* conv) {
  return NHWC ? 1 : conv->layer.height * conv->layer.width;
}
INLINE int dst_channel_step(const Conv* conv) {
  return NHWC ? 1 : conv->layer.out_height * conv->layer.out_width;
}

INLINE int src_size(const Conv* conv) {
  return conv->layer.batch * SRC_CHANNELS * conv->layer.height * conv->layer.width;
}

// Unsigned, as a position far out in the padding may wrap before an offset brings it back.
INLINE int src_index(const Conv* conv, const uint n, const uint c, const uint y, const uint x) {
  const uint height = conv->layer.height, width = conv->layer.width;
  return NHWC ? ((n * height + y) * width + x) * SRC_CHANNELS + c
              : ((n * SRC_CHANNELS + c) * height + y) * width + x;
}

INLINE int dst_index(const Conv* conv, const int n, const int c, const int y, const int x) {
  const int height = conv->layer.out_height, width = conv->layer.out_width;
  return NHWC ? ((n * height + y) * width + x) * DST_CHANNELS + c
              : ((n * DST_CHANNELS + c) * height + y) * width + x;
}

// One original weight as a float, less its offset.
INLINE float load_weight(const Conv* conv, const int filter, const int c, const int tap) {
  const int index = filter * DEPTH + (NHWC ? tap * CIN + c : c * TAPS + tap);
#if WEIGHTS_TYPE == F16
  return vload_half(index, (global const half*)conv->weights);
#elif QUANTIZED
  return conv->weights[index] - conv->terms[WEIGHT_OFFSETS + filter];
#else
  return conv->weights[index];
#endif
}
