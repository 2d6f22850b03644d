// WINOGRAD's middle launch on any GPU.

#include "winograd/gpu_products.h"
#include "multiply/gpu_tiles.h"
