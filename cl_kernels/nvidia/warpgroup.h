// Hopper's asynchronous multiply, `wgmma`: four warps add a product of 64 rows by WGMMA_N columns,
// with both operands read from shared memory as rows of 128 swizzled bytes.
//
// The OpenCL compiler targets sm_90, which lacks these instructions. They are written as comments
// that start with the marker below, and the host uncomments them in the PTX and builds it for
// sm_90a. SUM_OPERANDS lists the operands of a lane's WGMMA_N / 2 sums, from %2 on.

#include "nvidia/signals.h"

#define WARPGROUP 128
#define SM_90A "//sm_90a "

#define SUMS_4(s) "+f"((s)[0]), "+f"((s)[1]), "+f"((s)[2]), "+f"((s)[3])
#define SUMS_OF_32(s) SUMS_4(s), SUMS_4((s) + 4), SUMS_4((s) + 8), SUMS_4((s) + 12)
#define SUMS_OF_64(s) SUMS_OF_32(s), SUMS_OF_32((s) + 16)
#define SUMS_OF_96(s) SUMS_OF_64(s), SUMS_OF_32((s) + 32)
#define SUMS_OF_128(s) SUMS_OF_64(s), SUMS_OF_64((s) + 32)
#define SUMS_OF_144(s) SUMS_OF_128(s), SUMS_4((s) + 64), SUMS_4((s) + 68)
#define SUMS_OF_160(s) SUMS_OF_128(s), SUMS_OF_32((s) + 64)
#define SUMS_OF_192(s) SUMS_OF_128(s), SUMS_OF_64((s) + 64)
#define SUMS_OF_256(s) SUMS_OF_128(s), SUMS_OF_128((s) + 64)
#if SWAPPED  // see nvidia/swapped.h
#define WGMMA_N BM
#define WGMMA_TILES (WARP_N / 16)
#else
#define WGMMA_N BN
#define WGMMA_TILES M_TILES
#endif
#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)

#if FORMAT == HALF_FRAGMENTS
#define WGMMA_TYPES "k16.f32." HALF_TYPE "." HALF_TYPE
#define WGMMA_OPTIONS "1, 1, 1, 0, 0"
#else
#define WGMMA_TYPES "k8.f32.tf32.tf32"
#define WGMMA_OPTIONS "1, 1, 1"
#endif

// The start address, 1024 bytes from each eight rows to the next, and the 128-byte swizzle.
INLINE ulong describe_operand(const uint address) {
  return (address & 0x3ffff) >> 4 | 1UL << 16 | (1024UL >> 4) << 32 | 1UL << 62;
}

// Makes what this work-item has seen of shared memory visible to `wgmma` and to bulk copies.
INLINE void order_asynchronous_units(void) {
  __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A batch of multiplies is started between these two.
INLINE void begin_multiplies(void) {
  __asm__ volatile(SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
}
INLINE void commit_multiplies(void) {
  __asm__ volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Starts the multiplies of `parts` times 32 bytes of depth, for WGMMA_TILES times 64 rows. The
// swizzle goes by the bits of each address, so an operand may start at any row.
INLINE void start_parts(float* sums, const uint left, const uint right, const int parts) {
  UNROLL
  for (int part = 0; part < parts; ++part) {
    UNROLL
    for (int i = 0; i < WGMMA_TILES; ++i) {
      ulong a = describe_operand(left) + 2 * part + i * (64 * 128 / 16);
      ulong b = describe_operand(right) + 2 * part;
      __asm__ volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" TEXT(WGMMA_N) WGMMA_TYPES
                       " {" SUM_OPERANDS "}, %0, %1, " WGMMA_OPTIONS ";"
                       : "+l"(a), "+l"(b), JOIN(SUMS_OF_, WGMMA_N)(sums + i * WGMMA_N / 2));
    }
  }
}

// Waits until at most `pending` stages are still being multiplied.
#define WAIT_FOR_MULTIPLIES(pending) \
  __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// Keeps the compiler from moving any work on the sums across this place.
INLINE void pin_sums(float* sums) {
  UNROLL
  for (int i = 0; i < WGMMA_TILES; ++i)
    __asm__ volatile("" : JOIN(SUMS_OF_, WGMMA_N)(sums + i * WGMMA_N / 2));
}

INLINE void finish_multiplies(float* sums) {
  WAIT_FOR_MULTIPLIES(0);
  pin_sums(sums);
}
