// Block and tile sizes of the CUDA kernels. Each may be set with -D.
#ifndef ARENAC_RUNTIME_CUDA_TUNING_H
#define ARENAC_RUNTIME_CUDA_TUNING_H

#define AC_WARP 32

// Kernels that stride over their elements: threads a block, and blocks at most.
#ifndef AC_BLOCK_THREADS
#define AC_BLOCK_THREADS 256
#endif
#ifndef AC_MAX_BLOCKS
#define AC_MAX_BLOCKS 65536
#endif

// Matrix products and convolutions: a block's rows of the result, and the depth it stages at once.
#ifndef AC_TILE_ROWS
#define AC_TILE_ROWS 64
#endif
#ifndef AC_TILE_DEPTH
#define AC_TILE_DEPTH 16
#endif

// A product with at most so many rows is bound by reading its weights, and needs no library.
#ifndef AC_THIN_ROWS
#define AC_THIN_ROWS 4
#endif

// Pooling: up to so many large windows get a warp each, since a thread each would not fill a card.
#ifndef AC_FEW_WINDOWS
#define AC_FEW_WINDOWS 8192
#endif

// Attention: a block's queries, or four times those where there are few.
#ifndef AC_ATTENTION_QUERIES
#define AC_ATTENTION_QUERIES 32
#endif

// Attention on tensor cores: a block's warps, of 16 queries each, and the keys that it stages.
#ifndef AC_ATTENTION_WARPS
#define AC_ATTENTION_WARPS 4
#endif
#ifndef AC_ATTENTION_KEYS
#define AC_ATTENTION_KEYS 64
#endif

// The blocks of any attention kernel that must fit a multiprocessor. Left to itself, ptxas
// spills registers to fit more.
#ifndef AC_ATTENTION_BLOCKS
#define AC_ATTENTION_BLOCKS 2
#endif

// Softmax and normalisation: threads a block, and the longest row that is left to one warp.
#ifndef AC_ROW_THREADS
#define AC_ROW_THREADS 128
#endif
#ifndef AC_WARP_ROW_LIMIT
#define AC_WARP_ROW_LIMIT 1024
#endif

#endif
