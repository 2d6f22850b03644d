// FFT of arrays on a CPU, in the passes below. A work-item takes block after block through them
// all, within its own cache. A few large blocks are instead shared out, with a launch for each
// pass. A block is halved along y; see arrays/fft.h.
//
// blocks: [slot][z][strip][y], in strips of VEC columns. Both pitches are odd, for the caches'
// sake. lines: [work-item][x], whose lanes are VEC rows. spectra: [kernel][z][y / VEC][x], alike,
// or [kernel][z][y] where x is not transformed. If `folded`, a block is one stretch of a row of the
// array, which is laid out as rows here. The twiddles between the two axes then follow the twists
// in `roots`, as two factors: one [strip][y] for the strip's first column, and one [y] of a Complex
// for its lanes.

#include "arrays/lines.h"
#include "fft/squares.h"

enum { LOAD_ROWS, DOWN, ACROSS_PLANES, ALONG_ROWS, BACK_ACROSS_PLANES, BACK_UP, STORE_ROWS };

typedef struct {
  Axis z, y, x;  // of the complex block; x has no radices if it is not transformed
  int folded;
  int strips_in;               // those that are not all zeros
  int strips_out, planes_out;  // those that are transformed back
} Transform;

typedef struct {
  Job job;
  Transform transform;
} Task;

// What a work-item has seen of a block so far, lane by lane; see arrays/magnitudes.h.
typedef struct {
  realV input_max, input_sum, output_max, output_sum, output_min;
} Seen;

typedef struct {
  const Job* job;
  const Transform* t;
  global const uchar* src;
  global uchar* dst;
  global Complex *values, *line, *spectrum;
  global const real2* roots;
  bool packing;   // whether the source is the kernels, whose spectra are the result
  bool measures;  // whether the magnitudes are wanted
  int pitch, plane_pitch;
  Block block;
  Seen* seen;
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

// `count` vectors of a row of input as reals: where they lie if they can, and otherwise in `spare`.
INLINE global const real* reals_at(const Job* job, global const uchar* src, const int row,
                                   const int x, const int count, global realV* spare,
                                   const long ahead) {
  const bool inside = row >= 0 && x >= 0 && x + count * VEC <= job->size.x;
  if (inside && job->src_type == REAL_TYPE && job->stride == 1)
    return (global const real*)src + row + x;
  load_row(job, src, row, x, count, spare, ahead);
  return (global const real*)spare;
}

// The same for one of a block's rows.
INLINE global const real* row_of_reals(const Job* job, const Transform* t, global const uchar* src,
                                       const Block* block, const int z, const int y,
                                       global realV* spare, const long ahead) {
  const int row = input_row(job, block, z, t->folded ? 0 : y);
  const int x = block->at.x - job->before.x + (t->folded ? y * t->x.size : 0);
  return reals_at(job, src, row, x, t->strips_in, spare, ahead);
}

OUTLINED void load_rows(const Work* w, const int z, const int begin, const int end) {
  const Job* job = w->job;
  const Transform t = *w->t;
  const long ahead = ROWS_AHEAD * (t.folded ? t.x.size : job->size.x), pitch = w->pitch;
  global realV* spare = (global realV*)w->line;
  Seen seen = *w->seen;
  ROLLED
  for (int y = begin; y < end; ++y) {
    global const real* upper = row_of_reals(job, &t, w->src, &w->block, z, y, spare, ahead);
    global const real* lower =
        row_of_reals(job, &t, w->src, &w->block, z, y + t.y.size, spare + t.strips_in, ahead);
    global Complex* to = w->values + (long)z * w->plane_pitch + y;
    const Complex twist = root_at(w->roots, t.x.end_root + y);
    ROLLED
    for (long x = 0; x < t.strips_in * VEC; x += VEC, to += pitch) {
      PREFETCH(upper + x + ahead);
      PREFETCH(lower + x + ahead);
      const Complex value = complex_of(LOAD(upper + x), LOAD(lower + x));
      *to = times(value, twist);
      seen.input_max = larger(seen.input_max, larger(fabs(value.re), fabs(value.im)));
      seen.input_sum += fabs(value.re) + fabs(value.im);
    }
  }
  w->seen->input_max = seen.input_max, w->seen->input_sum = seen.input_sum;
}

// The number of outputs in one of a block's rows, and the index of the first.
INLINE int outputs_in_row(const Job* job, const Transform* t, const Block* block, const int z,
                          const int y, int* index) {
  const int row = t->folded ? 0 : y, x = t->folded ? y * t->x.size : 0;
  *index = output_index(job, block, z, row, x);
  return z < block->size.z && row < block->size.y ? clamp(block->size.x - x, 0, t->x.size) : 0;
}

// Stores a row from the vector `first` on, and if it `measures`, returns their least magnitudes.
OUTLINED realV store_rest(const Job* job, global uchar* dst, const int index, const int count,
                          global const realV* values, const int first, const long ahead,
                          const bool measures) {
  const int whole = count / VEC, stride = job->stride;
  realV least = INFINITY;
  int next = first;
  if (job->dst_type == REAL_TYPE && stride > 1) {
#define SCATTER(step) scatter(values, (global real*)dst + index, step, whole, ahead)
    SWITCH_ON_STRIDE(stride, SCATTER);
    next = whole;
  } else if (DOUBLES && job->dst_type == TYPE_F32 && stride == 1) {
    ROLLED
    for (; next < whole; ++next) {
      PREFETCH((global float*)dst + index + next * VEC + ahead);
      STORE(CONVERT(float, values[next]), (global float*)dst + index + next * VEC);
    }
  }
  ROLLED
  for (; next * VEC < count; ++next)
    store_converted(job, dst, index + next * VEC * stride, values[next], count - next * VEC);
  if (!measures) return least;
  ROLLED
  for (long i = first; i < whole; ++i) least = smaller(least, fabs(values[i]));
  if (count % VEC == 0) return least;
  return smaller(least, select(least, fabs(values[whole]), CONVERT(MASK, LANES < count % VEC)));
}

// Whole vectors of reals go straight to dst, and the others by way of the work-item's line.
OUTLINED void store_rows(const Work* w, const int z, const int begin, const int end) {
  const Job* job = w->job;
  const Transform t = *w->t;
  const long ahead = ROWS_AHEAD * (t.folded ? t.x.size : job->outputs.x), pitch = w->pitch;
  const bool plain = job->dst_type == REAL_TYPE && job->stride == 1;
  global realV *upper_rest = (global realV*)w->line, *lower_rest = upper_rest + t.strips_out;
  Seen seen = *w->seen;
  ROLLED
  for (int y = begin; y < end; ++y) {
    int upper_index, lower_index;
    const int upper_count = outputs_in_row(job, &t, &w->block, z, y, &upper_index);
    const int lower_count = outputs_in_row(job, &t, &w->block, z, y + t.y.size, &lower_index);
    const int upper_whole = plain ? upper_count / VEC : 0;
    const int lower_whole = plain ? lower_count / VEC : 0;
    global real* upper = (global real*)w->dst + upper_index;
    global real* lower = (global real*)w->dst + lower_index;
    global const Complex* from = w->values + (long)z * w->plane_pitch + y;
    const Complex twist = root_at(w->roots, t.x.end_root + y);
    ROLLED
    for (long i = 0; i < t.strips_out; ++i, from += pitch) {
      const Complex value = times_conjugate(*from, twist);
      const realV re = fabs(value.re), im = fabs(value.im);
      seen.output_max = larger(seen.output_max, larger(re, im));
      seen.output_sum += re + im;
      if (i < upper_whole) {
        PREFETCH(upper + i * VEC + ahead);
        STORE(value.re, upper + i * VEC);
        seen.output_min = smaller(seen.output_min, re);
      } else {
        upper_rest[i] = value.re;
      }
      if (i < lower_whole) {
        PREFETCH(lower + i * VEC + ahead);
        STORE(value.im, lower + i * VEC);
        seen.output_min = smaller(seen.output_min, im);
      } else {
        lower_rest[i] = value.im;
      }
    }
    if (upper_whole * VEC < upper_count)
      seen.output_min =
          smaller(seen.output_min, store_rest(job, w->dst, upper_index, upper_count, upper_rest,
                                              upper_whole, ahead, w->measures));
    if (lower_whole * VEC < lower_count)
      seen.output_min =
          smaller(seen.output_min, store_rest(job, w->dst, lower_index, lower_count, lower_rest,
                                              lower_whole, ahead, w->measures));
  }
  *w->seen = seen;
}

INLINE void fold(const Work* w, global Complex* strip, const int number, const bool inverse) {
  const int height = w->t->y.size;
  global const real2* coarse = w->roots + w->t->x.end_root + height;
  global const real* fine = (global const real*)(coarse + w->t->x.size / VEC * height);
  coarse += number * height;
  ROLLED
  for (long y = 0; y < height; ++y) {
    const Complex lanes = complex_of(LOAD(fine + 2 * y * VEC), LOAD(fine + (2 * y + 1) * VEC));
    const Complex twiddle = times(lanes, root_at(coarse, y));
    strip[y] = inverse ? times_conjugate(strip[y], twiddle) : times(strip[y], twiddle);
  }
}

// Forward along VEC rows, times the kernel's spectrum, and back. The spectrum is scaled so that
// the round trip has no gain.
INLINE void along_rows(const Work* w, const int z, const int group) {
  const Transform* t = w->t;
  const int width = t->x.size;
  global Complex *squares = w->values + (long)z * w->plane_pitch + group * VEC, *line = w->line;
  global Complex* gains = w->spectrum + ((long)z * (t->y.size / VEC) + group) * width;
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

// `along_rows` where x is not transformed. A kernel is in the first lane of its one strip.
INLINE void scale_rows(const Work* w, const int z, const int group) {
  const Transform* t = w->t;
  global Complex* rows = w->values + (long)z * w->plane_pitch + group * VEC;
  global Complex* gains = w->spectrum + (long)z * t->y.size + group * VEC;
  if (w->packing) {
    const real scale = 1 / ((real)t->z.size * t->y.size);
    ROLLED
    for (int y = 0; y < VEC; ++y)
      gains[y] = complex_of(rows[y].re.s0 * scale, rows[y].im.s0 * scale);
    return;
  }
  ROLLED
  for (int i = 0; i < t->strips_in; ++i, rows += w->pitch) {
    ROLLED
    for (int y = 0; y < VEC; ++y) rows[y] = times_conjugate(rows[y], gains[y]);
  }
}

INLINE void across_planes(const Work* w, const int item, const bool inverse) {
  const Transform* t = w->t;
  global Complex* line = w->values + item + item / t->y.size;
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
  if (pass == LOAD_ROWS) return load_rows(w, z, begin, end);
  if (pass == STORE_ROWS) return store_rows(w, z, begin, end);
  ROLLED
  for (int item = begin; item < end; ++item) {
    if (pass == ALONG_ROWS && t->x.radices) {
      along_rows(w, z, item);
    } else if (pass == ALONG_ROWS) {
      scale_rows(w, z, item);
    } else if (pass == DOWN || pass == BACK_UP) {
      global Complex* strip = w->values + (long)z * w->plane_pitch + (long)item * w->pitch;
      if (pass == DOWN) forward_line(strip, 1, &t->y, w->roots);
      if (t->folded) fold(w, strip, item, pass == BACK_UP);
      if (pass == BACK_UP) inverse_line(strip, 1, &t->y, w->roots);
    } else {
      across_planes(w, item, pass == BACK_ACROSS_PLANES);
    }
  }
}

// Writes what the passes have seen: the inputs, the outputs, or both if they were a whole block's.
OUTLINED void note_magnitudes(const Work* w, global const ErrorBound* bound, global Magnitudes* to,
                              const bool inputs, const bool outputs) {
  const Seen* seen = w->seen;
  const real* lanes = (const real*)seen;
  Magnitudes all = {0.0f, 0.0f, 0.0f, INFINITY, 0.0f};
  ROLLED
  for (int lane = 0; lane < VEC; ++lane) {
    all.input_max = fmax(all.input_max, lanes[lane]);
    all.input_sum += lanes[VEC + lane];
    all.output_max = fmax(all.output_max, lanes[2 * VEC + lane]);
    all.output_min = fmin(all.output_min, lanes[4 * VEC + lane]);
  }
  if (saw_non_finite(seen->output_sum)) all.output_max = INFINITY;
  const int starts = CEIL_DIV(w->block.size.x - 1, VEC), count = starts + bound->window_vectors;
  const bool applies = bound->window_vectors && count <= 2 * w->plane_pitch;
  if (inputs && outputs && applies && block_threshold(bound, all) > 0.0f) {
    const int row = input_row(w->job, &w->block, 0, 0), x = w->block.at.x - w->job->before.x;
    global const real* reals = reals_at(w->job, w->src, row, x, count, (global realV*)w->values, 0);
    const real clip = all.input_sum * bound->clip_per_input_sum;
    all.window_min = least_window_sum(reals, starts, clip, bound);
  }
  to->window_min = all.window_min;
  if (inputs) to->input_max = all.input_max, to->input_sum = all.input_sum;
  if (outputs) to->output_max = all.output_max, to->output_min = all.output_min;
}

// Passes `first_pass` to `last_pass` of the first task if `packing`, and else of the second. If it
// is only one pass, all work-items share each of `count` blocks from `first` on, which has a slot
// of its own. `magnitudes` and `bound` are null without a guard.
KERNEL void run_passes(global const uchar* src, global uchar* dst, global int* overflowed,
                       global Complex* blocks, global Complex* lines, global Complex* spectra,
                       global const real2* roots, global const Task* jobs,
                       global Magnitudes* magnitudes, global const ErrorBound* bound,
                       const int packing, const int first_pass, const int last_pass,
                       const int first, const int count) {
  const Job job = jobs[!packing].job;
  const Transform t = jobs[!packing].transform;
  const bool shared = first_pass == last_pass;
  Work w = {&job,           &t, src, dst, 0, lines + get_group_id(0) * t.x.size, 0, roots, packing,
            magnitudes != 0};
  w.pitch = t.y.size + 1;
  w.plane_pitch = t.x.size / VEC * w.pitch | 1;
  const long spectrum_size = (long)t.z.size * t.y.size * (t.x.radices ? t.x.size / VEC : 1);
  if (packing && get_group_id(0) == 0) *overflowed = 0;
  const Share all = {0, count}, own = shared ? all : own_share(block_count(&job, job.step), 0);
  for (int number = own.begin; number < own.end; ++number) {
    Seen seen = {0.0f, 0.0f, 0.0f, 0.0f, INFINITY};
    w.seen = &seen;
    w.block = block_at(&job, job.step, first + number);
    w.values = blocks + (shared ? number : get_group_id(0)) * t.z.size * w.plane_pitch;
    w.spectrum = spectra + kernel_of(&job, w.block.image) * spectrum_size;
    for (int pass = first_pass, next; pass <= last_pass; pass = next) {
      // A plane goes through two passes while it is in the cache.
      next = pass + 1 + (!shared && (pass == LOAD_ROWS || pass == BACK_UP));
      const bool across = pass == ACROSS_PLANES || pass == BACK_ACROSS_PLANES;
      const int planes = across ? t.z.size > 1 : pass >= BACK_UP ? t.planes_out : t.z.size;
      for (int z = 0; z < planes; ++z) {
        for (int each = pass; each < next; ++each) {
          const int items = items_in_plane(&t, each);
          const Share whole = {0, planes * items}, part = shared ? own_share(whole.end, 0) : whole;
          run_pass(&w, each, z, max(part.begin - z * items, 0), min(part.end - z * items, items));
        }
      }
    }
    if (saw_non_finite(seen.output_sum)) atomic_or(overflowed, 1);
    if (!magnitudes) continue;
    const int slot = shared ? (first + number) * get_num_groups(0) + get_group_id(0) : number;
    note_magnitudes(&w, bound, magnitudes + slot, first_pass == LOAD_ROWS, last_pass == STORE_ROWS);
  }
}
