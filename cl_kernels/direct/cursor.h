// Walks over the output in tiles of `rows` by `columns` pixels by one of `parts` sets of channels.
// A CPU's work-item claims long stretches of tiles, and a GPU's gets one.

#include "common/claims.h"
#include "common/conv.h"

typedef struct {
  int n, y, x, part, left;
} Cursor;

INLINE int tile_count(const Conv* conv, const int rows, const int columns, const uint parts) {
  return output_planes(conv) * CEIL_DIV(conv->layer.out_height, rows) *
         CEIL_DIV(conv->layer.out_width, columns) * parts;
}

INLINE Cursor first_tile(const Conv* conv, const Share own, const int rows, const int columns,
                         const uint parts) {
  const int down = CEIL_DIV(conv->layer.out_height, rows);
  const int across = CEIL_DIV(conv->layer.out_width, columns);
  const Pixel tile = pixel_at(own.begin / parts, down, across);
  const Cursor at = {tile.n, tile.y * rows, tile.x * columns, own.begin % parts,
                     own.end - own.begin};
  return at;
}

INLINE void next_tile(const Conv* conv, Cursor* at, const int rows, const int columns,
                      const int parts) {
  at->left = CPU ? at->left - 1 : 0;
  if (++at->part < parts) return;
  at->part = 0;
  if ((at->x += columns) < conv->layer.out_width) return;
  at->x = 0;
  if ((at->y += rows) < conv->layer.out_height) return;
  at->y = 0;
  ++at->n;
}

#define FOR_TILES_IN(own, at, conv, rows, columns, parts)                    \
  for (Cursor at = first_tile(conv, own, rows, columns, parts); at.left > 0; \
       next_tile(conv, &at, rows, columns, parts))
#if CPU
#define FOR_EACH_TILE(at, conv, rows, columns, parts)                \
  FOR_EACH_CLAIM(work, tile_count(conv, rows, columns, parts), 1, 1) \
  FOR_TILES_IN(work.along[0], at, conv, rows, columns, parts)
#else
#define FOR_EACH_TILE(at, conv, rows, columns, parts)                                  \
  const Share own_tile = {                                                             \
      get_global_id(0),                                                                \
      get_global_id(0) + (get_global_id(0) < tile_count(conv, rows, columns, parts))}; \
  FOR_TILES_IN(own_tile, at, conv, rows, columns, parts)
#endif
