// The depthwise convolution or the pool of a block, on one slab whose patch holds its own padding.
//
// A row of outputs is computed in spans, and the last may run up to SPARE_PIXELS past its end. What
// that writes is replaced by the next row, or lands in the spare pixels after the slab.

#include "block/slabs.h"

#define LONG_SPAN 7
#define SHORT_SPAN 4
#define MOST_COLUMNS 17  // under a long span, with a width of 5 and a stride of 2

typedef struct {
  int kernel_h, kernel_w, stride_h, stride_w, dilation_h, dilation_w;
} Window;

INLINE int rows_under(const Window window, const Share outputs) {
  return (outputs.end - outputs.begin - 1) * window.stride_h +
         (window.kernel_h - 1) * window.dilation_h + 1;
}

INLINE int columns_under(const Window window, const Share outputs) {
  return (outputs.end - outputs.begin - 1) * window.stride_w +
         (window.kernel_w - 1) * window.dilation_w + 1;
}

// The part of a patch's axis that is inside the image, if the patch starts at `start`.
INLINE Share inside(const int start, const int length, const int size) {
  const Share share = {clamp(-start, 0, length), clamp(size - start, 0, length)};
  return share;
}

typedef struct {
  const floatV* patch;
  int patch_width, rows, columns;  // the last two count outputs
  floatV* to;
  global const floatV* weights;  // [vector][bias, then each tap], or null for the maximum
  int vectors;
  float2 bounds;
} Sweep;

// One vector of `span` outputs. `span`, `kernel_w` and `stride` are compile-time.
INLINE void convolve_span(const Sweep* sweep, const floatV* from, floatV* to,
                          global const floatV* weights, const int kernel_h, const int span,
                          const int kernel_w, const int stride) {
  floatV sums[LONG_SPAN];
  UNROLLED(i, span, LONG_SPAN) sums[i] = *weights;
  ROLLED
  for (int ky = 0; ky < kernel_h; ++ky, from += 2L * sweep->patch_width, weights += kernel_w) {
    UNROLLED(x, (span - 1) * stride + kernel_w, MOST_COLUMNS) {
      UNROLLED(i, span, LONG_SPAN) {
        const int kx = x - i * stride;
        if (kx >= 0 && kx < kernel_w) sums[i] += from[2 * x] * weights[1 + kx];
      }
    }
  }
  if (has_bounds(sweep->bounds)) {
    UNROLLED(i, span, LONG_SPAN) sums[i] = clamped(sums[i], sweep->bounds);
  }
  UNROLLED(i, span, LONG_SPAN) to[2 * i] = sums[i];
}

INLINE void convolve_rows(const Sweep sweep, const Window window, const int kernel_w,
                          const int stride) {
  for (long y = 0; y < sweep.rows; ++y) {
    ROLLED
    for (int j = 0; j < sweep.vectors; ++j) {
      const floatV* from = sweep.patch + 2 * y * window.stride_h * sweep.patch_width + j;
      floatV* to = sweep.to + 2 * y * sweep.columns + j;
      global const floatV* weights = sweep.weights + j * (1 + window.kernel_h * kernel_w);
      int left = sweep.columns;
      for (; left > SHORT_SPAN && left != 2 * SHORT_SPAN; left -= LONG_SPAN) {
        convolve_span(&sweep, from, to, weights, window.kernel_h, LONG_SPAN, kernel_w, stride);
        from += 2 * LONG_SPAN * stride, to += 2 * LONG_SPAN;
      }
      for (; left > 0; left -= SHORT_SPAN) {
        convolve_span(&sweep, from, to, weights, window.kernel_h, SHORT_SPAN, kernel_w, stride);
        from += 2 * SHORT_SPAN * stride, to += 2 * SHORT_SPAN;
      }
    }
  }
}

// Any window, both vectors at once. `is_maximum` is compile-time.
INLINE void sweep_any_window(const Sweep sweep, const Window window, const bool is_maximum) {
  const long step = 2L * window.stride_w, taps = window.kernel_h * window.kernel_w;
  for (long y = 0; y < sweep.rows; ++y) {
    for (long x = 0; x < sweep.columns; x += SHORT_SPAN) {
      const floatV* row = sweep.patch + 2 * y * window.stride_h * sweep.patch_width + x * step;
      global const floatV* weights = sweep.weights;
      floatV results[SHORT_SPAN][2];
      UNROLL
      for (int e = 0; e < 2 * SHORT_SPAN; ++e)
        results[e / 2][e % 2] = is_maximum ? -INFINITY : weights[e % 2 * (1 + taps)];
      for (int ky = 0; ky < window.kernel_h; ++ky) {
        const floatV* from = row + 2L * ky * window.dilation_h * sweep.patch_width;
        ROLLED
        for (int kx = 0; kx < window.kernel_w; ++kx, from += 2L * window.dilation_w) {
          if (!is_maximum) ++weights;
          UNROLL
          for (int e = 0; e < 2 * SHORT_SPAN; ++e) {
            const floatV value = from[e / 2 * step + e % 2], before = results[e / 2][e % 2];
            // A lane of all ones is NaN, which `at_least` then keeps.
            results[e / 2][e % 2] =
                is_maximum ? REINTERPRET(float, REINTERPRET(int, at_least(before, value)) |
                                                    (value != value))
                           : before + value * weights[e % 2 * (1 + taps)];
          }
        }
      }
      floatV* to = sweep.to + 2 * (y * sweep.columns + x);
      UNROLL
      for (int e = 0; e < 2 * SHORT_SPAN; ++e)
        to[e] = is_maximum ? results[e / 2][e % 2] : clamped(results[e / 2][e % 2], sweep.bounds);
    }
  }
}

// `at_least` keeps a NaN in its first argument, and a lane of all ones is NaN.
INLINE floatV largest_of(const floatV a, const floatV b, const floatV c) {
  return REINTERPRET(float, REINTERPRET(int, at_least(a, at_least(b, c))) | (b != b) | (c != c));
}

// A 3x3 maximum, in which neighbouring outputs share the maxima of columns. `stride` is
// compile-time, and 1 or 2.
INLINE void pool_rows(const Sweep sweep, const int stride_h, const int stride) {
  const long pitch = 2L * sweep.patch_width;
  floatV* to = sweep.to;
  for (long y = 0; y < sweep.rows; ++y) {
    const floatV* from = sweep.patch + y * stride_h * pitch;
#define COLUMN(x) largest_of(from[2 * x + j], from[2 * x + j + pitch], from[2 * x + j + 2 * pitch])
    floatV left[2], middle[2];
    UNROLL
    for (int j = 0; j < 2; ++j) left[j] = COLUMN(0), middle[j] = COLUMN(1);
    ROLLED
    for (int x = 0; x < sweep.columns; ++x, from += 2 * stride, to += 2) {
      UNROLL
      for (int j = 0; j < 2; ++j) {
        const floatV second = stride == 1 ? middle[j] : COLUMN(1), third = COLUMN(2);
        to[j] = largest_of(left[j], second, third);
        left[j] = stride == 1 ? second : third, middle[j] = third;
      }
    }
#undef COLUMN
  }
}

OUTLINED void sweep_window(const Sweep* sweep, const Window* window) {
  const bool is_dense = window->dilation_h == 1 && window->dilation_w == 1;
  const int width = is_dense ? window->kernel_w : 0, stride = window->stride_w;
  const bool is_usual_pool = !sweep->weights && width == 3 && window->kernel_h == 3;
  if (is_usual_pool && stride == 1)
    pool_rows(*sweep, window->stride_h, 1);
  else if (is_usual_pool && stride == 2)
    pool_rows(*sweep, window->stride_h, 2);
  else if (!sweep->weights)
    sweep_any_window(*sweep, *window, true);
  else if (width == 3 && stride == 1)
    convolve_rows(*sweep, *window, 3, 1);
  else if (width == 3 && stride == 2)
    convolve_rows(*sweep, *window, 3, 2);
  else if (width == 5 && stride == 1)
    convolve_rows(*sweep, *window, 5, 1);
  else if (width == 5 && stride == 2)
    convolve_rows(*sweep, *window, 5, 2);
  else
    sweep_any_window(*sweep, *window, false);
}
