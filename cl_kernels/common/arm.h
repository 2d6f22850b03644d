// For PoCL on a 64-bit Arm CPU: other forms of some macros of common/vector.h.
//
// PoCL builds its library for a generic core. Before version 7 it does not inline that into code
// for a particular core, so even `min` is a call, around which the vector registers are spilled.
// `flatten` inlines every call in a function, except those of functions that are `noinline`.
// The library also loads vectors by the lane, and converts halves in software.

#if CPU && defined(__aarch64__)
#undef FLATTEN
#define FLATTEN __attribute__((flatten))
#define kernel __kernel FLATTEN

// The bits at `from`, or those of `value` to `to`, as a type of any size and at any alignment.
#define LOAD_BITS(type, from)                           \
  ({                                                    \
    type loaded_bits;                                   \
    __builtin_memcpy(&loaded_bits, from, sizeof(type)); \
    loaded_bits;                                        \
  })
#define STORE_BITS(type, value, to)                   \
  ({                                                  \
    const type stored_bits = value;                   \
    __builtin_memcpy(to, &stored_bits, sizeof(type)); \
  })

#undef vload_half
#undef vstore_half_rte
#define vload_half(offset, from) ((float)LOAD_BITS(_Float16, (from) + (offset)))
#define vstore_half_rte(value, offset, to) STORE_BITS(_Float16, (_Float16)(value), (to) + (offset))

#if VEC > 1
typedef _Float16 halfV __attribute__((ext_vector_type(VEC)));

#undef LOAD
#undef STORE
#undef LOAD_HALVES
#undef STORE_HALVES
#define LOADED_TYPE(pointer) __typeof__(JOIN(vload, VEC)(0, pointer))
#define LOAD(pointer) LOAD_BITS(LOADED_TYPE(pointer), pointer)
#define STORE(value, pointer) STORE_BITS(LOADED_TYPE(pointer), value, pointer)
#define LOAD_HALVES(offset, from) \
  __builtin_convertvector(LOAD_BITS(halfV, (from) + (offset) * VEC), VECTOR(float))
#define STORE_HALVES(value, offset, to) \
  STORE_BITS(halfV, __builtin_convertvector(value, halfV), (to) + (offset) * VEC)
#endif
#endif
