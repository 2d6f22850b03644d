// FFT's sum over input channels: at each frequency, a complex matrix product of pairs by filters.
// A tile is MIX_PAIRS pairs by MIX_FILTERS filters at one element (VEC frequencies). A GPU's
// work-item computes one tile, and a CPU's a long stretch. The buffers: see fft/spectra.h.

#include "common/sums.h"
#include "common/claims.h"
#include "fft/spectra.h"

#define TILE (MIX_PAIRS * MIX_FILTERS)
#define PANELS CEIL_DIV(COUT, MIX_FILTERS)

KERNEL void mix_channels(CONV_PARAMETERS, global const Complex* restrict inputs,
                         global Complex* restrict products, const int pairs CLAIM_PARAMETERS) {
  const uint rows = CEIL_DIV(pairs, MIX_PAIRS);
  const int tiles = ELEMENTS * GROUPS * PANELS * rows;
#if CPU
  FOR_EACH_CLAIM(work, tiles, 1, 1) {
    const Share own = work.along[0];
#else
  {
    const Share own = {get_global_id(0), min((int)get_global_id(0) + 1, tiles)};
#endif
    for (uint tile = own.begin; tile < own.end; ++tile) {
      const uint first_pair = tile / SPECTRUM_RUN % rows * MIX_PAIRS,
                 rest = tile / SPECTRUM_RUN / rows;
      const uint first_filter = rest % PANELS * MIX_FILTERS, group = rest / PANELS % GROUPS;
      const uint element = rest / PANELS / GROUPS * SPECTRUM_RUN + tile % SPECTRUM_RUN;
      global const Complex *x[MIX_PAIRS], *w[MIX_FILTERS];
      UNROLL
      for (int i = 0; i < MIX_PAIRS; ++i) {
        const int input = min(first_pair + i, pairs - 1u) * SRC_CHANNELS + group * CIN;
        x[i] = inputs + spectrum_index(element, input, padded_count(pairs * SRC_CHANNELS));
      }
      UNROLL
      for (int j = 0; j < MIX_FILTERS; ++j) {
        const int filter = group * COUT + min(first_filter + j, COUT - 1u);
        w[j] =
            (global const Complex*)packed + spectrum_index(element, filter * CIN, FILTER_SPECTRA);
      }
      realV sums[2 * TILE], totals[2 * TILE];
      CLEAR(sums, 2 * TILE);
      CLEAR(totals, 2 * TILE);
      for (long c = 0; c < CIN; ++c) {
        if (2 * CIN > CHUNK && c % (CHUNK / 2) == 0) FLUSH(totals, sums, 2 * TILE)
        UNROLL
        for (int e = 0; e < TILE; ++e)
          add_product(sums + 2 * e, sums + 2 * e + 1, x[e / MIX_FILTERS][c * SPECTRUM_RUN],
                      w[e % MIX_FILTERS][c * SPECTRUM_RUN]);
      }
      UNROLL
      for (int e = 0; e < TILE; ++e) {
        const int pair = first_pair + e / MIX_FILTERS, filter = first_filter + e % MIX_FILTERS;
        if (pair >= pairs || filter >= COUT) continue;
        const int product = pair * DST_CHANNELS + group * COUT + filter;
        products[spectrum_index(element, product, padded_count(pairs * DST_CHANNELS))] =
            complex_of(totals[2 * e] + sums[2 * e], totals[2 * e + 1] + sums[2 * e + 1]);
      }
    }
  }
}
