// Turns the steps that a run announces into the births and deaths of buffers.
#include "runtime/host/lifetimes.h"

#include <stdlib.h>

static int *new_links(int count) {
  int *links = calloc((size_t)count + 1, sizeof *links);
  for (int i = 0; links && i <= count; i++) links[i] = AC_NONE;
  return links;
}

// A model of no steps still has io, which lives at a step 0 that stands for the whole run.
static int last_step(const AcModel *model) { return model->step_count ? model->step_count - 1 : 0; }

static int clamp_step(const AcModel *model, int step) {
  return step < 0 ? 0 : step > last_step(model) ? last_step(model) : step;
}

bool ac_lifetimes_open(AcLifetimes *lifetimes) {
  const AcModel *model = lifetimes->model;
  int depth = 0;
  for (int i = 0; i < model->step_count; i++)
    if (model->steps[i].loop_depth > depth) depth = model->steps[i].loop_depth;
  lifetimes->step = -1;
  lifetimes->trips = calloc((size_t)depth + 1, sizeof(int64_t));
  lifetimes->alive = calloc((size_t)model->buffer_count + 1, sizeof(bool));
  lifetimes->used = calloc((size_t)model->buffer_count + 1, sizeof(int64_t));
  lifetimes->first_born = new_links(model->step_count);
  lifetimes->first_dying = new_links(model->step_count);
  lifetimes->next_born = new_links(model->buffer_count);
  lifetimes->next_dying = new_links(model->buffer_count);
  if (!lifetimes->trips || !lifetimes->alive || !lifetimes->used || !lifetimes->first_born ||
      !lifetimes->first_dying || !lifetimes->next_born || !lifetimes->next_dying)
    return false;

  for (int i = model->buffer_count - 1; i >= 0; i--) {
    int *born = &lifetimes->first_born[clamp_step(model, model->buffers[i].first)];
    int *dying = &lifetimes->first_dying[clamp_step(model, model->buffers[i].last)];
    lifetimes->next_born[i] = *born;
    lifetimes->next_dying[i] = *dying;
    *born = *dying = i;
  }
  return true;
}

void ac_lifetimes_close(AcLifetimes *lifetimes) {
  free(lifetimes->trips);
  free(lifetimes->alive);
  free(lifetimes->used);
  free(lifetimes->first_born);
  free(lifetimes->first_dying);
  free(lifetimes->next_born);
  free(lifetimes->next_dying);
}

static void count_use(AcLifetimes *lifetimes, int buffer, int sign) {
  const AcBufferInfo *info = &lifetimes->model->buffers[buffer];
  if (info->space == AC_SPACE_ARENA && !info->spare)
    lifetimes->used_bytes += sign * lifetimes->used[buffer];
}

static int64_t use_of(const AcLifetimes *lifetimes, const AcBufferInfo *buffer) {
  if (!ac_model_varies(lifetimes->model)) return buffer->size;
  int64_t used = ac_extent_at(buffer->used, ac_lifetimes_sizes(lifetimes));
  return ac_size_min(ac_size_max(used, 0), buffer->size);
}

static void change_one(AcLifetimes *lifetimes, int i, bool alive, int step) {
  const AcBufferInfo *buffer = &lifetimes->model->buffers[i];
  if (lifetimes->alive[i] == alive) return;
  lifetimes->alive[i] = alive;
  if (alive) lifetimes->used[i] = use_of(lifetimes, buffer);
  const int sign = alive ? 1 : -1;
  count_use(lifetimes, i, sign);
  if (buffer->space == AC_SPACE_ARENA) lifetimes->live_bytes += sign * buffer->size;
  if (buffer->spare) lifetimes->spare_bytes += sign * buffer->size;
  lifetimes->on_change(lifetimes->listener, buffer, alive, step);
}

static void change(AcLifetimes *lifetimes, int first, const int *next, bool alive, int step) {
  for (int i = first; i != AC_NONE; i = next[i]) change_one(lifetimes, i, alive, step);
}

static void announce_dimensions(AcLifetimes *lifetimes) {
  const arenac_shapes *shapes = &lifetimes->model->shapes;
  for (int i = 0; lifetimes->on_size && i < (int)shapes->dimension_count; i++)
    if (!shapes->dimensions[i].depends_on_data) lifetimes->on_size(lifetimes->listener, i, 0);
}

// Buffers that were born before the size was known had counted on its ceiling.
static void learn_size(AcLifetimes *lifetimes, int size) {
  for (int i = 0; i < lifetimes->model->buffer_count; i++) {
    if (!lifetimes->alive[i]) continue;
    count_use(lifetimes, i, -1);
    lifetimes->used[i] = use_of(lifetimes, &lifetimes->model->buffers[i]);
    count_use(lifetimes, i, 1);
  }
  if (lifetimes->on_size) lifetimes->on_size(lifetimes->listener, size, lifetimes->step);
}

static void abandon(AcLifetimes *lifetimes) {
  for (int i = 0; i < lifetimes->model->buffer_count; i++)
    change_one(lifetimes, i, false, lifetimes->step);
  lifetimes->step = -1;
}

static void go_back(AcLifetimes *lifetimes, int step) {
  int end = lifetimes->step;
  for (int inner = step + 1; inner <= end; inner++)
    change(lifetimes, lifetimes->first_born[inner], lifetimes->next_born, false, end);
  change(lifetimes, lifetimes->first_born[step], lifetimes->next_born, true, step);
  lifetimes->trips[lifetimes->model->steps[end].loop_depth]++;
}

void ac_lifetimes_reach(AcLifetimes *lifetimes, int step) {
  const AcModel *model = lifetimes->model;
  if (lifetimes->run->unmet) {
    abandon(lifetimes);
    return;
  }
  if (lifetimes->step < 0)
    announce_dimensions(lifetimes);
  else if (model->steps[lifetimes->step].measures)
    learn_size(lifetimes, model->steps[lifetimes->step].measures - 1);
  if (step <= lifetimes->step) go_back(lifetimes, step);
  int target = step < model->step_count ? step : last_step(model) + 1;
  for (int passed = lifetimes->step; passed < target; passed++) {
    if (passed >= 0)
      change(lifetimes, lifetimes->first_dying[passed], lifetimes->next_dying, false, passed);
    if (passed < last_step(model))
      change(lifetimes, lifetimes->first_born[passed + 1], lifetimes->next_born, true, passed + 1);
  }
  if (step < model->step_count && model->steps[step].kind == AC_KIND_LOOP)
    lifetimes->trips[model->steps[step].loop_depth] = 0;
  lifetimes->step = step < model->step_count ? step : -1;
}
