// FFT of arrays on a CPU, in the passes below. A work-item takes pair after pair through them all,
// within its own cache. A few large blocks are instead shared out, with a launch for each pass.
//
// blocks: [slot][z][strip][y], in strips of VEC columns. Both pitches are odd, for the caches'
// sake. lines: [work-item][x], whose lanes are VEC rows. gains: [kernel][z][y / VEC][x], alike. If
// `folded`, a block is one stretch of a row of the array, which is laid out as rows here. roots:
// those of each axis. If `folded`, the twiddles between the two follow, as two factors: one
// [strip][y] for the strip's first column, and one [y] of a Complex for its lanes.

#include "arrays/lines.h"
#include "fft/squares.h"

enum { LOAD_ROWS, DOWN, ACROSS_PLANES, ALONG_ROWS, BACK_ACROSS_PLANES, BACK_UP, STORE_ROWS };

typedef struct {
  Axis z, y, x;
  int folded;
  int strips_in, strips_out;  // those that are not all zeros, and those that hold outputs
} Transform;

typedef struct {
  Job job;
  Transform transform;
} Task;

typedef struct {
  const Job* job;
  const Transform* t;
  global const uchar* src;
  global uchar* dst;
  global Complex *block, *line, *gains;
  global const real2* roots;
  global int* spoilt;
  bool packing;  // whether the source is the kernels, whose spectra are the result
  Pair pair;
  int pitch, plane_pitch;
} Work;

// Rows of a block are too short for the hardware's prefetcher, so this many are asked for ahead.
#define ROWS_AHEAD 6

// A pass takes each plane's things in turn, or for the passes across planes, lines through them
// all.
INLINE int items_in_plane(const Transform* t, const int pass) {
  switch (pass) {
    case DOWN:
      return t->strips_in;
    case ACROSS_PLANES:
      return t->strips_in * t->y.size;
    case ALONG_ROWS:
      return t->y.size / VEC;
    case BACK_ACROSS_PLANES:
      return t->strips_out * t->y.size;
    case BACK_UP:
      return t->strips_out;
    default:
      return t->y.size;
  }
}

INLINE void load_rows(const Work* w, const int z, const int y) {
  const Job* job = w->job;
  const Transform* t = w->t;
  const long ahead = ROWS_AHEAD * (t->folded ? t->x.size : job->size.x);
  ROLLED
  for (int part = 0; part < 2; ++part) {
    const Block* block = part ? &w->pair.second : &w->pair.first;
    global realV* to = (global realV*)(w->block + (long)z * w->plane_pitch + y) + part;
    if (part && !w->pair.has_second) {
      for (long i = 0; i < t->strips_in; ++i) to[2 * i * w->pitch] = 0.0f;
      continue;
    }
    const int x = block->at.x - job->before.x + (t->folded ? y * t->x.size : 0);
    load_row(job, w->src, input_row(job, block, z, t->folded ? 0 : y), x, t->strips_in, to,
             2 * w->pitch, ahead);
  }
}

INLINE void store_rows(const Work* w, const int z, const int y) {
  const Job* job = w->job;
  const Transform* t = w->t;
  const long ahead = ROWS_AHEAD * (t->folded ? t->x.size : job->outputs.x), step = 2 * w->pitch;
  realV probe = 0.0f;
  ROLLED
  for (int part = 0; part < 1 + w->pair.has_second; ++part) {
    const Block* block = part ? &w->pair.second : &w->pair.first;
    const Triple own = outputs_of(job, block);
    const int row = t->folded ? 0 : y, x = t->folded ? y * t->x.size : 0;
    if (z >= own.z || row >= own.y) continue;
    const int index = output_row(job, block, z, row) + x, count = min(own.x - x, t->x.size);
    global const realV* from = (global realV*)(w->block + (long)z * w->plane_pitch + y) + part;
    ROLLED
    for (int i = 0; i * VEC < count; ++i) {
      const realV value = from[i * step];
      if (job->dst_type == REAL_TYPE) PREFETCH((global real*)w->dst + index + i * VEC + ahead);
      store_vector(job, w->dst, index + i * VEC, value, count - i * VEC);
      probe += value;
    }
  }
  if (saw_non_finite(probe)) atomic_or(w->spoilt, 1);
}

INLINE void fold(const Work* w, global Complex* strip, const int number, const bool inverse) {
  const int height = w->t->y.size;
  global const real2* coarse = w->roots + w->t->x.first_root + w->t->x.size;
  global const real* fine = (global const real*)(coarse + w->t->x.size / VEC * height);
  ROLLED
  for (long y = 0; y < height; ++y) {
    const real2 root = coarse[number * height + y];
    const Complex lanes = complex_of(LOAD(fine + 2 * y * VEC), LOAD(fine + (2 * y + 1) * VEC));
    const Complex twiddle = times(lanes, complex_of(root.x, root.y));
    strip[y] = inverse ? times_conjugate(strip[y], twiddle) : times(strip[y], twiddle);
  }
}

// Forward along VEC rows, times the kernel's spectrum, and back.
INLINE void along_rows(const Work* w, const int z, const int group) {
  const Transform* t = w->t;
  const int width = t->x.size;
  global Complex *squares = w->block + (long)z * w->plane_pitch + group * VEC, *line = w->line;
  const long number = ((long)w->pair.own_kernel * t->z.size + z) * (t->y.size / VEC) + group;
  global Complex* gains = w->gains + number * width;
  ROLLED
  for (long i = 0; i < t->strips_in; ++i) transpose_square(line + i * VEC, squares + i * w->pitch);
  for (long x = t->strips_in * VEC; x < width; ++x) line[x] = complex_of(0.0f, 0.0f);
  forward_line(line, 1, &t->x, w->roots);
  if (w->packing) {
    const real scale = 1 / ((real)t->z.size * t->y.size * width);
    for (long x = 0; x < width; ++x) gains[x] = complex_of(line[x].re * scale, line[x].im * scale);
    return;
  }
  ROLLED
  for (long x = 0; x < width; ++x) line[x] = times_conjugate(line[x], gains[x]);
  inverse_line(line, 1, &t->x, w->roots);
  ROLLED
  for (long i = 0; i < t->strips_out; ++i) transpose_square(squares + i * w->pitch, line + i * VEC);
}

INLINE void across_planes(const Work* w, const int item, const bool inverse) {
  const Transform* t = w->t;
  global Complex* line = w->block + item + item / t->y.size;
  ROLLED
  for (long z = 0; z < t->z.size; ++z) {
    PREFETCH(&line[z * w->plane_pitch + 2].re);
    PREFETCH(&line[z * w->plane_pitch + 2].im);
  }
  if (inverse)
    inverse_line(line, w->plane_pitch, &t->z, w->roots);
  else
    forward_line(line, w->plane_pitch, &t->z, w->roots);
}

OUTLINED void run_pass(const Work* w, const int pass, const int z, const int begin, const int end) {
  const Transform* t = w->t;
  ROLLED
  for (int item = begin; item < end; ++item) {
    if (pass == LOAD_ROWS) {
      load_rows(w, z, item);
    } else if (pass == STORE_ROWS) {
      store_rows(w, z, item);
    } else if (pass == ALONG_ROWS) {
      along_rows(w, z, item);
    } else if (pass == DOWN || pass == BACK_UP) {
      global Complex* strip = w->block + (long)z * w->plane_pitch + (long)item * w->pitch;
      if (pass == DOWN) forward_line(strip, 1, &t->y, w->roots);
      if (t->folded) fold(w, strip, item, pass == BACK_UP);
      if (pass == BACK_UP) inverse_line(strip, 1, &t->y, w->roots);
    } else {
      across_planes(w, item, pass == BACK_ACROSS_PLANES);
    }
  }
}

// Passes `first_pass` to `last_pass` of the first task if `packing`, and else of the second. If it
// is only one pass, all work-items share each of `pairs` pairs from `first` on, which has a slot of
// its own.
KERNEL void run_passes(global const uchar* src, global uchar* dst, global int* spoilt,
                       global Complex* blocks, global Complex* lines, global Complex* gains,
                       global const real2* roots, global const Task* tasks, const int packing,
                       const int first_pass, const int last_pass, const int first,
                       const int pairs) {
  const Job job = tasks[!packing].job;
  const Transform t = tasks[!packing].transform;
  const bool shared = first_pass == last_pass;
  Work w = {&job,  &t,    src,    dst,    0, lines + get_group_id(0) * t.x.size,
            gains, roots, spoilt, packing};
  w.pitch = t.y.size + 1;
  w.plane_pitch = t.x.size / VEC * w.pitch | 1;
  if (packing && get_group_id(0) == 0) *spoilt = 0;
  const Share all = {0, pairs}, own = shared ? all : own_share(pairs_of(&job), 0);
  for (int number = own.begin; number < own.end; ++number) {
    w.pair = pair_at(&job, first + number);
    w.block = blocks + (shared ? number : get_group_id(0)) * t.z.size * w.plane_pitch;
    for (int pass = first_pass, next; pass <= last_pass; pass = next) {
      // A plane goes through two passes while it is in the cache.
      next = pass + 1 + (!shared && (pass == LOAD_ROWS || pass == BACK_UP));
      const bool across = pass == ACROSS_PLANES || pass == BACK_ACROSS_PLANES;
      const int planes = across ? t.z.size > 1 : pass >= BACK_UP ? job.step.z : t.z.size;
      for (int z = 0; z < planes; ++z) {
        for (int each = pass; each < next; ++each) {
          const int items = items_in_plane(&t, each);
          const Share whole = {0, planes * items}, part = shared ? own_share(whole.end, 0) : whole;
          run_pass(&w, each, z, max(part.begin - z * items, 0), min(part.end - z * items, items));
        }
      }
    }
  }
}
