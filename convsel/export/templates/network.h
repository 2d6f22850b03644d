/* A network that convsel has planned. It needs an OpenCL 1.2 loader and nothing else.
 *
 * A function that fails returns a status other than CONVSEL_OK, and describes the cause in `error`
 * unless that is NULL. One thread at a time may use a network. */
#ifndef CONVSEL_NETWORK_H
#define CONVSEL_NETWORK_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CONVSEL_OK = 0,
  CONVSEL_BAD_ARGUMENT,
  CONVSEL_BAD_FILE,     /* weights.bin or kernels.cl is missing, damaged or of another export */
  CONVSEL_NO_DEVICE,
  CONVSEL_DEVICE_LIMIT, /* the device is too small for the plan */
  CONVSEL_NO_MEMORY,
  CONVSEL_OPENCL_ERROR
} convsel_status;

typedef struct {
  char message[1024];
} convsel_error;

/* An input or output: a C array in little-endian bytes. `type` is NumPy's name for it. */
typedef struct {
  const char *name, *type;
  size_t bytes, rank;
  const size_t *shape;
} convsel_tensor;

/* In the model's order. */
extern const convsel_tensor convsel_inputs[], convsel_outputs[];
extern const size_t convsel_input_count, convsel_output_count;

typedef struct convsel_network convsel_network;

/* Builds the kernels and packs the weights, which are in `folder`. `device` is part of the name of
 * a device or its platform, in any case, or NULL for the one most like that of the plan. */
convsel_status convsel_create(const char *folder, const char *device, convsel_network **network,
                              convsel_error *error);

/* Takes a pointer for each input and each output, and returns when the outputs are written. */
convsel_status convsel_run(convsel_network *network, const void *const *inputs,
                           void *const *outputs, convsel_error *error);

const char *convsel_device_name(const convsel_network *network);

/* Releases all that a network holds, even if it reports a failure. NULL is allowed. */
convsel_status convsel_destroy(convsel_network *network);

#ifdef __cplusplus
}
#endif
#endif
