// The sums of a block whose rows are NHWC pixels, from their start to their stores.
//
// The sums start from the bias, so that its load overlaps the wait for the first operands. The
// split format adds the bias last instead, as rounding a large one at each step would cost
// accuracy.
//
// The stores may also read a residual or the input of a norm. No load can pass an earlier store, so
// `store_sums` would wait for each one in turn. Here they are made LOADS_AHEAD vectors before they
// are needed.

#include "nvidia/held_stores.h"
#include "nvidia/norm_sums.h"

#if defined(ROWS_ARE_PIXELS) && NHWC && PARTS == 1 && !PLACED && !SWAPPED && COUT % VEC == 0 && \
    (FORMAT == HALF_FRAGMENTS || FORMAT == TF32_FRAGMENTS || WINDOW_MAP)
#define STORES_PIXELS 1
#define STARTS_FROM_BIAS (FORMAT != SPLIT_FRAGMENTS)
#define LOADS_AHEAD 8  // more hide more of the latency, but take registers

// The channel of a lane's `v`-th vector in its block.
INLINE int vector_column(const Place place, const int v) {
  return place.column + (4 * v + get_local_id(0) % 4) * VEC;
}

// Its channel in the tensor. A vector past the last channel repeats the last vector.
INLINE int vector_channel(const Place place, const int v) {
  const int column = vector_column(place, v);
  return place.first + (COUT % BN ? min(column, place.channels - VEC) : column);
}

INLINE bool has_vector(const Place place, const int v) {
  return COUT % BN == 0 || vector_column(place, v) < place.channels;
}

// Where each of a lane's rows starts in the output. One that is not real has a real one's start.
typedef struct {
  int starts[LANE_ROWS];
  bool are_real[LANE_ROWS];
} LaneRows;

INLINE LaneRows lane_rows(const Conv* conv, const Place place) {
  const uint width = conv->layer.out_width;
  LaneRows rows;
  UNROLL
  for (int r = 0; r < LANE_ROWS; ++r) {
    const uint row = place.block.first_row + min(lane_row(place.warp, r), place.rows - 1);
    const uint y = row / (width + OVERHANG), x = row % (width + OVERHANG);
    rows.starts[r] = (OVERHANG ? y * width + min(x, width - 1) : row) * DST_X_STEP;
    rows.are_real[r] = (lane_row(place.warp, r) < place.rows) & (!OVERHANG || x < width);
  }
  return rows;
}

INLINE int vector_index(const Place place, const LaneRows rows, const int number) {
  return rows.starts[number % LANE_ROWS] + vector_channel(place, number / LANE_ROWS);
}

INLINE void start_sums(const Conv* conv, Sums* sums, Place place) {
  // The empty asm stops the compiler from keeping the biases in registers between blocks.
  if (WARPGROUPS) __asm__ volatile("" : "+r"(place.first));
  UNROLL
  for (int v = 0; v < LANE_VECTORS / LANE_ROWS; ++v) {
    float biases[VEC];
    STORE(STARTS_FROM_BIAS ? channels_from(conv, vector_channel(place, v)).bias : 0.0f, biases);
    UNROLL
    for (int e = 0; e < LANE_ROWS * VEC; ++e)
      sums->products[sum_number(e / VEC, v * VEC + e % VEC)] = biases[e % VEC];
  }
}

// What is still to be added to a lane's `v`-th vector.
INLINE Channels late_channels(const Conv* conv, const Place place, const int v) {
  const Channels nothing = {-0.0f};
  return STARTS_FROM_BIAS ? nothing : channels_from(conv, vector_channel(place, v));
}

INLINE global const dst_t* other_operand(const Conv* conv, const NormSums next) {
#if NORM_SUMS == GRADIENT_SUMS
  return next.src;
#else
  return conv->residual;
#endif
}

INLINE void store_pixel_rows(const Conv* conv, const Sums* sums, const Place place,
                             const NormSums next, Held* held) {
  const bool loads = RESIDUAL || NORM_SUMS == GRADIENT_SUMS;
  global const dst_t* from = other_operand(conv, next);
  const LaneRows rows = lane_rows(conv, place);
  uint4 loaded[LANE_VECTORS];
  UNROLL
  for (int i = 0; i < LANE_VECTORS; ++i)
    if (loads && i < LOADS_AHEAD)
      loaded[i] = load_global_piece(from + vector_index(place, rows, i));
#if NORM_SUMS
  if (WARPGROUPS) wait_for_team(place);  // until the last block's results have been read
#endif
  Channels following = late_channels(conv, place, 0);
  UNROLL
  for (int v = 0; v < LANE_VECTORS / LANE_ROWS; ++v) {
    const Channels channels = following;
    if ((v + 1) * LANE_ROWS < LANE_VECTORS) following = late_channels(conv, place, v + 1);
    floatV values[LANE_ROWS], others[LANE_ROWS];
    UNROLL
    for (int r = 0; r < LANE_ROWS; ++r) {
      const int i = v * LANE_ROWS + r;
      if (loads && i + LOADS_AHEAD < LANE_VECTORS)
        loaded[i + LOADS_AHEAD] =
            load_global_piece(from + vector_index(place, rows, i + LOADS_AHEAD));
      others[r] = loads ? from_piece(loaded[i]) : 0.0f;
      floatV value = finish(conv, own_vector(conv, sums, r, v, 0), channels);
#if RESIDUAL
      value = with_residual(conv, value, others[r]);
#endif
      const uint4 stored = as_uint4(to_stored(value));
      if (i < FIRST_HELD)
        store_global_piece(conv->dst + vector_index(place, rows, i), stored,
                           rows.are_real[r] & has_vector(place, v));
      else
        held->vectors[i - FIRST_HELD] = stored;
      values[r] = from_piece(stored);
    }
#if NORM_SUMS
    leave_warp_result(next, place, values, others, vector_channel(place, v),
                      vector_column(place, v));
#endif
  }
#if HELD
  UNROLL
  for (int r = 0; r < LANE_ROWS; ++r) {
    held->rows[r] = conv->dst + vector_index(place, rows, r);
    held->channels[r] = rows.are_real[r] ? place.channels - vector_column(place, 0) : 0;
  }
#endif
#if NORM_SUMS
  store_block_results(next, place);
#endif
}
#else
#define STORES_PIXELS 0
#define STARTS_FROM_BIAS 0

INLINE void start_sums(const Conv* conv, Sums* sums, const Place place) {
  CLEAR(sums->products, SUMS);
#if QUANTIZED
  CLEAR(sums->of_rows, 4 * M_TILES);
  CLEAR(sums->of_filters, 4 * N_TILES);
#endif
}
#endif
