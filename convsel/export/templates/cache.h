/* The cache of program binaries, which is a part of network.c.
 *
 * A file holds a key, a binary, and a hash of both. The key is a text with everything that the
 * binary depends on. The file's name leaves the versions out, so a new driver replaces the old
 * one's files. No failure here is an error: it only costs a compilation. */
#ifdef _WIN32
#include <direct.h>
#include <io.h>
#include <process.h>
#define make_folder(path) _mkdir(path)
#define is_writable(path) (!_access(path, 2))
#define process_id() _getpid()
#else
#include <sys/stat.h>
#include <unistd.h>
#define make_folder(path) mkdir(path, 0700)
#define is_writable(path) (!access(path, W_OK))
#define process_id() getpid()
#endif

#define EMPTY_HASH 0xcbf29ce484222325u

typedef struct {
  char path[MAX_PATH_BYTES], key[4096];
} CacheEntry;

/* FNV-1a, continued from `hash`. */
static uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes) {
  for (const unsigned char *byte = data; bytes--; ++byte) hash = (hash ^ *byte) * 0x100000001b3u;
  return hash;
}

/* Makes the folder `base` + `rest` with its parents, and says whether it can be written. `path`
 * becomes its name, or "" if there is no base. */
static int use_folder(char *path, const char *base, const char *rest) {
  if (!base || !*base || snprintf(path, MAX_PATH_BYTES, "%s%s", base, rest) >= MAX_PATH_BYTES)
    return *path = 0;
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    make_folder(path);
    *slash = '/';
  }
  make_folder(path);
  return is_writable(path);
}

/* A folder that cannot be written is still read, unless it is the user's. */
static void choose_cache_folder(char *path, const convsel_options *options) {
  const char *named = getenv("CONVSEL_CACHE_DIR");
  if (options->cache)
    use_folder(path, options->cache, "");
  else if (named && *named)
    use_folder(path, named, "/exported");
  else if (!use_folder(path, getenv("XDG_CACHE_HOME"), "/convsel/exported") &&
           !use_folder(path, getenv("LOCALAPPDATA"), "/convsel/exported") &&
           !use_folder(path, getenv("HOME"), "/.cache/convsel/exported"))
    use_folder(path, options->folder, "/cache");
}

/* Returns 0 if there is no cache. */
static int find_entry(CacheEntry *entry, const char *folder, const Device *device,
                      const Program *program) {
  const uint64_t device_hash = hash_bytes(EMPTY_HASH, device->label, strlen(device->label));
  const BuildOptions options = convsel_build_options(device, program);
  snprintf(entry->key, sizeof entry->key, "convsel program 1\n%s\n%s\n%s\n%s\n%u\n%s\n%s\n",
           device->label, device->platform_version, device->version, device->driver,
           (unsigned)device->compute_units, options.text, program->digest);
  return *folder && snprintf(entry->path, sizeof entry->path, "%s/%s-%016llx", folder, program->digest,
                             (unsigned long long)device_hash) < (int)sizeof entry->path;
}

static uint64_t entry_hash(const CacheEntry *entry, const unsigned char *binary, size_t bytes) {
  return hash_bytes(hash_bytes(EMPTY_HASH, entry->key, strlen(entry->key)), binary, bytes);
}

/* Returns the binary for the caller to free, or NULL if it is missing, damaged or outdated. */
static unsigned char *read_entry(const CacheEntry *entry, size_t *bytes) {
  const size_t key_bytes = strlen(entry->key);
  char key[sizeof entry->key];
  unsigned char *binary = NULL;
  uint64_t hash;
  FILE *file = fopen(entry->path, "rb");
  if (!file) return NULL;
  const int has_key = fread(key, 1, key_bytes, file) == key_bytes && !memcmp(key, entry->key, key_bytes);
  const long size = has_key && !fseek(file, 0, SEEK_END) ? ftell(file) : 0;
  *bytes = (size_t)size - key_bytes - sizeof hash;
  const int is_whole = size > (long)(key_bytes + sizeof hash) && (binary = malloc(*bytes)) &&
                       !fseek(file, (long)key_bytes, SEEK_SET) &&
                       fread(binary, 1, *bytes, file) == *bytes &&
                       fread(&hash, sizeof hash, 1, file) == 1 &&
                       hash == entry_hash(entry, binary, *bytes);
  fclose(file);
  if (is_whole) return binary;
  free(binary);
  return NULL;
}

/* A reader sees the old file or the new one. The draft's name is this process's and thread's own. */
static void write_entry(const CacheEntry *entry, const unsigned char *binary, size_t bytes) {
  const uint64_t hash = entry_hash(entry, binary, bytes);
  char draft[MAX_PATH_BYTES + 64];
  snprintf(draft, sizeof draft, "%s.%ld.%p", entry->path, (long)process_id(), (void *)draft);
  FILE *file = fopen(draft, "wb");
  if (!file) return;
  const int is_whole = fputs(entry->key, file) >= 0 && fwrite(binary, 1, bytes, file) == bytes &&
                       fwrite(&hash, sizeof hash, 1, file) == 1;
#ifdef _WIN32
  remove(entry->path); /* which rename would not replace */
#endif
  if (fclose(file) || !is_whole || rename(draft, entry->path)) remove(draft);
}
