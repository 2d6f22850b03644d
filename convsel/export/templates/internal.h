/* The tables of plan.c, and what the other files share. */
#ifndef CONVSEL_INTERNAL_H
#define CONVSEL_INTERNAL_H

#include <stdio.h>

#include "network.h"
#include "opencl.h"

#define MAX_DEVICES 32 /* platforms, devices of one platform, and devices of one context */
#define MAX_PATH_BYTES 4096

/* Some bytes of a file, with their Adler-32. */
typedef struct {
  uint64_t offset, bytes;
  uint32_t checksum;
} Range;

/* Memory of its own if `parent` is -1, and else that buffer's from `offset` on. One that is not
 * `kept` is released once the weights are packed. */
typedef struct {
  uint64_t bytes;
  int parent;
  uint64_t offset;
  int kept;
} Buffer;

/* A source is two parts of kernels.cl, as many programs differ only in their defines. `digest` is
 * a hash of both, and `needs_3` says that the source is OpenCL C 3.0. */
typedef struct {
  size_t offsets[2], sizes[2];
  const char *digest;
  int needs_3;
} Program;

/* A buffer; or, if `buffer` is -1, some bytes; or, without those, a null pointer. */
typedef struct {
  int buffer;
  size_t bytes;
  const char *value;
} Argument;

typedef struct {
  size_t layer, program;
  const char *kernel;
  size_t first_argument;
  cl_uint arguments, dimensions;
  size_t offset[3], global[3], local[3];
} Launch;

/* An argument of a launch that is an input or an output, which count as in `tensor_at`. */
typedef struct {
  size_t launch;
  cl_uint argument;
  size_t tensor;
} TensorUse;

/* Part of weights.bin, which goes to a buffer once `after` launches have been started. */
typedef struct {
  size_t buffer;
  Range from;
  size_t after;
} Load;

/* A tensor of check.bin. An output has limits on its largest error and on its mean one. */
typedef struct {
  Range from;
  double tolerance, mean_tolerance;
} Sample;

/* The launches before `first_run` pack the weights, and the others are one run. `tensor_buffers`
 * and `samples` have the inputs and then the outputs. There are no samples if `check_bytes` is 0. */
typedef struct {
  const char *device, *platform;
  int for_gpu, needs_its_platform, for_short_loops;
  uint64_t weights_bytes, check_bytes;
  Range kernels;
  size_t buffer_count, program_count, load_count, use_count, launch_count, first_run;
  const Buffer *buffers;
  const Program *programs;
  const Load *loads;
  const Argument *arguments;
  const Launch *launches;
  const TensorUse *uses;
  const size_t *tensor_buffers;
  const Sample *samples;
} Plan;

extern const Plan convsel_plan;

#define TENSOR_COUNT (convsel_input_count + convsel_output_count)

static inline const convsel_tensor *tensor_at(size_t i) {
  return i < convsel_input_count ? convsel_inputs + i : convsel_outputs + (i - convsel_input_count);
}

typedef struct {
  cl_device_id id;
  cl_ulong type;
  cl_uint compute_units;
  char name[256], platform[256], label[520];
  char version[512], platform_version[512], driver[512];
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

#define CALL(function, ...) CHECK(CL(function)(__VA_ARGS__), #function)

/* Reads a property into a variable or an array. */
#define ASK(function, object, property, answer) \
  CALL(function, object, property, sizeof(answer), &(answer), NULL)

/* Sets `*context` to the caller's, or to NULL if the options name neither a context nor a queue. */
convsel_status convsel_choose_device(const convsel_options *options, Device *device,
                                     cl_context *context, convsel_error *error);
convsel_status convsel_check_device(const Device *device, convsel_error *error);
convsel_status convsel_check_kernel(const Device *device, cl_kernel kernel, const Launch *launch,
                                    convsel_error *error);

typedef struct {
  char text[64];
} BuildOptions;

BuildOptions convsel_build_options(const Device *device, const Program *program);

/* One of the export's files, which is on the disk or in the caller's memory. */
typedef struct {
  const char *name, *memory;
  FILE *stream;
  char *copy;
} File;

/* A file starts as zeros but for its name. The caller closes it, also after a failure. What a read
 * gives is valid until the next. */
convsel_status convsel_open(File *file, const char *folder, const convsel_memory *memory,
                            uint64_t bytes, convsel_error *error);
convsel_status convsel_read(File *file, Range from, const char **data, convsel_error *error);
void convsel_close(File *file);

#endif
