#include "passes/tile/cost.h"

#include <math.h>

double transfer_ns(const Speeds *speeds, double bytes, int64_t working_bytes) {
  if (working_bytes <= speeds->near_bytes) return bytes / speeds->near_bytes_per_ns;
  return bytes / (working_bytes <= speeds->far_bytes ? speeds->far_bytes_per_ns
                                                     : speeds->memory_bytes_per_ns);
}

static double arithmetic_ns(const Speeds *speeds, const Work *work, double share) {
  const double elements = work->elements * share;
  if (work->columns == 0) return elements * work->depth / speeds->operations_per_ns;
  const double rows = elements / work->columns;
  const double rows_at_once = (double)speeds->rows_at_once * work->rounds;
  // On average half a register tile goes unused. Storing a sum costs about as much as 16 terms.
  const double padded_rows = rows < rows_at_once / 2 ? rows_at_once : rows + rows_at_once / 2;
  const double terms =
      work->on_bytes ? work->depth * speeds->macs_per_ns / speeds->byte_macs_per_ns : work->depth;
  return elements * padded_rows / rows * (terms + 16) / speeds->macs_per_ns;
}

static double share_ns(const Speeds *speeds, const Work *work, double share, double time_share,
                       int64_t working_bytes) {
  if (work->elements == 0) return 0;
  return speeds->step_ns + arithmetic_ns(speeds, work, share) * time_share +
         transfer_ns(speeds, work->moved_bytes * share, working_bytes);
}

double bands_ns(const Sequence *s, const Task *task, Slicing slicing, int64_t working_bytes) {
  const double time_share = band_effort(s, task, slicing.axis, slicing.rate).time;
  return slicing.trips *
         share_ns(&s->target->speeds, &task->work, 1 / slicing.trips, time_share, working_bytes);
}

double whole_task_ns(const Sequence *s, const Task *task) {
  const Speeds *speeds = &s->target->speeds;
  return share_ns(speeds, &task->work, 1, task->work.time_share, task->peak) +
         transfer_ns(speeds, (double)task->work.weight_bytes, INT64_MAX);
}

// A vector is this wide at most, and a product of few vectors loads more than it multiplies.
static double narrowness(double columns) {
  enum { LANES = 16 };
  return (ceil(columns / LANES) * LANES + LANES / 2.0) / columns;
}

static double band_arithmetic_ns(const Speeds *speeds, Work work, Slicing slicing) {
  if (axis_is_summed(slicing.axis)) {
    work.depth /= slicing.trips;
    return arithmetic_ns(speeds, &work, 1);
  }
  if (work.columns == 0 || slicing.axis != work.columns_axis)
    return arithmetic_ns(speeds, &work, 1 / slicing.trips);
  return arithmetic_ns(speeds, &work, 1) / slicing.trips * narrowness((double)slicing.rate) /
         narrowness(work.columns);
}

// A total is read and written on each trip, and a product rearranges the factor that it reads
// again.
double training_bands_ns(const Sequence *s, const Task *task, Slicing slicing,
                         int64_t working_bytes, int64_t all_bytes) {
  const Speeds *speeds = &s->target->speeds;
  const double whole = (double)task->whole_bytes[slicing.axis];
  const double passes = axis_is_summed(slicing.axis) || task->work.columns ? 2 : 1;
  const double time_share = band_effort(s, task, slicing.axis, slicing.rate).time;
  return slicing.trips *
             (speeds->step_ns + band_arithmetic_ns(speeds, task->work, slicing) * time_share) +
         transfer_ns(speeds, task->work.moved_bytes - whole, working_bytes) +
         transfer_ns(speeds, whole, task->peak) +
         (slicing.trips - 1) * transfer_ns(speeds, passes * whole, all_bytes);
}
