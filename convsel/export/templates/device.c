/* Choosing a device, and holding the plan to its limits. */
#include <ctype.h>
#include <string.h>

#include "internal.h"
#include "loader.h"

static int mentions(const char *text, const char *part) {
  for (;; ++text) {
    size_t i = 0;
    while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) ++i;
    if (!part[i]) return 1;
    if (!*text) return 0;
  }
}

static int is_pocl(const Device *device) {
  return mentions(device->platform, "Portable Computing Language");
}

static convsel_status describe(cl_device_id id, Device *device, convsel_error *error) {
  cl_platform_id platform;
  device->id = id;
  ASK(clGetDeviceInfo, id, CL_DEVICE_PLATFORM, platform);
  ASK(clGetPlatformInfo, platform, CL_PLATFORM_NAME, device->platform);
  ASK(clGetPlatformInfo, platform, CL_PLATFORM_VERSION, device->platform_version);
  ASK(clGetDeviceInfo, id, CL_DEVICE_NAME, device->name);
  ASK(clGetDeviceInfo, id, CL_DEVICE_VERSION, device->version);
  ASK(clGetDeviceInfo, id, CL_DRIVER_VERSION, device->driver);
  ASK(clGetDeviceInfo, id, CL_DEVICE_TYPE, device->type);
  ASK(clGetDeviceInfo, id, CL_DEVICE_MAX_COMPUTE_UNITS, device->compute_units);
  snprintf(device->label, sizeof device->label, "%s (%s)", device->name, device->platform);
  return CONVSEL_OK;
}

static int likeness(const Device *device) {
  const Plan *plan = &convsel_plan;
  return 4 * mentions(device->name, plan->device) + 2 * !strcmp(device->platform, plan->platform) +
         (plan->for_gpu == !!(device->type & CL_DEVICE_TYPE_GPU));
}

/* Replaces `device` with any of `ids` that has the wanted name and a rank above `*best`. */
static void consider(const cl_device_id *ids, size_t count, const char *wanted, Device *device,
                     int *best) {
  for (size_t i = 0; i < count && i < MAX_DEVICES; ++i) {
    Device found;
    if (describe(ids[i], &found, NULL)) continue;
    const int named = !wanted || mentions(found.label, wanted) ||
                      (is_pocl(&found) && mentions("pocl", wanted));
    const int rank = likeness(&found) + 8 * !convsel_check_device(&found, NULL);
    if (named && rank > *best) *best = rank, *device = found;
  }
}

static void consider_all(const char *wanted, Device *device, int *best) {
  cl_platform_id platforms[MAX_DEVICES];
  cl_device_id ids[MAX_DEVICES];
  cl_uint platform_count, count;
  if (CL(clGetPlatformIDs)(MAX_DEVICES, platforms, &platform_count)) return;
  for (cl_uint i = 0; i < platform_count && i < MAX_DEVICES; ++i)
    /* A driver that cannot list or describe its devices has none to offer. */
    if (!CL(clGetDeviceIDs)(platforms[i], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count))
      consider(ids, count, wanted, device, best);
}

static convsel_status examine_queue(const convsel_options *options, cl_device_id *id,
                                    cl_context *context, convsel_error *error) {
  cl_ulong properties;
  ASK(clGetCommandQueueInfo, options->queue, CL_QUEUE_PROPERTIES, properties);
  ASK(clGetCommandQueueInfo, options->queue, CL_QUEUE_CONTEXT, *context);
  ASK(clGetCommandQueueInfo, options->queue, CL_QUEUE_DEVICE, *id);
  if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT,
                        "the queue is out of order, but the launches need an in-order one");
  if (options->context && options->context != *context)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the queue belongs to another context");
  return CONVSEL_OK;
}

convsel_status convsel_choose_device(const convsel_options *options, Device *device,
                                     cl_context *context, convsel_error *error) {
  const char *wanted = options->device;
  cl_device_id ids[MAX_DEVICES];
  size_t bytes = sizeof *ids;
  int best = -1;
  TRY(load_opencl(error));
  *context = options->context;
  if (options->queue)
    TRY(examine_queue(options, ids, context, error));
  else if (*context)
    CALL(clGetContextInfo, *context, CL_CONTEXT_DEVICES, sizeof ids, ids, &bytes);
  if (*context)
    consider(ids, bytes / sizeof *ids, wanted, device, &best);
  else
    consider_all(wanted, device, &best);
  if (best >= 0) return CONVSEL_OK;
  if (!wanted) return convsel_fail(error, CONVSEL_NO_DEVICE, "there is no OpenCL device");
  return convsel_fail(error, CONVSEL_NO_DEVICE, "no OpenCL device%s has '%s' in its name",
                      *context ? " of the caller's queue or context" : "", wanted);
}

static convsel_status within(const Device *device, const char *what, cl_ulong needed, cl_ulong most,
                             convsel_error *error) {
  if (needed <= most) return CONVSEL_OK;
  return convsel_fail(error, CONVSEL_DEVICE_LIMIT, "the plan needs %llu %s, but %s allows %llu",
                      (unsigned long long)needed, what, device->label, (unsigned long long)most);
}

convsel_status convsel_check_device(const Device *device, convsel_error *error) {
  const Plan *plan = &convsel_plan;
  cl_ulong largest, memory, total = 0;
  cl_uint little_endian;
  ASK(clGetDeviceInfo, device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, largest);
  ASK(clGetDeviceInfo, device->id, CL_DEVICE_GLOBAL_MEM_SIZE, memory);
  ASK(clGetDeviceInfo, device->id, CL_DEVICE_ENDIAN_LITTLE, little_endian);
  if (!little_endian)
    return convsel_fail(error, CONVSEL_DEVICE_LIMIT, "%s is big-endian", device->label);
  /* llvmpipe ends long loops without a word. */
  if ((mentions(device->name, "llvmpipe") && !plan->for_short_loops) ||
      (plan->needs_its_platform &&
       (strcmp(device->platform, plan->platform) || !mentions(device->name, plan->device))))
    return convsel_fail(error, CONVSEL_DEVICE_LIMIT,
                        "the kernels are for %s (%s), and do not run on %s; export for that device,"
                        " or with --portable",
                        plan->device, plan->platform, device->label);
  for (size_t i = 0; i < plan->buffer_count; ++i) {
    const Buffer *buffer = plan->buffers + i;
    TRY(within(device, "bytes in one buffer", buffer->bytes, largest < SIZE_MAX ? largest : SIZE_MAX, error));
    if (buffer->parent < 0) total += buffer->bytes;
  }
  return within(device, "bytes of memory", total, memory, error);
}

convsel_status convsel_check_kernel(const Device *device, cl_kernel kernel, const Launch *launch,
                                    convsel_error *error) {
  size_t group;
  cl_ulong used, local;
  CALL(clGetKernelWorkGroupInfo, kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof group, &group, NULL);
  CALL(clGetKernelWorkGroupInfo, kernel, device->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof used, &used, NULL);
  ASK(clGetDeviceInfo, device->id, CL_DEVICE_LOCAL_MEM_SIZE, local);
  /* These two run a kernel in any work-group that the device allows, whatever they report for it.
   * NVIDIA's also understates its local memory, and refuses at the build what does not fit. */
  const int nvidia = mentions(device->platform, "NVIDIA");
  if (nvidia || mentions(device->name, "llvmpipe"))
    ASK(clGetDeviceInfo, device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, group);
  if (launch->local[0] > group)
    return convsel_fail(error, CONVSEL_DEVICE_LIMIT,
                        "%s needs work-groups of %zu, but %s allows it %zu; export with --max-group %zu",
                        launch->kernel, launch->local[0], device->label, group, group);
  return nvidia ? CONVSEL_OK : within(device, "bytes of local memory", used, local, error);
}

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_ARM_DOTS (getauxval(AT_HWCAP) >> 20 & 1) /* HWCAP_ASIMDDP, which old headers lack */
#else
#define HAS_ARM_DOTS 0
#endif

BuildOptions convsel_build_options(const Device *device, const Program *program) {
  const int is_cpu = device->type == CL_DEVICE_TYPE_CPU;
  BuildOptions options = {"-w"};
  if (is_cpu && (is_pocl(device) || !strncmp(device->platform, "Intel", 5)))
    strcat(options.text, " -DHAS_PREFETCH_BUILTIN");
  if (is_cpu && is_pocl(device) && HAS_ARM_DOTS) strcat(options.text, " -DHAS_ARM_DOTS");
  if (program->needs_3 && strcmp(device->version, "OpenCL 3") >= 0) strcat(options.text, " -cl-std=CL3.0");
  return options;
}
