// A tuning file is lines of words: its version, its subject, its choices, and a checksum of those.
#include "driver/tuning_file.h"

#include "base/files.h"
#include "runtime/formats/weights_format.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// A file has the lowest version that can say all of it, so that older releases read what they can.
enum {
  FIRST_VERSION = 1,
  VERSION_WITH_ENGINES,
  VERSION_WITH_REGIONS,
  VERSION_WITH_CORRECTIONS,
  VERSION_WITH_FRUGAL,
  LATEST_VERSION = VERSION_WITH_FRUGAL
};
#define CHECKSUM_LINE "checksum %016" PRIx64 "\n"

// The subject

static uint64_t model_checksum(Context *cx, const char *path) {
  struct stat status;
  FILE *file = !stat(path, &status) && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
  if (!file) fail(cx, "%s must be a regular file, for a tuning to be tied to it", path);
  AcChecksum sum = {0};
  char block[1 << 16];
  while (!feof(file) && !ferror(file))
    ac_checksum_add(&sum, block, fread(block, 1, sizeof block, file));
  const bool failed = ferror(file);
  fclose(file);
  if (failed) fail(cx, "cannot read %s", path);
  return ac_checksum_result(sum);
}

static const char *shapes_of(Context *cx, Values values) {
  Text text = text_new(cx);
  for (int i = 0; i < values.count; i++) {
    const Shape shape = values.items[i]->shape;
    text_print(&text, shape.rank ? " " : " scalar");
    for (int axis = 0; axis < shape.rank; axis++) {
      const Extent extent = shape.dims[axis];
      text_print(&text, "%s%" PRId64, axis ? "x" : "", extent_least(extent));
      if (extent_varies(extent)) text_print(&text, "..%" PRId64, extent_largest(extent));
    }
  }
  return text_string(&text);
}

// Sorted, so that the order of --disable does not matter.
static const char *disabled_names(Context *cx, const Options *options) {
  const Context asked = {.disabled = options->disabled};
  Words known = pipeline_switch_names(cx), names = {0};
  words_add(cx, &known, cuda_library_names);
  words_sort(known);
  for (int i = 0; i < known.count; i++)
    if (!context_enabled(&asked, known.items[i])) PUSH(cx, &names, known.items[i]);
  return names.count ? words_join(cx, names, ",") : "none";
}

static const char *size_line(Context *cx, const char *key, const char *word, int64_t bytes) {
  return word ? pool_format(cx, "%s %s", key, word) : pool_format(cx, "%s %" PRId64, key, bytes);
}

Words tuning_subject(const Graph *graph, const Target *target, const Options *options) {
  static const char *const precisions[] = {"fp32", "tf32", "fp16"};
  static const char *const weights[] = {"", " weights fp16", " weights int8", " weights int4"};
  static const char *const caches[] = {"", " cache fp16", " cache int8"};
  Context *cx = graph->cx;
  const PipelineOptions *p = &options->pipeline;
  const bool is_cuda = target->device == DEVICE_CUDA;
  const char *arena = !p->limits_arena ? "none" : p->max_arena == ARENA_SMALLEST ? "min" : NULL;
  const char *budget = !p->limits_total ? "none" : p->budget == BUDGET_SMALLEST ? "min" : NULL;
  Words lines = {0};
  ADD_WORDS(cx, &lines, pool_format(cx, "model %016" PRIx64, model_checksum(cx, options->model)),
            pool_format(cx, "inputs%s", shapes_of(cx, graph->body->parameters)),
            pool_format(cx, "target %s", is_cuda ? "cuda" : "cpu"),
            pool_format(cx, "arch %s", target->arch ? target->arch : "any"),
            pool_format(cx, "threads %d", target->threads),
            pool_format(cx, "precision %s%s%s%s", precisions[target->precision],
                        options->narrows_io ? " io fp16" : "", weights[target->weight_format],
                        caches[target->cache_format]),
            size_line(cx, "workspace", p->extra_workspace == WORKSPACE_FAST ? "fast" : NULL,
                      p->extra_workspace),
            size_line(cx, "max-arena", arena, p->max_arena),
            size_line(cx, "budget", budget, p->budget),
            pool_format(cx, "disable %s", disabled_names(cx, options)));
  for (CudaLibrary i = 0; is_cuda && p->limits_total && i < CUDA_LIBRARY_COUNT; i++)
    PUSH(cx, &lines,
         pool_format(cx, "allowance %s=%" PRId64, cuda_library_names[i], options->allowances[i]));
  return lines;
}

// Writing

// One word of printable ASCII, with other bytes as %NN.
static const char *encode(Context *cx, const char *name) {
  Text word = text_new(cx);
  for (const unsigned char *at = (const unsigned char *)name; *at; at++)
    text_print(&word, *at <= ' ' || *at > '~' || *at == '%' ? "%%%02X" : "%c", *at);
  return text_string(&word);
}

static int version_for(const Tuning *tuning) {
  if (tuning->tiling.is_frugal) return VERSION_WITH_FRUGAL;
  if (tuning->corrections.costs.count) return VERSION_WITH_CORRECTIONS;
  const StoredTiling *tiling = &tuning->tiling;
  bool has_regions = tiling->panes.count > 0;
  for (int i = 0; i < tiling->cuts.count; i++) has_regions |= tiling->cuts.items[i].cut.region > 0;
  if (has_regions) return VERSION_WITH_REGIONS;
  return tuning->engines.count ? VERSION_WITH_ENGINES : FIRST_VERSION;
}

static void print_cuts(Text *text, StoredCuts cuts) {
  for (int i = 0; i < cuts.count; i++) {
    const Cut *cut = &cuts.items[i].cut;
    text_print(text, "%s %d %d %d %" PRId64 " %s %s", cut->overlaps ? "panes" : "chain", cut->first,
               cut->last, cut->axis, cut->rows, encode(text->cx, cuts.items[i].first_name),
               encode(text->cx, cuts.items[i].last_name));
    if (cut->region) text_print(text, " %d", cut->region);
    text_print(text, "\n");
  }
}

static void print_corrections(Text *text, const Corrections *corrections) {
  for (Figure i = 0; i < FIGURE_COUNT && corrections->costs.count; i++)
    if (corrections->figures[i] > 0)
      text_print(text, "speed %s %.4g\n", figure_names[i],
                 fmin(fmax(corrections->figures[i], LEAST_FIGURE), LARGEST_FIGURE));
  for (int i = 0; i < corrections->costs.count; i++) {
    const KernelCost *cost = &corrections->costs.items[i];
    text_print(text, "cost %s %.4g %.4g\n", encode(text->cx, cost->name), cost->factor,
               cost->call_ns);
  }
}

const char *tuning_print(Context *cx, Words subject, const Tuning *tuning) {
  Text text = text_new(cx);
  text_print(&text, TUNING_MAGIC "%d\n%s\n", version_for(tuning), words_join(cx, subject, "\n"));
  if (tuning->tiling.variant) text_print(&text, "recompute %d\n", tuning->tiling.variant);
  if (tuning->tiling.is_frugal) text_print(&text, "frugal\n");
  print_cuts(&text, tuning->tiling.panes);
  print_cuts(&text, tuning->tiling.cuts);
  if (tuning->staging)
    text_print(&text, "stream %" PRId64 " %" PRId64 "\n", tuning->staging, tuning->room);
  for (int i = 0; i < tuning->kernels.count; i++)
    text_print(&text, "kernel %s %s\n", encode(cx, tuning->kernels.items[i].node),
               encode(cx, tuning->kernels.items[i].kernel));
  for (int i = 0; i < tuning->sizes.count; i++)
    text_print(&text, "size %s %" PRId64 "\n", tuning->sizes.items[i].name,
               tuning->sizes.items[i].value);
  for (int i = 0; i < tuning->engines.count; i++)
    text_print(&text, "engine %016" PRIx64 " %s\n", tuning->engines.items[i].problem,
               tuning->engines.items[i].key);
  print_corrections(&text, &tuning->corrections);
  text_print(&text, CHECKSUM_LINE, ac_checksum(text.chars, text.length));
  return text_string(&text);
}

// Reading

typedef struct {
  Context *cx;
  const char *path;
  const char *at, *end; // of the lines before the checksum
  int line;
  Words words; // of that line
} Reader;

static _Noreturn void reject_line(const Reader *r) {
  fail(r->cx, "%s is damaged: line %d makes no sense", r->path, r->line);
}

static const char *next_line(Reader *r) {
  r->line++;
  if (r->at >= r->end) reject_line(r);
  const char *line = pool_format(r->cx, "%.*s", (int)strcspn(r->at, "\n"), r->at);
  r->at += strlen(line) + 1;
  r->words = words_split(r->cx, line, " ");
  return line;
}

static bool line_is(const Reader *r, const char *key, int value_count) {
  return strcmp(r->words.items[0], key) == 0 && r->words.count == 1 + value_count;
}

static int64_t number_at(const Reader *r, int position, int64_t most) {
  const char *word = r->words.items[position];
  char *end;
  errno = 0;
  const int64_t number = strtoll(word, &end, 10);
  if (!isdigit((unsigned char)*word) || *end || errno || number > most) reject_line(r);
  return number;
}

static double figure_at(const Reader *r, int position) {
  char *end;
  const double figure = strtod(r->words.items[position], &end);
  if (*end || !(figure >= LEAST_FIGURE && figure <= LARGEST_FIGURE)) reject_line(r);
  return figure;
}

static int index_at(const Reader *r, int position) { return (int)number_at(r, position, INT_MAX); }

static const char *name_at(const Reader *r, int position) {
  Text name = text_new(r->cx);
  for (const char *at = r->words.items[position]; *at; at++) {
    char byte = *at;
    if (byte == '%') {
      if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2])) reject_line(r);
      byte = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
      at += 2;
    }
    text_append(&name, &byte, 1);
  }
  return text_string(&name);
}

static const char *word_of(const Reader *r, int position, const char *alphabet, size_t longest) {
  const char *word = r->words.items[position];
  if (word[strspn(word, alphabet)] || strlen(word) > longest) reject_line(r);
  return word;
}

static EngineChoice engine_of(const Reader *r) {
  return (EngineChoice){strtoull(word_of(r, 1, "0123456789abcdef", 16), NULL, 16),
                        word_of(r, 2, "0123456789abcdefghijklmnopqrstuvwxyz-", 64)};
}

static const int64_t LARGEST_SIZE = INT64_MAX / 4; // so that sums of sizes cannot overflow

static StoredCut cut_of(const Reader *r, bool overlaps) {
  const Cut cut = {index_at(r, 1),
                   index_at(r, 2),
                   index_at(r, 3),
                   number_at(r, 4, LARGEST_SIZE),
                   r->words.count > 7 ? index_at(r, 7) : 0,
                   overlaps};
  return (StoredCut){cut, name_at(r, 5), name_at(r, 6)};
}

// One that a later release has added means nothing to this cost model, and is passed over.
static void read_speed(const Reader *r, Corrections *corrections) {
  const double figure = figure_at(r, 2);
  for (Figure i = 0; i < FIGURE_COUNT; i++)
    if (strcmp(r->words.items[1], figure_names[i]) == 0) corrections->figures[i] = figure;
}

static void read_choice(const Reader *r, Tuning *tuning) {
  if (line_is(r, "recompute", 1)) {
    tuning->tiling.variant = index_at(r, 1);
  } else if (line_is(r, "frugal", 0)) {
    tuning->tiling.is_frugal = true;
  } else if (line_is(r, "chain", 6) || line_is(r, "chain", 7)) {
    PUSH(r->cx, &tuning->tiling.cuts, cut_of(r, false));
  } else if (line_is(r, "panes", 6)) {
    PUSH(r->cx, &tuning->tiling.panes, cut_of(r, true));
  } else if (line_is(r, "stream", 2)) {
    tuning->staging = number_at(r, 1, LARGEST_SIZE);
    tuning->room = number_at(r, 2, LARGEST_SIZE);
  } else if (line_is(r, "kernel", 2)) {
    PUSH(r->cx, &tuning->kernels, (KernelChoice){name_at(r, 1), name_at(r, 2)});
  } else if (line_is(r, "size", 2)) {
    PUSH(r->cx, &tuning->sizes, (KernelSize){name_at(r, 1), number_at(r, 2, LARGEST_SIZE)});
  } else if (line_is(r, "engine", 2)) {
    PUSH(r->cx, &tuning->engines, engine_of(r));
  } else if (line_is(r, "speed", 2)) {
    read_speed(r, &tuning->corrections);
  } else if (line_is(r, "cost", 3)) {
    PUSH(r->cx, &tuning->corrections.costs,
         (KernelCost){name_at(r, 1), figure_at(r, 2), figure_at(r, 3)});
  } else {
    reject_line(r);
  }
}

static bool has_known_version(const char *text) {
  const char *version = starts_with(text, TUNING_MAGIC) ? text + strlen(TUNING_MAGIC) : "";
  return version[0] >= '0' + FIRST_VERSION && version[0] <= '0' + LATEST_VERSION &&
         version[1] == '\n';
}

static Reader open_checked(Context *cx, const char *path) {
  const char *text;
  size_t size;
  if (!path_exists(path)) fail(cx, "the tuning file %s does not exist", path);
  if (!file_is_empty_or_starts_with(path, TUNING_MAGIC) || !file_try_read(cx, path, &text, &size))
    fail(cx, "%s is not a readable file that 'arenac tune' wrote", path);
  // A line that was cut short, or given another ending, is damage and no other version.
  const char *version = text + (size ? strlen(TUNING_MAGIC) : 0);
  const int digits = (int)strspn(version, "0123456789");
  if (digits && version[digits] == '\n' && !has_known_version(text))
    fail(cx, "%s has format %.*s, which this arenac cannot read; tune again", path, digits,
         version);
  const size_t trailer = strlen(pool_format(cx, CHECKSUM_LINE, (uint64_t)0));
  if (size <= trailer || strlen(text) != size ||
      strcmp(text + size - trailer,
             pool_format(cx, CHECKSUM_LINE, ac_checksum(text, size - trailer))) != 0)
    fail(cx, "%s is damaged or cut short: its checksum does not match; tune again", path);
  return (Reader){cx, path, text, text + size - trailer};
}

static bool is_about_limits(const char *line) {
  return starts_with(line, "max-arena ") || starts_with(line, "budget ") ||
         starts_with(line, "allowance ");
}

static const Tuning *read_file(Context *cx, const char *path, Words subject, bool minds_limits) {
  cx->file = cx->place = NULL;
  Reader r = open_checked(cx, path);
  const bool is_known = has_known_version(r.at);
  next_line(&r);
  if (!is_known) reject_line(&r);
  for (int i = 0; i < subject.count; i++) {
    if (!minds_limits && is_about_limits(subject.items[i])) continue;
    const char *line = next_line(&r);
    while (!minds_limits && is_about_limits(line)) line = next_line(&r);
    if (strcmp(line, subject.items[i]) != 0)
      fail(cx, "%s was tuned for %s: it has '%.200s' where this has '%.200s'", path,
           i ? "other options" : "another model", quote_for_terminal(cx, line), subject.items[i]);
  }
  Tuning *tuning = NEW(cx, Tuning);
  while (r.at < r.end) {
    const char *line = next_line(&r);
    if (minds_limits || !is_about_limits(line)) read_choice(&r, tuning);
  }
  return tuning;
}

const Tuning *tuning_read(Context *cx, const char *path, Words subject) {
  return read_file(cx, path, subject, true);
}

const Corrections *tuning_read_corrections(const Graph *graph, const Options *options) {
  Context *cx = graph->cx;
  const Words subject = tuning_subject(graph, target_create(cx, &options->target), options);
  const Corrections *corrections = &read_file(cx, options->tuning, subject, false)->corrections;
  if (!corrections->costs.count)
    note(cx, "%s holds no measured speeds, so the estimates are the usual ones", options->tuning);
  return corrections;
}
