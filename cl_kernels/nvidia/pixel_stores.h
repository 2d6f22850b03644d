// Storing a block whose rows are NHWC pixels, where the stores also read a residual or the input of
// a norm. No load can pass an earlier store, so `store_sums` would wait for each one in turn. Here
// they are made LOADS_AHEAD vectors before they are needed.

#include "nvidia/norm_sums.h"

#if defined(ROWS_ARE_PIXELS) && NHWC && PARTS == 1 && !PLACED && COUT % VEC == 0 && \
    (FORMAT == HALF_FRAGMENTS || FORMAT == TF32_FRAGMENTS) && (RESIDUAL || NORM_SUMS)
#define STORES_PIXELS 1
#define LOADS_AHEAD 8  // more hide more of the latency, but take registers
#define LANE_ROWS (2 * M_TILES)
#define LANE_VECTORS (SUMS / VEC)

// The channel of a lane's `v`-th vector in its block.
INLINE int vector_column(const Place place, const int v) {
  return place.column + (4 * v + get_local_id(0) % 4) * VEC;
}

// Its channel in the tensor. A vector past the last channel repeats the last vector.
INLINE int vector_channel(const Place place, const int v) {
  const int column = vector_column(place, v);
  return place.first + (COUT % BN ? min(column, place.channels - VEC) : column);
}

// A lane's vectors are counted through its rows first.
INLINE int vector_index(const Conv* conv, const Place place, const int number) {
  const int row = min(lane_row(place.warp, number % LANE_ROWS), place.rows - 1);
  return (place.block.first_row + row) * DST_X_STEP + vector_channel(place, number / LANE_ROWS);
}

INLINE global const dst_t* other_operand(const Conv* conv, const NormSums next) {
#if NORM_SUMS == GRADIENT_SUMS
  return next.src;
#else
  return conv->residual;
#endif
}

INLINE void store_pixel_rows(const Conv* conv, const Sums* sums, const Place place,
                             const NormSums next) {
  const bool loads = RESIDUAL || NORM_SUMS == GRADIENT_SUMS;
  global const dst_t* from = other_operand(conv, next);
  uint4 loaded[LANE_VECTORS];
  UNROLL
  for (int i = 0; i < LANE_VECTORS; ++i)
    if (loads && i < LOADS_AHEAD)
      loaded[i] = load_global_piece(from + vector_index(conv, place, i));
#if NORM_SUMS
  if (WARPGROUPS) wait_for_team(place);  // until the last block's results have been read
#endif
  Channels following = channels_from(conv, vector_channel(place, 0));
  UNROLL
  for (int v = 0; v < LANE_VECTORS / LANE_ROWS; ++v) {
    const Channels channels = following;
    if ((v + 1) * LANE_ROWS < LANE_VECTORS)
      following = channels_from(conv, vector_channel(place, v + 1));
    floatV values[LANE_ROWS], others[LANE_ROWS];
    UNROLL
    for (int r = 0; r < LANE_ROWS; ++r) {
      const int i = v * LANE_ROWS + r;
      if (loads && i + LOADS_AHEAD < LANE_VECTORS)
        loaded[i + LOADS_AHEAD] =
            load_global_piece(from + vector_index(conv, place, i + LOADS_AHEAD));
      others[r] = loads ? from_piece(loaded[i]) : 0.0f;
      floatV value = finish(conv, own_vector(conv, sums, r, v, 0), channels);
#if RESIDUAL
      value = with_residual(conv, value, others[r]);
#endif
      const dstV stored = to_stored(value);
      if (COUT % BN == 0 || vector_column(place, v) < place.channels)
        store_aligned(conv->dst + vector_index(conv, place, i), stored);
      values[r] = from_piece(as_uint4(stored));
    }
#if NORM_SUMS
    leave_warp_result(next, place, values, others, vector_channel(place, v),
                      vector_column(place, v));
#endif
  }
#if NORM_SUMS
  store_block_results(next, place);
#endif
}
#else
#define STORES_PIXELS 0
#endif
