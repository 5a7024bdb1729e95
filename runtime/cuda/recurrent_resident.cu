// All the steps of a recurrent layer, in one or both directions, as one kernel whose blocks keep
// the weights in shared memory.
//
//   block        a direction, up to 8 rows of the batch, and a slice of the hidden units
//     each step
//       stage the rows of x; wait for the whole grid; stage the rows of the state
//       warp     one unit: its gates for all the rows
//         lane   every 32nd of the depth, and then, with the sums gathered, one gate of one row
//
// The new hidden state goes to the workspace, where the other slices read it after the next wait.
// Two copies take turns, since a block may write the next state while another still reads the last.
// A step's x is staged before the wait and its y stored after it, so y may replace x. A GRU that
// resets first passes its reset state around in the same way, and so waits twice a step.
//
// The launch is cooperative, and the grid's barrier orders the blocks' accesses to memory.
#include "runtime/cuda/cooperation.cuh"
#include "runtime/cuda/recurrent.cuh"

namespace arenac {
namespace {

constexpr int ROWS = AC_CUDA_RESIDENT_ROWS, GATES = GateSums::width;
static_assert(ROWS * GATES == AC_WARP, "a lane ends up with one sum");

struct Directions {
  Direction at[2];
};

// A block's shared memory. The depth runs over the inputs and then over the hidden state.
template <typename T> struct Slice {
  using Rows = Pack<float, WIDE>;
  int inputs, depth, gates;
  Rows *staged; // [ROWS / WIDE][depth]
  T *weights;   // [unit][gate][depth]

  AC_DEVICE explicit Slice(const Direction &direction)
      : inputs(direction.operands.w ? direction.layer.w.extents[AC_CUDA_ROW] : 0),
        depth(inputs + direction.layer.r.extents[AC_CUDA_ROW]),
        gates(gate_count(direction.layer.cell)), staged(ac_shared_memory<Rows>()),
        weights(reinterpret_cast<T *>(staged + ROWS / WIDE * depth)) {}

  AC_DEVICE T *own_weights(int gate) const {
    return weights + ((int)threadIdx.x / AC_WARP * gates + gate) * depth;
  }

  // Each warp fetches those of its own unit, for depths from `first` on.
  AC_DEVICE void fetch_weights(const AcCudaTensor &matrix, const void *data, int first,
                               int unit) const {
    int hidden = depth - inputs;
    for (int gate = 0; gate < gates; gate++) {
      AC_UNROLL_BY(4)
      for (int k = (int)threadIdx.x % AC_WARP; k < matrix.extents[AC_CUDA_ROW]; k += AC_WARP) {
        own_weights(gate)[first + k] =
            static_cast<const T *>(data)[offset_in(matrix, 0, k, gate * hidden + unit)];
      }
    }
  }

  // Stages read(row, k) at depths from `first` up to `end`. Rows past the batch are zero.
  template <typename Read> AC_DEVICE void stage(int first, int end, int rows, Read read) const {
    AC_UNROLL_BY(2) for (int k = first + (int)threadIdx.x; k < end; k += (int)blockDim.x) {
      AC_UNROLL for (int top = 0; top < ROWS; top += WIDE) {
        Rows values;
        AC_UNROLL for (int i = 0; i < WIDE; i++) values.at[i] =
            top + i < rows ? read(top + i, k - first) : 0;
        staged[top / WIDE * depth + k] = values;
      }
    }
  }

  // Adds this lane's share of the products over those depths.
  AC_DEVICE void multiply(int first, int end, GateSums (&sums)[ROWS]) const {
    AC_UNROLL_BY(2) for (int k = first + (int)threadIdx.x % AC_WARP; k < end; k += AC_WARP) {
      Rows rows[ROWS / WIDE];
      AC_UNROLL for (int i = 0; i < ROWS / WIDE; i++) rows[i] = staged[i * depth + k];
      AC_UNROLL for (int gate = 0; gate < GATES; gate++) {
        if (gate >= gates) break;
        float weight = own_weights(gate)[k];
        AC_UNROLL for (int row = 0; row < ROWS; row++) sums[row].at[gate] +=
            rows[row / WIDE].at[row % WIDE] * weight;
      }
    }
  }
};

// Adds up the lanes' shares, and gives each four lanes the sums of one row. In each round a lane
// keeps half of what it has, and trades the other half with a lane that keeps that.
AC_DEVICE GateSums gather(GateSums (&sums)[ROWS]) {
  int lane = (int)threadIdx.x % AC_WARP;
  auto at = [&](int i) -> float & { return sums[i / GATES].at[i % GATES]; };
  AC_UNROLL for (int half = AC_WARP / 2; half > 0; half /= 2) {
    AC_UNROLL for (int i = 0; i < AC_WARP / 2; i++) {
      if (i >= half) continue;
      float lower = at(i), upper = at(i + half);
      at(i) = (lane & half ? upper : lower) + ac_warp_xor(lane & half ? lower : upper, half);
    }
  }
  GateSums row;
  AC_UNROLL for (int gate = 0; gate < GATES; gate++) row.at[gate] =
      __shfl_sync(0xffffffffu, at(0), gate, GATES);
  return row;
}

template <typename T>
__global__ void __launch_bounds__(AC_CUDA_RESIDENT_UNITS *AC_WARP, 1)
    run_layer(const __grid_constant__ Directions directions, AcCudaResidence residence,
              float *workspace) {
  int block = (int)blockIdx.x, which = block / residence.slices / residence.groups;
  const Direction &direction = directions.at[which];
  const AcCudaRecurrent &layer = direction.layer;
  const AcCudaRecurrentOperands &operands = direction.operands;
  int steps = layer.x.extents[AC_CUDA_ROW - 1], batch = layer.x.extents[AC_CUDA_ROW];
  int hidden = layer.r.extents[AC_CUDA_ROW];
  int first_row = block / residence.slices % residence.groups * ROWS, rows = batch - first_row;
  int row = first_row + (int)threadIdx.x % AC_WARP / GATES;
  int column = block % residence.slices * residence.units + (int)threadIdx.x / AC_WARP;
  bool keeps_unit = row < batch && column < hidden && threadIdx.x % GATES == 0;

  // Threads past the last row or unit repeat it, and store nothing.
  Unit<T> unit(direction, min(row, batch - 1), min(column, hidden - 1));
  Slice<T> slice(direction);
  if (operands.w) slice.fetch_weights(layer.w, operands.w, 0, unit.column);
  slice.fetch_weights(layer.r, operands.r, slice.inputs, unit.column);
  CellState state = unit.initial_state();

  // Stages every unit's value. They may be read once the block has waited.
  int turn = 0;
  auto exchange = [&](float own) {
    float *values = workspace + (int64_t)(2 * which + (turn ^= 1)) * batch * hidden;
    if (keeps_unit) values[row * hidden + column] = own;
    cooperative_groups::this_grid().sync();
    slice.stage(slice.inputs, slice.depth, rows,
                [&](int i, int k) { return values[(first_row + i) * hidden + k]; });
  };

  for (int step = 0; step < steps; step++) {
    int time = layer.reverse ? steps - 1 - step : step;
    GateSums sums = operands.w ? GateSums{} : unit.projection_in(layer.x, operands.x, time);
    slice.stage(0, slice.inputs, rows, [&](int i, int k) {
      return load_one<T>(operands.x, offset_in(layer.x, time, first_row + i, k));
    });
    exchange(state.hidden);

    GateSums shares[ROWS] = {};
    slice.multiply(0, slice.inputs, shares);
    AC_UNROLL for (GateSums &each : shares) set_input_apart(layer.cell, each);
    __syncthreads();
    slice.multiply(slice.inputs, slice.depth, shares);
    add_to(sums, gather(shares));

    if (layer.resets_first) {
      exchange(unit.reset_state(sums, state.hidden));
      __syncthreads();
      GateSums of_reset[ROWS] = {};
      slice.multiply(slice.inputs, slice.depth, of_reset);
      sums.at[GRU_RECALLED] = gather(of_reset).at[GRU_RECALLED];
    }
    if (keeps_unit) state = unit.advance(time, sums, state);
  }
  if (keeps_unit) unit.put_last(state);
}

AcCudaResidence residence_of(const AcCudaRecurrent &layer, int directions, AcCudaRoom room) {
  int inputs = ac_cuda_present(&layer.w) ? layer.w.extents[AC_CUDA_ROW] : 0;
  return ac_cuda_residence({layer.x.extents[AC_CUDA_ROW], inputs, layer.r.extents[AC_CUDA_ROW],
                            gate_count(layer.cell), ac_cuda_size(layer.type), directions},
                           room);
}

} // namespace

bool fits_resident(AcRun *run, const AcCudaRecurrent &layer, int directions) {
  return residence_of(layer, directions, room_on_card(run)).units > 0;
}

bool run_resident(AcRun *run, const Direction *directions, int count, void *workspace) {
  AcCudaRoom room = room_on_card(run);
  AcCudaResidence residence = residence_of(directions->layer, count, room);
  if (ac_cuda_failed(run) || residence.units == 0) return false;
  bool was_launched = false;
  with_type(directions->layer.type, [&](auto element) {
    auto *kernel = run_layer<decltype(element)>;
    // The limit belongs to the kernel, so every layer on every thread sets the same one.
    cudaError_t status =
        cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, room.shared_bytes);
    was_launched =
        check_cooperation(run, status) &&
        launch_together(run, kernel, (int64_t)count * residence.groups * residence.slices,
                        residence.units * AC_WARP, residence.shared_bytes,
                        Directions{{directions[0], directions[count - 1]}}, residence,
                        static_cast<float *>(workspace));
  });
  return was_launched;
}

} // namespace arenac
