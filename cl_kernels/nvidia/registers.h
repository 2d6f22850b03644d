// The sums and what goes with them can need more than a third of the registers, so two groups of
// four warps that multiply take most of the copiers'. The host then bounds the kernel's: see
// `_with_warpgroups`.

#include "nvidia/teams.h"

#if WINDOW_MAP || defined(FROM_REGISTERS)
#define TRADES_REGISTERS (FIRST_COPIER == 2 * WARPGROUP)
#else
#define TRADES_REGISTERS 0
#endif
#if WINDOW_MAP
#define COPIER_REGISTERS 40
#define CONSUMER_REGISTERS 232
#elif PROLOGUE
#define COPIER_REGISTERS 88
#define CONSUMER_REGISTERS 208
#else
#define COPIER_REGISTERS 72
#define CONSUMER_REGISTERS 216
#endif

INLINE void give_registers(void) {
  if (TRADES_REGISTERS)
    __asm__ volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 " TEXT(COPIER_REGISTERS) ";");
}
INLINE void take_registers(void) {
  if (TRADES_REGISTERS)
    __asm__ volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 " TEXT(CONSUMER_REGISTERS) ";");
}
