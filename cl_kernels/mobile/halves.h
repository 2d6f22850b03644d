// Sums of halves have little range. This part of mobile/tiles.h adds a row again in floats if it
// overflowed, or is so small that rounding to subnormal halves may have mattered. Each such
// rounding is at most 2^-25, so a row that reaches 2^-14 for each product has lost under 2^-11 of
// itself. The packed weights are scaled up, which makes such rows rare.

INLINE bool is_unsure(const Conv* conv, const float4 sums) {
  const float2 pairs = fmax(fabs(sums.lo), fabs(sums.hi));
  return saw_non_finite(sums) || fmax(pairs.x, pairs.y) < 0x1p-14f * (RUNS * RUN_LENGTH);
}

// Row `k` of the weights of four filters, unscaled. A large weight has overflowed in the panel.
INLINE float4 float_weights(const Conv* conv, const int slice, const int first,
                            global const uint4* right, const uint k) {
#ifdef TRANSFORMED_OPERANDS  // the output transform recomputes what is not finite
  return vload_half4(k % 2, (global const half*)(right + k / 2 * SLOTS)) * (1.0f / HALF_SCALE);
#else
  if (k >= DEPTH) return 0.0f;
  float lanes[4];
  const int filter = slice * COUT + first, last = slice * COUT + COUT - 1;
  FOUR_TIMES(j, lanes[j] = load_weight(conv, min(filter + j, last), k % CIN, k / CIN))
  return vload4(0, lanes);
#endif
}

// Each row is judged alone, since the rows of a tile may belong to different images.
INLINE void settle_halves(const Conv* conv, const Matrices* matrices, const Tile at,
                          const int slice, const int first, global const uint4* right,
                          float4* totals) {
  int unsure = 0;
  FOUR_TIMES(i, unsure |= is_unsure(conv, totals[i]) << i)
  FOUR_TIMES(i, totals[i] = unsure >> i & 1 ? 0.0f : totals[i] * (1.0f / HALF_SCALE))
  if (!unsure) return;
  ROLLED
  for (uint run = 0; run < (RUNS > 1 ? OPAQUE(conv, RUNS) : 1); ++run) {
    Rows rows = rows_at(conv, matrices, at, run);
    ROLLED
    for (int k = 0; k < RUN_LENGTH; ++k) {
      const float4 weights = float_weights(conv, slice, first, right, run * RUN_LENGTH + k);
      FOUR_TIMES(i, const float value = load_real(row_of(&rows, i)); pass_row(conv, &rows, i, 1);
                 if (unsure >> i & 1) totals[i] += value * weights)
    }
  }
}
