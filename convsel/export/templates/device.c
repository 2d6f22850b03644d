/* Choosing a device, and holding the plan to its limits. */
#include <ctype.h>
#include <string.h>

#include "internal.h"

#define MOST 32 /* platforms, and devices of one */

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

static convsel_status describe(cl_platform_id platform, Device *device, convsel_error *error) {
  CALL(clGetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof device->platform, device->platform, NULL);
  CALL(clGetDeviceInfo, device->id, CL_DEVICE_NAME, sizeof device->name, device->name, NULL);
  CALL(clGetDeviceInfo, device->id, CL_DEVICE_TYPE, sizeof device->type, &device->type, NULL);
  snprintf(device->label, sizeof device->label, "%s (%s)", device->name, device->platform);
  return CONVSEL_OK;
}

static int likeness(const Device *device) {
  const Plan *plan = &convsel_plan;
  return 4 * mentions(device->name, plan->device) + 2 * !strcmp(device->platform, plan->platform) +
         (plan->for_gpu == !!(device->type & CL_DEVICE_TYPE_GPU));
}

convsel_status convsel_find_device(const char *wanted, Device *device, convsel_error *error) {
  cl_platform_id platforms[MOST];
  cl_uint platform_count = 0;
  int best = -1;
  if (clGetPlatformIDs(MOST, platforms, &platform_count)) platform_count = 0;
  for (cl_uint p = 0; p < platform_count && p < MOST; ++p) {
    cl_device_id ids[MOST];
    cl_uint count = 0;
    /* A driver that cannot list or describe its devices has none to offer. */
    if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST, ids, &count)) continue;
    for (cl_uint d = 0; d < count && d < MOST; ++d) {
      Device found;
      found.id = ids[d];
      if (describe(platforms[p], &found, NULL)) continue;
      const int named = !wanted || mentions(found.label, wanted) ||
                        (is_pocl(&found) && mentions("pocl", wanted));
      const int rank = likeness(&found) + 8 * !convsel_check_device(&found, NULL);
      if (named && rank > best) best = rank, *device = found;
    }
  }
  if (best >= 0) return CONVSEL_OK;
  if (!wanted) return convsel_fail(error, CONVSEL_NO_DEVICE, "there is no OpenCL device");
  return convsel_fail(error, CONVSEL_NO_DEVICE, "no OpenCL device has '%s' in its name", wanted);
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
  CALL(clGetDeviceInfo, device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest, NULL);
  CALL(clGetDeviceInfo, device->id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, NULL);
  CALL(clGetDeviceInfo, device->id, CL_DEVICE_ENDIAN_LITTLE, sizeof little_endian, &little_endian, NULL);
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
  CALL(clGetDeviceInfo, device->id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof local, &local, NULL);
  /* These two run a kernel in any work-group that the device allows, whatever they report for it.
   * NVIDIA's also understates its local memory, and refuses at the build what does not fit. */
  const int nvidia = mentions(device->platform, "NVIDIA");
  if (nvidia || mentions(device->name, "llvmpipe"))
    CALL(clGetDeviceInfo, device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof group, &group, NULL);
  if (launch->local[0] > group)
    return convsel_fail(error, CONVSEL_DEVICE_LIMIT,
                        "%s needs work-groups of %zu, but %s allows it %zu; export with --max-group %zu",
                        launch->kernel, launch->local[0], device->label, group, group);
  return nvidia ? CONVSEL_OK : within(device, "bytes of local memory", used, local, error);
}

const char *convsel_build_options(const Device *device) {
  const int prefetches = device->type == CL_DEVICE_TYPE_CPU &&
                         (is_pocl(device) || !strncmp(device->platform, "Intel", 5));
  return prefetches ? "-w -DHAS_PREFETCH_BUILTIN" : "-w";
}
