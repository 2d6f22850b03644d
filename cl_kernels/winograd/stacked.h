// A volume's kernel is transformed plane by plane, and its planes are summed as channels are. So
// the multiply's depth is STACKED channels: PLANE_CIN for each plane, of which the first CIN exist.

#include "common/conv.h"

#define PLANE_TAPS (KH * KW)
#define STACKED (KD * PLANE_CIN)

INLINE real stacked_weight(const Conv* conv, const int filter, const uint k, const int tap) {
  const uint plane = KD > 1 ? k / PLANE_CIN : 0, c = k - plane * PLANE_CIN;
  return c < CIN && plane < KD ? load_weight(conv, filter, c, plane * PLANE_TAPS + tap) : 0.0f;
}
