/* Finding the OpenCL library at run time. This is a part of device.c. */
#if CONVSEL_DLOPEN
#include <dlfcn.h>
#include <pthread.h>

#if UINTPTR_MAX > 0xFFFFFFFFu
#define VENDOR_FOLDER "/vendor/lib64/"
#else
#define VENDOR_FOLDER "/vendor/lib/"
#endif

#ifdef __ANDROID__
#define REMEDY "an app must declare <uses-native-library android:name=\"libOpenCL.so\" /> in its manifest"
#else
#define REMEDY "install the OpenCL loader (on Debian: ocl-icd-libopencl1) and a driver"
#endif

OpenCLFunctions convsel_opencl;
static int is_loaded;

/* The first library that has every function is kept for the life of the process. */
static void load_first_library(void) {
  static const char *const libraries[] = {
#ifdef CONVSEL_OPENCL_LIBRARY
      CONVSEL_OPENCL_LIBRARY,
#endif
      "libOpenCL.so", "libOpenCL.so.1", VENDOR_FOLDER "libOpenCL.so",
      "libGLES_mali.so", VENDOR_FOLDER "egl/libGLES_mali.so", "libmali.so", "libPVROCL.so"};
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries && !is_loaded; ++i) {
    void *library = dlopen(libraries[i], RTLD_NOW), *address;
    if (!library) continue;
    is_loaded = 1;
    /* C has no cast from a pointer to data to a pointer to a function. */
#define LOOK_UP(result, name, parameters)                     \
  if (!(address = dlsym(library, #name))) is_loaded = 0;      \
  memcpy(&convsel_opencl.name, &address, sizeof address);
    OPENCL_FUNCTIONS(LOOK_UP)
    if (!is_loaded) dlclose(library);
  }
}

static convsel_status load_opencl(convsel_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_first_library);
  if (is_loaded) return CONVSEL_OK;
  return convsel_fail(error, CONVSEL_NO_DEVICE, "no OpenCL 1.2 library could be loaded; " REMEDY);
}
#else
static convsel_status load_opencl(convsel_error *error) {
  (void)error;
  return CONVSEL_OK;
}
#endif
