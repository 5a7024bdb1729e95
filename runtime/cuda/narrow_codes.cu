// Products and convolutions of codes by codes, on the integer tensor cores.
#include "runtime/cuda/narrow_tile.cuh"

void ac_cuda_narrow_codes(AcRun *run, const AcCudaNarrow *narrow, AcCudaNarrowOperands operands) {
  arenac::launch_tiled_narrow<int8_t>(run, {*narrow, operands});
}
