// The kernels that stand behind every primitive, for any type and any strides. Each prints a loop
// nest, from one description for both C and CUDA. Fixed sizes are constants in it, and those that
// vary are its arguments.
#pragma once

#include "codegen/emit.h"

extern const Kernel generic_all_reduce;              // all_reduce.c
extern const Kernel generic_guard;                   // guard.c
extern const Kernel generic_map, generic_check;      // map.c
extern const Kernel generic_reduce;                  // reduce.c
extern const Kernel generic_scan, generic_sort;      // lines.c
extern const Kernel generic_gather, generic_scatter; // indexing.c
extern const Kernel generic_load_rows;               // load_rows.c
extern const Kernel generic_sizes, generic_measure;  // sizes.c
extern const Kernel generic_blend;                   // blend.c
extern const Kernel generic_conv, generic_pool;      // window.c
extern const Kernel generic_unpool, generic_weight_gradient;
