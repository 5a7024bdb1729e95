// Fetches the rows of a streamed table. Only the device knows which, so a kernel reads them from
// the pinned host memory itself.
#include "runtime/abi/load.h"
#include "runtime/abi/nest.h"
#include "runtime/cuda/launch.cuh"

namespace {

struct alignas(16) Block {
  uint32_t words[4];
};

template <typename Unit>
__global__ void copy_rows(AcRowLoad load, const Unit *table, const void *indices, Unit *to,
                          AcFault fault) {
  int64_t length = load.row_bytes / (int64_t)sizeof(Unit);
  AC_GRID_STRIDE (int64_t, position, load.count * length) {
    int64_t i = position / length, at = i * load.index_stride;
    int64_t row = load.index_bytes == 4 ? static_cast<const int32_t *>(indices)[at]
                                        : static_cast<const int64_t *>(indices)[at];
    to[i * (load.to_stride / (int64_t)sizeof(Unit)) + position % length] =
        table[ac_index(row, load.rows, fault) * length + position % length];
  }
}

template <typename Unit>
void launch(AcRun *run, const AcRowLoad &load, const void *table, const void *indices, void *to) {
  ac_launch(run, copy_rows<Unit>, load.count * load.row_bytes / (int64_t)sizeof(Unit), load,
            static_cast<const Unit *>(table), indices, static_cast<Unit *>(to), ac_fault_of(run));
}

} // namespace

void ac_load_rows(AcRun *run, const AcRowLoad *load, int64_t offset, void *to,
                  const void *indices) {
  AcCudaLoader *loader = &run->cuda->loader;
  const bool streams = loader->mapped && offset >= loader->first;
  const char *table = streams ? static_cast<const char *>(loader->mapped) + (offset - loader->first)
                              : run->weights + offset;
  if (streams) loader->bytes += load->count * load->row_bytes;
  if (((uintptr_t)table | (uintptr_t)to | (uintptr_t)(load->row_bytes | load->to_stride)) %
          sizeof(Block) ==
      0)
    launch<Block>(run, *load, table, indices, to);
  else
    launch<uint8_t>(run, *load, table, indices, to);
}
