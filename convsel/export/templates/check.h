/* run --check: the outputs for the inputs of check.bin, against the right ones. This is a part of
 * main.c. */

static double from_float_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A half's bits, moved to their places in a float, make its value divided by 2^112. */
static double from_half_bits(uint32_t bits) {
  const uint32_t moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? from_float_bits(moved | 0x7f800000) : from_float_bits(moved) * 0x1p112;
}

static double element(const char *type, const void *data, size_t i) {
  if (!strcmp(type, "float32")) return ((const float *)data)[i];
  if (!strcmp(type, "float64")) return ((const double *)data)[i];
  if (!strcmp(type, "float16")) return from_half_bits(((const uint16_t *)data)[i]);
  if (!strcmp(type, "bfloat16")) return from_float_bits((uint32_t)((const uint16_t *)data)[i] << 16);
  if (!strcmp(type, "int32")) return ((const int32_t *)data)[i];
  return strcmp(type, "int8") ? ((const uint8_t *)data)[i] : ((const int8_t *)data)[i];
}

/* Two NaNs agree, as do two infinities of one sign. */
static double distance(double a, double b) {
  if (a == b || (isnan(a) && isnan(b))) return 0;
  return isnan(a) || isnan(b) ? INFINITY : a > b ? a - b : b - a;
}

/* Prints one line, and says whether the output is right. */
static int compare(const convsel_tensor *tensor, const Sample *sample, const void *found,
                   const void *expected) {
  size_t count = 1, worst = 0;
  double largest = 0, mean = 0;
  for (size_t axis = 0; axis < tensor->rank; ++axis) count *= tensor->shape[axis];
  for (size_t i = 0; i < count; ++i) {
    const double error = distance(element(tensor->type, found, i), element(tensor->type, expected, i));
    mean += error;
    if (error > largest) largest = error, worst = i;
  }
  mean /= (double)count;
  const int is_right = largest <= sample->tolerance && mean <= sample->mean_tolerance;
  print_name(stdout, tensor->name);
  printf(": %s; the largest error is %.3g of %.3g allowed, and the mean %.3g of %.3g",
         is_right ? "right" : "WRONG", largest, sample->tolerance, mean, sample->mean_tolerance);
  if (!is_right)
    printf("; element %zu is %g, but should be %g", worst, element(tensor->type, found, worst),
           element(tensor->type, expected, worst));
  putchar('\n');
  return is_right;
}

static convsel_status read_sample_inputs(File *samples, void **tensors, convsel_error *error) {
  for (size_t i = 0; i < convsel_input_count; ++i) {
    const char *data;
    TRY(convsel_read(samples, convsel_plan.samples[i].from, &data, error));
    memcpy(tensors[i], data, convsel_inputs[i].bytes);
  }
  return CONVSEL_OK;
}

/* `tensors` has the sample inputs, and their outputs. `*wrong` counts the outputs that are wrong. */
static convsel_status check(File *samples, void **tensors, int *wrong, convsel_error *error) {
  for (size_t i = convsel_input_count; i < TENSOR_COUNT; ++i) {
    const Sample *sample = convsel_plan.samples + i;
    const char *expected;
    TRY(convsel_read(samples, sample->from, &expected, error));
    *wrong += !compare(tensor_at(i), sample, tensors[i], expected);
  }
  return CONVSEL_OK;
}
