// DIRECT on a GPU for NHWC with groups of few channels. A work-item keeps the filters of one vector
// of channels in registers, and walks down `rows` rows of TILE_W outputs. Each turn it reads SH
// rows of input, adds them to the LIVE rows of outputs that see them, and stores the oldest. The
// rows of the next AHEAD turns are on their way meanwhile.
//
// With one filter for each channel, the lanes are groups, and GROUPS is a multiple of VEC.
// Otherwise they are the CIN channels of one filter, and are added up at the end.
//
// packed: [tap][channel][filter]. DH is 1 unless KH is, and DEPTH is at most CHUNK.

#include "common/store.h"

#define GROUPED (CIN > 1 || COUT > 1)
#define VECTORS (SRC_CHANNELS / VEC)
#define ACROSS (GROUPED ? DST_CHANNELS : VECTORS)  // the work-items of a pixel
#define LIVE CEIL_DIV(KH, SH)
#define TURN_ROWS (SH < KH ? SH : KH)
#define PATCH_W ((TILE_W - 1) * SW + (KW - 1) * DW + 1)
#define TURN_PIXELS (TURN_ROWS * PATCH_W)
#define PIXEL_BYTES (VEC * (STORED_AS_REAL ? 4 : QUANTIZED ? 1 : 2))

// A vector as it lies in memory. Taking it apart any earlier would wait for its load.
#if PIXEL_BYTES == 16
typedef uint4 Stored;
#elif PIXEL_BYTES == 8
typedef uint2 Stored;
#elif PIXEL_BYTES == 4
typedef uint Stored;
#else
typedef srcV Stored;
#endif

INLINE Stored stored_zero(const Conv* conv) {
#if QUANTIZED
  return (Stored)((uchar)conv->layer.src_offset * 0x01010101u);
#else
  return 0;
#endif
}

INLINE realV as_reals(const Conv* conv, const Stored bits) {
#if QUANTIZED
  return CONVERT(float, REINTERPRET(SRC_STORAGE, bits)) - conv->layer.src_offset;
#else
  return widened(REINTERPRET(SRC_STORAGE, bits));
#endif
}

// The input that a strip sees: from `top` to before `bottom`, and from `left` on.
typedef struct {
  int n, c, top, bottom, left;
} Strip;

INLINE void fetch(const Conv* conv, const Strip strip, const int turn, Stored* pixels) {
  UNROLL
  for (int s = 0; s < TURN_ROWS; ++s) {
    const int y = strip.top + turn * SH + s;
    global const Stored* row =
        (global const Stored*)(conv->src + src_index(conv, strip.n, strip.c, y, 0)) +
        (long)strip.left * VECTORS;
    UNROLL
    for (int dx = 0; dx < PATCH_W; ++dx) {
      const bool exists = ((uint)y < strip.bottom) & column_inside(conv, strip.left + dx);
      pixels[s * PATCH_W + dx] = exists ? row[dx * VECTORS] : stored_zero(conv);
    }
  }
}

// Moves every row of sums up by one, and adds what it sees of this turn's `pixels`, if any.
INLINE void add_turn(realV* sums, const realV* filter, const realV* pixels, const bool any) {
  UNROLL
  for (int i = 0; i < LIVE; ++i) {
    UNROLL
    for (int j = 0; j < TILE_W; ++j) {
      realV sum = i + 1 < LIVE ? sums[(i + 1) * TILE_W + j] : 0.0f;
      UNROLL
      for (int s = 0; s < TURN_ROWS; ++s) {
        const int ky = (LIVE - 1 - i) * SH + s;
        UNROLL
        for (int kx = 0; kx < KW; ++kx)
          if (any && ky < KH) sum += pixels[s * PATCH_W + j * SW + kx * DW] * filter[ky * KW + kx];
      }
      sums[i * TILE_W + j] = sum;
    }
  }
}

// One tap's weights, from filter `f` on.
INLINE realV load_tap(global const real* packed, const int f, const int tap) {
  if (!GROUPED) return ((global const realV*)(packed + f))[tap * VECTORS];
  real lanes[VEC];
  UNROLL
  for (int i = 0; i < VEC; ++i) lanes[i] = packed[(tap * VEC + i) * DST_CHANNELS + f];
  return LOAD(lanes);
}

INLINE void store_pixel(const Conv* conv, const int index, const realV sums,
                        const Channels channels) {
#if GROUPED
  real lanes[VEC];
  STORE(sums, lanes);
  UNROLL
  for (int i = 1; i < VEC; ++i) lanes[0] += lanes[i];
  store_lanes(conv, index, finish(conv, TO_SUM((realV)lanes[0]), channels), 1, false);
#else
  store_channels(conv, index, finish(conv, TO_SUM(sums), channels), VEC, GROUPS);
#endif
}

kernel void convolve(CONV_PARAMETERS, const int rows) {
  const Conv conv = BIND_CONV;
  const uint id = get_global_id(0);
  const Pixel at =
      pixel_at(id / ACROSS, CEIL_DIV(layer.out_height, rows), CEIL_DIV(layer.out_width, TILE_W));
  if (at.n >= layer.batch) return;
  const int f = id % ACROSS * (GROUPED ? 1 : VEC), c = f / COUT * CIN;
  const int y = at.y * rows, x = at.x * TILE_W;
  const int height = min(rows, layer.out_height - y), turns = height + LIVE - 1;
  const int top = window_top(&conv, y);
  const Strip strip = {at.n, c, top, clamp(top + (height - 1) * SH + KH, 0, layer.height),
                       window_left(&conv, x)};
  const int first = clamp(-top / SH, 0, LIVE - 1);  // earlier turns see nothing and finish nothing

  Stored coming[AHEAD][TURN_PIXELS];
  UNROLL
  for (int a = 0; a < AHEAD; ++a) fetch(&conv, strip, first + a, coming[a]);
  realV filter[TAPS], sums[LIVE * TILE_W];
  UNROLL
  for (int tap = 0; tap < TAPS; ++tap) filter[tap] = load_tap((global const real*)packed, f, tap);
  CLEAR(sums, LIVE * TILE_W);
  const Channels channels = GROUPED ? channel_alone(&conv, f) : channels_from(&conv, f);

  ROLLED
  for (int lap = first; lap < turns; lap += AHEAD) {
    UNROLL
    for (int a = 0; a < AHEAD; ++a) {
      const int turn = lap + a;
      realV pixels[TURN_PIXELS];
      UNROLL
      for (int e = 0; e < TURN_PIXELS; ++e) pixels[e] = as_reals(&conv, coming[a][e]);
      fetch(&conv, strip, turn + AHEAD, coming[a]);
      // Only a tall kernel has enough turns below the image to pay for a branch.
      if (LIVE <= 3 || top + turn * SH < strip.bottom)
        add_turn(sums, filter, pixels, true);
      else
        add_turn(sums, filter, pixels, false);
      if (turn < LIVE - 1 || turn >= turns) continue;
      const int index = dst_index(&conv, at.n, f, y + turn - (LIVE - 1), x);
      UNROLL
      for (int j = 0; j < TILE_W; ++j)
        if (x + j < layer.out_width)
          store_pixel(&conv, index + j * DST_CHANNELS, sums[j], channels);
    }
  }
}
