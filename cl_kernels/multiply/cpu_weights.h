// Reading the caller's weights on a CPU, for a vector of filters at a time.
//
// No size is compiled in, so all layers share a program. Two tables say where things are, whatever
// the layout: a weight's index is its filter's start plus its row's source.
//
// filters: [vector][start, offset][VEC]. A filter that only pads a panel starts at -1.
// rows: (source, place) pairs, by rising source within a block. Padding has a source of -1.

#include "common/types.h"
// This works on the sumV that types.h defines.
#include "common/transpose.h"

// One work-item packs `block` rows of one panel of `width` filters.
#define PACKING_PARAMETERS                                                                  \
  global const src_t *restrict weights, global real *restrict packed,                       \
      global const int *restrict filters, global const int2 *restrict rows, const int size, \
      const int panels, const int width, const int depth, const int block, const int across
#define PACKING_KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(realV)))

typedef struct {
  int panel, block;
} Piece;

// Work-items follow the weights in memory: `across` the panels first, or down each.
INLINE Piece own_piece(const uint panels, const uint blocks, const bool across) {
  const uint id = get_global_id(0);
  const Piece piece = {across ? id % panels : id / blocks, across ? id / panels : id % blocks};
  return piece;
}

typedef struct {
  global const src_t* weights;
  global const int* starts;
  int size, last;  // the number of weights, and the highest start
  long ahead;      // how far on the weights are that will soon be read
  bool side_by_side;
  int first;  // the source that the window starts at
  sumV window[VEC];
} Reader;

#if QUANTIZED
#define load_weights(from) CONVERT(int, LOAD(from))
#define load_last(from) (*(from))
typedef int lane_t;
#else
#define load_weights(from) load_reals(from, false)
#define load_last load_real
typedef real lane_t;
#endif

INLINE void open_reader(Reader* reader, global const src_t* weights, const int size,
                        global const int* filters, const long vector) {
  reader->weights = weights;
  reader->size = size;
  reader->starts = filters + vector * 2 * VEC;
  reader->side_by_side =
      reader->starts[0] >= 0 && all(LOAD(reader->starts) - LANES == *reader->starts);
  reader->first = -VEC;
  reader->last = 0;
  ROLLED
  for (int i = 0; i < VEC; ++i) reader->last = max(reader->last, reader->starts[i]);
  const long step = (long)reader->starts[1] - reader->starts[0];
  reader->ahead = step < VEC * 4 ? step * VEC : 4 * VEC;
}

SELDOM void load_to_end(Reader* reader, const int source) {
  ROLLED
  for (int i = 0; i < VEC * VEC; ++i) {
    const long index = (long)max(reader->starts[i / VEC], 0) + source + i % VEC;
    ((lane_t*)reader->window)[i] = index < reader->size ? load_last(reader->weights + index) : 0;
  }
}

// A vector of each filter, transposed, gives this source and the next few.
OUTLINED void move_window(Reader* reader, const int source) {
  sumV window[VEC];
  if (reader->last + source <= reader->size - VEC) {
    UNROLL
    for (int i = 0; i < VEC; ++i) {
      global const src_t* from = reader->weights + source + max(reader->starts[i], 0);
      PREFETCH(from + reader->ahead);
      window[i] = load_weights(from);
    }
  } else {
    load_to_end(reader, source);
    UNROLL
    for (int i = 0; i < VEC; ++i) window[i] = reader->window[i];
  }
  interleave(window, VEC);
  UNROLL
  for (int i = 0; i < VEC; ++i) reader->window[i] = window[i];
  reader->first = source;
}

// The filters' weights at one source, less their offsets. Padding is zero.
INLINE realV read_weights(Reader* reader, const int source) {
  if (source < 0) return 0.0f;
  sumV value;
  if (reader->side_by_side) {
    global const src_t* from = reader->weights + *reader->starts + source;
    PREFETCH(from + 4 * VEC);
    value = load_weights(from);
  } else {
    if ((uint)source - reader->first >= VEC) move_window(reader, source);
    value = reader->window[source - reader->first];
  }
#if QUANTIZED
  value -= LOAD(reader->starts + VEC);
#endif
  return select((realV)0.0f, CONVERT(REAL, value), CONVERT(MASK, LOAD(reader->starts) >= 0));
}
