/* A network that convsel has planned. It needs an OpenCL 1.2 driver and nothing else.
 *
 * A function that fails returns a status other than CONVSEL_OK, and describes the cause in `error`
 * unless that is NULL. One thread at a time may use a network. */

/* The types that all exports share, whatever their names. */
#ifndef CONVSEL_TYPES_2
#define CONVSEL_TYPES_2

#include <stddef.h>

/* Pointers to these are OpenCL's cl_context, cl_command_queue and cl_mem. */
struct _cl_context;
struct _cl_command_queue;
struct _cl_mem;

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

/* A part of a run. `name` is that of the model's node, and `kernel` says what computes it. */
typedef struct {
  const char *name, *kernel;
} convsel_layer;

/* The contents of a file, at any alignment. */
typedef struct {
  const void *data;
  size_t bytes;
} convsel_memory;

/* Start from all zeros, and set what you need. Nothing that this points to need outlive the call. */
typedef struct {
  /* The folder of weights.bin and kernels.cl. It is not read for one that is given in memory. */
  const char *folder;
  convsel_memory weights, kernels;

  /* Part of the name of a device or its platform, in any case. NULL takes the device that is most
   * like the plan's. */
  const char *device;
  /* The caller's context, to choose the device from, and the caller's in-order queue, which decides
   * both the context and the device. The network keeps a reference to each. */
  struct _cl_context *context;
  struct _cl_command_queue *queue;

  /* The folder for compiled programs, which is made if need be, or "" for no cache. Nobody else
   * should be able to write to it. NULL takes $CONVSEL_CACHE_DIR/exported; or else convsel/exported
   * in the user's cache folder, if that can be written; or else cache in `folder`. */
  const char *cache;
} convsel_options;

#endif

#ifndef CONVSEL_NETWORK_H
#define CONVSEL_NETWORK_H

#ifdef __cplusplus
extern "C" {
#endif

/* In the model's order. */
extern const convsel_tensor convsel_inputs[], convsel_outputs[];
extern const size_t convsel_input_count, convsel_output_count;

/* In the order that they run. */
extern const convsel_layer convsel_layers[];
extern const size_t convsel_layer_count;

typedef struct convsel_network convsel_network;

/* Builds the kernels, or loads them from the cache, and packs the weights. */
convsel_status convsel_create_with(const convsel_options *options, convsel_network **network,
                                   convsel_error *error);

/* The same, with no options but these two. */
convsel_status convsel_create(const char *folder, const char *device, convsel_network **network,
                              convsel_error *error);

/* Takes a pointer for each input and each output, and returns when the outputs are written. */
convsel_status convsel_run(convsel_network *network, const void *const *inputs,
                           void *const *outputs, convsel_error *error);

/* Takes a buffer of the network's context for each input and each output. It queues a run on them,
 * and neither copies, flushes nor waits. Kernels may read an output, so that must be
 * CL_MEM_READ_WRITE, and it must overlap no other tensor. */
convsel_status convsel_enqueue(convsel_network *network, struct _cl_mem *const *inputs,
                               struct _cl_mem *const *outputs, convsel_error *error);

/* Runs once on some inputs, and writes the device's time for each of the layers to `seconds`. */
convsel_status convsel_profile(convsel_network *network, const void *const *inputs, double *seconds,
                               convsel_error *error);

/* These are valid until the network is destroyed. The folder is "" if there is no cache. */
struct _cl_context *convsel_context(const convsel_network *network);
struct _cl_command_queue *convsel_queue(const convsel_network *network);
const char *convsel_device_name(const convsel_network *network);
const char *convsel_cache_folder(const convsel_network *network);

/* How many programs had to be compiled from source, because the cache did not have them. */
size_t convsel_programs_compiled(const convsel_network *network);

/* Releases all that a network holds, even if it reports a failure. NULL is allowed. */
convsel_status convsel_destroy(convsel_network *network);

#ifdef __cplusplus
}
#endif
#endif
