// The driver as a guest in another program, which it must leave as it found it.
#include "base/files.h"
#include "base/scratch.h"
#include "driver/driver.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static Context *host; // for the test's own paths
static const char *folder;

static void start(void) {
  host = context_create();
  folder = scratch_create(host, NULL);
  cr_redirect_stdout();
  cr_redirect_stderr();
}

static void finish(void) { context_destroy(host); }
TestSuite(library, .init = start, .fini = finish);

static void expect_silence(void) {
  fflush(NULL);
  cr_expect_stdout_eq_str("");
  cr_expect_stderr_eq_str("");
}

static Options digits(EmitKind emit) {
  Options options = options_default();
  options.model = getenv("DIGITS_MODEL");
  options.emit = emit;
  return options;
}

static Status compile(Context *cx, const Options *options, const char *output, Words *out_files) {
  Graph *graph;
  Plan *plan;
  Status status = driver_import(cx, options, &graph);
  if (status == STATUS_OK) status = driver_plan(graph, options, &plan);
  return status == STATUS_OK ? driver_build(plan, options, output, out_files) : status;
}

Test(library, failures_are_returned_and_the_context_goes_on) {
  Context *cx = context_create();
  const char *output = path_join(host, folder, "source");
  Options absent = digits(EMIT_SOURCE), clashing = absent, tight = absent, right = absent;
  absent.model = "absent.onnx";
  clashing.emulate = true;
  tight.pipeline = (PipelineOptions){.limits_arena = true, .max_arena = 1};
  Words files;
  cr_expect_eq(compile(cx, &absent, output, &files), STATUS_BAD_INPUT);
  cr_expect(strstr(cx->message, "absent.onnx"), "%s", cx->message);
  cr_expect_eq(compile(cx, &clashing, output, &files), STATUS_BAD_USAGE);
  cr_expect_eq(compile(cx, &tight, output, &files), STATUS_LIMIT_MISSED);
  cr_assert_eq(compile(cx, &right, output, &files), STATUS_OK, "%s", cx->message);
  cr_expect_geq(words_find(files, path_join(cx, output, "model.c")), 0);
  for (int i = 0; i < files.count; i++) cr_expect(path_exists(files.items[i]));
  context_destroy(cx);
  expect_silence();
}

Test(library, notes_go_to_the_log_and_leave_no_mark_on_the_next_plan) {
  Context *cx = context_create();
  char *log;
  size_t size;
  cx->log = open_memstream(&log, &size);
  Options options = digits(EMIT_EXECUTABLE);
  options.target.device = DEVICE_CUDA;
  options.pipeline = (PipelineOptions){.limits_total = true, .budget = 32 << 20};
  Graph *graph;
  Plan *small, *large;
  cr_assert_eq(driver_import(cx, &options, &graph), STATUS_OK);
  cr_assert_eq(driver_plan(graph_clone(graph), &options, &small), STATUS_OK);
  options.pipeline.budget = 1 << 30;
  cr_assert_eq(driver_plan(graph, &options, &large), STATUS_OK);
  cr_expect_gt(large->reserved_bytes - small->reserved_bytes,
               options.allowances[CUDA_LIBRARY_CUDNN]);
  fclose(cx->log);
  cr_expect(strstr(log, "note: cudnn is not used"), "%s", log);
  free(log);
  context_destroy(cx);
  expect_silence();
}

static void note_progress(void *calls, const char *task, int done, int total) {
  if (task && done < total) ++*(int *)calls;
}

Test(library, a_build_and_a_run_leave_signals_children_and_descriptors_alone) {
  const pid_t child = fork();
  if (!child) _exit(7);
  setenv("TMPDIR", folder, 1);
  const int descriptors = folder_list(host, "/proc/self/fd").count;
  Context *cx = context_create();
  int progress = 0;
  cx->caller = (Caller){note_progress, .state = &progress};
  const Options options = digits(EMIT_EXECUTABLE);
  Graph *graph;
  Plan *plan;
  Recording recording;
  Words arguments = {0};
  ADD_WORDS(cx, &arguments, "--no-such-option");
  cr_assert_eq(driver_import(cx, &options, &graph), STATUS_OK);
  cr_assert_eq(driver_plan(graph, &options, &plan), STATUS_OK);
  cr_assert_eq(driver_record(plan, &options, arguments, &recording), STATUS_OK, "%s", cx->message);
  cr_expect_eq(recording.status, STATUS_BAD_USAGE);
  cr_expect_gt(progress, 0);

  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  cr_expect_not(sigismember(&mask, SIGINT) || sigismember(&mask, SIGCHLD));
  int status;
  cr_expect(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
  context_destroy(cx);
  cr_expect_eq(folder_list(host, "/proc/self/fd").count, descriptors);
  cr_expect_eq(folder_list(host, folder).count, 1); // its own claim
  expect_silence();
}

static bool stops_at_zero(void *countdown) { return --*(int *)countdown < 0; }

Test(library, a_compilation_can_be_stopped_wherever_it_asks) {
  const Options options = digits(EMIT_SOURCE);
  const int descriptors = folder_list(host, "/proc/self/fd").count;
  int stops = 0;
  for (int patience = 0;; patience = 2 * patience + 1, stops++) {
    Context *cx = context_create();
    int countdown = patience;
    cx->caller = (Caller){.wants_to_stop = stops_at_zero, .state = &countdown};
    Words files;
    const Status status = compile(cx, &options, path_join(cx, folder, "source"), &files);
    cr_expect(status == STATUS_OK || strstr(cx->message, "interrupted"), "%s", cx->message);
    context_destroy(cx);
    if (status == STATUS_OK) break;
    cr_assert_eq(folder_list(host, folder).count, 1);
    cr_assert_eq(folder_list(host, "/proc/self/fd").count, descriptors);
  }
  cr_expect_gt(stops, 1);
}

static void *compile_source(void *output) {
  Context *cx = context_create();
  const Options options = digits(EMIT_SOURCE);
  Words files;
  const Status status = compile(cx, &options, output, &files);
  context_destroy(cx);
  return status == STATUS_OK ? output : NULL;
}

Test(library, threads_compile_side_by_side) {
  enum { THREADS = 3 };
  pthread_t threads[THREADS];
  const char *texts[THREADS];
  for (int i = 0; i < THREADS; i++)
    pthread_create(&threads[i], NULL, compile_source, pool_format(host, "%s/%d", folder, i));
  for (int i = 0; i < THREADS; i++) {
    void *output;
    size_t size;
    pthread_join(threads[i], &output);
    cr_assert(output && file_try_read(host, path_join(host, output, "model.c"), &texts[i], &size));
    cr_expect(!strcmp(texts[i], texts[0]));
  }
}
