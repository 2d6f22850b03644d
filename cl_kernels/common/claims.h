// How a CPU's work-items help each other, as cores differ in speed and start at different times.
//
// Each has its share of the work, cut into at most `cut_pieces` along the dimension `cut_axis`. It
// claims them from the front, and then its neighbours' from the back. Nobody waits, and a result
// must not depend on where a claim ends.
//
// claims: a `Tally` for each work-item, at first all zeros. Launches that use one buffer must have
// as many work-items, and run one after another.

#include "common/vector.h"

#if CPU
#define CLAIM_PARAMETERS , global Tally *claims, const int cut_axis, const int cut_pieces
#ifndef MOST_HELPED
#define MOST_HELPED 7
#endif

// Launches take turns with two counts, so that each can clear the next one's. A count has the
// pieces claimed from the front in its low half, and those from the back in its high half.
typedef struct {
  uint side, claimed[2], apart[29];
} Tally;

typedef struct {
  global Tally* tallies;
  int axis;
  uint most, side, turn, left;
  Share along[3];  // what was last claimed
} Work;

// The work-item's number in the launch.
INLINE uint own_slot(void) {
  return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) +
         get_group_id(0);
}

INLINE Work begin_work(global Tally* tallies, const int axis, const uint most) {
  global Tally* own = tallies + own_slot();
  const Work work = {tallies, axis, most, own->side, 0, most};
  own->side = !work.side;
  own->claimed[!work.side] = 0;
  return work;
}

// Claims a third of what seems to be left: few claims, and small ones where two work-items meet.
INLINE bool claim(Work* work, const int count0, const int count1, const int count2) {
  const uint size0 = get_global_size(0), size1 = get_global_size(1), size2 = get_global_size(2);
  const uint items = size0 * size1 * size2, first = get_global_id(0) - get_group_id(0);
  for (; work->turn < min(items, 1u + MOST_HELPED); ++work->turn, work->left = 1) {
    const uint owner = (own_slot() + work->turn) % items;
    work->along[0] = part_of((Share){0, count0}, first + owner % size0, size0 * SLICES);
    work->along[1] = part_of((Share){0, count1}, owner / size0 % size1, size1);
    work->along[2] = part_of((Share){0, count2}, owner / size0 / size1, size2);
    // Oclgrind cannot run what is left of `begin_work` if a variable indexes `along`.
    Share whole = work->along[0];
    UNROLL
    for (int axis = 1; axis < 3; ++axis)
      if (axis == work->axis) whole = work->along[axis];
    const uint pieces = min(work->most, (uint)(whole.end - whole.begin));
    const uint wanted = CEIL_DIV(min(work->left, pieces), 3);
    if (!wanted) continue;
    const uint before =
        atomic_add(work->tallies[owner].claimed + work->side, work->turn ? wanted << 16 : wanted);
    const uint front = before & 0xffff, back = before >> 16;
    if (front + back >= pieces) continue;
    const uint taken = min(wanted, pieces - front - back);
    const uint begin = work->turn ? pieces - back - taken : front;
    work->left = pieces - front - back - taken;
    const Share claimed = {part_of(whole, begin, pieces).begin,
                           part_of(whole, begin + taken - 1, pieces).end};
    UNROLL
    for (int axis = 0; axis < 3; ++axis)
      if (axis == work->axis) work->along[axis] = claimed;
    return true;
  }
  return false;
}

// `held` says which rows of which group a work-item has staged, or is -1. A claim of further panels
// often needs the same ones.
INLINE bool replaces(int3* held, const int group, const Share rows) {
  const int3 before = *held;
  *held = (int3)(group, rows.begin, rows.end);
  return any(*held != before);
}

// The counts are of the things that each dimension of the launch shares out.
#define FOR_EACH_CLAIM(work, count0, count1, count2) \
  for (Work work = begin_work(claims, cut_axis, cut_pieces); claim(&work, count0, count1, count2);)
#else
#define CLAIM_PARAMETERS
#endif
