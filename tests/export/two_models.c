/* Links the exports `first` and `second`, and runs one after the other on the caller's queue and
 * buffers. Arguments: the two folders, and the output's file. The input is on stdin. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "first/network.h"
#include "first/opencl.h"
#include "second/network.h"

static convsel_error error;

/* At an odd address, as an asset may be. */
static convsel_memory contents(const char *folder, const char *name) {
  char path[4096], *data = malloc(1 << 22);
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "rb");
  const convsel_memory memory = {data + 1, fread(data + 1, 1, (1 << 22) - 1, file)};
  assert(feof(file) && !fclose(file));
  return memory;
}

static void expect(convsel_status status, convsel_status wanted, const char *words) {
  if (status == wanted && (!words || strstr(error.message, words))) return;
  fprintf(stderr, "expected '%s', but got %d: %s\n", words ? words : "", status, error.message);
  exit(1);
}

int main(int argc, char **argv) {
  const size_t bytes = first_inputs[0].bytes;
  float *x = malloc(bytes), *middle = malloc(bytes), *y = malloc(bytes), *again = malloc(bytes);
  cl_platform_id platform;
  cl_device_id device;
  assert(argc == 4 && second_outputs[0].bytes == bytes && fread(x, 1, bytes, stdin) == bytes);
  assert(!clGetPlatformIDs(1, &platform, NULL));
  assert(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_context other = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

  first_network *first;
  second_network *second;
  convsel_options options = {.queue = queue, .weights = contents(argv[1], "weights.bin")};
  expect(first_create_with(&options, &first, &error), CONVSEL_BAD_ARGUMENT, "kernels.cl is not in");
  options.kernels = contents(argv[1], "kernels.cl");
  --options.weights.bytes;
  expect(first_create_with(&options, &first, &error), CONVSEL_BAD_FILE, "but should have");
  ++options.weights.bytes, options.context = other;
  expect(first_create_with(&options, &first, &error), CONVSEL_BAD_ARGUMENT, "another context");
  options.context = context;
  options.queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
  expect(first_create_with(&options, &first, &error), CONVSEL_BAD_ARGUMENT, "out of order");
  options.queue = queue;
  expect(first_create_with(&options, &first, &error), CONVSEL_OK, NULL);
  free((char *)options.weights.data - 1);
  free((char *)options.kernels.data - 1);
  assert(first_queue(first) == queue && first_context(first) == context);

  options = (convsel_options){.folder = argv[2], .context = context, .cache = ""};
  expect(second_create_with(&options, &second, &error), CONVSEL_OK, NULL);
  assert(second_queue(second) != queue && second_context(second) == context);
  assert(!*second_cache_folder(second) && second_programs_compiled(second));
  assert(!second_destroy(second));
  options.queue = queue;
  expect(second_create_with(&options, &second, &error), CONVSEL_OK, NULL);

  /* Two of the tensors are neighbours in one buffer. */
  const cl_buffer_region low = {0, bytes}, high = {1 << 16, bytes};
  cl_mem whole = clCreateBuffer(context, CL_MEM_READ_WRITE, 1 << 17, NULL, NULL);
  cl_mem in = clCreateBuffer(context, CL_MEM_READ_ONLY, bytes, NULL, NULL);
  cl_mem between = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &low, NULL);
  cl_mem out = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &high, NULL);
  cl_mem small = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes - 1, NULL, NULL);
  cl_mem foreign = clCreateBuffer(other, CL_MEM_READ_WRITE, bytes, NULL, NULL), none = NULL;
  expect(first_enqueue(first, &in, &small, &error), CONVSEL_BAD_ARGUMENT, "smaller");
  expect(first_enqueue(first, &foreign, &out, &error), CONVSEL_BAD_ARGUMENT, "another context");
  expect(first_enqueue(first, &out, &in, &error), CONVSEL_BAD_ARGUMENT, "READ_ONLY");
  expect(first_enqueue(first, &between, &whole, &error), CONVSEL_BAD_ARGUMENT, "overlaps");
  expect(first_enqueue(first, &none, &out, &error), CONVSEL_BAD_ARGUMENT, "NULL");

  assert(!clEnqueueWriteBuffer(queue, in, 0, 0, bytes, x, 0, NULL, NULL));
  expect(first_enqueue(first, &in, &between, &error), CONVSEL_OK, NULL);
  expect(second_enqueue(second, &between, &out, &error), CONVSEL_OK, NULL);
  assert(!clEnqueueReadBuffer(queue, out, 1, 0, bytes, y, 0, NULL, NULL));

  /* The networks go on without the caller's references, and on their own buffers. */
  assert(!clReleaseMemObject(in) && !clReleaseMemObject(between) && !clReleaseMemObject(out));
  assert(!clReleaseCommandQueue(queue) && !clReleaseContext(context));
  expect(first_run(first, (const void *[]){x}, (void *[]){middle}, &error), CONVSEL_OK, NULL);
  expect(second_run(second, (const void *[]){middle}, (void *[]){again}, &error), CONVSEL_OK, NULL);
  assert(!memcmp(y, again, bytes) && !first_destroy(first) && !second_destroy(second));
  FILE *file = fopen(argv[3], "wb");
  return fwrite(y, 1, bytes, file) != bytes || fclose(file);
}
