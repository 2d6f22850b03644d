// Running a block's stages on its items of work. An item is a tile of one image's outputs, and one
// of `parts` of their channels.

#include "block/arguments.h"
#include "block/transfer.h"

#define MOST_PIXELS 2048  // of a tile, or of the patch of input under it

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

// What a work-item keeps from one item to the next.
typedef struct {
  floatV memory[MEMORY_VECTORS];
  ushort in_order[MOST_PIXELS], in_patch[MOST_PIXELS];  // the places of a product's pixels
  int number;                                           // of the tile whose input is staged, or -1
  Tile tile;
  Staged image, group;
} Workspace;

// Oclgrind cannot run what is left of an inlined function whose result stays in memory.
OUTLINED Area area_of(const Placement place, const int image, const int height, const int width,
                      const Share rows, const Share columns) {
  const long pixel = ((long)image * height + rows.begin) * width + columns.begin;
  const Area area = {place.offset + pixel * place.pixel_pitch, rows.end - rows.begin,
                     columns.end - columns.begin, width * place.pixel_pitch, place.pixel_pitch};
  return area;
}

OUTLINED Tile tile_at(const int number, const Sizes* sizes, const Tiling* tiling,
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

INLINE void load_input(global const src_t* src, const Stages* stages, const Sizes* sizes,
                       const Tile* tile, const int slab, floatV* to, const int width) {
  const int channels = stages->in_channels, tiles = sizes->summed_tiles;
  if (tiles)
    load_means((global const float*)src + (long)tile->image * tiles * channels, tiles, slab * SLAB,
               channels, sizes->summed_pixels, to);
  else
    load_slab(src, sizes->src.end, &tile->inputs, slab * SLAB, channels, &tile->prologue, to,
              width);
}

// The same for a 1x1 convolution to read.
INLINE void load_operand(global const src_t* src, const Stages* stages, const Sizes* sizes,
                         const Tile* tile, const int slab, floatV* to) {
  const int c = slab * SLAB, channels = stages->in_channels;
  if (!sizes->summed_tiles &&
      load_pairs(src, sizes->src.end, &tile->inputs, c, channels, &tile->prologue, to))
    return;
  load_input(src, stages, sizes, tile, slab, to, tile->inputs.columns);
  pair_slab(to, tile->inputs.rows * tile->inputs.columns, channels - c, 1);
}

INLINE int vectors_in(const int slab, const int channels) {
  return channels - slab * SLAB > VEC ? 2 : 1;
}

// One slab of the wide channels. `product` has the staged input and the destination.
INLINE void expand_slab(Product product, global const floatV* parameters, const Stages* stages,
                        const Tile* tile, const Staged* image, const int slab) {
  const int taps = stages->stem.kernel_h * stages->stem.kernel_w;
  const int channels = stages->in_channels;
  const int vectors = CEIL_DIV(stages->wide_channels, VEC),
            own = vectors_in(slab, stages->wide_channels);
  product.pixels = tile->inputs.columns * (taps ? 1 : tile->inputs.rows);
  for (int c = 0; c < channels; c += MOST_DEPTH) {
    product.depth = STEPS_OF(min(MOST_DEPTH, channels - c)) * max(taps, 1);
    product.weights = parameters + (1 + STEPS_OF(c)) * vectors + 2 * slab * product.depth;
    product.bias = c ? 0 : parameters + 2 * slab;
    if (c + MOST_DEPTH >= channels) product.bounds = bounds_of(stages->after_expand);
    if (taps)
      convolve_staged(&product, image, tile->inputs.rows, own);
    else
      multiply_panel(&product, own);
    product.left += (long)MOST_DEPTH * product.left_pitch;
  }
}

// An area's channels from `c` on, if its pixels are evenly spaced.
OUTLINED Upcoming upcoming_in(global const src_t* tensor, const Area area, const int c,
                              const int slabs) {
  const bool is_even = area.rows == 1 || area.row_pitch == area.columns * area.pixel_pitch;
  const Upcoming upcoming = {tensor + area.first + c, is_even * area.rows * area.columns,
                             area.pixel_pitch, slabs};
  return upcoming;
}

OUTLINED Area outputs_of(const Block* block, const Placement place, const Tile* tile) {
  const Sizes* sizes = &block->sizes;
  return area_of(place, tile->image, sizes->out_height, sizes->out_width, tile->rows,
                 tile->columns);
}

// Adds the chunk of wide channels that starts at `c` to the totals of some slabs of outputs.
INLINE void project_chunk(const Block* block, const Tensors* tensors, Workspace* space, const int c,
                          const Share slabs) {
  const Stages* stages = &block->stages;
  const Tiling* tiling = &block->tiling;
  const Tile* tile = &space->tile;
  global const floatV* parameters = tensors->weights + stages->project_start;
  const int vectors = CEIL_DIV(stages->out_channels, VEC), end = min(2 * slabs.end, vectors);
  const int next = min(c + stages->chunk_slabs * SLAB, stages->wide_channels);
  Product product = {.left = (const float*)(space->memory + tiling->wide),
                     .left_pitch = tiling->output_pitch,
                     .depth = STEPS_OF(next - c),
                     .to = space->memory + tiling->totals,
                     .places = space->in_order,
                     .to_pitch = tiling->output_pitch,
                     .pixels = tile->pixels,
                     .bounds = UNBOUNDED};
  // The panels share out the next chunk of the input, or else each asks for its own outputs.
  const int panels = max((end - 2 * slabs.begin) / 2, 1);
  if (next == stages->wide_channels)
    product.upcoming =
        upcoming_in(tensors->dst, outputs_of(block, block->sizes.dst, tile), slabs.begin * SLAB, 1);
  else if (stages->expand_start < 0)
    product.upcoming =
        upcoming_in(tensors->src, tile->inputs, next, CEIL_DIV(stages->chunk_slabs, panels));
  for (int vector = 2 * slabs.begin, count; vector < end; vector += count) {
    count = end - vector > 3 ? 2 : end - vector;
    product.weights = parameters + (1 + STEPS_OF(c)) * vectors + vector * product.depth;
    product.bias = c ? 0 : parameters + vector;
    multiply_panel(&product, count);
    product.to += 2L * product.to_pitch;
    product.upcoming.first += product.upcoming.slabs * SLAB;
  }
}

INLINE void store_output(const Block* block, const Tensors* tensors, const Workspace* space,
                         const int slab, floatV* values) {
  const Sizes* sizes = &block->sizes;
  const Tile* tile = &space->tile;
  const Activation last = block->stages.last;
  const int c = slab * SLAB, channels = block->stages.out_channels;
  if (tensors->residual) {
    const Area area = outputs_of(block, sizes->residual, tile);
    add_to_slab(tensors->residual, sizes->residual.end, &area, c, values);
  }
  activate_slab(values, 1, 0, tile->pixels, last.function, last.a);
  const Area area = outputs_of(block, sizes->dst, tile);
  global float* sums = tensors->sums ? tensors->sums + (long)space->number * channels : 0;
  store_slab(values, tensors->dst, &area, c, min(SLAB, channels - c), bounds_of(last), sums);
}

INLINE void begin_tile(const Block* block, const Tensors* tensors, const int number,
                       Workspace* space) {
  const Stages* stages = &block->stages;
  const Sizes* sizes = &block->sizes;
  Tile* tile = &space->tile;
  space->number = number;
  *tile = tile_at(number, sizes, &block->tiling, &stages->window);
  UNROLL
  for (int i = 0; i < 3; ++i) {
    global const char* term = tensors->terms[i];
    tile->prologue.terms[i] = term ? term + (long)tile->image * stages->term_pitches[i] : 0;
  }
  tile->prologue.float_terms = stages->float_terms;
  tile->prologue.activation = stages->after_load;
  if (stages->window_kind != NO_WINDOW)
    prepare_patch(tile, space->memory + block->tiling.patch,
                  stages->window_kind == MAXIMUM ? -INFINITY : 0.0f, space->in_patch);
  if (stages->window_kind == GROUPED)
    list_taps(&stages->window, STEPS_OF(stages->group_channels), 1, tile->patch_width * SLAB, SLAB,
              &space->group);
  if (stages->stem.kernel_h) {
    const long size = (long)stages->in_channels * sizes->image.height * sizes->image.width;
    stage_image(tensors->src + tile->image * size, &sizes->image, stages->in_channels,
                &stages->stem, tile->input_rows, tile->input_columns, (float*)space->memory,
                &space->image);
  } else if (stages->expand_start >= 0) {
    for (int slab = 0; slab * SLAB < stages->in_channels; ++slab)
      load_operand(tensors->src, stages, sizes, tile, slab,
                   space->memory + 2L * slab * block->tiling.input_pitch);
  }
}

// Takes one slab of the wide channels through the stages before the projection.
INLINE void compute_wide_slab(const Block* block, const Tensors* tensors, Workspace* space,
                              const int slab, floatV* result) {
  const Stages* stages = &block->stages;
  const Tile* tile = &space->tile;
  const bool has_window = stages->window_kind != NO_WINDOW;
  floatV* patch = has_window ? space->memory + block->tiling.patch : result;
  floatV* inputs =
      patch + 2 * (tile->patch_rows.begin * tile->patch_width + tile->patch_columns.begin);
  if (stages->expand_start >= 0) {
    Product product = {.left = (const float*)space->memory,
                       .left_pitch = block->tiling.input_pitch,
                       .to = patch,
                       .places = has_window ? space->in_patch : space->in_order,
                       .bounds = UNBOUNDED};
    if (stages->project_start < 0)
      product.upcoming =
          upcoming_in(tensors->dst, outputs_of(block, block->sizes.dst, tile), slab * SLAB, 1);
    expand_slab(product, tensors->weights + stages->expand_start, stages, tile, &space->image,
                slab);
    activate_slab(inputs, tile->inputs.rows, tile->patch_width, tile->inputs.columns,
                  stages->after_expand.function, stages->after_expand.a);
  } else {
    load_input(tensors->src, stages, &block->sizes, tile, slab, inputs, tile->patch_width);
  }
  if (!has_window) return;
  const int depth =
      STEPS_OF(stages->group_channels) * stages->window.kernel_h * stages->window.kernel_w;
  global const floatV* parameters = tensors->weights + stages->window_start;
  Sweep sweep = {.patch = patch,
                 .patch_width = tile->patch_width,
                 .rows = tile->rows.end - tile->rows.begin,
                 .columns = tile->columns.end - tile->columns.begin,
                 .to = result,
                 .vectors = vectors_in(slab, stages->wide_channels),
                 .bounds = bounds_of(stages->after_window)};
  if (stages->window_kind == GROUPED) {
    pair_slab(patch, tile->patch_height * tile->patch_width, SLAB, 2);
    sweep.weights = parameters + 2 * (CEIL_DIV(stages->wide_channels, SLAB) + slab * depth);
    convolve_groups(&sweep, &space->group, stages->group_channels, depth, parameters + 2 * slab,
                    space->in_order);
  } else {
    if (stages->window_kind == DEPTHWISE) sweep.weights = parameters + 2 * slab * (1 + depth);
    sweep_window(&sweep, &stages->window);
  }
  activate_slab(result, 1, 0, tile->pixels, stages->after_window.function, stages->after_window.a);
}

INLINE int item_count(const Block* block) {
  const Tiling* tiling = &block->tiling;
  return block->sizes.batch * tiling->row_tiles * tiling->column_tiles * tiling->parts;
}

INLINE void begin_block(const Block* block, Workspace* space) {
  space->number = -1;
  for (int i = 0; i < min(block->tiling.output_pitch, MOST_PIXELS); ++i) space->in_order[i] = i;
}

OUTLINED void run_item(const Block* block, const Tensors* tensors, const int item,
                       Workspace* space) {
  const Stages* stages = &block->stages;
  const Tiling* tiling = &block->tiling;
  if (item / tiling->parts != space->number)
    begin_tile(block, tensors, item / tiling->parts, space);
  floatV *wide = space->memory + tiling->wide, *totals = space->memory + tiling->totals;
  const long slab_vectors = 2L * tiling->output_pitch;
  const bool projects = stages->project_start >= 0;
  const Share all = {0, CEIL_DIV(stages->out_channels, SLAB)};
  const Share own = part_of(all, item % tiling->parts, tiling->parts);
  const Share needed = projects ? (Share){0, CEIL_DIV(stages->wide_channels, SLAB)} : own;
  for (int slab = needed.begin; slab < needed.end; ++slab) {
    const int in_chunk = slab % stages->chunk_slabs;
    floatV* result = wide + in_chunk * slab_vectors;
    if (PAIRED && projects && stages->expand_start < 0 && stages->window_kind == NO_WINDOW) {
      load_operand(tensors->src, stages, &block->sizes, &space->tile, slab, result);
    } else {
      compute_wide_slab(block, tensors, space, slab, result);
      if (projects) pair_slab(result, space->tile.pixels, stages->wide_channels - slab * SLAB, 1);
    }
    if (!projects) {
      store_output(block, tensors, space, slab, wide);
    } else if (in_chunk + 1 == stages->chunk_slabs || slab + 1 == needed.end) {
      project_chunk(block, tensors, space, (slab - in_chunk) * SLAB, own);
    }
  }
  for (int slab = own.begin; projects && slab < own.end; ++slab)
    store_output(block, tensors, space, slab, totals + (slab - own.begin) * slab_vectors);
}
