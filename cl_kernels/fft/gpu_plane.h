// The 2-D transform of one plane by one work-group of THREADS work-items, which share out the
// butterflies of each stage. Neighbours take the same butterfly of neighbouring lines.
//
// plane: [FFT_H][PITCH], in local memory if it fits. The odd pitch keeps rows in different banks.
// STAGES_H(X) and STAGES_W(X) call X(radix, length) for each stage; the _BACK lists are reversed.

#include "fft/marks.h"

#define PITCH (FFT_W | 1)
#define PLANE_SIZE (FFT_H * PITCH)
#define PLANE_INDEX(element) ((element) / FFT_W * PITCH + (element) % FFT_W)

// The whole plane is one band, which `forward_plane` and `inverse_plane` transform themselves.
#define BANDS 1
#define FOR_EACH_IN_BAND(k) FOR_EACH_OWN(k, ELEMENTS)
#define ELEMENT(band, k) (k)
#define IN_BAND PLANE_INDEX
#define forward_band(conv, next, plane, roots, band)
#define inverse_band(plane, roots, steps, band)

#define STAGE_H(radix, length)                                                                   \
  FOR_EACH_OWN(e, ELEMENTS / radix)                                                              \
  butterfly(plane + e % FFT_W, PITCH, e / FFT_W, radix, length, FFT_H, ROOTS_H(roots), inverse); \
  SYNC();

#define STAGE_W(radix, length)                                                             \
  FOR_EACH_OWN(e, ELEMENTS / radix)                                                        \
  butterfly(plane + e % FFT_H * PITCH, 1, e / FFT_H, radix, length, FFT_W, ROOTS_W(roots), \
            inverse);                                                                      \
  SYNC();

INLINE void fold_plane(PLANE_SPACE Complex* plane, global const real2* roots, const bool inverse) {
#if FOLDED
  FOR_EACH_OWN(e, ELEMENTS) {
    plane[PLANE_INDEX(e)] = fold(plane[PLANE_INDEX(e)], roots, e / FFT_W, e % FFT_W, inverse);
  }
  SYNC();
#endif
}

INLINE void forward_plane(const Conv* conv, const Pair* pair, PLANE_SPACE Complex* plane,
                          global const real2* roots) {
  const bool inverse = false;
  real probe = 0.0f;
  FOR_EACH_OWN(e, ELEMENTS) {
    const Complex z = load_element(conv, pair, e / FFT_W, e % FFT_W);
    const Complex finite = PACKING ? z : complex_of(finite_or_zero(z.re), finite_or_zero(z.im));
    plane[PLANE_INDEX(e)] = twist(finite, roots, e / FFT_W, inverse);
    probe += z.re + z.im;
  }
  clear_findings(plane);
  SYNC();
  report(FINDINGS(plane), !PACKING && saw_non_finite(probe) ? NON_FINITE : 0);
  STAGES_H(STAGE_H)
  fold_plane(plane, roots, inverse);
  STAGES_W(STAGE_W)
}

INLINE void inverse_plane(const Conv* conv, const Pair* pair, PLANE_SPACE Complex* plane,
                          global const real2* roots) {
  const bool inverse = true;
  STAGES_W_BACK(STAGE_W)
  fold_plane(plane, roots, inverse);
  STAGES_H_BACK(STAGE_H)
  const Channels channels = channel_alone(conv, pair->channel);
  real probe = 0.0f;
  FOR_EACH_OWN(e, ELEMENTS) {
    const Complex z = twist(plane[PLANE_INDEX(e)], roots, e / FFT_W, inverse);
    probe += z.re + z.im;
    UNROLL
    for (int part = 0; part < 2; ++part)
      if (outputs_from(conv, pair, part, e / FFT_W, e % FFT_W) > 0)
        store_columns(conv, output_index(conv, pair, part, e / FFT_W, e % FFT_W),
                      finish(conv, part ? z.im : z.re, channels), 1);
  }
  if (saw_non_finite(probe)) recompute_elements(conv, pair, get_local_id(0), THREADS);
}
