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

#define CL_DEVICE_TYPE_CPU 2u
#define CL_DEVICE_TYPE_GPU 4u
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu
#define CL_MEM_READ_WRITE 1u
#define CL_PLATFORM_NAME 0x0902
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_WORK_GROUP_SIZE 0x1004
#define CL_DEVICE_MAX_MEM_ALLOC_SIZE 0x1010
#define CL_DEVICE_GLOBAL_MEM_SIZE 0x101F
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_ENDIAN_LITTLE 0x1026
#define CL_DEVICE_NAME 0x102B
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_KERNEL_WORK_GROUP_SIZE 0x11B0
#define CL_KERNEL_LOCAL_MEM_SIZE 0x11B2
#define CL_BUFFER_CREATE_TYPE_REGION 0x1220

cl_int CL_CALL clGetPlatformIDs(cl_uint, cl_platform_id *, cl_uint *);
cl_int CL_CALL clGetPlatformInfo(cl_platform_id, cl_uint, size_t, void *, size_t *);
cl_int CL_CALL clGetDeviceIDs(cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *);
cl_int CL_CALL clGetDeviceInfo(cl_device_id, cl_uint, size_t, void *, size_t *);
cl_context CL_CALL clCreateContext(const intptr_t *, cl_uint, const cl_device_id *,
                                   void(CL_CALL *)(const char *, const void *, size_t, void *),
                                   void *, cl_int *);
cl_command_queue CL_CALL clCreateCommandQueue(cl_context, cl_device_id, cl_ulong, cl_int *);
cl_mem CL_CALL clCreateBuffer(cl_context, cl_ulong, size_t, void *, cl_int *);
cl_mem CL_CALL clCreateSubBuffer(cl_mem, cl_ulong, cl_uint, const void *, cl_int *);
cl_program CL_CALL clCreateProgramWithSource(cl_context, cl_uint, const char **, const size_t *,
                                             cl_int *);
cl_int CL_CALL clBuildProgram(cl_program, cl_uint, const cl_device_id *, const char *,
                              void(CL_CALL *)(cl_program, void *), void *);
cl_int CL_CALL clGetProgramBuildInfo(cl_program, cl_device_id, cl_uint, size_t, void *, size_t *);
cl_kernel CL_CALL clCreateKernel(cl_program, const char *, cl_int *);
cl_int CL_CALL clGetKernelWorkGroupInfo(cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *);
cl_int CL_CALL clSetKernelArg(cl_kernel, cl_uint, size_t, const void *);
cl_int CL_CALL clEnqueueNDRangeKernel(cl_command_queue, cl_kernel, cl_uint, const size_t *,
                                      const size_t *, const size_t *, cl_uint, const cl_event *,
                                      cl_event *);
cl_int CL_CALL clEnqueueWriteBuffer(cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *,
                                    cl_uint, const cl_event *, cl_event *);
cl_int CL_CALL clEnqueueReadBuffer(cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *,
                                   cl_uint, const cl_event *, cl_event *);
cl_int CL_CALL clFinish(cl_command_queue);
cl_int CL_CALL clReleaseKernel(cl_kernel);
cl_int CL_CALL clReleaseProgram(cl_program);
cl_int CL_CALL clReleaseMemObject(cl_mem);
cl_int CL_CALL clReleaseCommandQueue(cl_command_queue);
cl_int CL_CALL clReleaseContext(cl_context);

#endif
