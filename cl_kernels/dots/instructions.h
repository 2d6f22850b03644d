// A CPU's dot products. Each lane of a vector is a word of PER_WORD elements, and adds their
// products to its sum. Integers wrap, and nothing saturates.
//
// On x86, DOT is BYTES (vpdpbusd: unsigned by signed), PAIRS (pmaddwd) or BFLOATS (vdpbf16ps). With
// CAPPED, BYTES is made of AVX2's instructions, for the operands that dots/capped.h allows. On Arm,
// DOT is SIGNED_BYTES (sdot) or UNSIGNED_BYTES (udot). SPELLING is how this compiler reaches it; a
// wrong one may abort, so dots/probe.cl has tried it in a child.

#include "common/vector.h"

#define BYTES 0
#define PAIRS 1
#define BFLOATS 2
#define SIGNED_BYTES 3
#define UNSIGNED_BYTES 4

#define INTRINSIC 0           // LLVM's, on vectors of elements
#define INTRINSIC_OF_WORDS 1  // as older versions declare it
#define ASSEMBLY 2
#define VEX_ASSEMBLY 3  // for VNNI without AVX-512
#define PLAIN 4         // runs on any CPU, and so needs no probe

#define ON_ARM (DOT >= SIGNED_BYTES)
#define OF_BYTES (DOT == BYTES || ON_ARM)
#define PER_WORD (OF_BYTES ? 4 : 2)
#define ELEMENT_BITS (32 / PER_WORD)
#define ELEMENT_MASK ((1u << ELEMENT_BITS) - 1)
#define EACH_ELEMENT (OF_BYTES ? 0x01010101u : 0x00010001u)
#define WIDE(type) type __attribute__((ext_vector_type(PER_WORD * VEC)))

#if VEC == 16
#define BITS "512"
#define PMADDWD "llvm.x86.avx512.pmaddw.d.512"
#else
#define BITS "256"
#define PMADDWD "llvm.x86.avx2.pmadd.wd"
#endif

#if DOT == BFLOATS
typedef floatV dotV;
#else
typedef intV dotV;
#endif

INLINE uint sum_of_lanes(const intV sums) {
  const uint4* quads = (const uint4*)&sums;
  const uint4 four = quads[0] + (VEC > 4 ? quads[1] : 0) + (VEC == 16 ? quads[2] + quads[3] : 0);
  return four.x + four.y + four.z + four.w;
}

// A compiler that names its target's features, as PoCL's does, gets assembly where that is safe.
#if DOT == PAIRS && ((VEC == 8 && defined(__AVX2__)) || (VEC == 16 && defined(__AVX512BW__)))
#define TARGET_HAS_INSTRUCTION 1
#elif ON_ARM && defined(HAS_ARM_DOTS)  // which exported C defines once it has asked the system
#define TARGET_HAS_INSTRUCTION 1
#endif

#define IN_ASSEMBLY (SPELLING >= ASSEMBLY)
#if VEC == 8 && !ON_ARM && (SPELLING != PLAIN || TARGET_HAS_INSTRUCTION)
#define USES_AVX2 1
#include "dots/avx2.h"
#endif

#if SPELLING == PLAIN && !TARGET_HAS_INSTRUCTION
#if DOT == BYTES || DOT == UNSIGNED_BYTES
typedef WIDE(uchar) leftV;
#elif DOT == SIGNED_BYTES
typedef WIDE(char) leftV;
#else
typedef WIDE(short) leftV;
#endif
#if DOT == BYTES
typedef WIDE(char) rightV;
#else
typedef leftV rightV;
#endif
typedef WIDE(uint) productV;

// Intel's compiler recognizes the form of PAIRS, and uses pmaddwd for it where the CPU has that.
INLINE dotV dot_words(const dotV sums, const uintV x, const uintV w) {
#if DOT == BFLOATS
  return sums + REINTERPRET(float, x & 0xffff0000u) * REINTERPRET(float, w & 0xffff0000u) +
         REINTERPRET(float, x << 16) * REINTERPRET(float, w << 16);
#else
  const productV products = __builtin_convertvector(__builtin_astype(x, leftV), productV) *
                            __builtin_convertvector(__builtin_astype(w, rightV), productV);
#if DOT == PAIRS
  const uintV total = products.even + products.odd;
#else
  const uintV total = (products.even + products.odd).even + (products.even + products.odd).odd;
#endif
  return REINTERPRET(int, REINTERPRET(uint, sums) + total);
#endif
}
#elif ON_ARM
// The directive is for a compiler that targets any Arm CPU, and not this one.
INLINE dotV dot_words(dotV sums, const uintV x, const uintV w) {
#if DOT == SIGNED_BYTES
  __asm__(".arch_extension dotprod\nsdot %0.4s,%1.16b,%2.16b" : "+w"(sums) : "w"(x), "w"(w));
#else
  __asm__(".arch_extension dotprod\nudot %0.4s,%1.16b,%2.16b" : "+w"(sums) : "w"(x), "w"(w));
#endif
  return sums;
}
#elif CAPPED
AVX2_FUNCTION(int8, multiply_pairs, short16, "vpmaddwd", PMADDWD)

INLINE dotV dot_words(dotV sums, const uintV x, const uintV w) {
  const short16 pairs =
      multiply_byte_pairs(__builtin_astype(x, char32), __builtin_astype(w, char32));
  sums += multiply_pairs(pairs, 1);
#if IN_ASSEMBLY
  __asm__("" : "+x"(sums));  // as for PAIRS
#endif
  return sums;
}
#elif IN_ASSEMBLY
INLINE dotV dot_words(dotV sums, const uintV x, const uintV w) {
#if DOT == PAIRS
  intV products;
  __asm__("vpmaddwd %2,%1,%0" : "=v"(products) : "v"(x), "v"(w));
  sums += products;
  // Or the compiler would add the products to each other first, and run out of registers.
  __asm__("" : "+v"(sums));
#elif DOT == BFLOATS
  __asm__("vdpbf16ps %2,%1,%0" : "+v"(sums) : "v"(x), "v"(w));
#elif SPELLING == VEX_ASSEMBLY
  __asm__("%{vex%} vpdpbusd %2,%1,%0" : "+x"(sums) : "x"(x), "x"(w));
#else
  __asm__("vpdpbusd %2,%1,%0" : "+v"(sums) : "v"(x), "v"(w));
#endif
  return sums;
}
#else

#if SPELLING == INTRINSIC_OF_WORDS
typedef intV operandV;
#elif DOT == BYTES
typedef WIDE(char) operandV;
#elif DOT == PAIRS
typedef WIDE(short) operandV;
#else
typedef WIDE(__bf16) operandV;
#endif

#if DOT == PAIRS
intV multiply_pairs(operandV x, operandV w) __asm(PMADDWD);
#define instruction(sums, x, w) ((sums) + multiply_pairs(x, w))
#elif DOT == BYTES
dotV instruction(dotV sums, operandV x, operandV w) __asm("llvm.x86.avx512.vpdpbusd." BITS);
#else
dotV instruction(dotV sums, operandV x, operandV w) __asm("llvm.x86.avx512bf16.dpbf16ps." BITS);
#endif

INLINE dotV dot_words(const dotV sums, const uintV x, const uintV w) {
  return instruction(sums, __builtin_astype(x, operandV), __builtin_astype(w, operandV));
}
#endif

#if DOT == BFLOATS
// The words of two vectors of floats, rounded to the nearest. The instruction, vcvtne2ps2bf16,
// turns subnormal numbers into zero, as vdpbf16ps would.
#if SPELLING == PLAIN
INLINE uintV rounded_words(const floatV first, const floatV second) {
  const uintV even = REINTERPRET(uint, (floatV)(first.even, second.even));
  const uintV odd = REINTERPRET(uint, (floatV)(first.odd, second.odd));
  return ROUND_TO_BFLOAT16(even) | ROUND_TO_BFLOAT16(odd) << 16;
}
#elif IN_ASSEMBLY
INLINE uintV rounded_words(const floatV first, const floatV second) {
  uintV words;
  __asm__("vcvtne2ps2bf16 %1,%2,%0" : "=v"(words) : "v"(first), "v"(second));
  return words;
}
#else
#if SPELLING == INTRINSIC_OF_WORDS
typedef WIDE(short) roundedV;
#else
typedef operandV roundedV;
#endif
roundedV round_both(floatV high, floatV low) __asm("llvm.x86.avx512bf16.cvtne2ps2bf16." BITS);

INLINE uintV rounded_words(const floatV first, const floatV second) {
  return __builtin_astype(round_both(second, first), uintV);
}
#endif
#endif
