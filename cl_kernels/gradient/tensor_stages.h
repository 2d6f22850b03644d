// Filling the stages of the tensor-core weight gradient. A work-group sums one part of the pixels
// for BM filters by BN places in a filter, and COPIERS of its work-items bring PIXELS at a time.
//
// A stage is [band][pixel][128 bytes]: first the bands of the output's gradient, then those of the
// lowered windows. A pixel's 16-byte pieces are swizzled so that eight pixels fall in different
// banks. Pixels past the part's end are zeros. What lies past the last filter or place is never
// written, as it only reaches sums that are never stored.

#include "gradient/tensor_sums.h"

#define PIECE (16 / ELEMENT_BYTES)
#define BAND (8 * PIECE)
#define BAND_BYTES (PIXELS * 128)
#define WINDOWS_START (BM / BAND * BAND_BYTES)
#define STAGE_BYTES ((BM + BN) / BAND * BAND_BYTES)

// Whole pieces are copied where the channels lie together. Otherwise words are gathered.
#define GRADIENT_COPIED (NHWC && COUT % PIECE == 0)
#define WINDOWS_COPIED (NHWC && CIN % PIECE == 0)

// In bytes. Pieces are counted through the bands.
INLINE uint piece_offset(const uint pixel, const uint piece) {
  return piece / 8 * BAND_BYTES + pixel * 128 + (piece ^ pixel) % 8 * 16;
}

// A work-item's way through the pixels, at an even pace and with no division.
typedef struct {
  int pixel;
  Pixel at, pace;
} Cursor;

INLINE Cursor cursor_at(const Conv* conv, const int pixel, const int pace) {
  const Cursor cursor = {pixel, output_pixel(conv, pixel), output_pixel(conv, pace)};
  return cursor;
}

INLINE void move_on(const Conv* conv, Cursor* cursor, const int pace) {
  Pixel* at = &cursor->at;
  cursor->pixel += pace;
  at->x += cursor->pace.x, at->y += cursor->pace.y, at->n += cursor->pace.n;
  if (at->x >= conv->layer.out_width) at->x -= conv->layer.out_width, ++at->y;
  if (at->y >= conv->layer.out_height) at->y -= conv->layer.out_height, ++at->n;
}

// Eight neighbours copy a band of a pixel, or four gather a piece of it.
#define GRADIENT_LANES (GRADIENT_COPIED ? 8 : 4)
#define WINDOW_LANES (WINDOWS_COPIED ? 8 : 4)

typedef struct {
  Block block;
  int end;
  uint id;
  Cursor gradient, window;
  local const int4* places;  // see `list_places`
} Copier;

INLINE Copier copier_of(const Conv* conv, const Block block, const Part part, const uint id,
                        local const int4* places) {
  const Copier copier = {
      block,
      part.end,
      id,
      cursor_at(conv, part.begin + id / GRADIENT_LANES, COPIERS / GRADIENT_LANES),
      cursor_at(conv, part.begin + id / WINDOW_LANES, COPIERS / WINDOW_LANES),
      places};
  return copier;
}

// For gathering: how far each place lies from its window's start, in columns, rows, planes and
// elements. One past the filter's end repeats the last.
INLINE void list_places(const Conv* conv, const Block block, const uint id, local int4* places) {
  ROLLED
  for (int i = id; i < BN; i += COPIERS) {
    const uint k = min(block.k + i, DEPTH - 1), tap = tap_at(k);
    const int dx = columns_to_tap(tap), dy = rows_to_row(tap / KW), dz = planes_to_row(tap / KW);
    places[i] = (int4)(dx, dy, dz,
                       src_index(conv, 0, channel_at(k), BORDER ? 0 : src_row(conv, dz, dy),
                                 BORDER ? 0 : dx));
  }
}

INLINE bool locate_place(const Conv* conv, const Window window, const int4 place, int* index) {
  const int x = window.left + place.x, y = window.top + place.y, z = window.front + place.z;
  *index = (uint)window.index + place.w +
           (BORDER ? src_index(conv, 0, 0, src_row(conv, z, y), src_column(conv, x)) : 0);
  return has_pixel(conv, z, y, x);
}

// Through the first-level cache, where a block's taps find what the others have read.
#define COPY_CACHED(bytes, to, from, exists)                                                \
  __asm__ volatile(                                                                         \
      "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], " #bytes \
      ", p; }" ::"r"(to),                                                                   \
      "l"(from), "r"((uint)(exists)))

// A work-item's word of each piece of a band: its `e`-th element in piece `piece` is at `index`, if
// it `exists`. Halves are too short for asynchronous copies, so all are loaded before any is
// stored.
#if ELEMENT_BYTES == 4
#define GATHER_BAND(tensor, to, pixel, wanted, FIND)                               \
  UNROLL                                                                           \
  for (int piece = 0, e = 0; piece < 8; ++piece) {                                 \
    int index;                                                                     \
    bool exists;                                                                   \
    FIND;                                                                          \
    if (piece * PIECE < (wanted))                                                  \
      COPY_CACHED(4, (to) + piece_offset(pixel, piece), (tensor) + index, exists); \
  }
#else
#define GATHER_BAND(tensor, to, pixel, wanted, FIND)                                         \
  {                                                                                          \
    uint halves[16];                                                                         \
    UNROLL                                                                                   \
    for (int n = 0; n < 16; ++n) {                                                           \
      const int piece = n / 2, e = n % 2;                                                    \
      int index;                                                                             \
      bool exists;                                                                           \
      FIND;                                                                                  \
      halves[n] = exists && piece * PIECE < (wanted) ? (tensor)[index] : 0;                  \
    }                                                                                        \
    UNROLL                                                                                   \
    for (int piece = 0; piece < 8; ++piece)                                                  \
      if (piece * PIECE < (wanted))                                                          \
        __asm__ volatile("st.shared.b32 [%0], %1;" ::"r"((to) + piece_offset(pixel, piece)), \
                         "r"(halves[2 * piece] | halves[2 * piece + 1] << 16));              \
  }
#endif

INLINE void fill_gradient(const Conv* conv, Copier* copier, const uint stage) {
  const Block block = copier->block;
  const uint lane = copier->id % GRADIENT_LANES, pace = COPIERS / GRADIENT_LANES;
  const int filters = COUT % BM ? COUT - block.filter : BM,
            first = block.group * COUT + block.filter;
  Cursor* cursor = &copier->gradient;
  UNROLL
  for (int i = 0; i < PIXELS; i += pace, move_on(conv, cursor, pace)) {
    const uint pixel = copier->id / GRADIENT_LANES + i;
    const bool in_part = cursor->pixel < copier->end;
    const int start = NHWC ? gradient_index(conv, cursor->pixel, first)
                           : dst_index(conv, cursor->at.n, first, cursor->at.y, cursor->at.x);
    UNROLL
    for (int band = 0; band < BM / BAND; ++band) {
#if GRADIENT_COPIED
      if (band * BAND + (int)lane * PIECE < filters)
        copy_async(stage + band * BAND_BYTES + piece_offset(pixel, lane),
                   conv->weights + (start + (int)lane * PIECE) + band * BAND, in_part);
#else
      GATHER_BAND(conv->weights, stage + band * BAND_BYTES + 4 * lane, pixel, filters - band * BAND,
                  {
                    const int filter = band * BAND + piece * PIECE + lane * (PIECE / 4) + e;
                    index = start + (uint)filter * dst_channel_step(conv);
                    exists = in_part && (COUT % PIECE == 0 || filter < filters);
                  })
#endif
    }
  }
}

INLINE void fill_windows(const Conv* conv, Copier* copier, const uint stage) {
  const Block block = copier->block;
  const uint lane = copier->id % WINDOW_LANES, pace = COPIERS / WINDOW_LANES;
  const int places = DEPTH % BN ? DEPTH - block.k : BN;
  Cursor* cursor = &copier->window;
  UNROLL
  for (int i = 0; i < PIXELS; i += pace, move_on(conv, cursor, pace)) {
    const uint pixel = copier->id / WINDOW_LANES + i;
    const bool in_part = cursor->pixel < copier->end;
    const Window window = window_of(conv, cursor->at, block.group * CIN);
    UNROLL
    for (int band = 0; band < BN / BAND; ++band) {
      const uint to = stage + WINDOWS_START + band * BAND_BYTES;
#if WINDOWS_COPIED
      // The bands share one tap's place and border if they can.
      const int further = CIN % BN == 0 || TAPS == 1 ? band * BAND : 0;
      const uint k = block.k + band * BAND + lane * PIECE - further;
      int index = ((uint)cursor->pixel * GROUPS + block.group) * CIN + k;
      const bool exists = POINTWISE || locate_tap(conv, window, TAPS > 1 ? tap_at(k) : 0,
                                                  TAPS > 1 ? channel_at(k) : k, &index);
      if (band * BAND + (int)lane * PIECE >= places) continue;
      if (CACHED)
        COPY_CACHED(16, to + piece_offset(pixel, lane), conv->src + index + further,
                    in_part & exists);
      else
        copy_async(to + piece_offset(pixel, lane), conv->src + index + further, in_part & exists);
#else
      GATHER_BAND(conv->src, to + 4 * lane, pixel, places - band * BAND, {
        const int4 place = copier->places[band * BAND + piece * PIECE + lane * (PIECE / 4) + e];
        exists = in_part & locate_place(conv, window, place, &index);
      })
#endif
    }
  }
}

// Starts bringing the next PIXELS to the stage at a shared-memory address.
INLINE void fill_stage(const Conv* conv, Copier* copier, const uint stage) {
  fill_gradient(conv, copier, stage);
  fill_windows(conv, copier, stage);
}
