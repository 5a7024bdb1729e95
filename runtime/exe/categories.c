#include "runtime/exe/categories.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SHOWN_LAYERS = 5 };

bool ac_categories_open(AcCategories *categories) {
  AcSession *session = categories->session;
  const AcModel *model = session->model;
  categories->steps = ac_session_allocate(session, model->step_count, sizeof(AcBreakdown));
  categories->layers = ac_session_allocate(session, model->layer_count, sizeof(AcBreakdown));
  categories->layers_now = ac_session_allocate(session, model->layer_count, sizeof(AcBreakdown));
  return categories->steps && categories->layers && categories->layers_now;
}

void ac_categories_close(AcCategories *categories) {
  free(categories->steps);
  free(categories->layers);
  free(categories->layers_now);
}

// Counting

static void add(AcBreakdown *sum, AcCategory category, int64_t planned, int64_t actual) {
  const bool is_known = actual != AC_NONE && sum->actual[category] != AC_NONE;
  sum->planned[category] += planned;
  sum->actual[category] = is_known ? sum->actual[category] + actual : AC_NONE;
}

static void raise_to(AcBreakdown *most, const AcBreakdown *now) {
  for (int i = 0; i < AC_CATEGORY_COUNT; i++) {
    most->planned[i] = ac_size_max(most->planned[i], now->planned[i]);
    most->actual[i] = ac_size_max(most->actual[i], now->actual[i]);
  }
}

void ac_categories_count(AcCategories *categories, int step, const AcBufferInfo *const *live,
                         int live_count, const int64_t *written) {
  const AcModel *model = categories->session->model;
  AcBreakdown now = {0};
  for (int i = 0; i < live_count; i++) {
    if (live[i]->spare) continue;
    const AcCategory category = ac_category_at(live[i], step);
    const int64_t actual = written[live[i] - model->buffers];
    add(&now, category, live[i]->size, actual);
    add(&categories->layers_now[live[i]->layer], category, live[i]->size, actual);
  }
  raise_to(&categories->steps[step], &now);
  for (int i = 0; i < live_count; i++) {
    raise_to(&categories->layers[live[i]->layer], &categories->layers_now[live[i]->layer]);
    categories->layers_now[live[i]->layer] = (AcBreakdown){0};
  }
}

static int64_t bytes_in_memory(const char *start, int64_t size) {
  enum { PAGES_AT_ONCE = 1024 };
  const int64_t page = sysconf(_SC_PAGESIZE);
  unsigned char present[PAGES_AT_ONCE];
  int64_t found = 0;
  for (int64_t at = -(int64_t)((uintptr_t)start % (uintptr_t)page); at < size;) {
    if (mincore((void *)(start + at), (size_t)ac_size_min(size - at, PAGES_AT_ONCE * page),
                present))
      return AC_NONE;
    for (int i = 0; i < PAGES_AT_ONCE && at < size; i++, at += page)
      if (present[i] & 1) found += ac_size_min(at + page, size) - ac_size_max(at, 0);
  }
  return found;
}

void ac_categories_finish(AcCategories *categories) {
  const AcSession *session = categories->session;
  const AcModel *model = session->model;
  const AcRun *run = &session->host->run;
  for (const AcBufferInfo *buffer = model->buffers; buffer < model->buffers + model->buffer_count;
       buffer++) {
    const AcCategory category = ac_category_at(buffer, 0);
    if (buffer->space == AC_SPACE_ARENA || category == AC_CATEGORY_IO || !buffer->size ||
        !ac_is_resident(model, buffer))
      continue;
    const char *start =
        buffer->space == AC_SPACE_IO ? run->outputs[buffer->port] : run->weights + buffer->offset;
    const int64_t actual = session->device.is_host ? bytes_in_memory(start, buffer->size) : AC_NONE;
    add(&categories->outside, category, buffer->size, actual);
    add(&categories->layers[buffer->layer], category, buffer->size, actual);
  }
}

// Reporting

static int64_t total(const int64_t bytes[AC_CATEGORY_COUNT]) {
  int64_t sum = 0;
  for (int i = 0; i < AC_SHOWN_CATEGORIES; i++) {
    if (bytes[i] == AC_NONE) return AC_NONE;
    sum += bytes[i];
  }
  return sum;
}

static AcBreakdown at_step(const AcCategories *categories, int step) {
  AcBreakdown all = categories->outside;
  for (AcCategory i = 0; step != AC_NONE && i < AC_CATEGORY_COUNT; i++)
    add(&all, i, categories->steps[step].planned[i], categories->steps[step].actual[i]);
  return all;
}

// AC_NONE if it has no step.
static int peak_of(const AcCategories *categories, AcPhase phase) {
  const AcModel *model = categories->session->model;
  int peak = AC_NONE;
  for (int step = 0; step < model->step_count; step++)
    if (model->steps[step].phase == phase &&
        (peak == AC_NONE ||
         total(categories->steps[step].planned) > total(categories->steps[peak].planned)))
      peak = step;
  return peak;
}

static void write_breakdown(AcJson *json, const AcBreakdown *bytes) {
  for (int side = 0; side < 2; side++) {
    ac_json_open(json, side ? "actual" : "planned", '{');
    for (AcCategory i = 0; i < (int)AC_SHOWN_CATEGORIES; i++)
      ac_json_count(json, ac_category_name(i), side ? bytes->actual[i] : bytes->planned[i]);
    ac_json_close(json, '}');
  }
}

static void write_step(const AcCategories *categories, const char *key, int step) {
  AcJson *json = &categories->session->json;
  if (step == AC_NONE) return;
  const AcBreakdown bytes = at_step(categories, step);
  ac_json_open(json, key, '{');
  ac_json_integer(json, "step", step);
  ac_json_string(json, "phase", ac_phase_name(categories->session->model->steps[step].phase));
  write_breakdown(json, &bytes);
  ac_json_close(json, '}');
}

static void write_json(const AcCategories *categories) {
  const AcModel *model = categories->session->model;
  AcJson *json = &categories->session->json;
  write_step(categories, "categories", model->peak_step);
  ac_json_open(json, "categories_by_phase", '[');
  for (AcPhase phase = 0; phase < AC_PHASE_COUNT; phase++)
    write_step(categories, NULL, peak_of(categories, phase));
  ac_json_close(json, ']');
  ac_json_open(json, "categories_by_step", '[');
  for (int step = 0; step < model->step_count; step++) write_step(categories, NULL, step);
  ac_json_close(json, ']');
  ac_json_open(json, "categories_by_layer", '[');
  for (int i = 0; i < model->layer_count; i++) {
    ac_json_open(json, NULL, '{');
    ac_json_string(json, "module", model->layers[i].module);
    write_breakdown(json, &categories->layers[i]);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
}

typedef struct {
  const char *name;
  double bytes;
} Unit;

static Unit unit_for(int64_t largest) {
  return largest < 10 << 20            ? (Unit){"KiB", 1 << 10}
         : largest < (int64_t)10 << 30 ? (Unit){"MiB", 1 << 20}
                                       : (Unit){"GiB", 1 << 30};
}

static int print_cell(int64_t bytes, Unit unit) {
  return bytes == AC_NONE ? printf(" %8s", "-") : printf(" %8.2f", (double)bytes / unit.bytes);
}

static void print_phases(const AcCategories *categories, Unit unit) {
  static const char *const titles[AC_SHOWN_CATEGORIES + 1] = {
      "weights",   "optimizer state", "activations", "weight gradients", "activation gradients",
      "workspace", "in all"};
  AcBreakdown peaks[AC_PHASE_COUNT];
  printf("\n%s at the peak of  ", unit.name);
  for (AcPhase phase = 0; phase < AC_PHASE_COUNT; phase++) {
    const int step = peak_of(categories, phase);
    char heading[32];
    peaks[phase] = at_step(categories, step);
    snprintf(heading, sizeof heading, step == AC_NONE ? "%s" : "%s (%d)", ac_phase_name(phase),
             step);
    printf(" %17s", heading);
  }
  printf("\n%20s", "");
  for (AcPhase phase = 0; phase < AC_PHASE_COUNT; phase++) printf(" %8s %8s", "planned", "actual");
  for (int row = 0; row <= AC_SHOWN_CATEGORIES; row++) {
    printf("\n%-20s", titles[row]);
    for (const AcBreakdown *peak = peaks; peak < peaks + AC_PHASE_COUNT; peak++) {
      print_cell(row < AC_SHOWN_CATEGORIES ? peak->planned[row] : total(peak->planned), unit);
      print_cell(row < AC_SHOWN_CATEGORIES ? peak->actual[row] : total(peak->actual), unit);
    }
  }
  putchar('\n');
}

static void print_layer(const AcCategories *categories, int layer, Unit unit) {
  const AcSession *session = categories->session;
  const AcBreakdown *bytes = &categories->layers[layer];
  const char *module = session->model->layers[layer].module;
  int used = printf("planned");
  for (int i = 0; i < AC_SHOWN_CATEGORIES; i++) used += print_cell(bytes->planned[i], unit);
  const int width = session->options->details ? INT32_MAX : AC_TERMINAL_COLUMNS - used - 1;
  printf(" %s\n actual", ac_label_fit(*module ? module : "(top level)", width).chars);
  for (int i = 0; i < AC_SHOWN_CATEGORIES; i++) print_cell(bytes->actual[i], unit);
  putchar('\n');
}

// How many layers hold more, or as much and come first.
static int place_of(const AcCategories *categories, int layer) {
  const int64_t own = total(categories->layers[layer].planned);
  int place = 0;
  for (int i = 0; i < categories->session->model->layer_count; i++)
    place += total(categories->layers[i].planned) + (i < layer) > own;
  return place;
}

static void print_layers(const AcCategories *categories, Unit unit) {
  const int count = categories->session->model->layer_count;
  const bool is_cut = !categories->session->options->details && count > SHOWN_LAYERS;
  printf("\nThe most that each layer holds, in %s", unit.name);
  if (is_cut) printf(" (the largest of %d; --details lists all)", count);
  printf("\n%7s %8s %8s %8s %8s %8s %8s\n", "", "weights", "optim.", "activ.", "w. grad", "a. grad",
         "worksp.");
  for (int layer = 0; layer < count; layer++)
    if (!is_cut || place_of(categories, layer) < SHOWN_LAYERS) print_layer(categories, layer, unit);
}

void ac_categories_report(const AcCategories *categories) {
  if (categories->session->options->json) {
    write_json(categories);
    return;
  }
  const AcBreakdown peak = at_step(categories, categories->session->model->peak_step);
  const Unit unit = unit_for(total(peak.planned));
  print_phases(categories, unit);
  print_layers(categories, unit);
}
