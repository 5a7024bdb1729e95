// How Winograd's convolution should cut an image into patches, if it should at all.
#pragma once

#include "codegen/cpu/arch.h"

enum { PATCH_Y, PATCH_X, PATCH_AXES };

// A convolution of unit strides, in plain numbers. A signal has one column and one tap along it.
typedef struct {
  int64_t groups, channels, filters; // the last two of one group
  int64_t images;
  struct {
    int64_t outputs, taps, dilation;
    double skipped_taps; // of all the outputs, for lying in the padding
  } axes[PATCH_AXES];
  bool has_codes; // for weights
} ConvSizes;

typedef struct {
  int points[PATCH_AXES]; // 0 where the direct convolution is as quick
  int chunk;              // channels
  // Patches in a block: the least that is quick, and the most that is of use.
  int64_t least_block, most_block;
  int64_t patch_bytes; // of workspace
  double time;         // as a share of the direct convolution's
} Patching;

// One that serves both ends of a range of sizes. It is quickest where they are one object.
Patching best_patching(const CpuArch *arch, const ConvSizes *smallest, const ConvSizes *largest);
