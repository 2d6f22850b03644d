// A stage of a separable filter: a pass along y, then one along x. Either may be absent.
//
// src: [images][y.size][x.size][channels]. dst: [images][dst_rows][dst_width]. Each starts at its
// offset, which counts elements.
// Along an axis, with t = i * down + phase, output i is the sum over k of weight [k][t % up] times
// input t / up - before + k. A stage with two passes does not resample, and its borders repeat
// values or are constant.

#include "arrays/loads.h"

// The borders that compute their values. ODD is ANTIREFLECT in the input's own type.
enum { ANTISYMMETRIC = CIRCULAR + 1, ANTIREFLECT, ODD, SMOOTH, LINE };

// How a pass adds. SPARSE leaves out weights of zero, and MEAN has no weights. The last three give
// the bits of SciPy's loops, which add mirrored inputs first where the weights allow it.
enum { ANY_ORDER, SPARSE, MEAN, LAST_TAP_FIRST, EVEN_PAIRS, ODD_PAIRS };

// What is done with a sum before it is stored, in this order and in the type of dst.
enum { SQUARES = 1, ADDS = 2, TAKES_ROOT = 4 };

typedef struct {
  real fill;  // the value of a CONSTANT border
  int taps;   // 0 if there is no such pass
  int size, outputs, before, border, summation, up, down, phase;
  int weights;  // where its own start
} Pass;

typedef struct {
  long src_offset, dst_offset;
  Pass y, x;
  int images, channels, dst_rows, dst_width;
  int src_type, dst_type, middle_type;  // the last is what the first of two passes rounds to
  int combination;
} Stage;

INLINE int item_bytes(const int type) {
  return type == TYPE_F32 ? 4 : type == TYPE_F64 ? 8 : 1 << (type - TYPE_U8) / 2;
}

INLINE global const uchar* src_row(const Stage* s, global const uchar* src, const long image,
                                   const int y) {
  const long row = image * s->y.size + y;
  return src + (s->src_offset + row * s->x.size * s->channels) * item_bytes(s->src_type);
}

INLINE global uchar* dst_at(const Stage* s, global uchar* dst, const long image, const int y,
                            const int x) {
  const long row = image * s->dst_rows + y;
  return dst + (s->dst_offset + row * s->dst_width + x) * item_bytes(s->dst_type);
}

// The first input of an output's window.
INLINE int window_start(const Pass* pass, const long output) {
  const long t = output * pass->down + pass->phase;
  return (pass->up == 1 ? t : t / pass->up) - pass->before;
}

// The values that an array of some type would give back. Integers are truncated, and wrap.
INLINE realV as_stored(const realV value, const int type) {
  if (type == REAL_TYPE) return value;
  if (type == TYPE_F32) return CONVERT(REAL, CONVERT(float, value));
  if (type == TYPE_U32) return CONVERT(REAL, CONVERT(long, value) & 0xffffffffL);
  if (type > TYPE_U32) return trunc(value);
  const int range = type < TYPE_U16 ? 0x100 : 0x10000;
  const int least = type == TYPE_S8 || type == TYPE_S16 ? -range / 2 : 0;
  return CONVERT(REAL, ((CONVERT(int, value) - least) & (range - 1)) + least);
}

// The same for what integer arithmetic gives, which in the widest types wraps too. The value must
// be less than the type's whole range outside it.
INLINE realV wrapped(const realV value, const int type) {
  if (type <= TYPE_U32) return as_stored(value, type);
  const real range = type == TYPE_S32 ? 0x1p32f : 0x1p64f;
  const real least = type == TYPE_U64 ? 0.0f : -0.5f * range;
  return value < least ? value + range : value > least + range - 1.0f ? value - range : value;
}

// A window's mean. Only a float may be off by a rounding, so that a constant stays as it is.
INLINE realV mean_of(const realV sum, const Pass* pass, const int dst_type) {
  return dst_type == TYPE_F32 ? sum * ((real)1.0f / pass->taps) : sum / (real)pass->taps;
}

// A sum's `combination` with what dst holds, for one type of float.
#define DEFINE_COMBINED(name, type)                                         \
  INLINE type name(const int combination, type value, const type earlier) { \
    if (combination & SQUARES) value *= value;                              \
    if (combination & ADDS) value += earlier;                               \
    return combination & TAKES_ROOT ? sqrt(value) : value;                  \
  }
DEFINE_COMBINED(combined_floats, floatV)
DEFINE_COMBINED(combined_reals, realV)

INLINE realV combined(const Stage* s, const realV sum, const realV earlier) {
  const int type = s->dst_type;
  if (type == REAL_TYPE) return combined_reals(s->combination, sum, earlier);
  if (type == TYPE_F32)
    return CONVERT(REAL,
                   combined_floats(s->combination, CONVERT(float, sum), CONVERT(float, earlier)));
  // An unsigned integer is squared as a signed one, which wraps to the same and stays in range.
  realV value = as_stored(sum, type + (type == TYPE_U16 || type == TYPE_U32));
  if (s->combination & SQUARES) value = as_stored(value * value, type);
  if (s->combination & ADDS) value = as_stored(value + earlier, type);
  if (!(s->combination & TAKES_ROOT)) return value;
  return sqrt(value < 0.0f ? (realV)0.0f : value);  // only a narrow integer wraps below zero
}

// Calls WRITE(the type in memory, the type through which a real gets there).
#define SWITCH_ON_TARGET(type, WRITE) \
  if (type == TYPE_F32) {             \
    WRITE(float, float);              \
  } else if (type == TYPE_F64) {      \
    WRITE(REAL, REAL);                \
  } else if (type < TYPE_U16) {       \
    WRITE(uchar, int);                \
  } else if (type < TYPE_U32) {       \
    WRITE(ushort, int);               \
  } else if (type == TYPE_S32) {      \
    WRITE(int, int);                  \
  } else if (type == TYPE_U32) {      \
    WRITE(uint, long);                \
  } else {                            \
    WRITE(long, long);                \
  }

INLINE void store_one(global uchar* dst, const int type, const long index, const real value){
#define WRITE_ONE(stored, through) ((global stored*)dst)[index] = (through)value
    SWITCH_ON_TARGET(type, WRITE_ONE)}

INLINE int floor_div(const int a, const int b) {
  return (a - (a < 0 ? b - 1 : 0)) / b;
}

// The value at any place of a line whose elements lie `step` apart, with its border.
INLINE real extended(const Pass* pass, global const uchar* line, const int type, const long step,
                     const int i) {
#define AT_PLACE(place) load_one(line + (place) * step * item_bytes(type), type, 0)
  const int size = pass->size, border = pass->border;
  const int repeats = border <= CIRCULAR        ? border
                      : border == ANTISYMMETRIC ? SYMMETRIC
                      : border >= SMOOTH        ? REPLICATE
                                                : REFLECT;
  const int place = bordered(i, size, repeats);
  if (place < 0) return pass->fill;
  const real value = AT_PLACE(place);
  if (border <= CIRCULAR || place == i) return value;
  if (border == ANTISYMMETRIC) return floor_div(i, size) & 1 ? -value : value;
  const int end = i < 0 ? 0 : size - 1, beyond = abs(i - end);
  const real near = AT_PLACE(end);
  const real other = AT_PLACE(border == SMOOTH ? end + (i < 0 ? 1 : -1) : size - 1 - end);
  if (border == SMOOTH) return near + beyond * (near - other);
  if (border == LINE) return near + beyond * ((near - other) / (size - 1));
  // Each reflection about an end moves the copy on by the difference between the ends.
  const int turns = (beyond - 1) / (size - 1);
  const real pivot = turns ? near + turns * (near - other) : near;
  const realV image = turns & 1 ? pivot + (value - other) : pivot - (value - near);
  const realV result = border == ODD ? wrapped(image, type) : image;
  return *(const real*)&result;  // its lanes are all the same
}

// A sum in one of the orders that are SciPy's. It needs FP_CONTRACT OFF. EACH repeats a statement.
#define SUM_AS_SCIPY(pass, EACH, sum, INPUT, WEIGHT)                      \
  {                                                                       \
    const int last = (pass)->taps - 1;                                    \
    const bool paired = (pass)->summation != LAST_TAP_FIRST;              \
    const int first = paired ? last / 2 : last;                           \
    const real sign = (pass)->summation == ODD_PAIRS ? -1.0f : 1.0f;      \
    EACH sum = INPUT(first) * WEIGHT(first);                              \
    ROLLED                                                                \
    for (int k = 0; k < first; ++k) {                                     \
      if (paired) {                                                       \
        EACH sum = sum + (INPUT(k) + sign * INPUT(last - k)) * WEIGHT(k); \
      } else {                                                            \
        EACH sum = sum + INPUT(k) * WEIGHT(k);                            \
      }                                                                   \
    }                                                                     \
  }
