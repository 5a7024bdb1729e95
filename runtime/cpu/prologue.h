// A scale, a shift and bounds for each channel, which a kernel applies as it reads an image. They
// round as the map that they stand for does.
#ifndef ARENAC_RUNTIME_CPU_PROLOGUE_H
#define ARENAC_RUNTIME_CPU_PROLOGUE_H

#include "runtime/cpu/activation.h"
#include "runtime/cpu/vector.h"

typedef struct {
  const float *scale, *shift; // NULL where there is no prologue
  AcBounds bounds;
} Prologue;

// Of one vector of channels.
typedef struct {
  Vec scale, shift, low, high;
} VecPrologue;

INLINE VecPrologue prologue_at(const Prologue *p, int64_t channel, int64_t lanes) {
  return (VecPrologue){p->scale ? vec_load_part(p->scale + channel, lanes) : vec_splat(1),
                       p->scale ? vec_load_part(p->shift + channel, lanes) : (Vec){0},
                       vec_splat(p->bounds.low), vec_splat(p->bounds.high)};
}

INLINE Vec prologue_apply(const VecPrologue *p, Vec x) {
  return vec_clamp(x * p->scale + p->shift, p->low, p->high);
}

#endif
