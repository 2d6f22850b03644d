// Bringing the patches of nvidia/halo.cl to shared memory. The channels are gathered unless they
// are COPYABLE, in whole pieces.

#include "nvidia/teams.h"

#ifndef PROLOGUE
#define PROLOGUE 0
#endif

#define PIECE_LENGTH (16 / ELEMENT_BYTES)
#define PATCH_COPIERS (WARPGROUP - 32)
#define GATHERED 32  // channels under way at once: more hide the latency, but take registers

// The pixel, counted over all images, at which an output's window starts. It may be before the
// first, and a later output's is never earlier.
INLINE uint first_pixel(const Conv* conv, const Pixel at) {
  const uint row = src_row(conv, window_front(conv, at.n), window_top(conv, at.y));
  return (image_of(conv, at.n) * src_rows(conv) + row) * conv->layer.width +
         window_left(conv, at.x);
}

INLINE uint pixels_to_tap(const Conv* conv, const uint tap) {
  const uint row = src_row(conv, planes_to_row(tap / KW), rows_to_row(tap / KW));
  return row * conv->layer.width + columns_to_tap(tap);
}

INLINE uint plane_size(const Conv* conv) { return src_rows(conv) * conv->layer.width; }

INLINE global const src_t* pixel_address(const Conv* conv, const uint pixel, const uint channel) {
  const uint plane = plane_size(conv);
  return conv->src + (NHWC ? pixel * SRC_X_STEP + channel
                           : src_index(conv, pixel / plane, channel, 0, pixel % plane));
}

// A step's channels, from `c` on in a group, of the pixels from `first` on. Those that are not in
// the input are picked by no tap.
INLINE void copy_patch(const Conv* conv, const uint group, const uint c, const uint first,
                       const uint id, const Ring ring) {
  const uint count = ring.bytes / STAGE_BYTES, pixels = conv->layer.batch * plane_size(conv);
  const uint left = CIN % STAGE_DEPTH ? CIN - c : STAGE_DEPTH, channel = group * CIN + c;
#if COPYABLE
  const uint own = id % PIECES * PIECE_LENGTH;
  _Pragma("unroll 4") for (uint row = id / PIECES; row < count; row += PATCH_COPIERS / PIECES) {
    copy_async(stage_of(ring) + 16 * SWIZZLED(row, id % PIECES),
               pixel_address(conv, first + row, channel + own), first + row < pixels && own < left);
  }
  if (!PROLOGUE) arrive_with_copies(filled(ring));
#elif ELEMENT_BYTES == 4
  // A warp takes four channels of eight pixels, which meet in no bank.
  ROLLED
  for (uint row = id / 4; row < count; row += PATCH_COPIERS / 4) {
    global const src_t* from = pixel_address(conv, first + row, channel + id % 4);
    UNROLL
    for (uint piece = 0; piece < PIECES; ++piece, from += 4L * src_channel_step(conv))
      copy_word_async(stage_of(ring) + 16 * SWIZZLED(row, piece) + id % 4 * 4, from,
                      first + row < pixels && 4 * piece + id % 4 < left);
  }
  arrive_with_copies(filled(ring));
#else
  // No asynchronous copy is of only two bytes.
  ROLLED
  for (uint row = id; row < count; row += PATCH_COPIERS) {
    if (first + row >= pixels) continue;
    global const src_t* from = pixel_address(conv, first + row, channel);
    ROLLED
    for (uint own = 0; own < min(left, (uint)STAGE_DEPTH); own += GATHERED) {
      uint words[GATHERED / 2];
      UNROLL
      for (uint i = 0; i < GATHERED; ++i, from += src_channel_step(conv)) {
        const src_t value = i < CIN % GATHERED || own + GATHERED <= left ? *from : 0;
        words[i / 2] = i % 2 ? words[i / 2] | (uint)value << 16 : value;
      }
      UNROLL
      for (uint i = 0; i < GATHERED / PIECE_LENGTH; ++i)
        store_piece(stage_of(ring) + 16 * SWIZZLED(row, own / PIECE_LENGTH + i), vload4(i, words));
    }
  }
  arrive(filled(ring));
#endif
}
