/* A program for the exported C of 0.1. It prints the first output for inputs of ones. */
#include <stdio.h>
#include <stdlib.h>

#include "network.h"

int main(int argc, char **argv) {
  const convsel_tensor *input = convsel_inputs, *output = convsel_outputs;
  float *x = malloc(input->bytes), *y = malloc(output->bytes);
  const void *inputs[] = {x};
  void *outputs[] = {y};
  convsel_network *network;
  convsel_error error;
  if (argc != 2 || convsel_input_count != 1 || convsel_output_count != 1) return 2;
  for (size_t i = 0; i < input->bytes / sizeof *x; ++i) x[i] = 1;
  convsel_status status = convsel_create(argv[1], NULL, &network, &error);
  if (status == CONVSEL_OK) status = convsel_run(network, inputs, outputs, &error);
  fputs(status == CONVSEL_OK ? convsel_device_name(network) : error.message, stderr);
  for (size_t i = 0; !status && i < output->bytes / sizeof *y; ++i) printf("%.9g\n", y[i]);
  return convsel_destroy(network) || status;
}
