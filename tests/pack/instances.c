// Makes packing problems, and checks packings step by step.
#include "tests/pack/instances.h"
#include "tests/pack/random.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

Instance instance_new(int count) {
  Instance instance = {calloc((size_t)count + 1, sizeof(PackBuffer)),
                       calloc((size_t)count + 1, sizeof(PackGap)), count};
  if (!instance.buffers || !instance.gaps) abort();
  return instance;
}

void instance_free(Instance *instance) {
  free(instance->buffers);
  free(instance->gaps);
}

static void add_gap(uint64_t *seed, PackBuffer *buffer, PackGap *gap, bool with_window) {
  gap->lower = random_between(seed, (int)buffer->lower, (int)buffer->upper - 1);
  gap->upper = random_between(seed, (int)gap->lower + 1, (int)buffer->upper);
  if (with_window) {
    gap->from = random_between(seed, 0, (int)buffer->size - 1);
    gap->to = random_between(seed, (int)gap->from, (int)buffer->size);
  }
  buffer->gaps = gap;
  buffer->gap_count = 1;
}

Instance instance_random(uint64_t seed, int count, int steps, int longest, int largest,
                         int features) {
  Instance instance = instance_new(count);
  int common_alignment = random_between(&seed, 0, 2);
  for (int i = 0; i < count; i++) {
    PackBuffer *buffer = &instance.buffers[i];
    buffer->lower = random_between(&seed, 0, steps - 1);
    buffer->upper = buffer->lower + random_between(&seed, 1, longest);
    buffer->size = random_between(&seed, 1, largest);
    buffer->alignment = 1;
    if (features & WITH_ALIGNMENT)
      buffer->alignment = common_alignment == 2 ? 2 : random_between(&seed, 1, 4);
    if ((features & (WITH_GAPS | WITH_WINDOWS)) && random_between(&seed, 0, 1))
      add_gap(&seed, buffer, &instance.gaps[i], features & WITH_WINDOWS);
    if (!(features & WITH_PINS) || random_between(&seed, 0, 4)) continue;
    buffer->pinned = true;
    buffer->offset = random_between(&seed, 0, largest) * buffer->alignment;
    for (int j = 0; j < i; j++)
      if (instance.buffers[j].pinned && buffers_collide(buffer, &instance.buffers[j]))
        buffer->pinned = false;
  }
  return instance;
}

// Lays tiles on the lowest stretch of a skyline until it is level at `height`.
Instance instance_tiled(uint64_t seed, int steps, int longest, int height, int largest) {
  Instance instance = instance_new(steps * (8 + 8 * height / largest));
  int *skyline = calloc((size_t)steps, sizeof(int)), count = 0;
  for (int level = 0; level < height; level++) {
    for (int first = 0; first < steps; first++) {
      if (skyline[first] != level) continue;
      int end = first + 1, most = first + random_between(&seed, 1, longest);
      while (end < steps && end < most && skyline[end] == level) end++;
      int top = level + random_between(&seed, 1, largest);
      if (first > 0 && skyline[first - 1] > level && random_between(&seed, 0, 1))
        top = skyline[first - 1];
      if (top > height) top = height;
      for (int step = first; step < end; step++) skyline[step] = top;
      cr_assert_lt(count, instance.count);
      instance.buffers[count++] = (PackBuffer){first, end, top - level};
    }
  }
  free(skyline);
  instance.count = count;
  return instance;
}

static PackGap held_at(const PackBuffer *buffer, int64_t step) {
  for (int i = 0; i < buffer->gap_count; i++)
    if (buffer->gaps[i].lower <= step && step < buffer->gaps[i].upper) return buffer->gaps[i];
  return (PackGap){.to = buffer->lower <= step && step < buffer->upper ? buffer->size : 0};
}

bool buffers_collide(const PackBuffer *a, const PackBuffer *b) {
  if (a->offset + a->size <= b->offset || b->offset + b->size <= a->offset) return false;
  for (int64_t step = a->lower > b->lower ? a->lower : b->lower; step < a->upper && step < b->upper;
       step++) {
    PackGap x = held_at(a, step), y = held_at(b, step);
    if (x.from < x.to && y.from < y.to && a->offset + x.from < b->offset + y.to &&
        b->offset + y.from < a->offset + x.to)
      return true;
  }
  return false;
}

static int compare_starts(const void *left, const void *right) {
  const PackBuffer *a = left, *b = right;
  return (a->lower > b->lower) - (a->lower < b->lower);
}

static bool any_collide(PackBuffer *buffers, int count) {
  qsort(buffers, (size_t)count, sizeof *buffers, compare_starts);
  for (int i = 0; i < count; i++)
    for (int j = i + 1; j < count && buffers[j].lower < buffers[i].upper; j++)
      if (buffers_collide(&buffers[i], &buffers[j])) return true;
  return false;
}

PackResult solve_checked(Instance *instance, PackOptions options) {
  Instance copy = instance_new(instance->count);
  memcpy(copy.buffers, instance->buffers, (size_t)instance->count * sizeof(PackBuffer));
  PackResult result = pack_solve(instance->buffers, instance->count, &options);
  int64_t height = 0;
  bool sound = result.status <= PACK_NOT_FOUND;
  for (int i = 0; i < instance->count; i++) {
    const PackBuffer *buffer = &instance->buffers[i];
    sound &= buffer->offset >= 0 && (!buffer->alignment || buffer->offset % buffer->alignment == 0);
    sound &= !buffer->pinned || buffer->offset == copy.buffers[i].offset;
    if (buffer->offset + buffer->size > height) height = buffer->offset + buffer->size;
    copy.buffers[i] = *buffer;
  }
  sound &= !any_collide(copy.buffers, copy.count) && result.height == height;
  sound &= result.live_peak <= result.lower_bound && result.lower_bound <= height;
  sound &= result.optimal == (result.lower_bound == height);
  sound &= (result.status == PACK_FITS) == (!options.capacity || height <= options.capacity);
  if (!sound) cr_assert_fail("a wrong packing of %d buffers, status %d", copy.count, result.status);
  instance_free(&copy);
  return result;
}
