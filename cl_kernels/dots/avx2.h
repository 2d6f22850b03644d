// The instructions of AVX2 that OpenCL C has no form for. Part of dots/instructions.h.

typedef char char32 __attribute__((ext_vector_type(32)));
typedef uchar uchar32 __attribute__((ext_vector_type(32)));

#if IN_ASSEMBLY
#define AVX2_FUNCTION(result_t, name, operand_t, instruction, intrinsic) \
  INLINE result_t name(const operand_t a, const operand_t b) {           \
    result_t result;                                                     \
    __asm__(instruction " %2,%1,%0" : "=x"(result) : "x"(a), "x"(b));    \
    return result;                                                       \
  }
INLINE int8 nearest_integers(const float8 x) {
  int8 result;
  __asm__("vcvtps2dq %1,%0" : "=x"(result) : "x"(x));
  return result;
}
#else
#define AVX2_FUNCTION(result_t, name, operand_t, instruction, intrinsic) \
  result_t name(operand_t a, operand_t b) __asm(intrinsic);
int8 nearest_integers(float8 x) __asm("llvm.x86.avx.cvt.ps2dq.256");
#endif

// These saturate.
AVX2_FUNCTION(short16, pack_ints, int8, "vpackssdw", "llvm.x86.avx2.packssdw")
AVX2_FUNCTION(uchar32, pack_shorts, short16, "vpackuswb", "llvm.x86.avx2.packuswb")
AVX2_FUNCTION(short16, add_shorts, short16, "vpaddsw", "llvm.sadd.sat.v16i16")
AVX2_FUNCTION(char32, subtract_bytes, char32, "vpsubsb", "llvm.ssub.sat.v32i8")
AVX2_FUNCTION(short16, multiply_byte_pairs, char32, "vpmaddubsw", "llvm.x86.avx2.pmadd.ub.sw")

AVX2_FUNCTION(char32, shuffle_bytes, char32, "vpshufb", "llvm.x86.avx2.pshuf.b")
