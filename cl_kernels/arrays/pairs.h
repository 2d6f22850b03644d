// Overlap-save for arrays. As in fft/blocks.h, a complex block carries two real ones, which here
// must share a kernel. A kernel is transformed by the same code, as the one block of its image.
//
// gains: the kernels' spectra, scaled so that the round trip has no gain.
// spoilt: set if any output is not finite, and cleared when the kernels are transformed.

#define PLANE_SPACE global

#include "arrays/loads.h"
#include "arrays/stores.h"
#include "fft/butterflies.h"

typedef struct {
  Block first, second;
  bool has_second;
  int own_kernel;
} Pair;

INLINE uint blocks_per_kernel(const Job* job) {
  const Triple count = blocks_in_image(job);
  return job->images_per_kernel * count.z * count.y * count.x;
}

INLINE int pairs_of(const Job* job) {
  return job->images / job->images_per_kernel * CEIL_DIV(blocks_per_kernel(job), 2);
}

INLINE Pair pair_at(const Job* job, const uint number) {
  const uint blocks = blocks_per_kernel(job);
  const uint pairs = CEIL_DIV(blocks, 2), own = number % pairs * 2,
             before = number / pairs * blocks;
  const Pair pair = {block_at(job, before + own), block_at(job, before + own + 1), own + 1 < blocks,
                     number / pairs};
  return pair;
}

// Calls X(radix) for the one that is given at run time.
#define SWITCH_ON_RADIX(radix, X) \
  switch (radix) {                \
    case 2:                       \
      X(2);                       \
      break;                      \
    case 3:                       \
      X(3);                       \
      break;                      \
    case 4:                       \
      X(4);                       \
      break;                      \
    case 5:                       \
      X(5);                       \
      break;                      \
    case 7:                       \
      X(7);                       \
      break;                      \
    default:                      \
      X(8);                       \
  }
