// FFT's transforms, for pairs of blocks `first` to `first + pairs - 1`. One work-group (one
// work-item on a CPU) takes one plane at a time.
//
// LAUNCHES says where the products come from. 1: each channel has one filter, and `inverse` does
// everything. 2: `forward` stores the inputs' spectra, and `inverse` sums over the few channels.
// 3: fft/mix.cl runs between them, or for a volume fft/depth.cl. With PACKING, the program only
// transforms the filters.
//
// A plane's header cuts it into BANDS, whose products are taken one after another. A CPU does the
// transforms across with them, while the band is in its first cache.
//
// planes: one plane for each work-group, unless LOCAL_PLANE. Spectra: see fft/spectra.h.
// marks: where the inputs in hand are not finite, as in fft/marks.h.

#include "common/claims.h"
#include "fft/spectra.h"

// The others need its definitions.
#include "fft/marked_outputs.h"

#if CPU
#include "fft/cpu_plane.h"
#else
#include "fft/gpu_plane.h"
#endif

#if LOCAL_PLANE
#define BIND_PLANE local Complex plane[PLANE_SIZE] __attribute__((aligned(16)))
#define FOR_EACH_PLANE(job, count) const uint job = group_index();
#else
#define BIND_PLANE global Complex* plane = planes + get_group_id(0) * PLANE_SIZE
#if CPU && !PACKING
#define FOR_EACH_PLANE(job, count)  \
  FOR_EACH_CLAIM(work, count, 1, 1) \
  for (uint job = work.along[0].begin; job < work.along[0].end; ++job)
#else
#define FOR_EACH_PLANE(job, count)                              \
  const Share all = {0, count};                                 \
  const Share own = part_of(all, group_index(), group_count()); \
  for (uint job = own.begin; job < own.end; ++job)
#endif
#endif

#define PLANE_PARAMETERS CONV_PARAMETERS, global const real2* restrict roots, global Complex* planes
#define PAIR_PARAMETERS                                                             \
  global Complex *restrict spectra, global uint2 *restrict marks, const int step_d, \
      const int step_h, const int step_w, const int first, const int pairs CLAIM_PARAMETERS

// No hardware foresees a spectrum that lies in short runs. After its last band comes the next's.
INLINE void prefetch_next_band(global const Complex* spectra, const uint band, const uint k,
                               const size_t spectrum, const size_t count) {
  if (SPECTRUM_RUN == ELEMENTS) return;
  spectra += spectrum_index(ELEMENT((band + 1) % BANDS, k), spectrum + (band + 1) / BANDS, count);
  PREFETCH(&spectra->re);
  PREFETCH(&spectra->im);
}

INLINE void store_spectrum(const Conv* conv, const Pair* next, global Complex* to,
                           PLANE_SPACE Complex* plane, global const real2* roots,
                           const int spectrum, const int count) {
  UNROLL_ON_GPU
  for (uint band = 0; band < BANDS; ++band) {
    forward_band(conv, next, plane, roots, band);
    FOR_EACH_IN_BAND(k) {
      prefetch_next_band(to, band, k, spectrum, count);
      to[spectrum_index(ELEMENT(band, k), spectrum, count)] = plane[IN_BAND(k)];
    }
  }
  SYNC();
}

#if PACKING
GROUP_KERNEL void pack_weights(PLANE_PARAMETERS) {
  const Conv conv = BIND_CONV;
  BIND_PLANE;
  FOR_EACH_PLANE(job, DST_CHANNELS * SOURCES) {
    Pair filter;
    filter.origin[0].n = job / SOURCES;
    filter.channel = job % SOURCES;
    forward_plane(&conv, &filter, plane, roots);
    store_spectrum(&conv, &filter, (global Complex*)packed, plane, roots, input_of(job),
                   FILTER_SPECTRA);
  }
}

#else
#if LAUNCHES > 1
INLINE Pair input_pair(const Conv* conv, const Steps steps, const int first, const uint job) {
  const uint block = job / FFT_D;
  return pair_at(conv, steps, first + block / SRC_CHANNELS, block % SRC_CHANNELS, job % FFT_D);
}

GROUP_KERNEL void forward(PLANE_PARAMETERS, PAIR_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Steps steps = {step_d, step_h, step_w};
  BIND_PLANE;
  const int inputs = pairs * SRC_CHANNELS * FFT_D;
  FOR_EACH_PLANE(job, inputs) {
    const Pair pair = input_pair(&conv, steps, first, job);
    forward_plane(&conv, &pair, plane, roots);
    const bool marked = *FINDINGS(plane);
    if (get_local_id(0) == 0) marks[job] = (uint2)(marked ? NON_FINITE : 0);
    if (marked) find_marks(&conv, &pair, marks + inputs + (size_t)job * BLOCKS * WORDS);
    const Pair next = input_pair(&conv, steps, first, min(job + 1, inputs - 1u));
    store_spectrum(&conv, &next, spectra, plane, roots, job, padded_count(inputs));
  }
}
#endif

GROUP_KERNEL void inverse(PLANE_PARAMETERS, PAIR_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Steps steps = {step_d, step_h, step_w};
  global const Complex* filters = (global const Complex*)packed;
  BIND_PLANE;
  const uint slots = VOLUME ? step_d : 1;
  FOR_EACH_PLANE(each, pairs * DST_CHANNELS * slots) {
    const uint job = each / slots, slot = each % slots;
    // Alone, a channel's pairs go together and share its filter. Otherwise a pair's channels do, as
    // they must on a GPU in NHWC, where they share each sector of the input and the output.
    const bool by_channel = LAUNCHES == 1 && (CPU || !NHWC);
    const int number = by_channel ? job % pairs : job / DST_CHANNELS;
    const int channel = by_channel ? job / pairs : job % DST_CHANNELS;
    const Pair pair = pair_at(&conv, steps, first + number, channel, slot);
#if LAUNCHES == 1
    const uint after = min(job + 1, pairs * DST_CHANNELS - 1u);
    const Pair next = pair_at(&conv, steps, first + after % pairs, after / pairs, slot);
    const Sources sources = {0, 0, 0};
    forward_plane(&conv, &pair, plane, roots);
#else
    const int input = (number * SRC_CHANNELS + channel / COUT * CIN) * FFT_D + slot;
    const Sources sources = {
        marks + input, marks + pairs * SRC_CHANNELS * FFT_D + (size_t)input * BLOCKS * WORDS, slot};
    int found = 0;
    FOR_EACH_OWN(c, SOURCES) found |= has_marks(&sources, c) ? NON_FINITE : 0;
    clear_findings(plane);
#endif
    UNROLL_ON_GPU
    for (uint band = 0; band < BANDS; ++band) {
#if LAUNCHES == 1
      forward_band(&conv, &next, plane, roots, band);
#endif
      FOR_EACH_IN_BAND(k) {
        const uint e = ELEMENT(band, k);
#if LAUNCHES == 1
        const Complex z =
            times_conjugate(plane[IN_BAND(k)], filters[spectrum_index(e, channel, FILTER_SPECTRA)]);
#elif LAUNCHES == 2
        Complex z = complex_of(0.0f, 0.0f);
        UNROLL
        for (int c = 0; c < CIN; ++c)
          add_product(&z.re, &z.im, spectra[spectrum_index(e, input + c, pairs * SRC_CHANNELS)],
                      filters[spectrum_index(e, channel * CIN + c, FILTER_SPECTRA)]);
#else
        const uint product = job * FFT_D + slot,
                   products = padded_count(pairs * DST_CHANNELS * FFT_D);
        prefetch_next_band(spectra, band, k, product, products);
        const Complex z = spectra[spectrum_index(e, product, products)];
#endif
        plane[IN_BAND(k)] = z;
      }
      inverse_band(plane, roots, pair.steps, band);
    }
    SYNC();
#if LAUNCHES > 1
    report(FINDINGS(plane), found);
#endif
    inverse_plane(&conv, &pair, plane, roots);
    mark_outputs(conv, pair, sources, plane);
    SYNC();
  }
}
#endif
