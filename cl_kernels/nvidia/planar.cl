// GEMM on Hopper's `wgmma` for a 1x1 kernel in NCHW, which reads the planes where they lie.
//
// The left operand of a stage is [channel][BM pixels]. It is copied GRAIN pixels at a time, which
// never span two images. Since it passes through registers, any pixel can stand in any row of a
// fragment. So each lane takes runs of VEC neighbouring pixels, and stores their outputs as
// vectors.

#define PLANAR
#define MULTIPLY_PARAMETERS
#define BIND_MATRICES {output_pixels(&conv)}

#include "common/store.h"

typedef struct {
  int rows;
} Matrices;

#include "nvidia/teams.h"

#define CHANNEL_BYTES (BM * ELEMENT_BYTES)
#define WORD_CHANNELS (4 / ELEMENT_BYTES)
#define RUNS (2 * M_TILES / VEC)
#define RUN_WORDS (VEC * ELEMENT_BYTES / 4)
#define GRAINS (BM / GRAIN)  // at most WARPGROUP
#define STEP_PARTS (STEPS > 1 ? PIECES / 2 : CEIL_DIV(CIN * ELEMENT_BYTES, 32))

// Four neighbouring lanes read the same pixels of four words of depth, each from other banks.
INLINE uint place_in_stage(const uint channel, const uint pixel) {
  return channel * CHANNEL_BYTES + (pixel * ELEMENT_BYTES ^ channel / WORD_CHANNELS % 4 * 32);
}

// A copier's grain in the first of its channels, and how many channels there are from that on. Past
// the last pixel there are none: small copies that all have one source take several times as long.
typedef struct {
  global const src_t* start;
  int channels;
} Row;

INLINE void find_rows(const Conv* conv, const Matrices* matrices, const Block block, const uint id,
                      const int copiers, Row* row) {
  const int pixel = block.first_row + id % GRAINS * GRAIN, c = id / GRAINS;
  const Pixel at = output_pixel(conv, min(pixel, matrices->rows - GRAIN));
  row->start = conv->src + window_of(conv, at, block.slice * CIN + c).index;
  row->channels = pixel < matrices->rows ? CIN - c : 0;
}

INLINE void copy_left(const Conv* conv, const Matrices* matrices, const Block block, const uint id,
                      const int copiers, const Row* row, const int step, const uint to) {
  const int apart = copiers / GRAINS, left = row->channels - step * STAGE_DEPTH;
  const size_t plane = (uint)src_channel_step(conv);
  global const src_t* from = row->start + step * STAGE_DEPTH * plane;
  UNROLL
  for (int c = 0; c < STEP_PARTS * 8 * WORD_CHANNELS; c += apart, from += apart * plane) {
    const uint own = to + place_in_stage(c + id / GRAINS, id % GRAINS * GRAIN);
    const bool exists = (CIN % STAGE_DEPTH ? c : 0) < left;
    if (GRAIN * ELEMENT_BYTES == 16) copy_async(own, from, exists);
    if (GRAIN * ELEMENT_BYTES == 8) copy_pair_async(own, from, exists);
    if (GRAIN * ELEMENT_BYTES == 4) copy_word_async(own, from, exists);
  }
}

// The first pixel, within a block, of one of this lane's runs.
INLINE uint run_start(const uint warp, const int run) {
  return warp * WARP_M + (run * 8 + (uint)get_local_id(0) % 32 / 4) * VEC;
}

// Where each run starts in a stage, in the first channel that this lane reads.
#define OWN_PLACES RUNS
INLINE uint own_place(const ConsumerWarp* consumer, const int run) {
  return place_in_stage((uint)get_local_id(0) % 4 * WORD_CHANNELS, run_start(consumer->warp, run));
}

INLINE void load_run(const uint from, uint* words) {
#if RUN_WORDS == 4
  __asm__ volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(from)
                   : "memory");
#elif RUN_WORDS == 2
  __asm__ volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                   : "=r"(words[0]), "=r"(words[1])
                   : "r"(from)
                   : "memory");
#else
  __asm__ volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(from) : "memory");
#endif
}

// One word of depth for each pixel of a run. Two channels of halves are interleaved.
INLINE void load_words(const uint from, uint* words) {
#if ELEMENT_BYTES == 4
  load_run(from, words);
#else
  uint even[RUN_WORDS], odd[RUN_WORDS];
  load_run(from, even);
  load_run(from + CHANNEL_BYTES, odd);
  UNROLL
  for (int i = 0; i < VEC; ++i)
    __asm__ volatile("prmt.b32 %0, %1, %2, %3;"
                     : "=r"(words[i])
                     : "r"(even[i / 2]), "r"(odd[i / 2]), "r"(i % 2 ? 0x7632 : 0x5410));
#endif
}

INLINE void load_part(uint4* left, const uint* runs, const int part) {
  uint words[2][2 * M_TILES];
  UNROLL
  for (int half_part = 0; half_part < 2; ++half_part) {
    UNROLL
    for (int run = 0; run < RUNS; ++run)
      load_words(runs[run] + (2 * part + half_part) * 4 * WORD_CHANNELS * CHANNEL_BYTES,
                 words[half_part] + run * VEC);
  }
  UNROLL
  for (int i = 0; i < M_TILES; ++i)
    left[i] = (uint4)(words[0][2 * i], words[0][2 * i + 1], words[1][2 * i], words[1][2 * i + 1]);
}

INLINE void store_block(const Conv* conv, const Matrices* matrices, const Sums* sums,
                        const Place place, const NormSums next, Held* held) {
  const Block block = place.block;
  const uint plane = pixels_per_output(conv), group = block.slice * COUT;
  const uint first = block.panel * BN + (uint)get_local_id(0) % 4 * OUT_VEC;
  UNROLL
  for (int run = 0; run < RUNS; ++run) {
    const uint row = block.first_row + run_start(place.warp, run);
    if (row >= matrices->rows) return;
    const uint start = (row / plane * DST_CHANNELS + group + first) * plane + row % plane;
    UNROLL
    for (int column = 0; column < 2 * N_TILES; ++column) {
      const int c = column / OUT_VEC * 4 * OUT_VEC + column % OUT_VEC;
      const uint own = COUT % BN ? min(first + c, COUT - 1u) : first + c;
      float lanes[VEC];
      UNROLL
      for (int r = run * VEC; r < (run + 1) * VEC; ++r)
        lanes[r % VEC] = sums->products[sum_number(r, column)];
      const sumV value = finish(conv, LOAD(lanes), channel_alone(conv, group + own));
      if (own == first + c) store_lanes(conv, start + c * plane, value, VEC, true);
    }
  }
}

#include "nvidia/warpgroup_tiles.h"
