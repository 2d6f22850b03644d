// With WINDOW_MAP, Hopper's copy engine (TMA) brings a step of a block's windows to shared memory,
// through a tensor map in its im2col mode. Padding, channels past the tensor's last, and rows past
// the last output are zeros.
//
// Only CUDA can encode and pass a map. Its runtime adds that parameter where it finds the mark
// below; see convsel/runtime/cuda/ptx.py and convsel/methods/multiply/window_map.py.

#include "nvidia/teams.h"

#define TAP_STEPS CEIL_DIV(CIN, STAGE_DEPTH)

INLINE ulong window_map(void) {
  ulong address;
  __asm__("//tensor_map %0" : "=l"(address));
  return address;
}

INLINE void prefetch_window_map(void) {
  __asm__ volatile("prefetch.tensormap [%0];" ::"l"(window_map()));
}

// One tap of the windows from that of `first` on, for a step's channels from `c` on.
INLINE void copy_tap(const Conv* conv, const Pixel first, const uint tap, const uint c,
                     const uint to, const uint signal) {
  const int x = window_left(conv, first.x), y = window_top(conv, first.y);
  const ushort dx = columns_to_tap(tap), dy = rows_to_row(tap / KW);
#if VOLUME
  __asm__ volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
      "l"(window_map()), "r"(signal), "r"(c), "r"(x), "r"(y), "r"(window_front(conv, first.n)),
      "r"(image_of(conv, first.n)), "h"(dx), "h"(dy), "h"((ushort)planes_to_row(tap / KW))
      : "memory");
#else
  __asm__ volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(window_map()), "r"(signal), "r"(c), "r"(x), "r"(y), "r"(first.n), "h"(dx), "h"(dy)
      : "memory");
#endif
}

// What the copies of a block start from.
typedef struct {
  Pixel first;
  uint channel;
  global const uint4* right;
} Copies;

// The empty asm stops the compiler from delaying these calculations, so that the first block's
// are done before the wait for the earlier kernel.
INLINE Copies copies_of(const Conv* conv, const Matrices* matrices, global const float* packed,
                        const uint index) {
  const Block block = block_at(matrices, index);
  const Pixel first =
      pixel_at(block.first_row, conv->layer.out_height, conv->layer.out_width + OVERHANG);
  int n = first.n, y = first.y, x = first.x;
  uint channel = block.slice * CIN;
  global const uint4* right = panel_of(packed, block);
  __asm__ volatile("" : "+r"(n), "+r"(y), "+r"(x), "+r"(channel), "+l"(right));
  const Copies copies = {{n, y, x}, channel, right};
  return copies;
}

// For a single work-item to call.
INLINE void copy_block(const Conv* conv, const Matrices* matrices, const Copies copies,
                       Ring* ring) {
  ROLLED
  for (uint turn = 0; turn < STEPS; ++turn, advance(ring)) {
    const uint step = step_at(turn);
    wait_until_free(*ring);
    const uint tap = step / TAP_STEPS * STEP_TAPS, chunk = step % TAP_STEPS;
    arrive_expecting(filled(*ring), 16 * STAGE_PIECES);
    copy_tap(conv, copies.first, tap, copies.channel + chunk * STAGE_DEPTH, stage_of(*ring),
             filled(*ring));
    UNROLL
    for (int i = 0; i < STEP_TAPS; ++i)
      start_bulk_copy(stage_of(*ring) + 16 * (LEFT_PIECES + i * RIGHT_PIECES),
                      copies.right + ((tap + i) * TAP_STEPS + chunk) * RIGHT_PIECES,
                      16 * RIGHT_PIECES, filled(*ring));
  }
}
