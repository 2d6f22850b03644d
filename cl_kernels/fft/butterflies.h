// Mixed-radix FFT stages (2, 3, 4, 5, 7 and 8), in place, on vectors of independent transforms.
//
// The forward transform decimates in frequency and the inverse in time, so a spectrum is in
// digit-reversed order between them and nothing is ever reordered. A convolution does not care.

#include "common/vector.h"

typedef JOIN(REAL, 2) real2;
typedef struct __attribute__((aligned(8))) {
  realV re, im;
} Complex;

INLINE Complex complex_of(const realV re, const realV im) {
  const Complex z = {re, im};
  return z;
}
INLINE Complex plus(const Complex a, const Complex b) {
  return complex_of(a.re + b.re, a.im + b.im);
}
INLINE Complex minus(const Complex a, const Complex b) {
  return complex_of(a.re - b.re, a.im - b.im);
}
INLINE Complex times(const Complex a, const Complex b) {
  return complex_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
INLINE Complex times_conjugate(const Complex a, const Complex b) {
  return complex_of(a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im);
}
INLINE Complex times_minus_i(const Complex a) { return complex_of(a.im, -a.re); }
INLINE Complex swapped(const Complex a) { return complex_of(a.im, a.re); }

// A CPU broadcasts a scalar as it loads it, but needs three shuffles for a pair.
INLINE Complex root_at(global const real2* roots, const uint k) {
#if CPU
  return complex_of(((global const real*)(roots + k))[0], ((global const real*)(roots + k))[1]);
#else
  const real2 root = roots[k];
  return complex_of(root.x, root.y);
#endif
}

INLINE void dft2(Complex* a, Complex* b) {
  const Complex difference = minus(*a, *b);
  *a = plus(*a, *b);
  *b = difference;
}

INLINE void dft4(Complex* v, const int step) {
  Complex a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
  dft2(&a, &c);
  dft2(&b, &d);
  d = times_minus_i(d);
  v[0] = plus(a, b);
  v[step] = plus(c, d);
  v[2 * step] = minus(a, b);
  v[3 * step] = minus(c, d);
}

INLINE void dft8(Complex* v) {
  dft4(v, 2);
  dft4(v + 1, 2);
  const Complex even[4] = {v[0], v[2], v[4], v[6]};
  const Complex odd[4] = {v[1], plus(v[3], times_minus_i(v[3])), times_minus_i(v[5]),
                          minus(times_minus_i(v[7]), v[7])};
  UNROLL
  for (int k = 0; k < 4; ++k) {
    const real gain = k % 2 ? LITERAL(0.70710678118654752) : 1.0f;
    v[k] = complex_of(even[k].re + gain * odd[k].re, even[k].im + gain * odd[k].im);
    v[k + 4] = complex_of(even[k].re - gain * odd[k].re, even[k].im - gain * odd[k].im);
  }
}

// cos and sin of 2 pi k / radix for k from 1 to radix / 2, with radix 3, 5 and 7 as the rows.
constant real cosines[3][3] = {
    {LITERAL(-0.5)},
    {LITERAL(0.30901699437494745), LITERAL(-0.8090169943749473)},
    {LITERAL(0.6234898018587336), LITERAL(-0.22252093395631434), LITERAL(-0.900968867902419)}};
constant real sines[3][3] = {
    {LITERAL(0.8660254037844387)},
    {LITERAL(0.9510565162951535), LITERAL(0.5877852522924732)},
    {LITERAL(0.7818314824680298), LITERAL(0.9749279121818236), LITERAL(0.43388373911755823)}};

// Outputs k and radix - k share the sums and differences of inputs j and radix - j.
INLINE void dft_odd(Complex* v, const int radix) {
  const int pairs = radix / 2;
  const realV first_re = v[0].re, first_im = v[0].im;  // as a pair, Oclgrind cannot swap them
  Complex sums[3], differences[3];
  UNROLL
  for (int j = 0; j < 3; ++j) {
    if (j >= pairs) continue;
    sums[j] = plus(v[j + 1], v[radix - 1 - j]);
    differences[j] = times_minus_i(minus(v[j + 1], v[radix - 1 - j]));
    v[0] = plus(v[0], sums[j]);
  }
  UNROLL
  for (int k = 1; k <= 3; ++k) {
    if (k > pairs) continue;
    Complex even = complex_of(first_re, first_im), odd = complex_of(-0.0f, -0.0f);
    UNROLL
    for (int j = 0; j < 3; ++j) {
      if (j >= pairs) continue;
      const int turn = (j + 1) * k % radix, near = (turn > pairs ? radix - turn : turn) - 1;
      const real c = cosines[pairs - 1][near];
      const real s = turn > pairs ? -sines[pairs - 1][near] : sines[pairs - 1][near];
      even = complex_of(even.re + c * sums[j].re, even.im + c * sums[j].im);
      odd = complex_of(odd.re + s * differences[j].re, odd.im + s * differences[j].im);
    }
    v[k] = plus(even, odd);
    v[radix - k] = minus(even, odd);
  }
}

INLINE void dft(Complex* v, const int radix) {
  if (radix == 2)
    dft2(v, v + 1);
  else if (radix == 4)
    dft4(v, 1);
  else if (radix == 8)
    dft8(v);
  else
    dft_odd(v, radix);
}

// One butterfly on elements that are `step` apart. If `twiddled`, output q is turned by
// `roots[q * turn]`. The inverse is the forward butterfly on swapped real and imaginary parts, with
// the twiddles before it.
INLINE void butterfly_at(PLANE_SPACE Complex* line, const int step, const int radix,
                         const bool twiddled, global const real2* roots, const uint turn,
                         const bool inverse) {
  Complex v[8];
  UNROLL
  for (int q = 0; q < 8; ++q)
    if (q < radix) v[q] = inverse ? swapped(line[q * step]) : line[q * step];
  if (!inverse) dft(v, radix);
  UNROLL
  for (int q = 1; q < 8; ++q) {
    if (q >= radix || !twiddled) continue;
    v[q] = times(v[q], root_at(roots, q * turn));
  }
  if (inverse) dft(v, radix);
  UNROLL
  for (int q = 0; q < 8; ++q)
    if (q < radix) line[q * step] = inverse ? swapped(v[q]) : v[q];
}

// Butterfly `which` of the stage that splits transforms of `length` by `radix`, within a transform
// of `size` whose elements are `step` apart. `roots[k]` is exp(-2 pi i k / size).
INLINE void butterfly(PLANE_SPACE Complex* line, const int step, const uint which, const int radix,
                      const uint length, const int size, global const real2* roots,
                      const bool inverse) {
  const uint gap = length / radix, offset = which % gap;
  butterfly_at(line + (which / gap * length + offset) * step, gap * step, radix, gap > 1, roots,
               offset * (size / length), inverse);
}
