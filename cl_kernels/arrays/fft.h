// Overlap-save for arrays: what the CPU's and the GPU's kernels share.
//
// A block of reals is transformed as a complex one of half its size, whose real part is the first
// half of the block and whose imaginary part is the second. Row j of the n in a half is first
// multiplied by the twist exp(i pi j / 2n), which makes the product of two spectra a convolution
// of the whole block (a "right-angle" convolution). So no two signals ever share a transform.
// A kernel is transformed by the same code, as the one block of its image.
//
// An x axis along which the kernel has one tap is not transformed: its columns are independent.
//
// roots: the roots of unity that each complex axis needs, and then the twists.
// spectra: those of the kernels. overflowed: set if any output is not finite.

#define PLANE_SPACE global

#include "arrays/loads.h"
#include "arrays/magnitudes.h"
#include "arrays/stores.h"
#include "fft/butterflies.h"

// Calls X(radix) for the one that is given at run time.
#define SWITCH_ON_RADIX(radix, X) \
  switch (radix) {                \
    case 2:                       \
      X(2);                       \
      break;                      \
    case 3:                       \
      X(3);                       \
      break;                      \
    case 4:                       \
      X(4);                       \
      break;                      \
    case 5:                       \
      X(5);                       \
      break;                      \
    case 7:                       \
      X(7);                       \
      break;                      \
    default:                      \
      X(8);                       \
  }
