// What becomes of the model's outputs: saved, summarised, classified, or checked against expected
// ones.
#include "runtime/exe/session.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SUMMARY_VALUES = 8 };

typedef struct {
  double largest, relative;
  double tolerance, floor; // of the relative error, and of the largest: either is enough
  bool passed;
} Difference;

static bool fetch(AcSession *session, const arenac_tensor *tensor, const int64_t *dims,
                  const void *on_device, AcView *out) {
  const AcShape shape = ac_shape(tensor->rank, dims);
  const int64_t bytes = ac_shape_count(&shape) * ac_type_size((AcType)tensor->type);
  const char *elements = ac_session_fetch(session, on_device, bytes);
  *out = ac_view_row_major((AcType)tensor->type, shape, elements);
  return elements;
}

static bool fetch_whole(AcSession *session, int number, AcView *out) {
  const arenac_output *output = &session->outputs[number];
  return fetch(session, &session->model->description.outputs[number], output->shape, output->data,
               out);
}

// One that is held at its upper bound is cropped to the part that the run filled.
static bool fetch_output(AcSession *session, int number, AcView *out) {
  const arenac_tensor *outputs = session->model->description.outputs;
  const AcPort *port = &session->model->outputs[number];
  if (!fetch_whole(session, number, out)) return false;
  if (port->extent_output == AC_NONE) return true;
  AcView extent;
  if (!fetch_whole(session, port->extent_output, &extent)) return false;
  int64_t filled = (int64_t)ac_bits_load(extent.type, extent.data, 0);
  int64_t *dim = &out->shape.dims[port->extent_axis];
  if (filled < 0 || filled > *dim)
    return ac_error(&session->error,
                    "output '%s' has extent %" PRId64 ", past its bound of %" PRId64,
                    ac_label_name(outputs[number].name).chars, filled, *dim);
  *dim = filled;
  return true;
}

static bool save(AcSession *session, const char *stem, int number, const AcView *view) {
  AcPath path;
  return ac_path_format(&path, &session->error, "%s/%s_%d.npy", session->output_folder, stem,
                        number) &&
         ac_npy_write(path.chars, view, &session->error);
}

bool ac_outputs_save(AcSession *session) {
  const AcModel *model = session->model;
  for (int i = 0; session->options->save_inputs && i < (int)model->description.input_count; i++) {
    AcView view;
    if (!fetch(session, &model->description.inputs[i], session->inputs[i].shape,
               session->inputs[i].data, &view) ||
        !save(session, "input", i, &view))
      return false;
  }
  for (int i = 0; i < model->own_output_count; i++) {
    AcView view;
    if (!fetch_output(session, i, &view) || !save(session, "output", i, &view)) return false;
  }
  return true;
}

static double default_tolerance(AcType type) {
  if (!ac_type_is_float(type)) return 0;
  return type == ARENAC_BFLOAT16 ? 5e-2 : type == ARENAC_FLOAT16 ? 1e-2 : 1e-3;
}

// An output near zero is often what is left of larger terms, and keeps their rounding errors.
static double default_floor(AcType type) {
  if (!ac_type_is_float(type)) return 0;
  return ac_type_size(type) == 2 ? 1e-4 : 1e-6;
}

static Difference limits(const AcOptions *options, AcType type) {
  Difference difference = {.tolerance = options->tolerance, .floor = options->absolute_tolerance};
  if (difference.tolerance < 0) difference.tolerance = default_tolerance(type);
  if (difference.floor < 0) difference.floor = difference.tolerance ? default_floor(type) : 0;
  return difference;
}

// A NaN or an infinity agrees with its like, and is infinitely far from anything else.
static double distance(AcType type, uint64_t got_bits, uint64_t want_bits) {
  double got = ac_bits_to_number(type, got_bits), want = ac_bits_to_number(type, want_bits);
  if (!ac_type_is_float(type)) return got_bits == want_bits ? 0 : fmax(1, fabs(got - want));
  if (got == want || (isnan(got) && isnan(want))) return 0;
  return isfinite(got) && isfinite(want) ? fabs(got - want) : INFINITY;
}

typedef struct {
  const AcView *got;
  AcWalk walk;
  double largest;
  long double error_squares, expected_squares; // long, so that large doubles do not overflow
} Comparison;

static void compare_next(void *comparison, const void *expected, int64_t count) {
  Comparison *c = comparison;
  const AcType type = c->got->type;
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = ac_bits_load(type, expected, i);
    double want = ac_bits_to_number(type, bits);
    double error = distance(type, ac_view_next(c->got, &c->walk), bits);
    c->largest = fmax(c->largest, error);
    c->error_squares += (long double)error * error;
    if (isfinite(want)) c->expected_squares += (long double)want * want;
  }
}

static bool check_output(AcSession *session, const char *folder, int number, const AcView *got,
                         Difference *out) {
  AcPath path;
  Comparison c = {got, ac_view_walk(got)};
  if (!ac_data_find(session, folder, "output", number, &path) ||
      !ac_tensor_visit(session, path.chars, got->type, &got->shape, compare_next, &c))
    return false;
  *out = limits(session->options, got->type);
  out->largest = c.largest;
  out->relative = c.error_squares ? (double)sqrtl(c.error_squares / c.expected_squares) : 0;
  out->passed = out->relative <= out->tolerance || out->largest <= out->floor;
  return true;
}

static void report_top(AcSession *session, const AcView *view) {
  int64_t count = ac_shape_count(&view->shape);
  int64_t width = view->shape.rank ? view->shape.dims[view->shape.rank - 1] : 1;
  AcWalk walk = ac_view_walk(view);
  for (int64_t done = 0; done < count; done += width) {
    int64_t best = 0;
    double highest = -INFINITY;
    for (int64_t column = 0; column < width; column++) {
      double x = ac_bits_to_number(view->type, ac_view_next(view, &walk));
      if (x > highest) best = column, highest = x;
    }
    if (session->options->json)
      ac_json_integer(&session->json, NULL, best);
    else
      printf(" %" PRId64, best);
  }
}

static void print_output(AcSession *session, const char *name, const AcView *view, bool summarize,
                         const Difference *difference) {
  AcLabel label = ac_label_name(name);
  if (summarize) {
    printf("%s: ", label.chars);
    ac_view_print(stdout, view, SUMMARY_VALUES);
  }
  if (session->options->top) {
    printf("%s: top", label.chars);
    report_top(session, view);
    putchar('\n');
  }
  if (!difference) return;
  printf("%s: largest error %.3g, relative L2 error %.3g (tolerance %.3g", label.chars,
         difference->largest, difference->relative, difference->tolerance);
  if (difference->passed && difference->relative > difference->tolerance)
    printf(", or %.3g absolute", difference->floor);
  printf("): %s\n", difference->passed ? "ok" : "FAILED");
}

static void write_output_json(AcSession *session, const char *name, const AcView *view,
                              const Difference *difference) {
  AcJson *json = &session->json;
  ac_json_open(json, NULL, '{');
  ac_json_string(json, "name", name);
  ac_json_type_and_shape(json, view->type, view->shape.rank, view->shape.dims);
  if (session->options->top) {
    ac_json_open(json, "top", '[');
    report_top(session, view);
    ac_json_close(json, ']');
  }
  if (difference) {
    ac_json_number(json, "largest_error", difference->largest);
    ac_json_number(json, "relative_error", difference->relative);
    ac_json_number(json, "tolerance", difference->tolerance);
    ac_json_number(json, "absolute_tolerance", difference->floor);
    ac_json_bool(json, "passed", difference->passed);
  }
  ac_json_close(json, '}');
}

static bool report_output(AcSession *session, const char *expected_folder, int number,
                          bool summarize, int *failures) {
  const char *name = session->model->description.outputs[number].name;
  bool check = expected_folder;
  AcView view;
  Difference difference = {.passed = true};
  if (!fetch_output(session, number, &view)) return false;
  if (check && !check_output(session, expected_folder, number, &view, &difference))
    return ac_error_within(&session->error, "output '%s'", ac_label_name(name).chars);
  if (session->options->json)
    write_output_json(session, name, &view, check ? &difference : NULL);
  else
    print_output(session, name, &view, summarize, check ? &difference : NULL);
  *failures += !difference.passed;
  return true;
}

bool ac_outputs_report(AcSession *session, const char *expected_folder, bool summarize) {
  int count = session->model->own_output_count, failures = 0;
  bool done = true;
  if (session->options->json) {
    ac_sizes_write_json(session);
    ac_json_open(&session->json, "outputs", '[');
  }
  for (int i = 0; done && i < count; i++)
    done = report_output(session, expected_folder, i, summarize, &failures);
  if (session->options->json) ac_json_close(&session->json, ']');
  if (done && failures)
    return ac_error(&session->error, "the check failed for %d of %d outputs", failures, count);
  return done;
}
