// INDIRECT on tensor cores for an input that they cannot copy from: NCHW, or channels that do not
// fill whole 16-byte pieces. `stage_input` rewrites images `first` to `first + images - 1`, one
// piece per work-item, and the multiply reads its windows from there.
//
// staged: [image][group][row][column][channel], padded to PACK_CHANNELS with the input's offset.
// padding: see `own_padding`. partial: see multiply/gpu_parts.h.

#include "common/recompute.h"
#include "nvidia/ptx.h"

#define PIECE_LENGTH (16 / (int)sizeof(src_t))
#define CHANNEL_PIECES (PACK_CHANNELS / PIECE_LENGTH)
// Neighbouring work-items take RUN pieces of one pixel. From NCHW, two make whole sectors on both
// sides.
#define RUNS CEIL_DIV(CHANNEL_PIECES, RUN)

#define MULTIPLY_PARAMETERS                                              \
  , global const uint4 *restrict padding, global uint4 *restrict staged, \
      global sumV *restrict partial, const int first, const int images
#define BIND_MATRICES {first, images * pixels_per_output(&conv), padding, staged, partial}

typedef struct {
  int first_image, rows;
  global const uint4 *padding, *staged;
  global sumV* partial;
} Matrices;

typedef Window Row;  // whose index counts pieces of `staged`

kernel void stage_input(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0), pixels = src_rows(&conv) * layer.width;
  const uint pixel = id / RUN % pixels, run = id / RUN / pixels, plane = run / RUNS;
  const uint own = run % RUNS * RUN + id % RUN, c = own * PIECE_LENGTH;
  const uint group = plane % GROUPS, n = plane / GROUPS;
  if (n >= images || own >= CHANNEL_PIECES) return;
  const int index = src_index(&conv, first + n, group * CIN + c, 0, pixel);
  union {
    uint4 whole;
    src_t lanes[PIECE_LENGTH];
  } piece;
  UNROLL
  for (int i = 0; i < PIECE_LENGTH; ++i)
    piece.lanes[i] =
        c + i < CIN ? src[index + i * src_channel_step(&conv)] : (src_t)conv.layer.src_offset;
  staged[(plane * pixels + pixel) * CHANNEL_PIECES + own] = piece.whole;
}

INLINE Row row_at(const Conv* conv, const Matrices* matrices, const int group, const int row) {
  const Pixel at = output_pixel(conv, min(row, matrices->rows - 1));
  Row window = window_of(conv, at, 0);
  const uint plane = image_of(conv, at.n) * GROUPS + group;
  const uint first_row = BORDER ? 0 : src_row(conv, window.front, window.top);
  window.index =
      (plane * src_rows(conv) + first_row) * conv->layer.width + (BORDER ? 0 : window.left);
  window.index = (uint)window.index * CHANNEL_PIECES;
  return window;
}

INLINE bool locate_left(const Conv* conv, const Matrices* matrices, const Row* row, const uint k,
                        global const void** address) {
  const uint tap = k / PACK_CHANNELS, piece = k % PACK_CHANNELS / PIECE_LENGTH;
  uint y, x;
  const bool exists = find_tap(conv, *row, tap, &y, &x) && tap < TAPS;
  const int index = row->index + (y * conv->layer.width + x) * CHANNEL_PIECES + piece;
  *address = exists || !QUANTIZED ? matrices->staged + index
                                  : (global const uint4*)own_padding(matrices->padding);
  return exists || QUANTIZED;
}

INLINE void store_output(const Conv* conv, const Matrices* matrices, const int group, const int row,
                         const int c, const sumV sums) {
  const uint pixels = pixels_per_output(conv), channel = group * COUT + c;
  const uint first = matrices->first_image;
  const int index = NHWC
                        ? (first * pixels + row) * DST_CHANNELS + channel
                        : ((first + row / pixels) * DST_CHANNELS + channel) * pixels + row % pixels;
  const sumV value = finish(conv, sums, channels_from(conv, channel));
  store_channels(conv, index, value, COUT % VEC ? COUT - c : VEC, COUT);
}

INLINE void recompute_result(const Conv* conv, const Matrices* matrices, const int group,
                             const int row, const int c) {
  const Pixel at = output_pixel(conv, row);
  recompute_output(conv, matrices->first_image * planes_per_output(conv) + at.n, group * COUT + c,
                   at.y, at.x);
}

#define ACROSS_CHANNELS 1
#include "multiply/gpu_parts.h"

#define ROWS_ARE_WINDOWS 1
#include "nvidia/tensor_tiles.h"
