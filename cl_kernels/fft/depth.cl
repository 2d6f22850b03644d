// The third axis of a volume's transform: across the FFT_D slots of a block, at each frequency of
// its planes. A work-group takes COLUMNS neighbouring elements, and a CPU's work-item one at a
// time.
//
// `forward_depth` works in place, on the filters with PACKING and otherwise on the inputs.
// `inverse_depth` multiplies the two, sums over the channels and transforms back. If ALONE, each
// channel has one filter: it then starts with the forward transform, and `products` is `inputs`.
//
// The pairs of blocks in hand are `first` to `first + pairs - 1`.
// lines: [FFT_D][COLUMNS]. roots: FFT_D roots of unity. The buffers: see fft/spectra.h.
// STAGES_D(X) calls X(radix, length) for each stage; the _BACK list is reversed.

#if CPU
#define PLANE_SPACE private
#endif

#include "common/sums.h"
#include "fft/spectra.h"

#define STAGE(radix, length)                                                                  \
  FOR_EACH_OWN(e, FFT_D / radix * COLUMNS)                                                    \
  butterfly(lines + e % COLUMNS, COLUMNS, e / COLUMNS, radix, length, FFT_D, roots, inverse); \
  SYNC();

INLINE void forward_lines(PLANE_SPACE Complex* lines, global const real2* roots) {
  const bool inverse = false;
  SYNC();
  STAGES_D(STAGE)
}

INLINE void inverse_lines(PLANE_SPACE Complex* lines, global const real2* roots) {
  const bool inverse = true;
  SYNC();
  STAGES_D_BACK(STAGE)
}

// Jobs follow the order of the buffers.
#define JOBS_IN_RUN (SPECTRUM_RUN / COLUMNS)
#if CPU
#define FOR_EACH_JOB(job, blocks)                      \
  const Share own = own_share(ELEMENTS * (blocks), 0); \
  for (uint job = own.begin; job < own.end; ++job)
#else
#define FOR_EACH_JOB(job, blocks) const uint job = group_index();
#endif

INLINE uint block_of(const uint job, const uint blocks) { return job / JOBS_IN_RUN % blocks; }
INLINE uint element_of(const uint job, const uint blocks) {
  return job / JOBS_IN_RUN / blocks * SPECTRUM_RUN + job % JOBS_IN_RUN * COLUMNS;
}

INLINE size_t start_of(const uint element, const size_t block, const size_t blocks) {
  return spectrum_index(element, block * FFT_D, blocks * FFT_D);
}
#define PLACE(e) ((e) / COLUMNS * SPECTRUM_RUN + (e) % COLUMNS)

// The jobs of a run walk down its columns, so each asks for its share of the next run, in order.
INLINE void prefetch_run(global const Complex* start, const uint job, const uint e) {
  const uint column = job % JOBS_IN_RUN;
  global const Complex* ahead = start - column + FFT_D * SPECTRUM_RUN + column * FFT_D + e;
  PREFETCH(&ahead->re);
  PREFETCH(&ahead->im);
}

#if !ALONE || PACKING
GROUP_KERNEL void forward_depth(CONV_PARAMETERS, global const real2* restrict roots,
                                global Complex* inputs, const int blocks) {
  PLANE_SPACE Complex lines[FFT_D * COLUMNS];
  FOR_EACH_JOB(job, blocks) {
    global Complex* start = (PACKING ? (global Complex*)packed : inputs) +
                            start_of(element_of(job, blocks), block_of(job, blocks), blocks);
    FOR_EACH_OWN(e, FFT_D * COLUMNS) {
      const uint slot = e / COLUMNS;
      const bool written = !PACKING || (slot % DD == 0 && slot / DD < KD);
      prefetch_run(start, job, e);
      lines[e] = complex_of(0.0f, 0.0f);
      if (written) lines[e] = start[PLACE(e)];
    }
    forward_lines(lines, roots);
    FOR_EACH_OWN(e, FFT_D * COLUMNS) start[PLACE(e)] = lines[e];
  }
}
#endif

#if !PACKING
GROUP_KERNEL void inverse_depth(CONV_PARAMETERS, global const real2* restrict roots,
                                global const Complex* inputs, global Complex* products,
                                const int step_d, const int first, const int pairs) {
  PLANE_SPACE Complex lines[FFT_D * COLUMNS];
  const uint blocks = pairs * DST_CHANNELS;
  FOR_EACH_JOB(job, blocks) {
    const uint element = element_of(job, blocks), block = block_of(job, blocks);
    const uint channel = block % DST_CHANNELS;
    const uint input = block / DST_CHANNELS * SRC_CHANNELS + channel / COUT * CIN;
    global const Complex* x = inputs + start_of(element, input, pairs * SRC_CHANNELS);
    global const Complex* w =
        (global const Complex*)packed + start_of(element, channel * CIN, DST_CHANNELS * CIN);
#if ALONE
    FOR_EACH_OWN(e, FFT_D * COLUMNS) {
      prefetch_run(x, job, e);
      lines[e] = x[PLACE(e)];
    }
    forward_lines(lines, roots);
    FOR_EACH_OWN(e, FFT_D * COLUMNS) {
      prefetch_run(w, job, e);
      lines[e] = times_conjugate(lines[e], w[PLACE(e)]);
    }
#else
    FOR_EACH_OWN(e, FFT_D * COLUMNS) {
      realV sums[2] = {0.0f, 0.0f}, totals[2] = {0.0f, 0.0f};
      for (size_t c = 0; c < CIN; ++c) {
        if (2 * CIN > CHUNK && c % (CHUNK / 2) == 0) FLUSH(totals, sums, 2)
        const size_t place = c * FFT_D * SPECTRUM_RUN + PLACE(e);
        add_product(sums, sums + 1, x[place], w[place]);
      }
      lines[e] = complex_of(totals[0] + sums[0], totals[1] + sums[1]);
    }
#endif
    inverse_lines(lines, roots);
    global Complex* to = products + start_of(element, block, blocks);
    FOR_EACH_OWN(e, step_d * COLUMNS) to[PLACE(e)] = lines[e];
  }
}
#endif
