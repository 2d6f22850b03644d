// What describes a block. Everything but the images' type, VEC, DOT, the register tiles and
// MEMORY_VECTORS is here, so that all blocks of one type share one program.

#include "block/few_channels.h"

#define NO_WINDOW 0
#define DEPTHWISE 1
#define MAXIMUM 2
#define GROUPED 3

typedef struct {
  int in_channels, wide_channels, out_channels, chunk_slabs;
  int term_pitches[3];  // the bytes from one image's terms of the prologue to the next one's
  int float_terms;      // a bit for each term that is a float, and not of the images' type
  // Where each stage's parameters start in `weights`, in vectors, or -1. A convolution that is not
  // depthwise has its biases, and then [chunk][vector of filters][step of the chunk].
  int expand_start, window_start, project_start;
  int window_kind, group_channels;
  Window window, stem;  // a kernel of no rows, if the expansion is no stem
  Activation after_load, after_expand, after_window, last;
} Stages;

typedef struct {
  int offset, pixel_pitch, end;
} Placement;

typedef struct {
  int batch, out_height, out_width, height, width, pad_top, pad_left;
  int summed_tiles, summed_pixels;  // 0 unless src holds channel sums
  Image image;                      // what a stem reads. `height` and `width` are then its outputs.
  Placement src, residual, dst;
} Sizes;

// The pitches are the pixels from one slab to the next, and the rest says where in the working
// memory each tensor starts. The staged input comes first.
typedef struct {
  int row_tiles, column_tiles, parts, input_pitch, output_pitch, patch, wide, totals;
  int cycles;  // an estimate for the busiest core
} Tiling;

// Images are NHWC, and may be a range of the channels of a wider one. sums: [image][tile][channel].
// All but `src` and `dst` may be null.
typedef struct {
  global const src_t* src;
  global const char* terms[3];
  global const src_t* residual;
  global float* sums;
  global dst_t* dst;
  global const floatV* weights;
} Tensors;

typedef struct {
  Stages stages;
  Sizes sizes;
  Tiling tiling;
} Block;
