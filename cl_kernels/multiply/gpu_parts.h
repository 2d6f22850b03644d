// A small output leaves most of a GPU idle, so PARTS work-groups may each take a part of the depth.
// They write `matrices->partial`, as [group][part] and then vectors, which run across channels if
// ACROSS_CHANNELS and otherwise across rows. `add_parts` adds those in a fixed order; one of its
// work-items finishes one vector.
//
// The including file provides `store_output` and `recompute_result`.

#define FAST_VECTORS_OF(rows) CEIL_DIV(ACROSS_CHANNELS ? COUT : (rows), VEC)
#define PART_VECTORS(rows) (FAST_VECTORS_OF(rows) * (ACROSS_CHANNELS ? (rows) : COUT))

INLINE void store_result(const Conv* conv, const Matrices* matrices, const int slice, const int row,
                         const int c, const sumV sums) {
  const int rows = matrices->rows;
  const int place =
      (ACROSS_CHANNELS ? row : c) * FAST_VECTORS_OF(rows) + (ACROSS_CHANNELS ? c : row) / VEC;
  if (PARTS == 1)
    store_output(conv, matrices, slice, row, c, sums);
  else
    matrices->partial[slice * PART_VECTORS(rows) + place] = sums;
}

#if PARTS > 1
kernel void add_parts(CONV_PARAMETERS MULTIPLY_PARAMETERS) {
  const Conv conv = BIND_CONV;
  const Matrices matrices = BIND_MATRICES;
  const uint vectors = PART_VECTORS(matrices.rows), across = FAST_VECTORS_OF(matrices.rows);
  const uint id = get_global_id(0), group = id / vectors, place = id % vectors;
  if (group >= GROUPS) return;
  sumV total = 0;
  UNROLL
  for (int part = 0; part < PARTS; ++part)
    total += partial[(group * PARTS + part) * vectors + place];
  const int slow = place / across, fast = place % across * VEC;
  store_output(&conv, &matrices, group, ACROSS_CHANNELS ? slow : fast,
               ACROSS_CHANNELS ? fast : slow, total);
#if defined(FORMAT) && SRC_TYPE == F32
  // See `repair` in nvidia/fragments.h.
  bool unsure = false;
  if (!all(fabs(total) < 0.5f * UNSURE_SUM)) {
    ROLLED
    for (int part = 0; part < PARTS; ++part)
      unsure |= any(partial[(group * PARTS + part) * vectors + place] == UNSURE_SUM);
  }
  if (unsure)
    for (int c = fast; c < min(fast + VEC, COUT); ++c)
      recompute_result(&conv, &matrices, group, slow, c);
#endif
}
#endif
