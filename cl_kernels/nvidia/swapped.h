// With SWAPPED, `wgmma` computes the transposed block: the filters are its rows, and the pixels its
// columns. A block can then have any multiple of 16 pixels.
//
// Each warp has WARP_N filters of all BM pixels. They are packed in such an order that a lane has
// VEC neighbouring ones, for two of every eight pixels.

#include "nvidia/teams.h"

// As `store_global_piece`, for the 4, 8 or 16 bytes of a vector.
INLINE void store_vector(global dst_t* to, const dstV stored, const bool exists) {
#if VEC * ELEMENT_BYTES == 16
  store_global_piece(to, as_uint4(stored), exists);
#elif VEC * ELEMENT_BYTES == 8
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.b32 [%0], {%1, %2}; }" ::"l"(to),
      "r"(as_uint2(stored).x), "r"(as_uint2(stored).y), "r"((uint)exists));
#else
  __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.b32 [%0], %1; }" ::"l"(to),
                   "r"(as_uint(stored)), "r"((uint)exists));
#endif
}

INLINE void store_block(const Conv* conv, const Matrices* matrices, const Sums* sums,
                        const Place place, const NormSums next, Held* held) {
  const int lane = get_local_id(0) % 32, column = place.warp * WARP_N + lane / 4 * VEC;
  const int channel = place.first + (COUT % BN ? min(column, place.channels - VEC) : column);
  const int rows = COUT % BN && column >= place.channels ? 0 : place.rows;
  const Channels channels = channels_from(conv, channel);
  UNROLL
  for (int e = 0; e < 2; ++e) {
    const int first = lane % 4 * 2 + e;
    global dst_t* to = conv->dst + (int)((place.block.first_row + first) * DST_X_STEP + channel);
    UNROLL
    for (int j = 0; j < BM / 8; ++j) {
      float lanes[VEC];
      UNROLL
      for (int i = 0; i < VEC; ++i)
        lanes[i] = sums->products[i / 2 * (BM / 2) + 4 * j + i % 2 * 2 + e];
      store_vector(to + 8L * j * DST_X_STEP, to_stored(finish(conv, LOAD(lanes), channels)),
                   8 * j < rows - first);
    }
  }
}
