// Several layers in one launch on a CPU, tile by tile, so that what lies between them stays in a
// core's cache. The stages, of which any may be absent, are:
//
//   load      applies a prologue, or takes the means of the channel sums of an earlier block
//   expand    a 1x1 convolution to the wide channels, or a stem (block/stem.h)
//   window    a depthwise convolution or a pool
//   project   a 1x1 convolution from the wide channels, which adds them up a chunk at a time
//   store     adds a residual, applies the last activation, and sums each channel over the tile
//
// Everything but VEC, the register tiles and MEMORY_VECTORS is an argument, so all blocks share one
// program. An item of work is a tile of one image's outputs, and one of `parts` of their channels.
// Tensors are NHWC, and may be a range of the channels of a wider one. sums:
// [image][tile][channel].

#include "block/stem.h"
#include "block/transfer.h"
#include "common/claims.h"

#define MOST_PIXELS 2048  // of a tile, or of the patch of input under it

#define NO_WINDOW 0
#define DEPTHWISE 1
#define MAXIMUM 2

typedef struct {
  int in_channels, wide_channels, out_channels, chunk_slabs;
  int term_pitches[3];  // from one image's terms of the prologue to the next one's
  // Where each stage's parameters start in `weights`, in vectors, or -1. A 1x1 convolution has its
  // biases, and then [chunk][vector of filters][channel of the chunk].
  int expand_start, window_start, project_start;
  int window_kind;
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
} Tiling;

// A tile of outputs, and the inputs under it that are not padding.
typedef struct {
  int image;
  Share rows, columns;
  int pixels, patch_height, patch_width;
  Share patch_rows, patch_columns;  // within the patch
  Share input_rows, input_columns;  // the same, within the image
  Area inputs;
  Prologue prologue;
} Tile;

INLINE Area area_of(const Placement place, const int image, const int height, const int width,
                    const Share rows, const Share columns) {
  const long pixel = ((long)image * height + rows.begin) * width + columns.begin;
  const Area area = {place.offset + pixel * place.pixel_pitch, rows.end - rows.begin,
                     columns.end - columns.begin, width * place.pixel_pitch, place.pixel_pitch};
  return area;
}

INLINE Tile tile_at(const int number, const Sizes* sizes, const Tiling* tiling,
                    const Window* window) {
  Tile tile;
  const int band = number / tiling->column_tiles;
  tile.image = band / tiling->row_tiles;
  tile.rows = part_of((Share){0, sizes->out_height}, band % tiling->row_tiles, tiling->row_tiles);
  tile.columns =
      part_of((Share){0, sizes->out_width}, number % tiling->column_tiles, tiling->column_tiles);
  tile.pixels = (tile.rows.end - tile.rows.begin) * (tile.columns.end - tile.columns.begin);
  const int top = tile.rows.begin * window->stride_h - sizes->pad_top;
  const int left = tile.columns.begin * window->stride_w - sizes->pad_left;
  tile.patch_height = rows_under(*window, tile.rows);
  tile.patch_width = columns_under(*window, tile.columns);
  tile.patch_rows = inside(top, tile.patch_height, sizes->height);
  tile.patch_columns = inside(left, tile.patch_width, sizes->width);
  tile.input_rows = (Share){top + tile.patch_rows.begin, top + tile.patch_rows.end};
  tile.input_columns = (Share){left + tile.patch_columns.begin, left + tile.patch_columns.end};
  tile.inputs = area_of(sizes->src, tile.image, sizes->height, sizes->width, tile.input_rows,
                        tile.input_columns);
  return tile;
}

// Fills a patch's padding, and lists the places of its other pixels.
OUTLINED void prepare_patch(const Tile* tile, floatV* patch, const float fill, ushort* places) {
  for (int y = 0; y < tile->patch_height; ++y) {
    const bool has_inputs = y >= tile->patch_rows.begin && y < tile->patch_rows.end;
    const Share inputs = has_inputs ? tile->patch_columns : (Share){0, 0};
    const int first = y * tile->patch_width;
    ROLLED
    for (int i = 2 * first; i < 2 * (first + inputs.begin); ++i) patch[i] = fill;
    ROLLED
    for (int x = inputs.begin; x < inputs.end; ++x) *places++ = first + x;
    ROLLED
    for (int i = 2 * (first + inputs.end); i < 2 * (first + tile->patch_width); ++i)
      patch[i] = fill;
  }
}

INLINE void load_input(global const float* src, const Stages* stages, const Sizes* sizes,
                       const Tile* tile, const int slab, floatV* to, const int width) {
  const int channels = stages->in_channels, tiles = sizes->summed_tiles;
  if (tiles)
    load_means(src + (long)tile->image * tiles * channels, tiles, slab * SLAB, channels,
               sizes->summed_pixels, to);
  else
    load_slab(src, sizes->src.end, &tile->inputs, slab * SLAB, channels, &tile->prologue, to,
              width);
}

INLINE int vectors_in(const int slab, const int channels) {
  return channels - slab * SLAB > VEC ? 2 : 1;
}

// One slab of the wide channels. `product` has the staged input and the destination.
INLINE void expand_slab(Product product, global const floatV* parameters, const Stages* stages,
                        const Tile* tile, const Staged* image, const int slab) {
  const int taps = stages->stem.kernel_h * stages->stem.kernel_w;
  const int channels = stages->in_channels * max(taps, 1);
  const int vectors = CEIL_DIV(stages->wide_channels, VEC),
            own = vectors_in(slab, stages->wide_channels);
  product.pixels = tile->inputs.columns * (taps ? 1 : tile->inputs.rows);
  for (int c = 0; c < channels; c += MOST_DEPTH) {
    product.depth = min(MOST_DEPTH, channels - c);
    product.weights = parameters + (1 + c) * vectors + 2 * slab * product.depth;
    product.bias = c ? 0 : parameters + 2 * slab;
    if (c + MOST_DEPTH >= channels) product.bounds = bounds_of(stages->after_expand);
    if (taps)
      convolve_staged(&product, image, tile->inputs.rows, own);
    else
      multiply_panel(&product, own);
    product.left += (long)MOST_DEPTH * product.left_pitch;
  }
}

// Adds the chunk of wide channels that starts at `c` to the totals of some slabs of outputs.
INLINE void project_chunk(Product product, global const floatV* parameters, const Stages* stages,
                          const int c, const Share slabs) {
  const int vectors = CEIL_DIV(stages->out_channels, VEC), end = min(2 * slabs.end, vectors);
  product.depth = min(stages->chunk_slabs * SLAB, stages->wide_channels - c);
  for (int vector = 2 * slabs.begin, count; vector < end; vector += count) {
    count = end - vector > 3 ? 2 : end - vector;
    product.weights = parameters + (1 + c) * vectors + vector * product.depth;
    product.bias = c ? 0 : parameters + vector;
    multiply_panel(&product, count);
    product.to += 2L * product.to_pitch;
  }
}

INLINE void store_output(global float* dst, global const float* residual, global float* sums,
                         const Stages* stages, const Sizes* sizes, const Tile* tile, const int slab,
                         floatV* values) {
  const int c = slab * SLAB, height = sizes->out_height, width = sizes->out_width;
  if (residual) {
    const Area area =
        area_of(sizes->residual, tile->image, height, width, tile->rows, tile->columns);
    add_to_slab(residual, sizes->residual.end, &area, c, values);
  }
  activate_slab(values, 1, 0, tile->pixels, stages->last.function, stages->last.a);
  const Area area = area_of(sizes->dst, tile->image, height, width, tile->rows, tile->columns);
  store_slab(values, dst, &area, c, min(SLAB, stages->out_channels - c), bounds_of(stages->last),
             sums);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatV))) void block(
    global const float* src, global const float* centre, global const float* scale,
    global const float* shift, global const float* residual, global float* sums, global float* dst,
    global const floatV* weights, const Stages stages, const Sizes sizes,
    const Tiling tiling CLAIM_PARAMETERS) {
  floatV memory[MEMORY_VECTORS] __attribute__((aligned(LINE_BYTES)));
  ushort in_order[MOST_PIXELS], in_patch[MOST_PIXELS];
  floatV *patch = memory + tiling.patch, *wide = memory + tiling.wide;
  floatV* totals = memory + tiling.totals;
  const bool expands = stages.expand_start >= 0, projects = stages.project_start >= 0;
  const bool has_window = stages.window_kind != NO_WINDOW, has_stem = stages.stem.kernel_h > 0;
  const int tiles = sizes.batch * tiling.row_tiles * tiling.column_tiles;
  const int wide_slabs = CEIL_DIV(stages.wide_channels, SLAB);
  const Share out_slabs = {0, CEIL_DIV(stages.out_channels, SLAB)};
  const long slab_vectors = 2L * tiling.output_pitch;
  const float2 unbounded = (float2)(-INFINITY, INFINITY);
  for (int i = 0; i < min(tiling.output_pitch, MOST_PIXELS); ++i) in_order[i] = i;

  Tile tile;
  Staged image;
  int staged = -1;
  FOR_EACH_CLAIM(work, tiles * tiling.parts, 1, 1) {
    for (int item = work.along[0].begin; item < work.along[0].end; ++item) {
      const int number = item / tiling.parts;
      if (number != staged) {
        staged = number;
        tile = tile_at(number, &sizes, &tiling, &stages.window);
        global const float* terms[3] = {centre, scale, shift};
        UNROLL
        for (int i = 0; i < 3; ++i)
          tile.prologue.terms[i] = terms[i] ? terms[i] + tile.image * stages.term_pitches[i] : 0;
        tile.prologue.activation = stages.after_load;
        if (has_window)
          prepare_patch(&tile, patch, stages.window_kind == MAXIMUM ? -INFINITY : 0.0f, in_patch);
        if (has_stem) {
          const long size = (long)stages.in_channels * sizes.image.height * sizes.image.width;
          stage_image(src + tile.image * size, &sizes.image, stages.in_channels, &stages.stem,
                      tile.input_rows, tile.input_columns, (float*)memory, &image);
        }
        for (int slab = 0; expands && !has_stem && slab * SLAB < stages.in_channels; ++slab)
          load_input(src, &stages, &sizes, &tile, slab, memory + 2L * slab * tiling.input_pitch,
                     tile.inputs.columns);
      }
      const Share own = part_of(out_slabs, item % tiling.parts, tiling.parts);
      const Share needed = projects ? (Share){0, wide_slabs} : own;
      global float* own_sums = sums ? sums + (long)number * stages.out_channels : 0;
      const int corner = tile.patch_rows.begin * tile.patch_width + tile.patch_columns.begin;

      for (int slab = needed.begin; slab < needed.end; ++slab) {
        const int in_chunk = projects ? slab % stages.chunk_slabs : 0;
        floatV* result = wide + in_chunk * slab_vectors;
        floatV* inputs = has_window ? patch + 2 * corner : result;
        if (expands) {
          const Product product = {.left = (const float*)memory,
                                   .left_pitch = tiling.input_pitch,
                                   .to = has_window ? patch : result,
                                   .places = has_window ? in_patch : in_order,
                                   .bounds = unbounded};
          expand_slab(product, weights + stages.expand_start, &stages, &tile, &image, slab);
          activate_slab(inputs, tile.inputs.rows, tile.patch_width, tile.inputs.columns,
                        stages.after_expand.function, stages.after_expand.a);
        } else {
          load_input(src, &stages, &sizes, &tile, slab, inputs, tile.patch_width);
        }
        if (has_window) {
          const int taps = stages.window.kernel_h * stages.window.kernel_w;
          const Sweep sweep = {
              .patch = patch,
              .patch_width = tile.patch_width,
              .rows = tile.rows.end - tile.rows.begin,
              .columns = tile.columns.end - tile.columns.begin,
              .to = result,
              .weights = stages.window_kind == DEPTHWISE
                             ? weights + stages.window_start + 2 * slab * (1 + taps)
                             : 0,
              .vectors = vectors_in(slab, stages.wide_channels),
              .bounds = bounds_of(stages.after_window)};
          sweep_window(&sweep, &stages.window);
          activate_slab(result, 1, 0, tile.pixels, stages.after_window.function,
                        stages.after_window.a);
        }
        if (!projects) {
          store_output(dst, residual, own_sums, &stages, &sizes, &tile, slab, result);
        } else if (in_chunk + 1 == stages.chunk_slabs || slab + 1 == wide_slabs) {
          const Product product = {.left = (const float*)wide,
                                   .left_pitch = tiling.output_pitch,
                                   .to = totals,
                                   .places = in_order,
                                   .to_pitch = tiling.output_pitch,
                                   .pixels = tile.pixels,
                                   .bounds = unbounded};
          project_chunk(product, weights + stages.project_start, &stages, (slab - in_chunk) * SLAB,
                        own);
        }
      }
      for (int slab = own.begin; projects && slab < own.end; ++slab)
        store_output(dst, residual, own_sums, &stages, &sizes, &tile, slab,
                     totals + (slab - own.begin) * slab_vectors);
    }
  }
}
