// The pixels are cut into parts by their number alone, so threads change no sum. The loop over the
// channels is left for the compiler to vectorise, since it mixes floats and doubles.
#include "runtime/cpu/channel_sums.h"

#include "runtime/cpu/strip.h"
#include "runtime/cpu/vector.h"

enum { PIXELS_AT_ONCE = 4, LEAST_PART_FLOATS = 1 << 15 };
// Pixels side by side are more streams than the processor follows, so it asks so far ahead.
enum { LEAD_FLOATS = 1024, CHUNK = 8 * AC_LANES, LINE_FLOATS = 16 };
enum { TERMS, X };

typedef enum { OF_X, OF_TERMS, OF_UNCLIPPED } Kind;

typedef struct {
  const AcChannelSums *how;
  Kind kind;
  const float *terms, *x, *scale, *shift;
  double *partial;
  int64_t pixels, parts;
  int64_t lead; // in pixels
} Job;

// Evenly spaced pixels.
typedef struct {
  const float *terms, *x;
  int64_t terms_stride, x_stride, pixels;
} Line;

INLINE void add_chunk(Kind kind, int pixels, const Job *job, Line line, int64_t first, int64_t end,
                      double *restrict totals, double *restrict moments) {
  const float *scale = job->scale, *shift = job->shift;
  AcBounds bounds = ac_bounds_of(job->how->bounds);
  for (int64_t c = first; c < end; c++) {
    double total = totals[c], moment = moments[c];
    UNROLLED for (int p = 0; p < pixels; p++) {
      float x = line.x[p * line.x_stride + c];
      float term = kind == OF_X ? x : line.terms[p * line.terms_stride + c];
      if (kind == OF_UNCLIPPED) {
        float y = x * scale[c] + shift[c];
        term = (y > bounds.low) & (y < bounds.high) ? term : 0;
      }
      total += term;
      moment += (double)term * x;
    }
    totals[c] = total, moments[c] = moment;
  }
}

INLINE void add_pixels(Kind kind, int pixels, const Job *job, Line line, double *sums) {
  int64_t channels = job->how->channels;
  for (int64_t first = 0; first < channels; first += CHUNK) {
    int64_t end = ac_min(first + CHUNK, channels);
    for (int64_t c = first; c < end; c += LINE_FLOATS) UNROLLED for (int p = 0; p < pixels; p++) {
        prefetch_at(line.x, (p + job->lead) * line.x_stride + c);
        if (kind != OF_X) prefetch_at(line.terms, (p + job->lead) * line.terms_stride + c);
      }
    add_chunk(kind, pixels, job, line, first, end, sums, sums + channels);
  }
}

INLINE void add_line(Kind kind, const Job *job, Line line, double *sums) {
  while (line.pixels > 0) {
    int pixels = line.pixels >= PIXELS_AT_ONCE ? PIXELS_AT_ONCE : 1;
    if (pixels == 1)
      add_pixels(kind, 1, job, line, sums);
    else
      add_pixels(kind, PIXELS_AT_ONCE, job, line, sums);
    line.pixels -= pixels;
    if (!line.pixels) break;
    line.terms += pixels * line.terms_stride;
    line.x += pixels * line.x_stride;
  }
}

static Line line_from(const Job *job, int64_t pixel, int64_t end) {
  const AcBatch *batch = &job->how->pixels;
  AcOffsets offsets = ac_batch_locate(batch, pixel);
  Line line = {job->terms + offsets.of[TERMS], job->x + offsets.of[X], .pixels = 1};
  if (!batch->rank) return line;
  int64_t extent = batch->axes[batch->rank - 1].extent;
  line.terms_stride = batch->axes[batch->rank - 1].strides[TERMS];
  line.x_stride = batch->axes[batch->rank - 1].strides[X];
  line.pixels = ac_min(extent - pixel % extent, end - pixel);
  return line;
}

static void sum_parts(const void *argument, AcShare share) {
  const Job *job = argument;
  for (int64_t part = share.first_line; part < share.end_line; part++) {
    double *sums = job->partial + part * 2 * job->how->channels;
    for (int64_t i = 0; i < 2 * job->how->channels; i++) sums[i] = 0;
    int64_t end = job->pixels * (part + 1) / job->parts;
    for (int64_t pixel = job->pixels * part / job->parts; pixel < end;) {
      Line line = line_from(job, pixel, end);
      switch (job->kind) {
      case OF_X: add_line(OF_X, job, line, sums); break;
      case OF_TERMS: add_line(OF_TERMS, job, line, sums); break;
      case OF_UNCLIPPED: add_line(OF_UNCLIPPED, job, line, sums); break;
      }
      pixel += line.pixels;
    }
  }
}

static bool terms_are_x(const AcBatch *pixels, const float *terms, const float *x) {
  for (int axis = 0; axis < pixels->rank; axis++)
    if (pixels->axes[axis].strides[TERMS] != pixels->axes[axis].strides[X]) return false;
  return terms == x;
}

void ac_channel_sums(AcRun *run, const AcChannelSums *how, double *sums, const float *terms,
                     const float *x, const double *addend, const float *scale, const float *shift,
                     void *workspace) {
  Kind kind = scale ? OF_UNCLIPPED : terms_are_x(&how->pixels, terms, x) ? OF_X : OF_TERMS;
  Job job = {how, kind, terms, x, scale, shift, workspace, ac_batch_count(&how->pixels)};
  int64_t channels = how->channels, floats = job.pixels * channels;
  job.parts = ac_clamp_i64(floats / LEAST_PART_FLOATS, 1, how->parts);
  job.lead = ac_round_up(ac_ceil_div(LEAD_FLOATS, channels), PIXELS_AT_ONCE);
  double part_cost = (double)floats / (double)job.parts * 2 * AC_READ_COST;
  ac_share_grid(run, (AcGrid){job.parts, 1, part_cost}, sum_parts, &job);
  for (int64_t row = 0; row < 2; row++) {
    double *to = sums + row * how->row;
    for (int64_t c = 0; c < channels; c++) to[c] = addend ? addend[row * how->addend_row + c] : 0;
    for (int64_t part = 0; part < job.parts; part++)
      for (int64_t c = 0; c < channels; c++) to[c] += job.partial[(2 * part + row) * channels + c];
  }
}
