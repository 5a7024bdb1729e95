// In a training step weights are operands like any other, which a kernel rearranges as it goes. So
// nothing is fetched ahead, and the times of arithmetic and of data add up.
#include "passes/tile/cost.h"

#include <math.h>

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

double training_task_ns(const Sequence *s, const Task *task) {
  const Speeds *speeds = &s->target->speeds;
  const Work *work = &task->work;
  return speeds->step_ns + arithmetic_ns(speeds, work, 1) * work->time_share +
         transfer_ns(speeds, work->moved_bytes, task->peak) +
         transfer_ns(speeds, (double)work->weight_bytes, INT64_MAX);
}

// A vector is this wide at most, and a product of few vectors loads more than it multiplies.
static double narrowness(double columns) {
  return (ceil(columns / WIDEST_VECTOR) * WIDEST_VECTOR + WIDEST_VECTOR / 2.0) / columns;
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
double training_bands_ns(const Sequence *s, const Task *task, Slicing slicing, Footprint held) {
  const Speeds *speeds = &s->target->speeds;
  const double whole = (double)task->whole_bytes[slicing.axis];
  const double frozen = (double)task->work.weight_bytes;
  const double passes = axis_is_summed(slicing.axis) || task->work.columns ? 2 : 1;
  const double time_share = band_effort(s, task, slicing.axis, slicing.rate).time;
  return slicing.trips *
             (speeds->step_ns + band_arithmetic_ns(speeds, task->work, slicing) * time_share) +
         transfer_ns(speeds, task->work.moved_bytes - whole, held.bands) +
         transfer_ns(speeds, whole, task->peak) + transfer_ns(speeds, frozen, INT64_MAX) +
         (slicing.trips - 1) *
             (transfer_ns(speeds, passes * whole, held.bands + held.weights + held.wholes) +
              transfer_ns(speeds, frozen, held.bands + held.weights));
}
