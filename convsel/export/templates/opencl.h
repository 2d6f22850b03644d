/* The part of OpenCL 1.2 that is used here, so that no headers need be installed. */
#ifndef CONVSEL_OPENCL_H
#define CONVSEL_OPENCL_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define CL_CALL __stdcall
#else
#define CL_CALL
#endif

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
typedef struct {
  size_t origin, size;
} cl_buffer_region;
typedef void(CL_CALL *cl_context_callback)(const char *, const void *, size_t, void *);
typedef void(CL_CALL *cl_build_callback)(cl_program, void *);

#define CL_DEVICE_TYPE_CPU 2u
#define CL_DEVICE_TYPE_GPU 4u
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu
#define CL_MEM_READ_WRITE 1u
#define CL_MEM_WRITE_ONLY 2u
#define CL_MEM_READ_ONLY 4u
#define CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE 1u
#define CL_QUEUE_PROFILING_ENABLE 2u
#define CL_PLATFORM_VERSION 0x0901
#define CL_PLATFORM_NAME 0x0902
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_COMPUTE_UNITS 0x1002
#define CL_DEVICE_MAX_WORK_GROUP_SIZE 0x1004
#define CL_DEVICE_MAX_MEM_ALLOC_SIZE 0x1010
#define CL_DEVICE_GLOBAL_MEM_SIZE 0x101F
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_ENDIAN_LITTLE 0x1026
#define CL_DEVICE_NAME 0x102B
#define CL_DRIVER_VERSION 0x102D
#define CL_DEVICE_VERSION 0x102F
#define CL_DEVICE_PLATFORM 0x1031
#define CL_CONTEXT_DEVICES 0x1081
#define CL_QUEUE_CONTEXT 0x1090
#define CL_QUEUE_DEVICE 0x1091
#define CL_QUEUE_PROPERTIES 0x1093
#define CL_MEM_OBJECT_BUFFER 0x10F0
#define CL_MEM_TYPE 0x1100
#define CL_MEM_FLAGS 0x1101
#define CL_MEM_SIZE 0x1102
#define CL_MEM_CONTEXT 0x1106
#define CL_MEM_ASSOCIATED_MEMOBJECT 0x1107
#define CL_MEM_OFFSET 0x1108
#define CL_PROGRAM_DEVICES 0x1163
#define CL_PROGRAM_BINARY_SIZES 0x1165
#define CL_PROGRAM_BINARIES 0x1166
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_KERNEL_WORK_GROUP_SIZE 0x11B0
#define CL_KERNEL_LOCAL_MEM_SIZE 0x11B2
#define CL_BUFFER_CREATE_TYPE_REGION 0x1220
#define CL_PROFILING_COMMAND_START 0x1282
#define CL_PROFILING_COMMAND_END 0x1283

/* The last parameters of a question, and those of a command. */
#define CL_QUERY cl_uint, size_t, void *, size_t *
#define CL_EVENTS cl_uint, const cl_event *, cl_event *

#define OPENCL_FUNCTIONS(X) \
  X(cl_int, clGetPlatformIDs, (cl_uint, cl_platform_id *, cl_uint *)) \
  X(cl_int, clGetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)) \
  X(cl_int, clGetPlatformInfo, (cl_platform_id, CL_QUERY)) \
  X(cl_int, clGetDeviceInfo, (cl_device_id, CL_QUERY)) \
  X(cl_int, clGetContextInfo, (cl_context, CL_QUERY)) \
  X(cl_int, clGetCommandQueueInfo, (cl_command_queue, CL_QUERY)) \
  X(cl_int, clGetMemObjectInfo, (cl_mem, CL_QUERY)) \
  X(cl_int, clGetProgramInfo, (cl_program, CL_QUERY)) \
  X(cl_int, clGetProgramBuildInfo, (cl_program, cl_device_id, CL_QUERY)) \
  X(cl_int, clGetKernelWorkGroupInfo, (cl_kernel, cl_device_id, CL_QUERY)) \
  X(cl_int, clGetEventProfilingInfo, (cl_event, CL_QUERY)) \
  X(cl_context, clCreateContext, \
    (const intptr_t *, cl_uint, const cl_device_id *, cl_context_callback, void *, cl_int *)) \
  X(cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *)) \
  X(cl_mem, clCreateBuffer, (cl_context, cl_ulong, size_t, void *, cl_int *)) \
  X(cl_mem, clCreateSubBuffer, (cl_mem, cl_ulong, cl_uint, const void *, cl_int *)) \
  X(cl_program, clCreateProgramWithSource, \
    (cl_context, cl_uint, const char **, const size_t *, cl_int *)) \
  X(cl_program, clCreateProgramWithBinary, \
    (cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char **, cl_int *, cl_int *)) \
  X(cl_int, clBuildProgram, \
    (cl_program, cl_uint, const cl_device_id *, const char *, cl_build_callback, void *)) \
  X(cl_kernel, clCreateKernel, (cl_program, const char *, cl_int *)) \
  X(cl_int, clSetKernelArg, (cl_kernel, cl_uint, size_t, const void *)) \
  X(cl_int, clEnqueueNDRangeKernel, \
    (cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *, CL_EVENTS)) \
  X(cl_int, clEnqueueWriteBuffer, \
    (cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, CL_EVENTS)) \
  X(cl_int, clEnqueueReadBuffer, \
    (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, CL_EVENTS)) \
  X(cl_int, clEnqueueFillBuffer, \
    (cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, CL_EVENTS)) \
  X(cl_int, clFinish, (cl_command_queue)) \
  X(cl_int, clRetainContext, (cl_context)) \
  X(cl_int, clRetainCommandQueue, (cl_command_queue)) \
  X(cl_int, clReleaseEvent, (cl_event)) \
  X(cl_int, clReleaseKernel, (cl_kernel)) \
  X(cl_int, clReleaseProgram, (cl_program)) \
  X(cl_int, clReleaseMemObject, (cl_mem)) \
  X(cl_int, clReleaseCommandQueue, (cl_command_queue)) \
  X(cl_int, clReleaseContext, (cl_context))

/* With CONVSEL_DLOPEN the driver is found when a network is created, and is not linked. That is so
 * on Android, whose NDK has no library to link with. */
#ifndef CONVSEL_DLOPEN
#ifdef __ANDROID__
#define CONVSEL_DLOPEN 1
#else
#define CONVSEL_DLOPEN 0
#endif
#endif

#if CONVSEL_DLOPEN
#define DECLARE_POINTER(result, name, parameters) result(CL_CALL *name) parameters;
typedef struct {
  OPENCL_FUNCTIONS(DECLARE_POINTER)
} OpenCLFunctions;
extern OpenCLFunctions convsel_opencl;
#define CL(function) convsel_opencl.function
#else
#define DECLARE_FUNCTION(result, name, parameters) result CL_CALL name parameters;
OPENCL_FUNCTIONS(DECLARE_FUNCTION)
#define CL(function) function
#endif

#endif
