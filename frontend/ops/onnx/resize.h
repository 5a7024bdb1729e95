// A Resize, once resize.c has read its sizes and attributes. resample.c computes it.
#pragma once

#include "frontend/ops/compose.h"

typedef enum { NEAREST, LINEAR, CUBIC } Filter;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL,
  TF_CROP
} Mapping;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, CEIL_WHEN_SHRINKING } Rounding;

typedef struct {
  Extent from, to;
  Value *scale;      // a float32 scalar
  bool is_stretched; // the scale is to / from, and not the other way round
  float crop_start, crop_end;
} ResizedAxis;

typedef struct {
  Call *call;
  Builder *b;
  Filter filter;
  Mapping mapping;
  Rounding rounding;
  bool antialias, exclude_outside;
  double cubic_a, fill;
  ResizedAxis axes[MAX_RANK];
} Resize;

Value *resampled(const Resize *resize, Value *x);
