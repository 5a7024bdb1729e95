#include "passes/tile/cost.h"

#include <math.h>

double transfer_ns(const Speeds *speeds, double bytes, int64_t working_bytes) {
  if (working_bytes <= speeds->near_bytes) return bytes / speeds->near_bytes_per_ns;
  return bytes / (working_bytes <= speeds->far_bytes ? speeds->far_bytes_per_ns
                                                     : speeds->memory_bytes_per_ns);
}

// A product's kernel fetches ahead while it multiplies, so the shorter of the two hides mostly.
static double overlapped(double arithmetic_ns, double fetch_ns) {
  return sqrt(arithmetic_ns * arithmetic_ns + fetch_ns * fetch_ns);
}

// One call of a product's kernel.
typedef struct {
  double rows, columns, terms;
} Block;

// A register tile that is cut short loads more than it multiplies, and storing a sum costs about as
// much as 16 terms.
static double block_ns(const Speeds *speeds, const Work *work, Block block) {
  const double tile = (double)speeds->rows_at_once;
  const double rows = fmax(block.rows + tile / 6, tile / 2);
  const double columns =
      block.columns + (block.columns < 3 * WIDEST_VECTOR ? WIDEST_VECTOR / 3.0 : 0);
  const double rate = work->on_bytes ? speeds->byte_macs_per_ns : speeds->macs_per_ns;
  return rows * columns * (block.terms / rate + 16 / speeds->macs_per_ns);
}

// The weights that each tick of a recurrent layer multiplies by are fetched again for each.
static double ticks_ns(const Speeds *speeds, const Work *work, Block block, double ticks) {
  const double share = (double)work->tick_weight_bytes / (double)work->weight_bytes;
  const Block tick = {block.rows / ticks, block.columns, block.terms * share};
  return ticks *
         overlapped(block_ns(speeds, work, tick),
                    transfer_ns(speeds, (double)work->tick_weight_bytes, work->tick_weight_bytes));
}

static double product_ns(const Speeds *speeds, const Work *work, Block block, double ticks,
                         double time_share, double fetch_ns) {
  double ns = speeds->step_ns;
  if (work->tick_weight_bytes) {
    ns += ticks_ns(speeds, work, block, ticks);
    block.terms *= 1 - (double)work->tick_weight_bytes / (double)work->weight_bytes;
  }
  return ns + overlapped(block_ns(speeds, work, block) * time_share, fetch_ns);
}

static Block whole_block(const Work *work) {
  return (Block){work->elements / work->columns, work->columns, work->depth};
}

static double loop_nest_ns(const Speeds *speeds, const Work *work, int64_t working_bytes) {
  return work->elements * work->depth / speeds->operations_per_ns +
         transfer_ns(speeds, work->moved_bytes, working_bytes);
}

static double as_measured(const Work *work, double calls, double ns) {
  return work->cost ? ns * work->cost->factor + calls * work->cost->call_ns : ns;
}

double whole_task_ns(const Sequence *s, const Task *task) {
  const Speeds *speeds = &s->target->speeds;
  const Work *work = &task->work;
  if (work->elements == 0) return 0;
  if (s->trains) return training_task_ns(s, task);
  if (work->columns == 0)
    return as_measured(work, 1, speeds->step_ns + loop_nest_ns(speeds, work, task->peak));
  const double fetch_ns = transfer_ns(speeds, work->moved_bytes, task->peak) +
                          transfer_ns(speeds, (double)work->weight_bytes, INT64_MAX);
  return as_measured(
      work, 1,
      product_ns(speeds, work, whole_block(work), work->rounds, work->time_share, fetch_ns));
}

double narrow_gain_ns(Graph *graph, const Target *target) {
  const PoolMark mark = pool_mark(graph->cx);
  const Sequence s = sequence_new(graph, target);
  double gain = 0;
  for (int i = 0; i < s.tasks.count; i++) {
    Task task = s.tasks.items[i];
    if (!task.work.on_bytes || !dtype_is_float(node_output(task.node, 0)->type)) continue;
    gain -= whole_task_ns(&s, &task);
    task.work.on_bytes = false;
    gain += whole_task_ns(&s, &task);
  }
  pool_rewind(graph->cx, mark);
  return gain;
}

bool rereads_weights(const Task *task, int axis) {
  return task->work.columns > 0 &&
         task->links[axis][task->work.weights_slot].first.axis == ALL_OF_IT;
}

// Only the first trip finds its weights in memory, unless each has weights of its own.
static double product_bands_ns(const Sequence *s, const Task *task, Slicing slicing,
                               Footprint held) {
  const Speeds *speeds = &s->target->speeds;
  const Work *work = &task->work;
  const double trips = slicing.trips, weights = (double)work->weight_bytes;
  Block block = whole_block(work);
  *(axis_is_summed(slicing.axis)         ? &block.terms
    : slicing.axis == work->columns_axis ? &block.columns
                                         : &block.rows) /= trips;
  const double ticks = slicing.axis == 0 ? fmax(work->rounds / trips, 1) : work->rounds;
  const double share = band_effort(s, task, slicing.axis, slicing.rate).time;
  const double whole = (double)task->whole_bytes[slicing.axis];
  const double operands = transfer_ns(speeds, (work->moved_bytes - whole) / trips, held.bands) +
                          transfer_ns(speeds, whole, held.bands + held.wholes);
  const bool rereads = rereads_weights(task, slicing.axis);
  const double cold = transfer_ns(speeds, rereads ? weights : weights / trips, INT64_MAX);
  const double warm = rereads ? transfer_ns(speeds, weights, held.bands + held.weights) : cold;
  return product_ns(speeds, work, block, ticks, share, operands + cold) +
         (trips - 1) * product_ns(speeds, work, block, ticks, share, operands + warm);
}

double bands_ns(const Sequence *s, const Task *task, Slicing slicing, Footprint held) {
  const Speeds *speeds = &s->target->speeds;
  if (task->work.elements == 0) return 0;
  if (s->trains) return training_bands_ns(s, task, slicing, held);
  const double ns = task->work.columns > 0 ? product_bands_ns(s, task, slicing, held)
                                           : slicing.trips * speeds->step_ns +
                                                 loop_nest_ns(speeds, &task->work, held.bands);
  return as_measured(&task->work, slicing.trips, ns);
}
