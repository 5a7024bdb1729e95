// Checks the importer with no C compiler in the loop. Each folder is laid out as ONNX's backend
// tests are: model.onnx is imported, run by the evaluator on each test_data_set_K/input_N, and
// compared with output_N. Prints one line a folder, "NAME: pass", "NAME: refused: ..." or "NAME:
// WRONG: ...".
//
// A file called "dims" gives ranges, with a line NAME=MIN..MAX for each. A set without outputs is
// compared with the model pinned to that set, and must fail where that does.
#include "base/files.h"
#include "frontend/import.h"
#include "ir/evaluate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: evaluate-cases [--print] [--no-sample] [--sample DIR] [--dim NAME=N]\n"
    "                      [--bound NAME=N]... FOLDER...\n"
    "Each folder's own inputs are its sample, unless an option says otherwise.\n";

enum { MAX_BOUNDS = 8 };

typedef struct {
  bool print, no_sample;
  const char *sample;
  DimRange dim;
  SizeBound bounds[MAX_BOUNDS];
  int bound_count;
} Options;

typedef struct {
  const Options *options;
  const char *folder;
  const char *data;
  Graph *graph;
  Tensors outputs;
} Case;

static const char *tensor_path(Context *cx, const Case *test, const char *kind, int index) {
  const char *stem = pool_format(cx, "%s/%s_%d", test->data, kind, index);
  const char *path = pool_format(cx, "%s.npy", stem);
  return access(path, F_OK) == 0 ? path : pool_format(cx, "%s.pb", stem);
}

static const Tensor *load(Context *cx, const Case *test, const char *kind, int index) {
  return import_tensor_file(cx, tensor_path(cx, test, kind, index));
}

static void read_ranges(Context *cx, const char *path, ImportOptions *options) {
  const char *text = NULL;
  size_t size = 0;
  if (!file_try_read(cx, path, &text, &size)) return;
  char *rest = (char *)pool_format(cx, "%.*s", (int)size, text);
  for (char *equals; (equals = strchr(rest, '=')); rest += strspn(rest, "\n")) {
    *equals = '\0';
    DimRange range = {rest};
    range.least = strtoll(equals + 1, &rest, 10);
    range.largest = strtoll(rest + strspn(rest, "."), &rest, 10);
    PUSH(cx, &options->dims, range);
  }
}

static void import_model(Context *cx, Case *test, const ImportOptions *options) {
  test->graph = import_file(cx, pool_format(cx, "%s/model.onnx", test->folder), options);
}

static void import_case(Context *cx, void *argument) {
  Case *test = argument;
  const Options *given = test->options;
  test->data = pool_format(cx, "%s/test_data_set_0", test->folder);
  ImportOptions options = {0};
  if (!given->no_sample) options.sample_folder = given->sample ? given->sample : test->data;
  if (given->dim.name) PUSH(cx, &options.dims, given->dim);
  for (int i = 0; i < given->bound_count; i++) PUSH(cx, &options.bounds, given->bounds[i]);
  read_ranges(cx, pool_format(cx, "%s/dims", test->folder), &options);
  import_model(cx, test, &options);
}

static bool is_near(DType type, Scalar got, Scalar want) {
  if (!dtype_is_float(type)) return got.u == want.u;
  if (isnan(want.f) || isinf(want.f)) return isnan(want.f) ? isnan(got.f) : got.f == want.f;
  double relative = dtype_is_half(type) ? 1e-2 : 1e-3, absolute = dtype_is_half(type) ? 1e-3 : 1e-5;
  return fabs(got.f - want.f) <= absolute + relative * fabs(want.f);
}

// Older test data stores bfloat16 as uint16.
static const Tensor *as_type(Context *cx, const Tensor *tensor, DType type) {
  if (type != TYPE_BF16 || tensor->type != TYPE_U16) return tensor;
  Tensor *view = tensor_view(cx, tensor, tensor->layout);
  view->type = type;
  return view;
}

static void compare(Context *cx, const Tensor *got, const Tensor *want) {
  if (got->type != want->type || !shape_equal(got->layout.shape, want->layout.shape))
    fail(cx, "%s %s, not %s %s", dtype_name(got->type), shape_text(cx, got->layout.shape),
         dtype_name(want->type), shape_text(cx, want->layout.shape));
  for (int64_t i = 0; i < tensor_count(want); i++)
    if (!is_near(want->type, tensor_get(got, i), tensor_get(want, i)))
      fail(cx, "element %lld is %.9g, not %.9g", (long long)i, tensor_get_float(got, i),
           tensor_get_float(want, i));
}

static const Tensor *filled_part(Context *cx, const GraphOutput *output, Tensors results) {
  const Tensor *whole = results.items[output->result];
  if (output->extent_result < 0) return whole;
  int64_t extent = tensor_get_int(results.items[output->extent_result], 0);
  Layout layout = whole->layout;
  if (extent < 0 || extent > layout.shape.dims[output->extent_axis])
    fail(cx, "its extent %lld passes its bound", (long long)extent);
  layout.shape.dims[output->extent_axis] = extent;
  return tensor_view(cx, whole, layout);
}

static void evaluate_set(Context *cx, void *argument) {
  Case *test = argument;
  Graph *graph = test->graph;
  const Values parameters = graph->body->parameters;
  Tensors inputs = {0};
  for (int i = 0; i < parameters.count; i++)
    PUSH(cx, &inputs, as_type(cx, load(cx, test, "input", i), parameters.items[i]->type));
  cx->file = cx->place = NULL;
  const Tensors results = evaluate_graph(graph, inputs, NULL);
  test->outputs = (Tensors){0};
  for (int i = 0; i < graph->outputs.count; i++)
    PUSH(cx, &test->outputs, filled_part(cx, &graph->outputs.items[i], results));
}

static void evaluate_pinned(Context *cx, void *argument) {
  Case *test = argument;
  import_model(cx, test, &(ImportOptions){.sample_folder = test->data});
  evaluate_set(cx, test);
}

static void run_set(Context *cx, Case *test, int set) {
  Case pinned = *test;
  const bool has_outputs = access(tensor_path(cx, test, "output", 0), F_OK) == 0;
  if (!has_outputs && context_try(cx, evaluate_pinned, &pinned) != STATUS_OK) {
    const char *cause = pool_format(cx, "%s", cx->message);
    if (context_try(cx, evaluate_set, test) == STATUS_OK)
      fail(cx, "set %d runs, but not when pinned: %s", set, cause);
    if (test->options->print) printf("set %d fails both ways: %s\n", set, cx->message);
    return;
  }
  evaluate_set(cx, test);
  for (int i = 0; i < test->outputs.count; i++) {
    cx->place =
        set ? pool_format(cx, "set %d, output %d", set, i) : pool_format(cx, "output %d", i);
    const Tensor *got = test->outputs.items[i];
    compare(cx, got,
            has_outputs ? as_type(cx, load(cx, test, "output", i), got->type)
                        : pinned.outputs.items[i]);
  }
}

static void run_case(Context *cx, void *argument) {
  Case *test = argument;
  cx->file = NULL;
  if (test->options->print) {
    Text text = text_new(cx);
    graph_print(test->graph, &text);
    fputs(text_string(&text), stdout);
  }
  graph_verify(test->graph, "import");
  int set = 0;
  do {
    run_set(cx, test, set);
    test->data = pool_format(cx, "%s/test_data_set_%d", test->folder, ++set);
  } while (access(test->data, F_OK) == 0);
}

typedef enum { PASS, REFUSED, WRONG, VERDICTS } Verdict;

static Verdict judge(const Options *options, const char *folder) {
  Context *cx = context_create();
  if (!cx) abort();
  cx->log = stderr;
  Case test = {options, folder};
  const char *name = strrchr(folder, '/') ? strrchr(folder, '/') + 1 : folder;
  Verdict verdict = context_try(cx, import_case, &test) != STATUS_OK ? REFUSED
                    : context_try(cx, run_case, &test) != STATUS_OK  ? WRONG
                                                                     : PASS;
  const char *cause = cx->message, *file = strstr(cause, "model.onnx: ");
  if (file && verdict == REFUSED) cause = file + strlen("model.onnx: ");
  if (verdict == PASS)
    printf("%s: pass\n", name);
  else
    printf("%s: %s: %s\n", name, verdict == WRONG ? "WRONG" : "refused", cause);
  fflush(stdout);
  context_destroy(cx);
  return verdict;
}

// Returns the position of the first folder, or 0.
static int parse_options(int count, char **words, Options *out_options) {
  int at = 1;
  for (; at < count && words[at][0] == '-'; at++) {
    char *value = at + 1 < count ? words[at + 1] : NULL;
    if (strcmp(words[at], "--print") == 0) {
      out_options->print = true;
    } else if (strcmp(words[at], "--no-sample") == 0) {
      out_options->no_sample = true;
    } else if (strcmp(words[at], "--sample") == 0 && value) {
      out_options->sample = words[++at];
    } else if (strcmp(words[at], "--dim") == 0 && value && strchr(value, '=')) {
      char *equals = strchr(value, '=');
      *equals = '\0';
      out_options->dim = (DimRange){words[++at], strtoll(equals + 1, NULL, 10)};
      out_options->dim.largest = out_options->dim.least;
    } else if (strcmp(words[at], "--bound") == 0 && value && strchr(value, '=') &&
               out_options->bound_count < MAX_BOUNDS) {
      char *equals = strchr(value, '=');
      *equals = '\0';
      out_options->bounds[out_options->bound_count++] =
          (SizeBound){words[++at], strtoll(equals + 1, NULL, 10)};
    } else {
      return 0;
    }
  }
  return at < count ? at : 0;
}

int main(int count, char **words) {
  Options options = {0};
  int first = parse_options(count, words, &options), totals[VERDICTS] = {0};
  if (!first) {
    fputs(usage, stderr);
    return 2;
  }
  for (int i = first; i < count; i++) {
    size_t length = strlen(words[i]);
    if (length > 1 && words[i][length - 1] == '/') words[i][length - 1] = '\0';
    totals[judge(&options, words[i])]++;
  }
  printf("%d pass, %d refused, %d wrong\n", totals[PASS], totals[REFUSED], totals[WRONG]);
  return totals[WRONG] > 0;
}
