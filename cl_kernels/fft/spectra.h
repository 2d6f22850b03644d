// Spectra in global memory. A spectrum is ELEMENTS complex vectors, in whatever order its plane has
// them. A buffer of `count` spectra is [ELEMENTS / SPECTRUM_RUN][count][SPECTRUM_RUN]: a short run
// puts all that one frequency needs together, and a run of ELEMENTS keeps each spectrum whole.
//
// packed: the filters' spectra, numbered [filter][channel in its group][slot].
// inputs, products: the spectra of the pairs of blocks in hand, numbered [pair][channel][slot].

#include "common/conv.h"

#if LOCAL_PLANE
#define PLANE_SPACE local
#elif !defined(PLANE_SPACE)
#define PLANE_SPACE global
#endif

#include "fft/butterflies.h"

#define ELEMENTS (FFT_H * FFT_W / VEC)
#define FILTER_SPECTRA (DST_CHANNELS * CIN * FFT_D)

#if CPU
#define FOR_EACH_OWN(e, count) for (uint e = 0; e < (count); ++e)
#define SYNC()
#else
#define FOR_EACH_OWN(e, count) for (uint e = get_local_id(0); e < (count); e += THREADS)
#define SYNC() barrier(LOCAL_PLANE ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE)
#endif

INLINE size_t spectrum_index(const uint element, const size_t spectrum, const size_t count) {
  return (element / SPECTRUM_RUN * count + spectrum) * SPECTRUM_RUN + element % SPECTRUM_RUN;
}

// The `count` of the inputs or of the products. With ODD_COUNTS it is made odd, because on a CPU
// the elements of a spectrum might otherwise all fall in a few sets of a cache.
INLINE size_t padded_count(const size_t spectra) { return spectra | ODD_COUNTS; }

// Adds x times the conjugate of w, since a convolution here is a correlation.
INLINE void add_product(realV* re, realV* im, const Complex x, const Complex w) {
  *re += x.re * w.re;
  *im += x.im * w.re;
  *re += x.im * w.im;
  *im -= x.re * w.im;
}
