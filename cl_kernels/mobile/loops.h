// Loops and addresses that stay cheap in Mesa's compilers, which ignore UNROLL and ROLLED.

#include "common/conv.h"

// Repeats a statement for `i` from 0 to `count - 1`, which is at most 8. Mesa leaves a loop with a
// long body rolled, and the arrays that it indexes in memory.
#define ONCE(i, value, count, statement) \
  if (value < (count)) {                 \
    const int i = value;                 \
    statement;                           \
  }
#define TWICE(i, first, count, statement) \
  ONCE(i, first, count, statement) ONCE(i, first + 1, count, statement)
#define FOUR_TIMES(i, statement) TWICE(i, 0, 4, statement) TWICE(i, 2, 4, statement)
#define REPEAT(i, count, statement) \
  TWICE(i, 0, count, statement)     \
  TWICE(i, 2, count, statement) TWICE(i, 4, count, statement) TWICE(i, 6, count, statement)

// A constant that Mesa cannot see. It unrolls a short loop of a known count. It also folds no
// offset into a load, and spends three instructions on each constant one, where a variable step
// takes one.
#define OPAQUE(conv, number) ((number) + (MESA ? (uint)(conv)->layer.batch >> 31 : 0))

// Moves a pointer by some bytes. Mesa would add a pointer's steps up, and start afresh each time.
#if MESA
#define ADVANCE(type, pointer, bytes) ((pointer) = (global type*)((ulong)(pointer) + (bytes)))
#else
#define ADVANCE(type, pointer, bytes) \
  ((pointer) = (global type*)((global const char*)(pointer) + (bytes)))
#endif
