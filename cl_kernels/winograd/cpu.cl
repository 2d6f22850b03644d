// WINOGRAD for CPUs, fused: a work-item takes a block of tiles through the input transform, the
// multiply and the output transform, so that what lies between them stays in its cache.
//
// The launch's three dimensions share out the tiles, the panels and the groups. A block is at most
// `block_tiles` register tiles of MR Winograd tiles each, by `block_panels` panels.
// scratch: for each work-item, `slot` vectors that hold the transformed input as
// [point][tile][INPUT_PITCH] and then the products as [point][panel][tile][NV]. After those
// come the `Marks` of each tile, and where it has any, [tile][up, down][channel] of its channels'.

#include "common/claims.h"
#include "multiply/register_tile.h"
#include "winograd/transforms.h"

#define MARK_PITCH ROUND_UP(STACKED, VEC)
typedef struct {
  global ulong *up, *down;
} Sources;

INLINE ulong2 marks_of(const Sources* sources, const int c) {
  return (ulong2)(sources->up[c], sources->down[c]);
}

#include "winograd/marks.h"

// In vectors, and odd so that the rows of a register tile do not crowd into a few cache sets.
#define INPUT_PITCH (CEIL_DIV(STACKED, VEC) | 1)
// For any number of channels, a register tile's rows take turns with a STRETCH of them each, so
// that the multiply's offsets are still constants.
#ifdef ANY_CHANNELS
#define STRETCH 64
#define INPUT_PLACE(tile, c) \
  (tile / MR * MR * INPUT_PITCH + ((c / STRETCH * MR + tile % MR) * STRETCH + c % STRETCH) / VEC)
#else
#define INPUT_PLACE(tile, c) (tile * INPUT_PITCH + c / VEC)
#endif

typedef struct {
  int group, tiles, rows;  // `rows` is `tiles` rounded up to whole register tiles
  Pixel first;
  global realV *inputs, *products;
  long input_step, product_step;  // from one point to the next
  global Marks* marks;
  global ulong* channel_marks;
} Block;

INLINE Sources sources_of(const Conv* conv, const Block* block, const long tile) {
  global ulong* up = block->channel_marks + tile * 2 * MARK_PITCH;
  return (Sources){up, up + MARK_PITCH};
}

SELDOM void note_marks(global Marks* marks, const Sources sources, const int c, const ulongV* up,
                       const ulongV* down) {
  if (!(marks->up | marks->down))
    for (long i = 0; i < 2 * (sources.down - sources.up); i += VEC)
      STORE((ulongV)0, sources.up + i);
  STORE(*up, sources.up + c);
  STORE(*down, sources.down + c);
  marks->nan |= or_of_lanes(*up & *down);
  marks->up |= or_of_lanes(*up);
  marks->down |= or_of_lanes(*down);
}

// Returns whether any tile has marks.
INLINE bool transform_inputs(const Conv* conv, const Block* block) {
  bool marked = false;
  const int down = tiles_down(conv), across = tiles_across(conv);
  Pixel at = block->first;
  for (int tile = 0; tile < block->rows; ++tile) {
    const Pixel origin = tile_origin(at);
    const Marks none = {0, 0, 0};
    block->marks[tile] = none;
    ROLLED
    for (int c = 0; c < STACKED; c += VEC) {
      global realV* to = block->inputs + INPUT_PLACE(tile, c);
      if (transform_input(conv, origin, block->group, c, to, block->input_step)) continue;
      const Conv copy = *conv;  // whose address may escape, while `conv` stays in registers
      ulongV up, down;
      transform_finite_input(&copy, origin, block->group, c, to, block->input_step, &up, &down);
      note_marks(block->marks + tile, sources_of(conv, block, tile), c, &up, &down);
      marked = true;
    }
    if (tile + 1 < block->tiles) step_pixel(&at, 1, down, across);
  }
  return marked;
}

#if LONG_SUMS
// A register tile takes the whole depth at once, which keeps its carries in the registers.
INLINE void multiply_point(const Conv* conv, const Block* block, const int point,
                           global const realV* panels, const int count) {
  for (int panel = 0; panel < count; ++panel) {
    for (int row = 0; row < block->rows; row += MR) {
      global const real* left =
          (global const real*)(block->inputs + point * block->input_step + row * INPUT_PITCH);
      realV tile[TILE], totals[TILE];
      CLEAR(tile, TILE);
      CLEAR(totals, TILE);
      for (long k0 = 0; k0 < STACKED; k0 += KC) {
        global const realV* right = panels + ((long)panel * STACKED + k0) * NV;
        TILE_STEPS(tile, left[(long)i * INPUT_PITCH * VEC + k0 + k], right,
                   min((long)KC, STACKED - k0), right)
        FLUSH(totals, tile, TILE)
      }
      global realV* to =
          block->products + point * block->product_step + (panel * block->rows + row) * NV;
      UNROLL
      for (int e = 0; e < TILE; ++e) to[e] = totals[e];
    }
  }
}
#else
INLINE void multiply_point(const Conv* conv, const Block* block, const int point,
                           global const realV* panels, const int count) {
  for (int panel = 0; panel < count; ++panel) {
    for (int k0 = 0; k0 < STACKED; k0 += KC) {
      const int depth = STACKED % KC ? min(KC, STACKED - k0) : KC;
      global const realV* right = panels + ((long)panel * STACKED + k0) * NV;
      const bool point_ends = panel + 1 == count && k0 + KC >= STACKED;
      global const realV* next =
          point_ends ? panels + (long)PANELS * STACKED * NV : right + depth * NV;
      for (int row = 0, turn = 0; row < block->rows; row += MR, ++turn) {
        global const real* left =
            (global const real*)(block->inputs + point * block->input_step + row * INPUT_PITCH);
        global realV* to =
            block->products + point * block->product_step + (panel * block->rows + row) * NV;
        global const realV* ahead = prefetch_target(right, next, turn, depth);
        realV tile[TILE];
        CLEAR(tile, TILE);
#ifdef ANY_CHANNELS
        ROLLED
        for (long done = 0; done < depth; done += STRETCH) {
          global const real* stretch = left + (k0 + done) * MR;
          TILE_STEPS(tile, stretch[i * STRETCH + k], right + done * NV, STRETCH, ahead + done)
        }
#else
        left += k0;
        TILE_STEPS(tile, left[i * INPUT_PITCH * VEC + k], right, depth, ahead)
#endif
        if (KC < STACKED && k0 > 0) {
          UNROLL
          for (int e = 0; e < TILE; ++e) tile[e] += to[e];
        }
        UNROLL
        for (int e = 0; e < TILE; ++e) to[e] = tile[e];
      }
    }
  }
}
#endif

// Of an axis's seven points the last three share their weights, and take them one after another.
#define FILTERS_H (POINTS_H == 7 ? 5 : POINTS_H)
#define FILTERS_W (POINTS_W == 7 ? 5 : POINTS_W)

INLINE void multiply_points(const Conv* conv, const Block* block, global const realV* packed,
                            const Share panels) {
  for (int filter = 0; filter < FILTERS_H * FILTERS_W; ++filter) {
    const long panel =
        ((long)block->group * FILTERS_H * FILTERS_W + filter) * PANELS + panels.begin;
    const int i = filter / FILTERS_W, j = filter % FILTERS_W;
    const int rows = POINTS_H == 7 && i == 4 ? 3 : 1, columns = POINTS_W == 7 && j == 4 ? 3 : 1;
    for (int e = 0; e < rows * columns; ++e)
      multiply_point(conv, block, (i + e / columns) * POINTS_W + j + e % columns,
                     packed + panel * STACKED * NV, panels.end - panels.begin);
  }
}

INLINE void transform_outputs(const Conv* conv, const Block* block, const Share panels) {
  const int down = tiles_down(conv), across = tiles_across(conv);
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    global const realV* from = block->products + (panel - panels.begin) * block->rows * NV;
    Pixel at = block->first;
    for (int tile = 0; tile < block->tiles; ++tile) {
      ROLLED
      for (int j = 0; j < NV && panel * NR + j * VEC < COUT; ++j) {
        const int c = panel * NR + j * VEC;
        if (!transform_output(conv, tile_origin(at), block->group, c, from + tile * NV + j,
                              block->product_step))
          recompute_tile(conv, tile_origin(at), block->group * COUT + c, min(VEC, COUT - c));
      }
      step_pixel(&at, 1, down, across);
    }
  }
}

// The filters' pulls are worked out once for the block, and only if it has an infinity.
SELDOM void mark_block(const Conv copy, const Block block, const Share panels) {
  const Conv* conv = &copy;
  const int down = tiles_down(conv), across = tiles_across(conv);
  bool infinite = false;
  for (int tile = 0; tile < block.tiles; ++tile)
    infinite |= (block.marks[tile].up | block.marks[tile].down) != block.marks[tile].nan;
  for (int c = panels.begin * NR; c < min(panels.end * NR, COUT); c += VEC) {
    int pulls[VEC];
    ROLLED
    for (int i = 0; i < VEC; ++i)
      pulls[i] =
          infinite && c + i < COUT ? filter_pull(conv, block.group * COUT + c + i, 0, 1) : UP;
    Pixel at = block.first;
    for (int tile = 0; tile < block.tiles; ++tile, step_pixel(&at, 1, down, across)) {
      const Marks marks = block.marks[tile];
      const Sources sources = sources_of(conv, &block, tile);
      if (marks.up | marks.down)
        mark_outputs(conv, tile_origin(at), block.group, c, marks, &sources, LOAD(pulls));
    }
  }
}

KERNEL void convolve(CONV_PARAMETERS, global realV* restrict scratch, const int slot,
                     const int block_tiles, const int block_panels CLAIM_PARAMETERS) {
  const Conv bound = BIND_CONV, *conv = &bound;
  const int down = tiles_down(conv), across = tiles_across(conv);
  const int tiles = output_planes(conv) * down * across;

  Block block;
  block.input_step = block_tiles * MR * INPUT_PITCH | 1;
  block.product_step = block_tiles * MR * block_panels * NV | 1;
  block.inputs = scratch + (long)slot * own_slot();
  block.products = block.inputs + POINTS * block.input_step;
  block.marks = (global Marks*)(block.products + POINTS * block.product_step);
  block.channel_marks = (global ulong*)(block.marks + block_tiles * MR);
  int3 held = -1;
  bool marked = false;
  FOR_EACH_CLAIM(work, CEIL_DIV(tiles, MR), PANELS, GROUPS) {
    const Share rows = work.along[0], panels = work.along[1], groups = work.along[2];
    const int row_blocks = CEIL_DIV(rows.end - rows.begin, block_tiles);
    const int panel_blocks = CEIL_DIV(panels.end - panels.begin, block_panels);
    for (block.group = groups.begin; block.group < groups.end; ++block.group) {
      for (int i = 0; i < row_blocks; ++i) {
        const Share own = part_of(rows, i, row_blocks);
        block.rows = (own.end - own.begin) * MR;
        block.tiles = min(block.rows, tiles - own.begin * MR);
        block.first = pixel_at(own.begin * MR, down, across);
        if (replaces(&held, block.group, own)) marked = transform_inputs(conv, &block);
        for (int j = 0; j < panel_blocks; ++j) {
          const Share columns = part_of(panels, j, panel_blocks);
          multiply_points(conv, &block, (global const realV*)packed, columns);
          transform_outputs(conv, &block, columns);
          if (marked) mark_block(bound, block, columns);
        }
      }
    }
  }
}
