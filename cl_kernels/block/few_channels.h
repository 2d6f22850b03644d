// A block's dense kernels over few channels: a network's first layer, which is called its stem, and
// each group of a grouped convolution.
//
// A table gives the place of each tap of the first output. The image under a stem's tile is staged
// with its padding, in the layout that it has: as planes, or with the channels last. Pairs of
// channels are always staged as planes.

#include "block/multiply.h"
#include "block/window.h"

typedef struct {
  int height, width, pad_top, pad_left, is_planar;
} Image;

typedef struct {
  int taps[MOST_DEPTH];       // [channel][row][column]
  int column_step, row_step;  // from one output's inputs to the next one's
} Staged;

// The steps are those from one of the staged image's channels, rows and columns to the next.
OUTLINED void list_taps(const Window* window, const int channels, const int channel_step,
                        const int row_step, const int column_step, Staged* staged) {
  int* tap = staged->taps;
  for (int c = 0; c < channels; ++c) {
    for (int ky = 0; ky < window->kernel_h; ++ky) {
      const int row = c * channel_step + ky * window->dilation_h * row_step;
      ROLLED
      for (int kx = 0; kx < window->kernel_w; ++kx)
        *tap++ = row + kx * window->dilation_w * column_step;
    }
  }
  staged->column_step = window->stride_w * column_step;
  staged->row_step = window->stride_h * row_step;
}

#if PAIRED
// Stages `count` pairs of a row, whose second channel is `apart` elements on, or 0 if it has none.
INLINE void stage_pairs(uint* to, global const src_t* from, const int count, const long step,
                        const long apart) {
  const uint second = apart ? 0x10000 : 0;
  long i = 0;
  ROLLED
  for (; step == 1 && i + VEC <= count; i += VEC)
    STORE(CONVERT(uint, LOAD(from + i)) | CONVERT(uint, LOAD(from + apart + i)) * second, to + i);
  ROLLED
  for (; i < count; ++i) to[i] = from[i * step] | from[i * step + apart] * second;
}
#endif

// Stages what is under some rows and columns of the convolution's outputs.
OUTLINED void stage_image(global const src_t* src, const Image* image, const int channels,
                          const Window* kernel_shape, const Share rows, const Share columns,
                          float* to, Staged* staged) {
  const Window window = *kernel_shape;
  const bool as_planes = PAIRED || image->is_planar;
  const int planes = as_planes ? STEPS_OF(channels) : 1, each = as_planes ? 1 : channels;
  const int top = rows.begin * window.stride_h - image->pad_top, height = rows_under(window, rows);
  const int left = columns.begin * window.stride_w - image->pad_left;
  const int width = columns_under(window, columns), pitch = width * each;
  const Share inner_rows = inside(top, height, image->height);
  const Share inner_columns = inside(left, width, image->width);
  for (int plane = 0; plane < planes; ++plane) {
    for (int y = 0; y < height; ++y, to += pitch) {
      const bool has_inputs = y >= inner_rows.begin && y < inner_rows.end;
      const int begin = inner_columns.begin * each,
                end = has_inputs ? inner_columns.end * each : begin;
      int i = 0;
      ROLLED
      for (; i < begin; ++i) to[i] = 0.0f;
#if PAIRED
      const long step = image->is_planar ? 1 : channels;
      const long apart = image->is_planar ? (long)image->height * image->width : 1;
      const long start = 2 * plane * apart + ((top + y) * (long)image->width + left + begin) * step;
      stage_pairs((uint*)to + begin, src + start, end - begin, step,
                  2 * plane + 1 < channels ? apart : 0);
      ROLLED
      for (i = end; i < pitch; ++i) to[i] = 0.0f;
#else
      const long start = (((long)plane * image->height + top + y) * image->width + left) * each;
      ROLLED
      for (; i + VEC <= end; i += VEC) STORE(load_reals(src + start + i, false), to + i);
      ROLLED
      for (; i < pitch; ++i) to[i] = i < end ? load_real(src + start + i) : 0.0f;
#endif
    }
  }
  list_taps(kernel_shape, STEPS_OF(channels), as_planes ? height * pitch : 1, pitch, each, staged);
}

// The last tile of a row overlaps the one before. `tile_rows` and `vectors` are compile-time.
INLINE void convolve_rows_of(Product product, const int row_step, const int rows,
                             const int tile_rows, const int vectors) {
  global const char* ahead = 0;
  for (int y = 0; y < rows; ++y, product.left += row_step, product.places += product.pixels)
    for (int x = 0; x < product.pixels; x += tile_rows)
      multiply_tile(&product, min(x, product.pixels - tile_rows), tile_rows, vectors, true, &ahead);
}

// One panel, whose pixels are `rows` rows of `whole->pixels`.
OUTLINED void convolve_staged(const Product* whole, const Staged* staged, const int rows,
                              const int vectors) {
  Product product = *whole;
  product.taps = staged->taps, product.left_pitch = staged->column_step;
  if (vectors == 2 && product.pixels >= ROWS_2)
    convolve_rows_of(product, staged->row_step, rows, ROWS_2, 2);
  else if (vectors == 2)
    convolve_rows_of(product, staged->row_step, rows, 1, 2);
  else if (product.pixels >= LONG_SPAN)
    convolve_rows_of(product, staged->row_step, rows, LONG_SPAN, 1);
  else if (product.pixels >= SHORT_SPAN)
    convolve_rows_of(product, staged->row_step, rows, SHORT_SPAN, 1);
  else
    convolve_rows_of(product, staged->row_step, rows, 1, 1);
}

// A grouped convolution of one slab, whose groups have VEC or SLAB `channels`. The `depth` weights
// of the sweep's vectors follow each other, and so do their biases.
OUTLINED void convolve_groups(const Sweep* sweep, const Staged* staged, const int channels,
                              const int depth, global const floatV* biases, const ushort* places) {
  ROLLED
  for (int j = 0; j < sweep->vectors; ++j) {
    const Product product = {
        .left = (const float*)sweep->patch + (channels == VEC ? j * STEPS_OF(VEC) : 0),
        .depth = depth,
        .weights = sweep->weights + j * depth,
        .bias = biases + j,
        .to = sweep->to + j,
        .places = places,
        .pixels = sweep->columns,
        .bounds = sweep->bounds};
    convolve_staged(&product, staged, sweep->rows, 1);
  }
}
