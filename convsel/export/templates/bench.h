/* run --bench: the median times of a whole run and of each layer. This is a part of main.c. */

/* Each is measured for about this long, and within these numbers of rounds. */
#define BENCH_SECONDS 1.0
#define MIN_ROUNDS 3
#define MAX_ROUNDS 101

#ifdef _WIN32
#include <windows.h>

static double now(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (double)ticks.QuadPart / (double)frequency.QuadPart;
}
#else
static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
#endif

static int wants_more(size_t rounds, double began) {
  return rounds < MIN_ROUNDS || (rounds < MAX_ROUNDS && now() - began < BENCH_SECONDS);
}

static int by_value(const void *a, const void *b) {
  const double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

/* The median of `count` values that lie `step` apart. */
static double median(const double *values, size_t count, size_t step) {
  double sorted[MAX_ROUNDS];
  for (size_t i = 0; i < count; ++i) sorted[i] = values[i * step];
  qsort(sorted, count, sizeof *sorted, by_value);
  return sorted[count / 2];
}

/* `seconds` has room for every layer in every round. */
static convsel_status time_layers(convsel_network *network, void **tensors, double *seconds,
                                  convsel_error *error) {
  const size_t layers = convsel_layer_count;
  size_t rounds = 0;
  double total = 0;
  if (!seconds) return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for the times");
  for (const double began = now(); wants_more(rounds, began); ++rounds)
    TRY(convsel_profile(network, (const void *const *)tensors, seconds + rounds * layers, error));
  printf("%10s  %-40s  %s\n", "ms", "kernel", "layer");
  for (size_t i = 0; i < layers; ++i) {
    const double typical = median(seconds + i, rounds, layers);
    printf("%10.3f  %-40s  ", 1e3 * typical, convsel_layers[i].kernel);
    print_name(stdout, convsel_layers[i].name);
    putchar('\n');
    total += typical;
  }
  printf("%10.3f  in all layers, by the device's clock\n", 1e3 * total);
  return CONVSEL_OK;
}

static convsel_status bench(convsel_network *network, void **tensors, convsel_error *error) {
  double whole[MAX_ROUNDS], *seconds = calloc(MAX_ROUNDS * convsel_layer_count, sizeof *seconds);
  const convsel_status status = time_layers(network, tensors, seconds, error);
  size_t rounds = 0;
  free(seconds);
  TRY(status);
  for (const double began = now(); wants_more(rounds, began); ++rounds) {
    const double before = now();
    TRY(run_once(network, tensors, error));
    whole[rounds] = now() - before;
  }
  printf("%10.3f  a whole run with its copies, by the host's clock; the median of %zu\n",
         1e3 * median(whole, rounds, 1), rounds);
  return CONVSEL_OK;
}
