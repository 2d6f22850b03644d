// With PROLOGUE, nvidia/halo.cl convolves the result of a norm and its activation without that
// being stored. Each copier waits for its own pieces of a patch, and rewrites them in shared
// memory. The padding stays zero, as its taps read no patch.
//
// The activation is that of normalization/activations.h. `statistics` is as in
// normalization/statistics.h, and has one image for the whole batch unless NORM_PER_IMAGE.

#include "nvidia/halo_patches.h"

#if PROLOGUE
#define BATCH 3  // pieces at a time: more hide the latency, but take registers
#define PROLOGUE_PARAMETERS , global const float* restrict statistics, const Norm norm
#define PROLOGUE_ARGUMENTS , statistics, norm

// A patch whose copies are under way: its place in the ring, first pixel and first channel.
typedef struct {
  Ring ring;
  uint first, group, c;
} Patch;

// A copier's pieces all have the same channels, but a patch may reach into several images.
INLINE void normalize_patch(const Conv* conv, global const float* statistics, const Norm norm,
                            const Patch patch, const uint id) {
  const uint c = patch.c + id % PIECES * PIECE_LENGTH, channel = patch.group * CIN + c;
  const int pace = PATCH_COPIERS / PIECES, plane = plane_size(conv), first = patch.first;
  const int end = min((int)(patch.ring.bytes / STAGE_BYTES), conv->layer.batch * plane - first);
  int row = id / PIECES;
  if (first + row < 0) row += CEIL_DIV(-first - row, pace) * pace;
  ROLLED
  while (row < end && (CIN % STAGE_DEPTH == 0 || c < CIN)) {
    const uint image = (uint)(first + row) / plane;
    const int image_end = min(end, (int)(image + 1) * plane - first);
    const Affine affine = affine_of(statistics, SRC_CHANNELS, NORM_PER_IMAGE ? image : 0, channel);
    ROLLED
    while (row < image_end) {
      // A piece past the end is the first one again, and gets the same result.
      uint places[BATCH];
      uint4 pieces[BATCH];
      UNROLL
      for (int i = 0; i < BATCH; ++i) {
        const uint own = row + i * pace < image_end ? row + i * pace : row;
        places[i] = stage_of(patch.ring) + 16 * SWIZZLED(own, id % PIECES);
        pieces[i] = load_piece(places[i]);
      }
      UNROLL
      for (int i = 0; i < BATCH; ++i)
        pieces[i] =
            as_uint4(to_stored(after_norm(normalized(from_piece(pieces[i]), affine), norm)));
      UNROLL
      for (int i = 0; i < BATCH; ++i) {
        store_piece(places[i], pieces[i]);
        if (row < image_end) row += pace;
      }
    }
  }
  arrive(filled(patch.ring));
}
#else
#define PROLOGUE_PARAMETERS
#define PROLOGUE_ARGUMENTS
#endif
