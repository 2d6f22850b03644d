// Lowering a block of windows to words in private memory: [pixel][KC] for NHWC, and [KC][pixel] for
// NCHW. A window is cut into runs of RUN_TAPS taps, each padded to whole words. Each copy may
// overhang by a vector; the next one, or the pitch, takes the excess.

#include "dots/words.h"

#define RUN (RUN_TAPS * CIN)
#define RUN_WORDS CEIL_DIV(RUN, PER_WORD)
#define STEPS (TAPS / RUN_TAPS * RUN_WORDS)
// An odd number of vectors, so that rows do not crowd into a few cache sets.
#define PITCH ((CEIL_DIV(NHWC ? KC : BLOCK_ROWS, VEC) + 1 | 1) * VEC)

// The steps of a chunk that a tile repeats; see dots/capped.h.
typedef struct {
  int count;
  ushort steps[KC + VEC];
} Repeats;

typedef struct {
  uintV staged[(NHWC ? BLOCK_ROWS : KC) * PITCH / VEC];
#if CAPPED
  uintV excess[BLOCK_ROWS * PITCH / VEC];
  Repeats repeats[BLOCK_TILES];
#endif
  Window windows[NHWC ? BLOCK_ROWS : 1];
  uint row_sums[ROUND_UP(BLOCK_ROWS, VEC)];  // what dots/multiply.cl sums for each row
  int first, group, pixels;
  bool flat;  // whether output and input line up pixel for pixel
} Operand;

INLINE void begin_block(const Conv* conv, Operand* operand, const int group, const int first,
                        const int pixels) {
  const LayerArguments* layer = &conv->layer;
  operand->first = first;
  operand->group = group;
  operand->pixels = pixels;
  operand->flat = TAPS * SD * SH * SW == 1 && layer->out_planes == layer->planes &&
                  layer->out_height == layer->height && layer->out_width == layer->width &&
                  !(layer->pad_front | layer->pad_top | layer->pad_left);
  if (!NHWC || operand->flat) return;
  Pixel at = output_pixel(conv, first);
  for (int row = 0; row < pixels; ++row) {
    operand->windows[row] = window_of(conv, at, group * CIN);
    step_pixel(&at, 1, layer->out_height, layer->out_width);
  }
}

#if NHWC
#define STAGED(row, k) ((row) * PITCH + (k))

// The words that are copied at a time. A store that overhangs a short run may straddle two lines.
#if VEC == 16 && RUN_WORDS <= 4
#define COPIED 4
#elif VEC == 16 && RUN_WORDS <= 8
#define COPIED 8
#else
#define COPIED VEC
#endif
#define OF_COPY(type) type __attribute__((ext_vector_type(PER_WORD * COPIED)))
typedef JOIN(uint, COPIED) wordsV;
typedef OF_COPY(RAW) __attribute__((aligned(1))) rawV;
#if OF_BYTES
typedef uchar element_t;
#else
typedef ushort element_t;
#endif
typedef OF_COPY(element_t) elementV;

// Words `from` to `to - 1` of a run that lies whole at `run`, with a vector to spare after it.
INLINE void copy_run(uint* staged, global const RAW* run, const int from, const int to,
                     const uint padding) {
  for (long k = from; k < to; k += COPIED) {
    const elementV elements =
        __builtin_convertvector(*(global const rawV*)(run + k * PER_WORD), elementV);
    wordsV words = __builtin_astype(elements, wordsV) ^ SIGN_FLIP * EACH_ELEMENT;
    if (RUN % PER_WORD) {
      const uint spare = ~0u << RUN % PER_WORD * ELEMENT_BITS;
      words = bitselect(words, (wordsV)padding,
                        JOIN(LANES_, COPIED) == RUN_WORDS - 1 - (int)k ? (wordsV)spare : 0);
    }
    JOIN(vstore, COPIED)(words, 0, staged + k);
  }
}

// The same for any run, whose first tap is `tap`.
SELDOM void gather_run(const Conv conv, uint* staged, const Window window, const int tap,
                       const int from, const int to) {
  element_t* elements = (element_t*)staged;
  ROLLED
  for (uint e = from * PER_WORD; e < to * PER_WORD;) {
    int index;
    const bool exists = e < RUN && locate_tap(&conv, window, tap + e / CIN, e % CIN, &index);
    ROLLED
    for (const uint end = min(e / CIN * CIN + CIN, (uint)to * PER_WORD); e < end; ++e)
      elements[e] = exists ? *raw_at(&conv, index++) ^ SIGN_FLIP : padding_element(&conv);
  }
}

// Words `from` to `to - 1` of any run. A run from `last_index` on has no vector to spare after it.
INLINE void stage_run(const Conv* conv, uint* staged, const Window window, const int run,
                      const int from, const int to, const int last_index) {
  const uint padding = padding_element(conv) * EACH_ELEMENT;
  int index;
  const bool exists = locate_tap(conv, window, run * RUN_TAPS, 0, &index);
  const bool whole =
      RUN_TAPS == 1 || (window.left >= 0 && window.left <= conv->layer.width - RUN_TAPS);
  if (whole && exists && index <= last_index)
    copy_run(staged, raw_at(conv, index), from, to, padding);
  else if (whole && !exists)
    for (long k = from; k < to; k += VEC) STORE((uintV)padding, staged + k);
  else
    gather_run(*conv, staged, window, run * RUN_TAPS, from, to);
}

// Stages a chunk of whole runs pixel by pixel, as finding each run takes longer than copying it.
// Only a window that touches the padding or the end of the input needs that.
#define RUNS_IN_ROW (KW / RUN_TAPS)
#define CHUNK_RUNS (KC >= STEPS ? STEPS / RUN_WORDS : KC / RUN_WORDS)
INLINE void stage_windows(const Conv* conv, Operand* operand, const int first, const int count,
                          const int last_index) {
  const uint padding = padding_element(conv) * EACH_ELEMENT;
  const int width = conv->layer.width, height = conv->layer.height;
  const long row_step = (long)DH * width * SRC_X_STEP, run_step = (long)DW * SRC_X_STEP;
  long offsets[CHUNK_RUNS + 1];
  UNROLL
  for (int i = 0; i < CHUNK_RUNS; ++i)
    offsets[i] = (first + i) / RUNS_IN_ROW * row_step + (first + i) % RUNS_IN_ROW * run_step;
  const long last_start = last_index - (KH - 1) * row_step - (RUNS_IN_ROW - 1) * run_step;
  for (long row = 0; row < operand->pixels; ++row) {
    const Window window = operand->windows[row];
    uint* staged = (uint*)operand->staged + row * PITCH;
    if (window.left >= 0 && window.left < width - (KW - 1) * DW && window.top >= 0 &&
        window.top < height - (KH - 1) * DH && window.index <= last_start) {
      UNROLL
      for (int i = 0; i < CHUNK_RUNS; ++i)
        if (i < count)
          copy_run(staged + i * RUN_WORDS, raw_at(conv, window.index + offsets[i]), 0, RUN_WORDS,
                   padding);
      continue;
    }
    ROLLED
    for (int i = 0; i < count; ++i)
      stage_run(conv, staged + i * RUN_WORDS, window, first + i, 0, RUN_WORDS, last_index);
  }
}

INLINE void stage(const Conv* conv, Operand* operand, const int k0, const int depth) {
  const uint padding = padding_element(conv) * EACH_ELEMENT;
  const int last_index = src_size(conv) - (RUN_WORDS + VEC) * PER_WORD, pixels = operand->pixels;
  if (TAPS > 1 && (KC >= STEPS || KC % RUN_WORDS == 0) && CHUNK_RUNS <= 32 && !VOLUME && !BORDER) {
    stage_windows(conv, operand, k0 / RUN_WORDS, depth / RUN_WORDS, last_index);
    return;
  }
  for (int run = k0 / RUN_WORDS; run * RUN_WORDS < k0 + depth; ++run) {
    const int start = run * RUN_WORDS - k0, from = KC % RUN_WORDS ? max(-start, 0) : 0;
    const int to = KC % RUN_WORDS ? min(depth - start, RUN_WORDS) : RUN_WORDS;
    uint* staged = (uint*)operand->staged + start;
    int row = 0;
    if (TAPS == 1 && operand->flat) {
      int index = operand->first * SRC_X_STEP + operand->group * CIN;
      for (; row < pixels && index <= last_index; ++row, index += SRC_X_STEP)
        copy_run(staged + row * PITCH, raw_at(conv, index), from, to, padding);
      for (int rest = row; rest < pixels; ++rest)
        operand->windows[rest] =
            window_of(conv, output_pixel(conv, operand->first + rest), operand->group * CIN);
    }
    for (; row < pixels; ++row)
      stage_run(conv, staged + row * PITCH, operand->windows[row], run, from, to, last_index);
  }
}

#else
#define STAGED(row, k) ((k) * PITCH + (row))

// The word of channels from `c` on, for VEC columns of the row at `start`, however they lie.
// A flat image is one row, of which `flat_count` columns are wanted.
OUTLINED uintV gather_word(const Conv conv, const int start, const int x, const int c,
                           const int flat_count) {
  uintV word = 0;
  ROLLED
  for (int i = 0; i < PER_WORD; ++i) {
    const int row = start + (c + i) * src_channel_step(&conv);
    realV values = 0.0f;
    if (c + i < CIN)
      values = flat_count ? gather_lanes(&conv, row + x, 1, 0, flat_count)
                          : load_columns(&conv, row, x, SW);
    word |= as_elements(&conv, values) << i * ELEMENT_BITS;
  }
  return word;
}

// The same where whole vectors can be read, with anything in the lanes that are padding.
INLINE uintV load_word(const Conv* conv, const long index, const int c) {
  uintV word = 0;
  UNROLL
  for (int i = 0; i < PER_WORD; ++i) {
    uintV line = padding_element(conv);
    if (CIN % PER_WORD == 0 || c + i < CIN) {
      global const RAW* from = raw_at(conv, index + (c + i) * (long)src_channel_step(conv));
      line = load_elements(from);
      if (SW == 2) line = (uintV)(line.even, load_elements(from + VEC).even);
    }
    word |= line << i * ELEMENT_BITS;
  }
  return word;
}

INLINE void stage(const Conv* conv, Operand* operand, const int k0, const int depth) {
  const LayerArguments* layer = &conv->layer;
  const bool flat = TAPS == 1 && operand->flat;
  const int step = src_channel_step(conv), pixels = operand->pixels;
  const int height = flat ? 1 : layer->out_height, width = flat ? step : layer->out_width;
  const Pixel first = pixel_at(operand->first, height, width);
  const uintV padding = padding_element(conv) * EACH_ELEMENT;
  for (int k = k0, words; k < k0 + depth; k += words) {
    const int tap = k / RUN_WORDS, c = k % RUN_WORDS * PER_WORD;
    words = min(RUN_WORDS - k % RUN_WORDS, k0 + depth - k);
    Pixel at = first;
    for (int row = 0, count; row < pixels; row += count, step_pixel(&at, count, height, width)) {
      count = min(min(VEC, pixels - row), width - at.x);
      const int z = flat ? 0 : window_front(conv, at.n) + planes_to_row(tap / KW);
      const int y = window_top(conv, at.y) + rows_to_row(tap / KW);
      const int x = window_left(conv, at.x) + columns_to_tap(tap);
      const int start = src_index(conv, flat ? at.n : image_of(conv, at.n), operand->group * CIN,
                                  src_row(conv, z, y), 0);
      const int columns = flat ? step : layer->width;
      const intV inside = REINTERPRET(uint, x + LANES * SW) < (uint)columns;
      const bool exists = flat || has_row(conv, z, y);
      const bool plain = SW <= 2 && !(BORDER && (x < 0 || x + (count - 1) * SW >= columns));
      uint* staged = (uint*)operand->staged + STAGED(row, k - k0);
      for (int i = 0; i < words; ++i) {
        const int own = c + i * PER_WORD;
        const long index = (long)start + x, lowest = index + (long)own * step;
        const long highest = index + (long)min(own + PER_WORD - 1, CIN - 1) * step;
        uintV word = padding;
        if (exists && plain && lowest >= 0 && highest <= src_size(conv) - SW * VEC)
          word = inside ? load_word(conv, index, own) : padding;
        else if (exists)
          word = gather_word(*conv, start, x, own, flat ? count : 0);
        STORE(word, staged + i * PITCH);
      }
    }
  }
}
#endif
