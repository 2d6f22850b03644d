/* Creating, running and destroying a network, by the tables of plan.c. */
#include <stdlib.h>

#include "internal.h"

static const Plan *const plan = &convsel_plan;

struct convsel_network {
  Device device;
  cl_context context;
  cl_command_queue queue;
  cl_mem *buffers;
  cl_program *programs;
  cl_kernel *kernels; /* one for each launch, with its arguments set */
};

/* What is needed only while a network is being created. */
typedef struct {
  FILE *weights, *kernels;
  char *data;
} Files;

static convsel_status allocate(convsel_network *network, convsel_error *error) {
  cl_int code;
  for (size_t i = 0; i < plan->buffer_count; ++i) {
    const Buffer *buffer = plan->buffers + i;
    const cl_buffer_region region = {(size_t)buffer->offset, (size_t)buffer->bytes};
    network->buffers[i] =
        buffer->parent < 0
            ? clCreateBuffer(network->context, CL_MEM_READ_WRITE, region.size, NULL, &code)
            : clCreateSubBuffer(network->buffers[buffer->parent], CL_MEM_READ_WRITE,
                                CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
    CHECK(code, buffer->parent < 0 ? "clCreateBuffer" : "clCreateSubBuffer");
  }
  return CONVSEL_OK;
}

static convsel_status build_failure(const Device *device, cl_program program, cl_int code,
                                    convsel_error *error) {
  size_t bytes = 0;
  char *log = NULL;
  if (!clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes))
    log = calloc(bytes + 1, 1);
  if (log && clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL)) *log = 0;
  convsel_fail(error, CONVSEL_OPENCL_ERROR, "clBuildProgram failed with %d on %s: %s", (int)code,
               device->label, log ? log : "");
  free(log);
  return CONVSEL_OPENCL_ERROR;
}

static convsel_status build(convsel_network *network, Files *files, convsel_error *error) {
  const Device *device = &network->device;
  cl_int code;
  for (size_t i = 0; i < plan->program_count; ++i) {
    TRY(convsel_read(files->kernels, "kernels.cl", plan->programs[i], &files->data, error));
    const char *source = files->data;
    const size_t bytes = (size_t)plan->programs[i].bytes;
    network->programs[i] = clCreateProgramWithSource(network->context, 1, &source, &bytes, &code);
    CHECK(code, "clCreateProgramWithSource");
    code = clBuildProgram(network->programs[i], 1, &device->id, convsel_build_options(device), NULL, NULL);
    if (code) return build_failure(device, network->programs[i], code, error);
  }
  return CONVSEL_OK;
}

static convsel_status bind(convsel_network *network, convsel_error *error) {
  cl_int code;
  for (size_t i = 0; i < plan->launch_count; ++i) {
    const Launch *launch = plan->launches + i;
    network->kernels[i] = clCreateKernel(network->programs[launch->program], launch->kernel, &code);
    CHECK(code, "clCreateKernel");
    for (cl_uint j = 0; j < launch->arguments; ++j) {
      const Argument *argument = plan->arguments + launch->first_argument + j;
      const cl_mem buffer = argument->buffer < 0 ? NULL : network->buffers[argument->buffer];
      if (argument->value)
        CALL(clSetKernelArg, network->kernels[i], j, argument->bytes, argument->value);
      else
        CALL(clSetKernelArg, network->kernels[i], j, sizeof buffer, &buffer);
    }
    TRY(convsel_check_kernel(&network->device, network->kernels[i], launch, error));
  }
  return CONVSEL_OK;
}

static convsel_status start(convsel_network *network, size_t first, size_t end, convsel_error *error) {
  for (size_t i = first; i < end; ++i) {
    const Launch *launch = plan->launches + i;
    CALL(clEnqueueNDRangeKernel, network->queue, network->kernels[i], launch->dimensions,
         launch->offset, launch->global, launch->local, 0, NULL, NULL);
  }
  return CONVSEL_OK;
}

static convsel_status pack(convsel_network *network, Files *files, convsel_error *error) {
  size_t started = 0;
  for (size_t i = 0; i < plan->load_count; ++i) {
    const Load *load = plan->loads + i;
    TRY(start(network, started, load->after, error));
    started = load->after;
    TRY(convsel_read(files->weights, "weights.bin", load->from, &files->data, error));
    CALL(clEnqueueWriteBuffer, network->queue, network->buffers[load->buffer], 1, 0,
         (size_t)load->from.bytes, files->data, 0, NULL, NULL);
  }
  TRY(start(network, started, plan->first_run, error));
  CALL(clFinish, network->queue);
  return CONVSEL_OK;
}

static convsel_status set_up(convsel_network *network, const char *folder, const char *device,
                             Files *files, convsel_error *error) {
  cl_int code;
  TRY(convsel_open(folder, "weights.bin", plan->weights_bytes, &files->weights, error));
  TRY(convsel_open(folder, "kernels.cl", plan->kernels_bytes, &files->kernels, error));
  TRY(convsel_find_device(device, &network->device, error));
  TRY(convsel_check_device(&network->device, error));
  network->buffers = calloc(plan->buffer_count, sizeof(cl_mem));
  network->programs = calloc(plan->program_count, sizeof(cl_program));
  network->kernels = calloc(plan->launch_count, sizeof(cl_kernel));
  if (!network->buffers || !network->programs || !network->kernels)
    return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for the network");
  network->context = clCreateContext(NULL, 1, &network->device.id, NULL, NULL, &code);
  CHECK(code, "clCreateContext");
  network->queue = clCreateCommandQueue(network->context, network->device.id, 0, &code);
  CHECK(code, "clCreateCommandQueue");
  TRY(allocate(network, error));
  TRY(build(network, files, error));
  TRY(bind(network, error));
  return pack(network, files, error);
}

convsel_status convsel_create(const char *folder, const char *device, convsel_network **network,
                              convsel_error *error) {
  Files files = {NULL, NULL, NULL};
  if (network) *network = NULL;
  if (!folder || !network)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the folder or the network is NULL");
  convsel_network *own = calloc(1, sizeof *own);
  if (!own) return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for the network");
  const convsel_status status = set_up(own, folder, device, &files, error);
  if (files.weights) fclose(files.weights);
  if (files.kernels) fclose(files.kernels);
  free(files.data);
  if (status == CONVSEL_OK)
    *network = own;
  else
    convsel_destroy(own);
  return status;
}

static convsel_status enqueue(convsel_network *network, const void *const *inputs,
                              void *const *outputs, convsel_error *error) {
  for (size_t i = 0; i < convsel_input_count; ++i)
    CALL(clEnqueueWriteBuffer, network->queue, network->buffers[plan->input_buffers[i]], 0, 0,
         convsel_inputs[i].bytes, inputs[i], 0, NULL, NULL);
  TRY(start(network, plan->first_run, plan->launch_count, error));
  /* The last read waits, and so reports a kernel that failed. */
  for (size_t i = 0; i < convsel_output_count; ++i)
    CALL(clEnqueueReadBuffer, network->queue, network->buffers[plan->output_buffers[i]],
         i + 1 == convsel_output_count, 0, convsel_outputs[i].bytes, outputs[i], 0, NULL, NULL);
  return CONVSEL_OK;
}

convsel_status convsel_run(convsel_network *network, const void *const *inputs,
                           void *const *outputs, convsel_error *error) {
  int complete = network && inputs && outputs;
  for (size_t i = 0; complete && i < convsel_input_count; ++i) complete = inputs[i] != NULL;
  for (size_t i = 0; complete && i < convsel_output_count; ++i) complete = outputs[i] != NULL;
  if (!complete) return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the network or a tensor is NULL");
  const convsel_status status = enqueue(network, inputs, outputs, error);
  /* Also after a failure, nothing may go on using the caller's memory. */
  const cl_int finished = clFinish(network->queue);
  TRY(status);
  CHECK(finished, "clFinish");
  return CONVSEL_OK;
}

const char *convsel_device_name(const convsel_network *network) {
  return network ? network->device.label : "";
}

convsel_status convsel_destroy(convsel_network *network) {
  if (!network) return CONVSEL_OK;
  cl_int failed = network->queue ? clFinish(network->queue) : 0;
  for (size_t i = 0; network->kernels && i < plan->launch_count; ++i)
    if (network->kernels[i]) failed |= clReleaseKernel(network->kernels[i]);
  for (size_t i = 0; network->programs && i < plan->program_count; ++i)
    if (network->programs[i]) failed |= clReleaseProgram(network->programs[i]);
  for (size_t i = plan->buffer_count; network->buffers && i--;)
    if (network->buffers[i]) failed |= clReleaseMemObject(network->buffers[i]);
  if (network->queue) failed |= clReleaseCommandQueue(network->queue);
  if (network->context) failed |= clReleaseContext(network->context);
  free(network->kernels);
  free(network->programs);
  free(network->buffers);
  free(network);
  return failed ? CONVSEL_OPENCL_ERROR : CONVSEL_OK;
}
