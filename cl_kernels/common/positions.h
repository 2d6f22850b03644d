// Places in the input and the output, and what lies beyond the input's edges. Part of conv.h.
//
// A volume is a stack of planes. Its output is walked as if each plane were an image of its own,
// and its input is indexed as one tall image that has the rows of all the planes.

#define ZEROS 0
#define REFLECT 1
#define SYMMETRIC 2
#define REPLICATE 3
#define CIRCULAR 4

// A position in the output. `n` counts the planes of all images.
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

INLINE uint planes_per_output(const Conv* conv) { return VOLUME ? conv->layer.out_planes : 1; }
INLINE int output_planes(const Conv* conv) { return conv->layer.batch * planes_per_output(conv); }
INLINE int output_pixels(const Conv* conv) {
  return output_planes(conv) * conv->layer.out_height * conv->layer.out_width;
}
INLINE int image_of(const Conv* conv, const uint n) { return n / planes_per_output(conv); }

// The first plane, row and column of input in the window of an output. Any may lie in the padding.
INLINE int window_front(const Conv* conv, const uint n) {
  return VOLUME ? n % planes_per_output(conv) * SD - conv->layer.pad_front : 0;
}
INLINE int window_top(const Conv* conv, const int y) { return y * SH - conv->layer.pad_top; }
INLINE int window_left(const Conv* conv, const int x) { return x * SW - conv->layer.pad_left; }

// How far a kernel's row or tap, counted over all its planes, lies from the window's start.
INLINE int planes_to_row(const uint row) { return KD > 1 ? row / KH * DD : 0; }
INLINE int rows_to_row(const uint row) { return (KD > 1 ? row % KH : row) * DH; }
INLINE int columns_to_tap(const uint tap) { return tap % KW * DW; }

INLINE bool plane_inside(const Conv* conv, const int z) {
  return !VOLUME || (uint)z < conv->layer.planes;
}
INLINE bool row_inside(const Conv* conv, const int y) { return (uint)y < conv->layer.height; }
INLINE bool column_inside(const Conv* conv, const int x) { return (uint)x < conv->layer.width; }
INLINE bool inside(const Conv* conv, const int y, const int x) {
  return row_inside(conv, y) & column_inside(conv, x);
}

// Whether there is a value to load, which only a border of zeros lacks.
INLINE bool has_plane(const Conv* conv, const int z) { return BORDER || plane_inside(conv, z); }
INLINE bool has_row(const Conv* conv, const int z, const int y) {
  return BORDER || (plane_inside(conv, z) & row_inside(conv, y));
}
INLINE bool has_column(const Conv* conv, const int x) { return BORDER || column_inside(conv, x); }
INLINE bool has_pixel(const Conv* conv, const int z, const int y, const int x) {
  return has_row(conv, z, y) & has_column(conv, x);
}

// The place on an axis whose value the border repeats at `i`, however far out that is.
INLINE int bordered(const int i, const int size) {
  if (BORDER == REPLICATE) return clamp(i, 0, size - 1);
  if (BORDER == ZEROS || (uint)i < size) return i;
  if (BORDER == CIRCULAR) return i < 0 ? size - 1 - (uint)~i % size : (uint)i % size;
  const uint period = BORDER == REFLECT ? max(2u * size - 2, 1u) : 2u * size;
  // A choice between i and -i would compile to an `abs` that Oclgrind lacks.
  const uint place = (i >= 0 ? i : ~i) % period + (BORDER == REFLECT && i < 0);
  return place < size ? place : period - place - (BORDER == SYMMETRIC);
}

// Where a row or column that there is comes from. With zeros, both are plain sums.
INLINE uint src_row(const Conv* conv, const int z, const int y) {
  const uint above = VOLUME ? (uint)bordered(z, conv->layer.planes) * conv->layer.height : 0;
  return above + bordered(y, conv->layer.height);
}
INLINE int src_column(const Conv* conv, const int x) { return bordered(x, conv->layer.width); }
INLINE uint src_rows(const Conv* conv) {
  return (VOLUME ? conv->layer.planes : 1) * conv->layer.height;
}

// With PLANAR_SRC the input is NCHW though the output is NHWC, which saves a change of layout.
#ifdef PLANAR_SRC
#define SRC_NHWC 0
#else
#define SRC_NHWC NHWC
#endif

// Distances, in elements, between neighbouring columns and between neighbouring channels.
#define SRC_X_STEP (SRC_NHWC ? SRC_PITCH : 1)
#define DST_X_STEP (!NHWC ? 1 : PLACED ? DST_CHANNELS : DST_PITCH)
INLINE int src_channel_step(const Conv* conv) {
  return SRC_NHWC ? 1 : src_rows(conv) * conv->layer.width;
}
INLINE int pixels_per_output(const Conv* conv) {
  return planes_per_output(conv) * conv->layer.out_height * conv->layer.out_width;
}
INLINE int dst_channel_step(const Conv* conv) { return NHWC ? 1 : pixels_per_output(conv); }

INLINE int src_size(const Conv* conv) {
  const int pixels = conv->layer.batch * src_rows(conv) * conv->layer.width;
  return SRC_NHWC && RANGES ? (pixels - 1) * SRC_PITCH + SRC_CHANNELS : pixels * SRC_CHANNELS;
}

#if CPU
// Whether a tensor is likely to come from main memory. To prefetch a smaller one costs a tenth.
#define NEAR_BYTES (6 << 20)
INLINE bool src_is_far(const Conv* conv) { return src_size(conv) > NEAR_BYTES / sizeof(src_t); }
INLINE bool dst_is_far(const Conv* conv) {
  return (long)output_pixels(conv) * DST_CHANNELS > NEAR_BYTES / sizeof(dst_t);
}
#endif

// Unsigned, as a position far out in the padding may wrap before an offset brings it back.
INLINE int src_index(const Conv* conv, const uint image, const uint c, const uint row,
                     const uint x) {
  const uint rows = src_rows(conv), width = conv->layer.width;
  return SRC_NHWC ? ((image * rows + row) * width + x) * SRC_X_STEP + c
                  : ((image * SRC_CHANNELS + c) * rows + row) * width + x;
}

INLINE int dst_index(const Conv* conv, const int n, const int c, const int y, const int x) {
  const int height = conv->layer.out_height, width = conv->layer.out_width;
  if (NHWC) return ((n * height + y) * width + x) * DST_X_STEP + c;
  const int planes = planes_per_output(conv), image = image_of(conv, n);
  return (((image * DST_CHANNELS + c) * planes + (n - image * planes)) * height + y) * width + x;
}

// Tensor cores are so quick that testing each tap counts. For them, a small kernel gets a bit for
// each of its planes, rows and columns that is in the padding.
#if defined(TENSOR_CORES) && BORDER == ZEROS && KD + KH + KW <= 32
#define PADDING_IN_BITS 1
#else
#define PADDING_IN_BITS 0
#endif

// The window of one output, in the input's channels from some `c` on.
typedef struct {
  int front, top, left;
  int index;  // of its start if the border is zeros, and otherwise of the image's
  uint outside;
} Window;

INLINE Window window_of(const Conv* conv, const Pixel at, const int c) {
  Window window = {window_front(conv, at.n), window_top(conv, at.y), window_left(conv, at.x), 0, 0};
  window.index =
      src_index(conv, image_of(conv, at.n), c, BORDER ? 0 : src_row(conv, window.front, window.top),
                BORDER ? 0 : window.left);
#if PADDING_IN_BITS
  UNROLL
  for (int i = 0; i < KW + KH + KD; ++i) {
    const bool within = i < KW        ? column_inside(conv, window.left + i * DW)
                        : i < KW + KH ? row_inside(conv, window.top + (i - KW) * DH)
                                      : plane_inside(conv, window.front + (i - KW - KH) * DD);
    window.outside |= (uint)!within << i;
  }
#endif
  return window;
}

// Whether a tap has a value, and if so the row and column that are to be added to `index`.
INLINE bool find_tap(const Conv* conv, const Window window, const uint tap, uint* row,
                     uint* column) {
  const int dz = planes_to_row(tap / KW), dy = rows_to_row(tap / KW), dx = columns_to_tap(tap);
  *row = BORDER ? src_row(conv, window.front + dz, window.top + dy) : src_row(conv, dz, dy);
  *column = BORDER ? src_column(conv, window.left + dx) : dx;
  if (PADDING_IN_BITS) {
    const uint plane = VOLUME ? 1u << KW + KH + tap / (KH * KW) : 0;
    return !(window.outside &
             (1u << tap % KW | 1u << KW + (KD > 1 ? tap / KW % KH : tap / KW) | plane));
  }
  return has_pixel(conv, window.front + dz, window.top + dy, window.left + dx);
}

// The same, with the index of the tap's `c`-th channel.
INLINE bool locate_tap(const Conv* conv, const Window window, const uint tap, const uint c,
                       int* index) {
  uint row, column;
  const bool exists = find_tap(conv, window, tap, &row, &column);
  *index = (uint)window.index + src_index(conv, 0, c, row, column);
  return exists;
}
