// Keeps the outputs of a stride, from those of the same convolution at stride 1.
//
// dense: [outer][dense_depth][dense_height][dense_width][INNER], of STORAGE. dst is alike, with the
// other sizes. SD, SH and SW are the strides. A work-item copies one element.

kernel void thin(global const STORAGE* restrict dense, global STORAGE* restrict dst,
                 const uint count, const uint depth, const uint height, const uint width,
                 const uint dense_depth, const uint dense_height, const uint dense_width) {
  const uint id = get_global_id(0), pixel = id / INNER, row = pixel / width, plane = row / height;
  if (id >= count) return;
  const uint from_plane = plane / depth * dense_depth + plane % depth * SD;
  const uint from_row = from_plane * dense_height + row % height * SH;
  dst[id] = dense[(from_row * dense_width + pixel % width * SW) * INNER + id % INNER];
}
