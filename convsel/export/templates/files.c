/* Reading weights.bin and kernels.cl, and wording errors. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

convsel_status convsel_fail(convsel_error *error, convsel_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  if (error) vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
  return status;
}

convsel_status convsel_open(const char *folder, const char *name, uint64_t bytes, FILE **file,
                            convsel_error *error) {
  char path[4096];
  long size;
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the folder's name is too long");
  if (!(*file = fopen(path, "rb")) || fseek(*file, 0, SEEK_END) || (size = ftell(*file)) < 0)
    return convsel_fail(error, CONVSEL_BAD_FILE, "cannot read %s: %s", path, strerror(errno));
  if ((uint64_t)size != bytes)
    return convsel_fail(error, CONVSEL_BAD_FILE, "%s has %ld bytes, but should have %llu", path,
                        size, (unsigned long long)bytes);
  return CONVSEL_OK;
}

static uint32_t adler32(const unsigned char *data, size_t bytes) {
  uint32_t low = 1, high = 0;
  while (bytes) {
    size_t count = bytes < 4096 ? bytes : 4096; /* so that neither sum overflows */
    for (bytes -= count; count; --count) high += low += *data++;
    low %= 65521;
    high %= 65521;
  }
  return high << 16 | low;
}

convsel_status convsel_read(FILE *file, const char *name, Stretch from, char **data,
                            convsel_error *error) {
  const size_t bytes = (size_t)from.bytes;
  free(*data);
  if (!(*data = malloc(bytes)))
    return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for %zu bytes of %s", bytes, name);
  if (fseek(file, (long)from.offset, SEEK_SET) || fread(*data, 1, bytes, file) != bytes ||
      adler32((const unsigned char *)*data, bytes) != from.checksum)
    return convsel_fail(error, CONVSEL_BAD_FILE, "%s is damaged, or is from another export", name);
  return CONVSEL_OK;
}
