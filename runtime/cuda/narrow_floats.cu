// Products and convolutions of floats by narrow weights. Halves take the tensor cores.
#include "runtime/cuda/narrow_tile.cuh"

using namespace arenac;

void ac_cuda_narrow_floats(AcRun *run, const AcCudaNarrow *narrow, AcCudaNarrowOperands operands) {
  const Narrow product = {*narrow, operands};
  if (launch_thin_narrow(run, product)) return;
  with_type(narrow->x_type,
            [&](auto element) { launch_tiled_narrow<decltype(element)>(run, product); });
}
