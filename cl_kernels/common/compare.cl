// Compares memory with its copy, byte for byte. A work-group takes one row of `chunks`, and writes
// 1 or 0 to the same place in `differs`.

typedef struct {
  ulong original, copy;  // addresses
  ulong bytes;
} Chunk;

kernel void compare(global const Chunk* chunks, global int* differs) {
  local int any_differs;
  if (get_local_id(0) == 0) any_differs = 0;
  barrier(CLK_LOCAL_MEM_FENCE);

  const Chunk chunk = chunks[get_group_id(0)];
  global const uchar* original = (global const uchar*)chunk.original;
  global const uchar* copy = (global const uchar*)chunk.copy;
  const uint bytes = chunk.bytes;
  const uint vectors = (chunk.original | chunk.copy) % sizeof(uint4) ? 0 : bytes / sizeof(uint4);
  uint4 bits = 0;
  for (uint i = get_local_id(0); i < vectors; i += get_local_size(0))
    bits |= ((global const uint4*)original)[i] ^ ((global const uint4*)copy)[i];
  for (uint i = vectors * sizeof(uint4) + get_local_id(0); i < bytes; i += get_local_size(0))
    bits.x |= original[i] ^ copy[i];
  if (bits.x | bits.y | bits.z | bits.w) any_differs = 1;

  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) differs[get_group_id(0)] = any_differs;
}
