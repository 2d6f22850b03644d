/* The tables of plan.c, and what the other files share. */
#ifndef CONVSEL_INTERNAL_H
#define CONVSEL_INTERNAL_H

#include <stdio.h>

#include "network.h"
#include "opencl.h"

/* A stretch of a file, with its Adler-32. */
typedef struct {
  uint64_t offset, bytes;
  uint32_t checksum;
} Stretch;

/* Memory of its own if `parent` is -1, and else that buffer's from `offset` on. */
typedef struct {
  uint64_t bytes;
  int parent;
  uint64_t offset;
} Buffer;

/* A buffer; or, if `buffer` is -1, some bytes; or, without those, a null pointer. */
typedef struct {
  int buffer;
  size_t bytes;
  const char *value;
} Argument;

typedef struct {
  size_t program;
  const char *kernel;
  size_t first_argument;
  cl_uint arguments, dimensions;
  size_t offset[3], global[3], local[3];
} Launch;

/* Part of weights.bin, which goes to a buffer once `after` launches have been started. */
typedef struct {
  size_t buffer;
  Stretch from;
  size_t after;
} Load;

/* The launches before `first_run` pack the weights, and the others are one run. */
typedef struct {
  const char *device, *platform;
  int for_gpu, needs_its_platform, for_short_loops;
  uint64_t weights_bytes, kernels_bytes;
  size_t buffer_count, program_count, load_count, launch_count, first_run;
  const Buffer *buffers;
  const Stretch *programs;
  const Load *loads;
  const Argument *arguments;
  const Launch *launches;
  const size_t *input_buffers, *output_buffers;
} Plan;

extern const Plan convsel_plan;

typedef struct {
  cl_device_id id;
  cl_ulong type;
  char name[256], platform[256], label[520];
} Device;

convsel_status convsel_fail(convsel_error *error, convsel_status status, const char *format, ...);

#define TRY(expression)                           \
  do {                                            \
    const convsel_status failure = (expression);  \
    if (failure != CONVSEL_OK) return failure;    \
  } while (0)

#define CHECK(code, call)                                                                         \
  do {                                                                                            \
    const cl_int result = (code);                                                                 \
    if (result) return convsel_fail(error, CONVSEL_OPENCL_ERROR, "%s failed with %d", call, (int)result); \
  } while (0)

#define CALL(function, ...) CHECK(function(__VA_ARGS__), #function)

convsel_status convsel_find_device(const char *wanted, Device *device, convsel_error *error);
convsel_status convsel_check_device(const Device *device, convsel_error *error);
convsel_status convsel_check_kernel(const Device *device, cl_kernel kernel, const Launch *launch,
                                    convsel_error *error);
const char *convsel_build_options(const Device *device);

/* The caller closes `*file` and frees `*data`, also after a failure. */
convsel_status convsel_open(const char *folder, const char *name, uint64_t bytes, FILE **file,
                            convsel_error *error);
convsel_status convsel_read(FILE *file, const char *name, Stretch from, char **data,
                            convsel_error *error);

#endif
