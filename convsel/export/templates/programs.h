/* Building a program from its source or from the cache. This is a part of network.c. */
#include "cache.h"

/* What all the programs of a network are built with, and how many came from their sources. */
typedef struct {
  cl_context context;
  Device device;
  char cache[MAX_PATH_BYTES];
  size_t compiled;
} Compiler;

typedef struct {
  cl_program program;
  int is_from_source;
} BuiltProgram;

static cl_int build(const Compiler *compiler, const Program *source, cl_program program) {
  const Device *device = &compiler->device;
  const BuildOptions options = convsel_build_options(device, source);
  return CL(clBuildProgram)(program, 1, &device->id, options.text, NULL, NULL);
}

/* Returns NULL if the cache has no binary that the driver accepts. */
static cl_program load_binary(const Compiler *compiler, const Program *source) {
  CacheEntry entry;
  size_t bytes;
  cl_int code, binary_code = 0;
  if (!find_entry(&entry, compiler->cache, &compiler->device, source)) return NULL;
  unsigned char *binary = read_entry(&entry, &bytes);
  const unsigned char *binaries[] = {binary};
  if (!binary) return NULL;
  cl_program program = CL(clCreateProgramWithBinary)(compiler->context, 1, &compiler->device.id,
                                                     &bytes, binaries, &binary_code, &code);
  const int is_built = !code && !binary_code && !build(compiler, source, program);
  free(binary);
  if (!is_built && program) CL(clReleaseProgram)(program);
  return is_built ? program : NULL;
}

/* A program has a binary for each device of its context. Not every driver skips a null pointer. */
static void store_binary(const Compiler *compiler, const Program *source, cl_program program) {
  CacheEntry entry;
  cl_device_id ids[MAX_DEVICES];
  size_t sizes[MAX_DEVICES], bytes, allocated = 0;
  unsigned char *binaries[MAX_DEVICES];
  if (!find_entry(&entry, compiler->cache, &compiler->device, source)) return;
  if (CL(clGetProgramInfo)(program, CL_PROGRAM_DEVICES, sizeof ids, ids, &bytes)) return;
  const size_t count = bytes / sizeof *ids;
  if (CL(clGetProgramInfo)(program, CL_PROGRAM_BINARY_SIZES, count * sizeof *sizes, sizes, NULL)) return;
  while (allocated < count && (binaries[allocated] = malloc(sizes[allocated] + 1))) ++allocated;
  const int is_read = allocated == count && !CL(clGetProgramInfo)(program, CL_PROGRAM_BINARIES,
                                                                  count * sizeof *binaries, binaries, NULL);
  for (size_t i = 0; i < allocated; ++i) {
    if (is_read && ids[i] == compiler->device.id && sizes[i]) write_entry(&entry, binaries[i], sizes[i]);
    free(binaries[i]);
  }
}

static convsel_status build_failure(const Device *device, cl_program program, cl_int code,
                                    convsel_error *error) {
  size_t bytes = 0;
  char *log = NULL;
  if (!CL(clGetProgramBuildInfo)(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes))
    log = calloc(bytes + 1, 1);
  if (log && CL(clGetProgramBuildInfo)(program, device->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL)) *log = 0;
  convsel_fail(error, CONVSEL_OPENCL_ERROR, "clBuildProgram failed with %d on %s: %s", (int)code,
               device->label, log ? log : "");
  free(log);
  return CONVSEL_OPENCL_ERROR;
}

/* `text` is all of kernels.cl. The caller releases the program, also after a failure. */
static convsel_status make_program(Compiler *compiler, const char *text, const Program *source,
                                   BuiltProgram *built, convsel_error *error) {
  const char *parts[] = {text + source->offsets[0], text + source->offsets[1]};
  cl_int code;
  if ((built->program = load_binary(compiler, source))) return CONVSEL_OK;
  built->program = CL(clCreateProgramWithSource)(compiler->context, 2, parts, source->sizes, &code);
  CHECK(code, "clCreateProgramWithSource");
  if ((code = build(compiler, source, built->program)))
    return build_failure(&compiler->device, built->program, code, error);
  built->is_from_source = 1;
  ++compiler->compiled;
  return CONVSEL_OK;
}
