// Whether some values are still as they were, bit for bit. A work-group takes one row of `samples`.

typedef struct {
  ulong address, step;  // of the values, in bytes
  ulong width, bytes;   // of one value, and of all
  ulong start;          // of their copy in `originals`
} Sample;

kernel void compare(global const Sample* samples, global const uchar* originals,
                    global int* changed) {
  const Sample own = samples[get_group_id(0)];
  global const uchar* values = (global const uchar*)own.address;
  const uint width = own.width;
  uint differences = 0;
  for (uint i = get_local_id(0); i < own.bytes; i += get_local_size(0))
    differences |= values[i / width * own.step + i % width] ^ originals[own.start + i];
  if (differences) *changed = 1;
}
