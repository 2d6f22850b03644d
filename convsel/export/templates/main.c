/* A program to try the network with. It finds the export's files beside itself.
 *
 *   run INPUT.bin... OUTPUT.bin...   computes raw tensors, in the model's order
 *   run --check                      verifies the results for the sample in check.bin
 *   run --bench                      times the start, each layer and a whole run
 *
 * CONVSEL_DEVICE names a device. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200112L /* for clock_gettime */
#define _DARWIN_C_SOURCE
#endif

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "internal.h"

/* A name from the model must not be able to control the terminal. */
static void print_name(FILE *to, const char *name) {
  for (; *name; ++name) fputc(*name >= ' ' && *name <= '~' ? *name : '?', to);
}

/* `tensors` has the inputs and then the outputs. */
static convsel_status run_once(convsel_network *network, void **tensors, convsel_error *error) {
  return convsel_run(network, (const void *const *)tensors, tensors + convsel_input_count, error);
}

#include "bench.h"
#include "check.h"

typedef struct {
  const char *folder;
  int checks, benches;
  char **paths; /* one for each tensor, or NULL */
} Request;

static int usage(void) {
  fprintf(stderr, "usage: run [--check] [--bench], or run [--bench] FILE..., with one for each of these:\n");
  for (size_t i = 0; i < TENSOR_COUNT; ++i) {
    const convsel_tensor *each = tensor_at(i);
    fprintf(stderr, "  %s ", i < convsel_input_count ? "input" : "output");
    print_name(stderr, each->name);
    fprintf(stderr, ": %s", each->type);
    for (size_t a = 0; a < each->rank; ++a) fprintf(stderr, "%c%zu", a ? 'x' : ' ', each->shape[a]);
    fprintf(stderr, ", %zu bytes\n", each->bytes);
  }
  return 2;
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

/* Without files or a sample, the inputs are zeros. The caller destroys `*network`. */
static convsel_status use_network(const Request *request, void **tensors, File *samples,
                                  convsel_network **network, int *wrong, convsel_error *error) {
  const char *device = getenv("CONVSEL_DEVICE");
  if (request->checks && !convsel_plan.check_bytes)
    return convsel_fail(error, CONVSEL_BAD_FILE, "this export was written without a sample to check");
  if (!request->paths && convsel_plan.check_bytes) {
    TRY(convsel_open(samples, request->folder, NULL, convsel_plan.check_bytes, error));
    TRY(read_sample_inputs(samples, tensors, error));
  }
  const double began = now();
  TRY(convsel_create(request->folder, device && *device ? device : NULL, network, error));
  const double created = now();
  TRY(run_once(*network, tensors, error));
  const double ran = now();
  printf("ran on %s\n", convsel_device_name(*network));
  if (request->checks || request->benches) {
    const char *cache = convsel_cache_folder(*network);
    printf("the start took %.3f s, and the first run %.3f s\n", created - began, ran - created);
    printf("compiled %zu of %zu programs; the cache is %s\n", convsel_programs_compiled(*network),
           convsel_plan.program_count, *cache ? cache : "off");
  }
  if (request->checks) TRY(check(samples, tensors, wrong, error));
  return request->benches ? bench(*network, tensors, error) : CONVSEL_OK;
}

static int compute(const Request *request, void **tensors) {
  File samples = {.name = "check.bin"};
  convsel_network *network = NULL;
  convsel_error error;
  int wrong = 0;
  const convsel_status status = use_network(request, tensors, &samples, &network, &wrong, &error);
  convsel_close(&samples);
  if (convsel_destroy(network) && !status) return complain(request->folder, "the device failed");
  if (status) return complain(request->folder, error.message);
  return wrong ? complain(request->folder, "the results are wrong") : 0;
}

/* Returns 0 if the arguments make no sense. */
static int parse(int argc, char **argv, Request *request) {
  int first = 1;
  for (; first < argc; ++first) {
    if (!strcmp(argv[first], "--check"))
      request->checks = 1;
    else if (!strcmp(argv[first], "--bench"))
      request->benches = 1;
    else
      break;
  }
  if (first >= argc) return request->checks || request->benches;
  request->paths = argv + first;
  for (int i = first; i < argc; ++i)
    if (!strncmp(argv[i], "--", 2)) return 0;
  return (size_t)(argc - first) == TENSOR_COUNT && !request->checks;
}

int main(int argc, char **argv) {
  Request request = {.folder = "."};
  if (!parse(argc, argv, &request)) return usage();
  char *slash = strrchr(argv[0], '/'), **paths = request.paths;
#ifdef _WIN32
  char *backslash = strrchr(slash ? slash : argv[0], '\\');
  if (backslash) slash = backslash;
#endif
  if (slash) *slash = 0, request.folder = argv[0];
  void **tensors = calloc(TENSOR_COUNT, sizeof *tensors);
  int failed = !tensors;
  for (size_t i = 0; i < TENSOR_COUNT && !failed; ++i) failed = !(tensors[i] = calloc(tensor_at(i)->bytes, 1));
  if (failed) complain("the tensors", "no memory");
  for (size_t i = 0; paths && i < convsel_input_count && !failed; ++i)
    failed = read_tensor(paths[i], tensors[i], tensor_at(i)->bytes);
  if (!failed) failed = compute(&request, tensors);
  for (size_t i = convsel_input_count; paths && i < TENSOR_COUNT && !failed; ++i)
    failed = write_tensor(paths[i], tensors[i], tensor_at(i)->bytes);
  for (size_t i = 0; tensors && i < TENSOR_COUNT; ++i) free(tensors[i]);
  free(tensors);
  return failed;
}
