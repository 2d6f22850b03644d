/* The example: run INPUT.bin... OUTPUT.bin..., with the raw tensors in the model's order.
 *
 * It finds the weights and kernels beside itself. CONVSEL_DEVICE names a device. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network.h"

static void describe(const char *kind, const convsel_tensor *tensors, size_t count) {
  for (const convsel_tensor *each = tensors; each < tensors + count; ++each) {
    fprintf(stderr, "  %s ", kind);
    for (const char *c = each->name; *c; ++c) fputc(*c >= ' ' && *c <= '~' ? *c : '?', stderr);
    fprintf(stderr, ": %s", each->type);
    for (size_t i = 0; i < each->rank; ++i) fprintf(stderr, "%c%zu", i ? 'x' : ' ', each->shape[i]);
    fprintf(stderr, ", %zu bytes\n", each->bytes);
  }
}

static int complain(const char *subject, const char *cause) {
  fprintf(stderr, "error: %s: %s\n", subject, cause);
  return 1;
}

static int read_tensor(const char *path, void *data, size_t bytes) {
  FILE *file = fopen(path, "rb");
  if (!file) return complain(path, strerror(errno));
  const int fits = fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF;
  fclose(file);
  if (!fits) fprintf(stderr, "error: %s: this input must have exactly %zu bytes\n", path, bytes);
  return !fits;
}

static int write_tensor(const char *path, const void *data, size_t bytes) {
  FILE *file = fopen(path, "wb");
  if (!file) return complain(path, strerror(errno));
  const int whole = fwrite(data, 1, bytes, file) == bytes;
  return fclose(file) || !whole ? complain(path, strerror(errno)) : 0;
}

static int compute(const char *folder, void **tensors) {
  const char *device = getenv("CONVSEL_DEVICE");
  convsel_network *network;
  convsel_error error;
  convsel_status status = convsel_create(folder, device && *device ? device : NULL, &network, &error);
  if (status == CONVSEL_OK)
    status = convsel_run(network, (const void *const *)tensors, tensors + convsel_input_count, &error);
  if (status == CONVSEL_OK) printf("ran on %s\n", convsel_device_name(network));
  if (convsel_destroy(network) && !status) return complain(folder, "the device failed");
  return status ? complain(folder, error.message) : 0;
}

int main(int argc, char **argv) {
  const size_t inputs = convsel_input_count, count = inputs + convsel_output_count;
  if ((size_t)argc != 1 + count) {
    fprintf(stderr, "usage: run FILE..., with one for each of these:\n");
    describe("input", convsel_inputs, inputs);
    describe("output", convsel_outputs, convsel_output_count);
    return 2;
  }
  char *slash = strrchr(argv[0], '/'), **paths = argv + 1;
  if (slash) *slash = 0;
  void **tensors = calloc(count, sizeof *tensors);
  int failed = tensors ? 0 : complain("the tensors", "no memory");
  for (size_t i = 0; i < count && !failed; ++i) {
    const size_t bytes = (i < inputs ? convsel_inputs[i] : convsel_outputs[i - inputs]).bytes;
    if (!(tensors[i] = malloc(bytes))) failed = complain(paths[i], "no memory");
    if (!failed && i < inputs) failed = read_tensor(paths[i], tensors[i], bytes);
  }
  if (!failed) failed = compute(slash ? argv[0] : ".", tensors);
  for (size_t i = inputs; i < count && !failed; ++i)
    failed = write_tensor(paths[i], tensors[i], convsel_outputs[i - inputs].bytes);
  for (size_t i = 0; tensors && i < count; ++i) free(tensors[i]);
  free(tensors);
  return failed;
}
