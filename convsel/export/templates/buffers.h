/* Checking the buffers that a caller gives as inputs and outputs. This is a part of network.c. */

/* Where a buffer lies within its parent, or within itself if it has none. */
typedef struct {
  cl_mem whole;
  size_t offset, bytes;
} Extent;

static convsel_status refuse_buffer(size_t tensor, const char *cause, convsel_error *error) {
  return convsel_fail(error, CONVSEL_BAD_ARGUMENT, "the buffer of the %s '%s' %s",
                      tensor < convsel_input_count ? "input" : "output", tensor_at(tensor)->name, cause);
}

static convsel_status examine_buffer(cl_context context, size_t tensor, cl_mem buffer,
                                     Extent *extent, convsel_error *error) {
  const int is_output = tensor >= convsel_input_count;
  cl_context owner;
  cl_uint type;
  cl_ulong flags;
  size_t bytes;
  if (!buffer) return refuse_buffer(tensor, "is NULL", error);
  ASK(clGetMemObjectInfo, buffer, CL_MEM_CONTEXT, owner);
  ASK(clGetMemObjectInfo, buffer, CL_MEM_TYPE, type);
  ASK(clGetMemObjectInfo, buffer, CL_MEM_FLAGS, flags);
  ASK(clGetMemObjectInfo, buffer, CL_MEM_SIZE, bytes);
  ASK(clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT, extent->whole);
  ASK(clGetMemObjectInfo, buffer, CL_MEM_OFFSET, extent->offset);
  if (!extent->whole) extent->whole = buffer;
  extent->bytes = tensor_at(tensor)->bytes;
  if (owner != context) return refuse_buffer(tensor, "belongs to another context", error);
  if (type != CL_MEM_OBJECT_BUFFER) return refuse_buffer(tensor, "is an image", error);
  if (bytes < extent->bytes) return refuse_buffer(tensor, "is smaller than the tensor", error);
  if (flags & CL_MEM_WRITE_ONLY) return refuse_buffer(tensor, "is CL_MEM_WRITE_ONLY", error);
  if (is_output && flags & CL_MEM_READ_ONLY) return refuse_buffer(tensor, "is CL_MEM_READ_ONLY", error);
  return CONVSEL_OK;
}

/* `buffers` has the inputs and then the outputs, and `extents` has room for as many. */
static convsel_status check_buffers(cl_context context, const cl_mem *buffers, Extent *extents,
                                    convsel_error *error) {
  for (size_t i = 0; i < TENSOR_COUNT; ++i) {
    const Extent *own = extents + i;
    TRY(examine_buffer(context, i, buffers[i], extents + i, error));
    for (const Extent *other = extents; i >= convsel_input_count && other < own; ++other)
      if (other->whole == own->whole && other->offset < own->offset + own->bytes &&
          own->offset < other->offset + other->bytes)
        return refuse_buffer(i, "overlaps another tensor", error);
  }
  return CONVSEL_OK;
}
