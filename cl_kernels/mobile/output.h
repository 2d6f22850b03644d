// Stores a tile of mobile/tiles.h whose rows are neighbouring pixels of the output.

#include "common/store.h"
#include "mobile/loops.h"

// Mesa does not see that a count of ANY_CHANNELS is whole vectors.
#ifdef ANY_CHANNELS
#define FILTER_RUN VEC
#else
#define FILTER_RUN COUT
#endif

// Stores rows `first` to `last - 1`, for a group's filters from `c` on. `index` is that of the
// group's first filter in row 0.
INLINE void store_rows(const Conv* conv, const int index, const int group, const int c,
                       const int first, const int last, const sumV* sums) {
  const Channels channels = channels_from(conv, group * COUT + c);
  const int start = index + c * dst_channel_step(conv);
  FOUR_TIMES(
      i, if (i >= first && i < last) store_channels(
             conv, start + i * DST_X_STEP, finish(conv, sums[i], channels), COUT - c, FILTER_RUN))
}
