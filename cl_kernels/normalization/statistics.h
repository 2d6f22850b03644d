// A norm's settings, and its table of [images][STATISTICS][channels] floats.

#include "common/vector.h"

#define MEAN 0
#define INVERSE_DEVIATION 1
#define SCALE 2
#define BIAS 3
#define STATISTICS 4

typedef struct {
  int group_channels;
  float epsilon, momentum, a, b;  // the last two are the activation's
} Norm;

typedef struct {
  floatV mean, scale, bias;
} Affine;

INLINE int statistic_at(const int channels, const int image, const int which, const int channel) {
  return (image * STATISTICS + which) * channels + channel;
}

// A vector of channels starts at a multiple of VEC, and so is aligned.
INLINE floatV statistic_of(global const float* statistics, const int channels, const int image,
                           const int which, const int channel) {
  return *(global const floatV*)(statistics + statistic_at(channels, image, which, channel));
}

INLINE Affine affine_of(global const float* statistics, const int channels, const int image,
                        const int channel) {
  Affine affine;
  affine.mean = statistic_of(statistics, channels, image, MEAN, channel);
  affine.scale = statistic_of(statistics, channels, image, SCALE, channel);
  affine.bias = statistic_of(statistics, channels, image, BIAS, channel);
  return affine;
}

INLINE floatV normalized(const floatV x, const Affine affine) {
  return fma(x - affine.mean, affine.scale, affine.bias);
}
