/* Creating, running and destroying a network, by the tables of plan.c. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"
/* These need the types above. */
#include "buffers.h"
#include "programs.h"

static const Plan *const plan = &convsel_plan;

struct convsel_network {
  Compiler compiler;
  cl_command_queue queue;
  cl_mem *buffers;
  BuiltProgram *programs;
  cl_kernel *kernels; /* one for each launch, with its arguments set */
  cl_mem *tensors;    /* the buffers of the inputs and outputs in the next run */
  Extent *extents;
};

static convsel_status connect_to_device(convsel_network *network, const convsel_options *options,
                                        convsel_error *error) {
  Compiler *compiler = &network->compiler;
  cl_context given;
  cl_int code;
  TRY(convsel_choose_device(options, &compiler->device, &given, error));
  TRY(convsel_check_device(&compiler->device, error));
  if (given) {
    CALL(clRetainContext, given);
    compiler->context = given;
  } else {
    compiler->context = CL(clCreateContext)(NULL, 1, &compiler->device.id, NULL, NULL, &code);
    CHECK(code, "clCreateContext");
  }
  if (options->queue) {
    CALL(clRetainCommandQueue, options->queue);
    network->queue = options->queue;
  } else {
    network->queue = CL(clCreateCommandQueue)(compiler->context, compiler->device.id, 0, &code);
    CHECK(code, "clCreateCommandQueue");
  }
  return CONVSEL_OK;
}

static convsel_status allocate(convsel_network *network, convsel_error *error) {
  cl_int code;
  network->buffers = calloc(plan->buffer_count, sizeof(cl_mem));
  network->programs = calloc(plan->program_count, sizeof(BuiltProgram));
  network->kernels = calloc(plan->launch_count, sizeof(cl_kernel));
  network->tensors = calloc(TENSOR_COUNT, sizeof(cl_mem));
  network->extents = calloc(TENSOR_COUNT, sizeof(Extent));
  if (!network->buffers || !network->programs || !network->kernels || !network->tensors || !network->extents)
    return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for the network");
  for (size_t i = 0; i < plan->buffer_count; ++i) {
    const Buffer *buffer = plan->buffers + i;
    const cl_buffer_region region = {(size_t)buffer->offset, (size_t)buffer->bytes};
    network->buffers[i] =
        buffer->parent < 0
            ? CL(clCreateBuffer)(network->compiler.context, CL_MEM_READ_WRITE, region.size, NULL, &code)
            : CL(clCreateSubBuffer)(network->buffers[buffer->parent], CL_MEM_READ_WRITE,
                                    CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
    CHECK(code, buffer->parent < 0 ? "clCreateBuffer" : "clCreateSubBuffer");
  }
  return CONVSEL_OK;
}

static convsel_status make_kernels(convsel_network *network, File *kernels, convsel_error *error) {
  const char *text;
  cl_int code;
  TRY(convsel_read(kernels, plan->kernels, &text, error));
  for (size_t i = 0; i < plan->program_count; ++i)
    TRY(make_program(&network->compiler, text, plan->programs + i, network->programs + i, error));
  for (size_t i = 0; i < plan->launch_count; ++i) {
    const Launch *launch = plan->launches + i;
    network->kernels[i] = CL(clCreateKernel)(network->programs[launch->program].program, launch->kernel, &code);
    CHECK(code, "clCreateKernel");
    for (cl_uint j = 0; j < launch->arguments; ++j) {
      const Argument *argument = plan->arguments + launch->first_argument + j;
      const cl_mem buffer = argument->buffer < 0 ? NULL : network->buffers[argument->buffer];
      if (argument->value)
        CALL(clSetKernelArg, network->kernels[i], j, argument->bytes, argument->value);
      else
        CALL(clSetKernelArg, network->kernels[i], j, sizeof buffer, &buffer);
    }
    TRY(convsel_check_kernel(&network->compiler.device, network->kernels[i], launch, error));
  }
  return CONVSEL_OK;
}

/* `events` is NULL, or gets one for each launch. */
static convsel_status start(convsel_network *network, cl_command_queue queue, size_t first,
                            size_t end, cl_event *events, convsel_error *error) {
  for (size_t i = first; i < end; ++i) {
    const Launch *launch = plan->launches + i;
    CALL(clEnqueueNDRangeKernel, queue, network->kernels[i], launch->dimensions, launch->offset,
         launch->global, launch->local, 0, NULL, events ? events + i : NULL);
  }
  return CONVSEL_OK;
}

/* Points the launches at `network->tensors`, and starts them. A handle that was set before may by
 * now be another buffer's, so each run sets them all. */
static convsel_status start_run(convsel_network *network, cl_command_queue queue, cl_event *events,
                                convsel_error *error) {
  for (size_t i = 0; i < plan->use_count; ++i) {
    const TensorUse *use = plan->uses + i;
    CALL(clSetKernelArg, network->kernels[use->launch], use->argument, sizeof(cl_mem),
         network->tensors + use->tensor);
  }
  return start(network, queue, plan->first_run, plan->launch_count, events, error);
}

static void use_own_buffers(convsel_network *network) {
  for (size_t i = 0; i < TENSOR_COUNT; ++i) network->tensors[i] = network->buffers[plan->tensor_buffers[i]];
}

static convsel_status pack(convsel_network *network, File *weights, convsel_error *error) {
  size_t started = 0;
  for (size_t i = 0; i < plan->load_count; ++i) {
    const Load *load = plan->loads + i;
    const char *data;
    TRY(start(network, network->queue, started, load->after, NULL, error));
    started = load->after;
    TRY(convsel_read(weights, load->from, &data, error));
    CALL(clEnqueueWriteBuffer, network->queue, network->buffers[load->buffer], 1, 0,
         (size_t)load->from.bytes, data, 0, NULL, NULL);
  }
  TRY(start(network, network->queue, started, plan->first_run, NULL, error));
  CALL(clFinish, network->queue);
  return CONVSEL_OK;
}

/* PoCL compiles a kernel at its first launch, and its binary has that code only afterwards. So the
 * network runs once, on zeros, before the binaries are taken. */
static convsel_status fill_cache(convsel_network *network, convsel_error *error) {
  const char zero = 0;
  if (!network->compiler.compiled || !is_writable(network->compiler.cache)) return CONVSEL_OK;
  use_own_buffers(network);
  for (size_t i = 0; i < convsel_input_count; ++i)
    CALL(clEnqueueFillBuffer, network->queue, network->tensors[i], &zero, 1, 0,
         convsel_inputs[i].bytes, 0, NULL, NULL);
  TRY(start_run(network, network->queue, NULL, error));
  CALL(clFinish, network->queue);
  for (size_t i = 0; i < plan->program_count; ++i)
    if (network->programs[i].is_from_source)
      store_binary(&network->compiler, plan->programs + i, network->programs[i].program);
  return CONVSEL_OK;
}

/* Releases what only packing needs, or `all`. */
static cl_int release(convsel_network *network, int all) {
  cl_int failed = 0;
#define RELEASE(function, object) \
  if (object) failed |= CL(function)(object), object = NULL
  for (size_t i = 0; network->kernels && i < (all ? plan->launch_count : plan->first_run); ++i)
    RELEASE(clReleaseKernel, network->kernels[i]);
  for (size_t i = 0; all && network->programs && i < plan->program_count; ++i)
    RELEASE(clReleaseProgram, network->programs[i].program);
  for (size_t i = plan->buffer_count; network->buffers && i--;) {
    if (!all && plan->buffers[i].kept) continue;
    RELEASE(clReleaseMemObject, network->buffers[i]);
  }
  return failed;
}

static convsel_status set_up(convsel_network *network, const convsel_options *options, File *weights,
                             File *kernels, convsel_error *error) {
  TRY(convsel_open(weights, options->folder, &options->weights, plan->weights_bytes, error));
  TRY(convsel_open(kernels, options->folder, &options->kernels, plan->kernels.bytes, error));
  TRY(connect_to_device(network, options, error));
  TRY(allocate(network, error));
  choose_cache_folder(network->compiler.cache, options);
  TRY(make_kernels(network, kernels, error));
  TRY(pack(network, weights, error));
  CHECK(release(network, 0), "releasing the original weights");
  return fill_cache(network, error);
}

convsel_status convsel_create_with(const convsel_options *options, convsel_network **network,
                                   convsel_error *error) {
  File weights = {.name = "weights.bin"}, kernels = {.name = "kernels.cl"};
  if (network) *network = NULL;
  if (!options || !network)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the options or the network is NULL");
  convsel_network *created = calloc(1, sizeof *created);
  if (!created) return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for the network");
  const convsel_status status = set_up(created, options, &weights, &kernels, error);
  convsel_close(&weights);
  convsel_close(&kernels);
  if (status == CONVSEL_OK)
    *network = created;
  else
    convsel_destroy(created);
  return status;
}

convsel_status convsel_create(const char *folder, const char *device, convsel_network **network,
                              convsel_error *error) {
  const convsel_options options = {.folder = folder, .device = device};
  return convsel_create_with(&options, network, error);
}

static convsel_status write_inputs(convsel_network *network, const void *const *inputs,
                                   convsel_error *error) {
  use_own_buffers(network);
  for (size_t i = 0; i < convsel_input_count; ++i)
    CALL(clEnqueueWriteBuffer, network->queue, network->tensors[i], 0, 0, convsel_inputs[i].bytes,
         inputs[i], 0, NULL, NULL);
  return CONVSEL_OK;
}

/* The last read waits, and so reports a kernel that failed. */
static convsel_status read_outputs(convsel_network *network, void *const *outputs, convsel_error *error) {
  for (size_t i = 0; i < convsel_output_count; ++i)
    CALL(clEnqueueReadBuffer, network->queue, network->tensors[convsel_input_count + i],
         i + 1 == convsel_output_count, 0, convsel_outputs[i].bytes, outputs[i], 0, NULL, NULL);
  return CONVSEL_OK;
}

/* Waits also after a failure, since nothing may go on using the caller's memory. */
static convsel_status finish(cl_command_queue queue, convsel_status status, convsel_error *error) {
  const cl_int finished = CL(clFinish)(queue);
  TRY(status);
  CHECK(finished, "clFinish");
  return CONVSEL_OK;
}

static int has_all(const void *const *pointers, size_t count) {
  while (pointers && count && pointers[count - 1]) --count;
  return !count;
}

static convsel_status refuse_null(convsel_error *error) {
  return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the network or a tensor is NULL");
}

convsel_status convsel_run(convsel_network *network, const void *const *inputs,
                           void *const *outputs, convsel_error *error) {
  if (!network || !has_all(inputs, convsel_input_count) ||
      !has_all((const void *const *)outputs, convsel_output_count))
    return refuse_null(error);
  convsel_status status = write_inputs(network, inputs, error);
  if (status == CONVSEL_OK) status = start_run(network, network->queue, NULL, error);
  if (status == CONVSEL_OK) status = read_outputs(network, outputs, error);
  return finish(network->queue, status, error);
}

convsel_status convsel_enqueue(convsel_network *network, const cl_mem *inputs, const cl_mem *outputs,
                               convsel_error *error) {
  if (!network || !inputs || !outputs) return refuse_null(error);
  memcpy(network->tensors, inputs, convsel_input_count * sizeof *inputs);
  memcpy(network->tensors + convsel_input_count, outputs, convsel_output_count * sizeof *outputs);
  TRY(check_buffers(network->compiler.context, network->tensors, network->extents, error));
  return start_run(network, network->queue, NULL, error);
}

static convsel_status time_launches(convsel_network *network, cl_command_queue queue,
                                    cl_event *events, double *seconds, convsel_error *error) {
  if (!events) return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for the events");
  TRY(finish(queue, start_run(network, queue, events, error), error));
  for (size_t i = 0; i < convsel_layer_count; ++i) seconds[i] = 0;
  for (size_t i = plan->first_run; i < plan->launch_count; ++i) {
    cl_ulong began, ended;
    ASK(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_START, began);
    ASK(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_END, ended);
    seconds[plan->launches[i].layer] += 1e-9 * (double)(ended - began);
  }
  return CONVSEL_OK;
}

/* Profiling slows a queue down, so it gets one of its own. */
convsel_status convsel_profile(convsel_network *network, const void *const *inputs, double *seconds,
                               convsel_error *error) {
  cl_int code;
  if (!network || !has_all(inputs, convsel_input_count) || !seconds) return refuse_null(error);
  TRY(finish(network->queue, write_inputs(network, inputs, error), error));
  cl_command_queue queue = CL(clCreateCommandQueue)(network->compiler.context, network->compiler.device.id,
                                                    CL_QUEUE_PROFILING_ENABLE, &code);
  CHECK(code, "clCreateCommandQueue");
  cl_event *events = calloc(plan->launch_count, sizeof *events);
  const convsel_status status = time_launches(network, queue, events, seconds, error);
  for (size_t i = 0; events && i < plan->launch_count; ++i)
    if (events[i]) CL(clReleaseEvent)(events[i]);
  free(events);
  CL(clReleaseCommandQueue)(queue);
  return status;
}

cl_context convsel_context(const convsel_network *network) {
  return network ? network->compiler.context : NULL;
}

cl_command_queue convsel_queue(const convsel_network *network) {
  return network ? network->queue : NULL;
}

const char *convsel_device_name(const convsel_network *network) {
  return network ? network->compiler.device.label : "";
}

const char *convsel_cache_folder(const convsel_network *network) {
  return network ? network->compiler.cache : "";
}

size_t convsel_programs_compiled(const convsel_network *network) {
  return network ? network->compiler.compiled : 0;
}

convsel_status convsel_destroy(convsel_network *network) {
  if (!network) return CONVSEL_OK;
  cl_int failed = network->queue ? CL(clFinish)(network->queue) : 0;
  failed |= release(network, 1);
  if (network->queue) failed |= CL(clReleaseCommandQueue)(network->queue);
  if (network->compiler.context) failed |= CL(clReleaseContext)(network->compiler.context);
  free(network->extents);
  free(network->tensors);
  free(network->kernels);
  free(network->programs);
  free(network->buffers);
  free(network);
  return failed ? CONVSEL_OPENCL_ERROR : CONVSEL_OK;
}
