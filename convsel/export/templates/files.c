/* Reading the export's files, and wording errors. */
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

static convsel_status has_size(const char *name, uint64_t bytes, uint64_t expected,
                               convsel_error *error) {
  if (bytes == expected) return CONVSEL_OK;
  return convsel_fail(error, CONVSEL_BAD_FILE, "%s has %llu bytes, but should have %llu", name,
                      (unsigned long long)bytes, (unsigned long long)expected);
}

convsel_status convsel_open(File *file, const char *folder, const convsel_memory *memory,
                            uint64_t bytes, convsel_error *error) {
  char path[MAX_PATH_BYTES];
  long size;
  if (memory && (file->memory = memory->data)) return has_size(file->name, memory->bytes, bytes, error);
  if (!bytes) return CONVSEL_OK;
  if (!folder)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the folder is NULL, and %s is not in memory",
                        file->name);
  if (snprintf(path, sizeof path, "%s/%s", folder, file->name) >= (int)sizeof path)
    return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the folder's name is too long");
  file->stream = fopen(path, "rb");
  if (!file->stream || fseek(file->stream, 0, SEEK_END) || (size = ftell(file->stream)) < 0)
    return convsel_fail(error, CONVSEL_BAD_FILE, "cannot read %s: %s", path, strerror(errno));
  return has_size(path, (uint64_t)size, bytes, error);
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

convsel_status convsel_read(File *file, Range from, const char **data, convsel_error *error) {
  const size_t bytes = (size_t)from.bytes;
  int is_whole = 1;
  if (file->memory) {
    *data = file->memory + from.offset;
  } else {
    free(file->copy);
    if (!(*data = file->copy = malloc(bytes + 1)))
      return convsel_fail(error, CONVSEL_NO_MEMORY, "no memory for %zu bytes of %s", bytes, file->name);
    is_whole = !fseek(file->stream, (long)from.offset, SEEK_SET) &&
               fread(file->copy, 1, bytes, file->stream) == bytes;
  }
  if (is_whole && adler32((const unsigned char *)*data, bytes) == from.checksum) return CONVSEL_OK;
  return convsel_fail(error, CONVSEL_BAD_FILE, "%s is damaged, or is from another export", file->name);
}

void convsel_close(File *file) {
  if (file->stream) fclose(file->stream);
  free(file->copy);
}
