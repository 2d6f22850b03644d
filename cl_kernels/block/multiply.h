// The 1x1 convolutions of a block, one panel of up to three vectors of filters at a time.
//
// A register tile has ROWS_1, ROWS_2 or ROWS_3 pixels, according to the vectors of its panel.

#include "block/pairs.h"

#define MOST_ROWS 8
#define SLAB_STEPS STEPS_OF(SLAB)
#define MOST_DEPTH 512  // the products that are added in a row, as in common/sums.h
// Each slab of a tile asks for this many lines of the next panel, which four tiles then cover.
#define AHEAD_LINES CEIL_DIV(SLAB_STEPS* VEC, 32)

// Slabs of a tensor that will soon be loaded or stored. Nothing else would hide the wait for them.
typedef struct {
  global const src_t* first;
  int pixels, pixel_pitch, slabs;
} Upcoming;

INLINE void prefetch_pixels(const Upcoming upcoming, const int first, const int count) {
  if (first >= upcoming.pixels) return;
  global const src_t* at = upcoming.first + (long)first * upcoming.pixel_pitch;
  ROLLED
  for (int c = 0; c < upcoming.slabs * SLAB; c += LINE_BYTES / sizeof(src_t)) {
    UNROLLED(i, count, MOST_ROWS) PREFETCH(at + (long)i * upcoming.pixel_pitch + c);
  }
}

typedef struct {
  const float* left;             // [slab][pixel][SLAB_STEPS]
  int left_pitch, depth;         // the pixels from one slab to the next, and the steps of a sum
  global const floatV* weights;  // [vector][depth]
  global const floatV* bias;     // null to add to what `to` holds
  floatV* to;
  const ushort* places;  // each pixel's place in a slab of `to`
  int to_pitch, pixels;
  float2 bounds;
  Upcoming upcoming;
  // Only block/few_channels.h uses these. Pixel i's k-th input is then left[i * left_pitch +
  // taps[k]].
  const int* taps;
} Product;

// `rows`, `vectors` and `has_taps` are compile-time.
INLINE void multiply_tile(const Product* product, const int first, const int rows,
                          const int vectors, const bool has_taps, global const char** ahead) {
  const long depth = product->depth;
  if (!has_taps && rows > 1) prefetch_pixels(product->upcoming, first, rows);
  floatV sums[MOST_ROWS][3];
  UNROLLED(j, vectors, 3) {
    const floatV start = has_taps || product->bias ? product->bias[j] : 0.0f;
    UNROLLED(i, rows, MOST_ROWS) sums[i][j] = start;
  }
  const long pitch = has_taps ? product->left_pitch : SLAB_STEPS;
  const float* left = product->left + first * pitch;
  global const floatV* right = product->weights;
  global const char* last_ahead = (global const char*)(right + (vectors + 2) * depth);
#define STEP(k, column)                                                                 \
  {                                                                                     \
    floatV filters[3];                                                                  \
    UNROLLED(j, vectors, 3) filters[j] = (right + j * depth)[k];                        \
    UNROLLED(i, rows, MOST_ROWS) {                                                      \
      const floatV value = (left + column)[i * pitch];                                  \
      UNROLLED(j, vectors, 3) sums[i][j] = add_products(sums[i][j], value, filters[j]); \
    }                                                                                   \
  }
  long remaining = depth;
  for (; !has_taps && remaining >= SLAB_STEPS; remaining -= SLAB_STEPS) {
    if (rows > 1 && *ahead < last_ahead) {
      UNROLL
      for (int i = 0; i < AHEAD_LINES; ++i) PREFETCH(*ahead + i * LINE_BYTES);
      *ahead += AHEAD_LINES * LINE_BYTES;
    }
    // A single pixel uses each weight once, and so must ask for the next panel at the same rate.
    UNROLLED(j, rows == 1 ? vectors : 0, 3) {
      global const char* next = (global const char*)(right + (j + vectors) * depth);
      UNROLL
      for (int i = 0; i < SLAB_STEPS * sizeof(floatV); i += LINE_BYTES) PREFETCH(next + i);
    }
    _Pragma("unroll 4") for (long k = 0; k < SLAB_STEPS; ++k) STEP(k, k);
    left += (long)product->left_pitch * SLAB;
    right += SLAB_STEPS;
  }
  ROLLED
  for (long k = 0; k < remaining; ++k) STEP(k, (has_taps ? product->taps[k] : k));
#undef STEP

  floatV* results[MOST_ROWS];
  UNROLLED(i, rows, MOST_ROWS) results[i] = product->to + 2L * product->places[first + i];
#define RESULT(i, j) results[i][j < 2 ? j : 2L * product->to_pitch]
#define FOR_EACH_SUM(statement) \
  UNROLLED(i, rows, MOST_ROWS) { UNROLLED(j, vectors, 3) statement; }
  if (!has_taps && !product->bias) FOR_EACH_SUM(sums[i][j] += RESULT(i, j))
  if (has_taps || has_bounds(product->bounds)) {
    FOR_EACH_SUM(RESULT(i, j) = clamped(sums[i][j], product->bounds))
  } else {
    FOR_EACH_SUM(RESULT(i, j) = sums[i][j])
  }
#undef RESULT
}

// Tiles of two heights add up to nearly any number of pixels, so that no product is wasted.
INLINE void multiply_pixels(const Product product, const int rows, const int vectors) {
  global const char* ahead = (global const char*)(product.weights + vectors * product.depth);
  const int fewer = vectors == 2 ? rows - 1 : 1, most = product.pixels / rows;
  const int least = min(product.pixels % fewer, most);
  const int tall_end = rows * (least + (most - least) / fewer * fewer);
  int first = 0;
  for (; first < tall_end; first += rows)
    multiply_tile(&product, first, rows, vectors, false, &ahead);
  for (; fewer > 1 && first + fewer <= product.pixels; first += fewer)
    multiply_tile(&product, first, fewer, vectors, false, &ahead);
  for (; first < product.pixels; ++first) multiply_tile(&product, first, 1, vectors, false, &ahead);
}

OUTLINED void multiply_panel(const Product* product, const int vectors) {
  if (vectors == 2)
    multiply_pixels(*product, ROWS_2, 2);
  else if (vectors == 3)
    multiply_pixels(*product, ROWS_3, 3);
  else
    multiply_pixels(*product, ROWS_1, 1);
}
