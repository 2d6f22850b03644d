// Signals between the warps that copy to shared memory and those that multiply, on Hopper.

#include "nvidia/ptx.h"

// A signal is an `mbarrier`: 8 bytes of shared memory, whose phase ends with the last of
// `arrivals`.
INLINE void reset_signal(const uint signal, const uint arrivals) {
  __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(signal), "r"(arrivals)
                   : "memory");
}

INLINE void arrive(const uint signal) {
  __asm__ volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(signal) : "memory");
}

// Arrives once all that this work-item has asked of `copy_async` is there.
INLINE void arrive_with_copies(const uint signal) {
  __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(signal) : "memory");
}

// Arrives, and makes the phase also wait for some bytes from the copy engine.
INLINE void arrive_expecting(const uint signal, const uint bytes) {
  __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(signal),
                   "r"(bytes)
                   : "memory");
}

// Has the copy engine bring a run of bytes that a signal expects to shared memory.
INLINE void start_bulk_copy(const uint to, global const void* from, const uint bytes,
                            const uint signal) {
  __asm__ volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(signal)
      : "memory");
}

// Both at once, so that the arrival counts only when the bytes are there.
INLINE void copy_bulk(const uint to, global const void* from, const uint bytes, const uint signal) {
  arrive_expecting(signal, bytes);
  start_bulk_copy(to, from, bytes, signal);
}

// Waits for the end of a phase, which is named by its parity.
INLINE void wait_for_signal(const uint signal, const uint phase) {
  uint ended;
  do {
    __asm__ volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        " selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(signal), "r"(phase)
        : "memory");
  } while (!ended);
}
