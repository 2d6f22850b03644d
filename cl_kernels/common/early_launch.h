// Through CUDA on Hopper, a kernel may be launched before the one before it has ended. The host
// turns these marks into the instructions for that; see convsel/runtime/cuda/ptx.py.

#include "common/vector.h"

#ifdef __NV_CL_C_VERSION
// The wait for the earlier kernel's end, which is otherwise at the start. All work-items must come
// here, in one place, before they touch global memory.
#define wait_for_earlier_kernel() __asm__ volatile("//set_up" ::: "memory")

// The next kernel may start once all work-groups have come here. That belongs shortly before the
// end, as work-groups that can share a compute unit would crowd onto the first that are free.
#define let_next_kernel_start() __asm__ volatile("//launch_dependents")
#else
#define wait_for_earlier_kernel()
#define let_next_kernel_start()
#endif
