// Inline PTX for NVIDIA GPUs of compute capability 8.0 and later. A `local` pointer cast to an
// integer is its shared-memory address.

#include "common/early_launch.h"
#include "multiply/panel_formats.h"

#define SHARED_ADDRESS(pointer) ((uint)(size_t)(pointer))

// Starts copying 16 bytes to shared memory, or zeros if not `exists`.
INLINE void copy_async(const uint to, global const void* from, const bool exists) {
  __asm__ volatile(
      "{ .reg .pred p; setp.eq.u32 p, %2, 0;"
      " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(to),
      "l"(from), "r"((uint)exists));
}

// The same for 4 or 8 bytes, through the first-level cache.
#define DEFINE_COPY(name, bytes)                                                \
  INLINE void name(const uint to, global const void* from, const bool exists) { \
    __asm__ volatile(                                                           \
        "{ .reg .pred p; setp.eq.u32 p, %2, 0;"                                 \
        " cp.async.ca.shared.global [%0], [%1], " #bytes ", p; }" ::"r"(to),    \
        "l"(from), "r"((uint)exists));                                          \
  }
DEFINE_COPY(copy_word_async, 4)
DEFINE_COPY(copy_pair_async, 8)

INLINE void store_piece(const uint to, const uint4 words) {
  __asm__ volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.x), "r"(words.y),
                   "r"(words.z), "r"(words.w)
                   : "memory");
}

INLINE uint4 load_piece(const uint from) {
  uint a, b, c, d;
  __asm__ volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(from)
                   : "memory");
  return (uint4)(a, b, c, d);
}

// Load 16 bytes of a tensor that the kernel does not write. The compiler does not move the load.
INLINE uint4 load_global_piece(global const void* from) {
  uint a, b, c, d;
  __asm__ volatile("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "l"(from));
  return (uint4)(a, b, c, d);
}

// Stores 16 bytes if `exists`. There is no branch, which would keep the compiler from overlapping
// the work for several stores.
INLINE void store_global_piece(global void* to, const uint4 words, const bool exists) {
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"l"(
          to),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"((uint)exists));
}

// The value that another lane of the warp has.
INLINE uint of_lane(const uint value, const uint lane) {
  uint other;
  __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(lane));
  return other;
}

INLINE float quick_exp2(const float x) {
  float power;
  __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

INLINE float quick_reciprocal(const float x) {
  float reciprocal;
  __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

INLINE void prefetch_line(global const void* address) {
  __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Waits until `count` work-items, in whole warps, have come to the barrier `number`.
INLINE void wait_for_warps(const uint number, const uint count) {
  __asm__ volatile("bar.sync %0, %1;" ::"r"(number), "r"(count) : "memory");
}

// What to copy for a quantized zero, from PADDING_PIECES of the input's offset. Copies pass the
// first-level cache by, so one piece for all would have them queue at one slice of the second.
INLINE global const void* own_padding(global const void* padding) {
  return (global const uint4*)padding + get_global_id(0) % PADDING_PIECES;
}

// Closes a batch of copies.
INLINE void commit_copies(void) { __asm__ volatile("cp.async.commit_group;"); }

// Waits until at most `pending` batches of this work-item are still under way.
#define WAIT_FOR_COPIES(pending) \
  __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// The left fragment of a multiply: 16 rows of 32 bytes. Lane i names the 16 bytes of row i % 16,
// half i / 16.
INLINE uint4 load_fragment(const uint from) {
  uint a, b, c, d;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(from)
                   : "memory");
  return (uint4)(a, b, c, d);
}

// The same with each 8 by 8 quarter transposed. Lane i names row i % 8 of quarter i / 8.
INLINE uint4 load_transposed_fragment(const uint from) {
  uint a, b, c, d;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(from)
                   : "memory");
  return (uint4)(a, b, c, d);
}

// The reverse of `load_transposed_fragment`. This and the next need compute capability 9.0.
INLINE void store_transposed_fragment(const uint to, const uint4 words) {
  __asm__ volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
      : "memory");
}

// Stores 16 rows of 16 bytes that are spread over the lanes as sums are. Lane i names row i % 16.
INLINE void store_two_matrices(const uint to, const uint2 words) {
  __asm__ volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(to),
                   "r"(words.x), "r"(words.y)
                   : "memory");
}

// A warp adds a 16-row by 8-column product to four sums per lane. Every shape takes 32 bytes of
// depth, and spreads its 32-bit words over the lanes in the same way.
#define MMA(shape, constraint, sums, left, right)                                       \
  __asm__("mma.sync.aligned." shape                                                     \
          " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                             \
          "{%0, %1, %2, %3};"                                                           \
          : constraint((sums)[0]), constraint((sums)[1]), constraint((sums)[2]),        \
            constraint((sums)[3])                                                       \
          : "r"((left).x), "r"((left).y), "r"((left).z), "r"((left).w), "r"((right).x), \
            "r"((right).y))

// The same for 16 bytes of depth, of halves or of TF32.
#if FORMAT == HALF_FRAGMENTS
#define PIECE_SHAPE "m16n8k8.row.col.f32." HALF_TYPE "." HALF_TYPE ".f32"
#else
#define PIECE_SHAPE "m16n8k4.row.col.f32.tf32.tf32.f32"
#endif
INLINE void multiply_add_piece(float* sums, const uint2 left, const uint right) {
  __asm__("mma.sync.aligned." PIECE_SHAPE " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(left.x), "r"(left.y), "r"(right));
}

#if FORMAT == BYTE_FRAGMENTS
#if SRC_TYPE == U8
#define LEFT_TYPE "u8"
#else
#define LEFT_TYPE "s8"
#endif
#if WEIGHTS_TYPE == U8
#define RIGHT_TYPE "u8"
#else
#define RIGHT_TYPE "s8"
#endif
INLINE void multiply_add(int* sums, const uint4 left, const uint2 right) {
  MMA("m16n8k32.row.col.s32." LEFT_TYPE "." RIGHT_TYPE ".s32", "+r", sums, left, right);
}
#elif FORMAT == HALF_FRAGMENTS
INLINE void multiply_add(float* sums, const uint4 left, const uint2 right) {
  MMA("m16n8k16.row.col.f32." HALF_TYPE "." HALF_TYPE ".f32", "+f", sums, left, right);
}
#else
// TF32 reads the upper 19 bits of each float.
INLINE void multiply_add(float* sums, const uint4 left, const uint2 right) {
  MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", sums, left, right);
}

INLINE void multiply_add_bf16(float* sums, const uint4 left, const uint2 right) {
  MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", sums, left, right);
}

// Two floats rounded to bfloat16, in one word.
INLINE uint bf16_pair(const float low, const float high) {
  uint pair;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif
